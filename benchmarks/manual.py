"""Measure tables of docs/benchmarks/, and write each into its page. With no name, list them."""

import argparse
import functools
import itertools
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from . import datasets
from .harness import Row, duration, machine, markdown

DOCS = Path(__file__).parents[1] / "docs"
Line = dict[str, str]
TABLES: dict[str, Callable[[], Iterable[Line]]] = {}


def listed(measure: Callable[[], Iterable[Line]]) -> None:
    TABLES[measure.__name__.replace("_", "-")] = measure


def timed(rows: Iterable[Row]) -> Iterator[Line]:
    for row in rows:
        if row.peer == "absent":
            sys.exit(f"The peer for {row.case!r} is not installed. Run: pip install '.[bench]'")
        yield {
            "Case": row.case,
            "jaxvq": row.jaxvq,
            "Peer": row.peer,
            "Faster by": row.ratio,
            "Quality": row.quality,
            "First call": row.first_call,
        }


@listed
def soft_quality() -> Iterator[Line]:
    from . import soft_recipe, unseen

    for name in unseen.SETS:
        problem = unseen.problem(name)
        kmeans = soft_recipe.kmeans_loss(problem)
        yield {"Data": _shaped(name, problem.train), "Codes": f"{problem.n_codes:,}"} | {
            encoder.capitalize(): f"{soft_recipe.held_out_loss(problem, encoder) / kmeans:.3f}"
            for encoder in soft_recipe.ENCODERS
        }


@listed
def soft_time() -> Iterator[Line]:
    from .soft_recipe import peer

    return timed(peer(["Fashion-MNIST", "SIFT", "TF-IDF topics", "power spectra"]))


@listed
def soft_step() -> Iterator[Line]:
    from .soft_speed import step_rows

    encoders = {"softmax": 0.0, "piecewise-linear": 0.0}
    yield from timed(step_rows("patches", datasets.patches(20_000), 4096, 256, 200, encoders))
    sentences = datasets.sentence_embeddings(29_000)
    yield from timed(step_rows("sentences", sentences, 4096, 256, 100, encoders))


@listed
def unmixing() -> Iterator[Line]:
    from .unmixing import HELD_OUT, mixtures, quality_line

    return itertools.starmap(quality_line, mixtures(HELD_OUT))


@listed
def layer_quality() -> Iterator[Line]:
    from .layer import SEEDS, Ours, peer_settings, peer_trained, score
    from .layer_held_out import TASKS

    columns = {
        "Peer's defaults": "default",
        "Peer with a k-means start, revival, commitment 0.1": "commitment 0.1, threshold 2",
        "Peer's DiVeQ, k-means start": "DiVeQ, k-means start",
        "Peer's DiVeQ and bridge": "DiVeQ, bridge",
    }
    for task in TASKS:
        line = {"Task": str(task), "jaxvq": f"{score(Ours, task).error:.3g}"}
        for heading, name in columns.items():
            errors = [peer_trained(task, seed, peer_settings()[name]).error for seed in SEEDS]
            line[heading] = f"{np.mean(errors):.3g}"
        yield line


@listed
def layer_speed() -> Iterator[Line]:
    from .layer_speed import rows

    return timed(rows())


@listed
def layer_bits() -> Iterator[Line]:
    from jaxvq import nn

    from .layer import OTHER_SHAPES, Ours, equal_bits, score

    ways = equal_bits(10) | {"`SoftQuantizer`, one event": (1024, nn.SoftQuantizer)}
    for name, (n_codes, make) in ways.items():
        error = score(Ours, OTHER_SHAPES[-1]._replace(n_codes=n_codes), make=make).error
        yield {"Layer": name, "Codes in each codebook": f"{n_codes:,}", "Error": f"{error:.3g}"}


@listed
def kmeans_default() -> Iterator[Line]:
    from .kmeans_default import SETS, errors_over, problem, timings

    for name, (_, sizes) in SETS.items():
        train, test = problem(name)
        for n_codes in [size for size in sizes if size <= 2048]:  # e-means takes minutes on more
            times = timings(train, n_codes)
            line = {"Data": _shaped(name, train), "Centres": f"{n_codes:,}"}
            for side, timing in times.items():
                (error,) = errors_over(timing, times["e-means"], [test])
                line[side] = f"{duration(timing.seconds)} ({error:.3f})"
            yield line | {"First call": duration(times["jaxvq"].first_call)}


@listed
def kmeans_passes() -> Iterator[Line]:
    from .kmeans_speed import REAL, cases, kmeans_row

    rows = list(itertools.starmap(kmeans_row, cases(REAL)))
    mean = statistics.geometric_mean(float(row.ratio[:-1]) for row in rows)
    return timed([*_without("k-means, ", rows), Row("Geometric mean", ratio=f"{mean:.2f}x")])


