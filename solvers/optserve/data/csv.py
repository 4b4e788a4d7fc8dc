"""Reads a delimited table. Decompressing, splitting and storing each have a thread."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from optserve.data import table
from optserve.data.cells import Block, Notation, Part, Spans
from optserve.data.csv_dialect import BadQuoteError, Dialect, ragged, sniff
from optserve.data.csv_kernel import BAD_QUOTE, OPEN_QUOTE, RAGGED, split_rows
from optserve.data.description import Column, Description
from optserve.data.options import Limits
from optserve.data.parts import Parts
from optserve.data.source import Source, ahead
from optserve.data.wide_reads import STRETCH

# So that a block stays in the processor's cache from its splitting to its storing.
BLOCK_CELLS = 2**17

# The dialect is worked out from this many bytes, or more if they hold few lines.
HEAD_BYTES, MOST_HEAD_BYTES, HEAD_LINES = 2**15, 2**23, 60
MARKS_PER_CELL = 10


def read(parts: Parts, folder: Path) -> Description:
    like = parts.like

    def open_part(source: Source) -> Part:
        nonlocal like
        part = _open(source, like)
        if source is parts.first:
            # The other parts are read like the first, since a short one may say little about itself.
            columns = tuple(Column(name or str(at)) for at, name in enumerate(part.names))
            like = Description(0, len(columns), 0, "dense", part.reading, columns)
        return part

    return table.read(parts, folder, open_part)


def _open(source: Source, like: Description | None) -> Part:
    options, limits = source.options, source.limits
    skipped = options.skip_lines or 0
    head, text = _head(_after(skipped, source.text()))
    _check_width(head, limits)
    dialect = sniff(head, options, like)
    limits.check("table_columns", len(dialect.names))
    notation = Notation(dialect.decimal, dialect.thousands, options.missing_values)
    reading = dialect.reading() | {"separator": dialect.separator, "escape": dialect.escape}

    def blocks() -> Generator[Block, None, None]:
        for spans, lines in _rows(_after(dialect.above_data - skipped, text), dialect, limits):
            values, kinds = notation.classify(spans)
            yield Block(values, kinds, spans.take, lines)
        reading["encoding"] = source.encoding

    part = Part(dialect.names, blocks(), "line", reading, dialect.warnings)
    return part if source.is_small else replace(part, blocks=ahead(part.blocks))


def _head(text: Iterator[bytes]) -> tuple[str, Iterator[bytes]]:
    """The first lines, and all the text again."""
    seen, stop, lines = b"", 0, 0
    while stop < HEAD_BYTES or (lines < HEAD_LINES and stop < MOST_HEAD_BYTES):
        if found := seen.find(b"\n", max(stop, HEAD_BYTES if lines >= HEAD_LINES else 0)) + 1:
            stop, lines = found, lines + 1
        elif (block := next(text, None)) is not None and len(seen) < 2 * MOST_HEAD_BYTES:
            seen += block
        else:
            return seen.decode(errors="replace") + "\n", chain([seen, block or b""], text)
    return seen[:stop].decode(), chain([seen], text)


def _check_width(head: str, limits: Limits) -> None:
    """Spare the sniffing of a line that is far too wide, whatever its separator and number marks."""
    far = MARKS_PER_CELL * max(limits.table_columns, Limits.table_columns)
    for line in (line for line in head.split("\n") if len(line) > far and '"' not in line):
        if (marks := max(len(line.split(maxsplit=far)), *map(line.count, ",;|"))) > far:
            limits.check("table_columns", marks)


def _after(lines: int, text: Iterable[bytes]) -> Iterator[bytes]:
    """The text without its first so many lines."""
    for block in text:
        if lines:
            *passed, block = block.split(b"\n", min(lines, len(block)))
            lines -= len(passed)
        if not lines:
            yield block


def _rows(text: Iterable[bytes], dialect: Dialect, limits: Limits) -> Iterator[tuple[Spans, Any]]:
    """The cells of some rows at a time, with the line on which each row starts."""
    width, marks = len(dialect.names), (ord(dialect.separator), ord(dialect.escape))
    pending, left, line, wanted = [], 0, dialect.above_data + 1, 0
    for block in chain(text, [None]):
        pending.append(b"\n" if block is None else block)
        left += len(pending[-1])
        if block is not None and left < min(wanted, limits.line_bytes):
            continue
        joined = bytearray().join([*pending, bytes(STRETCH)])
        rest, size, fault = np.frombuffer(joined, np.uint8, joined.rfind(b"\n") + 1), left, 0
        while rest.size and not fault:
            room = min(max(16, BLOCK_CELLS // width), len(rest) // width + 1)
            bounds, lines = np.empty((2, width, room), np.int64), np.empty(room, np.int64)
            rows, taken, line, fault, cells = split_rows(rest, line, *marks, bounds[0], bounds[1], lines)
            if rows:
                starts, stops = np.ascontiguousarray(bounds[:, :, :rows])
                yield Spans(starts, stops, rest), lines[:rows]
            if fault == RAGGED:
                raise ragged(line, cells, width)
            rest, left = rest[taken:], left - taken
        if fault == BAD_QUOTE or (fault == OPEN_QUOTE and (block is None or left > limits.line_bytes)):
            raise BadQuoteError(line)
        limits.check("line_bytes", left, f"line {line}")
        # A long row is tried again only once the text has doubled, or the time would grow with its square.
        pending, wanted = [bytes(joined[size - left : size])], 2 * left
