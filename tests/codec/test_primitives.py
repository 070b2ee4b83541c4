"""The codec's kernels and their twins, each against its definition."""

import itertools

import jax
import numpy as np
import pytest

from jaxvq._core.ops import Lookups, cpu, xla
from jaxvq.codec import trellis
from jaxvq.codec.stage import quantise
from jaxvq.codec.fields import pack_fields, unpack_fields


@pytest.fixture(params=["cpu", "xla"])
def backend(request):
    if request.param == "cpu" and not cpu.build():
        pytest.skip("there is no kernel")
    return cpu if request.param == "cpu" else xla


def test_fields_are_the_bits_of_one_little_endian_number():
    rng = np.random.default_rng(0)
    widths = rng.integers(1, 17, 41)
    values = rng.integers(0, 2 ** widths[:, None], (41, 9))
    packed = pack_fields(values, widths)
    for row, fields in zip(packed, values.T, strict=True):
        places = zip(fields, np.cumsum(widths) - widths, strict=True)
        assert int.from_bytes(row.tobytes(), "little") == sum(int(v) << int(p) for v, p in places)
    np.testing.assert_array_equal(unpack_fields(packed, widths), values)


@pytest.mark.parametrize(
    "queries, n_scaled, multiplies", [(1, 7, False), (19, 7, True), (3, 0, False)]
)
def test_a_scan_keeps_the_least_sums(backend, queries, n_scaled, multiplies):
    rng, widths = np.random.default_rng(0), np.array([9, 5, 3, 3, 2, 2, 2, 3, 10, 10, 7])
    starts = rng.integers(0, 500, len(widths))
    starts[9] = starts[8]
    values = rng.integers(0, 2 ** widths[:, None], (len(widths), 20_003))
    # Whole numbers add up exactly, and tie often.
    table, base = (np.float32(rng.integers(-9, 9, s)) for s in [(queries, 1524), queries])
    own = np.float32(rng.integers(1, 4, (values.shape[1], 1)))
    records = np.hstack([pack_fields(values, widths), own.view(np.uint8)])
    named = table[:, starts[:, None] + values]
    sums = named[:, :n_scaled].sum(axis=1) * named[:, n_scaled] + base[:, None]
    sums += named[:, n_scaled + bool(n_scaled) :].sum(axis=1)
    scores = sums * own.T if multiplies else sums + own.T
    lookups = Lookups(widths, starts, n_scaled, table, base, multiplies)
    index, found = backend.scan(records, lookups, 25)
    order = np.lexsort((index, found))[:, :25]
    expected = np.argsort(scores, kind="stable")[:, :25]
    np.testing.assert_array_equal(np.take_along_axis(index, order, 1), expected)
    np.testing.assert_array_equal(np.take_along_axis(found, order, 1), np.sort(scores)[:, :25])


def test_the_path_is_the_best_that_any_bytes_name(backend, monkeypatch):
    monkeypatch.setattr(trellis, "best_path", backend.best_path)
    rng, rates = np.random.default_rng(0), (3, 2, 2, *[1] * 9)
    levels = np.concatenate([np.sort(rng.normal(size=2 << rate)) for rate in rates])
    arrays = np.eye(12), np.geomspace(2, 1, 12), levels, np.ones(1)
    model = trellis.Trellis(rates, *map(np.float32, arrays))
    firsts = np.cumsum(model.counts) - model.counts

    def decode(packed):
        # A single gain takes no bits, and its field would start past these bytes.
        return model.values()[firsts + model.unpack(np.pad(packed, [(0, 0), (0, 1)]))[:-1].T]

    every = decode(np.arange(2**16, dtype="<u2")[:, None].view(np.uint8))
    x = rng.normal(size=(21, 12)).astype(np.float32)
    least = [np.sum((every - row) ** 2, axis=1).min() for row in x]
    np.testing.assert_allclose(np.sum((decode(model.encode(x)) - x) ** 2, 1), least, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_terms_add_up_to_the_last_bit(backend, dtype):
    rng = np.random.default_rng(0)
    terms, start, origin = (rng.normal(size=s) for s in [(30, 45), (700, 45), 45])
    events, out = rng.integers(0, 30, (5, 700)), np.empty((700, 45), dtype)
    for first in start, None:
        backend.add_terms(events, terms, first, np.float64(0.3), origin, out)
        total = sum(terms[events], 0 if first is None else first)
        np.testing.assert_array_equal(out, (total * 0.3 + origin).astype(dtype))


@pytest.mark.parametrize(
    "n_codes, n_events, beam", [(70, 4, 1), (70, 3, 5), (130, 3, 20), (2, 5, 2)]
)
def test_the_beam_holds_the_best_distinct_multisets(n_codes, n_events, beam):
    rng = np.random.default_rng(0)
    x, codebook = (rng.normal(size=(n, 7)).astype(np.float32) for n in (53, n_codes))
    events = jax.device_get(quantise(x, codebook, n_events, beam)[0])
    for row, found in zip(np.float64(x), events, strict=True):
        kept = [()]
        for _ in range(n_events):
            grown = list(
                {tuple(sorted((*k, y))) for k, y in itertools.product(kept, range(n_codes))}
            )
            errors = np.sum((row - codebook[grown].sum(axis=1) / n_events) ** 2, axis=1)
            kept = [grown[i] for i in np.argsort(errors)[:beam]]
        assert tuple(sorted(found)) == kept[0]
