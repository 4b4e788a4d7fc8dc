"""The datasets that this process has parsed or used lately, kept mapped and encoded for the next job."""

import math
import threading
import time
from typing import Any

import numpy as np

from optserve import machine
from optserve.data import Dataset, Design, Roles
from optserve_store.blobs import Blobs

# Maps cost no memory of their own. This bounds the disk that copies of remote datasets take.
CAPACITY = 8
# How often remote storage is asked whether they are still there.
LOOK_SECONDS = 60.0
# No job's estimate counts a design that is kept, so a copy may take only this share of the memory.
DESIGN_SHARE = 1 / 32


class Shelf:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._mapped: dict[str, Dataset] = {}  # The least recently used comes first.
        self._look_at = 0.0
        self._designs: dict[tuple[str, Roles], Design] = {}  # Only the latest.
        self._design_bytes = DESIGN_SHARE * machine.memory()

    def open(self, arrays: str) -> Dataset:
        dataset = self._mapped.pop(arrays, None) or Dataset.open(self._blobs.fetch(arrays))
        self._mapped[arrays] = dataset
        for stale in list(self._mapped)[:-CAPACITY]:
            del self._mapped[stale]
            self._blobs.evict(stale)
            self._drop_designs()
        return dataset

    def design(self, arrays: str, roles: Roles) -> Design:
        dataset = self.open(arrays)
        if (design := self._designs.get((arrays, roles))) is None:
            self._designs.clear()
            design = dataset.design(roles)
            if _bytes_copied(design) <= self._design_bytes:
                self._designs[arrays, roles] = design
        return design

    def drop_deleted(self) -> None:
        """A deleted file keeps its disk space for as long as it is mapped."""
        if self._blobs.remote and time.monotonic() > self._look_at:
            self._look_at = math.inf
            # On a thread, so that no request waits while S3 is slow.
            threading.Thread(target=self._look, args=(list(self._mapped),), daemon=True).start()
        self._mapped = {key: data for key, data in self._mapped.items() if self._blobs.path(key).exists()}
        self._drop_designs()

    def _drop_designs(self) -> None:
        self._designs = {key: design for key, design in self._designs.items() if key[0] in self._mapped}

    def _look(self, keys: list[str]) -> None:
        try:
            for key in keys:
                self._blobs.evict_if_deleted(key)
        finally:
            self._look_at = time.monotonic() + LOOK_SECONDS


def _bytes_copied(design: Design) -> int:
    """What is only mapped is read-only."""
    X: Any = design.X
    parts = [X] if isinstance(X, np.ndarray) else [X.data, X.indices]
    return sum(part.nbytes for part in parts if part.flags.writeable)
