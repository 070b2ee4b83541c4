"""Training without gradients: the exact encoder and the codebook solve, in turn."""

from typing import Any, ClassVar, NamedTuple, TypeVar, cast, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.data import Dataset, check_count, check_non_negative
from .._core.fit import AbstractLearner, Farthest, Report, learn, sum_tables
from .._core.ops import (
    AnyArray,
    Chunk,
    DenseFiring,
    cast_floats,
    detached,
    matmul,
    to_host,
    to_jax,
)
from .descent import Watcher, saved_start
from .evaluation import History
from .exact import ExactEncoder, is_exact, through
from .implicit import at_rest, tolerance
from .leak import Leaky
from .loss import Terms
from .objectives import Moments, weigh
from .quantizer import Quantizer
from .sequence_alternation import alternate_on_sequences
from .sequence_quantizer import SequenceQuantizer
from .stage import Stage, dataset_for

Model = TypeVar("Model", bound=Quantizer | SequenceQuantizer)


def alternate(
    model: Model,
    x: Float[ArrayLike, "rows d"] | Dataset | Any,
    *,
    max_iter: int = 300,
    tol: float = 1e-5,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Watcher | None = None,
) -> tuple[Model, Any]:
    """Alternate the exact encoder with the best codebook for it. D1 + D2 never rises.

    With one event this is Lloyd's k-means. With more, the codes gather momentum, and a round in
    which they overshoot is undone. Codes that never fire move to the worst-served rows.
    Local minima are common, so try several starts. It works under `jit` and `vmap`. Beside the
    model it gives a `History`. Codes at rest have their true gradient by the rows and by the
    weights, so a fit that is differentiated runs as if `tol` were 0. The history has no gradient.

    For a `SequenceQuantizer`, it alternates the posterior over paths with the best codes, noise and
    prior, as Baum and Welch do. A code that never fires stays where it is. The history is a `Cost`
    whose `bits` are minus the log-likelihood of a step, and never rise.

    Args:
        model: A quantiser with `encoder="exact"`, with or without a leak.
        x: The rows, or the sequences.
        max_iter: The most rounds to run.
        tol: Stop once a round lowers the loss by no more than this share of it; for sequences, by
            this many bits a step. Their first round only measures the start.
        sample_weight: One weight per row.
        progress: Called after each round with the rounds done and that round's history.
    """
    check_exact(model)
    max_iter, tol = check_count(max_iter, "max_iter"), check_non_negative(tol, "tol")
    if isinstance(model, SequenceQuantizer):
        if sample_weight is not None:
            raise ValueError("A SequenceQuantizer takes no sample_weight.")
        return cast(Any, alternate_on_sequences(model, x, max_iter, tol, progress))
    given, start = dataset_for(model, x, sample_weight), detached(model)
    dataset = given.detached()
    codes, figures, _ = learn(
        _Alternation(start.plain(), tolerance(tol, given)),
        saved_start(start, dataset).codes,
        dataset,
        max_iter,
        progress=progress and (lambda done, terms: progress(done, History.of(model, terms))),
        identity=lambda: (model, tol),
    )
    return to_jax(start.with_codes(at_rest(start, to_jax(codes), given))), History.of(
        model, figures
    )


class _State(NamedTuple):
    """What one round hands to the next.

    Attributes:
        codes: The best codebook for the last encoder that was kept.
        trial: The codes to encode with next: those, carried on in the direction that they moved.
        figures: The `Terms` of that encoder, side by side.
        streak: The rounds since that momentum was last dropped.
    """

    codes: Float[Array, "codes d"]
    trial: Float[Array, "codes d"]
    figures: Float[Array, " _"]
    streak: Float[Array, ""]


_Statistics = tuple[Terms, Moments, Farthest]


