"""Check results against float64 and run the speed benchmarks, on whatever device JAX finds.

Exits with status 1 if a result is wrong. A missed speed target only shows in the table.
"""

import argparse
import sys
from pathlib import Path

from . import accuracy, soft_speed
from .harness import table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("accelerator.md"))
    output = parser.parse_args().output
    checks = list(accuracy.rows())
    text = table([*checks, *soft_speed.rows()])
    print(text)
    output.write_text(text + "\n", encoding="utf-8")
    sys.exit(not all(row.met for row in checks))


if __name__ == "__main__":
    main()
