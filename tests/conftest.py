import json
import os
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

from jaxvq._core.ops import cpu
from jaxvq._core.ops.cpu import loading

ROOT = Path(__file__).parents[1]

# Most of the suite's time goes into compiling tiny programs, which the older emitters do sooner.
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {os.getenv('XLA_FLAGS', '')}"

# Through the environment too, so that notebooks and other child processes share the cache.
for name, value in {
    "jax_compilation_cache_dir": str(ROOT / ".cache" / "jax"),
    "jax_persistent_cache_min_compile_time_secs": 0.05,
}.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True)
def fresh_trace_counter():
    chex.clear_trace_counter()


@pytest.fixture(scope="session")
def reference():
    """Values computed in float64 without JAX. Each group says how."""
    return json.loads((ROOT / "tests" / "reference_values.json").read_text())


@pytest.fixture(scope="session")
def digits():
    return load_digits().data


@pytest.fixture
def use_build(monkeypatch):
    """Switches to the kernel's build of so many lanes, or skips if this processor cannot run it."""

    def use(lanes):
        if not cpu.build() or lanes > loading.library("baseline").jaxvq_widest():
            pytest.skip("this machine does not run the build")
        if (name := loading.BUILDS[lanes]) != cpu.build():
            loading.register(loading.library(name), name)
            monkeypatch.setattr(loading, "build", lambda: name)

    return use


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def blobs(rng):
    """Five groups in three dimensions."""
    return 4 * rng.normal(size=(5, 3))[rng.integers(5, size=400)] + rng.normal(size=(400, 3))


@pytest.fixture
def compilations():
    """A list that grows by one for each program that JAX lowers."""
    events = []

    def listen(event, _seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def pytest_runtest_setup(item):
    if item.get_closest_marker("lowers_gpu_kernel") and jax.__version_info__ < (0, 10, 2):
        pytest.skip("This JAX is too old for the GPU kernel, and never uses it unasked.")
