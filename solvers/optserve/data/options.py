"""What the user may say about a file, and how large the operator lets one be."""

import io
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from optserve.data.description import Description
from optserve.errors import InputError

Format = Literal["csv", "parquet", "arrow", "xlsx", "jsonl", "libsvm", "npz", "npy", "mtx"]

# Sparse indices and row starts are 32-bit.
LARGEST_INDEX = 2**31 - 1

# A file may unpack to this many bytes however small it is. No ratio tells a bomb from one-hot columns.
FREE_EXPANSION = 4 * 2**30


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for the readers' guesses. None means "work it out from the file"."""

    format: Format | None = None
    index_base: Literal[0, 1] | None = None
    columns: int | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    thousands: str | None = None
    skip_lines: int | None = None
    text_columns: tuple[str, ...] | None = None
    number_columns: tuple[str, ...] | None = None
    skip_columns: tuple[str, ...] | None = None
    column_names: tuple[str, ...] | None = None
    missing_values: tuple[str, ...] | None = None
    escape: Literal['"', "\\"] | None = None
    sheet: str | None = None
    index_column: str | None = None
    value_column: str | None = None
    max_rows: int | None = None

    def __post_init__(self) -> None:
        for name in "text_columns", "number_columns", "skip_columns", "column_names", "missing_values":
            if (given := getattr(self, name)) is not None:
                is_list = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
                self._require(name, is_list, "a list of strings")
                object.__setattr__(self, name, tuple(given))
        twice = set(self.text_columns or ()) & set(self.number_columns or ())
        self._require("number_columns", not twice, "apart from text_columns")
        self._require("sheet", isinstance(self.sheet, str), "a name, or a position as text, such as '0'")
        self._require("escape", self.escape in ('"', "\\"), "a quote or a backslash")
        self._require("format", self.format in get_args(Format), "one of " + ", ".join(get_args(Format)))
        self._require("index_base", self.index_base in (0, 1), "0 or 1")
        self._require("columns", (self.columns or 0) >= 1, "at least 1")
        self._require("max_rows", (self.max_rows or 0) >= 1, "at least 1")
        self._require("skip_lines", (self.skip_lines or 0) >= 0, "at least 0")
        self._require("decimal", self.decimal in (".", ","), "'.' or ','")
        self._require("thousands", self.thousands in (".", ",", " ", "'"), "a point, comma, space or '")
        self._require("thousands", self.thousands != self.decimal, "different from decimal")
        self._require("separator", _can_separate(self.separator), "one punctuation mark, a space or 'tab'")
        self._require("encoding", _is_encoding(self.encoding), "a text encoding such as utf-8 or cp1252")

    def like(self, training: Description) -> Self:
        """With what a test file cannot show taken from its training file. The readers take the rest."""
        taken = {name: training.reading.get(name) for name in ("missing_values", "index_base")}
        return replace(self, **{name: value for name, value in taken.items() if getattr(self, name) is None})

    def _require(self, field: str, holds: bool, wanted: str) -> None:
        value = getattr(self, field)
        if value is not None and not holds:
            raise InputError(f"{field} must be {wanted}, not {value!r}", field=field)


def _can_separate(mark: str | None) -> bool:
    return mark == "tab" or mark in tuple("\t ,;|:~^!&*/@$%=\x01\x1f")


def _is_encoding(name: str | None) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except (LookupError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class Limits:
    """Sizes past which a file is refused, so that a small upload cannot fill the memory or the disk."""

    decompressed_bytes: int = 200 * 2**30
    expansion: int = 1000
    line_bytes: int = 256 * 2**20
    columns: int = 100_000_000
    empty_columns: int = 20_000_000
    table_columns: int = 50_000
    entries: int = LARGEST_INDEX
    reordered_entries: int = 100_000_000
    levels: int = 20_000_000
    workbook_bytes: int = 2**30
    sheet_cells: int = 20_000_000
    batch_bytes: int = 4 * 2**30
    depth: int = 100
    parts: int = 100_000

    def check(self, limit: str, found: int, where: str = "the file", advice: str = "") -> None:
        """Refuse the file if `found` is past the limit of that name."""
        allowed = getattr(self, limit)
        if limit in ("columns", "entries"):
            allowed = min(allowed, LARGEST_INDEX)
        if found > allowed:
            unit = "levels of nesting" if limit == "depth" else limit.replace("_", " ")
            raise InputError(
                f"{where} needs at least {found:,} {unit}, "
                f"which is past the limit `{limit}` of {allowed:,}{advice and '; '}{advice}"
            )

    def check_arrays(self, size: int, where: str) -> None:
        """Refuse the file if the arrays that are stored for it would take so many bytes."""
        self.check("decompressed_bytes", size, where)

    def check_expansion(self, unpacked: int, packed: int, where: str = "the file") -> None:
        """Stop a small file that unpacks without end, long before it reaches `decompressed_bytes`."""
        if unpacked > max(FREE_EXPANSION, self.expansion * packed):
            raise InputError(
                f"{where} unpacks from {packed:,} bytes to at least {unpacked:,}, which is past the limit "
                f"`expansion` of {self.expansion:,} times; if it is mostly zeros, save it as LIBSVM, "
                "or else compress it less, as with `gzip -1`"
            )
