"""An install without the CPU kernel says so, once."""

import contextlib
import warnings

import jax
import numpy as np
import pytest

import jaxvq
from jaxvq import hard
from jaxvq._core.ops import backends, cpu

LARGE = np.random.default_rng(0).standard_normal((2**14, 64), np.float32)


@pytest.fixture(autouse=True)
def without_a_kernel(monkeypatch):
    monkeypatch.setattr(cpu, "build", lambda: None)
    monkeypatch.delenv("JAXVQ_KERNEL", raising=False)
    backends._warn_of_slow_search.cache_clear()


def count_warnings(x, times=1):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(times):
            hard.kmeans(x, 3, start=LARGE[:3], max_iter=2)
    return sum("slow search" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("container", [np.asarray, jax.device_put])
def test_only_the_first_large_fit_warns(container):
    assert count_warnings(container(LARGE[:999])) == 0
    assert count_warnings(container(LARGE), times=2) == 1


@pytest.mark.parametrize("reason", ["chosen", "gpu"])
def test_no_warning_where_no_kernel_is_wanted(reason, monkeypatch):
    if reason == "chosen":
        monkeypatch.setenv("JAXVQ_KERNEL", "0")
    with jaxvq.compiling_for("gpu") if reason == "gpu" else contextlib.nullcontext():
        assert count_warnings(LARGE) == 0
