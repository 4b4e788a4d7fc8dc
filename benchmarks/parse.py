"""Races optserve's LIBSVM reader against scikit-learn's load_svmlight_file.

    python -m benchmarks.parse FOLDER

Each LIBSVM file in FOLDER, and a generated one of 17-digit floats, is read as plain text and, if it is
compressed, as it is. Our time runs from the file to the matrix, and includes writing the stored dataset.
scikit-learn reads through Python's own decompressors, whose time alone is given as `codec`.
"""

import argparse
import bz2
import gzip
import lzma
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.datasets import load_svmlight_file  # type: ignore[import-untyped]

from optserve import data, threads
from optserve.data import formats
from optserve.data.source import Source
from optserve.errors import InputError

OPENERS: dict[str | None, Callable[..., Any]] = {
    None: open,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
}
# In a smaller file, the time is all opening and closing.
SMALLEST_BYTES = 2**20


def best_time(task: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The best of `repeats` runs, or of as many as fit in half a second, since short runs are noisy."""
    times: list[float] = []
    while len(times) < repeats or sum(times) < 0.5:
        result = None  # Freeing the last result is no part of the next read.
        start = time.perf_counter()
        result = task()
        times.append(time.perf_counter() - start)
    return min(times), result


def libsvm_files(folder: Path, scratch: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file worth timing, and its compression."""
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        try:
            with closing(Source(path, scratch, data.ReadOptions(), data.Limits(), {})) as source:
                worth_timing = len(source.head) >= SMALLEST_BYTES and source.compression in OPENERS
                if worth_timing and formats.detect(source, path.name, None) == "libsvm":
                    yield path, source.compression
        except InputError:
            continue


def write_long_floats(path: Path, rows: int = 40_000, columns: int = 200, filled: int = 40) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for _ in range(rows):
            indices = np.sort(rng.choice(columns, filled, replace=False)) + 1
            pairs = zip(indices, rng.standard_normal(filled), strict=True)
            print(f"{rng.standard_normal():.17g}", *(f"{i}:{value:.17g}" for i, value in pairs), file=file)


def with_scikit_learn(path: Path, compression: str | None) -> Any:
    with OPENERS[compression](path, "rb") as file:
        return load_svmlight_file(file)


def decompress(path: Path, compression: str | None) -> None:
    with OPENERS[compression](path, "rb") as file:
        while file.read(2**20):
            pass


def race(name: str, path: Path, compression: str | None, repeats: int) -> None:
    data.read(path)  # Compiles the kernels, or loads them.
    ours, design = best_time(partial(data.read, path), repeats)
    theirs, (X, y) = best_time(partial(with_scikit_learn, path, compression), repeats)
    if (csr_array(design.X) - csr_array(X)).count_nonzero() or not np.array_equal(design.y, y):
        raise SystemExit(f"the two readers disagree on {path}")
    codec = (
        f"{1e3 * best_time(partial(decompress, path, compression), repeats)[0]:.1f}" if compression else ""
    )
    print(
        f"| {name} | {compression or 'none'} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {codec} "
        f"| {theirs / ours:.1f}x |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5, help="report the best of at least this many reads")
    parser.add_argument("--threads", type=int, default=threads.CORES, help="threads for optserve's parser")
    arguments = parser.parse_args()

    print("| File | Compression | optserve, ms | scikit-learn, ms | Codec, ms | Speed-up |")
    print("|---|---|---|---|---|---|")
    with TemporaryDirectory() as scratch, threads.limit(arguments.threads):
        plain = Path(scratch) / "plain"
        for path, compression in libsvm_files(arguments.folder, Path(scratch)):
            with OPENERS[compression](path, "rb") as packed, plain.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            race(path.name, plain, None, arguments.repeats)
            if compression:
                race(path.name, path, compression, arguments.repeats)
        write_long_floats(plain)
        race("17-digit floats", plain, None, arguments.repeats)


if __name__ == "__main__":
    main()
