"""Pr(y|x) for any number of rows, as a sparse matrix."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int

from .._core.data import Dataset, blocks
from .._core.fit import map_rows
from .._core.ops import CHUNK_ELEMENTS, Chunk, Firing
from .quantizer import Quantizer
from .stage import dataset_for

_BLOCK = 2**17  # rows whose lists are held at once


def sparse_probabilities(model: Quantizer, dataset: Dataset) -> scipy.sparse.csr_matrix:
    """From the encoder's lists, and from the whole table for the rows that overflow those."""
    dataset, n_codes = dataset_for(model, dataset), model.outline.shape[0]

    def apply(function: Callable, index: Int[np.ndarray, " some"]) -> tuple:
        rows = dataset if len(index) == len(dataset) else dataset.select(index)
        return map_rows(function, model, rows, n_codes, model.units)

    def block(index: Int[np.ndarray, " some"]) -> scipy.sparse.csr_matrix:
        code, p = apply(_lists, index)
        fires, left = p > 0, np.flatnonzero(code[:, 0] < 0)
        starts = np.append(0, np.count_nonzero(fires, axis=1).cumsum())
        listed = scipy.sparse.csr_matrix((p[fires], code[fires], starts), (len(index), n_codes))
        if not len(left):
            return listed
        parts = blocks(len(left), CHUNK_ELEMENTS // n_codes)
        tables = [scipy.sparse.csr_matrix(apply(_table, index[left[part]])) for part in parts]
        order = np.arange(len(index))
        order[left] = len(index) + np.arange(len(left))
        return scipy.sparse.csr_matrix(scipy.sparse.vstack([listed, *tables], "csr"))[order]

    parts = [block(np.arange(rows.start, rows.stop)) for rows in blocks(len(dataset), _BLOCK)]
    p = scipy.sparse.csr_matrix(scipy.sparse.vstack(parts, "csr"), dtype=np.float64)
    p.sum_duplicates()
    p.data /= np.repeat(np.ravel(p.sum(axis=1)), np.diff(p.indptr))
    return p


def _lists(model: Quantizer, chunk: Chunk) -> tuple[Int[Array, "rows _"], Float[Array, "rows _"]]:
    firing = model.plain().stages(chunk.x, listed=True)[0].firing
    if isinstance(firing, Firing):
        return firing.code, firing.p
    return jnp.full((len(chunk.x), 1), -1), jnp.zeros((len(chunk.x), 1))


def _table(model: Quantizer, chunk: Chunk) -> Float[Array, "rows codes"]:
    return model.stages(chunk.x)[0].p
