"""MkDocs hooks: the pages that come from outside docs/, links to them, and formulas."""

import html
import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
# From a file of the repository to its page.
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
} | {
    f"notebooks/{path.name}": f"notebooks/{path.stem}.md" for path in ROOT.glob("notebooks/*.ipynb")
}
_SOURCES = {page: source for source, page in OUTSIDE.items()}
_CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`\n]*`|(?<=\]\()([\w./-]+)(?=[#)])", re.S | re.M)
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add(name: str, content: str | bytes) -> None:
        files.append(File.generated(config, name, content=content))

    for source, page in OUTSIDE.items():
        text = (ROOT / source).read_text("utf-8")
        if source.endswith(".ipynb"):
            add(source, text)
            text = "\n\n".join(_notebook(json.loads(text), Path(source).name))
        add(page, text)
    add("api.md", "::: jaxvq\n    options:\n      filters: ['^[a-z]', '^__version__$']")
    for name in re.findall(r"api/(jaxvq[\w.]+)\.md", json.dumps(config.nav)):
        add(f"api/{name}.md", f"::: {name}")
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Links are written to work in the repository. Point them at the site's pages."""
    here = page.file.src_uri
    folder = posixpath.dirname(_SOURCES.get(here, f"docs/{here}"))

    def relink(found: re.Match) -> str:
        if not found[1]:
            return found[0]
        target = posixpath.normpath(posixpath.join(folder, found[1]))
        there = OUTSIDE.get(target) or posixpath.relpath(target, "docs")
        return posixpath.relpath(there, posixpath.dirname(here) or ".")

    return _CODE_OR_LINK.sub(relink, markdown)


def on_page_content(content: str, **_: object) -> str:
    """Browsers draw MathML themselves, so a formula needs no script."""

    def drawn(found: re.Match) -> str:
        display = "block" if found[1] == "div" else "inline"
        markup = convert(html.unescape(found[2]), display=display)
        # As a plain name, a function would touch its argument.
        return re.sub(r"<mi>(exp|log|tanh)</mi>", r'<mo lspace="0.1em">\1</mo>', markup)

    return _FORMULA.sub(drawn, content)


def _notebook(notebook: dict, name: str) -> Iterator[str]:
    """Its cells with the outputs that they have stored. The tests run them."""
    for cell in notebook["cells"]:
        source = "".join(cell["source"])
        yield f"```python\n{source}\n```" if cell["cell_type"] == "code" else source
        for output in cell.get("outputs", []):
            data = output.get("data") or {"text/plain": output["text"]}
            if picture := "".join(data.get("image/png", "")).replace("\n", ""):
                yield f"![The picture that this code draws](data:image/png;base64,{picture})"
            else:
                yield f"```text\n{''.join(data['text/plain']).rstrip()}\n```"
    yield f'<a href="{name}" download>Download this notebook</a>'
