"""Training the exact encoder's codebook from small batches, by running moments."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import Dataset, check_count
from .._core.fit import Pace, Report, RunningMoments, check_no_progress, over_batches
from .._core.ops import AnyArray, Count, Draws, array_module, compiled, matmul, rounded_up, to_jax
from .alternation import check_exact, sum_moments
from .batches import gives_batches
from .descent import Watcher, saved_start
from .evaluation import History
from .loss import Terms
from .objectives import Moments
from .quantizer import Quantizer
from .revival import shares_of
from .stage import check_static, dataset_for

_LEAST_BATCH, _ROWS_A_CODE = 2048, 8


def alternate_online(
    model: Quantizer,
    x: Float[ArrayLike, "rows d"] | Dataset,
    *,
    passes: int = 5,
    batch_size: int | None = None,
    key: PRNGKeyArray,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Watcher | None = None,
) -> tuple[Quantizer, History]:
    """`alternate` for many rows: the codebook is solved after every batch, from moving averages.

    A few passes come near the loss that takes `alternate` dozens. The loss may rise from one batch
    to the next, and no code is revived. It works under `jit` and `vmap`. Beside the model it gives
    a `History`, with an entry for each pass.

    Args:
        model: A quantiser with `encoder="exact"`, with or without a leak.
        x: The rows.
        passes: Over all the rows, each in a new order.
        batch_size: The rows in a batch: by default eight a code, and at least 2,048.
        key: Seeds the order.
        sample_weight: One weight per row.
        progress: Called after each pass with the passes done and that pass's history.
    """
    check_static(model, "soft.alternate_online")
    check_exact(model)
    if gives_batches(x):
        raise TypeError(
            "soft.alternate_online draws its own batches from an array or a memory map. For rows "
            'that arrive in pieces, use StochasticVQ(encoder="exact").partial_fit.'
        )
    dataset, passes = (
        dataset_for(model, x, sample_weight, other_inputs=key),
        check_count(passes, "passes"),
    )
    check_no_progress(progress, dataset)
    size = rounded_up(max(_LEAST_BATCH, _ROWS_A_CODE * model.outline.shape[0]))
    size = size if batch_size is None else check_count(batch_size, "batch_size")
    pace = Pace.of(len(dataset), size, passes, first_rate=1.0)
    per_pass, latest = pace.steps // passes, []

    def step(moments: RunningMoments, batch: Dataset, done: Count) -> tuple[RunningMoments, Report]:
        unit = batch.mean_weight / (dataset.mean_weight * len(batch))
        moments, figures = absorb(placed, moments, batch, unit, pace.rate(done))
        return moments, Report(figures)

    def watch(done: int, figures: np.ndarray) -> None:
        latest.append(figures)
        if progress is not None and done % per_pass == 0:
            progress(done // per_pass, History.of(model, np.mean(latest[-per_pass:], axis=0)))

    with dataset.computing():
        placed = dataset.placement.replicate(model.plain())
        moments, figures, _ = over_batches(
            step,
            first_moments(saved_start(model, dataset)),
            dataset,
            pace,
            Draws.of(key),
            name="soft.alternate_online",
            identity=lambda: model,
            watch=watch,
        )
    figures = figures.reshape(passes, per_pass, -1).mean(axis=1)
    codes, figures = dataset.flag_bad_input((to_jax(moments.codes), figures))
    return to_jax(model.with_codes(codes)), History.of(model, figures)


@compiled
def first_moments(model: Quantizer) -> RunningMoments:
    """As if each code had fired alone for its cell."""
    return RunningMoments(model.codes, jnp.diag(shares_of(model)).astype(float))


def absorb(
    model: Quantizer, moments: RunningMoments, batch: Dataset, unit: Any, rate: Any
) -> tuple[RunningMoments, Float[AnyArray, "1 _"]]:
    """With one more batch, whose rows each weigh `unit` on average. Also gives its `Terms`."""
    settings = (array_module(value).asarray(value, float) for value in (unit, rate))
    return _absorb(model, moments, *sum_moments(model, moments.codes, batch)[:2], *settings)


@compiled
def _absorb(
    model: Quantizer, moments: RunningMoments, terms: Terms, sums: Moments, unit: Array, rate: Array
) -> tuple[RunningMoments, Float[Array, "1 _"]]:
    mass, pull = (unit * a for a in sums.system(model.n_events))
    moments = moments.after(mass, pull - matmul(mass, moments.codes), rate)
    codes = model.with_codes(moments.codes).constrained().codes
    return moments._replace(codes=codes), unit * jnp.hstack(terms)[None]
