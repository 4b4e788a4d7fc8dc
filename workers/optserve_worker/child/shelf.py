"""The datasets that this process has parsed or used lately, kept mapped for the next job."""

import math
import threading
import time

from optserve.data import Dataset
from optserve_store.blobs import Blobs

# Maps cost no memory of their own. This bounds the disk that copies of remote datasets take.
CAPACITY = 8
# How often remote storage is asked whether they are still there.
LOOK_SECONDS = 60.0


class Shelf:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._mapped: dict[str, Dataset] = {}  # The least recently used comes first.
        self._look_at = 0.0

    def open(self, arrays: str) -> Dataset:
        dataset = self._mapped.pop(arrays, None) or Dataset.open(self._blobs.fetch(arrays))
        self._mapped[arrays] = dataset
        for stale in list(self._mapped)[:-CAPACITY]:
            del self._mapped[stale]
            self._blobs.evict(stale)
        return dataset

    def drop_deleted(self) -> None:
        """A deleted file keeps its disk space for as long as it is mapped."""
        if self._blobs.remote and time.monotonic() > self._look_at:
            self._look_at = math.inf
            # On a thread, so that no request waits while S3 is slow.
            threading.Thread(target=self._look, args=(list(self._mapped),), daemon=True).start()
        self._mapped = {key: data for key, data in self._mapped.items() if self._blobs.path(key).exists()}

    def _look(self, keys: list[str]) -> None:
        try:
            for key in keys:
                self._blobs.evict_if_deleted(key)
        finally:
            self._look_at = time.monotonic() + LOOK_SECONDS
