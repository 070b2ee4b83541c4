"""Running every study, and writing the folder."""

import os
from collections.abc import Callable

from ...io.atomic import atomic_folder
from . import (
    convergence,
    factorial,
    gallery,
    kinks,
    line,
    objective,
    potentials,
    temporal,
    three_layers,
    torus,
    tubes,
)
from .findings import Study
from .page import as_csv, as_html

PAGE, TABLE = "report.html", "results.csv"
_STUDIES = (
    objective,
    three_layers,
    line,
    torus,
    factorial,
    temporal,
    tubes,
    kinks,
    potentials,
    convergence,
    gallery,
)


def reproduce(
    folder: str | os.PathLike[str], progress: Callable[[Study], None] | None = None
) -> list[Study]:
    """Recompute both papers, and write report.html, results.csv and the figures into `folder`.

    No file appears until every study has run. `progress` is called after each.
    """
    studies = []
    with atomic_folder(folder) as staging:
        for module in _STUDIES:
            studies.append(study := module.study())
            for picture in study.pictures:
                (staging / picture.name).write_bytes(picture.png)
            if progress is not None:
                progress(study)
        # The byte-order mark lets spreadsheets read the Greek letters.
        (staging / TABLE).write_bytes(as_csv(studies).encode("utf-8-sig"))
        (staging / PAGE).write_bytes(as_html(studies).encode())
    return studies
