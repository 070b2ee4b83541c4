import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxvq import graphs, hard, theory
from jaxvq.report.papers import convergence, cycle_search

LINE = theory.PiecewiseConstant()
W = np.array([[0.12], [0.62], [0.34], [0.88]])


class Linear(eqx.Module):
    """Every datum draws every prototype, each at a rate of its own."""

    rates: np.ndarray

    def psi(self, prototypes, v):
        return jnp.asarray(self.rates)


def test_a_linear_flow_is_an_exponential():
    rates, stepped = np.array([1, 0.5, 0.1, 0]), theory.PiecewiseConstant([0, 0.5, 1], [1, 3])
    flow = theory.mean_flow(Linear(rates), W, stepped, 10)
    expected = 0.625 + (W[:, 0] - 0.625) * np.exp(-np.outer(flow.times, rates))
    np.testing.assert_allclose(flow.path[..., 0], expected, atol=1e-6)
    assert flow.period is None and flow.drift == pytest.approx(
        np.ptp(expected[-51:], 0).max(), 1e-3
    )


def test_kmeans_on_a_line_settles_where_it_is_known_to():
    flow = theory.mean_flow(hard.KMeansRule(), W, LINE, 300)
    (point,) = theory.fixed_points(hard.KMeansRule(), [flow.path[-1], W], LINE)
    assert flow.drift < 1e-4 and flow.period is None and point.is_stable
    np.testing.assert_allclose(point.prototypes[:, 0], np.array([1, 5, 3, 7]) / 8, atol=1e-12)
    expected = -(np.sin(np.pi * np.arange(1, 5) / 8) ** 2) / 4
    np.testing.assert_allclose(point.eigenvalues, expected, atol=1e-7)


def test_a_cut_along_an_oblong_is_unstable_and_one_across_it_is_stable():
    oblong = theory.Box([-2, -1], [2, 1], n_points=2**14)
    starts = [[[0.01, -0.4], [0, 0.6]], [[-0.8, 0.1], [1.1, 0]]]
    along, across = theory.fixed_points(hard.KMeansRule(), starts, oblong)
    np.testing.assert_allclose(along.prototypes, [[0, -0.5], [0, 0.5]], atol=0.01)
    np.testing.assert_allclose(across.prototypes, [[-1, 0], [1, 0]], atol=0.01)
    assert (along.is_stable, across.is_stable) == (False, True)


def test_a_prototype_that_never_wins_leaves_stability_open():
    (point,) = theory.fixed_points(hard.KMeansRule(), [[0.4], [5.0]], LINE)
    assert point.is_stable is None


@pytest.mark.slow
def test_online_runs_keep_within_the_noise_of_their_steps():
    found = theory.online_runs(Linear(np.ones(4)), W, LINE, 20, steps=4001, runs=200)
    last_step = 20 / np.sum(1 / (1 + 9 * np.arange(4001) / 4001)) / 10
    assert found.times[-1] == pytest.approx(20) and found.gap[0] < 1e-12
    # A running mean with step a of data with variance s has variance a s / 2.
    assert found.gap[-1] == pytest.approx(np.sqrt(last_step / 24), rel=0.2)
    np.testing.assert_allclose(found.paths.mean(axis=0), found.flow, atol=0.01)


def test_the_cycle_is_there_with_exact_integrals():
    """Round a point of the disc, each Voronoi cell's sums are integrals over the angle alone."""
    widths, start = np.array([0.25, 0.25, 0.9]), convergence._TRIANGLE
    reach = np.exp(-np.abs(np.arange(3)[:, None] - np.arange(3)) / widths[:, None])
    angles = 2 * np.pi * (np.arange(720) + 0.5) / 720
    rays = np.column_stack([np.cos(angles), np.sin(angles)])

    def update(_, flat):
        w = flat.reshape(3, 2)
        apart, ahead = w - w[:, None], w @ rays.T
        rim = np.sqrt(ahead**2 + 1 - np.sum(w**2, axis=1)[:, None]) - ahead
        toward = np.maximum(apart @ rays.T, 1e-300)
        walls = (np.sum(apart**2, axis=2) + np.eye(3))[..., None] / 2 / toward
        length = np.minimum(rim, walls.min(axis=1))
        mass, moment = (length**2).mean(axis=1), 2 / 3 * length**3 @ rays / len(rays)
        return (reach.T @ (moment + mass[:, None] * w) - (reach.T @ mass)[:, None] * w).ravel()

    times = np.linspace(0, 1200, 201)
    exact = solve_ivp(update, times[[0, -1]], start.ravel(), t_eval=times, rtol=1e-6).y
    turns = np.unwrap(np.arctan2(exact[1], exact[0])) / (2 * np.pi)
    rule = hard.RecruitingKohonenRule(graphs.chain(3), widths)
    flow = theory.mean_flow(rule, start, cycle_search.points("disc", 4096), 1200, step=2)
    assert flow.period == pytest.approx(600 / abs(turns[-1] - turns[100]), rel=0.05)
    assert flow.drift > 0.5


@pytest.mark.parametrize(("decay", "period"), [(0, 3.3), (0.2, None), (9, None)])
def test_a_period_needs_the_path_to_return(decay, period):
    times = np.linspace(0, 10, 201)
    z = (np.exp(-decay * times) + 1e-12) * np.exp(2j * np.pi / 3.3 * times)
    flow = theory.Flow(times, np.column_stack([z.real, z.imag])[:, None])
    assert flow.period == (period and pytest.approx(period, rel=1e-3))


@pytest.mark.parametrize("rule", [convergence.SoftKMeans(50.0), convergence.SpatialMedians()])
def test_a_rule_descends_an_energy_of_the_users_own(rule):
    def twice(prototypes, v):
        return 2 * rule.energy(prototypes, v)

    found = theory.diagnose(rule, W, energy=rule.energy)
    assert found.descends_energy and found.continuous
    assert theory.diagnose(rule, W, energy=twice).descends_energy.holds is False


def test_a_constant_in_the_users_energy_hides_no_jump():
    som = hard.KohonenRule(graphs.chain(4))

    def raised(prototypes, v):
        return 1e6 + som.psi(prototypes, v) @ hard.distances_from(prototypes, v) / 2

    assert theory.diagnose(som, W, energy=raised).continuous.holds is False


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.mean_flow(hard.KMeansRule(), W, LINE, 0), "duration must be positive"),
        (lambda: theory.mean_flow(hard.KMeansRule(), W, LINE, 1e12), "takes over"),
        (lambda: theory.mean_flow(Linear(np.ones(4)), W, LINE, 1e4, step=50), "smaller step"),
        (lambda: theory.online_runs(Linear(np.ones(4)), W, LINE, 50, steps=9), "more steps"),
        (lambda: theory.diagnose(hard.KMeansRule(), W, energy=lambda w, v: w), "one number"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, FloatingPointError), match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "every"), [(9001, 700), (5, 1), (9001, 20_000)])
def test_a_trajectory_is_the_prototypes_of_shorter_runs(rng, key, steps, every):
    x, weight = rng.random((50, 1)), rng.random(50)

    def train(steps, **options):
        rule = hard.KMeansRule()
        return hard.train_online(
            rule, W, x, 0.05, steps=steps, key=key, sample_weight=weight, **options
        )

    path = train(steps, record_every=every)
    expected = [W, *(train(min(done, steps)) for done in range(every, steps + every, every))]
    np.testing.assert_allclose(path, expected, atol=1e-6)
    if every == 700:
        traced, early = jax.jit(lambda: (train(steps, record_every=every), train(4200)))()
        np.testing.assert_allclose(traced[6], early, atol=1e-5)
