"""One level can be written in several ways, since each program that reads a column guesses its type."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from optserve.data.encoding.cells import as_number
from optserve.data.words import PADDING

Meaning = float | datetime

# DuckDB reads a column of these words as true and false.
_ANSWERS = {"yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0}
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d|$)", re.ASCII)


def plainest(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def moment(cell: object) -> datetime | None:
    """In UTC, if the cell is a date or a timestamp."""
    if _DATE.match(text := str(cell).strip(PADDING)):
        with suppress(ValueError, OverflowError):
            found = datetime.fromisoformat(text)
            return found.astimezone(UTC).replace(tzinfo=None) if found.tzinfo else found
    return None


def meanings(levels: list[str]) -> list[Meaning | None]:
    """What each of a column's texts stands for. A number that a float may not hold exactly is only text."""
    if all(level.lower() in _ANSWERS for level in levels):
        return [_ANSWERS[level.lower()] for level in levels]
    numbers = zip(levels, map(as_number, levels), strict=True)
    return [moment(level) if x is None else x if abs(x) < 2**53 else None for level, x in numbers]


def in_sql(level: str, meaning: Meaning | None) -> list[str]:
    """What casting the level to text may give."""
    if isinstance(meaning, datetime):
        whole = meaning.isoformat(" ")
        whole = whole.rstrip("0") if meaning.microsecond else whole
        return [level, whole, f"{whole}+00", whole.removesuffix(" 00:00:00")]
    if meaning is None:
        return [level]
    truth = ["true" if meaning else "false"] if level[0].isalpha() else []
    return [level, *truth, plainest(meaning), repr(meaning)]
