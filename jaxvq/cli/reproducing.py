"""`jaxvq reproduce`."""

from pathlib import Path

from ..report import papers
from .terminal import note


def run(output: Path) -> None:
    studies = papers.reproduce(output, lambda study: note(f"Done: {study.title}"))
    for kind, counts in papers.tally(studies).items():
        print(f"{kind:<11}", ", ".join(f"{n} {verdict}" for verdict, n in sorted(counts.items())))
    note(f"Wrote {output / papers.PAGE}, {output / papers.TABLE} and the figures")
