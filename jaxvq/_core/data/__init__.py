"""Where rows come from: readers, one checked dataset, working units, and placement on devices."""

from .blocks import blocks, map_blocks, padded, small_blocks
from .dataset import Dataset
from .fingerprint import checksums, fingerprint
from .frame import Constant, Frame
from .hosts import agreed_start, check_hosts_agree, from_every_host, from_first_host
from .metric import METRICS, AbstractMetric, Euclidean, metric_named
from .pools import Batches, batcher, pooled
from .sampling import (
    choose_many_rows,
    choose_rows,
    count_distinct,
    sample_by_chance,
    weighted_sample,
)
from .settings import Scalar, Setting, check_events, check_factor, held, value_of
from .units import (
    FINE_CELL,
    Units,
    cells_are_fine,
    check_no_underflow,
    differences_underflow,
    is_tiny,
    underflowing_points,
)
from .validation import (
    as_matrix,
    check_choice,
    check_count,
    check_features,
    check_finite,
    check_non_negative,
    check_positive,
    check_untraced,
    check_weights,
    real_array,
)
from .widening import runs_in_float64

__all__ = [
    "AbstractMetric",
    "Batches",
    "Constant",
    "Dataset",
    "Euclidean",
    "FINE_CELL",
    "Frame",
    "METRICS",
    "Scalar",
    "Setting",
    "Units",
    "agreed_start",
    "as_matrix",
    "batcher",
    "blocks",
    "underflowing_points",
    "cells_are_fine",
    "check_choice",
    "check_count",
    "check_events",
    "check_factor",
    "check_features",
    "check_finite",
    "check_hosts_agree",
    "check_non_negative",
    "check_no_underflow",
    "check_positive",
    "check_untraced",
    "check_weights",
    "checksums",
    "choose_many_rows",
    "choose_rows",
    "count_distinct",
    "fingerprint",
    "from_every_host",
    "from_first_host",
    "held",
    "differences_underflow",
    "is_tiny",
    "map_blocks",
    "metric_named",
    "padded",
    "pooled",
    "real_array",
    "sample_by_chance",
    "small_blocks",
    "value_of",
    "weighted_sample",
    "runs_in_float64",
]
