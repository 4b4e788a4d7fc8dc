"""The files of one dataset: a single file, or a folder of parts as Spark or a warehouse writes them."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from optserve.data.description import Description
from optserve.data.options import Limits, ReadOptions
from optserve.data.source import Source
from optserve.errors import InputError

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_BOOKKEEPING = re.compile(r"(^|/)(\.|_[^/=]*(/|$))|(manifest|\$folder\$)$")
_TABLE_LOG = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")


def data_files(names: Iterable[str]) -> list[str]:
    """Those of a folder's files that hold its rows, in order. The names are relative to the folder."""
    kept = []
    for name in names:
        if _TABLE_LOG.search(name):
            raise InputError(
                "the folder is a Delta, Iceberg or Hudi table, whose files may hold rows that were deleted; "
                "export the table as plain Parquet"
            )
        if not _BOOKKEEPING.search(name):
            kept.append(name)
    if not kept:
        raise InputError("the folder has no data files")
    # Runs of digits count as numbers, so that part-10 follows part-9.
    return sorted(kept, key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name))


class Parts:
    """Opens each part in turn, as often as it is asked to. `like` is a dataset to read them like.

    `where` names the part of a folder that is being read, for messages.
    """

    def __init__(
        self, path: Path, scratch: Path, options: ReadOptions, limits: Limits, like: Description | None
    ) -> None:
        self.options, self.limits, self.like = options, limits, like
        self.where = ""
        self._path, self._scratch = path, scratch
        self.names = [""]
        if path.is_dir():
            files = (file for file in path.rglob("*") if file.is_file())
            self.names = data_files(file.relative_to(path).as_posix() for file in files)
            limits.check("parts", len(self.names), "the folder")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Open the `first` part. An error that leaves the block is made to name the part at fault."""
        self._unread, self._started = self._sources(), False
        try:
            first = next(self._unread, None)
            if first is None:
                raise InputError("the file is empty")
            self.first = first
            yield
        except InputError as error:
            raise InputError(f"{self.where}{error}", field=error.field) from error.__cause__
        finally:
            self._unread.close()

    def __iter__(self) -> Iterator[Source]:
        if self._started:
            self._unread.close()
            self._unread = self._sources()
            self.first = next(self._unread)
        self._started = True
        yield self.first
        yield from self._unread

    def width(self, needed: int) -> int:
        """The width of a sparse matrix, whose last columns may be empty."""
        return self.options.columns or max(
            needed, self.like.columns if self.like and not self.like.table else 0
        )

    def only(self) -> Source:
        if len(self.names) > 1:
            raise InputError(f"a file of this format must come alone, but the folder has {len(self.names):,}")
        return self.first

    def _sources(self) -> Generator[Source, None, None]:
        for name in self.names:
            self.where = name and f"part {name!r}, "
            source = Source(self._path / name, self._scratch, self.options, self.limits, _partition(name))
            if self.like and not (used := self.like.reading.get("encoding", "utf")).startswith("utf"):
                source.likely_encoding = used
            with closing(source):
                if source.head:
                    yield source
        self.where = ""


def _partition(name: str) -> dict[str, str]:
    """The columns that folders such as year=2024 stand for."""
    pairs = (folder.partition("=") for folder in PurePosixPath(name).parts[:-1] if "=" in folder)
    return {unquote(key): "" if value == _NO_VALUE else unquote(value) for key, _, value in pairs}
