"""k-means on TF-IDF, beside scikit-learn. It needs Debian's `dict-gcide`."""

import tempfile
from collections.abc import Iterator

import numpy as np
import scipy.sparse
from sklearn import cluster
from sklearn.feature_extraction.text import TfidfVectorizer

import jaxvq

from . import datasets
from .harness import Row, race, speed_row, table
from .scale import in_new_process

CODES, SEEDS = 50, range(3)
_FIT = """
import re, sys, jaxvq, scipy.sparse
jaxvq.KMeans(50, random_state=0).fit(scipy.sparse.load_npz(sys.argv[1]))
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""


def fit_row(case: str, x: scipy.sparse.csr_matrix, **settings: object) -> Row:
    def fit(kind: type) -> float:
        return np.mean([kind(CODES, random_state=s, **settings).fit(x).inertia_ for s in SEEDS])

    times = race(ours=lambda: fit(jaxvq.KMeans), peer=lambda: fit(cluster.KMeans))
    quality = f"inertia {times['ours'].result / times['peer'].result:.4f} of the peer's"
    return speed_row(case, times["ours"], times["peer"], 1, per=len(SEEDS), quality=quality)


def tf_idf() -> scipy.sparse.csr_matrix:
    return TfidfVectorizer(max_features=20_000).fit_transform(datasets.definitions(50_000))


def passes_row(x: scipy.sparse.csr_matrix) -> Row:
    case = f"25 passes on sparse TF-IDF, {x.shape[0]:,} x {x.shape[1]:,}, {CODES} codes"
    return fit_row(case, x, init=x[:CODES].toarray(), max_iter=25, tol=0)._replace(first_call="")


def rows() -> Iterator[Row]:
    x = tf_idf()
    yield fit_row(f"default KMeans({CODES}), {x.shape}, {x.nnz:,} values", x)
    yield passes_row(x)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        scipy.sparse.save_npz(file.name, x)
        (peak,) = in_new_process(_FIT, file.name)
    yield Row("the process's peak memory", f"{peak / 1e9:.2f} GB", target="< 1 GB", met=peak < 1e9)


if __name__ == "__main__":
    print(table(rows()))
