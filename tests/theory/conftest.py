import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxvq import graphs, hard


class Reach(eqx.Module):
    """A user's rule with jumps away from every midpoint: the prototypes within a radius move."""

    radius: float

    def psi(self, prototypes, v):
        return jnp.sum((v - prototypes) ** 2, axis=1) < self.radius**2


class Softmax(eqx.Module):
    """A user's rule with no jumps at all."""

    beta: jax.Array

    def psi(self, prototypes, v):
        return jax.nn.softmax(-self.beta * jnp.sum((v - prototypes) ** 2, axis=1))


@pytest.fixture(scope="session")
def rules(reference):
    setting, chain = reference["energies_1d"], graphs.chain(4)
    width = setting["sigma"]
    return {
        "kmeans": hard.KMeansRule(),
        "som": hard.KohonenRule(chain, width),
        "neural_gas": hard.NeuralGasRule(width),
        "recruiting_ng": hard.RecruitingNeuralGasRule(np.array(setting["epsilon"]), width),
        "recruiting_som": hard.RecruitingKohonenRule(chain, np.array(setting["sigma_q"])),
        "heskes": hard.HeskesRule(chain, width),
        "gamma": hard.GammaObservableRule(0.4),
        "reach": Reach(0.1),
        "softmax": Softmax(jnp.array(64.0)),
    }


@pytest.fixture(params=["kmeans", "som", "neural_gas", "recruiting_ng", "recruiting_som", "heskes"])
def name(request):
    """Each rule that has reference values."""
    return request.param


@pytest.fixture
def w(reference):
    return np.array(reference["energies_1d"]["w"])[:, None]


@pytest.fixture
def plane():
    return np.array([[0.15, 0.2], [0.7, 0.75], [0.35, 0.65], [0.85, 0.25]])
