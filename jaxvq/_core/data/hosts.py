"""What the processes of `jax.distributed` tell each other. With one host, none of it costs."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from ..ops import AnyArray, on_host, to_host
from .dataset import Dataset
from .fingerprint import fingerprint

_PATIENCE = 300  # seconds, as for `jax.distributed.initialize`


def from_every_host(tree: PyTree) -> Any:
    """Each host's arrays, stacked along a new first axis."""
    return _sent(multihost_utils.process_allgather, tree)


def from_first_host(tree: PyTree) -> Any:
    """The first host's arrays, in NumPy. Hosts that each computed them might differ."""
    if jax.process_count() == 1:
        return to_host(tree)
    return _sent(multihost_utils.broadcast_one_to_all, tree)


def agreed_start(
    dataset: Dataset, compute: Callable[[], AnyArray], shape: tuple[int, ...], dtype: Any
) -> Any:
    """A start that one host computes and sends to the others, in NumPy unless traced."""
    if dataset.is_traced:
        return compute().astype(dtype)
    check_hosts_agree(lambda: (dataset.signature, shape))
    takes_part = jax.process_index() == 0 or dataset.in_jax  # its rows may span the hosts
    with dataset.computing():
        start = to_host(compute()) if takes_part else np.zeros(shape)
    return from_first_host(start.astype(dtype))


def check_hosts_agree(identity: Callable[[], Any]) -> None:
    if jax.process_count() > 1 and np.ptp(_meet(fingerprint(identity())), axis=0).any():
        raise ValueError(
            "The hosts were given different rows, settings or seeds. Every host must make the same "
            "call on the same rows, with any checkpoint where all can read it."
        )


def _meet(digest: np.ndarray) -> np.ndarray:
    """Every host's digest. A collective cannot time out, so a thread of its own waits for it."""
    seconds, answer = float(os.environ.get("JAXVQ_HOST_TIMEOUT", _PATIENCE)), Future()

    def ask() -> None:
        try:
            answer.set_result(from_every_host(digest))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    if not wait([answer], seconds).done:
        raise TimeoutError(
            f"Host {jax.process_index()} has waited {seconds:g} s for the others to make the same "
            "call, and cannot go on. Every host must make it. If they are only slow, set "
            "JAXVQ_HOST_TIMEOUT to more seconds."
        )
    return answer.result()


def _sent(send: Callable[[Any], Any], tree: PyTree) -> Any:
    """Arrays travel as bytes, since the devices that carry them may lack float64."""

    def restored(got: Any, like: np.ndarray) -> np.ndarray:
        return np.array(got, np.uint8).view(like.dtype).reshape(got.shape[:-1] + like.shape)

    arrays = jax.tree.map(np.asarray, to_host(tree))
    with on_host(wide=False):
        received = send(jax.tree.map(lambda a: np.ravel(a).view(np.uint8), arrays))
    return jax.tree.map(restored, received, arrays)
