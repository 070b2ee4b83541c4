"""The quantisers as Flax modules: thin shells over `jaxvq.nn.pure`."""

try:
    import flax  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"jaxvq.nn.flax needs {error.name}. Run: pip install flax", name=error.name
    ) from error

from .linen import LinenQuantizer
from .nnx import Quantizer

__all__ = ["LinenQuantizer", "Quantizer"]
