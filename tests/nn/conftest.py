import equinox as eqx
import jax
import numpy as np
import pytest

from jaxvq import nn


@pytest.fixture
def make():
    """Builds a layer and its state from a codebook; a flat list is one column."""

    def make(codebook, n_events=1, **settings):
        codebook = np.reshape(codebook, (len(codebook), -1))
        return eqx.nn.make_with_state(nn.VectorQuantizer)(
            *codebook.shape[::-1], n_events, codebook=codebook, key=jax.random.key(0), **settings
        )

    return make


@pytest.fixture
def fork():
    """A call uses its state up. This gives another."""
    return lambda state: jax.tree.map(lambda leaf: leaf, state)


@pytest.fixture(autouse=True)
def quick_compilation():
    """These programs are many and run for milliseconds, so optimising them only costs time."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
