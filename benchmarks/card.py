"""JAX's default device, and running on it with a chosen search backend."""

import contextlib
import os
import pkgutil
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

import jaxvq

from .parts import Turn

# Nominal TFLOP/s for dense 16-bit products that are summed in float32.
_PEAKS = {
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H200": 989,
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA A100-SXM4-80GB": 312,
    "NVIDIA A100 80GB PCIe": 312,
}


class Card(NamedTuple):
    platform: str
    kind: str
    is_hopper: bool = False
    memory: int = 0  # the bytes that JAX may take, if it says

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def peak(self) -> float | None:
        """In operations a second."""
        return 1e12 * _PEAKS[self.kind] if self.kind in _PEAKS else None


def find() -> Iterator[Card]:
    device = jax.devices()[0]
    is_hopper = str(getattr(device, "compute_capability", "")).startswith("9.")
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    yield Card(device.platform, device.device_kind, is_hopper, memory)


def on_backend(card: Card, backend: str, function: str, *arguments: Any) -> Iterator[Any]:
    """What a generator yields on "xla", "hopper" or "default". A CPU runs a GPU's programs."""
    if jax.default_backend() != card.platform:
        raise RuntimeError(f"Expected to run on a {card.platform}, got {jax.default_backend()}.")
    os.environ["JAXVQ_KERNEL"] = {"hopper": "hopper", "xla": "0", "default": ""}[backend]
    with jaxvq.compiling_for("gpu") if card.is_cpu else contextlib.nullcontext():
        if backend not in ("default", found := jaxvq.search_backend()):
            raise RuntimeError(f"Expected the search backend {backend}, got {found}.")
        for result in pkgutil.resolve_name(function)(*arguments):
            is_turn = isinstance(result, Turn)
            yield result if is_turn else result._replace(case=f"{result.case}, {backend}")
