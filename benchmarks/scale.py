"""The largest jobs and the smallest: a 4 GB file, a first fit, and the exact encoder's round."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from sklearn.cluster import KMeans

from jaxvq import soft

from . import datasets
from .harness import Row, duration, race, speed_row, table

_FIT_FILE = """
import re, sys, threading, time, jaxvq, numpy as np
peak, stamps = 0, []
def watch():
    global peak
    while True:
        status = open("/proc/self/status").read()
        peak = max(peak, int(re.search(r"RssAnon:\\s*(\\d+)", status)[1]))
        time.sleep(0.02)
threading.Thread(target=watch, daemon=True).start()
x = jaxvq.io.read_vectors(sys.argv[1])[: int(sys.argv[2])]
tick = lambda *_: stamps.append(time.perf_counter())
jaxvq.KMeans(256, max_iter=10, tol=0, random_state=0).fit(x, progress=tick)
print(np.median(np.diff(stamps[-10:])), peak * 1024)
"""
_FIRST_FIT = """
import sys, time, jaxvq, numpy as np
kind, rng = getattr(jaxvq, sys.argv[1]), np.random.default_rng(0)
model = kind((10, 10)) if sys.argv[1] == "SOM" else kind()
for rows in (2000, 3000):
    x, start = rng.normal(size=(rows, 10)), time.perf_counter()
    model.fit(x)
    print(time.perf_counter() - start)
"""


def in_new_process(script: str, *arguments: object) -> list[float]:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return [float(word) for word in subprocess.check_output(command, text=True).split()]


def file_rows() -> Iterator[Row]:
    """Linux only. The rows are patches, over and over with a little noise."""
    block, rng = datasets.patches(500_000, side=11), np.random.default_rng(0)
    n_rows = 4 * 10**9 // block[0].nbytes
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        x = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, block.shape[1]))
        for piece in np.array_split(x, n_rows // len(block) + 1):
            piece[...] = block[: len(piece)] + rng.random(piece.shape, np.float32) / 255
        x.flush()
        (tenth, _), (whole, peak) = (
            in_new_process(_FIT_FILE, path, n) for n in (n_rows // 10, n_rows)
        )
    case = f"k-means on a 4 GB file, {n_rows:,} x {block.shape[1]}, 256 codes"
    figures = f"{duration(whole)} a pass, in {peak / 1e9:.2f} GB of private memory"
    yield Row(case, figures, target="< 1.5 GB", met=peak < 1.5e9)
    yield Row(
        "the same: an iteration, beside a tenth of the rows",
        *(duration(whole), duration(tenth), f"{whole / tenth:.1f}x", "≤ 11x", whole <= 11 * tenth),
    )


def first_fit_rows() -> Iterator[Row]:
    for name in ("KMeans", "SOM"):
        first, second = np.median([in_new_process(_FIRST_FIT, name) for _ in range(5)], axis=0)
        case, quality = f"first {name} fit of 2,000 rows", f"then 3,000 rows in {duration(second)}"
        yield Row(case, duration(first), target="< 2 s", met=bool(first < 2), quality=quality)


def exact_round_row() -> Row:
    x = datasets.patches(100_000)
    model = soft.Quantizer.init(x, 256, 4, "exact", key=jax.random.key(0))
    start, rounds = np.float32(model.codebook), 4
    times = race(
        ours=lambda: soft.alternate(model, x, max_iter=rounds, tol=0),
        lloyd=lambda: KMeans(256, init=start, max_iter=20, tol=0).fit(x),
    )
    ours = times["ours"]._replace(seconds=times["ours"].seconds / rounds)
    case = "exact encoder's round, 100,000 x 64, 256 codes, n = 4, 20 Lloyd iterations"
    return speed_row(case, ours, times["lloyd"], 1)


def rows() -> Iterator[Row]:
    yield exact_round_row()
    yield from first_fit_rows()
    yield from file_rows()


if __name__ == "__main__":
    print(table(rows()))
