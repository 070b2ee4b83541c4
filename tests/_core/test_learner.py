"""The learner that docs/architecture.md shows, in every setting that the page promises."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

import jaxvq
from jaxvq._core.ops import cpu, devices

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
EXAMPLE = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[0]


@pytest.fixture(scope="module")
def page():
    exec(EXAMPLE, names := {"__name__": __name__})
    names["fit"] = lambda x, **options: names["learn"](
        names["KMedians"](), names["x"][:2], x, 100, **options
    )
    return names


def test_it_finds_the_geometric_medians(page):
    x, medians = page["x"], page["medians"]
    labels = jaxvq.nearest(x, medians)[0]
    for code, median in enumerate(medians):
        own = x[labels == code]
        best = minimize(lambda m, own=own: np.linalg.norm(own - m, axis=1).sum(), own.mean(axis=0))
        np.testing.assert_allclose(median, best.x, atol=1e-3)
    assert page["converged"] and (np.diff(page["costs"][:, 0]) <= 0).all()


def test_under_jit_and_with_bad_values(page):
    fit, bad = jax.jit(page["fit"]), np.vstack([page["x"][1:], [np.nan, 0]])
    np.testing.assert_allclose(fit(page["x"]).state, page["medians"], atol=1e-3)
    assert np.isnan(fit(bad).state).all()
    with pytest.raises(ValueError, match="NaN at row 1999"):
        page["fit"](bad)


def test_streamed_from_a_memory_map_with_progress_and_a_checkpoint(page, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "chunk_rows", lambda *_: 512)
    monkeypatch.setattr(devices, "_CPU_MEMORY", 0)
    np.save(tmp_path / "x.npy", page["x"])
    x, path, passes = np.load(tmp_path / "x.npy", mmap_mode="r"), tmp_path / "fit.npz", []
    with pytest.raises(ZeroDivisionError), jaxvq.checkpoint(path):
        page["fit"](x, progress=lambda done, _: 1 / (3 - done))
    with jaxvq.checkpoint(path):
        found = page["fit"](x, progress=lambda done, _: passes.append(done))
    np.testing.assert_allclose(found.state, page["medians"], atol=1e-9)
    assert passes == list(range(4, len(page["costs"]) + 1))


@pytest.mark.devices
def test_on_a_mesh():
    script = f"""
import jax
jax.config.update("jax_num_cpu_devices", 4)
{EXAMPLE}
assert np.allclose(medians, [[0, 0], [50, 50]], atol=0.2)
rows = jax.device_put(x, jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows")))
fit = lambda rows: learn(KMedians(), x[:2], rows, 100).state
for found in fit(rows), jax.jit(fit)(rows):
    np.testing.assert_allclose(found, medians, atol=1e-3)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
