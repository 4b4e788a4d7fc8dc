"""Times the reading of tables, and measures its memory.

    python benchmarks/ingest.py [--megabytes 50 500] [--ids] [FILE.csv.gz ...]

Each size is a generated CSV, ingested in a fresh process. Each FILE is also read by pandas.
"""

import argparse
import io
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from optserve.data import ingest, load

ROWS_AT_A_TIME = 20_000


def write_table(path: Path, size: int, with_ids: bool) -> None:
    """Amounts, counts with gaps, and categories of 4 to 50,000 levels, after a number or a text id."""
    rng = np.random.default_rng(0)
    blocks = [_rows(rng) for _ in range(5)]
    with path.open("w") as file:
        file.write("id,a,b,c,d,count,age,area,brand,shop,y\n")
        row = 0
        while file.tell() < size:
            block = blocks[row // ROWS_AT_A_TIME % len(blocks)]
            prefix = "policy-" if with_ids else ""
            file.write("".join([f"{prefix}{at},{line}" for at, line in enumerate(block, row)]))
            row += len(block)


def _rows(rng: np.random.Generator) -> list[str]:
    highest = 20, 90, 4, 40, 50_000, 2
    values = np.hstack(
        [rng.normal(size=(ROWS_AT_A_TIME, 4)), rng.integers(highest, size=(ROWS_AT_A_TIME, 6))]
    )
    np.savetxt(text := io.StringIO(), values, "%.17g,%.6f,%.4f,%.2f,%d,%d,area %d,B%d,shop-%d,%d")
    return text.getvalue().replace(",19,", ",,").splitlines(keepends=True)


def measure(path: Path) -> tuple[int, float, float, float]:
    """The rows, the seconds and processor seconds, and this process's peak memory in MB."""
    path.with_name("small").write_text("x,c\n1.5,a\n")
    load(path.with_name("small"))  # Loads the kernels.
    with TemporaryDirectory(dir=path.parent) as folder:
        start, used = time.perf_counter(), time.process_time()
        rows = ingest(path, Path(folder)).rows
        seconds, used = time.perf_counter() - start, time.process_time() - used
    return rows, seconds, used, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def best_milliseconds(read: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        read()
        return 1e3 * (time.perf_counter() - start)

    return min(once() for _ in range(5))


def compare(path: Path) -> None:
    import pandas as pd

    reading = load(path).description.reading
    options = {"sep": reading["separator"], "header": 0 if reading["header"] else None}
    ours = best_milliseconds(lambda: load(path))
    theirs = best_milliseconds(lambda: pd.read_csv(path, skiprows=reading["skip_lines"], **options))
    print(f"{path.name}: {ours:.1f} ms, pandas {theirs:.1f} ms, {theirs / ours:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--megabytes", nargs="*", type=int, default=[50, 500])
    parser.add_argument("--ids", action="store_true", help="make the id column text")
    arguments = parser.parse_args()
    for megabytes in arguments.megabytes:
        with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            write_table(path := Path(scratch, "table.csv"), megabytes * 10**6, arguments.ids)
            rows, seconds, used, peak = pool.submit(measure, path).result()
        print(
            f"{megabytes:,} MB, {rows:,} rows: {seconds:.2f} s, {1e9 * seconds / rows:.0f} ns a row "
            f"({1e9 * used / rows:.0f} of processor time), peak memory {peak:.0f} MB"
        )
    for path in arguments.files:
        compare(path)


if __name__ == "__main__":
    main()
