"""The notebooks, and the Python in the README and docs, run as written."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if CODE.search(page.read_text())
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert any(
        "image/png" in out.get("data", {})
        for cell in notebook.cells
        for out in cell.get("outputs", [])
    )


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_page(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("wine.csv").write_text("acidity;alcohol;quality\n7.4;9.4;5\n7.8;9.8;5\n11.2;9.9;6\n")
    exec(compile("\n".join(CODE.findall(path.read_text())), path.name, "exec"), {})
