"""Refuses a workbook that would not fit in memory, before fastexcel loads it.

A sheet is held as a full rectangle, with a copy of a shared string in each cell that names it. So two
cells far apart, or one long string that is used often, make a small file take any amount of memory.
"""

import re
import zipfile
from collections.abc import Iterator
from functools import cache, partial, reduce
from typing import Self
from xml.parsers import expat

from optserve.data.options import Limits
from optserve.data.source import BLOCK_BYTES

_ADVICE = "delete any cells far from the table, or save it as CSV or Parquet"

# A cell that is not empty, with its address if it has one.
_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c(?=[\s>])(?:\s(?:[^<>]*?\s)??r=["']([A-Za-z]+)(\d{1,12})["'])?+(?![^<>]{0,200}/>)"""
)
_ADDRESS = re.compile(r"([A-Za-z]+)([0-9]{1,12})")
_PLACE = re.compile(r"\s*\+?([0-9]{1,12})\s*")


def check(archive: zipfile.ZipFile, limits: Limits) -> None:
    entries = archive.infolist()
    size = sum(each.file_size for each in entries)
    limits.check("decompressed_bytes", size)
    limits.check("workbook_bytes", size, "the workbook, unpacked,", _ADVICE)
    tables = [each for each in entries if each.filename.lower().endswith("sharedstrings.xml")]
    longest = max((_longest_string(_blocks(archive, each)) for each in tables), default=0)

    @cache
    def lengths() -> list[int]:
        return [length for each in tables for length in _Walk([]).read(_blocks(archive, each)).lengths]

    for entry in entries:
        cells, shared = _addressed_cells(_blocks(archive, entry))
        # Walking the XML is several times slower, and is needed only where these bounds are not enough.
        if cells is None or shared * longest > limits.workbook_bytes:
            sheet = _Walk(lengths()).read(_blocks(archive, entry))
            cells = sheet.width * sheet.height
            limits.check("workbook_bytes", sheet.text, "a sheet's text", _ADVICE)
        limits.check("sheet_cells", cells, "a sheet, out to its last cell,", _ADVICE)


def _blocks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Nothing for a picture or the like, whose bytes may spell a cell by chance."""
    with archive.open(entry) as file:
        if (head := file.read(BLOCK_BYTES)).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            yield head
            yield from iter(partial(file.read, BLOCK_BYTES), b"")


def _longest_string(blocks: Iterator[bytes]) -> int:
    """At most. An end in a comment or in CDATA is none."""
    longest = last = total = 0
    is_plain = True
    for block in blocks:
        lengths = list(map(len, block.split(b"</si>")))
        lengths[0] += last
        longest, last, total = max(longest, *lengths), lengths[-1], total + len(block)
        is_plain &= b"<!" not in block
    return longest if is_plain else total


def _addressed_cells(blocks: Iterator[bytes]) -> tuple[int | None, int]:
    """The size of a sheet's rectangle, and at most how many of its cells name a shared string.

    There is no size if some cell leaves its place to be counted.
    """
    letters: set[bytes] = set()
    height, count, shared, rest = 0, 0, 0, b""
    for block in blocks:
        text, mark, rest = (rest[-1024:] + block).rpartition(b">")
        if cells := _FILLED_CELL.findall(text + mark):
            found, numbers = zip(*cells, strict=True)
            if b"" in (letters := letters | set(found)):
                return None, 0
            height, count = max(height, *map(int, set(numbers))), count + len(cells)
            shared += text.count(b'"s"') + (b"'" in text and text.count(b"'s'"))
    return max(count, height * max(map(_column_number, letters), default=0)), shared


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter % 32, letters[:8], 0)


class _Walk:
    """Measures the shared strings, or given their lengths, a sheet."""

    def __init__(self, lengths: list[int]) -> None:
        self.lengths = lengths
        self.width = self.height = self.text = 0
        self._row = self._column = self._length = 0
        self._is_shared, self._value = False, ""

    def read(self, blocks: Iterator[bytes]) -> Self:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._characters
        for block in blocks:
            parser.Parse(block)
        return self

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        match tag.rpartition(":")[2]:
            case "si":
                self._length = 0
            case "row":
                place = _PLACE.fullmatch(attributes.get("r", ""))
                self._row, self._column = int(place[1]) if place else self._row + 1, 0
            case "c":
                self._column, self._is_shared = self._column + 1, attributes.get("t") == "s"
                if address := _ADDRESS.fullmatch(attributes.get("r", "")):
                    self._row, self._column = int(address[2]), _column_number(address[1].encode())
            case "v" | "is":
                self.width, self.height = max(self.width, self._column), max(self.height, self._row)
                self._value = ""

    def _characters(self, text: str) -> None:
        self._length, self._value = self._length + len(text), (self._value + text)[-40:]

    def _end(self, tag: str) -> None:
        match tag.rpartition(":")[2]:
            case "si":
                self.lengths.append(self._length)
            case "v" if self._is_shared:
                # fastexcel takes the first string where the number is unreadable.
                at = int(place[1]) if (place := _PLACE.fullmatch(self._value)) else 0
                self.text += sum(self.lengths[at : at + 1])
