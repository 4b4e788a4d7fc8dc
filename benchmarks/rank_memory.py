"""Solves a dataset that is larger than any process may hold, and reports each one's peak memory. Linux only.

python -m benchmarks.rank_memory [--rows 2500000] [--columns 100] [--nodes 8] [--cap-mb 1000] [--density 1]

The cap is `ulimit -d` on `optserve serve` and all that it starts. It does not count mapped files, so the
peak that is reported is that of resident memory, which does.
"""

import argparse
import os
import re
import resource
import secrets
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np
import psutil

BLOCK = 10_000


def blocks(rows: int, columns: int, density: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    w = rng.standard_normal(columns) / np.sqrt(columns * density) / 3
    for start in range(0, rows, BLOCK):
        X = rng.integers(-5, 5, (min(BLOCK, rows - start), columns), np.int8) | 1
        X *= rng.random(X.shape, np.float32) < density
        yield X, np.sign(X @ w + rng.logistic(size=len(X)))


def write_npz(path: Path, rows: int, columns: int) -> None:
    labels = []
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("X.npy", "w", force_zip64=True) as file:
            header = {"descr": "|i1", "fortran_order": False, "shape": (rows, columns)}
            np.lib.format.write_array_header_1_0(file, header)
            for X, y in blocks(rows, columns, 1.0):
                file.write(X.tobytes())
                labels.append(y)
        with archive.open("y.npy", "w") as file:
            np.save(file, np.concatenate(labels))


def write_libsvm(path: Path, rows: int, columns: int, density: float) -> None:
    pairs = np.array([[f"{j + 1}:{value}" for value in range(-5, 6)] for j in range(columns)], object)
    with path.open("w") as file:
        for X, y in blocks(rows, columns, density):
            row, column = X.nonzero()
            words = np.split(pairs[column, X[row, column] + 5], np.searchsorted(row, range(1, len(X))))
            file.writelines(f"{label:.0f} {' '.join(line)}\n" for label, line in zip(y, words, strict=True))


def peaks(server: psutil.Popen, *, ranks: bool) -> float:
    """The largest peak, in MB, among the ranks or among the other processes."""
    chosen = [each for each in (server, *server.children()) if ("FI_TCP_IFACE" in each.environ()) == ranks]
    texts = [Path(f"/proc/{each.pid}/status").read_text() for each in chosen]
    return max(int(re.findall(r"VmHWM:\s+(\d+)", text)[0]) for text in texts) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "rows": 2_500_000,
        "columns": 100,
        "nodes": 8,
        "cap-mb": 1000,
        "density": 1.0,
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given, key = parser.parse_args(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        for path, rows in ((small, 2 * BLOCK), (large, given.rows)):
            if given.density < 1:
                write_libsvm(path, rows, given.columns, given.density)
            else:
                write_npz(path, rows, given.columns)
        server = psutil.Popen(
            [Path(sys.executable).with_name("optserve"), "serve", "--port", "0", "--home", f"{scratch}/home"],
            env=os.environ | {"OPTSERVE_API_KEY": key, "OPTSERVE_CONCURRENCY": "1", "PYTHONUNBUFFERED": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (given.cap_mb * 10**6,) * 2),
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            url = re.findall(r"http://\S+", server.stdout.readline())[0]
            headers = {"Authorization": f"Bearer {key}", "Prefer": "wait=600"}
            with httpx.Client(base_url=url, headers=headers, timeout=None, trust_env=False) as client:
                print("| Data, MB | Shard, MB | Outcome | Largest rank, MB | Server or parser, MB |")
                print("|---|---|---|---|---|")
                for path in (small, large):
                    print(row(client, server, path, given.nodes), flush=True)
        finally:
            server.terminate()
            server.wait()


def row(client: httpx.Client, server: psutil.Popen, path: Path, nodes: int) -> str:
    with path.open("rb") as file:
        dataset = client.post("/v1/datasets", content=file).json()
    request = {"problem": {"loss": "logistic", "l2": 1e-6}, "pool": "cluster", "nodes": nodes}
    job = client.post("/v1/jobs", json={"dataset": dataset["id"], **request}).json()
    stored = path.with_name("home").glob(f"blobs/datasets/{dataset['id']}/arrays-*/*.npy")
    size = sum(file.stat().st_size for file in stored) / 1e6
    outcome = (job.get("result") or {}).get("outcome") or job.get("error") or job["detail"]
    ranks, others = peaks(server, ranks=True), peaks(server, ranks=False)
    return f"| {size:,.0f} | {size / nodes:,.0f} | {outcome} | {ranks:,.0f} | {others:,.0f} |"


if __name__ == "__main__":
    main()
