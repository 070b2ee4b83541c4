"""The notebooks, and the Python and `jaxvq` commands in the README and docs, run as written."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import nbclient
import nbformat
import pytest
import typer

from jaxvq.cli import app

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    if CODE.search(page.read_text())
]


@pytest.mark.docs
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert any(
        "image/png" in out.get("data", {})
        for cell in notebook.cells
        for out in cell.get("outputs", [])
    )


def run_command(line):
    """Run a `jaxvq` line. If it needs an outside file, or minutes, only check its flags."""
    command, *arguments = shlex.split(line, comments=True)[1:]
    inputs = takewhile(lambda word: not word.startswith("-"), arguments)
    can_run = command != "reproduce" and all(n == "digits" or Path(n).exists() for n in inputs)
    app([command, *arguments, *([] if can_run else ["--help"])], standalone_mode=False)
    return can_run


@pytest.mark.docs
@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_page(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in CODE.findall(path.read_text()):
        if language == "python":
            exec(compile(block, path.name, "exec"), names)
            continue
        for line in re.findall(r"^jaxvq .*", block.replace("\\\n", " "), re.MULTILINE):
            assert run_command(line) or path.name != "tutorial.md", f"No input for: {line}"


def test_the_command_reference_names_every_flag():
    page = (ROOT / "docs" / "command.md").read_text()
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for c in commands for p in c.params for flag in p.opts if flag.startswith("--")}
    assert flags and not {flag for flag in flags if flag not in page}
