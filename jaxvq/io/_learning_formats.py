"""Weka's ARFF and svmlight's sparse text as typed frames."""

import io
import re

import arff
import pandas as pd

from ._typed import TypedFrame

_QUOTED = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
# Weka's syntax is wider than that of liac-arff, which would also truncate an `integer`.
_DECLARATION = re.compile(
    rf"(?im)^[ \t]*@(?:relation\b.*|attribute[ \t]+({_QUOTED}|[^\s{{]++)[ \t]*"
    r"(?:(date|integer|real|numeric)\b.*)?)"
)
_PADDING = rf"(?m)({_QUOTED})|,?[ \t]*(?:%.*|$)|[ \t]+(?=[,}}])|(?<=[^,{{\s])(\t+)"
_SVMLIGHT_LINE = re.compile(rb"\s*[-+\d.,]*(\s+qid:\d+)?(\s+(0|[1-9]\d*):(?!0\d)[-+\d.eE]+)*")
_MOST_CELLS = 10**8


def is_arff(text: bytes, suffix: str) -> bool:
    return suffix == ".arff" or bool(re.match(rb"(?i)(\s*%.*\n)*+\s*@relation\s", text))


def open_arff(text: bytes) -> TypedFrame:
    """Nominal attributes are text even if they are digits, and one named `class` is the label."""
    plain = _DECLARATION.sub(_plain_declaration, text.decode())
    plain = re.sub(_PADDING, lambda found: found[1] or "," * bool(found[2]), plain)
    try:
        found = arff.load(io.StringIO(plain))
    except (arff.ArffException, ValueError) as error:
        cause = getattr(error, "message", str(error)).replace("%d", str(getattr(error, "line", "")))
        is_unread = re.search(r"@ATTRIBUTE type|\{[\d.]+\}", cause)
        cure = "Row weights and relational attributes are not read." if is_unread else "Correct it."
        raise ValueError(f"cannot be read as ARFF ({cause.rstrip('.')}). {cure}") from error
    kinds = {re.sub(r"\\(['\"%\\])", r"\1", name): kind for name, kind in found["attributes"]}
    label = {n: "label" for n, kind in kinds.items() if n.lower() == "class" and kind != "REAL"}
    return TypedFrame(pd.DataFrame(found["data"], columns=pd.Index(kinds)), label)


def _plain_declaration(found: re.Match[str]) -> str:
    name, kind = found.groups("")
    kind = {"date": "string", "": ""}.get(kind.lower(), "real")
    return f"@attribute {name} {kind}" if name else "@relation data"


def is_svmlight(text: bytes, suffix: str) -> bool:
    lines = [line.partition(b"#")[0].rstrip() for line in io.BytesIO(text).readlines(2**16)]
    is_so = all(map(_SVMLIGHT_LINE.fullmatch, lines)) and any(b":" in line for line in lines)
    return is_so or suffix in (".svm", ".svmlight", ".libsvm")


def open_svmlight(text: bytes) -> TypedFrame:
    """The target is the label, as text if rows have several, and feature j is the column `xj`."""
    from sklearn.datasets import load_svmlight_file

    try:
        x, y, *_ = load_svmlight_file(io.BytesIO(text), zero_based=True, multilabel=True)  # pyright: ignore
    except ValueError as error:
        raise ValueError(f"cannot be read as svmlight ({error}). Correct the file.") from error
    n_rows, width = x.shape  # pyright: ignore
    if n_rows * width > _MOST_CELLS:
        raise ValueError(
            f"{n_rows:,} rows of {width:,} features are too many for a table, which holds every "
            "zero. Load them in Python with sklearn.datasets.load_svmlight_file."
        )
    frame = pd.DataFrame(x.toarray()).add_prefix("x").iloc[:, int(0 not in x.indices) :]  # pyright: ignore
    is_single = all(len(targets) == 1 for targets in y)
    frame.insert(0, "label", [t[0] if is_single else ",".join(f"{v:.15g}" for v in t) for t in y])
    return TypedFrame(frame, {"label": "label"})
