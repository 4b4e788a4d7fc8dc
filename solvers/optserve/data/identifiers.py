"""Tells, from the description alone, which columns name rows instead of measuring them."""

import re

from optserve.data.description import Column

# Fewer distinct values than these prove nothing by themselves.
_FEWEST_TEXTS = 10
_FEWEST_NUMBERS = 25
# Drawing n labels from n evenly likely ones gives 0.63 n distinct, and that is still a categorical.
_TEXT_SHARE = 2 / 3
_NUMBER_SHARE = 0.9  # Allows for repeated rows, and for a count that is an estimate.

_WORDS = re.compile(r"ID(?=[A-Z][a-z])|[A-Z]{2,}|[A-Z]?[a-z]+")
_ID_WORDS = frozenset({"id", "uid", "uuid", "guid", "pk", "rowid", "rownum", "rownames", "unnamed"})
_ID_NAMES = frozenset(
    {"index", "idx", "row", "key", "no", "nr", "rownumber", "indexlevel", "serial", "serialno"}
)
_ID_ENDINGS = frozenset({"key", "no", "nr", "number"})


def is_identifier(column: Column, rows: int) -> bool:
    """Whether it is so surely one that it is left out unless it is asked for."""
    present = rows - column.missing
    if column.type == "text":
        fewest = 2 if _is_named_so(column.name) else _FEWEST_TEXTS
        return not column.coded or (column.levels >= fewest and column.levels > _TEXT_SHARE * present)
    return _is_unique(column, present) and _is_named_so(column.name)


def doubt(column: Column, rows: int) -> str | None:
    """Why a column that is kept may be one all the same."""
    present = rows - column.missing
    is_code = column.type == "text" or ((column.whole or column.distinct is None) and not column.boolean)
    if is_code and _is_named_so(column.name):
        return "named like ids"
    if column.type == "text":
        return "every row has a text of its own" if column.levels == present > 2 else None
    if not _is_unique(column, present):
        return None
    counts_rows = present >= _FEWEST_TEXTS and (column.max or 0) - (column.min or 0) == present - 1
    is_numbered = not _ID_ENDINGS.isdisjoint(_words(column.name)[-1:])
    if present >= _FEWEST_NUMBERS or counts_rows or is_numbered:
        return "most rows have a whole number of their own, as with ids"
    return None


def _is_unique(column: Column, present: int) -> bool:
    return column.whole and (column.distinct or 0) > max(_NUMBER_SHARE * present, 2)


def _is_named_so(name: str) -> bool:
    words = _words(name)
    return not _ID_WORDS.isdisjoint(words) or "".join(words) in _ID_NAMES


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]
