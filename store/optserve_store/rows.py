"""Creating, finding and listing rows: the part that datasets and jobs have in common."""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Insert,
    RowMapping,
    Select,
    Table,
    any_,
    bindparam,
    delete,
    func,
    insert,
    literal,
    literal_column,
    select,
)
from sqlalchemy.exc import IntegrityError

from optserve import InputError
from optserve_store import bulk
from optserve_store.bulk import Additions
from optserve_store.database import Database, Now
from optserve_store.errors import Conflict, NotFound
from optserve_store.tables import DEFAULT_PROJECT, UNFINISHED, State, datasets, projects

T = TypeVar("T")


class KeyReused(InputError):
    """An idempotency key came back with a different request."""


@dataclass(frozen=True)
class Work:
    """The columns of every work table."""

    id: str
    state: State
    pool: str
    attempt: int
    crashes: int
    expiries: int
    cancel_requested: bool
    lease_expires_at: float | None
    created_at: float
    started_at: float | None
    ended_at: float | None
    error: str | None
    idempotency_key: str | None
    request_hash: str | None
    project: str
    stored_bytes: int | None

    @property
    def ended(self) -> bool:
        return self.state not in UNFINISHED


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None

    @classmethod
    def cut(cls, items: Sequence[T], limit: int, cursor: Callable[[T], object]) -> "Page[T]":
        """The page of a query that asked for one more than `limit`, to learn whether more follow."""
        return cls(list(items[:limit]), str(cursor(items[limit - 1])) if len(items) > limit else None)


@dataclass(frozen=True)
class Idempotency:
    """A client's key for a create, and a digest of what it asked for."""

    idempotency_key: str
    request_hash: str

    @classmethod
    def of(cls, key: str | None, request: object) -> "Idempotency | None":
        if key is None:
            return None
        return cls(key, hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest())


def new_id(prefix: str) -> str:
    """An id that sorts by time of creation, so that one index serves queues and listings."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def is_id(text: str) -> bool:
    return re.fullmatch(r"[a-z]+_[0-9a-f]{24}", text) is not None


def project_of(db: Connection | Engine) -> str | None:
    """The project that it is confined to, if it is."""
    return db.get_execution_options().get("project")


def visible(db: Connection, table: Table) -> list[ColumnElement[bool]]:
    """What a query adds so as to see only the rows of the connection's project."""
    if (project := project_of(db)) is None:
        return []
    own = table.c.project == project
    # SQLite keeps no statistics, and would walk the project's index where another is far narrower.
    return [func.likely(own) if db.dialect.name == "sqlite" else own]


@cache
def _by_id(table: Table) -> Executable:
    return select(table).where(table.c.id == bindparam("id"))


def find(db: Connection, table: Table, id: str) -> RowMapping:
    # Anything may arrive as an id, including bytes that PostgreSQL refuses to compare.
    if is_id(id):
        row = db.execute(_by_id(table), {"id": id}).mappings().first()
        if row is not None and project_of(db) in (None, row["project"]):
            return row
    thing = re.sub("(?<=ch)es$|s$", "", table.name)
    raise NotFound(f"there is no {thing} {id[:80]!r}; it may have been deleted")


@cache
def _holding(table: Table) -> Select[str]:
    return (
        select(table.c.id).where(table.c.id == bindparam("held")).with_for_update(read=True, key_share=True)
    )


def hold(db: Connection, table: Table, id: str | None, field: str) -> None:
    """Keep what new work needs from `remove`, until the transaction that adds the work has ended."""
    if id is not None and db.scalar(_holding(table), {"held": id}) is None:
        raise InputError(f"{id} was deleted just now", field=field)


def remove(db: Connection, table: Table, id: str, *conditions: ColumnElement[bool]) -> None:
    """It waits for those that `hold` the row, so that the conditions and later reads see their work."""
    db.execute(select(table.c.id).filter_by(id=id).with_for_update())
    if not db.execute(delete(table).where(table.c.id == id, *conditions)).rowcount and conditions:
        raise Conflict(f"{id} is in use")


