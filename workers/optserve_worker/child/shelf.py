"""The datasets that this process has parsed or used lately, kept mapped for the next job."""

from dataclasses import replace
from pathlib import Path

from optserve import InputError
from optserve.data import Dataset, Description, ingest
from optserve_store.blobs import Blobs
from optserve_store.settings import MIB
from optserve_worker.protocol import Parse

# Maps cost no memory of their own. This bounds the disk that copies of remote datasets take.
CAPACITY = 8

NO_LINE_ENDS = "the upload has no line ends; `curl -d` strips them, so use --data-binary @FILE"


class Shelf:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._mapped: dict[str, Dataset] = {}  # The least recently used comes first.

    def parse(self, request: Parse) -> Description:
        folder = self._blobs.path(request.arrays)
        try:
            (source,) = self._blobs.fetch(request.source).iterdir()
            folder.mkdir()
            description = _ingest(source, folder, request)
        finally:
            self._blobs.evict(request.source)
        self._blobs.publish(request.arrays)
        self.open(request.arrays)
        return description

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


def _ingest(source: Path, folder: Path, request: Parse) -> Description:
    """Parse the file. Of one that lost its line ends on the way, a reader can only describe the damage."""
    with source.open("rb") as file:
        head = file.read(MIB)
    unbroken = bool(head) and b"\n" not in head and b"\r" not in head
    try:
        description = ingest(source, folder, name=request.name, options=request.options)
    except InputError as error:
        if unbroken:
            raise InputError(f"{error}; {NO_LINE_ENDS}") from None
        raise
    if unbroken and description.rows == 1:
        return replace(description, warnings=(*description.warnings, NO_LINE_ENDS))
    return description
