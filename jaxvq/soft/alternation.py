"""Training without gradients: the exact encoder and the codebook solve, in turn."""

from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core import (
    AbstractLearner,
    Chunk,
    Farthest,
    Report,
    Source,
    check_count,
    check_non_negative,
    drive,
    kernel,
    matmul,
)
from .encoders import Encoder
from .evaluation import History, widen
from .exact import ExactEncoder, is_exact
from .leak import Leaky
from .loss import Terms, sum_terms
from .objectives import Moments
from .quantizer import Quantizer
from .stage import Stage
from .training import Progress


def alternate(
    model: Quantizer,
    x: Float[ArrayLike, "rows d"] | Source,
    *,
    max_iter: int = 300,
    tol: float = 1e-5,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Progress | None = None,
) -> tuple[Quantizer, History]:
    """Alternate the exact encoder with the best codebook for it. D1 + D2 never rises.

    With one event this is Lloyd's k-means. Codes that never fire move to the worst-served rows.
    Local minima are common, so try several starts.

    Args:
        model: A quantiser with `encoder="exact"`, with or without a leak.
        x: The rows.
        max_iter: The most rounds to run.
        tol: Stop once a round lowers the loss by no more than this share of it.
        sample_weight: One weight per row.
        progress: Called after each round with the rounds done and that round's history.
    """
    if not (isinstance(model, Quantizer) and is_exact(model.encoder)):
        raise ValueError('Alternation needs a Quantizer with encoder="exact". Use soft.train.')
    learner = _Alternation(
        model.encoder, model.n_events, np.asarray(check_non_negative(tol, "tol"))
    )

    outcome = drive(
        learner,
        model.codes,
        model.source(x, sample_weight),
        check_count(max_iter, "max_iter"),
        None
        if progress is None
        else lambda done, terms: progress(done, History.of(model, terms[None])),
    )
    codes = jnp.asarray(outcome.state.codes)
    return eqx.tree_at(lambda m: m.codes, model, codes), History.of(model, outcome.figures)


class _State(NamedTuple):
    codes: Float[Array, "codes d"]
    loss: Float[Array, ""]


_Statistics = tuple[Terms, Moments, Farthest]


@final
class _Alternation(AbstractLearner[_State, _Statistics]):
    encoder: Encoder
    n_events: int = eqx.field(static=True)
    tol: Float[np.ndarray, ""]

    def init(self, codebook: Float[Array, "codes d"]) -> _State:
        return _State(codebook, jnp.array(jnp.inf, jnp.float64))

    def summarise(self, state: _State, chunk: Chunk) -> _Statistics:
        encoder, leak = self.encoder, None
        if isinstance(encoder, Leaky):
            encoder, leak = encoder.encoder, encoder.leak.astype(chunk.x.dtype)
        if isinstance(encoder, ExactEncoder) and kernel.blends(len(state.codes)):
            d1, d2, moments = encoder.sparse_sums(chunk, state.codes, leak)
            weight = chunk.weight.astype(jnp.float64)
            terms = Terms(matmul(weight, d1), matmul(weight, d2), moments.usage)
            return terms, moments, Farthest.of(chunk, d1 + d2, moments.usage)
        p = self.encoder(chunk.x, state.codes)
        stage = widen(Stage(chunk.x, p, state.codes, self.n_events))
        moments = Moments.of(stage.x, stage.p, chunk.weight)
        errors = stage.errors()
        # A row that sits on its code shows only the rounding of the matrix form.
        errors = jnp.where(errors > 1e-14 * jnp.sum(stage.x**2, axis=1), errors, 0)
        return sum_terms([stage], chunk.weight), moments, Farthest.of(chunk, errors, moments.usage)

    def update(self, state: _State, statistics: _Statistics) -> tuple[_State, Report]:
        sums, moments, farthest = statistics
        terms = Terms(*(total / sums.usage.sum() for total in sums))
        dead = moments.usage == 0
        codes = jnp.where(dead[:, None], state.codes, moments.solve(self.n_events))
        codes, moved = farthest.repair(codes, dead)
        loss = terms.d1 + terms.d2
        converged = (state.loss - loss <= self.tol * jnp.abs(loss)) & ~moved.any()
        return _State(codes, loss), Report(converged, jnp.hstack(terms))
