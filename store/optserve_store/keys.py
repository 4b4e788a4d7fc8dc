"""API keys. Only digests are stored; a key is 256 random bits, so a fast hash is enough."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass

from sqlalchemy import func, insert, select, update

from optserve_store import rows
from optserve_store.database import Database, Now
from optserve_store.settings import Settings
from optserve_store.tables import keys


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    sha256: str
    created_at: float
    revoked_at: float | None
    project: str
    scope: str
    idempotency_key: str | None
    request_hash: str | None


def generate() -> str:
    return f"osk_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def create(database: Database, name: str) -> tuple[str, str]:
    """The new key's id, and its secret, which cannot be had again."""
    id, secret = rows.new_id("key"), generate()
    with database.write() as db:
        db.execute(insert(keys).values(id=id, name=name, sha256=digest(secret), created_at=Now()))
    return id, secret


def is_first(settings: Settings, secret: str) -> bool:
    """Whether this is OPTSERVE_API_KEY, which is not stored."""
    first = settings.api_key
    return first is not None and hmac.compare_digest(digest(secret), digest(first.get_secret_value()))


def id_of(database: Database, secret: str) -> str | None:
    """The id of the stored key with this secret, unless it is revoked."""
    query = select(keys.c.id).where(keys.c.sha256 == digest(secret), keys.c.revoked_at.is_(None))
    with database.read() as db:
        return db.execute(query).scalar()


def is_valid(database: Database, secret: str) -> bool:
    return id_of(database, secret) is not None


def list_all(database: Database) -> list[Key]:
    with database.read() as db:
        return [Key(**row) for row in db.execute(select(keys).order_by(keys.c.id)).mappings()]


def revoke(database: Database, id: str) -> None:
    with database.write() as db:
        rows.find(db, keys, id)
        db.execute(
            update(keys).where(keys.c.id == id).values(revoked_at=func.coalesce(keys.c.revoked_at, Now()))
        )
