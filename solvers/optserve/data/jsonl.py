"""Reads JSON Lines: one object to a line, whose keys are the columns."""

import json
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from optserve.data import arrow_cells, layout, table
from optserve.data.cells import Block, Notation, Part
from optserve.data.description import Description
from optserve.data.options import Limits
from optserve.data.parts import Parts
from optserve.data.source import Source, whole_lines
from optserve.data.words import PADDING
from optserve.errors import InputError

Rows = list[dict[str, Any]]

_NESTED = {dict, list}
LONGEST_PREFIX = 500  # It is repeated in the name of each of the object's fields.

# Numbers stay text, so that one grammar serves every format, and warehouses that quote them lose nothing.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class _LateKey(Exception):
    """A key that the first rows lacked."""


def read(parts: Parts, folder: Path) -> Description:
    keys: dict[str, bool] = {}
    with suppress(_LateKey):
        return table.read(parts, folder, lambda source: _open(source, keys))
    for source in parts:
        for rows, _ in _objects(source):
            _learn(keys, rows)
            parts.limits.check("table_columns", len(keys))
    return table.read(parts, folder, lambda source: _open(source, keys))


def _learn(keys: dict[str, bool], rows: Rows) -> None:
    """Note these rows' keys, and for each whether it has ever had a value."""
    if new := [key for key in dict.fromkeys(chain.from_iterable(rows)) if not keys.get(key)]:
        valued = {key for row in rows for key, value in row.items() if value is not None}
        keys |= {key: key in valued for key in new}


def _names(keys: dict[str, bool]) -> list[str]:
    """A null in place of an object is no column of its own."""
    parents = {part for key in keys if "." in key for part in (key.partition(".")[0], key.rpartition(".")[0])}
    return [key for key, has_value in keys.items() if has_value or key not in parents]


def _open(source: Source, keys: dict[str, bool]) -> Part:
    options, batches = source.options, _objects(source)
    first = next(batches, ([], []))
    if not keys:
        _learn(keys, first[0])
    names = _names(keys)
    source.limits.check("table_columns", len(names))
    notation = Notation(options.decimal or ".", options.thousands, options.missing_values)

    def blocks() -> Generator[Block, None, None]:
        for rows, lines in chain([first], batches):
            _learn(keys, rows)
            if _names(keys) != names:
                raise _LateKey
            for some in layout.blocks(len(rows), len(keys)):
                columns = [_column([row.get(key) for row in rows[some]]) for key in names]
                yield arrow_cells.block(columns, [notation] * len(names), np.array(lines[some]))

    return Part([_sound(key).strip(PADDING) for key in names], blocks())


def _objects(source: Source) -> Iterator[tuple[Rows, list[int]]]:
    """Some objects at a time, each with its line."""
    number = 0
    for text in whole_lines(source.text(), source.limits):
        block, lines = str(text[:-1], "utf-8"), []
        if rows := _flat_objects(block):
            yield rows, list(range(number + 1, number + len(rows) + 1))
            number += len(rows)
            continue
        for line in block.split("\n"):
            number += 1
            if line and not line.isspace():
                rows.append(_object(line, number, source.limits))
                lines.append(number)
        if rows:
            yield rows, lines


def _flat_objects(block: str) -> Rows:
    """All the lines in one call, if each is one object with nothing nested. Otherwise none."""
    count = block.count("\n") + 1
    if block.startswith("{") and "[" not in block and block.count("{") == block.count("\n{") + 1 == count:
        with suppress(json.JSONDecodeError):
            rows: Rows = _DECODER.decode("[" + block.replace("\n", ",\n") + "]")
            return rows if len(rows) == count else []
    return []


def _object(line: str, number: int, limits: Limits) -> dict[str, Any]:
    try:
        row = _DECODER.decode(line)
        if isinstance(row, dict):
            objects = line.count("{")
            if objects + line.count("[") > limits.depth:
                limits.check("depth", _depth(row), f"line {number}", "nest it less deeply")
            return _flat(row, number, {}) if objects > 1 else row
        fault = "it is not an object"
    except json.JSONDecodeError as error:
        fault = f"{error.msg}, at character {error.colno}"
    except RecursionError:
        fault = f"it is nested too deeply, past the limit `depth` of {limits.depth:,}"
    raise InputError(
        f'line {number}: {fault}; JSON Lines has one whole object, such as {{"x": 1}}, on each line'
    )


def _depth(row: dict[str, Any]) -> int:
    level: list[Any] = [row]
    depth = 0
    while level:
        inner = chain.from_iterable(each.values() if type(each) is dict else each for each in level)
        level, depth = [value for value in inner if type(value) in _NESTED], depth + 1
    return depth


def _flat(row: dict[str, Any], number: int, flat: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Add its fields to `flat`, with each object inside replaced by its own, named as in `address.city`."""
    for key, value in row.items():
        if not isinstance(value, dict):
            flat[prefix + key] = value
        elif len(name := prefix + key) <= LONGEST_PREFIX:
            _flat(value, number, flat, name + ".")
        else:
            raise InputError(
                f"line {number}: an object's name has over {LONGEST_PREFIX} characters; shorten it"
            )
    return flat


def _column(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells, pa.large_string())
    except (pa.ArrowException, UnicodeError):
        spelt = (cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells)
        return pa.array([cell and _sound(cell) for cell in spelt], pa.large_string())


def _sound(text: str) -> str:
    """JSON can escape half of a surrogate pair, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()
