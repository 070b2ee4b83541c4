"""A Markov chain as the prior over events, and the recursions that follow one through time.

Each takes a block of steps, with a message from the block before and, if it reads ahead, one from
the block after. So a recording of any length goes through one program of a fixed size.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._core.ops import AnyArray, array_module, control, is_traced, matmul
from .sequences import Steps, delayed

_IMPOSSIBLE = -1e30  # a logit that is finite, so that an event that never happens costs 0
_RAREST = math.log(1e4)


class Links(NamedTuple):
    """How often each code is expected to start a sequence, and to follow each other code."""

    starts: Float[Array, " codes"]
    pairs: Float[Array, "before after"]

    @classmethod
    def of(
        cls,
        p: Float[Array, "lanes steps codes"],
        before: Float[AnyArray, "lanes codes"],
        steps: Steps,
    ) -> Self:
        """For events that are drawn independently. `before` is the p of the step before."""
        is_first = steps.is_first[..., None]
        starts = jnp.where(is_first, steps.weight[..., None] * p, 0).sum(axis=(0, 1))
        pairs = delayed(p, before), jnp.where(is_first, 0, p)
        return cls(starts, jnp.einsum("lta,ltb->ab", *pairs, precision="highest"))


class Passage(NamedTuple):
    """What a recursion found in a block, and its messages for the blocks after and before."""

    found: Any
    forward: Float[Array, "lanes codes"]
    backward: Float[Array, "lanes codes"]


class Posterior(NamedTuple):
    """Each step's probabilities, the links that they imply, and minus the log-likelihood."""

    p: Float[Array, "lanes steps codes"]
    links: Links
    nats: Float[Array, ""]


@final
class MarkovPrior(eqx.Module):
    r"""$Q(y_t | y_{t-1})$: the code in which each event is sent, given one of the step before.

    Attributes:
        initial_logits: For the events of a sequence's first step.
        transition_logits: Row a is for the events that follow code a.
    """

    initial_logits: Float[AnyArray, " codes"]
    transition_logits: Float[AnyArray, "before after"]

    @classmethod
    def uniform(cls, n_codes: int) -> Self:
        """The chain in which every code is equally likely after every other."""
        return cls(jnp.zeros(n_codes), jnp.zeros((n_codes, n_codes)))

    @classmethod
    def of(
        cls,
        transitions: Float[ArrayLike, "before after"],
        initial: Float[ArrayLike, " codes"] | None = None,
    ) -> Self:
        """From probabilities. By default every code is as likely to come first."""
        table = jnp.asarray(transitions, float)
        if table.ndim != 2 or table.shape[0] != table.shape[1]:
            raise ValueError(f"Expected transitions of shape (codes, codes), got {table.shape}.")
        first = jnp.full(len(table), 1 / len(table)) if initial is None else jnp.asarray(initial)
        if first.shape != table.shape[:1]:
            raise ValueError(f"Expected initial of shape {table.shape[:1]}, got {first.shape}.")
        for name, p in ("transitions", table), ("initial", first):
            if not (is_traced(p) or p.min() >= 0 and np.allclose(p.sum(axis=-1), 1, atol=1e-3)):
                raise ValueError(f"{name} must be probabilities, in rows that sum to 1.")
        return cls(*(jnp.maximum(jnp.log(p), _IMPOSSIBLE) for p in (first, table)))

    @classmethod
    def counted(cls, links: Links) -> Self:
        """The best chain for these counts, with a little added so that nothing is impossible."""
        return cls(jnp.log(links.starts + 1), jnp.log(links.pairs + 1 / len(links.starts)))

    @property
    def initial(self) -> Float[Array, " codes"]:
        """Each code's probability at the first step."""
        return _normalised(self.initial_logits)

    @property
    def transitions(self) -> Float[Array, "before after"]:
        """The probability of each code after each code. Every row sums to 1."""
        return _normalised(self.transition_logits)

    def softened(self) -> Self:
        """With no event far rarer than the likeliest of its row."""
        tables = self.initial_logits, self.transition_logits
        return type(self)(*(jnp.maximum(a, a.max(-1, keepdims=True) - _RAREST) for a in tables))

    def surprises(self) -> tuple[Float[Array, " codes"], Float[Array, "before after"]]:
        """Minus the logarithms of `initial` and `transitions`."""
        return -jax.nn.log_softmax(self.initial_logits), -jax.nn.log_softmax(self.transition_logits)

    def bits(self, links: Links) -> Float[Array, ""]:
        first, later = self.surprises()
        return (jnp.sum(links.starts * first) + jnp.sum(links.pairs * later)) / math.log(2)


