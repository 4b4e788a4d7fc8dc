"""API keys. Only digests are stored; a key is 256 random bits, so a fast hash is enough."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from optserve_store import projects, rows, scoping
from optserve_store.database import Database, Now
from optserve_store.rows import Idempotency, Page
from optserve_store.settings import Settings
from optserve_store.tables import DEFAULT_PROJECT, keys


class Scope(StrEnum):
    """Each allows all that those before it do. Only OPTSERVE_API_KEY has the last."""

    READ = "read"
    SUBMIT = "submit"
    ADMIN = "admin"
    OPERATOR = "operator"

    def covers(self, other: "Scope") -> bool:
        return _RANKS[self] >= _RANKS[other]


_RANKS = {scope: rank for rank, scope in enumerate(Scope)}


@dataclass(frozen=True)
class Caller:
    """Who a key stands for."""

    key: str | None
    project: str
    scope: Scope


OPERATOR = Caller(None, DEFAULT_PROJECT, Scope.OPERATOR)

# The fields of a `Caller`, for each key that is good.
CALLERS = select(keys.c.id, keys.c.project, keys.c.scope).where(keys.c.revoked_at.is_(None))
_BY_DIGEST = CALLERS.where(keys.c.sha256 == bindparam("digest"))


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    sha256: str
    created_at: float
    revoked_at: float | None
    project: str
    scope: Scope
    idempotency_key: str | None
    request_hash: str | None


def generate() -> str:
    return f"osk_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def create(
    database: Database,
    name: str,
    project: str = DEFAULT_PROJECT,
    scope: Scope = Scope.SUBMIT,
    idempotency_key: str | None = None,
) -> tuple[str, str | None]:
    """The new key's id, and its secret, which not even a repeat gets again."""
    assert scope != Scope.OPERATOR
    database = scoping.confined(database, projects.get(database, project).name)
    id, secret = rows.new_id("key"), generate()
    asked: dict[str, Any] = {"name": name, "scope": scope}
    once = Idempotency.of(idempotency_key, asked)
    made = rows.create(database, keys, once, id=id, sha256=digest(secret), **asked)["id"]
    return made, secret if made == id else None


def is_first(settings: Settings, secret: str) -> bool:
    """Whether this is OPTSERVE_API_KEY, which is not stored."""
    first = settings.api_key
    return first is not None and hmac.compare_digest(digest(secret), digest(first.get_secret_value()))


def caller(db: Connection, secret: str) -> Caller | None:
    """Of the stored key with this secret, unless it is revoked."""
    return as_caller(db.execute(_BY_DIGEST, {"digest": digest(secret)}).first())


def as_caller(row: Any) -> Caller | None:
    """From a row of `CALLERS`."""
    return None if row is None else Caller(row.id, row.project, Scope(row.scope))


def get(database: Database, id: str) -> Key:
    with database.read() as db:
        return Key(**rows.find(db, keys, id))


def page(database: Database, limit: int, after: str | None, project: str | None = None) -> Page[Key]:
    filters = [] if project is None else [keys.c.project == project]
    return rows.page(database, keys, Key, limit, after, *filters)


def revoke(database: Database, id: str) -> None:
    with database.write() as db:
        rows.find(db, keys, id)
        db.execute(
            update(keys).where(keys.c.id == id).values(revoked_at=func.coalesce(keys.c.revoked_at, Now()))
        )
