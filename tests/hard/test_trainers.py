import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxvq import graphs, hard, metrics
from jaxvq._core.data import Dataset
from jaxvq.hard.stream import visits

RING, FACTORS = graphs.ring(6), np.linspace(0.3, 1, 6)


class TwoNearest(eqx.Module):
    share: jax.Array

    def psi(self, prototypes, v):
        rank = jnp.argsort(jnp.argsort(hard.distances_from(prototypes, v)))
        return (rank == 0) + self.share * (rank == 1)


RULES = [
    hard.KMeansRule(),
    hard.AllWinnersRule(),
    hard.KohonenRule(RING, 0.5),
    hard.NeuralGasRule(0.5),
    hard.RecruitingNeuralGasRule(FACTORS, 0.5),
    hard.RecruitingKohonenRule(RING, FACTORS),
    hard.HeskesRule(RING, 0.5),
    hard.GammaObservableRule(0.2),
    TwoNearest(jnp.array(0.1)),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_both_trainers_follow_their_definitions_far_from_the_origin(blobs, key, rng, rule):
    start, weight = blobs[:6] + 0.1, rng.integers(3, size=len(blobs))
    psi = jax.jit(jax.vmap(lambda w, v: rule.psi(w, v), (None, 0)))

    w = start
    for _ in range(2):
        table = np.asarray(psi(w, blobs), float) * weight[:, None]
        w = table.T @ blobs / table.sum(axis=0)[:, None]
    batch = hard.train_batch(rule, start + 1e8, blobs + 1e8, max_iter=2, sample_weight=weight)
    np.testing.assert_allclose(batch.prototypes - 1e8, w, atol=1e-5)

    w, rate = start, optax.linear_schedule(0.5, 0.1, 50)
    for t, row in enumerate(visits(Dataset.of(blobs, weight), key, 0, 4000)[:50]):
        assert weight[row] > 0
        pull = np.asarray(psi(w, np.broadcast_to(blobs[row], blobs.shape)))[0]
        w = w + (0.5 - 0.008 * t) * pull[:, None] * (blobs[row] - w)
    online = hard.train_online(
        rule, start + 1e8, blobs + 1e8, rate, steps=50, key=key, sample_weight=weight
    )
    np.testing.assert_allclose(online - 1e8, w, atol=1e-4)


@pytest.mark.parametrize(
    "rule", [RULES[0], RULES[3], RULES[6]], ids=lambda rule: type(rule).__name__
)
def test_batch_energy_never_rises(blobs, rule):
    result = hard.train_batch(rule, blobs[:6], blobs)
    assert result.converged and (np.diff(result.energies) <= 1e-12).all()
    assert result.energies[0] == pytest.approx(hard.energy(rule, blobs[:6], blobs))


def test_no_learning_rate_means_running_means(key):
    x = np.array([[0.0], [1], [5], [100], [103]])
    w = hard.train_online(hard.KMeansRule(), [[-9.0], [90]], x, steps=15, key=key)
    np.testing.assert_allclose(w, [[2], [101.5]], rtol=1e-5)


def test_small_steps_survive_between_groups_far_apart(rng, key):
    x = np.float32(rng.normal(size=(500, 1)) + 1e5 * (np.arange(500) % 2)[:, None])
    w = hard.train_online(hard.KMeansRule(), [[2.0], [1e5 + 2]], x, 5e-4, steps=30_000, key=key)
    np.testing.assert_allclose(w[:, 0], [x[::2].mean(), x[1::2].mean(dtype=float)], atol=0.02)


@pytest.mark.parametrize("steps", [10, 100])
@pytest.mark.parametrize("ends", [(5, 1), (0.5, 0.01)])
def test_a_schedule_falls_from_its_start_to_its_end(ends, steps):
    values = hard.decay(*ends, steps)(np.arange(steps + 1))
    assert (np.diff(values[:-1]) < 0).all()
    np.testing.assert_allclose(values[[0, -2, -1]], [ends[0], ends[1], ends[1]], rtol=1e-12)


def test_schedules_and_step_counts_compile_nothing(blobs, key, compilations):
    def train(steps, width):
        schedules = {"width": hard.decay(width, 0.1, steps)}
        hard.train_online(
            RULES[2], blobs[:6], blobs[:steps], 0.1, steps=steps, key=key, schedules=schedules
        )
        hard.train_batch(
            RULES[2], blobs[:6], blobs[:steps], max_iter=steps // 100, schedules=schedules
        )

    train(300, 2.0)
    compilations.clear()
    train(2345, 3.0)
    assert not compilations


@pytest.mark.parametrize("form", ["online", "batch"])
@pytest.mark.parametrize("name", ["minimum_spanning_tree", "gabriel", "induced_delaunay"])
def test_a_rebuilt_graph_frees_a_tangled_map(rng, key, name, form):
    x = rng.uniform(size=(500, 1))
    start, rule = np.array([[0.1], [0.9], [0.3], [0.7], [0.2], [0.5]]), hard.KohonenRule(RING, 0.5)
    rebuild = functools.partial(getattr(graphs, name), **({"x": x} if "delaunay" in name else {}))
    train = functools.partial(hard.train_online, learning_rate=0.01, steps=5000, key=key)
    train = train if form == "online" else hard.train_batch
    fixed, free = (train(rule, start, x, rebuild=r) for r in (None, rebuild))
    fixed, free = (fixed, free) if form == "online" else (fixed.prototypes, free.prototypes)
    assert metrics.quantization_error(x, free) < 0.9 * metrics.quantization_error(x, fixed)


def test_the_principal_plane():
    x = np.array([[100 + a, 100 + a, 5 + b, 7] for a in (-4, 0, 4) for b in (-1, 1)])
    w = hard.principal_plane(x, graphs.hexagonal(3, 3))
    np.testing.assert_allclose(w.mean(axis=0), [100, 100, 5, 7])
    np.testing.assert_allclose(w[:, [0, 3]], np.column_stack([w[:, 1], np.full(9, 7)]))
    np.testing.assert_allclose(
        np.abs(np.linalg.svd(w - w.mean(axis=0))[2][0]), [0.5**0.5, 0.5**0.5, 0, 0], atol=0.02
    )
    wide = np.hstack([x, np.zeros((6, 10))])
    np.testing.assert_allclose(hard.principal_plane(wide, graphs.hexagonal(3, 3))[:, :4], w)


def test_mistakes_are_named(blobs, key):
    with pytest.raises(ValueError, match="no field 'radius'"):
        hard.train_batch(RULES[2], blobs[:6], blobs, schedules={"radius": hard.decay(2, 1, 5)})
    with pytest.raises(ValueError, match="no graph"):
        hard.train_batch(RULES[0], blobs[:6], blobs, rebuild=graphs.gabriel)
    with pytest.raises(FloatingPointError, match="diverged"):
        hard.train_online(RULES[0], blobs[:6], blobs, 9.0, steps=1000, key=key)


class Ball(eqx.Module):
    def psi(self, prototypes, v):
        return 1.0 * (hard.distances_from(prototypes, v) < 5**2) * (v[0] > 100)


class Inverse(eqx.Module):
    def psi(self, prototypes, v):
        return 1 / hard.distances_from(prototypes, v)


def test_a_rule_of_ones_own_sees_the_users_units(key):
    x, start = np.c_[[99, 101, 103, 120, 122]], np.c_[[100, 119]]
    online = hard.train_online(Ball(), start, x, steps=10, key=key)
    np.testing.assert_allclose(
        [online, hard.train_batch(Ball(), start, x)[0]], [[[102], [121]]] * 2
    )


def test_faulty_rules_are_named(blobs):
    with pytest.raises(ValueError, match="an instance"):
        hard.train_batch(hard.KMeansRule, blobs[:6], blobs)
    with pytest.raises(FloatingPointError, match="psi"):
        hard.train_batch(Inverse(), blobs[:6], blobs, max_iter=2)


def test_a_map_with_far_more_units_than_rows_smooths_over_the_cells_in_use(rng):
    x, codes = rng.normal(size=(100, 2)), rng.normal(size=(1200, 2))
    rule = hard.KohonenRule(graphs.chain(1200), 40.0)
    winners = np.sum((x[:, None] - codes) ** 2, axis=2).argmin(axis=1)
    psi = np.exp(-np.abs(winners[:, None] - np.arange(1200)) / 40)
    found = hard.train_batch(rule, codes, x, max_iter=1).prototypes
    np.testing.assert_allclose(found, psi.T @ x / psi.sum(axis=0)[:, None], atol=1e-9)


def test_momentum_reaches_a_point_of_rest_in_fewer_passes(rng):
    x = rng.normal(size=(20_000, 3))
    plain, quick = (
        hard.train_batch(hard.KMeansRule(), x[:30], x, max_iter=900, momentum=m) for m in (0, 0.8)
    )
    assert quick.converged and len(quick.energies) < 0.8 * len(plain.energies)
    again = hard.train_batch(hard.KMeansRule(), quick.prototypes, x, max_iter=1)
    np.testing.assert_allclose(again.prototypes, quick.prototypes, atol=1e-12)
