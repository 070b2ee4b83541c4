import base64
import csv
import io
import re
from collections import Counter

import matplotlib.image
import pytest
from typer.testing import CliRunner

from jaxvq.cli.app import app
from jaxvq.cli.reproducing import run
from jaxvq.report.papers import Finding, objective

FIGURES = {
    "line_probabilities",
    "line_distortion",
    "torus_types",
    "torus_optimum",
    "factorial_code",
    "topographic_map",
    "tubes",
    "tube_energy",
    "density_jump",
    "energy_jump",
    "all_rules",
    "time",
    "convergence",
}
REFUTED = [
    ("printed", "eq. 1-5", "The cost"),
    ("printed", "eq. 15, 16", "Eq. 11 equals eq. 16"),
    ("printed", "after eq. 17", "A code's update"),
    ("printed", "eq. 29", "The error falls"),
    ("printed", "proposition 2", "second order"),
    ("printed", "proposition 1", "changes no comparison"),
    ("printed", "eq. 9-12", "k-means has a kink"),
    ("printed", "section 4.2", "Neural Gas"),
    ("printed", "proposition 2", "is a potential"),
    ("correction", "section 4.2", "that of SOM"),
    ("printed", "theorem", "E of SOM is continuous"),
    ("printed", "theorem", "E of Neural Gas is continuous"),
    ("printed", "theorem", "E of recruiting Neural Gas is continuous"),
    ("printed", "theorem", "E of recruiting SOM is continuous"),
    ("printed", "section 4.4", "Every rule of the class converges"),
]


@pytest.mark.slow
def test_the_whole_command(tmp_path):
    folder = tmp_path / "new" / "papers"
    result = CliRunner().invoke(app, ["reproduce", "-o", str(folder)], catch_exceptions=False)
    assert result.exit_code == 0
    pictures = {f"{name}.png" for name in FIGURES}
    assert {file.name for file in folder.iterdir()} == pictures | {"report.html", "results.csv"}

    rows = list(csv.DictReader(io.StringIO((folder / "results.csv").read_text("utf-8-sig"))))
    others = [row for row in rows if row["verdict"] != "confirmed"]
    assert [(r["kind"], r["place"], r["verdict"]) for r in others] == [
        (kind, place, "refuted") for kind, place, _ in REFUTED
    ], [(r["claim"], r["printed"], r["computed"]) for r in others]
    assert all(words in row["claim"] for row, (*_, words) in zip(others, REFUTED, strict=True))
    for row in rows:
        if row["test"] == "equal" and row["tolerance"]:
            near = abs(float(row["printed"]) - float(row["computed"])) <= float(row["tolerance"])
            assert near == (row["verdict"] == "confirmed")
    counts = Counter(row["verdict"] for row in rows if row["kind"] == "printed")
    assert f"{counts['confirmed']} confirmed, {counts['refuted']} refuted" in result.stdout

    page = (folder / "report.html").read_text("utf-8")
    assert len(re.findall(r'<td class="(?:confirmed|refuted)">', page)) == len(rows) > 100
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    embedded = set(map(base64.b64decode, re.findall(r'base64,([^"]+)"', page)))
    assert embedded == {(folder / name).read_bytes() for name in pictures}
    assert all(matplotlib.image.imread(folder / name)[..., :3].std() > 0.05 for name in pictures)


@pytest.mark.parametrize(
    ("stated", "computed", "relation", "verdict"),
    [
        (1.0, 1.05, "=", "confirmed"),
        (1.0, 0.8, "=", "refuted"),
        (1.0, 0.8, "≤", "confirmed"),
        (1.0, 1.2, "≤", "refuted"),
        (1.0, 1.2, "≥", "confirmed"),
        (1.0, 0.8, "≥", "refuted"),
        (False, False, "=", "confirmed"),
        (True, False, "=", "refuted"),
        (False, None, "=", "undecided"),
        (1.0, float("nan"), "≤", "undecided"),
    ],
)
def test_a_verdict_follows_from_the_numbers(stated, computed, relation, verdict):
    assert Finding("eq. 1", "A claim.", stated, computed, 0.1, relation).verdict == verdict


def test_a_file_in_the_way_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(objective, "study", lambda: pytest.fail("The work began."))
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(OSError, match="taken"):
        run(tmp_path / "taken")
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_failure_leaves_nothing(tmp_path, monkeypatch):
    def fail():
        raise ValueError("No result.")

    monkeypatch.setattr(objective, "study", fail)
    with pytest.raises(ValueError, match="No result"):
        run(tmp_path / "papers")
    assert not list(tmp_path.iterdir())
