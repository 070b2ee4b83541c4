"""`jaxvq map`."""

from pathlib import Path

import numpy as np

from .. import io
from ..estimators import SOM
from ..report.table import map_rows, write_report
from ..report.table.units import shown_names
from ..storage import save
from .applying import result_columns
from .files import Data, check_output
from .methods import Figure
from .notes import describe, describe_escapes, describe_marks, describe_scaling, describe_wild_rows
from .terminal import note, show, working

_FILES = _REPORT, _MODEL, _ROWS = "report.html", "model.npz", "rows.csv"


def check_folder(folder: Path, name: str) -> None:
    if folder.is_dir():
        for file in _FILES:
            check_output(folder / file, name)


def run(
    som: SOM,
    data: Data,
    folder: Path,
    *,
    n_clusters: int | None,
    scale: bool | str,
    shown: list[str],
    sample: int,
    fill: bool,
    as_json: bool,
) -> None:
    if shown and data.table is None:
        raise ValueError(f"{data.name} has no column names, so --show can name none.")
    with io.errors_about(data.name):
        shown_names(data.table, shown)
    describe(data)
    rows = data.table or data.x
    with io.atomic_folder(folder) as staging:
        with io.errors_about(data.name), working("Fitting") as progress:
            mapped = map_rows(
                rows, som, n_clusters=n_clusters, scale=scale, sample=sample, progress=progress
            )
        describe_scaling(mapped.model, data)
        describe_wild_rows(np.array(mapped.wild_rows, int))
        if mapped.n_trained == sample < len(data.x):
            note(f"Trained on {mapped.n_trained:,} rows drawn at random; --sample sets how many.")
        with working("Writing"):
            save(mapped.model, staging / _MODEL)
            results = result_columns(mapped.model, data, mapped.assignment, mapped.unusual, fill)
            n_escaped = io.write_rows(staging / _ROWS, rows, results)
            contents = write_report(staging / _REPORT, mapped, Path(data.name).name, shown)
    describe_marks(mapped.unusual._replace(high={}, low={}))  # Wild rows were named above.
    describe_escapes(n_escaped, folder / _ROWS)
    note(f"Wrote {', '.join(str(folder / file) for file in _FILES)}")
    note(f"{contents} {_ROWS} holds every cell of the table.")
    if mapped.caution:
        note(mapped.caution)

    quality = mapped.quality
    figures = [
        Figure("shape", "shape", list(som.shape_)),
        Figure("iterations", "iterations", som.n_iter_),
        Figure("clusters", "clusters", mapped.n_clusters),
        Figure("error", "mean squared distance", quality.mean_squared_distance),
        Figure("quantization_error", "quantisation error", quality.quantization_error),
        Figure("topographic_error", "topographic error", quality.topographic_error),
        Figure("silhouette", "silhouette", quality.silhouette),
    ]
    if (agreement := quality.adjusted_rand_index) is not None:
        figures.append(Figure("adjusted_rand_index", "adjusted Rand index", agreement))
    unusual = np.flatnonzero(mapped.unusual.marked(len(data.x))) + 1
    about = {"verdict": mapped.candidates.verdict, "unusual_rows": unusual.tolist()}
    show(figures, data.summary | about, as_json)
