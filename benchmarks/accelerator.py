"""Check results against float64 and run the speed benchmarks, on whatever device JAX finds.

Exits with status 1 if a result is wrong. A missed speed target only shows in the table.
"""

import argparse
import sys
from pathlib import Path

from . import accuracy, datasets, kmeans_speed, soft_speed, som
from .harness import table

_SHAPES = [("8x8 patches", lambda: datasets.patches(65_536), (64, 512))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("accelerator.md"))
    output = parser.parse_args().output
    checks = list(accuracy.rows())
    speeds = [*soft_speed.rows(), som.online_row(10_000), som.batch_row()]
    for case in kmeans_speed.cases(_SHAPES):
        speeds += [kmeans_speed.kmeans_row(*case), kmeans_speed.nearest_row(*case)]
    text = table([*checks, *speeds])
    print(text)
    output.write_text(text + "\n", encoding="utf-8")
    sys.exit(not all(row.met for row in checks))


if __name__ == "__main__":
    main()
