"""Projects, and the limits that the operator sets for each."""

import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field
from sqlalchemy import ColumnElement, Connection, delete, select, update
from sqlalchemy.exc import IntegrityError

from optserve import InputError
from optserve_store import rows, s3
from optserve_store.database import Database, Now
from optserve_store.errors import Conflict, NotFound
from optserve_store.rows import Idempotency, Page
from optserve_store.sections import Section, Whole
from optserve_store.settings import Settings
from optserve_store.tables import DEFAULT_PROJECT, keys, metadata, projects, sessions

if TYPE_CHECKING:
    from optserve_store.store import Store

NAME = r"[a-z0-9][a-z0-9_-]{0,62}"
# How long another process may go on with a project's old limits.
STALE_SECONDS = 1.0

_c = projects.c


def _name(text: str) -> str:
    if not re.fullmatch(NAME, text):
        raise InputError("use up to 63 small letters, digits, - and _, starting with a letter or a digit")
    return text


Name = Annotated[str, AfterValidator(_name), Field(json_schema_extra={"pattern": f"^{NAME}$"})]
Prefixes = Annotated[list[Annotated[str, AfterValidator(s3.checked_prefix)]], Field(max_length=100)]


class Limits(Section):
    """Null means the server's setting."""

    max_storage_bytes: Whole | None = Field(None, ge=0, lt=2**62)
    max_running_jobs: Whole | None = Field(None, gt=0, lt=2**31)
    requests_per_minute: Whole | None = Field(None, gt=0, lt=2**31)
    retention_days: float | None = Field(None, gt=0, le=1e6)
    s3_read_prefixes: Prefixes | None = Field(
        None, description="Where on S3 it may read. The server's setting holds only for `default`."
    )
    s3_write_prefixes: Prefixes | None = Field(None, description="Likewise, where it may write.")


class ProjectSpec(Limits):
    name: Name


@dataclass(frozen=True)
class Project:
    name: str
    created_at: float
    closed_at: float | None
    max_storage_bytes: int | None
    max_running_jobs: int | None
    requests_per_minute: int | None
    retention_days: float | None
    s3_read_prefixes: list[str] | None
    s3_write_prefixes: list[str] | None
    paid_off_at: float | None
    idempotency_key: str | None
    request_hash: str | None


_lately: dict[tuple[object, str], tuple[float, Project]] = {}  # By the pool of connections, and the name.


def create(database: Database, spec: ProjectSpec, idempotency_key: str | None = None) -> Project:
    values = spec.model_dump()
    try:
        return Project(**rows.create(database, projects, Idempotency.of(idempotency_key, values), **values))
    except IntegrityError:
        raise Conflict(f"there is a project {spec.name!r} already; choose another name") from None


def find(db: Connection, name: str, *, locked: bool = False) -> Project:
    query = select(projects).where(_c.name == name, *_visible(db))
    if re.fullmatch(NAME, name):
        for row in db.execute(query.with_for_update() if locked else query).mappings():
            return Project(**row)
    raise NotFound(f"there is no project {name[:80]!r}; it may have been deleted")


def get(database: Database, name: str) -> Project:
    with database.read() as db:
        return find(db, name)


def own(store: "Store") -> Project:
    """The project that the store is confined to, as it was at most `STALE_SECONDS` ago."""
    engine, now = store.database.engine, time.monotonic()
    name = rows.project_of(engine) or DEFAULT_PROJECT
    read_at, project = _lately.get((engine.pool, name), (0.0, None))
    if project is None or now - read_at > STALE_SECONDS:
        project = get(store.database, name)
        _lately[engine.pool, name] = now, project
    return project


def settings(store: "Store") -> Settings:
    """The server's settings as they hold for the project that the store is confined to."""
    project = own(store)
    changed: dict[str, Any] = {name: getattr(project, name) for name in Limits.model_fields}
    for name in ("s3_read_prefixes", "s3_write_prefixes"):
        # Projects that shared the server's prefixes could read what each other wrote.
        if changed[name] is not None or project.name != DEFAULT_PROJECT:
            changed[name] = ",".join(changed[name] or ())
    return store.settings.model_copy(update={key: each for key, each in changed.items() if each is not None})


def page(database: Database, limit: int, after: str | None) -> Page[Project]:
    """By name."""
    query = select(projects).where(_c.name > (after or "")).order_by(_c.name).limit(limit + 1)
    with database.read() as db:
        found = [Project(**row) for row in db.execute(query.where(*_visible(db))).mappings()]
    return Page.cut(found, limit, lambda project: project.name)


def change(database: Database, name: str, limits: Limits) -> Project:
    """Set the limits that were given, and leave the others."""
    values = limits.model_dump(exclude_unset=True)
    if "requests_per_minute" in values:
        values["paid_off_at"] = None
    with database.write() as db:
        find(db, name)
        if values:
            db.execute(update(projects).where(_c.name == name).values(values))
        changed = find(db, name)
    _lately.clear()
    return changed


def close(database: Database, name: str, *, purge: bool) -> None:
    """Delete its keys and refuse anything new in it. Unless it is to be purged, it must hold nothing else."""
    with database.write() as db:
        find(db, name, locked=True)  # Waits for those that are adding to it.
        if name == DEFAULT_PROJECT:
            raise Conflict(f"the project {name!r} is that of OPTSERVE_API_KEY, and cannot be deleted")
        works = (table for table in metadata.sorted_tables if "project" in table.c and "state" in table.c)
        for table in () if purge else works:
            if db.scalar(select(table.c.id).filter_by(project=name).limit(1)):
                raise Conflict(f"the project still has {table.name}; purge it to delete all that it holds")
        db.execute(update(projects).where(_c.name == name).values(closed_at=Now()))
        db.execute(delete(sessions).where(sessions.c.key_id.in_(select(keys.c.id).filter_by(project=name))))
        db.execute(delete(keys).filter_by(project=name))


def forget(database: Database, name: str) -> None:
    """Free the name of a closed project that has been emptied."""
    with database.write() as db:
        db.execute(delete(projects).where(_c.name == name, _c.closed_at.is_not(None)))
    _lately.clear()


def _visible(db: Connection) -> list[ColumnElement[bool]]:
    return [] if (project := rows.project_of(db)) is None else [_c.name == project]
