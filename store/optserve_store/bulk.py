"""Adds rows to several tables in one trip to the database.

PostgreSQL gets one statement, whose text does not depend on the number of rows, so it is planned once.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import JSON, Connection, LargeBinary, Table
from sqlalchemy.dialects import postgresql

Rows = Sequence[Mapping[str, Any]]

_HELD = "held rows"


def add(db: Connection, table: Table, rows: Rows) -> None:
    """Each row has every column."""
    if not rows:
        return
    if db.dialect.name == "sqlite":
        db.exec_driver_sql(_for_sqlite(table), _with_json_as_text(table, rows))
    elif _HELD in db.info:
        db.info[_HELD].append((table, rows))
    else:
        _send(db, [(table, rows)])


@contextmanager
def together(db: Connection) -> Iterator[None]:
    """What the block adds may be held back until its end, so the block must not read it."""
    info = db.info
    held = info[_HELD] = list[tuple[Table, Rows]]()
    try:
        yield
    finally:
        del info[_HELD]
    if held:
        _send(db, held)


def _send(db: Connection, additions: Sequence[tuple[Table, Rows]]) -> None:
    """Rows travel as JSON. In place of bytes they have a position in an array that goes beside them."""
    binaries: list[bytes] = [b""]  # An array of nothing has no type.

    def placed(value: bytes | None) -> int | None:
        if value is None:
            return None
        binaries.append(value)
        return len(binaries)

    parameters: dict[str, object] = {"binaries": binaries}
    for position, (table, rows) in enumerate(additions):
        if names := _columns_of(table, LargeBinary):
            rows = [{**row, **{name: placed(row[name]) for name in names}} for row in rows]
        parameters[f"rows{position}"] = to_json(rows).decode()
    db.exec_driver_sql(_for_postgres(*(table for table, _ in additions)), parameters)


@cache
def _for_postgres(*tables: Table) -> str:
    dialect, parts = postgresql.dialect(), []  # type: ignore[no-untyped-call]
    for position, table in enumerate(tables):
        binary = _columns_of(table, LargeBinary)
        taken = (f"(%(binaries)b::bytea[])[{c.name}]" if c.name in binary else c.name for c in table.c)
        typed = (f"{c.name} {'integer' if c.name in binary else c.type.compile(dialect)}" for c in table.c)
        parts.append(
            f"part{position} AS (INSERT INTO {table.name} ({', '.join(table.c.keys())}) "
            f"SELECT {', '.join(taken)} FROM json_to_recordset(%(rows{position})s) AS r({', '.join(typed)}))"
        )
    return f"WITH {', '.join(parts)} SELECT"


@cache
def _for_sqlite(table: Table) -> str:
    names = table.c.keys()
    return f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(f':{n}' for n in names)})"


def _with_json_as_text(table: Table, rows: Rows) -> Rows:
    for name in _columns_of(table, JSON):
        rows = [{**row, name: to_json(row[name]).decode()} for row in rows]
    return rows


@cache
def _columns_of(table: Table, kind: type) -> list[str]:
    return [column.name for column in table.c if isinstance(column.type, kind)]
