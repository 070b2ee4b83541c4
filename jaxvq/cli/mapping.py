"""`jaxvq map`."""

from pathlib import Path

from .. import io
from ..estimators import SOM, save
from ..report.table import map_rows, write_report
from .applying import result_columns
from .files import Data, blaming, check_output, describe
from .methods import Figure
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
    scale: bool,
    sample: int,
    fill: bool,
    as_json: bool,
) -> None:
    describe(data, scale)
    rows = data.table or data.x
    with io.atomic_folder(folder) as staging:
        with blaming(data), working("Fitting") as progress:
            mapped = map_rows(
                rows, som, n_clusters=n_clusters, scale=scale, sample=sample, progress=progress
            )
        if mapped.n_trained < mapped.hits.sum():
            note(f"Trained on {mapped.n_trained:,} rows drawn at random; --sample sets how many.")
        with working("Writing"):
            save(mapped.model, staging / _MODEL)
            results = result_columns(mapped.model, data, mapped.assignment, fill)
            io.write_rows(staging / _ROWS, rows, results)
            write_report(staging / _REPORT, mapped, title=Path(data.name).name)
    note(f"Wrote {', '.join(str(folder / file) for file in _FILES)}")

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
    show(figures, data.summary, as_json)
