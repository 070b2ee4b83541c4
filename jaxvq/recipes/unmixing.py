"""`StochasticVQ(n_events="auto")`: the sources of mixed rows, and the n that suits their noise.

The exact encoder's loss is 2 <|x - m|^2> + (2 / n) V, in which V pulls the simplex of the sources
inwards, and the rows outside it push back. If the sources are right, only noise puts a row outside.
So n is that at which the rows overshoot the faces by as much as the noise would make them.
"""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float, PRNGKeyArray

from .. import hard, soft
from .._core.data import Dataset
from .._core.fit import journal
from .._core.nearest import nearest
from .._core.ops import host_generator, to_host
from ..soft.descent import Watcher
from .stochastic import Attempt, Recipe

_FEWEST_EVENTS, _FIRST_EVENTS, _MOST_EVENTS, _RUNG = 2, 512, 32_768, 4
_MOST_ROWS, _MOST_VALUES = 8192, 2**24  # that the search looks at
_POWER_STEPS = 4
_SURVEY = 1000  # rows that show where the others lie
_FAR, _WILD = 2, 30  # times the radius that holds 99% of the rows
_FLAT = 1e-10  # a variance that is this share of the largest is rounding
_OVERSHOOT = 0.4, 0.674  # its median over the noise, with few rows near a face and many on it

_Sources = Float[np.ndarray, "codes span"]


def unmix(
    recipe: Recipe, dataset: Dataset, n_starts: int, key: PRNGKeyArray, report: Watcher
) -> Attempt:
    """Choose n and the sources on a sample, within its principal span. Then settle on all rows."""
    generator = host_generator(key)
    dataset = _only_mixtures(dataset, recipe.n_codes, generator)
    span = _Span.of(dataset, recipe.n_codes, generator)
    corners = span.corners()
    # Where no row is pure, the rows may fit as well in a simplex that points the other way.
    starts = [corners, -corners]
    starts += [generator.standard_normal(corners.shape) * span.spread for _ in range(n_starts - 1)]
    sources, _ = min((span.settle(s, _FIRST_EVENTS) for s in starts), key=lambda found: found[1])
    sources, n_events = _choose_events(span, sources)

    with journal.unrecorded():
        kmeans = hard.kmeans(dataset, recipe.n_codes, start=span.leave(corners), tol=1e-4)
    kmeans_loss = 2 * kmeans.inertia / (len(dataset) * dataset.mean_weight)
    dataset = dataset.for_precision(np.float32)
    with dataset.computing(False):
        model = soft.Quantizer.init(
            dataset, recipe.n_codes, _FIRST_EVENTS, "exact", key=key, codebook=span.leave(sources)
        )
        n = np.asarray(n_events, np.float32)  # as an array, so that a new n compiles nothing
        model = dataclasses.replace(model.plain(), encoder=soft.ExactEncoder(n), n_events=n)
        model, history = soft.alternate(
            model, dataset, max_iter=recipe.max_iter, tol=1e-4, progress=report
        )
        has_settled = len(history.loss) < recipe.max_iter
        return Attempt(model, history, soft.evaluate(model, dataset), kmeans_loss, has_settled)


