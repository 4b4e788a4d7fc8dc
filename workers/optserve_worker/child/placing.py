"""Puts a job's data on its device, where it stays for the next job."""

import logging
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


def placed(design: Design, request: Solve, shard: Hashable = None) -> Design:
    if request.device == "cpu":
        return design
    copy: Any = devices.to_gpu(design.X, key=(request.arrays, request.roles, shard))
    return replace(design, X=copy)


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
