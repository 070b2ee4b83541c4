"""Other libraries' calls, each in its fastest ordinary form, with any index built beforehand."""

import functools
from typing import Any

import numpy as np

from .case import Run, Setup


def flat_search(x: np.ndarray, codes: np.ndarray, k: int = 1, metric: str = "euclidean") -> Run:
    import faiss

    def prepared(rows: np.ndarray) -> np.ndarray:
        if metric == "cosine":
            faiss.normalize_L2(rows := rows.copy())
        return rows

    index = (faiss.IndexFlatL2 if metric == "euclidean" else faiss.IndexFlatIP)(x.shape[1])
    index.add(prepared(np.asarray(codes, np.float32)))
    return lambda: index.search(prepared(x), k)[::-1]


def faiss_kmeans(n_codes: int, iterations: int) -> Setup:
    def setup(x: np.ndarray) -> Run:
        import faiss

        def run() -> np.ndarray:
            limits = {"max_points_per_centroid": len(x), "min_points_per_centroid": 1}
            model = faiss.Kmeans(x.shape[1], n_codes, niter=iterations, **limits)
            model.train(x)
            return model.centroids

        return run

    return setup


def super_kmeans(n_codes: int, **settings: Any) -> Setup:
    def setup(x: np.ndarray) -> Run:
        from superkmeans import SuperKMeans

        return lambda: SuperKMeans(n_codes, x.shape[1], **settings).train(x)

    return setup


def minisom(rows: int, columns: int, passes: int) -> Setup:
    def setup(x: np.ndarray) -> Run:
        from minisom import MiniSom

        def run() -> np.ndarray:
            decay = {"sigma": max(rows, columns) / 4, "sigma_decay_function": "linear_decay_to_one"}
            som = MiniSom(rows, columns, x.shape[1], random_seed=0, **decay)
            som.pca_weights_init(x)
            som.train(x, passes * len(x), random_order=True)
            return som.get_weights().reshape(rows * columns, -1)

        return run

    return setup


class FaissCodec:
    """A faiss index with the methods of `Codec`. faiss keeps to seeds of its own."""

    def __init__(self, description: str, random_state: int) -> None:
        import faiss

        self._new = lambda features: faiss.index_factory(features, description)

    def fit(self, x: np.ndarray) -> "FaissCodec":
        self.index = self._new(x.shape[1])
        self.index.train(x)
        self.encode, self.decode = self.index.sa_encode, self.index.sa_decode
        return self


def torch_layer(kind: str, **settings: Any) -> Setup:
    """A layer of vector-quantize-pytorch, in inference."""

    def setup(x: np.ndarray) -> Run:
        import torch
        import vector_quantize_pytorch

        layer = getattr(vector_quantize_pytorch, kind)(dim=x.shape[1], **settings).eval()
        return functools.partial(torch.inference_mode()(layer), torch.from_numpy(x)[None])

    return setup