@listed
def nearest() -> Iterator[Line]:
    from .kmeans_speed import REAL, cases, nearest_row

    return timed(_without("nearest, ", itertools.starmap(nearest_row, cases(REAL))))


@listed
def everyday() -> Iterator[Line]:
    from .calls import kmeans
    from .calls.data import DIGITS, MANY_PATCHES, PATCHES, PHRASES, PIXELS

    cases = [
        kmeans.default_fit(10, DIGITS),
        kmeans.default_fit(8, MANY_PATCHES),
        kmeans.default_fit(128, PATCHES),
        kmeans.default_fit(32, PIXELS),
        kmeans.one_row(),
        kmeans.method("predict", 8, MANY_PATCHES),
        kmeans.method("transform", 128, PATCHES),
        *(case for case in kmeans.CASES if "partial_fit" in case.call),
        kmeans.search(PHRASES, 1, 10),
        kmeans.search(PHRASES, 500, 100),
        kmeans.search(PHRASES, 200, 10, "dot"),
    ]
    yield from timed(case.measure(False).row._replace(case=case.call) for case in cases)
    yield from timed([_import_row()])


@listed
def kmeans_bounded() -> Iterator[Line]:
    from .kmeans_bounded import compared_rows

    return timed(compared_rows())


@listed
def kmeans_large() -> Iterator[Line]:
    from . import scale, sparse

    yield from timed([sparse.passes_row(sparse.tf_idf())])
    yield from timed([next(scale.file_rows())])


@listed
def maps() -> Iterator[Line]:
    from . import growing, som

    yield from timed(som.rows())
    yield from timed([growing.gas_row("digits", datasets.digits(), 100)])


@listed
def codec_search() -> Iterator[Line]:
    from .codec_search import lines

    return lines((1, 2, 4))


@listed
def codec_search_avx2() -> Iterator[Line]:
    os.environ.update(JAXVQ_KERNEL="avx2", FAISS_SIMD_LEVEL="AVX2")  # each is read at first use
    from .codec_search import lines

    return lines((1, 2, 4), with_turbovec=False)


@listed
def codec_error() -> Iterator[Line]:
    from .embeddings import lines

    return lines()


@listed
def sequences() -> Iterator[Line]:
    from .sequences import lines

    return lines(seed=2027)


@listed
def sequences_speech() -> Iterator[Line]:
    from .sequences import speech_lines

    return speech_lines()


@listed
def parquet_reading() -> Iterator[Line]:
    from .table_map import parquet_reading

    return parquet_reading()


def _shaped(name: str, x: np.ndarray) -> str:
    return f"{name}, {len(x):,} x {x.shape[1]}"


def _without(prefix: str, rows: Iterable[Row]) -> Iterator[Row]:
    return (row._replace(case=row.case.removeprefix(prefix)) for row in rows)


def _import_row() -> Row:
    from .scale import in_new_process

    script = "from {} import KMeans; import time; print(time.process_time())"
    runs = [
        [in_new_process(script.format(side))[0] for side in ("jaxvq", "sklearn.cluster")]
        for _ in range(5)
    ]
    ours, peer = np.median(runs, axis=0)
    figures = duration(ours), f"{duration(peer)}, scikit-learn", f"{peer / ours:.3g}x"
    return Row("importing KMeans, in CPU time", *figures)


def place_of(name: str, docs: Path = DOCS) -> tuple[Path, re.Pattern]:
    """The page that has a place for this table, and the pattern of what stands there."""
    place = re.compile(rf"(?<=<!-- table {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    (page,) = (page for page in docs.rglob("*.md") if place.search(page.read_text("utf-8")))
    return page, place


def write(name: str, docs: Path = DOCS) -> str:
    page, place = place_of(name, docs)
    table = markdown(list(TABLES[name]()))
    text = f"\n{table}\n\nMeasured by `python -m benchmarks.manual {name}` on {machine()}.\n\n"
    page.write_text(place.sub(lambda _: text, page.read_text("utf-8"), count=1), "utf-8")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.manual", description=__doc__)
    parser.add_argument("names", nargs="*", help='tables, or "all"')
    names = list(TABLES) if (given := parser.parse_args().names) == ["all"] else given
    if unknown := set(names) - set(TABLES):
        parser.error(f"There is no table {min(unknown)!r}. Choose from: {', '.join(TABLES)}.")
    if not names:
        print(
            *(f"{name}: {place_of(name)[0].relative_to(DOCS.parent)}" for name in TABLES), sep="\n"
        )
    elif len(names) == 1:
        print(write(names[0]))
    else:  # each in a process of its own, so that a first call owes nothing to another table
        run = functools.partial(subprocess.call, cwd=DOCS.parent)
        if failed := [n for n in names if run([sys.executable, "-m", "benchmarks.manual", n])]:
            sys.exit(f"These tables failed, and are unchanged: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
