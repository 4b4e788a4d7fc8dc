"""Stores a table, from any format, as one dense matrix in which a text column holds codes for its levels."""

import re
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal

import numpy as np

from optserve.data import layout, levels
from optserve.data.cell_kernels import EMPTY, FRACTION, INFINITE, LONG, MISSING, TRUTH, WHOLE, WORD
from optserve.data.cells import Block, Part
from optserve.data.csv_notation import is_marked_number, is_number, plain
from optserve.data.description import Column, Description
from optserve.data.parts import Parts
from optserve.data.source import Source
from optserve.data.summaries import Summaries, Tally
from optserve.errors import InputError
from optserve.features import listing

# A column that has neither a name nor a value, like a spreadsheet's margin, is dropped.
# With no header none is: columns are then known only by their positions, which must not shift.
Type = Literal["number", "text", "dropped"]

# Among numbers, up to this many words, or this share of the cells, are slips. More make a text column.
STRAY_WORDS = 10
STRAY_SHARE = 0.05
# So is one word, however often it comes, among more distinct numbers than a list of categories would have.
STRAY_LEVELS = 25

# In fewer rows, the last may be the sum of the others by chance, so it must also be called a total.
LEAST_SUMMED_ROWS = 8
_TOTAL = re.compile(r"(?i)(grand )?(tota+l\w*|totaux|sum(me|a)?|somme|gesamt\w*|all)\b")

_TYPE_OPTIONS: dict[str, Type] = {
    "text_columns": "text",
    "number_columns": "number",
    "skip_columns": "dropped",
}
# A number with a unit, in brackets, or with its sign last.
_AMOUNT = re.compile(r"[-(]?([$€£¥₹] ?|[A-Z]{3} )?-?\d+([.,' ]\d+)*( ?[-%$€£¥]| [^\d\s]{1,7})?\)?")


def read(parts: Parts, folder: Path, open_part: Callable[[Source], Part]) -> Description:
    table = _Table(parts, open_part)
    with TemporaryFile(dir=folder) as spool:
        # The first rows nearly always tell each column's type, which saves a pass over the file.
        if not table.write(folder, spool):
            table.write(folder, spool)
        table.refuse_totals()
        table.refuse_bad_cells()
        return table.describe()


