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
