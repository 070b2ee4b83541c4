"""Repeating a step over a dataset: as one traced loop, or from the host with checkpoints."""

from . import journal
from .halves import sum_labelled
from .kmeans_start import ROWS_A_CODE, kmeans_start
from .learner import AbstractLearner, learn
from .moments import Pace, RunningMoments, over_batches
from .partition import Partition, sample_for
from .repeat import Outcome, Report, check_no_progress, repeat
from .revival import Cuts, Moves, little_missed, nearest_others
from .row_results import distances_to_codes, map_rows, nearest_codes, nearest_if_sound
from .seeding import check_enough_rows, count_trials, greedy_seeds, seeds
from .statistics import Farthest
from .sweeps import keep_notes, share_of_batch, sum_batch, sum_by_winner, sum_tables
