"""jaxvq as a guest in a process: its programs, forks, Ctrl-C, and what it assumes of JAX."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxvq
from jaxvq import hard
from jaxvq._core import ops
from jaxvq._core.ops.cpu import direct


def run(script):
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=300)


def test_many_shapes_stay_bounded_and_the_users_programs_stay_compiled():
    run("""
import functools, gc, jax, numpy as np, jaxvq
from jaxvq._core.ops import programs
programs._program = functools.lru_cache(6)(programs._program.__wrapped__)
traces, x, live = [], jax.numpy.asarray(np.random.default_rng(0).normal(size=(100, 3))), []
own = jax.jit(lambda x: traces.append(1) or x)
for k in range(2, 20):
    own(x), jaxvq.nearest(x, np.eye(k, 3, dtype="f4"))
    gc.collect()
    live.append(len(jax.devices()[0].client.live_executables()))
assert programs._program.cache_info().misses >= 18
assert live[2] > live[0] and live[-1] <= live[8] and traces == [1], (live, traces)
""")


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_is_refused_at_once():
    run("""
import multiprocessing, numpy as np, jaxvq, pytest
model = jaxvq.KMeans(2).fit(x := np.random.default_rng(0).normal(size=(100, 3)))
with multiprocessing.get_context("fork").Pool(1) as pool:
    for call in model.predict, jaxvq.SOM().fit:
        with pytest.raises(RuntimeError, match="spawn"):
            pool.apply_async(call, [x[:7]]).get(timeout=30)
""")


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad, jax.make_jaxpr])
def test_a_transformation_is_told_from_a_direct_call(transform):
    seen = []
    transform(lambda x: seen.append(ops.is_transforming()) or x.sum())(np.ones(2))
    assert seen == [True] and not ops.is_transforming()


@pytest.mark.skipif(jaxvq.search_backend() in ("xla", "hopper"), reason="it needs the CPU kernel")
def test_a_long_search_is_made_in_short_calls_that_add_up(rng, monkeypatch):
    x = np.float32(rng.normal(size=(3000, 40)))
    fit = functools.partial(hard.train_batch, hard.KMeansRule(), x[:200], x, max_iter=4)
    whole, winners, sizes, call = fit(), jaxvq.nearest(x, x[:200], 3), [], direct.call

    def watched(name, problem, *rest):
        sizes.extend([problem._obj.rows] if name == "search" else [])
        call(name, problem, *rest)

    monkeypatch.setattr(direct, "_WORK_PER_CALL", 2**21)
    monkeypatch.setattr(direct, "call", watched)
    np.testing.assert_allclose(fit().prototypes, whole.prototypes, atol=1e-5)
    np.testing.assert_array_equal(jaxvq.nearest(x, x[:200], 3), winners)
    assert 0 < max(sizes) < 1000
