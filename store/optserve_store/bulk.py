"""Adds rows to several tables in one trip to the database, if need be along with the change that they follow.

PostgreSQL gets one statement, whose text does not depend on the number of rows, so it is planned once.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import (
    JSON,
    BindParameter,
    Connection,
    Executable,
    Insert,
    Integer,
    LargeBinary,
    RowMapping,
    Select,
    Table,
    Update,
    bindparam,
    column,
    func,
    insert,
    select,
)

Rows = Sequence[Mapping[str, Any]]  # Each has every column.
Additions = Sequence[tuple[Table, Rows]]

_GATHERED = "gathered rows"


def add(db: Connection, table: Table, rows: Rows) -> None:
    if rows and _GATHERED in db.info:
        db.info[_GATHERED].append((table, rows))
    elif rows:
        send(db, [(table, rows)])


@contextmanager
def gathered(db: Connection) -> Iterator[Additions]:
    """What the block adds is only listed, for `send` or `after`."""
    info = db.info
    info[_GATHERED] = []
    try:
        yield info[_GATHERED]
    finally:
        del info[_GATHERED]


def send(db: Connection, additions: Additions) -> None:
    if db.dialect.name == "sqlite":
        for table, rows in additions:
            db.exec_driver_sql(_for_sqlite(table), _with_json_as_text(table, rows))
    elif additions:
        db.execute(_adding(*(table for table, _ in additions)), _parameters(additions))


def after(
    db: Connection, change: Insert | Update, values: Mapping[str, Any], additions: Additions
) -> RowMapping | None:
    """The row that `change` returns. If there is none, nothing is added.

    `values` has its parameters, and any further columns to set.
    """
    if db.dialect.name == "sqlite" or not additions:
        if (row := db.execute(change, values).mappings().first()) is not None:
            send(db, additions)
        return row
    names = tuple(name for name in values if name in change.table.c)
    own = {f"new_{name}" if name in names else name: value for name, value in values.items()}
    statement = _adding_after(change, names, *(table for table, _ in additions))
    return db.execute(statement, own | _parameters(additions)).mappings().first()


def _parameters(additions: Additions) -> dict[str, object]:
    """Rows travel as JSON. Bytes go beside that, all joined, and a row has the place of its own."""
    parts: list[bytes] = []
    end = 1

    def placed(row: Mapping[str, Any], name: str) -> Mapping[str, Any]:
        nonlocal end
        if (value := row[name]) is None:
            return row
        parts.append(value)
        start, end = end, end + len(value)
        return {**row, name: start, f"{name}_size": len(value)}

    parameters: dict[str, object] = {}
    for position, (table, rows) in enumerate(additions):
        for name in _columns_of(table, LargeBinary):
            rows = [placed(row, name) for row in rows]
        parameters[f"rows_{position}"] = to_json(rows).decode()
    return parameters | {"bytes": b"".join(parts)}


def _received(table: Table, position: int) -> Select[Any]:
    binary = _columns_of(table, LargeBinary)
    fields = [column(each.name, Integer if each.name in binary else each.type) for each in table.c]
    fields += [column(f"{name}_size", Integer) for name in binary]
    rows = func.json_to_recordset(bindparam(f"rows_{position}")).table_valued(*fields)
    given = rows.render_derived(with_types=True).c
    joined: BindParameter[bytes] = bindparam("bytes")
    return select(
        *(
            func.substr(joined, given[name], given[f"{name}_size"]) if name in binary else given[name]
            for name in table.c.keys()  # noqa: SIM118 (iterating gives the columns)
        )
    )


def _with_insertions(statement: Select[Any], tables: Sequence[Table], *conditions: Any) -> Executable:
    for position, table in enumerate(tables):
        rows = _received(table, position).where(*conditions)
        statement = statement.add_cte(insert(table).from_select(table.c.keys(), rows).cte())
    return statement


@cache
def _adding(*tables: Table) -> Executable:
    return _with_insertions(select(1), tables)


@lru_cache
def _adding_after(change: Insert | Update, names: tuple[str, ...], *tables: Table) -> Executable:
    changed = change.values({name: bindparam(f"new_{name}") for name in names}).cte("changed")
    return _with_insertions(select(changed), tables, select(1).select_from(changed).exists())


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
    return [each.name for each in table.c if isinstance(each.type, kind)]
