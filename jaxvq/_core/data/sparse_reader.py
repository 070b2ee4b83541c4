"""Rows in a SciPy sparse matrix, of which only a few at a time are ever made dense."""

import dataclasses
from typing import Any, Self, final

import jax
import numpy as np
import scipy.sparse
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from ..ops import Chunk, SparseRows, float_dtype, rounded_up
from .metric import AbstractMetric
from .placement import Whole
from .reader import AbstractReader
from .site import Site
from .units import check_no_underflow, dtype_to_tell_apart, probe_step, squares_fit
from .validation import MAX_ROWS, check_matrix, check_size, refuse_value


@final
@dataclasses.dataclass(frozen=True, eq=False)
class SparseReader(AbstractReader):
    """`rows` is a CSR array that holds no cell twice, and has already entered the metric."""

    @classmethod
    def checked(cls, x: Any, metric: AbstractMetric) -> Self:
        check_matrix(x)
        rows = scipy.sparse.csr_array(x, dtype=float_dtype(x))
        if rows.nnz > MAX_ROWS // 2:
            raise ValueError(f"x stores {rows.nnz:,} values; the limit is {MAX_ROWS // 2:,}.")
        if not rows.has_canonical_format:
            (rows := rows.copy()).sum_duplicates()
        if (bad := np.flatnonzero(~np.isfinite(rows.data))).size:
            row = np.searchsorted(rows.indptr, bad[0], side="right") - 1
            refuse_value(rows.data[bad[0]], "x", row, rows.indices[bad[0]])
        size = check_size(float(np.abs(rows.data).max(initial=0)), "x")
        metric.check(lambda: abs(rows).sum(axis=1) == 0, "x")
        dtype = rows.dtype if squares_fit(size) else np.dtype(np.float64)
        rows = metric.enter_sparse(rows)
        check_no_underflow(probe := rows[:: probe_step(rows.shape)].toarray(), "x")
        return cls(rows, dtype_to_tell_apart(probe, dtype))

    def take(self, index: Any) -> np.ndarray:
        return self.rows[np.ravel(index)].toarray().reshape(*np.shape(index), -1)

    def select(self, index: Int[Any, " some"]) -> Self:
        return dataclasses.replace(self, rows=self.rows[index])

    def with_zero_column(self) -> Self:
        rows, (n_rows, n_features) = self.rows, self.rows.shape
        wider = scipy.sparse.csr_array(
            (rows.data, rows.indices, rows.indptr), (n_rows, n_features + 1)
        )
        return dataclasses.replace(self, rows=wider)

    def mean(self, weight: Any) -> Float[np.ndarray, " d"]:
        n_rows = self.rows.shape[0]
        return (np.ones(n_rows) if weight is None else weight) @ self.rows / n_rows

    def scatter(self, centre: Any) -> Float[np.ndarray, " rows"]:
        beside = centre[self.rows.indices]
        elsewhere = np.maximum(centre @ centre - self._per_row(beside**2), 0)
        return elsewhere + self._per_row((self.rows.data - beside) ** 2)

    def digest(self) -> Any:
        return self.rows.data, self.rows.indices.astype(int), self.rows.indptr.astype(int)

    def place(self, weight: Any, site: Site) -> Whole:
        """On one device, padded so that matrices of about the same size compile alike."""
        rows, counts = self.rows, np.diff(self.rows.indptr)
        n_rows, n_entries = rounded_up(len(counts)), rounded_up(rows.nnz)

        def pad(values: np.ndarray, size: int, dtype: DTypeLike, fill: int = 0) -> np.ndarray:
            return np.pad(values.astype(dtype), (0, size - len(values)), constant_values=fill)

        x = SparseRows(
            *jax.device_put(
                [
                    pad(rows.data, n_entries, self.dtype),
                    pad(rows.indices, n_entries, np.int32),
                    pad(np.repeat(np.arange(len(counts)), counts), n_entries, np.int32),
                    pad(rows.indptr[:-1], n_rows, np.int32, -1),
                    pad(rows.indptr[1:], n_rows, np.int32, -1),
                    pad(self._per_row(rows.data.astype(float) ** 2), n_rows, float),
                ]
            ),
            n_features=rows.shape[1],
            longest=1 << int(max(counts.max(), 8) - 1).bit_length(),
        )
        weight = pad(np.ones(len(counts)) if weight is None else weight, n_rows, self.dtype)
        return Whole(Chunk(x, jax.device_put(weight), size=np.int32(len(counts))), len(counts))

    def _per_row(self, terms: np.ndarray) -> Float[np.ndarray, " rows"]:
        rows = self.rows
        return scipy.sparse.csr_array((terms, rows.indices, rows.indptr), rows.shape).sum(axis=1)
