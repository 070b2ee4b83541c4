import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxvq import graphs, hard
from jaxvq._core.ops import Chunk
from jaxvq.hard.pull import rank_depth, summarise, total_pull

NAMES = [
    "kmeans",
    "kmeans_all_winners",
    "som",
    "neural_gas",
    "recruiting_ng",
    "recruiting_som",
    "heskes",
    "gamma_observable",
]
H = {
    "exponential": lambda u, width: np.exp(-u / width),
    "gaussian": lambda u, width: np.exp(-(u**2) / (2 * width**2)),
    "bubble": lambda u, width: 1.0 * (u <= width),
}


def make(name, graph, factors, width=1.0, kind="exponential", gamma=0.4):
    return {
        "kmeans": hard.KMeansRule(),
        "kmeans_all_winners": hard.AllWinnersRule(),
        "som": hard.KohonenRule(graph, width, kind),
        "neural_gas": hard.NeuralGasRule(width, kind),
        "recruiting_ng": hard.RecruitingNeuralGasRule(factors, width, kind),
        "recruiting_som": hard.RecruitingKohonenRule(graph, factors, kind),
        "heskes": hard.HeskesRule(graph, width, kind),
        "gamma_observable": hard.GammaObservableRule(gamma),
    }[name]


def literal(name, w, v, graph, factors, width, kind, gamma):
    """psi as products and sums of Heaviside steps, with H(0) = 1."""

    def steps(cost):
        return np.heaviside(cost[None, :] - cost[:, None], 1)  # [p, q] is H(cost_q - cost_p)

    def first_winner(cost):
        closed = steps(cost).prod(axis=1)
        return closed * np.array([np.prod(1 - closed[:p]) for p in range(len(cost))])

    d, h = np.sum((v - w) ** 2, axis=1), H[kind]
    rank, kernel = np.sum(1 - steps(d), axis=1), h(graph.hops, width)
    leak = kernel / kernel.sum(axis=1, keepdims=True)
    between = gamma * w + (1 - gamma) * v
    seen = np.sum((between[:, None] - w) ** 2, axis=2)
    return {
        "kmeans": first_winner(d),
        "kmeans_all_winners": steps(d).prod(axis=1),
        "som": first_winner(d) @ kernel,
        "neural_gas": h(rank, width),
        "recruiting_ng": first_winner(d) @ factors * h(rank, width),
        "recruiting_som": first_winner(d) @ h(graph.hops, factors[:, None]),
        "heskes": first_winner(leak @ d) @ leak,
        "gamma_observable": np.heaviside(seen - np.diag(seen)[:, None], 1).prod(axis=1),
    }[name]


@pytest.mark.parametrize("name", NAMES)
def test_reference_values(reference, name):
    group = reference["neighbourhoods"]
    rule = make(name, graphs.chain(4), group["epsilon"])
    for case in group["cases"].values():
        np.testing.assert_allclose(rule.psi(group["w"], case["v"]), case["psi"][name], atol=1e-6)
        far = rule.psi(np.add(group["w"], 1e9), np.add(case["v"], 1e9))
        np.testing.assert_allclose(far, case["psi"][name], atol=1e-6)


def test_least_gammas(reference):
    group = reference["neighbourhoods"]
    for case in group["cases"].values():
        for p, least in enumerate(case["gamma_min"]):
            assert hard.GammaObservableRule(least + 1e-4).psi(group["w"], case["v"])[p] == 1
            assert hard.GammaObservableRule(max(0, least - 1e-4)).psi(group["w"], case["v"])[p] == (
                least == 0
            )


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "exponential") for name in NAMES]
    + [(n, k) for n in ("som", "neural_gas") for k in ("gaussian", "bubble")],
)
def test_psi_and_its_batch_form_equal_products_of_heaviside_steps(rng, name, kind):
    """On a small integer grid, where ties and coincident prototypes abound."""
    w, x = (1.0 * rng.integers(4, size=(count, 2)) for count in (20, 60))
    if name == "heskes":  # its costs are irrational, so rounding would settle their ties
        w += rng.normal(size=w.shape) / 10
    weight = rng.uniform(size=60)
    settings = (
        graphs.hexagonal(4, 5),
        rng.uniform(0.1, 1, 20),
        0.3 if "gas" in name else 1.5,
        kind,
        0.5,
    )
    rule = make(name, *settings)
    expected = np.array([literal(name, w, v, *settings) for v in x])

    @eqx.filter_jit
    def compute(rule, w, x, depth):
        sums = summarise((rule, w, depth), Chunk(x, weight))
        return jax.vmap(rule.psi, (None, 0))(w, x), total_pull(rule, w, sums)

    psi, pull = compute(rule, w, x, rank_depth(rule, 20))
    np.testing.assert_allclose(psi, expected, atol=1e-6)
    offsets = x[:, None] - w
    np.testing.assert_allclose(pull.mass[:, 0], weight @ expected, atol=1e-4)
    np.testing.assert_allclose(
        pull.drift, np.einsum("r,rp,rpd->pd", weight, expected, offsets), atol=1e-4
    )
    energy = np.einsum("r,rp,rpd->", weight, expected, offsets**2) / 2
    np.testing.assert_allclose(pull.energy, energy, rtol=1e-5)
    assert hard.energy(rule, w + 1e8, x + 1e8, weight) == pytest.approx(energy / weight.sum(), 1e-6)


def test_many_prototypes_share_ranks_too(rng):
    w = 1.0 * rng.integers(30, size=(1100, 2))
    d = np.sum(w**2, axis=1)
    psi = hard.NeuralGasRule(200.0).psi(w, np.zeros(2))
    np.testing.assert_allclose(psi, np.exp(-np.sum(d < d[:, None], axis=1) / 200), rtol=1e-5)


def test_geometry_on_a_torus_and_a_bubble_of_seven():
    graph, w = graphs.hexagonal(4, 4, toroidal=True), np.arange(16.0)[:, None]
    psi = hard.KohonenRule(graph, 2.0, "gaussian", "geometry").psi(w, w[0])
    np.testing.assert_allclose(psi, np.exp(-(graph.distances[0] ** 2) / 8), rtol=1e-5)
    assert hard.KohonenRule(graphs.hexagonal(4, 4), 1, "bubble", "geometry").psi(w, w[5]).sum() == 7


@pytest.mark.parametrize("kind", hard.NEIGHBOURHOODS)
def test_width_zero_and_unreachable_nodes(kind):
    assert hard.neighbourhood(kind, jnp.array([0, 1, np.inf]), 0.0).tolist() == [1, 0, 0]
    assert hard.neighbourhood(kind, jnp.array([0, np.inf]), 2.0).tolist() == [1, 0]


def test_bad_rules_are_named():
    with pytest.raises(ValueError, match="width must be"):
        hard.NeuralGasRule(-1)
    with pytest.raises(ValueError, match="3 nodes, but there are 2"):
        hard.KohonenRule(graphs.chain(3)).psi(np.eye(2), np.ones(2))
    with pytest.raises(ValueError, match="jax.vmap"):
        hard.KMeansRule().psi(np.eye(2), np.eye(2))


@pytest.mark.parametrize("shape", [(13, 7), (403, 67), (400, 67)])
def test_coincident_prototypes_tie_wherever_they_are_listed(rng, shape):
    w = np.tile(np.float32(rng.normal(size=shape[1])), (shape[0], 1))
    x = np.float32(rng.normal(size=(9, shape[1])))
    psi = jax.jit(lambda w, v: hard.AllWinnersRule().psi(w, v))
    assert all(psi(w, v).all() for v in x) and jax.vmap(psi, (None, 0))(w, x).all()
