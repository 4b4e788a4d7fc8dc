"""Reads LIBSVM (svmlight) text: `label [qid:n] index:value ... [# comment]`, one row to a line."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from optserve import threads
from optserve.data import layout
from optserve.data.description import Description
from optserve.data.libsvm_kernel import BAD_LABEL, DUPLICATE, Parsed, parse_lines
from optserve.data.options import LARGEST_INDEX, Limits, ReadOptions
from optserve.data.parts import Parts
from optserve.data.source import Source, whole_lines
from optserve.data.sparse import SparseWriter
from optserve.errors import InputError

_NEWLINE = re.compile(b"\n")


def read(parts: Parts, folder: Path) -> Description:
    options, limits = parts.options, parts.limits
    limits.check("columns", options.columns or 0, "the option columns")
    with SparseWriter(folder, limits) as matrix, layout.ArrayWriter(folder, "y", np.float64) as y:
        parser = _Parser(options, limits, matrix, y)
        for source in parts:
            parser.lines = 0
            for block in whole_lines(_ascii_blocks(source), limits):
                parser.parse(block)
    if y.rows == 0:
        raise InputError("the file is empty but for comments and blank lines")
    base = min(parser.least, 1) if options.index_base is None else options.index_base
    needed = parser.greatest + 1 - base
    limits.check("columns", needed)
    columns = parts.width(needed)
    if columns < 1:
        raise InputError("no line has an index:value pair, so there are no features")
    if needed > columns:
        raise InputError(
            f"the indices run from 0 to {parser.greatest}, which is more than columns={columns}",
            field="columns",
        )
    stored = matrix.finish(columns, shift=parser.shift - base)
    return replace(stored, reading={"index_base": base, "columns": columns}, first_index=base, vectors=("y",))


def _ascii_blocks(source: Source) -> Iterator[bytes]:
    # Outside comments the format is ASCII, so only wide encodings and bare carriage returns need decoding.
    head = source.head
    if b"\0" in head[:64] or (b"\n" not in head and b"\r" in head):
        return source.text()
    blocks = source.blocks()
    return chain([next(blocks).removeprefix(codecs.BOM_UTF8)], blocks)


def _line_start(block: memoryview, at: int) -> int:
    """The start of the first line that begins at `at` or later."""
    found = _NEWLINE.search(block, at - 1) if at else None
    return found.end() if found else at


class _Parser:
    """Parses one block after another, each on several threads, and hands the rows to the writers."""

    def __init__(
        self, options: ReadOptions, limits: Limits, matrix: SparseWriter, y: layout.ArrayWriter
    ) -> None:
        self._options, self._limits, self._matrix, self._y = options, limits, matrix, y
        # Until an index of 0 turns up, the file is taken to count from 1, as most do.
        self.shift = 0 if options.index_base == 0 else 1
        self._lowest = options.index_base or 0
        self._highest = min(options.columns or limits.columns, LARGEST_INDEX) - 1 + self.shift
        self.least, self.greatest = LARGEST_INDEX, -1
        self.lines = 0
        self._reserve(0)

    def _reserve(self, size: int) -> None:
        # Kept from block to block, since touching fresh memory costs as much as parsing into it.
        self._room = size
        self._labels, self._ends = np.empty(size // 2 + 1), np.empty(size // 2 + 1, np.int32)
        self._values, self._indices = np.empty(size // 4 + 1), np.empty(size // 4 + 1, np.int32)

    def parse(self, block: memoryview) -> None:
        if len(block) > self._room:
            self._reserve(2 * len(block))
        address = np.frombuffer(block, np.uint8).ctypes.data

        def parse_part(*bounds: int) -> tuple[int, Parsed]:
            start, stop = (_line_start(block, bound) for bound in bounds)
            rows = self._labels[start // 2 :], self._ends[start // 2 :]
            entries = self._indices[start // 4 :], self._values[start // 4 :]
            allowed = self._lowest, self._highest, self.shift
            return start, Parsed(*parse_lines(address + start, address + stop, *allowed, *rows, *entries))

        for start, parsed in threads.split(parse_part, len(block), work=2 * len(block)):
            self.lines += parsed.lines
            if parsed.fault:
                raise self._explain(parsed, block, address)
            self._keep(start, parsed)

    def _keep(self, start: int, parsed: Parsed) -> None:
        rows = slice(start // 2, start // 2 + parsed.rows)
        entries = slice(start // 4, start // 4 + parsed.entries)
        self._y.append(self._labels[rows])
        self._matrix.append(self._ends[rows], self._indices[entries], self._values[entries])
        if parsed.greatest >= 0:
            self.least, self.greatest = min(self.least, parsed.least), max(self.greatest, parsed.greatest)

    def _explain(self, parsed: Parsed, block: memoryview, address: int) -> InputError:
        line = f"line {self.lines + 1}"
        if parsed.fault == DUPLICATE:
            return InputError(f"{line}: the index {parsed.detail} appears twice; give each index once")
        start = parsed.detail - address
        word = re.split(rb"[ \t\r\n#]", bytes(block[start : start + 60]))[0].decode(errors="replace")
        if parsed.fault == BAD_LABEL:
            return InputError(f"{line}: {_label_fault(word)}")
        index, colon, value = word.partition(":")
        if not colon:
            return InputError(f"{line}: expected index:value, but found {word!r}")
        if not (index.isascii() and index.isdigit()):
            return InputError(f"{line}: the index in {word!r} is not a whole number from 0 up")
        if int(index) < self._lowest:
            return InputError(f"{line}: found the index 0, but index_base is 1", field="index_base")
        if int(index) <= self._highest and len(index) <= 18:
            return InputError(f"{line}: the value {value!r} at index {index} is not a finite number")
        if self._options.columns:
            return InputError(
                f"{line}: the index {index} is past columns={self._options.columns}", field="columns"
            )
        return InputError(
            f"{line}: the index {index} is too large for the limit `columns` of {self._limits.columns:,}; "
            "number the features consecutively"
        )


def _label_fault(word: str) -> str:
    if ":" in word:
        return f"the label is missing before {word!r}"
    if re.fullmatch(r"[-+]?\d+(,[-+]?\d*)+", word):
        return f"{word!r} is a list of labels; multilabel files are not supported, so give one number a row"
    return (
        f"the label {word!r} is not a finite number; LIBSVM labels are numbers "
        "(if the file is a table, set format to csv)"
    )