def _only_mixtures(dataset: Dataset, n_codes: int, generator: np.random.Generator) -> Dataset:
    """The simplex must hold the rows, so a faulty one would pull a source to itself. A far row
    within the span of the others is only a purer one, unless it is wildly far."""
    index = np.flatnonzero(weight := np.asarray(dataset.weights()))
    some = np.s_[:: len(index) // _SURVEY + 1]
    survey = np.array(to_host(dataset.take(index[some])), float)
    centre = np.median(survey, axis=0)
    radii = np.sqrt(to_host(nearest(dataset, centre[None])[1])[index])
    usual = np.quantile(radii, 0.99, method="lower")
    if not (usual and (is_far := radii > _FAR * usual).any()):
        return dataset
    survey = survey[~is_far[some]]
    origin, even = survey.mean(axis=0), np.full(len(survey), 1 / len(survey))
    axes = _principal_axes(survey - origin, even, n_codes - 1, generator)[1]
    far = np.array(to_host(dataset.take(index[is_far])), float) - origin
    off_span = np.linalg.norm(far - far @ axes.T @ axes, axis=1)
    faulty = index[is_far][(off_span > usual) | (radii[is_far] > _WILD * usual)]
    if not faulty.size:
        return dataset
    warnings.warn(
        f"Row {faulty[0]} lies too far from the others to be a mixture of the same sources. Such "
        f"rows ({faulty.size} found) are left out of training, and their shares mean little.",
        stacklevel=6,
    )
    return dataset.select(kept := np.setdiff1d(index, faulty), weight[kept])


class _Span(NamedTuple):
    """A sample of the rows on their first M - 1 principal axes, with a total variance of 1.

    Attributes:
        weight: Of each row. They sum to 1.
        own_noise: The variance of each value by itself, as its squared residual tells it.
        shared_noise: What more the rows vary along the next M axes, where no mixture can reach,
            because features stray together. It is taken to be the same in every direction.
        origin, axes: The way back to the user's units.
    """

    rows: Float[np.ndarray, "rows span"]
    weight: Float[np.ndarray, " rows"]
    own_noise: Float[np.ndarray, "rows d"]
    shared_noise: float
    origin: Float[np.ndarray, " d"]
    axes: Float[np.ndarray, "span d"]

    @classmethod
    def of(cls, dataset: Dataset, n_codes: int, generator: np.random.Generator) -> "_Span":
        weight = np.asarray(dataset.weights(), float)
        index = np.flatnonzero(weight)
        most = max(min(_MOST_ROWS, _MOST_VALUES // dataset.n_features), 8 * n_codes)
        if len(index) > most:
            index = np.sort(generator.choice(index, most, replace=False))
        weight = weight[index] / weight[index].sum()
        x = np.array(to_host(dataset.take(index)), float)
        x -= (origin := weight @ x)
        variance, axes = _principal_axes(x, weight, 2 * n_codes - 1, generator)
        rank, size = int(np.sum(variance > _FLAT * variance[0])), n_codes - 1
        if rank < size:
            raise ValueError(
                f"The rows vary in {rank} directions, so they can be unmixed into at most "
                f"{rank + 1} sources, but n_codes={n_codes}. Lower it, or give n_events a number."
            )
        total, (axes, beyond) = variance[:size].sum(), np.split(axes, [size])
        rows = x @ axes.T
        own = (x - rows @ axes) ** 2 / np.maximum(1 - np.sum(axes**2, axis=0), _FLAT)
        unexplained = variance[size:] - beyond**2 @ (weight @ own)
        shared = max(unexplained.mean() / total if rank > size else 0, _FLAT)
        return cls(rows / total**0.5, weight, own / total, shared, origin, axes * total**0.5)

    @property
    def spread(self) -> Float[np.ndarray, " span"]:
        return np.sqrt(self.weight @ self.rows**2)

    def leave(self, sources: _Sources) -> Float[np.ndarray, "codes d"]:
        return self.origin + sources @ self.axes

    def corners(self) -> _Sources:
        """Successive projection: each is the row farthest from the span of those before."""
        rest, found = _lifted(self.rows), []
        for _ in range(rest.shape[1]):
            found.append(np.argmax(np.sum(rest**2, axis=1)))
            corner = rest[found[-1]]
            rest = rest - np.outer(rest @ corner, corner / (corner @ corner))
        return self.rows[found]

    def settle(self, sources: _Sources, n: float) -> tuple[_Sources, float]:
        """The nearest minimum of the loss, and n / 2 times its value there.

        With many events `soft.alternate` creeps, and L-BFGS needs only a dozen passes.
        """
        rows, spread = self.rows.astype(np.float32), self.spread

        def loss(flat: Float[np.ndarray, " _"]) -> tuple[float, Float[np.ndarray, " _"]]:
            codes = flat.reshape(sources.shape) * spread
            p = np.array(soft.optimal_probabilities(rows, codes.astype(np.float32), n), float)
            p /= p.sum(axis=1, keepdims=True)
            mean, usage = p @ codes, self.weight @ p
            miss = mean - self.rows
            value = np.sum(self.weight @ (n * miss**2 - mean**2) + usage @ codes**2)
            # Since p is optimal, its own change adds nothing to the slope.
            slope = (p.T * self.weight) @ (n * miss - mean) + usage[:, None] * codes
            return value, (2 * slope * spread).ravel()

        options = {"maxfun": 200, "ftol": 1e-5, "maxcor": 20}
        found = scipy.optimize.minimize(
            loss, (sources / spread).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return found.x.reshape(sources.shape) * spread, found.fun

    def excess(self, sources: _Sources, n: float) -> float:
        """The log of the rows' median overshoot of a face, over what the noise explains.

        Rows that truly lie on a face overshoot by a median of 0.67 times the noise, and rows from
        farther in by less. So the allowance rises with the share of the rows that a face cuts off.
        """
        to_shares = np.linalg.pinv(_lifted(sources))
        # The encoder reads shares off the simplex shrunk by 1 / n towards its circumcentre.
        centre = to_shares[:-1] @ np.sum(sources**2, axis=1) / 2
        shares = _lifted(self.rows + (self.rows - centre) / (n - 1)) @ to_shares
        row, face = np.nonzero(is_out := shares < 0)
        if not len(row):
            return -np.inf
        # Each face has its own noise: that of the rows beyond it, along its normal.
        normals = to_shares[:-1].T @ self.axes / np.linalg.norm(self.axes[0])
        beyond = is_out.T * self.weight
        own = np.sum(beyond @ self.own_noise * normals**2, axis=1)[face] / beyond.sum(axis=1)[face]
        noise = own + self.shared_noise * np.sum(normals**2, axis=1)[face]
        overshoot, weight = (1 / n - 1) * shares[row, face] / np.sqrt(noise), self.weight[row]
        median = np.quantile(overshoot, 0.5, weights=weight, method="inverted_cdf")
        cut_off = weight.sum() / len(sources)
        allowed = min(_OVERSHOOT[0] + 2 * cut_off, _OVERSHOOT[1])
        return float(np.log(median / allowed))


def _choose_events(span: _Span, sources: _Sources) -> tuple[_Sources, int]:
    """Step n up or down until the excess changes sign, and then interpolate."""
    n = float(_FIRST_EVENTS)
    excess = span.excess(sources, n)
    step = _RUNG if excess > 0 else 1 / _RUNG
    while _FEWEST_EVENTS <= n * step <= _MOST_EVENTS:
        onward, _ = span.settle(sources, n * step)
        onward_excess = span.excess(onward, n * step)
        if (onward_excess > 0) != (excess > 0):
            share = excess / (excess - onward_excess) if np.isfinite(excess) else 1
            n = float(round(n * step**share))
            return span.settle(sources + share * (onward - sources), n)[0], int(n)
        sources, excess, n = onward, onward_excess, n * step
    return sources, int(n)


def _principal_axes(
    x: Float[np.ndarray, "rows d"],
    weight: Float[np.ndarray, " rows"],
    count: int,
    generator: np.random.Generator,
) -> tuple[Float[np.ndarray, " axes"], Float[np.ndarray, "axes d"]]:
    """The largest variances of centred rows, and their directions, by subspace iteration."""
    basis = generator.standard_normal((x.shape[1], 2 * count))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(x.T @ (weight[:, None] * (x @ basis)))[0]
    _, deviation, turn = np.linalg.svd(np.sqrt(weight)[:, None] * (x @ basis), full_matrices=False)
    return deviation[:count] ** 2, turn[:count] @ basis.T


def _lifted(points: Float[np.ndarray, "points span"]) -> Float[np.ndarray, "points codes"]:
    """With a column of ones, which makes affine maps linear."""
    return np.pad(points, ((0, 0), (0, 1)), constant_values=1)
