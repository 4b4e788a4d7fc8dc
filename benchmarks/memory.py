"""Measures a dense solve's peak resident memory beyond what the process held before it. Linux only.

python -m benchmarks.memory
"""

import ctypes
import re
from pathlib import Path

import numpy as np

import optserve
from benchmarks.datasets import ill_conditioned


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    print("| Rows x columns | Type and order | Data, MB | Peak over the data |\n|---|---|---|---|")
    for rows, columns, dtype, order in [
        (500_000, 100, "float64", "C"),
        (500_000, 100, "float64", "F"),
        (500_000, 100, "float32", "C"),
        (2_000_000, 20, "float64", "C"),
        (4_000_000, 10, "float64", "C"),
        (20_000, 1000, "float64", "C"),
    ]:
        X, y = ill_conditioned(rows, columns, condition=1e4)
        X = np.asarray(X, dtype, order=order)
        optserve.solve(X, y, loss="logistic", l2=1 / rows)  # Loads the kernels.
        ctypes.CDLL(None).malloc_trim(0)  # Or the second solve would reuse the first one's pages unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = resident("VmRSS")
        optserve.solve(X, y, loss="logistic", l2=1 / rows)
        ratio = 1 + (resident("VmHWM") - before) / X.nbytes
        print(f"| {rows:,} x {columns:,} | {dtype}, {order} | {X.nbytes / 1e6:.0f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
