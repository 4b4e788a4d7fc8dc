"""Prints how processor time and peak memory grow at ten times the size, and marks what grows too fast.

    python -m benchmarks.growth [methods|readers|features|routes ...] [--only WORD]

Memory is what Python, NumPy and Numba allocate during the call, and so leaves out the input, maps of files
and Arrow's buffers. Neither figure needs a quiet machine. The exit code is 1 if anything is marked.
"""

import argparse
import sys
from importlib import import_module

from benchmarks.growth.measure import HEADING, report

PARTS = "methods", "readers", "features", "routes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--only", default="", help="the cases whose titles have this")
    given = parser.parse_args()
    passed = []
    for part in given.parts:
        print(f"\n{part:52}{HEADING}")
        cases = import_module(f"benchmarks.growth.{part}").cases()
        passed += [report(case) for case in cases if given.only in case.title]
    print(f"\n{passed.count(False)} of {len(passed)} grow faster than they need to")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