class _Table:
    def __init__(self, parts: Parts, open_part: Callable[[Source], Part]) -> None:
        self._parts, self._open_part = parts, open_part
        self._options, self._limits = parts.options, parts.limits
        self._names: list[str] = []
        self._types: list[Type] = []

    def write(self, folder: Path, spool: IO[bytes]) -> bool:
        """Store the cells. False means that the whole file gave other types than were used for it."""
        started = False
        with layout.ArrayWriter(folder, "X", np.float64) as matrix, closing(self._blocks()) as blocks:
            for block, unit in blocks:
                if not started:
                    self._tally = Tally(len(self._names))
                self._tally.add(block, unit)
                if not started:
                    self._start(spool)
                    started = True
                self._store(block, matrix)
                self._last = block, unit
        if not started:
            raise InputError("the table has no rows of data")
        used, self._types = self._types, self._types_so_far()
        if used == self._types:
            layout.reshape(layout.array_path(folder, "X"), (self._tally.rows, len(self._kept)))
            levels.write(self._levels.values(), folder)
        return used == self._types

    def _blocks(self) -> Generator[tuple[Block, str], None, None]:
        """Every part's rows, with the columns in the first part's order, and how to say where a row is."""
        wanted = self._options.max_rows or sys.maxsize
        for source in self._parts:
            part = self._open_part(source)
            names, renamed = _distinct(self._given_names(part))
            constants = {name: cell for name, cell in source.partition.items() if name not in names}
            names += constants
            if not self._names:
                self._adopt(part, names, renamed)
            order = self._order(names)
            with closing(part.blocks):
                for block in part.blocks:
                    block = block.with_constants(list(constants.values())) if constants else block
                    block = block.rows(np.arange(wanted)) if len(block.lines) > wanted else block
                    if len(block.lines):
                        yield block.take(order) if order else block, f"{self._parts.where}{part.unit}"
                    if not (wanted := wanted - len(block.lines)):
                        return

    def _given_names(self, part: Part) -> Sequence[str | None]:
        given = self._options.column_names
        if given and len(given) != len(part.names):
            raise InputError(
                f"column_names has {len(given):,} names, but the table has {len(part.names):,} columns",
                field="column_names",
            )
        return given or part.names

    def _adopt(self, part: Part, names: list[str], renamed: list[str]) -> None:
        self._limits.check("table_columns", len(names))
        self._part, self._names, self._warnings = part, names, list(part.warnings)
        self._unnamed = {at for at, name in enumerate(self._given_names(part)) if name == ""}
        if renamed:
            self._warnings.append(f"the header repeats names; the repeats are called {listing(renamed)}")
        like = self._parts.like
        self._known = {each.name: each for each in like.table if each.missing < like.rows} if like else {}
        self._chosen: dict[str, Type] = {name: column.type for name, column in self._known.items()}
        self._chosen |= dict.fromkeys(like.reading.get("skip_columns", ()) if like else (), "dropped")
        for option, kind in _TYPE_OPTIONS.items():
            chosen = getattr(self._options, option) or ()
            if unknown := sorted(set(chosen) - set(names)):
                raise InputError(
                    f"there is no column {unknown[0]!r}; the columns are {listing(names)}", field=option
                )
            self._chosen |= dict.fromkeys(chosen, kind)

    def _order(self, names: list[str]) -> list[int] | None:
        if names == self._names:
            return None
        if odd := sorted(set(names) ^ set(self._names)):
            raise InputError(f"its columns differ from the first part's, in {listing(odd)}")
        places = {name: at for at, name in enumerate(names)}
        return [places[name] for name in self._names]

    def _start(self, spool: IO[bytes]) -> None:
        self._types = self._types or self._types_so_far()
        self._kept = [at for at, kind in enumerate(self._types) if kind != "dropped"]
        self._levels = {at: levels.Levels(spool) for at in self._kept if self._types[at] == "text"}
        self._summaries = Summaries([at for at in self._kept if self._types[at] == "number"])

    def _store(self, block: Block, matrix: layout.ArrayWriter) -> None:
        self._limits.check_arrays(8 * self._tally.rows * len(self._kept), "the table")
        remembered = 0
        for at, column in self._levels.items():
            column.encode(block.text(at), block.kinds[at], block.values[at])
            remembered += column.count * column.coded
            if remembered > self._limits.levels:
                where = f"the table, with the text column {self._names[at]!r},"
                self._limits.check("levels", remembered, where, "add it to skip_columns")
        self._summaries.add(block.values)
        matrix.append(
            (block.values if len(self._kept) == len(self._names) else block.values[self._kept]).T.ravel()
        )

    def _types_so_far(self) -> list[Type]:
        return [self._type(at, counts) for at, counts in enumerate(self._tally.counts.T.tolist())]

    def _type(self, position: int, counts: list[int]) -> Type:
        if chosen := self._chosen.get(self._names[position]):
            return chosen
        numbers = counts[WHOLE] + counts[FRACTION] + counts[LONG] + counts[INFINITE]
        if numbers == counts[WORD] == 0:
            return "dropped" if position in self._unnamed and counts[EMPTY] == self._tally.rows else "number"
        # Whole numbers are codes if the file calls them strings, and ids if float64 would merge them.
        declared = self._part.declared.get(position)
        if declared == "category" or ((declared or counts[LONG]) and not counts[FRACTION]):
            return "text"
        words = counts[WORD] + counts[TRUTH]
        return "text" if words > min(numbers, max(STRAY_WORDS, STRAY_SHARE * (numbers + words))) else "number"

    def refuse_totals(self) -> None:
        """A last row of totals would pass for data, and outweigh all the rest."""
        (block, unit), rows = self._last, self._tally.rows
        if self._options.max_rows:
            return
        last, kinds = block.values[:, -1], block.kinds[:, -1]
        numbers = [at for at in self._kept if self._types[at] == "number" and kinds[at] <= FRACTION]
        sums = sum(self._summaries.is_sum_of_others(at, last[at]) for at in numbers)
        words = (block.text(at).excerpt(-1) for at in np.flatnonzero(kinds == WORD).tolist())
        is_plain_to_see = rows >= LEAST_SUMMED_ROWS and sums >= max(2, len(numbers) / 2)
        if is_plain_to_see or (sums and any(map(_TOTAL.match, words))):
            raise InputError(
                f"{unit} {block.lines[-1]} holds the totals of the rows above; delete it, "
                f"or set max_rows to {rows - 1} to leave it out, or to {rows} to keep it",
                field="max_rows",
            )

    def _has_one_stray_word(self, position: int) -> bool:
        counts, found = self._tally.counts[:, position], self._levels[position]
        word = self._tally.first(position, WORD)
        is_free = self._names[position] not in self._chosen and position not in self._part.declared
        if not (word and is_free and found.count > STRAY_LEVELS and not counts[LONG]):
            return False
        return bool(found.commonest().get(word.text) == counts[WORD])

    def refuse_bad_cells(self) -> None:
        faults = []
        for at in self._kept:
            if self._types[at] == "number" or self._has_one_stray_word(at):
                is_mixed = self._names[at] not in self._chosen and self._tally.counts[:TRUTH, at].any()
                if cell := self._tally.first(at, INFINITE, WORD, TRUTH if is_mixed else WORD):
                    faults.append((cell.row, at, cell))
        if not faults:
            return
        _, position, cell = min(faults)
        if cell == self._tally.first(position, INFINITE):
            advice = "replace it with a number, or leave the cell empty"
        elif is_marked_number(plain(cell.text)):
            decimal = self._part.reading.get("decimal", ".")
            advice = f"the decimal mark was taken to be {decimal!r}; set decimal or thousands"
        else:
            advice = "correct it, add it to missing_values, or add the column to text_columns"
        name = self._names[position]
        raise InputError(f"{cell.place}, column {name!r}: {cell.text!r} is not a finite number; {advice}")

    def describe(self) -> Description:
        rows, columns = self._tally.rows, len(self._kept)
        if not columns:
            raise InputError("the table has no columns left to read")
        table = tuple(map(self._column, self._kept))
        if self._kept[0] == 0 and 0 in self._unnamed:
            self._warnings.append("the first column has no name; if it numbers the rows, add 0 to exclude")
        reading = dict(self._part.reading)
        if not (self._options.encoding or (encoding := reading.get("encoding", "utf")).startswith("utf")):
            self._warnings.append(f"the text was taken to be {encoding}; if letters are wrong, set encoding")
        if self._options.missing_values is not None:
            reading["missing_values"] = list(self._options.missing_values)
        if self._options.skip_columns:
            reading |= {"column_names": self._names, "skip_columns": list(self._options.skip_columns)}
        return Description(
            rows, columns, rows * columns, "dense", reading, table, warnings=(*self._warnings,)
        )

    def _column(self, position: int) -> Column:
        name, counts = self._names[position], self._tally.counts[:, position].tolist()
        missing = counts[MISSING] + counts[EMPTY]
        present, gap = self._tally.rows - missing, self._tally.first(position, MISSING, EMPTY)
        line = gap.line if gap else None
        if self._types[position] == "number":
            facts = self._summaries.facts(position, present)
            facts |= {"whole": present > 0 == counts[FRACTION], "boolean": 0 < present == counts[TRUTH]}
            return Column(name, "number", missing, first_missing_line=line, **facts)
        found = self._levels[position]
        commonest = found.commonest()
        cell = self._tally.first(position, WORD) or self._tally.first(position, LONG)
        example = cell.text if cell else next(iter(commonest), "")[:60]
        if name not in self._chosen and (doubt := self._doubt(position, counts, example)):
            self._warnings.append(f"column {name!r} is read as text, since {doubt}")
        known = self._known.get(name)
        if (
            known
            and 0 < known.levels == len(known.commonest)
            and commonest
            and commonest.keys().isdisjoint(known.commonest)
        ):
            self._warnings.append(
                f"column {name!r} has {listing(list(commonest))}, "
                f"where the file that it is read like has {listing(list(known.commonest))}"
            )
        return Column(name, "text", missing, found.count, example, line, found.count, commonest, found.coded)

    def _doubt(self, position: int, counts: list[int], example: str) -> str | None:
        """Why a column is text, if it may have been meant as numbers."""
        if self._part.declared.get(position) == "category":
            return None
        if not counts[WORD] + counts[TRUTH]:
            cause = (
                "its numbers are too long for float64" if counts[LONG] else "the file stores it as strings"
            )
            return f"{cause}; to read it as numbers, add it to number_columns"
        cause = f"it has cells such as {example!r}"
        if is_marked_number(plain(example)):
            return f"{cause}; if those are numbers, set decimal or thousands"
        if _AMOUNT.fullmatch(plain(example)) and not is_number(example):
            return f"{cause}; if those are amounts, save them as plain numbers"
        if counts[WHOLE] + counts[FRACTION] > counts[WORD]:
            return (
                f"{cause} ({counts[WORD]:,} of them) among its numbers; if they are gaps, set missing_values"
            )
        return None


def _distinct(names: Sequence[str | None]) -> tuple[list[str], list[str]]:
    """A distinct name for each column, and those among them that had to change."""
    wanted = [name or str(position) for position, name in enumerate(names)]
    taken, copies, distinct, renamed = set(wanted), dict.fromkeys(wanted, 0), [], []
    for original in wanted:
        name = original
        copies[original] += 1
        if copies[original] > 1:
            while (name := f"{original}_{copies[original]}") in taken:
                copies[original] += 1
            taken.add(name)
            renamed.append(name)
        distinct.append(name)
    return distinct, renamed
