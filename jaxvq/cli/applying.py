"""`jaxvq apply`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ..estimators import load
from ..io import write_rows
from .files import Data, blaming, note, read

_BLOCK_ROWS = 2**14


def run(path: Path, name: str, output: Path, layout: dict[str, Any]) -> None:
    model = load(path)
    estimator: Any = model[-1] if isinstance(model, Pipeline) else model
    if getattr(estimator, "labels_", None) is None:
        raise ValueError(f"{path} holds no fitted quantiser. Write one with 'jaxvq fit -o'.")
    names = getattr(model, "feature_names_in_", None)
    data = read(name, columns=None if names is None else list(names), **layout)
    if names is None and data.table is not None:
        data = _by_position(data, model.n_features_in_, layout)
    if (found := data.x.shape[1]) != model.n_features_in_:
        raise ValueError(f"{name} has {found} features, but {path} takes {model.n_features_in_}.")
    with blaming(data):
        x = np.asarray(data.x) if names is None else pd.DataFrame(data.x, columns=names)
        x = model[:-1].transform(x) if isinstance(model, Pipeline) else x
        code = estimator.predict(x)
    blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(x), _BLOCK_ROWS))
    x, codebook = np.asarray(x), estimator.codebook_
    distance = np.concatenate([np.linalg.norm(x[b] - codebook[code[b]], axis=1) for b in blocks])
    write_rows(output, data.table or data.x, {"code": code, "distance": distance})
    note(f"Wrote {len(x):,} rows to {output}")


def _by_position(data: Data, n_features: int, layout: dict[str, Any]) -> Data:
    """A model without column names takes a table's numeric columns in order, constant ones too."""
    assert data.table is not None
    names = data.table.names
    columns = [name for name in names if data.table.left_out.get(name, "constant") == "constant"]
    return read(data.name, columns=names if len(names) == n_features else columns, **layout)
