"""Real data that ships with scikit-learn, so that benchmarks run offline."""

import numpy as np
from sklearn.datasets import load_digits, load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d


def digits() -> np.ndarray:
    return load_digits().data.astype(np.float32)


def pixels(rows: int) -> np.ndarray:
    colours = load_sample_image("china.jpg").reshape(-1, 3)
    return np.random.default_rng(0).choice(colours, rows, replace=False).astype(np.float32)


def patches(rows: int, side: int = 8) -> np.ndarray:
    grey = load_sample_image("china.jpg").mean(axis=2, dtype=np.float32) / 255
    return extract_patches_2d(grey, (side, side), max_patches=rows, random_state=0).reshape(
        rows, -1
    )
