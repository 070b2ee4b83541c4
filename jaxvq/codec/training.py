"""Training a cascade: each stage starts as a residual quantiser, and is refined on batches."""

import warnings
from collections.abc import Callable

import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray, UInt32

from .._core.data import (
    AbstractMetric,
    Dataset,
    batcher,
    check_count,
    checksums,
    from_first_host,
    map_blocks,
)
from .._core.fit import Report, journal, kmeans_start, nearest_codes, repeat
from .._core.ops import Draws, float_dtype, host_generator, wide_beams_are_cheap
from .cascade import MANY_FEATURES, Cascade, host_rows, narrow_beam, row_metric
from .learner import Round, StageState, run_round
from .lengths import length_bytes, split_lengths
from .multisets import STAGE_BYTES, Multisets, plan
from .stage import FINEST, Stage
from .trellis_training import MOST_AXES, Rows, fit_trellis

_SAMPLE_ELEMENTS, _SAMPLE_ROWS = 2**26, (2**14, 2**17)
_BATCH = 4096
_WILD = 30  # one row this far beyond the rest would set the scale for them all
_LAST_STEP = 0.3
_REVIVING = 0.7  # the share of the rounds in which rare codes move
_START_ROWS, _START_PASSES = 8192, 5
_MOST_STAGES = 16
_WORTH = 0.98  # a stage slows every search, so it must leave at most this share of the error
_UNSEEN_SHARE, _MOST_UNSEEN = 16, 2048  # one row in so many is kept back
_WIDE_BEAM = 16  # twice that takes over twice the time, for at most 1% less error
_BEAM_BEFORE_TRELLIS = 4  # which makes up for all but 0.4% of the error


