"""Maps beside MiniSom and fastersom, for speed and for quality."""

import itertools
from collections.abc import Iterator

import jax
import numpy as np
from scipy.spatial.distance import cdist

import jaxvq
from jaxvq import graphs, hard, metrics

from . import datasets
from .harness import Row, bare_product, optional, race, speed_row, table


def errors(x: np.ndarray, codes: np.ndarray, graph: graphs.Graph) -> tuple[float, float]:
    """Both sides are measured by the same code."""
    codes = np.reshape(codes, (len(graph), -1))
    return metrics.quantization_error(x, codes), metrics.topographic_error(x, codes, graph)


def compare(ours: tuple[float, float], peer: tuple[float, float] | None) -> str:
    text = "quantisation {:.4g}, topographic {:.3f}".format(*ours)
    return text + (" (peer {:.4g}, {:.3f})".format(*peer) if peer else "")


def online_row(steps: int = 40_000) -> Row:
    x, graph, minisom = datasets.digits(), graphs.rectangular(20, 20), optional("minisom")
    start, rule = hard.principal_plane(x, graph), hard.KohonenRule(graph, 5, "gaussian", "geometry")

    def ours() -> np.ndarray:
        """On MiniSom's own schedules."""
        rate, width = (lambda t, first=first: first / (1 + 2 * t / steps) for first in (0.5, 5))
        key = jax.random.key(0)
        return hard.train_online(
            rule, start, x, rate, steps=steps, key=key, schedules={"width": width}
        )

    def theirs() -> np.ndarray:
        som = minisom.MiniSom(20, 20, 64, sigma=5, learning_rate=0.5, random_seed=0)
        som.get_weights()[...] = start.reshape(20, 20, 64)
        som.train(x, steps, random_order=True)
        return som.get_weights()

    times = race(ours=ours, peer=minisom and theirs)
    peer = times.get("peer")
    quality = compare(
        errors(x, times["ours"].result, graph), peer and errors(x, peer.result, graph)
    )
    case = "online map step, 20x20, 64 features, MiniSom"
    return speed_row(case, times["ours"], peer, 15, steps, quality=quality)


def batch_row() -> Row:
    x, graph, fastersom = (
        datasets.patches(131_072),
        graphs.rectangular(30, 30),
        optional("fastersom"),
    )
    start = np.float32(hard.principal_plane(x, graph))

    def theirs() -> np.ndarray:
        device = "cpu" if jax.default_backend() == "cpu" else None
        return (
            fastersom.SOM(30, 30, 10, init=start.reshape(30, 30, -1), device=device).fit(x).weights_
        )

    times = race(
        ours=lambda: jaxvq.SOM((30, 30), lattice="rect", n_epochs=10).fit(x).codebook_,
        peer=fastersom and theirs,
        floor=bare_product(x, start),
    )
    peer, floor = times.get("peer"), times["floor"]._replace(seconds=10 * times["floor"].seconds)
    ours, other = errors(x, times["ours"].result, graph), peer and errors(x, peer.result, graph)
    case = "batch map, 131,072 x 64, 30x30, 10 epochs, fastersom"
    row = speed_row(case, times["ours"], peer, 2.5, floor=floor, quality=compare(ours, other))
    return row._replace(met=row.met and bool(np.less_equal(ours, other).all()))


def tuned_minisom(
    x: np.ndarray, shape: tuple[int, int], lattice: str, seed: int
) -> tuple[float, float]:
    """The errors after a PCA start, a wide radius that decays to 1, and 500 steps per unit."""
    som = optional("minisom").MiniSom(
        *shape[::-1],
        x.shape[1],
        sigma=max(shape) / 2,
        learning_rate=0.5,
        topology={"hex": "hexagonal", "rect": "rectangular"}[lattice],
        decay_function="linear_decay_to_zero",
        sigma_decay_function="linear_decay_to_one",
        random_seed=seed,
    )
    som.pca_weights_init(x)
    som.train(x, 500 * shape[0] * shape[1], random_order=True)
    places = np.column_stack([axis.ravel() for axis in som.get_euclidean_coordinates()])
    return errors(x, som.get_weights(), graphs.from_edges(np.argwhere(cdist(places, places) < 1.2)))


def quality_rows() -> Iterator[Row]:
    data = {"digits": datasets.digits(), "penguins": datasets.penguins()}
    for (name, x), lattice in itertools.product(data.items(), ("hex", "rect")):
        if x is not None and optional("minisom"):
            som = jaxvq.SOM(lattice=lattice).fit(x)
            ours = errors(x, som.codebook_, som.graph_)
            peer = np.mean(
                [tuned_minisom(x, som.shape_, lattice, seed) for seed in range(3)], axis=0
            )
            yield Row(
                f"default map, {name}, {lattice} {som.shape_[0]}x{som.shape_[1]}, tuned MiniSom",
                quality=compare(ours, tuple(peer)),
                target="≤ peer, ≤ peer + 0.02",
                met=bool(ours[0] <= peer[0] and ours[1] <= peer[1] + 0.02),
            )


def rows() -> Iterator[Row]:
    yield online_row()
    yield batch_row()
    yield from quality_rows()


if __name__ == "__main__":
    print(table(rows()))
