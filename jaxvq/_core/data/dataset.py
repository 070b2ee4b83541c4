"""The rows of one call: checked once, measured once and placed once, whoever uses them."""

import contextlib
import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Float, Int, PyTree

from .. import ops
from ..ops import AnyArray
from .blocks import blocks, small_blocks
from .frame import Frame
from .gaps import Gaps
from .jax_reader import JaxReader, is_searchable, platform_under
from .metric import AbstractMetric, Euclidean, metric_named
from .numpy_reader import NumpyReader
from .placement import AbstractPlacement
from .reader import AbstractReader
from .site import Site
from .sparse_reader import SparseReader
from .units import Units, check_survives_float32, dtype_to_tell_apart, probe_step, squares_fit
from .validation import as_matrix, check_features, check_finite, check_weights

_LARGEST_VALUE = 1e30  # a frame is stored in float32 terms
_MANY_VALUES = 2**22


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Rows and their weights. Learners use it alike on the host and under a trace.

    On the host, whatever has one number for each row is a NumPy array, wherever the rows lie.

    Attributes:
        reader: The rows.
        weight: The user's weight for each row, or None for equal weights.
        metric: How the rows have entered.
        gaps: Set if some values are missing.
        is_traced: Whether the call is being traced. `flag_bad_input` then replaces errors.
        devices, platform: Where rows from the host are meant to go: see `site`.
        needs_float64: Whether the learner does, whatever the rows' own precision.
        padding: Under a trace, which rows had a bad value and no weight. A real row stands in each.
    """

    reader: AbstractReader
    weight: Any = None
    metric: AbstractMetric = Euclidean()
    gaps: Gaps | None = None
    is_traced: bool = False
    devices: tuple[Any, ...] = dataclasses.field(default_factory=ops.local_devices)
    platform: str = dataclasses.field(
        default_factory=lambda: ops.platform_of(ops.local_devices()[0])
    )
    needs_float64: bool = False
    padding: Any = None

    def __post_init__(self) -> None:
        if self.is_traced:  # if a loop's body were the first to ask, its tracer would be cached
            _ = self.relative_weight

    @classmethod
    def of(
        cls,
        x: "ArrayLike | Dataset",
        sample_weight: ArrayLike | None = None,
        metric: str = "euclidean",
        *,
        allow_nan: bool = False,
        other_inputs: Any = None,
    ) -> "Dataset":
        """Check the user's rows. The call is traced if they or its `other_inputs` are."""
        is_traced = ops.is_tracing(x, sample_weight, other_inputs)
        if isinstance(x, Dataset):
            assert sample_weight is None, "a dataset carries its own weights"
            return x._under_trace() if is_traced and not x.is_traced else x
        kind = metric_named(metric)
        if allow_nan and not kind.is_flat:
            raise ValueError(f"A row with gaps has no length, so metric={metric!r} allows none.")
        if scipy.sparse.issparse(x):
            reader = SparseReader.checked(x, kind)
        elif isinstance(rows := as_matrix(x), np.ndarray):
            reader = NumpyReader.checked(rows, kind, allow_nan)
        else:
            reader = (
                JaxReader.traced(rows, kind)
                if is_traced
                else JaxReader.checked(rows, kind, allow_nan)
            )
        n_rows = reader.rows.shape[0]
        weight = None if sample_weight is None else check_weights(sample_weight, n_rows)
        if is_traced:
            return cls(reader, weight, kind, devices=(), platform="")._under_trace()
        dataset = cls(reader, weight, kind)
        return dataset._with_gaps() if allow_nan else dataset

    @classmethod
    def trusted(cls, rows: np.ndarray, weight: np.ndarray | None = None) -> "Dataset":
        """Rows that need no check, such as those computed from checked ones."""
        return cls(NumpyReader(rows, ops.float_dtype(rows)), weight)

    def __len__(self) -> int:
        return self.reader.rows.shape[0]

    @property
    def n_features(self) -> int:
        return self.reader.rows.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The precision of the rows, and of the codes that are fitted to them."""
        return self.reader.dtype

    @property
    def in_jax(self) -> bool:
        return isinstance(self.reader, JaxReader)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.reader, SparseReader)

    @functools.cached_property
    def site(self) -> Site:
        if self.is_traced:
            return Site(self.platform, self.devices, self.dtype, ops.has_float64())
        need = "the model, rule or metric needs it for these rows" if self.needs_float64 else None
        need = "sparse rows need it" if self.is_sparse else need
        return Site.of(self.reader, self._home_platform, self.devices, need)

    def computing(self, wide: bool = True) -> contextlib.AbstractContextManager:
        """The setting for work on these rows: with float64 if `wide` and their site has it."""
        return contextlib.nullcontext() if self.is_traced else self.site.computing(wide)

    def for_precision(self, dtype: DTypeLike) -> "Dataset":
        """The same rows, at a site where a learner can work in `dtype`."""
        if self.is_traced or dtype != np.float64 or self.site.is_wide:
            return self
        rows = self if ops.has_native_float64(self.site.platform) else self._in_numpy()
        return dataclasses.replace(rows, needs_float64=True)

    def on_cpu(self) -> "Dataset":
        """The same rows, for work that no accelerator would speed up."""
        if self.is_traced or (cpu := ops.cpu_device()) is None:
            return self
        if self._home_platform == "cpu":
            return self
        return dataclasses.replace(self._in_numpy(), devices=(cpu,), platform="cpu")

    def as_one_array(self) -> Self | None:
        """The same rows in JAX on one accelerator, if they are many and one chunk holds them."""
        if self.is_traced or self.is_sparse or self.gaps is not None:
            return None
        site, size = self.site, len(self) * self.n_features
        if site.platform == "cpu" or site.dtype != self.dtype or size < _MANY_VALUES:
            return None
        with self.computing():
            rows = self.placement.one_array()
        return (
            None if rows is None else dataclasses.replace(self, reader=JaxReader(rows, self.dtype))
        )

    def detached(self) -> Self:
        """The same rows and weights, through which no gradient flows."""
        if not self.is_traced:
            return self
        rows, weight = ops.detached((self.reader.rows, self.weight))
        return dataclasses.replace(
            self, reader=dataclasses.replace(self.reader, rows=rows), weight=weight
        )

    def flag_bad_input(self, results: PyTree, start: Any = 0.0) -> Any:
        """The results; but under a trace NaN and -1, if the host would have refused the input."""
        if not self.is_traced:
            return results
        is_sound = (
            is_searchable(jax.lax.stop_gradient(self.reader.rows)) & jnp.isfinite(start).all()
        )
        if self.weight is not None:
            is_sound &= jnp.all((self.weight >= 0) & jnp.isfinite(self.relative_weight))
        return ops.invalidated(results, unless=is_sound)

    def checked_codes(self, codes: Any, name: str) -> Float[AnyArray, "codes d"]:
        """The user's codes, checked against the rows, and put on the metric's surface."""
        codes = ops.to_host(as_matrix(codes, name))
        check_features(self.reader.rows, codes.shape[1])
        ops.check_n_codes(len(codes))
        if not ops.is_traced(codes):
            check_finite(codes, name)
            self.metric.check(lambda: ~codes.any(axis=1), name)
        return self.metric.enter(codes)

    def wide_enough_for(self, codebook: AnyArray, size: float | None = None) -> "Dataset":
        """The same rows, in a precision that holds `codebook` whole and parts its codes.

        `size` is its largest |value|, if that is known.
        """
        if self.is_traced or self.dtype == np.float64 and self.site.is_wide:
            return self
        with np.errstate(over="ignore"):
            narrowed = np.asarray(codebook, self.dtype)
        is_whole = codebook.dtype == self.dtype or np.array_equal(narrowed, codebook)
        fits = is_whole and squares_fit(size or max(narrowed.max(), -narrowed.min()))
        dtype = self.dtype if fits else np.dtype(np.float64)
        needed = dtype_to_tell_apart(np.asarray(codebook), dtype)
        if not ops.has_native_float64(self.site.platform):
            return self._narrowed_for(np.asarray(codebook), needed)
        if needed == self.dtype:
            return self
        if needed != dtype and self.in_jax:  # XLA would read the smallest values as zeros
            return dataclasses.replace(
                self, reader=NumpyReader(ops.to_host(self.reader.rows), needed)
            )
        return self.as_float64()

    def as_float64(self) -> "Dataset":
        """The same rows, searched in float64."""
        if self.dtype == np.float64:
            return self
        return dataclasses.replace(self, reader=self.reader.as_float64())

    # Weights

    @functools.cached_property
    def mean_weight(self) -> Any:
        return 1.0 if self.weight is None else self.weight.mean()

    @functools.cached_property
    def relative_weight(self) -> Any:
        """The weights over their mean, as chunks carry them so that no sum overflows; or None."""
        if self.weight is None:
            return None
        return self.weight / (self.mean_weight if self.is_traced else self.mean_weight or 1)

    def weights(self) -> Float[AnyArray, " rows"]:
        """The same, with ones for equal weights."""
        return np.broadcast_to(1.0, len(self)) if self.weight is None else self.relative_weight

    def tally(self, labels: Int[np.ndarray, " rows"], n_codes: int) -> np.ndarray:
        """The number of rows with each label, or their weight. An empty row's -1 weighs nothing."""
        weight = self.weight
        return np.sum(
            [
                np.bincount(
                    np.maximum(labels[b], 0), None if weight is None else weight[b], n_codes
                )
                for b in blocks(len(self), 2**20)
            ],
            axis=0,
        )

    # Measures

    @functools.cached_property
    def spread(self) -> Any:
        """The root of the rows' total variance, or 1 if they are all the same."""
        mean, scatter = self.moments
        xp = ops.array_module(scatter)
        spread = xp.sqrt(scatter.mean())
        if not self.is_traced:
            size = max(spread, np.abs(mean).max())
            if not size < _LARGEST_VALUE or 0 < spread < 1 / _LARGEST_VALUE:
                raise ValueError(
                    f"x has values of size {size:.3g} and a spread of {spread:.3g}; both must lie "
                    f"between {1 / _LARGEST_VALUE:g} and {_LARGEST_VALUE:g}. Rescale it."
                )
        return xp.where(spread == 0, 1, spread)

    @functools.cached_property
    def frame(self) -> Frame:
        """The frame in which the rows have mean 0 and total variance 1."""
        with self.computing():
            return Frame(self.moments[0], self.spread)

    def units(self, dtype: DTypeLike, frame: Frame | None = None) -> Units:
        """Working units for these rows: by default those of their own frame."""
        return Units(frame or self.frame, np.dtype(dtype), self.metric)

    @functools.cached_property
    def signature(self) -> Any:
        """What tells these rows from all others. It reads every one."""
        with self.computing():
            return self.reader.rows.shape, self.reader.digest(), self.weight, self.metric

    # Serving rows

    def take(self, index: Int[AnyArray, "*batch"]) -> Float[AnyArray, "*batch d"]:
        """These rows as a dense array, with the column's mean in any gap: for starts and scales."""
        with self.computing():
            return self.reader.take(index)

    def select(self, index: Int[AnyArray, " some"], weight: Any = None) -> Self:
        """A dataset of only these rows."""
        gaps = self.gaps and self.gaps._replace(empty=self.gaps.empty[index])
        with self.computing():
            reader = self.reader.select(index)
        return dataclasses.replace(self, reader=reader, weight=weight, gaps=gaps, padding=None)

    def with_zero_column(self) -> Self:
        """The same rows with one more feature, in which a code can hold a price."""
        with self.computing():
            return dataclasses.replace(self, reader=self.reader.with_zero_column())

    @functools.cached_property
    def placement(self) -> AbstractPlacement:
        with self.computing():
            return self.reader.place(self.relative_weight, self.site)

    @functools.cached_property
    def moments(self) -> tuple[Float[AnyArray, " d"], Float[AnyArray, " rows"]]:
        """The mean, and each row's weight times its squared distance from it."""
        with self.computing(), np.errstate(over="ignore", invalid="ignore"):
            found = self._searched_moments() or self._placed_moments()
            mean, scatter = found or _moments(self.reader, self.relative_weight)
            return mean, scatter if self.weight is None else self.relative_weight * scatter

    @functools.cached_property
    def running_weight(self) -> Any:
        return ops.running_total(self.relative_weight)

    @property
    def _home_platform(self) -> str:
        """Where the rows lie or are meant to go, before any move to the CPU."""
        return platform_under(self.reader.rows) if self.in_jax else self.platform

    def _searched_moments(self) -> tuple[AnyArray, AnyArray] | None:
        """From the search with one code, which makes a pass in a tenth of NumPy's time."""
        if self.is_traced or not self.placement.is_direct or self.gaps is not None:
            return None
        anchor = np.array(0 if self.weight is None else self.weight.argmax())
        mean: Any = self.reader.take(anchor).astype(float)
        scatter = np.empty(len(self))
        for _ in range(2):  # the second pass is about a better centre, and mends the first
            centre, offset, first = mean.astype(self.dtype), np.zeros(self.n_features), 0
            for _, chunk in self.placement.direct_chunks():
                cells, squared, _ = ops.sum_cells(chunk, centre[None], None)
                scatter[first : (first := first + len(squared))] = squared
                offset += cells.offset[0]
            mean = centre + offset / len(self)
        spread = float(np.sqrt(scatter.mean()))  # 0 or infinite if the squares left float32
        return (mean, scatter) if spread and squares_fit(spread) else None

    def _placed_moments(self) -> tuple[AnyArray, AnyArray] | None:
        """From an accelerator that holds all the rows, since it could fit them in NumPy's time."""
        is_plain = isinstance(self.reader, NumpyReader) and self.gaps is None
        if not is_plain or self.site.platform == "cpu" or self.reader.rows.size < _MANY_VALUES:
            return None
        placement, n_rows = self.placement, len(self)
        if placement.is_shared_out or not placement.is_resident or placement.chunk_rows < n_rows:
            return None
        (chunk,) = placement.every_chunk()
        weight = chunk.weight * (len(chunk.x) / n_rows)
        mean, scatter = _moments(JaxReader(chunk.x, self.site.dtype), weight)
        return self.site.leave(mean), scatter[:n_rows]

    def _in_numpy(self) -> "Dataset":
        if not self.in_jax:
            return self
        reader = NumpyReader(ops.to_host(self.reader.rows), self.dtype)
        return dataclasses.replace(self, reader=reader, platform=self._home_platform)

    def _narrowed_for(self, codebook: np.ndarray, needed: np.dtype) -> "Dataset":
        """For a TPU, where the codes are rounded as the rows are, unless that would merge some."""
        rows = self if self.in_jax or needed == self.dtype else self.as_float64()
        with np.errstate(over="ignore"):
            codes = np.asarray(rows.site.enter(codebook))
        fits = (
            squares_fit(np.abs(codes).max())
            and dtype_to_tell_apart(codes, codes.dtype) == codes.dtype
        )
        if fits and len(np.unique(codes, axis=0)) == len(np.unique(codebook, axis=0)):
            return rows
        return self.as_float64().for_precision(np.float64)

    def _under_trace(self) -> Self:
        reader = self.reader
        if self.is_sparse or self.gaps is not None:
            raise TypeError(
                "Sparse rows, and rows with gaps, cannot be traced. Call this outside jit and "
                "vmap, or pass a dense array."
            )
        if isinstance(reader, NumpyReader):
            if reader.dtype == np.float64 and not ops.has_float64():
                check_survives_float32(
                    reader.take(slice(None, None, probe_step(reader.rows.shape)))
                )
            reader = JaxReader.traced(reader.read(slice(None)).astype(reader.dtype), Euclidean())
        if self.weight is None:
            return dataclasses.replace(self, reader=reader, is_traced=True)
        assert isinstance(reader, JaxReader)
        reader, padding = reader.without_padding(weight := jnp.asarray(self.weight, float))
        return dataclasses.replace(
            self, reader=reader, weight=weight, is_traced=True, padding=padding
        )

    def _with_gaps(self) -> Self:
        if not isinstance(reader := self.reader, NumpyReader):
            return self
        weight = np.asarray(self.weights())
        gaps = Gaps.of((reader.rows[b], weight[b]) for b in small_blocks(reader.rows.shape))
        if gaps is None:
            return self
        weight = self.weight
        if gaps.empty.any():
            weight = ~gaps.empty * (1.0 if weight is None else weight)
        reader = dataclasses.replace(reader, gap_filling=gaps.means)
        return dataclasses.replace(self, reader=reader, weight=weight, gaps=gaps)


def _moments(reader: AbstractReader, weight: AnyArray | None) -> tuple[AnyArray, AnyArray]:
    mean = reader.mean(weight)
    return mean, reader.scatter(mean)
