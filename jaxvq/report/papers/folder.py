"""Running every study, and writing the page, the table and the figures."""

import base64
import csv
import io
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import jinja2

from ...io import atomic_folder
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
        (staging / TABLE).write_bytes(_as_csv(studies).encode("utf-8-sig"))
        (staging / PAGE).write_bytes(_as_html(studies).encode())
    return studies


def tally(studies: list[Study]) -> dict[str, Counter[str]]:
    """For each kind of claim, how many got each verdict."""
    counts = {kind: Counter[str]() for kind in ("printed", "correction", "further")}
    for study in studies:
        for finding in study.findings:
            counts[finding.kind][finding.verdict] += 1
    return counts


def _as_html(studies: list[Study]) -> str:
    """One file that needs no other, and no network."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    return environment.from_string(source).render(studies=studies, tally=tally(studies))


def _as_csv(studies: list[Study]) -> str:
    rows = [
        {
            "paper": study.paper,
            "study": study.title,
            "place": finding.place,
            "kind": finding.kind,
            "claim": finding.claim,
            "printed": finding.shown(finding.stated, 12),
            "computed": finding.shown(finding.computed, 12),
            "test": {"=": "equal", "≤": "at most", "≥": "at least"}[finding.relation],
            "tolerance": "" if finding.is_yes_or_no else f"{finding.tolerance:.3g}",
            "verdict": finding.verdict,
        }
        for study in studies
        for finding in study.findings
    ]
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
