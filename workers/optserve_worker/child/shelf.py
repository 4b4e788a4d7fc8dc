"""The datasets that this process has parsed or used lately, kept mapped for the next job."""

from optserve.data import Dataset
from optserve_store.blobs import Blobs

# Maps cost no memory of their own. This bounds the disk that copies of remote datasets take.
CAPACITY = 8


class Shelf:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._mapped: dict[str, Dataset] = {}  # The least recently used comes first.

    def open(self, arrays: str) -> Dataset:
        dataset = self._mapped.pop(arrays, None) or Dataset.open(self._blobs.fetch(arrays))
        self._mapped[arrays] = dataset
        for stale in list(self._mapped)[:-CAPACITY]:
            del self._mapped[stale]
            self._blobs.evict(stale)
        return dataset

    def drop_deleted(self) -> None:
        """A deleted file keeps its disk space for as long as it is mapped."""
        self._mapped = {key: data for key, data in self._mapped.items() if self._blobs.path(key).exists()}