def newest_first(
    db: Connection, table: Table, limit: int, after: str | None, *filters: ColumnElement[bool]
) -> Sequence[RowMapping]:
    """One row more than `limit`, for `Page.cut`."""
    query = select(table).where(*filters, *visible(db, table)).order_by(table.c.id.desc()).limit(limit + 1)
    return db.execute(query.where(table.c.id < after) if after else query).mappings().all()


def among(db: Connection, column: ColumnElement[Any], values: Sequence[object]) -> ColumnElement[bool]:
    """`column IN values`, with one parameter however many values there are."""
    if db.dialect.name == "sqlite":
        return column.in_(select(literal_column("value")).select_from(func.json_each(json.dumps(values))))
    return column == any_(literal(values, ARRAY(column.type)))


def page(
    database: Database,
    table: Table,
    kind: Callable[..., T],
    limit: int,
    after: str | None,
    *filters: ColumnElement[bool],
) -> Page[T]:
    """The newest rows, each made into a `kind` from its columns."""
    with database.read() as db:
        found = Page.cut(newest_first(db, table, limit, after, *filters), limit, lambda row: row["id"])
    return Page([kind(**row) for row in found.items], found.next)


def stored_key(database: Database, key: str) -> str:
    """Each project has keys of its own. No header holds a line break, so no two of them can meet."""
    project = project_of(database.engine) or DEFAULT_PROJECT
    return key if project == DEFAULT_PROJECT else f"{project}\n{key}"


def replay(database: Database, table: Table, once: Idempotency | None) -> RowMapping | None:
    """The row that an earlier request with this key created."""
    if once is None:
        return None
    with database.read() as db:
        query = select(table).where(table.c.idempotency_key == stored_key(database, once.idempotency_key))
        row = db.execute(query).mappings().first()
    if row is not None and row["request_hash"] != once.request_hash:
        made = row.get("id") or row["name"]
        raise KeyReused(
            f"this Idempotency-Key created {made} from a different request; use a new key",
            field="Idempotency-Key",
        )
    return row


def repeatable(
    database: Database, table: Table, once: Idempotency | None, make: Callable[[], RowMapping]
) -> RowMapping:
    """The row of `make`, which checks a request and calls `create`.

    A repeat gets its row even if it would be refused by now, such as for the room that the first one took.
    """
    try:
        return make()
    except (InputError, NotFound, Conflict):
        if (row := replay(database, table, once)) is None:
            raise
        return row


_IF_OPEN = select(projects.c.name).filter_by(name=bindparam("whose"), closed_at=None)


@cache
def _creating(table: Table, may_close: bool, holds: bool) -> Insert:
    statement = insert(table).values(created_at=Now()).returning(table)
    if holds:
        statement = statement.values(dataset_id=_holding(datasets).scalar_subquery())
    # The insert fails once the project is closed, and closing it waits for this lock: nothing is left behind.
    locked = _IF_OPEN.with_for_update(read=True, key_share=True)
    return statement.values(project=locked.scalar_subquery()) if may_close else statement


def create(
    database: Database,
    table: Table,
    once: Idempotency | None,
    along: Callable[[Connection], None] | None = None,
    additions: Additions = (),
    held: str | None = None,
    **values: Any,
) -> RowMapping:
    """Insert a row with what goes `along` with it, or return the one that this idempotency key made.

    `held` is for its `dataset_id`, which it is to `hold`. With nothing `along`, all is a single statement.
    """
    if once is not None:
        values |= vars(once) | {"idempotency_key": stored_key(database, once.idempotency_key)}
    project = project_of(database.engine)
    may_close = project not in (None, DEFAULT_PROJECT)
    values |= {"whose": project} if may_close else {}
    values |= {"held": held} if held else {}
    try:
        with database.write(single=along is None) as db:
            created = bulk.after(db, _creating(table, may_close, bool(held)), values, additions)
            assert created is not None
            if along:
                along(db)
            return created
    except IntegrityError:
        # The unique index settles a race between repeats; looking first would not.
        if (row := replay(database, table, once)) is not None:
            return row
        with database.read() as db:
            if may_close and db.scalar(_IF_OPEN, {"whose": project}) is None:
                raise Conflict(f"the project {project!r} is being deleted") from None
            hold(db, datasets, held, "dataset")
        raise
