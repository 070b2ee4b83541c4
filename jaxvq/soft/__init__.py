"""The differentiable path: Luttrell's stochastic vector quantiser.

After S. P. Luttrell, "Some Theoretical Properties of a Network of Discretely Firing Neurons".
"""

from .._core.ops import Firing
from .alternation import alternate
from .chain import Chain
from .chosen import choose_events
from .descent import DivergenceError
from .encoders import (
    AbstractLogitEncoder,
    Encoder,
    Linear,
    PiecewiseLinearEncoder,
    SigmoidEncoder,
    SoftmaxEncoder,
)
from .evaluation import Evaluation, History, evaluate
from .events import mean_code, sample_events
from .exact import ExactEncoder, duality_gap, optimal_probabilities
from .factorial import Factorial
from .gradient_check import GradientErrors, check_gradients
from .information import best_decoder_distortion, description_length
from .leak import Leaky, induced_leak, lattice_leak
from .loss import loss
from .markov import MarkovPrior
from .noise import Noise
from .objectives import correlated_distortion, distortion, optimal_codebook
from .online import alternate_online
from .quantizer import Quantizer
from .sequence_quantizer import Cost, SequenceQuantizer
from .simplex import project_to_simplex
from .stage import run_stages
from .start import ENCODERS
from .steps import TrainState
from .training import step, train

__all__ = [
    "AbstractLogitEncoder",
    "Chain",
    "Cost",
    "DivergenceError",
    "ENCODERS",
    "Encoder",
    "Evaluation",
    "ExactEncoder",
    "Factorial",
    "Firing",
    "GradientErrors",
    "History",
    "Leaky",
    "Linear",
    "MarkovPrior",
    "Noise",
    "PiecewiseLinearEncoder",
    "Quantizer",
    "SequenceQuantizer",
    "SigmoidEncoder",
    "SoftmaxEncoder",
    "TrainState",
    "alternate",
    "alternate_online",
    "best_decoder_distortion",
    "check_gradients",
    "choose_events",
    "correlated_distortion",
    "description_length",
    "distortion",
    "duality_gap",
    "evaluate",
    "induced_leak",
    "lattice_leak",
    "loss",
    "mean_code",
    "optimal_codebook",
    "optimal_probabilities",
    "project_to_simplex",
    "run_stages",
    "sample_events",
    "step",
    "train",
]
