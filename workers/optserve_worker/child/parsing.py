"""Parses a dataset's file, having fetched it if it is on the user's S3."""

import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from optserve import InputError
from optserve.data import Dataset, Description, Limits, ReadOptions, ingest
from optserve_store import s3
from optserve_store.blobs import Blobs
from optserve_store.settings import MIB, Settings
from optserve_worker.protocol import Desk, Done, Errand

NO_LINE_ENDS = "the upload has no line ends; `curl -d` strips them, so use --data-binary @FILE"

# More than any file within `Limits` needs. The libraries for Parquet and xlsx allocate what a file
# asks for, so if it lies about its sizes, only the system can hold them to it.
WORKING_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Allowance(Limits):
    """The limits of a server, where a file must also fit in its project's quota."""

    quota: int | None = None
    parse_bytes: int = WORKING_BYTES

    @classmethod
    def of(cls, settings: Settings) -> Self:
        names = ("decompressed_bytes", "expansion", "columns", "table_columns", "parse_bytes")
        given = {name: value for name in names if (value := getattr(settings, f"max_{name}")) is not None}
        return cls(quota=settings.max_storage_bytes, **given)

    def check_arrays(self, size: int, where: str) -> None:
        super().check_arrays(size, where)
        if self.quota is not None and size > self.quota:
            raise InputError(
                f"{where} needs at least {size:,} bytes once it is parsed, which is more than the project's "
                f"whole storage quota of {self.quota:,}; have max_storage_bytes raised"
            )


@dataclass(frozen=True)
class Parsing(Errand):
    """`source` is the prefix of an upload's blob, or an address. The answer has values for the row."""

    source: str
    arrays: str
    name: str = ""
    options: ReadOptions = ReadOptions()
    like: Description | None = None
    y: str | None = None  # The arrays of a dataset that is this one's target.
    most_bytes: int = 0
    limits: Allowance = Allowance()

    def run(self, desk: Desk) -> Done:
        y = desk.shelf.open(self.y) if self.y else None
        with bounded_memory(self.limits.parse_bytes):
            values = self.store(desk.blobs, Path(desk.setup.cache), y)
        desk.shelf.open(self.arrays)
        return Done(values)

    def store(self, blobs: Blobs, scratch: Path, y: Dataset | None = None) -> dict[str, Any]:
        folder, values = blobs.path(self.arrays), {}
        folder.mkdir(parents=True)
        read = partial(
            ingest,
            folder=folder,
            name=self.name,
            options=self.options,
            limits=self.limits,
            like=self.like,
            y=y,
        )
        kept = 0
        if self.source.startswith("s3://"):
            with TemporaryDirectory(dir=scratch) as copies:
                fetched = s3.fetch(self.source, Path(copies, "source"), self.most_bytes)
                description = read(fetched.path)
            values = {"size": fetched.size, "sha256": fetched.sha256}
        else:
            try:
                (file,) = blobs.fetch(self.source).iterdir()
                description, kept = _read_upload(file, read), file.stat().st_size
            finally:
                blobs.evict(self.source)
        blobs.publish(self.arrays)
        kept += sum(file.stat().st_size for file in folder.iterdir())
        return {"description": description.to_json(), "stored_bytes": kept, **values}


@contextmanager
def bounded_memory(more: int) -> Iterator[None]:
    """Let this process allocate only so many more bytes. Only Linux enforces the limit."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and soft == resource.RLIM_INFINITY:
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + more, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _read_upload(source: Path, read: Callable[[Path], Description]) -> Description:
    """Of text that lost its line ends on the way, a reader can only describe the damage."""
    with source.open("rb") as file:
        head = file.read(MIB)
    unbroken = bool(head) and not any(byte in head for byte in b"\n\r\0")
    try:
        description = read(source)
    except InputError as error:
        if unbroken:
            raise InputError(f"{error}; {NO_LINE_ENDS}") from None
        raise
    if unbroken and description.rows == 1 and description.reading["format"] != "jsonl":
        return replace(description, warnings=(*description.warnings, NO_LINE_ENDS))
    return description
