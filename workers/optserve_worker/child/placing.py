"""Puts a job's data on its device, where it stays for the next job."""

import logging
import weakref
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from optserve import devices, solve
from optserve.data import Design
from optserve_worker.protocol import Solve

log = logging.getLogger(__name__)

_kept: set[Hashable] = set()


def placed(design: Design, request: Solve, source: object, shard: Hashable = None) -> Design:
    """The copy goes when the design's `source` does, or it would keep a deleted dataset's files mapped."""
    if request.device == "cpu":
        return design
    key = request.arrays, request.roles, shard
    copy: Any = devices.to_gpu(design.X, key=key)
    if key not in _kept:
        _kept.add(key)
        weakref.finalize(source, _release, key)
    return replace(design, X=copy)


def _release(key: Hashable) -> None:
    _kept.remove(key)
    devices.release(key)


def warming_the_gpu() -> Iterator[None]:
    """Starts CUDA and compiles the commonest kernels, a little at a time."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((2000, 20)), rng.integers(2, size=2000)
    try:
        for loss, data in product(("logistic", "squared"), (X, sparse.csr_array(X * (X > 1.5)))):
            solve(data, y, loss=loss, l2=1e-2, max_iterations=1, device="gpu")
            yield
    except Exception as error:  # Raised, it would end this process, and each that replaces it.
        log.warning("The GPU could not be warmed up: %r", error)
