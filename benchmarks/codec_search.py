"""`Codec` beside the quickest exhaustive searches of compressed embeddings.

python -m benchmarks.codec_search 1 2 4    at so many bits a feature
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import jaxvq

from . import datasets
from .codec import clock
from .harness import duration, machine, markdown, race

ROWS, TRAINING, QUERIES, SINGLES = 500_000, 20_000, 500, 30
RECALL = 0.995  # which a peer's reranking must reach, with the fewest of these candidates
CANDIDATES = 12, 16, 20, 30, 40, 50, 70, 100, 150, 200, 300, 500, 1000, 2000

Search = Callable[[np.ndarray], np.ndarray]


class Method(NamedTuple):
    code_bytes: int
    index_bytes: float
    encoding: float
    plain: Search
    reranked: Search


def recall(found: np.ndarray, true: np.ndarray) -> float:
    return np.sum(found[:, :, None] == true[:, None]) / true.size


def ours(x: np.ndarray, rate: int) -> Method:
    codec = jaxvq.Codec(rate * x.shape[1], metric="cosine", random_state=0).fit(x[:TRAINING])
    index, encoding = clock(lambda: codec.index(codec.encode(x)))
    searches = (lambda q, rows=rows: index.search(q, rerank=rows)[0] for rows in (None, x))
    return Method(codec.bits // 8, index.nbytes / len(x), encoding, *searches)


def peers(x: np.ndarray, queries: np.ndarray, true: np.ndarray, rate: int, with_turbovec: bool):
    import faiss

    def method(index, code_bytes: int, saved: Callable) -> Method:
        _, encoding = clock(lambda: (index.add(x), index.search(x[:1], 1)))

        def reranked(q: np.ndarray, count: int) -> np.ndarray:
            found = np.ascontiguousarray(index.search(q, count)[1], np.int64)
            products = np.empty(found.shape, np.float32)
            arrays = map(faiss.swig_ptr, (products, q, x, found))
            faiss.fvec_inner_products_by_idx(*arrays, x.shape[1], *found.shape)
            return np.take_along_axis(found, np.argsort(-products)[:, :10], 1)

        enough = (n for n in CANDIDATES if recall(reranked(queries, n), true) >= RECALL)
        search = functools.partial(reranked, count=next(enough, CANDIDATES[-1]))
        index_bytes = len(saved(index)) / len(x)
        return Method(code_bytes, index_bytes, encoding, lambda q: index.search(q, 10)[1], search)

    d = x.shape[1]
    for factory in f"PQ{rate * d // 4}x4fs", "RaBitQfs" + str(rate) * (rate > 1):
        index = faiss.index_factory(d, factory)
        index.train(x[:TRAINING])
        yield f"faiss `{factory}`", method(index, index.code_size, faiss.serialize_index)
    if with_turbovec and rate > 1:  # it starts at two bits
        import turbovec

        index = turbovec.TurboQuantIndex(d, rate)
        index.calibrate(x[:TRAINING])
        yield "turbovec", method(index, rate * d // 8 + 4, type(index).to_bytes)


def lines(rates: tuple[int, ...], with_turbovec: bool = True) -> Iterator[dict[str, str]]:
    x, queries = np.split(datasets.passage_embeddings(ROWS + 1000), [ROWS])
    queries = queries[:QUERIES]
    true = jaxvq.nearest(queries, x, k=10, metric="dot")[0]
    for rate in rates:
        methods = {"`Codec`": ours(x, rate)} | dict(peers(x, queries, true, rate, with_turbovec))
        cells = {
            name: {
                "Bits": str(rate),
                "Method": name,
                "Bytes: codes, index": f"{method.code_bytes}, {method.index_bytes:.0f}",
                "Rows added a second": f"{float(f'{ROWS / method.encoding:.3g}'):,.0f}",
            }
            for name, method in methods.items()
        }
        for kind, prefix in ("plain", ""), ("reranked", "Reranked: "):
            searches = {name: getattr(method, kind) for name, method in methods.items()}
            one = race(
                {}, **{k: functools.partial(_singly, s, queries) for k, s in searches.items()}
            )
            many = race({}, **{k: functools.partial(s, queries) for k, s in searches.items()})
            for name, line in cells.items():
                line[f"{prefix}recall".capitalize()] = f"{recall(many[name].result, true):.3f}"
                line[f"{prefix}one query".capitalize()] = duration(one[name].seconds / SINGLES)
                line[f"{prefix}in a batch".capitalize()] = duration(many[name].seconds / QUERIES)
        yield from cells.values()


def _singly(search: Search, queries: np.ndarray) -> None:
    for query in queries[:SINGLES]:
        search(query[None])


if __name__ == "__main__":
    found = markdown(list(lines(tuple(map(int, sys.argv[1:])) or (2,))))
    print(machine(), found, sep="\n\n")
