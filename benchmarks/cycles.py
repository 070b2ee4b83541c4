"""The search for mean flows that do not settle, at the size that docs/findings.md reports."""

import collections

from jaxvq.report.papers import cycle_search

ROUNDS = 6

if __name__ == "__main__":
    counts = collections.Counter(trial[:3] for trial in cycle_search.search(ROUNDS))
    print("Each cell has the flows that cycle, and in brackets any others that still move.")
    print(f"There are {counts.total():,} flows in all.\n")
    print("| Rule |", " | ".join(cycle_search.DENSITIES), "|")
    for family in cycle_search.FAMILIES:
        found = [
            (counts[family, density, "cycles"], counts[family, density, "still moving"])
            for density in cycle_search.DENSITIES
        ]
        print(f"| {family} |", " | ".join(f"{a} ({b})" if b else str(a) for a, b in found), "|")