def train(
    x: Float[ArrayLike, "rows d"] | Dataset,
    n_bytes: int,
    rounds: int,
    *,
    key: PRNGKeyArray,
    metric: str = "euclidean",
    progress: Callable[[int, int, float], None] | None = None,
) -> Cascade:
    """A codec of `n_bytes` for each row. Each stage trains for `rounds` batches of 4,096 rows.

    Beyond 8 bytes, stages are added while they beat a trellis, which then gets the other bytes.
    `progress` is called with the rounds done, the most there may be, and the last batch's error.
    """
    dataset = x if isinstance(x, Dataset) else Dataset.trusted(host_rows(x))
    # A checkpoint must belong to all of the rows, and not only to the sample.
    journal.remembered("codec rows", (), lambda: dataset.signature)
    rows, rng = host_rows(dataset, metric), host_generator(key)
    n_bytes, rounds = check_count(n_bytes, "n_bytes"), check_count(rounds, "rounds")
    n_bytes -= (last_bytes := length_bytes(metric, n_bytes, rows.shape[1]))
    sample = _sample(rows, row_metric(metric), rng, keeps_lengths=last_bytes > 0)
    frame = Dataset.trusted(sample).frame
    rest = map_blocks(lambda block: frame.enter(block, np.float32), sample)
    rest = split_lengths(rest, last_bytes)[1] if last_bytes else rest
    # A trellis takes at most four bits a feature, so at least this many stages hold the rest.
    least = max(0, -(-(n_bytes - rows.shape[1] // 2) // STAGE_BYTES))
    may_use_trellis = n_bytes > max(least, 1) * STAGE_BYTES
    marks, n_unseen = map_blocks(checksums, rest), 0
    _warn_of_few_rows(len(np.unique(marks)), rows.shape[1])
    if may_use_trellis:
        order, n_unseen = _unseen_first(marks, rng)
        rest, most = rest[order], max(least, _MOST_STAGES)
        shares = np.diff(np.minimum(STAGE_BYTES * np.arange(most + 1), n_bytes))
        stages = [plan(int(share), len(rest) - n_unseen)[0] for share in shares if share]
    else:
        stages = plan(n_bytes, len(rest))
    codebooks, (beam, training_beam) = [], _beams(dataset)

    last = fit_trellis(rest, n_unseen, n_bytes) if may_use_trellis and not least else None

    def report(done: int, error: float) -> None:
        if progress is not None:
            done += rounds * len(codebooks)
            progress(done, rounds * len(stages), error * float(frame.scale.value) ** 2)

    for stage in stages:
        # A checkpoint of format 1 holds only a first stage, and only for the axes of all the rows.
        is_first = not (may_use_trellis or codebooks) and journal.awaits("first codec stage")
        name = "first codec stage" if is_first else "codec stage"
        codebook = _train_stage(name, rest[n_unseen:], stage, rounds, training_beam, rng, report)
        more_may_follow = may_use_trellis or n_bytes > stage.n_bytes
        left = _left_by(rest, codebook, stage, beam) if more_may_follow else rest
        if may_use_trellis and len(codebooks) + 1 >= least:
            after = fit_trellis(left, n_unseen, n_bytes - stage.n_bytes)
            if last is not None and _WORTH * last.error <= after.error:
                break
            last = after
        codebooks.append(codebook)
        rest, n_bytes = left, n_bytes - stage.n_bytes
    trellis = None if last is None else last.trellis
    beam = beam if trellis is None else min(beam, _BEAM_BEFORE_TRELLIS)
    kept = tuple(stages[: len(codebooks)])
    settings = float_dtype(rows).name, trellis, metric, beam, last_bytes
    return Cascade(frame, kept, tuple(codebooks), *settings)


def _beams(dataset: Dataset) -> tuple[int, int]:
    """The beam to encode with, and the beam to train with."""
    beam = _WIDE_BEAM if wide_beams_are_cheap() else narrow_beam(dataset.n_features)
    # With many features, greedy events train at least as good a codebook.
    return beam, 1 if dataset.n_features > MANY_FEATURES else beam


def _sample(
    rows: Rows, metric: AbstractMetric, rng: np.random.Generator, keeps_lengths: bool
) -> Rows:
    most = int(np.clip(_SAMPLE_ELEMENTS // rows.shape[1], *_SAMPLE_ROWS))
    index = np.arange(len(rows))
    if len(rows) > most:
        index = np.sort(rng.choice(len(rows), most, replace=False))
    rows = np.asarray(metric.enter(rows[index]))
    centre = np.median(rows[:: len(rows) // 1000 + 1], axis=0).astype(np.float64)
    radii = map_blocks(lambda block: np.linalg.norm(block - centre, axis=1)[:, None], rows)[:, 0]
    usual = np.quantile(radii, 0.99, method="lower")
    if usual > 0 and (wild := radii > _WILD * usual).any():
        if not keeps_lengths:
            warnings.warn(
                f"Row {index[wild][0]} lies over {_WILD} times as far out as nearly all the "
                f"others. Such rows ({wild.sum()} found) are left out of training, and will be "
                "coded poorly.",
                stacklevel=5,
            )
        rows = rows[~wild]
    return rows


def _warn_of_few_rows(n_distinct: int, n_features: int) -> None:
    if n_distinct <= n_features:
        warnings.warn(
            f"X has {n_distinct} distinct rows and {n_features} features, so new rows will be "
            "coded far worse than these. To code others, fit to several times as many rows as "
            "features.",
            stacklevel=5,
        )


def _unseen_first(
    marks: UInt32[np.ndarray, " rows"], rng: np.random.Generator
) -> tuple[Int[np.ndarray, " rows"], int]:
    """An order for the rows of these checksums, and how many of the first judge the stages.

    Those are distinct, since copies of one row, such as padding, say nothing of new rows.
    """
    order = rng.permutation(len(marks))
    distinct = np.sort(np.unique(marks[order], return_index=True)[1])
    unseen = distinct[: min(len(distinct) // _UNSEEN_SHARE, _MOST_UNSEEN)]
    return np.concatenate([order[unseen], np.delete(order, unseen)]), len(unseen)


def _left_by(rows: Rows, codebook: np.ndarray, stage: Multisets, beam: int) -> Rows:
    choose = Stage(codebook, stage.n_events)
    return map_blocks(lambda block: choose(block, beam)[1], rows)


def _train_stage(
    name: str,
    rows: Rows,
    stage: Multisets,
    rounds: int,
    beam: int,
    rng: np.random.Generator,
    report: Callable[[int, float], None],
) -> Float[np.ndarray, "codes d"]:
    axes = np.linalg.eigh(rows.T @ rows)[1] if rows.shape[1] <= MOST_AXES else None
    rows = rows if axes is None else rows @ axes
    codebook, error = _residual_start(rows, stage, rng)
    if error < FINEST * np.vdot(rows, rows) / len(rows):
        rows = rows.astype(np.float64)
    first = codebook, np.zeros(stage.n_codes), error, 0
    start = StageState(*(np.array(a, rows.dtype) for a in first))
    dataset, ages = Dataset.trusted(rows), np.linspace(0, 1, rounds)
    batches = batcher(dataset, None)
    order, size = rng.permutation(len(rows)), min(len(rows), _BATCH)
    seed = int(rng.integers(2**63))

    def one_round(state: StageState, done: int, _: int) -> tuple[StageState, Report]:
        # The rows come in a fixed cycle, so each returns as late as possible. A row that has just
        # moved its codes towards itself would choose them again, and they would overfit it.
        index = order[
            (done * size + np.random.default_rng([seed, done]).permutation(size)) % len(rows)
        ]
        settings = _LAST_STEP ** ages[done] ** 2, size / len(rows), 0 < ages[done] < _REVIVING
        round_ = Round(*map(np.asarray, settings), n_events=stage.n_events, beam=beam)
        return run_round(round_, state, batches(index.astype(np.int32)))

    with dataset.computing():
        outcome = repeat(
            one_round,
            start,
            dataset,
            rounds,
            name=name,
            identity=lambda: (stage, seed),
            watch=lambda done, error: report(done, float(error[0, 0])),
        )
    codebook = from_first_host(outcome.state.codebook)
    return np.asarray(codebook if axes is None else codebook @ axes.T, np.float32)


def _residual_start(
    rows: Rows, stage: Multisets, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "codes d"], float]:
    """One k-means for each event, on what those before it leave, and the error left at the end."""
    rest = rows[rng.permutation(len(rows))[:_START_ROWS]]
    codebook = np.zeros((stage.n_codes, rows.shape[1]), np.float32)
    size = stage.n_codes // stage.n_events
    for level in np.split(codebook[: size * stage.n_events], stage.n_events):
        dataset = Dataset.trusted(rest)
        draws = Draws(*rng.integers(2**32, size=(2, 1), dtype=np.uint32))
        with journal.unrecorded():
            codes = kmeans_start(dataset, min(size, len(rest)), draws, most_passes=_START_PASSES)[0]
        level[: len(codes)] = codes
        rest = rest - level[nearest_codes(dataset, level)[0][:, 0]]
    return stage.n_events * codebook, float(np.sum(rest**2)) / len(rest)
