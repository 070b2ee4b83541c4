"""Time every public call, first and warm, beside its best peer or a stated floor."""

import argparse
import statistics
import sys
import traceback
from collections.abc import Iterable

from ..harness import Row, table
from . import codec, estimators, functions, kmeans, processes
from .case import Case, Result

CASES = [case for part in (kmeans, estimators, codec, functions, processes) for case in part.CASES]
COLUMNS = "case", "jaxvq", "peer", "floor", "ratio", "target", "met", "first_call", "compile"


def print_line(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_row(row: Row) -> None:
    cells = row._asdict() | {"met": {True: "yes", False: "NO", None: ""}[row.met]}
    print_line([*(cells[column] for column in COLUMNS), row.quality])


def print_summary(results: list[tuple[Case, Result]]) -> None:
    print(f"\nTargets missed: {sum(result.row.met is False for _, result in results)}")
    rivalled = [(result.ratio, case) for case, result in results if result.ratio]
    for size in "tiny", "middling or large":
        if ratios := [(ratio, case.name) for ratio, case in rivalled if case.size in size]:
            print("Worst ratio to an outside peer, {}: {:.3g}x ({})".format(size, *min(ratios)))
    if counted := [ratio for ratio, case in rivalled if case.size != "tiny"]:
        mean = statistics.geometric_mean(counted)
        print(f"Geometric mean of {len(counted)} middling and large cases: {mean:.3g}x")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names hold any of these")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--smoke", action="store_true", help="small inputs and one repeat")
    options = parser.parse_args()
    words = [word.lower() for word in options.words] or [""]
    for word in words:
        if not any(word in case.name.lower() for case in CASES):
            parser.error(f"No case has {word!r} in its name. --list shows the names.")
    chosen = [case for case in CASES if any(word in case.name.lower() for word in words)]
    if options.list:
        print(*(case.name for case in chosen), sep="\n")
        return
    print(table([Row("case")]).splitlines()[0], end="\n\n")
    print_line([*(column.replace("_", " ") for column in COLUMNS), "quality"])
    print("|---" * (len(COLUMNS) + 1) + "|")
    results = []
    for case in chosen:
        try:
            result = case.measure(options.smoke)
        except Exception:
            traceback.print_exc()
            print_row(Row(case.name, "FAILED"))
        else:
            print_row(result.row._replace(case=case.name))
            results.append((case, result))
    print_summary(results)
    if failed := len(chosen) - len(results):
        sys.exit(f"{failed} of {len(chosen)} cases failed, and the summary leaves them out.")


if __name__ == "__main__":
    main()
