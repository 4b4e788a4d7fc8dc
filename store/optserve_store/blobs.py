"""Files that never change once written, in a folder or on S3.

Workers map arrays from disk, so every key also has a local path: the file itself when storage is a
folder, and a copy in the worker's cache otherwise.
"""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from optserve_store.errors import SetupError

if TYPE_CHECKING:
    from optserve.data.ranges import Ranges

# Each part in flight is 5 MiB of memory.
PARTS_IN_FLIGHT = 4

# A request has 30 seconds to end, so a large file is read in several.
REQUEST_BYTES = 2**25


class Blobs:
    def __init__(self, url: str, cache: Path | None = None) -> None:
        self.remote = url.startswith("s3://")
        self._root = cache if self.remote else _folder(url)
        self._store = S3Store.from_url(url) if self.remote else LocalStore(self._root)

    def path(self, key: str) -> Path:
        assert self._root is not None, "remote storage has local paths only where there is a cache"
        return self._root / key

    async def receive(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        """Store a stream. When this returns it is durable."""
        await obstore.put_async(self._store, key, chunks, max_concurrency=PARTS_IN_FLIGHT)
        if not self.remote:
            await asyncio.to_thread(self._sync, self.path(key).parent, [self.path(key)])

    def put(self, key: str, data: bytes) -> None:
        """Store a file. When this returns it is durable."""
        obstore.put(self._store, key, data, max_concurrency=PARTS_IN_FLIGHT)
        if not self.remote:
            self._sync(self.path(key).parent, [self.path(key)])

    def publish(self, prefix: str) -> None:
        """Make durable the files that were written into `path(prefix)`."""
        files = list(self.path(prefix).iterdir())
        if self.remote:
            for file in files:
                obstore.put(self._store, f"{prefix}/{file.name}", file, max_concurrency=PARTS_IN_FLIGHT)
        else:
            self._sync(self.path(prefix), files)

    def fetch(self, prefix: str) -> Path:
        """A local folder that holds the files under `prefix`."""
        folder = self.path(prefix)
        if self.remote and not folder.exists():
            # Renamed when whole, so that a download cut short is never taken for the real thing.
            partial = folder.with_name(f"{folder.name}.partial")
            self.copy(prefix, partial)
            partial.rename(folder)
        return folder

    def copy(self, prefix: str, folder: Path) -> None:
        """Copy the files under `prefix` into a folder."""
        folder.mkdir(parents=True, exist_ok=True)
        for item in obstore.list(self._store, prefix).collect():
            download(self._store, item, folder / Path(item["path"]).name)

    def ranges(self, prefix: str) -> "Ranges":
        """A dataset for a rank, which must neither map nor download the whole of it."""
        from optserve.data.ranges import Ranges

        if not self.remote:
            return Ranges.of_folder(self.path(prefix))
        return Ranges(lambda name, start, stop: self.read(f"{prefix}/{name}", start, stop))

    def read(self, key: str, start: int, stop: int | None) -> memoryview:
        """Some bytes of a file, with no copy of the rest."""
        if stop is None:
            return memoryview(obstore.get(self._store, key).bytes())[start:]
        return memoryview(obstore.get_range(self._store, key, start=start, end=stop))

    def evict(self, prefix: str) -> None:
        """Drop the cached copy, if what `fetch` gave was one."""
        if self.remote:
            shutil.rmtree(self.path(prefix), ignore_errors=True)

    def evict_if_deleted(self, prefix: str) -> None:
        """Drop the cached copy of what is no longer there. If storage is away, keep it."""
        with suppress(BaseError):
            if not self._keys(prefix):
                self.evict(prefix)

    def delete(self, prefix: str) -> None:
        if self.remote:
            obstore.delete(self._store, self._keys(prefix))
        if self._root is not None:
            shutil.rmtree(self.path(prefix), ignore_errors=True)

    def folders(self, prefix: str) -> list[str]:
        """The names of those directly under `prefix`."""
        found = obstore.list_with_delimiter(self._store, prefix)["common_prefixes"]
        return [each.rpartition("/")[2] for each in found]

    def size(self, prefix: str) -> int:
        """The bytes of all the files under `prefix`."""
        return sum(item["size"] for item in obstore.list(self._store, prefix).collect())

    def _keys(self, prefix: str) -> list[str]:
        return [item["path"] for item in obstore.list(self._store, prefix).collect()]

    def _sync(self, folder: Path, files: Iterable[Path]) -> None:
        # A new file survives a power cut only if the new folders that lead to it do too.
        folders = [path for path in (folder, *folder.parents) if path.is_relative_to(self.path(""))]
        for path in (*files, *folders):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def download(store: LocalStore | S3Store, item: Any, path: Path) -> None:
    """Copy an object as it was when `item` was listed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, item["size"], REQUEST_BYTES):
            span = start, min(start + REQUEST_BYTES, item["size"])
            file.writelines(
                obstore.get(store, item["path"], options={"range": span, "if_match": item["e_tag"]})
            )


def _folder(url: str) -> Path:
    if url.startswith("file://"):
        url = unquote(urlsplit(url).path)
    elif "://" in url:
        raise SetupError("OPTSERVE_STORAGE_URL must be a folder or s3://bucket/prefix")
    folder = Path(url).expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"cannot use {folder} for storage: {error.strerror}") from None
    return folder
