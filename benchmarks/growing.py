"""Growing Neural Gas beside minigng, with the same data, settings and number of steps."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxvq import hard, metrics

from . import datasets
from .harness import Row, optional, race, speed_row, table

STEPS = 30_000
KEY = jax.random.key(0)


def gas_row(name: str, x: np.ndarray, max_codes: int) -> Row:
    """Both libraries default to the settings of Fritzke's paper."""
    minigng, epochs = optional("minigng"), STEPS // len(x)
    steps = epochs * len(x)

    def ours() -> np.ndarray:
        return hard.grow(hard.GasGrowth(), x, max_codes, steps=steps, key=KEY).prototypes

    def peer() -> np.ndarray:
        np.random.seed(0)
        gas = minigng.MiniGNG(n_epochs=epochs, max_units=max_codes)
        gas.fit(x)
        return np.array([unit.prototype for unit in gas.units])

    timings = race(jaxvq=ours, minigng=minigng and peer)
    errors = (f"{metrics.quantization_error(x, t.result):.4g}" for t in timings.values())
    return speed_row(
        f"Growing Neural Gas step, {name}, {max_codes} codes",
        timings["jaxvq"],
        timings.get("minigng"),
        at_least=10,
        per=steps,
        quality="quantisation error " + " against ".join(errors),
    )


def rows() -> Iterator[Row]:
    yield gas_row("pixels", datasets.pixels(5000), 100)
    yield gas_row("digits", datasets.digits(), 100)


if __name__ == "__main__":
    print(table(rows()))
