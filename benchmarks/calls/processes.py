"""What needs a new process: first fits, peak memory (on Linux), and the command."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import jaxvq

from ..harness import Row, duration
from ..scale import in_new_process
from ..table_map import shoppers
from .case import Case, Result
from .data import DIGITS, FEW_PATCHES, MANY_PATCHES, Size

_LOOP = """
import importlib, sys, time
from sklearn.datasets import load_digits
x, kind = load_digits().data, importlib.import_module(sys.argv[1]).KMeans
for k in range(2, int(sys.argv[2]) + 1):
    start = time.perf_counter()
    kind(k, random_state=0).fit(x)
    print(time.perf_counter() - start)
"""
_BRIEF_SOM = "SOM(({0}, {0}), n_epochs=2)"
_PEAK = """
import re, sys, time, jaxvq, numpy as np
model = eval(sys.argv[1], {"SOM": jaxvq.SOM, "GrowingSOM": jaxvq.GrowingSOM})
x = np.random.default_rng(0).normal(size=(int(sys.argv[2]), int(sys.argv[3])))
for _ in range(int(sys.argv[4])):
    start = time.perf_counter()
    model.fit(x)
    print(time.perf_counter() - start)
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""


@functools.cache
def _loops(smoke: bool) -> np.ndarray:
    """The median seconds of each k's fit, for jaxvq and for scikit-learn."""
    last, repeats = (3, 1) if smoke else (15, 3)
    sides = "jaxvq", "sklearn.cluster"
    runs = [[in_new_process(_LOOP, side, last) for side in sides] for _ in range(repeats)]
    return np.median(runs, axis=0)


def _limited(seconds: float, peer: float, limit: float) -> Result:
    figures = duration(seconds), f"{duration(peer)}, scikit-learn", f"{peer / seconds:.3g}x"
    return Result(Row("", *figures, f"< {duration(limit)}", bool(seconds < limit)))


def first_fit(smoke: bool) -> Result:
    return _limited(*_loops(smoke)[:, 0], limit=0.6)


def rest_of_loop(smoke: bool) -> Result:
    seconds = _loops(smoke)
    return _limited(*seconds[:, 1:].sum(axis=1), limit=seconds[0, 0])


@functools.cache
def _peak(model: str, rows: int, features: int, fits: int, smoke: bool) -> list[float]:
    """The seconds of each fit, and the process's peak in bytes."""
    shape = (min(rows, 200), min(features, 50)) if smoke else (rows, features)
    return in_new_process(_PEAK, model, *shape, fits)


def memory(model: str, rows: int, features: int, fits: int = 1) -> Case:
    def measure(smoke: bool) -> Result:
        seconds, *_, peak = _peak(model, rows, features, fits, smoke)
        row = Row("", f"{peak / 1e9:.2f} GB", target="< 2 GB", met=peak < 2e9)
        return Result(row._replace(first_call=duration(seconds)))

    return Case(f"new process, peak memory of {model}, {rows:,} x {features:,}", "large", measure)


def epoch_growth(smoke: bool) -> Result:
    """Half of a warm fit of two epochs. Ten times the units may take fifteen times as long."""
    large, small = (_peak(_BRIEF_SOM.format(side), 5000, 4, 2, smoke)[1] / 2 for side in (200, 63))
    row = Row("", duration(large), "", f"{small / large:.3g}x", "≥ 0.067x", large <= 15 * small)
    return Result(row._replace(floor=f"{duration(small)}, a tenth of the units"))


def _penguins(path: Path, _: bool) -> None:
    """Made up, in the shape of the Palmer penguins: three species, text columns and gaps."""
    rng, kind = np.random.default_rng(0), np.repeat([0, 1, 2], [152, 68, 124])
    means = np.array([[39, 18.3, 190, 3700], [49, 18.4, 196, 3730], [47.5, 15, 217, 5080]])
    x = rng.normal(means[kind], [3, 1.1, 6.5, 450]).round(1)
    x[[3, 271]] = np.nan
    frame = pd.DataFrame(x, columns=["bill_length", "bill_depth", "flipper_length", "body_mass"])
    frame.assign(
        species=np.array(["Adelie", "Chinstrap", "Gentoo"])[kind],
        island=rng.choice(["Biscoe", "Dream", "Torgersen"], len(x)),
        sex=rng.choice(["female", "male"], len(x)),
        year=rng.integers(2007, 2010, len(x)),
    ).to_csv(path, index=False)


def _compressed(path: Path, smoke: bool) -> None:
    x = FEW_PATCHES.load(smoke)
    jaxvq.Codec(max_iter=1, random_state=0).fit(x).write(x, path)


_INPUTS = {
    "penguins.csv": _penguins,
    "shoppers.csv": lambda path, smoke: shoppers(300 if smoke else 30_000, 0).to_csv(
        path, index=False
    ),
    "patches.npy": lambda path, smoke: np.save(path, MANY_PATCHES.load(smoke)),
    "few.npy": lambda path, smoke: np.save(path, FEW_PATCHES.load(smoke)),
    "few.jvq": _compressed,
    "model.npz": lambda path, smoke: jaxvq.save(
        jaxvq.KMeans(10, random_state=0).fit(DIGITS.load(smoke)), path
    ),
}


def _python(*arguments: str, **options: object) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{done.stderr}")
    return time.perf_counter() - start


@functools.cache
def _imports() -> float:
    return _python("-c", "import jax, pandas, sklearn.base")


def command(size: Size, line: str, within: float | None = None) -> Case:
    """Run once with an empty cache folder, and again with what the first run left in it."""

    def measure(smoke: bool) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            for name in _INPUTS.keys() & line.split():
                _INPUTS[name](Path(folder) / name, smoke)
            caches = {"XDG_CACHE_HOME": folder, "MPLCONFIGDIR": matplotlib.get_cachedir()}
            run = functools.partial(
                _python, "-m", "jaxvq", *line.split(), cwd=folder, env=os.environ | caches
            )
            first = run()
            second = first if smoke else run()
        row = Row("", duration(second), "", f"{_imports() / second:.3g}x")
        if within:
            row = row._replace(target=f"< {within:g} s", met=second < within)
        floor = f"{duration(_imports())}, importing JAX, pandas and scikit-learn"
        return Result(row._replace(floor=floor, first_call=duration(first)))

    return Case(f"command, jaxvq {line}", size, measure)


CASES = [
    Case("new process, first KMeans(2).fit of digits, after imports", "tiny", first_fit),
    Case("new process, the rest of the loop, k = 3 to 15", "tiny", rest_of_loop),
    memory("GrowingSOM(8)", 200, 20_000),
    memory(_BRIEF_SOM.format(200), 5000, 4, fits=2),
    Case("new process, an epoch of SOM((200, 200)), 5,000 x 4", "large", epoch_growth),
    command("tiny", "map penguins.csv -o out", within=3),
    command("middling", "map shoppers.csv -o out"),
    command("tiny", "fit digits"),
    command("middling", "fit patches.npy --method kmeans"),
    command("tiny", "apply model.npz digits -o codes.csv"),
    command("tiny", "export model.npz -o codes.npy"),
    command("middling", "compress few.npy -o out.jvq"),
    command("middling", "decompress few.jvq -o out.npy"),
]
