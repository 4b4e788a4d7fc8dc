"""The data of the benchmarks: files from a folder, Debian's Fashion-MNIST, and generated sets."""

import gzip
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from optserve import data

FASHION = Path("/usr/share/datasets/fashion-mnist")  # From the package dataset-fashion-mnist.


def find(name: str, folder: Path) -> Path:
    """The training file, whose name is the shortest that matches (a9a.gz, not a9a.t.gz)."""
    if not (paths := list(folder.glob(f"{name}*"))):
        raise FileNotFoundError(f"{folder} has no file named {name}*")
    return min(paths, key=lambda path: len(path.name))


@lru_cache(1)
def load(name: str, folder: Path, **options: Any) -> tuple[Any, np.ndarray]:
    design = data.read(find(name, folder), **options)
    return design.X.copy(), np.array(design.y)


def binary(name: str, folder: Path) -> tuple[Any, np.ndarray]:
    """With labels of -1 and +1: the upper half of the classes against the rest."""
    X, y = load(name, folder)
    return X, np.where(y > np.median(np.unique(y)), 1.0, -1.0)


def fashion(rows: int = 60_000) -> tuple[np.ndarray, np.ndarray]:
    """The first images of the training set, with pixels between 0 and 1."""
    images, labels = (
        np.frombuffer(
            gzip.decompress((FASHION / f"train-{part}-ubyte.gz").read_bytes()), np.uint8, offset=skip
        )
        for part, skip in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 784)[:rows] / 255, labels[:rows].astype(np.int64)


def ill_conditioned(rows: int, columns: int, condition: float) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian rows whose covariance is randomly rotated, with eigenvalues spread log-evenly."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    X = rng.standard_normal((rows, columns)) @ (np.geomspace(1, condition**-0.5, columns)[:, None] * rotation)
    return X, np.where(rng.random(rows) < special.expit(X @ rng.standard_normal(columns)), 1.0, -1.0)
