"""Every learner, with its defaults, on every awkward but ordinary kind of data.

Each must do about as well as a plain baseline. A new kind joins `KINDS`, and then applies to all.
Apart from the widest, the kinds have one shape, so that they share their compiled programs.
"""

import functools
import warnings

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import jaxvq
from jaxvq import hard, nn, soft

ROWS, FEATURES, CODES = 1024, 8, 16
KEY = jax.random.key(0)
STATES = np.arange(ROWS) // 32 % 4


def groups(rng, apart=10):
    return rng.normal(size=(ROWS, FEATURES)) + apart * np.eye(FEATURES)[STATES]


def changed(x, where, change):
    x[where] = change(x[where])
    return x


KINDS = {
    "one far row": lambda rng: changed(groups(rng), 7, lambda row: row + 1e6),
    "a small far group": lambda rng: changed(groups(rng), np.s_[:5], lambda rows: rows + 1e3),
    "one cell of 999999": lambda rng: changed(groups(rng), (7, 3), lambda _: 999_999),
    "groups 1e2 apart": lambda rng: groups(rng, 1e2),
    "groups 3e4 apart": lambda rng: groups(rng, 3e4),
    "heavy tails": lambda rng: np.exp(1.5 * groups(rng, 2)),
    "unequal lengths": lambda rng: changed(groups(rng), np.s_[::50], lambda rows: 8 * rows),
    "a few zeros": lambda rng: changed(groups(rng) + 50, np.s_[::200], np.zeros_like),
    "nearly all zeros": lambda rng: groups(rng) * (np.arange(ROWS) % 200 == 0)[:, None],
    "probabilities": lambda rng: softmax(8 * groups(rng), axis=1),
    "constant columns": lambda rng: groups(rng) * (np.arange(FEATURES) < 3),
    "repeated columns": lambda rng: np.tile(groups(rng)[:, :4], 2),
    "shared noise": lambda rng: groups(rng) + 10 * rng.normal(size=(ROWS, 1)),
    "many features": lambda rng: (
        rng.normal(size=(128, 1024)) + 2 * rng.normal(size=(4, 1024))[STATES[::8]]
    ),
}


@functools.cache
def rows_of(kind):
    return np.float32(KINDS[kind](np.random.default_rng(0)))


def error(x, codebook):
    return cdist(x, codebook, "sqeuclidean").min(axis=1).mean()


@functools.cache
def kmeans_error(kind, n_codes=CODES):
    x = np.float64(rows_of(kind))
    with warnings.catch_warnings(action="ignore"):
        return error(x, KMeans(n_codes, n_init=3, random_state=0).fit(x).cluster_centers_)


def like_kmeans(find_error, margin=1.1):
    return lambda kind: (find_error(rows_of(kind)), margin * kmeans_error(kind))


def nearest_code(make, margin=1.1):
    return like_kmeans(lambda x: error(x, make().fit(x).codebook_), margin)


def stochastic(*settings, margin=1.05):
    def find_error(x):
        return -jaxvq.StochasticVQ(CODES, *settings, random_state=0).fit(x).score(x) / 2

    return like_kmeans(find_error, margin)


@eqx.filter_jit
def readme(x, encoder):
    model = soft.Quantizer.init(x, CODES, 4, encoder, key=KEY)
    return soft.train(model, x, optax.adam(1e-2), steps=500, batch_size=256, key=KEY)[0]


def recipe(encoder):
    return like_kmeans(lambda x: soft.evaluate(readme(x, encoder), x).loss / 2)


