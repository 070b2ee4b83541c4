"""The few codes that fire, without the whole table, against that table."""

import jax
import numpy as np
import pytest
import scipy.sparse

from jaxvq import StochasticVQ, soft
from jaxvq._core.data import Dataset
from jaxvq.soft import sparse_codes

# With the first, some rows overflow their lists; with the second, nearly all.
ENCODERS = [
    ("piecewise-linear", 0.07),
    ("piecewise-linear", 0.002),
    ("sigmoid", 1),
    ("exact", None),
]


@pytest.mark.parametrize(("encoder", "sharpness"), ENCODERS)
def test_every_row_is_that_of_the_table(rng, key, monkeypatch, encoder, sharpness):
    monkeypatch.setattr(sparse_codes, "_BLOCK", 200)
    x = 100 + rng.normal(size=(300, 5))
    model = soft.Quantizer.init(x, 150, 4, encoder, key=key, sharpness=sharpness)
    table = np.asarray(model.probabilities(x))
    found = sparse_codes.sparse_probabilities(model, Dataset.of(x))
    np.testing.assert_allclose(found.toarray(), table, atol=2e-5)
    assert found.has_canonical_format and found.data.all()

    code, p = map(np.asarray, model.likeliest(x.reshape(3, 100, 5), 40))
    code, p = code.reshape(300, 40), p.reshape(300, 40)
    np.testing.assert_allclose(p, -np.sort(-table)[:, :40], atol=2e-5)
    np.testing.assert_allclose(np.take_along_axis(table, code, 1) * (code >= 0), p, atol=2e-5)
    assert ((code < 0) == (p == 0)).all()


def test_under_a_trace_a_bad_row_spoils_only_itself(blobs, key):
    model, x = soft.Quantizer.init(blobs, 40, 4, key=key), np.float32(blobs[:6])
    expected, x[2, 1] = model.likeliest(x.copy(), 3), np.inf
    code, p = jax.jit(jax.vmap(lambda row: model.likeliest(row, 3)))(x)
    assert (code[2] == -1).all() and np.isnan(p[2]).all()
    np.testing.assert_array_equal(np.delete(code, 2, 0), np.delete(expected[0], 2, 0))
    with pytest.raises(ValueError, match="k=41 likeliest codes among 40"):
        model.likeliest(blobs, 41)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The loss had not settled")
def test_the_estimator_with_many_events_on_noise(rng):
    x = rng.normal(size=(1500, 16))
    model = StochasticVQ(512, 256, max_iter=8, sparse_output=True, random_state=0)
    p = model.fit_transform(x)
    assert scipy.sparse.issparse(p) and p.format == "csr"
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-12)
    np.testing.assert_allclose(p.toarray(), model.predict_proba(x), atol=1e-5)
    np.testing.assert_allclose(model.inverse_transform(p), p @ model.codebook_, atol=1e-9)
