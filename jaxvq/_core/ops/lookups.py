"""How a scan of packed records scores them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Lookups(NamedTuple):
    """A record is a row of little-endian bit fields, and in its last four bytes a float32.

    Field f with the value v names the entry `table[query, starts[f] + v]`. The entries of the
    first `n_scaled` fields are added up, and multiplied by that of the next field, if there are
    any. The other fields' entries and `base` are added. Last, the record's float is added too, or
    with `multiplies` is a factor.
    """

    widths: Int[np.ndarray, " fields"]  # in bits, at most 16
    starts: Int[np.ndarray, " fields"]
    n_scaled: int
    table: Float[np.ndarray, "queries entries"]
    base: Float[np.ndarray, " queries"]
    multiplies: bool
