"""`jaxvq map` from start to finish, in a process of its own: penguins, shoppers, a million rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxvq.io import read_table

from .harness import REPEATS, Row, duration, table

# The Palmer penguins (Gorman, Williams and Fraser 2014), from allisonhorst/palmerpenguins.
PENGUINS = Path(__file__).parents[2] / "shared" / "data" / "penguins.csv"


class Run(NamedTuple):
    figures: dict
    seconds: float
    peak_gigabytes: float


def _map(path: Path, folder: Path, *options: str) -> Run:
    command = [sys.executable, "-m", "jaxvq", "map", path, "-o", folder, "--json", *options]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        printed = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    seconds = time.perf_counter() - start
    return Run(json.loads(printed), seconds, usage.ru_maxrss * bytes_per_unit / 1e9)


def _write_blobs(path: Path, n_rows: int, n_columns: int) -> None:
    """Six groups, in columns of very different sizes, written to nine digits."""
    rng = np.random.default_rng(0)
    centres, sizes = rng.normal(0, 2, (6, n_columns)), 10.0 ** rng.integers(-1, 4, n_columns)
    with path.open("w") as file:
        print(*(f"column {j}" for j in range(n_columns)), sep=",", file=file)
        for n in np.diff(np.linspace(0, n_rows, 21, dtype=int)):
            x = centres[rng.integers(6, size=n)] + rng.normal(size=(n, n_columns))
            np.savetxt(file, sizes * x, "%.9g", ",")


def shoppers(n_rows: int, seed: int) -> pd.DataFrame:
    """Made-up people of four kinds, with skewed amounts, codes, dates and three wild baskets."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(4, n_rows, p=[0.35, 0.3, 0.2, 0.15])
    typical = np.array(
        [[15, 2, 24_000, 180], [70, 14, 39_000, 10], [500, 4, 95_000, 70], [2200, 48, 80_000, 5]]
    )
    basket, visits, salary, idle = (
        typical[kind] * rng.lognormal(0, [0.5, 0.3, 0.3, 0.4], (n_rows, 4))
    ).T
    basket[rng.choice(n_rows, 3, replace=False)] = 3e5, 7e5, 2e6
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(1500, size=n_rows), unit="D")
    return pd.DataFrame(
        {
            "member_no": rng.permutation(n_rows) + 500_000,
            "full_name": [f"Shopper {i:05x}" for i in rng.permutation(n_rows)],
            "contact": [f"s{i:05x}@example.org" for i in rng.permutation(n_rows)],
            "since": days.strftime("%Y%m%d"),
            "district": rng.choice(["01067", "20095", "50667", "80331"], n_rows),
            "basket": basket.round(2),
            "visits": rng.poisson(visits),
            "salary": salary.round(-2),
            "idle_days": idle.round(),
            "opted_in": rng.integers(2, size=n_rows),
            "kind": np.array(["lapsed", "steady", "lavish", "trade"])[kind],
        }
    )


def _shoppers(folder: Path) -> Iterator[Row]:
    for seed, n_rows in enumerate([300, 3000, 30_000], 1000):
        shoppers(n_rows, seed).to_csv(folder / "shoppers.csv", index=False)
        figures = _map(folder / "shoppers.csv", folder, "--label", "kind").figures
        count, index = figures["clusters"], figures["adjusted_rand_index"]
        case, met = (
            f"{n_rows:,} shoppers, clusters; adjusted Rand index",
            count == 4 and index >= 0.85,
        )
        yield Row(case, f"{count}; {index:.3f}", target="4; ≥ 0.85", met=met)


def _below(case: str, value: float, limit: float, unit: str) -> Row:
    return Row(case, f"{value:.3g} {unit}", target=f"< {limit:g} {unit}", met=value < limit)


def _penguins(folder: Path) -> Iterator[Row]:
    run = _map(PENGUINS, folder, "--label", "species", "--clusters", "3")
    index = run.figures["adjusted_rand_index"]
    kept = len((folder / "rows.csv").read_text().splitlines()) - 1
    yield Row("penguins, adjusted Rand index", f"{index:.3f}", target="≥ 0.79", met=index >= 0.79)
    yield Row("penguins, rows kept", str(kept), target="344", met=kept == 344)
    yield Row("penguins, time", duration(run.seconds), target="< 15 s", met=run.seconds < 15)


def parquet_reading() -> Iterator[dict[str, str]]:
    """The table of docs/benchmarks/tables.md. By CPU time, since Arrow reads on every core."""
    rng = np.random.default_rng(0)
    floats, lists = rng.normal(size=(500_000, 20)), list(rng.random((50_000, 384), np.float32))
    frames = {
        "500,000 rows of 20 floats": pd.DataFrame(floats).add_prefix("x"),
        "50,000 lists of 384 floats": pd.DataFrame({"e": lists}),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "t.parquet"
        readers = lambda: read_table(path), lambda: pd.read_parquet(path)
        timers = [timeit.Timer(reader, timer=time.process_time) for reader in readers]
        for case, frame in frames.items():
            frame.to_parquet(path)
            ours, peer = np.median([[t.timeit(1) for t in timers] for _ in range(REPEATS)], axis=0)
            yield {
                "Parquet file": case,
                "`read_table`": duration(ours),
                "`pandas.read_parquet`": duration(peer),
            }


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if PENGUINS.exists():
            yield from _penguins(folder)
        yield from _shoppers(folder)
        _write_blobs(folder / "large.csv", 1_000_000, 20)
        run = _map(folder / "large.csv", folder)
        megabytes = (folder / "report.html").stat().st_size / 1e6
        yield _below("1,000,000 x 20, time", run.seconds, 60, "s")
        yield _below("1,000,000 x 20, peak memory", run.peak_gigabytes, 2, "GB")
        yield _below("1,000,000 x 20, report", megabytes, 5, "MB")
    for line in parquet_reading():
        yield Row(*line.values())


if __name__ == "__main__":
    print(table(rows()))
