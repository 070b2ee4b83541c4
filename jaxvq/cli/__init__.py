"""The `jaxvq` command. Commands import their work when run, so that `--help` is instant."""

import sys

from .app import app
from .cache import keep_compiled_programs
from .terminal import warnings_as_notes


def main() -> None:
    """Run the command; bad input exits with status 2 and one message."""
    keep_compiled_programs()
    try:
        with warnings_as_notes():
            app(prog_name="jaxvq")
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}." if named else error  # pyright: ignore
        print(f"jaxvq: error: {message}", file=sys.stderr)
        sys.exit(2)