def viterbi(
    prior: MarkovPrior,
    costs: Float[Array, "lanes steps codes"],
    steps: Steps,
    before: Float[Array, "lanes codes"],
    after: Float[Array, "lanes codes"],
) -> Passage:
    """The path with the least sum of its codes' costs and its surprise under the prior."""
    first, later = (table.astype(costs.dtype) for table in prior.surprises())

    def forward(best: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        cost, restarts = step
        best -= best.min(axis=1, keepdims=True)  # or a long sequence would outgrow its digits
        best = cost + jnp.where(restarts[:, None], first, (best[:, :, None] + later).min(axis=1))
        return best, best

    def backward(onward: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        best, restarts = step
        code = jnp.argmin(best + onward, axis=1)
        return jnp.where(restarts[:, None], 0, later.T[code]), code

    restarts = steps.is_first.T
    last, bests = control.scan(forward, before, (costs.swapaxes(0, 1), restarts))
    onward, path = control.scan(backward, after, (bests, restarts), reverse=True)
    return Passage(path.T, last, onward)


def forward_backward(
    prior: MarkovPrior,
    costs: Float[Array, "lanes steps codes"],
    steps: Steps,
    before: Float[Array, "lanes codes"],
    after: Float[Array, "lanes codes"],
) -> Passage:
    """The `Posterior` over paths. An `after` of zeros says that nothing follows."""
    initial, chain = prior.initial.astype(costs.dtype), prior.transitions.astype(costs.dtype)
    least = costs.min(axis=2, keepdims=True)
    # With a floor, some path is left even if the chain forbids the only codes that fit.
    odds = jnp.exp(jnp.maximum(least - costs, math.log(jnp.finfo(costs.dtype).tiny) / 2))

    def forward(belief: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        odds, restarts = step
        joint = odds * jnp.where(restarts[:, None], initial, (belief[:, :, None] * chain).sum(1))
        belief = joint / joint.sum(axis=1, keepdims=True)
        return belief, belief

    def backward(onward: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        gain, restarts = step
        earlier = ((gain * onward)[:, :, None] * chain.T).sum(axis=1)
        return jnp.where(restarts[:, None], 1, earlier), onward

    restarts, is_first = steps.is_first.T, steps.is_first[..., None]
    last, belief = control.scan(forward, before, (odds.swapaxes(0, 1), restarts))
    previous = delayed(belief := belief.swapaxes(0, 1), before)
    expected = jnp.where(is_first, initial, matmul(previous, chain))
    evidence = jnp.sum(expected * odds, axis=2, keepdims=True)
    gain = jnp.where(expected > 0, odds / evidence, 0)
    after = jnp.where(after.any(axis=1, keepdims=True), after, 1)
    first, onward = control.scan(backward, after, (gain.swapaxes(0, 1), restarts), reverse=True)
    p = belief * (onward := onward.swapaxes(0, 1))
    arrivals = jnp.where(is_first, 0, gain * onward)
    pairs = chain * jnp.einsum("lta,ltb->ab", previous, arrivals, precision="highest")
    nats = jnp.sum(steps.weight[..., None] * (least - jnp.log(evidence)))
    links = Links.of(p, before, steps)._replace(pairs=pairs)
    return Passage(Posterior(p, links, nats), last, first)


def recur(
    normalise: Callable[[Array], Array],
    feedback: Float[Array, "before after"],
    logits: Float[Array, "lanes steps codes"],
    is_first: Bool[Array, "lanes steps"],
    before: Float[AnyArray, "lanes codes"],
) -> Float[Array, "lanes steps codes"]:
    """Each step's p, from its own logits plus `p @ feedback` for the p of the step before."""

    def forward(p: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        own, restarts = step
        p = normalise(own + jnp.where(restarts[:, None], 0, matmul(p, feedback))).astype(p.dtype)
        return p, p

    each = logits.swapaxes(0, 1), is_first.T
    return control.scan(forward, before.astype(logits.dtype), each)[1].swapaxes(0, 1)


def _normalised(logits: AnyArray) -> Array:
    """A softmax that keeps NumPy's float64."""
    odds = array_module(logits).exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