def in_pieces(make):
    def find_error(x):
        model = make()
        for first in range(4):
            model.partial_fit(x[first::4])
        return error(x, model.codebook_) if isinstance(model, jaxvq.KMeans) else -model.score(x) / 2

    # A later piece's own detail is learned only in part.
    return lambda kind: (find_error(rows_of(kind)), 1.1 * kmeans_error(kind, CODES // 4))


def smooth(make):
    """Its neighbourhood draws codes off their cells' means, so it is held to fewer centres."""

    def judge(kind):
        x = rows_of(kind)
        labels = make().fit(x).predict(x)
        means = [x[labels == code].mean(axis=0, dtype=float) for code in np.unique(labels)]
        return error(x, means), 1.1 * kmeans_error(kind, 2)

    return judge


def layer(kind_of_layer):
    @eqx.filter_jit
    def rebuilt(x):
        step, params, state = nn.pure(kind_of_layer(x.shape[1], CODES, key=KEY))
        adam = optax.adam(1e-2)

        def learn(carry, key):
            params, state, moments = carry
            z = jax.random.choice(key, x, (256,))

            def loss(params):
                out, after = step(params, state, z)
                return out.loss + out.distortion / (1e-30 + z.var()), after

            slope, state = jax.grad(loss, has_aux=True)(params)
            change, moments = adam.update(slope, moments)
            return (optax.apply_updates(params, change), state, moments), None

        first = params, state, adam.init(params)
        (params, state, _), _ = jax.lax.scan(learn, first, jax.random.split(KEY, 300))
        return step(params, state, x, inference=True)[0].values

    def judge(kind):
        x = rows_of(kind)
        return np.mean(np.sum((np.float64(rebuilt(x)) - x) ** 2, axis=1)), kmeans_error(kind, 2)

    return judge


@functools.cache
def codec(kind):
    """Beside a uniform scalar quantiser with as many bits, and the same groups when nearer."""
    x = rows_of(kind)
    bits = 2 if x.shape[1] == FEATURES else 1
    model = jaxvq.Codec(bits * x.shape[1], random_state=0).fit(x)
    low, step = x.min(axis=0), np.maximum(np.ptp(x, axis=0), 1e-30) / 2**bits
    scalar = low + step * (np.minimum((x - low) // step, 2**bits - 1) + 0.5)
    found = model.decode(model.encode(x))
    ours, limit = (np.mean(np.sum((np.float64(a) - x) ** 2, axis=1)) for a in (found, scalar))
    return ours, 1.5 * codec("groups 1e2 apart")[0] if kind == "groups 3e4 apart" else limit


def sequence(kind):
    """Beside the same fit on clean rows, which finds every state."""
    x = rows_of(kind)
    states = STATES[:: ROWS // len(x)][x.any(axis=1)]
    found = jaxvq.SequenceVQ(4, random_state=0).fit(x).labels_[x.any(axis=1)]
    return 1 - adjusted_rand_score(states, found), 1 if kind == "nearly all zeros" else 0.05


def regressor(kind):
    """Beside the targets' mean."""
    x = rows_of(kind)
    y = STATES[:: ROWS // len(x)] * x.any(axis=1)
    model = jaxvq.RecruitingRegressor(CODES, random_state=0).fit(x, y)
    return np.mean((model.predict(x) - y) ** 2), y.var()


seeded = functools.partial(functools.partial, random_state=0)
traced_kmeans = jax.jit(lambda x: hard.kmeans(x, CODES, key=KEY).codebook)

LEARNERS = {
    "KMeans": nearest_code(seeded(jaxvq.KMeans, CODES), 1.2),
    "KMeans in pieces": in_pieces(seeded(jaxvq.KMeans, CODES)),
    "KMeans, loosely bounded": nearest_code(seeded(jaxvq.KMeans, CODES, size_max=ROWS - 1), 1.2),
    "traced kmeans": like_kmeans(lambda x: error(x, traced_kmeans(x)), 1.2),
    "NeuralGas": smooth(seeded(jaxvq.NeuralGas, CODES)),
    "SOM": smooth(seeded(jaxvq.SOM, (4, 4))),
    "GrowingNeuralGas": smooth(seeded(jaxvq.GrowingNeuralGas, CODES)),
    "GrowingCellStructures": smooth(seeded(jaxvq.GrowingCellStructures, CODES)),
    "GrowingGrid": smooth(seeded(jaxvq.GrowingGrid, CODES)),
    "GrowingSOM": smooth(seeded(jaxvq.GrowingSOM, CODES)),
    "RecruitingRegressor": regressor,
    "StochasticVQ": stochastic(),
    "StochasticVQ, one event": stochastic(1, margin=1.2),
    "StochasticVQ, exact": stochastic(4, "exact"),
    "StochasticVQ in pieces": in_pieces(seeded(jaxvq.StochasticVQ, CODES)),
    "soft.train": recipe("piecewise-linear"),
    "soft.train, softmax": recipe("softmax"),
    "VectorQuantizer": layer(nn.VectorQuantizer),
    "SoftQuantizer": layer(nn.SoftQuantizer),
    "Codec": codec,
    "SequenceVQ": sequence,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_it_does_as_well_as_a_plain_baseline(learner, kind):
    found, limit = LEARNERS[learner](kind)
    rounding = 1e-9 * rows_of(kind).var(axis=0).sum() * (limit < 1e-9)
    assert found <= limit + rounding
