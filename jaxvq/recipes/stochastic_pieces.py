"""`StochasticVQ.partial_fit`: what one more piece of the data does to a model."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, PRNGKeyArray

from .. import soft
from .._core.data import Dataset
from .._core.ops import host_generator, rounded_up, to_host
from ..soft.exact import is_exact
from ..soft.online import absorb, first_moments
from ..soft.stage import dataset_for
from .stochastic import Recipe

_PASSES = 8  # of Adam over a piece
_STEPS = 16, 1000
_FIRST_ITERATIONS = 64
_PAIRS = 4
_RECENCY = 1.5  # earlier pieces met poorer codes, so a new one counts for this much more


class Learned(NamedTuple):
    """A model, and what it has learned from. See `StochasticVQ`."""

    model: soft.Quantizer
    counts: Float[np.ndarray, " codes"]
    total_loss: float
    moments: Float[np.ndarray, "codes codes"] | None


def brief(recipe: Recipe) -> Recipe:
    """For a first piece. A long fit would learn its noise, which later pieces are slow to undo."""
    return recipe._replace(max_iter=min(recipe.max_iter, _FIRST_ITERATIONS))


def after_piece(
    recipe: Recipe, learned: Learned, piece: Dataset, key: PRNGKeyArray
) -> tuple[Learned, soft.History]:
    """The counts and the loss that come back are those of the earlier pieces alone."""
    model, piece = learned.model, dataset_for(learned.model, piece)
    weight, earlier = len(piece) * float(piece.mean_weight), learned.counts.sum()
    share = min(1.0, _RECENCY * weight / (earlier + _RECENCY * weight))
    expected = learned.total_loss * (1 + weight / earlier)
    if learned.total_loss + weight * soft.evaluate(model, piece).loss > 2 * expected:
        return _afresh(recipe, learned, piece, key)
    with piece.computing(model.units.is_wide):
        if is_exact(model.encoder):
            return _absorbed(learned, piece, share)
        steps = rounded_up(int(np.clip(_PASSES * len(piece) / recipe.batch_size, *_STEPS)), 2, 16)
        adam, size = recipe.adam(steps, share), recipe.batch_size
        # A piece too small to show every code at work must not make one look dead.
        model, history = soft.train(
            model, piece, adam, steps=steps, batch_size=size, key=key, reseed=False
        )
    return learned._replace(model=model), history


def _absorbed(learned: Learned, piece: Dataset, rate: float) -> tuple[Learned, soft.History]:
    model = learned.model
    with piece.computing():
        moments = first_moments(model)
        moments = moments if learned.moments is None else moments._replace(mass=learned.moments)
        moments, figures = to_host(absorb(model.plain(), moments, piece, 1 / len(piece), rate))
    learned = learned._replace(model=model.with_codes(moments.codes), moments=moments.mass)
    return learned, soft.History.of(model, figures)


def _afresh(
    recipe: Recipe, learned: Learned, piece: Dataset, key: PRNGKeyArray
) -> tuple[Learned, soft.History]:
    """A new fit, to the piece and to made-up rows that stand for the earlier ones.

    Those lie in pairs on either side of each code, as far from it as the earlier rows did.
    """
    codebook, earlier = np.asarray(learned.model.codebook), learned.counts.sum()
    spread = np.sqrt(learned.total_loss / (2 * earlier * codebook.shape[1]))
    offsets = spread * host_generator(key).standard_normal((_PAIRS, *codebook.shape))
    rows = [*(codebook + offsets), *(codebook - offsets), to_host(piece.reader.rows)]
    weight = [*[learned.counts / (2 * _PAIRS)] * (2 * _PAIRS), piece.weights() * piece.mean_weight]
    stack: Any = scipy.sparse.vstack if piece.is_sparse else np.vstack
    both = Dataset.of(stack(rows), np.concatenate(weight), piece.metric.name)
    fit = brief(recipe).fit(both, key, lambda *_: None)
    with both.computing():
        moved = soft.evaluate(fit.model, codebook, learned.counts)
    loss = learned.total_loss + earlier * moved.loss
    return Learned(fit.model, earlier * moved.usage, loss, None), fit.history
