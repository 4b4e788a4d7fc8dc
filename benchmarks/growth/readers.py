"""Every reader, from a file to a stored dataset."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

from benchmarks.growth.measure import Action, Case
from optserve import data

TABLES: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "csv": partial(pd.DataFrame.to_csv, index=False),
    "csv.gz": partial(pd.DataFrame.to_csv, index=False, compression={"method": "gzip", "compresslevel": 1}),
    "parquet": pd.DataFrame.to_parquet,
    "arrow": pd.DataFrame.to_feather,
    "jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True),
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
}
MATRICES: dict[str, Callable[[Any, Path], object]] = {
    "svm": lambda X, path: dump_svmlight_file(X, np.ones(X.shape[0]), str(path)),
    "mtx": lambda X, path: io.mmwrite(path, X),
    "csr.npz": lambda X, path: sparse.save_npz(path, X, compressed=False),
    "csc.npz": lambda X, path: sparse.save_npz(path, X.tocsc(), compressed=False),
    "dense.npz": lambda X, path: np.savez(path, X=X.toarray()),
    "npy": lambda X, path: np.save(path, X.toarray(order="F")),
    "lists.parquet": lambda X, path: pd.DataFrame(
        {"indices": np.split(X.indices, X.indptr[1:-1]), "values": np.split(X.data, X.indptr[1:-1])}
    ).to_parquet(path),
}


def table(rows: int, numbers: int = 4, texts: int = 1, levels: int = 10) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    names = np.array([f"level {level}" for level in range(levels)], object)
    columns = {f"x{at}": rng.normal(size=rows).round(4) for at in range(numbers)}
    columns |= {f"c{at}": names[rng.integers(levels, size=rows)] for at in range(texts)}
    return pd.DataFrame(columns | {"y": rng.poisson(2, rows)})


def entries(rows: int, columns: int) -> Any:
    return sparse.random_array((rows, columns), density=0.1, rng=np.random.default_rng(0), format="csr")


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as folder:

        def case(suffix: str, side: str, content: Callable[[int], Any]) -> Case:
            def prepare(scale: int) -> Action:
                (TABLES | MATRICES)[suffix](content(scale), path := Path(folder, f"data.{suffix}"))
                return partial(data.load, path)

            return Case(f"{suffix}: {side}", prepare)

        for suffix in TABLES:
            n = 500 if suffix == "xlsx" else 10_000  # Workbooks are slow to write.
            yield case(suffix, "rows", lambda k, n=n: table(n * k))
            yield case(suffix, "columns of numbers", lambda k, n=n: table(n // 100, numbers=200 * k))
            yield case(suffix, "columns of text", lambda k, n=n: table(n // 100, texts=50 * k))
            yield case(suffix, "levels", lambda k, n=n: table(4 * n, 0, levels=n // 5 * k))
        for suffix in MATRICES:
            yield case(suffix, "rows", lambda k: entries(2000 * k, 100))
            yield case(suffix, "columns", lambda k: entries(100, 2000 * k))