@final
class _Alternation(AbstractLearner):
    """It works in the model's own units."""

    name: ClassVar[str] = "soft.alternate"
    model: Quantizer
    tol: Float[AnyArray, ""]

    def first_state(self, start: Float[Array, "codes d"], dataset: Dataset) -> _State:
        return _State(start, start, jnp.full(2 + len(start), jnp.inf, float), jnp.zeros((), float))

    def sweep(self, state: _State, dataset: Dataset) -> _Statistics:
        return sum_moments(self.model, state.trial, dataset)

    def update(self, state: _State, sums: _Statistics) -> tuple[_State, Report]:
        return _update(self.model, state, sums, self.tol)

    def result(self, state: _State, dataset: Dataset) -> Float[AnyArray, "codes d"]:
        return to_host(state.codes)


def sum_moments(
    model: Quantizer, codes: Float[AnyArray, "codes d"], dataset: Dataset
) -> _Statistics:
    """What the exact encoder makes of these rows and codes."""
    # Each window makes tables of codes by codes.
    return sum_tables(_summarise, (model, codes), dataset, len(codes), model.units, 4 * len(codes))


def check_exact(model: Any) -> None:
    if not is_exact(getattr(getattr(model, "quantizer", model), "encoder", None)):
        raise ValueError('Alternation needs a quantiser with encoder="exact". Use soft.train.')


def _summarise(given: tuple[Quantizer, Array], chunk: Chunk) -> _Statistics:
    model, codes = given
    encoder, leak = model.encoder, None
    if isinstance(encoder, Leaky) and isinstance(encoder.encoder, ExactEncoder):
        encoder, leak = encoder.encoder, encoder.leak.astype(codes.dtype)
    if isinstance(encoder, ExactEncoder):
        firing, (codes, surcharge) = encoder.fire(chunk.x, codes, leak), through(leak, codes)
    else:  # a module of the user's own round the exact encoder
        firing, surcharge = DenseFiring(encoder(chunk.x, codes)), None
    x, weight, codes, firing = cast_floats((chunk.x, chunk.weight, codes, firing), float)
    firing = firing.with_p(firing.p / firing.p.sum(axis=1, keepdims=True))
    d1, d2 = Stage(x, firing, codes, model.n_events).row_terms()
    if surcharge is not None:
        d1 += weigh(firing.times(surcharge[:, None])[:, 0], 0 * d2, model.n_events)[0]
    moments = Moments.of(x, firing, weight).leaked(leak)
    terms = Terms(matmul(weight, d1), matmul(weight, d2), moments.usage)
    return terms, moments, Farthest.of(chunk, d1 + d2, moments.usage)


def _update(
    model: Quantizer, state: _State, statistics: _Statistics, tol: AnyArray
) -> tuple[_State, Report]:
    sums, moments, farthest = statistics
    figures = jnp.hstack(sums) / sums.usage.sum()
    dead = moments.usage == 0
    codes = jnp.where(dead[:, None], state.trial, moments.solve(model.n_events))
    codes, moved = farthest.repair(codes, dead)
    codes = model.with_codes(codes).constrained().codes
    codes = codes.astype(state.codes.dtype)

    loss = figures[:2].sum()
    gain = state.figures[:2].sum() - loss
    # Nesterov's momentum. With many events the codes creep outwards for hundreds of plain rounds.
    momentum = jnp.where(model.n_events > 1, state.streak / (state.streak + 3), 0)
    onward = jnp.where(dead[:, None], 0, momentum.astype(codes.dtype) * (codes - state.codes))
    was_carried, is_slow = (state.trial != state.codes).any(), gain <= tol * jnp.abs(loss)
    # Momentum also gains little where it turns, so only a plain round can end the run.
    kept = _State(codes, jnp.where(is_slow, codes, codes + onward), figures, state.streak + 1)
    undone = state._replace(trial=state.codes, streak=0 * state.streak)
    state = jax.tree.map(lambda a, b: jnp.where(was_carried & (gain < 0), a, b), undone, kept)
    converged = is_slow & ~was_carried & ~moved.any()
    return state, Report(state.figures[None], converged)
