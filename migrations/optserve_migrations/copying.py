"""Copies rows from one database to another, of either kind, at any revision of the schema."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy import JSON, Connection, LargeBinary, MetaData, Table, delete, insert, select

# Rows that are in memory at a time. One with bytes in it may be a whole model.
ROWS, LARGE_ROWS = 250, 8


def tables_of(db: Connection) -> dict[str, Table]:
    """As they are in the database, each after those that it refers to."""
    found = MetaData()
    found.reflect(db)
    for table in found.tables.values():
        for column in table.c:
            if isinstance(column.type, JSON):
                column.type.none_as_null = True
    return {table.name: table for table in found.sorted_tables if table.name != "alembic_version"}


def copy_rows(source: Connection, target: Connection, but: Collection[str] = ()) -> None:
    """Fill the target's tables and columns from the source's, in place of what migrations put there."""
    originals, copies = tables_of(source), tables_of(target)
    with _without_triggers(target, copies.values()):
        for copy in reversed(copies.values()):
            target.execute(delete(copy))
        for name, copy in copies.items():
            if name not in but:
                is_large = any(isinstance(column.type, LargeBinary) for column in copy.c)
                query = select(*(originals[name].c[column.name] for column in copy.c))
                query = query.execution_options(yield_per=LARGE_ROWS if is_large else ROWS)
                for rows in source.execute(query).mappings().partitions():
                    target.execute(insert(copy), list(map(dict, rows)))


@contextmanager
def _without_triggers(db: Connection, tables: Collection[Table]) -> Iterator[None]:
    """What they wrote in the source is copied like any other row, and must not be written twice."""
    quote = db.dialect.identifier_preparer.quote
    if db.dialect.name == "sqlite":
        found = db.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").all()
        switches = [(f"DROP TRIGGER {quote(name)}", definition) for name, definition in found]
    else:
        altering = [f"ALTER TABLE {quote(table.name)}" for table in tables]
        switches = [(f"{each} DISABLE TRIGGER USER", f"{each} ENABLE TRIGGER USER") for each in altering]
    for off, _ in switches:
        db.exec_driver_sql(off)
    yield
    for _, on in switches:
        db.exec_driver_sql(on)
