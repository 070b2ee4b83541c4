"""The quantisers as Flax modules: thin shells over `jaxvq.nn.pure`."""

from typing import TYPE_CHECKING

try:
    import flax  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"jaxvq.nn.flax needs {error.name}. Run: pip install flax 'jax<0.12.2'", name=error.name
    ) from error

from .linen import LinenQuantizer

if TYPE_CHECKING:
    from .nnx import Quantizer

__all__ = ["LinenQuantizer", "Quantizer"]


def __getattr__(name: str) -> type:
    """NNX is loaded on demand, since it may fail with a JAX that linen still works with."""
    if name != "Quantizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .nnx import Quantizer

    return Quantizer


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
