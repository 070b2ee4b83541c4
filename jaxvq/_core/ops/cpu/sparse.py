"""The call of sparse.h."""

import numpy as np
from jaxtyping import Array, Float, Int

from .calls import kernel, result


def sparse_product(
    values: Float[Array, " entries"],
    columns: Int[Array, " entries"],
    starts: Int[Array, " rows"],
    stops: Int[Array, " rows"],
    table: Float[Array, "d codes"],
) -> Float[Array, "rows codes"]:
    products = result((len(starts), table.shape[1]), np.float64, starts, table)
    return kernel("sparse", products)(values, columns, starts, stops, table)
