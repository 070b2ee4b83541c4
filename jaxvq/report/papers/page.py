"""The studies as a page and as a table."""

import base64
import csv
import io
from collections import Counter
from pathlib import Path

import jinja2

from .findings import Study


def tally(studies: list[Study]) -> dict[str, Counter[str]]:
    """For each kind of claim, how many got each verdict."""
    counts = {kind: Counter[str]() for kind in ("printed", "correction", "further")}
    for study in studies:
        for finding in study.findings:
            counts[finding.kind][finding.verdict] += 1
    return counts


def as_html(studies: list[Study]) -> str:
    """One file that needs no other, and no network."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    return environment.from_string(source).render(studies=studies, tally=tally(studies))


def as_csv(studies: list[Study]) -> str:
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
