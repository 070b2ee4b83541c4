"""Products of sparse rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def sparse_product(
    values: Float[Array, " entries"],
    columns: Int[Array, " entries"],
    starts: Int[Array, " rows"],
    stops: Int[Array, " rows"],
    table: Float[Array, "d codes"],
) -> Float[Array, "rows codes"]:
    """The rows times `table`, adding one entry of every row at a time."""

    def add(place: Array, total: Array) -> Array:
        entries = starts + place
        terms = values[entries, None] * table[columns[entries]]
        return total + jnp.where((entries < stops)[:, None], terms, 0)

    zeros = jnp.zeros((len(starts), table.shape[1]), table.dtype)
    return jax.lax.fori_loop(0, jnp.max(stops - starts), add, zeros)
