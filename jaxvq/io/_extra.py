"""The libraries for Excel and Parquet come with the `formats` extra."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def formats_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(
            f"reading this format needs {error.name}. Run: pip install pyarrow python-calamine"
        ) from error
