"""Choosing rows at random, with the same choices on the host and under a trace.

A draw is a hash of a key and a counter, so NumPy and JAX compute it alike. `jax.random` would add
a third of a second to every program that it is compiled into, and has no shuffle that takes the
number of rows as data.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from .arithmetic import matmul
from .precision import AnyArray, array_module, to_host
from .shards import Shards

_GOLDEN = np.uint32(0x9E3779B9)
_SHUFFLE_ROUNDS = 16
_BLOCK = 128


class Draws(NamedTuple):
    """A seed of 64 bits. Like a JAX key, it gives the same numbers until it is forked."""

    low: UInt32[AnyArray, " 1"]
    high: UInt32[AnyArray, " 1"]

    @classmethod
    def of(cls, key: PRNGKeyArray) -> Self:
        is_plain = type(key) is np.ndarray and key.dtype == np.uint32 and key.shape == (2,)
        words: Any = key if is_plain else to_host(jax.random.key_data(key))
        if words.ndim != 1:
            raise ValueError(f"Expected one key, got {words.shape[:-1]}. Use jax.vmap for several.")
        draws = cls(words[:1], words[:1] ^ _GOLDEN)
        for place in range(1, len(words)):
            draws = draws.fork(words[place])
        return draws

    def fork(self, number: Any) -> Self:
        """An independent seed for each whole number; for an array of them, an array of seeds."""
        low = scramble(self.low + scramble(self.high ^ _unsigned(number)) + _GOLDEN)
        return type(self)(low, scramble(self.high + low + _GOLDEN))

    def key(self) -> PRNGKeyArray:
        """For code that draws with `jax.random`."""
        return jax.random.wrap_key_data(array_module(self).concatenate(self), impl="threefry2x32")

    def fractions(self, *shape: int) -> Float[AnyArray, "*shape"]:
        """Uniform between 0 and 1."""
        return self._bits(shape).astype(float) * 2.0**-32

    def integers(self, stop: Any, *shape: int) -> Int[AnyArray, "*shape"]:
        """Uniform below `stop`. The rotation spreads the remainder's bias over all of them."""
        stop = _unsigned(stop)
        return ((self._bits(shape) % stop + self.low % stop) % stop).astype(np.int32)

    def shuffled(self, stop: int, first: Any, count: int) -> Int[AnyArray, " count"]:
        """A stretch of an endless sequence of random permutations of the numbers below `stop`.

        After Hoang, Morris and Rogaway, "An Enciphering Scheme Based on a Card Shuffle".
        """
        passed, offset = divmod(first, stop)
        which, places = divmod(offset + np.arange(count), stop)
        seeds = self.fork(passed + np.arange(count // stop + 2))
        xp, places, size = array_module(seeds, which), _unsigned(places), np.uint32(stop)
        salt = xp.asarray(seeds.low)
        for _ in range(_SHUFFLE_ROUNDS):
            salt = scramble(salt + seeds.high + _GOLDEN)
            partner = (salt % size)[which] - places
            partner = xp.minimum(partner, partner + size)  # the one that has not wrapped round
            coin = scramble(xp.maximum(places, partner) ^ salt[which]) >> 31
            places = places + coin * (partner - places)
        return places.astype(np.int32)

    def dealt(self, stop: int, count: int, turn: Any) -> Int[AnyArray, " count"]:
        """One number below `stop` from each of `count` equal stretches, and so in rising order.

        Turn after turn they go round each stretch, from a place that is drawn anew for each round.
        """
        edges = (np.arange(count + 1) * stop // count).astype(np.uint32)
        passed, turn = divmod(turn, -(-stop // count))
        places = (self.fork(passed)._bits((count,)) >> 1) + _unsigned(turn)
        return (edges[:-1] + places % np.diff(edges)).astype(np.int32)

    def _bits(self, shape: tuple[int, ...]) -> UInt32[AnyArray, "*shape"]:
        counter = array_module(self).arange(math.prod(shape), dtype=np.uint32)
        return scramble(scramble(counter + self.low) ^ self.high).reshape(shape)


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """A NumPy generator fixed by a JAX key, for choices that are never traced."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def scramble(bits: Any) -> Any:
    """A one-to-one hash of 32-bit words: MurmurHash3's last step."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def running_total(mass: Float[AnyArray, " n"]) -> Float[AnyArray, " n"]:
    """The cumulative sum, in the widest float. It rises only where there is mass."""
    if isinstance(mass, np.ndarray):
        return np.cumsum(mass, dtype=float)
    # A parallel sum can step by a rounding error where the mass is 0; its maximum cannot.
    return jax.lax.cummax(jnp.where(mass > 0, jnp.cumsum(mass, dtype=float), 0))


def locate(running: Float[AnyArray, " n"], fractions: Float[AnyArray, "*shape"]) -> Any:
    """The entries in which these fractions of a running total fall. None of them has no mass."""
    xp, targets = array_module(running, fractions), fractions * running[-1]
    if xp is jnp and len(running) <= _BLOCK:  # quicker than a binary search
        index = jnp.sum(running <= targets[..., None], axis=-1)
    else:
        index = xp.searchsorted(running, targets, side="right")
    last = jnp.sum(running < running[-1]) if xp is jnp else running.searchsorted(running[-1])
    return xp.minimum(index, last).astype(np.int32)


def locate_across(
    shards: Shards, mass: Float[Array, " rows"], fractions: Float[Array, " draws"]
) -> Int[Array, " draws"]:
    """The same inside `by_shard`, for mass that is dealt out. Rows are counted across devices.

    It finds the device, then a block of rows, then the row, since a long running total is slow.
    """
    if isinstance(mass, np.ndarray):
        return locate(running_total(mass), fractions)
    blocks = jnp.pad(mass, (0, -len(mass) % _BLOCK)).reshape(-1, _BLOCK)
    totals = matmul(blocks, jnp.ones(_BLOCK, mass.dtype))
    device = 0
    if shards.axes:
        device, fractions = _narrow(shards.stack(totals.sum()), fractions)
    block, fractions = _narrow(totals, fractions)
    row = jax.vmap(locate)(jax.vmap(running_total)(blocks[block]), fractions)
    return shards.sum(jnp.where(device == shards.own, device * len(mass) + block * _BLOCK + row, 0))


def _narrow(mass: Float[Array, " n"], fractions: Array) -> tuple[Array, Array]:
    """The entries in which the fractions fall, and how far into each."""
    running = running_total(mass)
    index = locate(running, fractions)
    return index, jnp.maximum(1 - (running[index] - fractions * running[-1]) / mass[index], 0)


def _unsigned(number: Any) -> Any:
    """With an axis, since NumPy warns when scalars overflow."""
    if isinstance(number, int):
        number %= 2**32
    return array_module(number).atleast_1d(number).astype(np.uint32)
