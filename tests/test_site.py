"""The built manual: its reference, its formulas, its links, and the places of its tables."""

import importlib
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxvq
from benchmarks import manual
from jaxvq import estimators

ROOT = Path(__file__).parents[1]
INNER = "estimators.clustering estimators.exchange estimators.scaling nn.flax report.table".split()


def build(config, site):
    pytest.importorskip("mkdocstrings")
    command = [sys.executable, "-m", "mkdocs", "build", "-f", config, "-d", site]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def public_names():
    pytest.importorskip("flax")
    members = [getattr(jaxvq, name) for name in jaxvq.__all__]
    inner = [importlib.import_module(f"jaxvq.{name}") for name in INNER]
    for module in jaxvq, *filter(inspect.ismodule, members), *inner:
        yield from (f"{module.__name__}.{name}" for name in module.__all__)


def fitted_attributes(name):
    x, model = np.random.default_rng(0).normal(size=(256, 8)), getattr(jaxvq, name)()
    small = {"n_codes": 4, "max_codes": 4, "n_epochs": 2, "max_iter": 2, "bits": 8}
    model.set_params(**{key: small[key] for key in small.keys() & model.get_params()})
    model.fit(x, x[:, 0] if name == "RecruitingRegressor" else None)
    if hasattr(model, "partial_fit"):
        model.partial_fit(x)
    return [key for key in dir(model) if re.fullmatch(r"[a-z]\w*_", key)]


@pytest.mark.docs
@pytest.mark.filterwarnings("ignore")
def test_the_site_has_every_public_name_and_fitted_attribute(tmp_path):
    built = build(ROOT / "mkdocs.yml", tmp_path)
    assert built.returncode == 0, built.stderr
    pages = {page.stem: page.read_text("utf-8") for page in tmp_path.rglob("*.html")}
    reference = "".join(text for stem, text in pages.items() if re.match("api|jaxvq", stem))
    missing = {*public_names()} - {*re.findall(r'id="(jaxvq[\w.]+)"', reference)}
    for name in estimators.__all__:
        entries = " ".join(re.findall(r"<b><code>(.*?)</code></b>", pages[f"jaxvq.{name}"], re.S))
        missing |= {f"{name}.{key}" for key in {*fitted_attributes(name)} - {*_words(entries)}}
    assert not missing
    assert 'id="jaxvq.soft.Quantizer.with_events"' in reference  # its text is inherited
    assert "<math" in reference and 'class="arithmatex"' not in reference


def _words(markup):
    return re.findall(r"\w+", re.sub(r"<.*?>", " ", markup))


@pytest.mark.docs
@pytest.mark.parametrize("link", ["#a-page", "gone.md", "page.md#gone"])
def test_a_broken_link_fails_the_build(link, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "page.md").write_text(f"# A page\n\n[a link]({link})")
    config = f"INHERIT: {ROOT / 'mkdocs.yml'}\nnav: [page.md]\nhooks: []\nplugins: []\nwatch: []"
    (tmp_path / "mkdocs.yml").write_text(config)
    built = build(tmp_path / "mkdocs.yml", tmp_path / "site")
    assert bool(built.returncode) == ("gone" in link), built.stderr


@pytest.mark.parametrize("name", manual.TABLES)
def test_a_measured_table_replaces_only_itself(name, tmp_path, monkeypatch):
    docs = shutil.copytree(ROOT / "docs" / "benchmarks", tmp_path / "docs")
    monkeypatch.setitem(manual.TABLES, name, lambda: [{"Case": r"a\1", "Unused": ""}])
    page, _ = manual.place_of(name, docs)
    before, rest = page.read_text("utf-8").split(opening := f"<!-- table {name} -->\n")
    written = manual.write(name, docs)
    assert written.startswith("\n| Case |\n|---|\n| a\\1 |\n") and "cores of" in written
    assert page.read_text("utf-8") == before + opening + written + rest[rest.index("<!-- end") :]
