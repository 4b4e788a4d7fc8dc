"""Pieces of SQL that DuckDB and PostgreSQL read alike."""

from collections.abc import Iterable, Sequence

ZERO, ONE = "0e0", "1e0"


def name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def text(value: str) -> str:
    # PostgreSQL can be set to read a backslash in quotes as an escape.
    parts = ["'" + part.replace("'", "''") + "'" for part in value.split("\\")]
    return parts[0] if len(parts) == 1 else f"({' || chr(92) || '.join(parts)})"


def number(value: float) -> str:
    """With an exponent, without which DuckDB would take it for a short decimal."""
    digits = repr(float(value) + 0.0).removesuffix(".0")
    digits += "" if "e" in digits else "e0"
    return f"({digits})" if value < 0 else digits


def double(expression: str) -> str:
    return f"CAST({expression} AS DOUBLE PRECISION)"


def cell(column: str) -> str:
    """A column as numbers, with NULL for a gap. DuckDB drops a comparison with NaN on a Parquet file."""
    value = double(name(column))
    return f"CASE WHEN {value} * {ZERO} = {ZERO} THEN {value} END"


def times(left: str, right: str) -> str:
    if ZERO in (left, right):
        return ZERO
    return right if left == ONE else left if right == ONE else f"{left} * {right}"


def total(addends: Iterable[str]) -> str:
    """A long sum is bracketed in groups, since databases limit an expression's depth."""
    parts: Sequence[str] = [addend for addend in addends if addend != ZERO]
    while len(parts) > 1:
        parts = [f"({' + '.join(parts[at : at + 50])})" for at in range(0, len(parts), 50)]
    return parts[0] if parts else ZERO


def case(subject: str, branches: Iterable[tuple[str, str]], otherwise: str) -> str:
    """With no subject, each branch starts with a condition."""
    whens = " ".join(f"WHEN {when} THEN {then}" for when, then in branches)
    return f"CASE {subject}{subject and ' '}{whens} ELSE {otherwise} END" if whens else otherwise
