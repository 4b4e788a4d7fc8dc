"""Browsers that are signed in. Each holds a token that stands for a key, and is worth nothing without it.

A ticket is a token that can only be exchanged for a session, and only once, so a link may carry it.
"""

import secrets

from sqlalchemy import ColumnElement, and_, delete, exists, insert, or_, select

from optserve_store import keys, tables
from optserve_store.database import Now
from optserve_store.store import Store
from optserve_store.tables import sessions

SESSION_SECONDS = 7 * 24 * 3600.0
TICKET_SECONDS = 3600.0


def begin(store: Store, key: str, *, ticket: bool = False) -> str | None:
    """A new token for this key, if the key is good."""
    if keys.is_first(store.settings, key):
        return _add(store, None, ticket)
    key_id = keys.id_of(store.database, key)
    return None if key_id is None else _add(store, key_id, ticket)


def redeem(store: Store, ticket: str) -> str | None:
    """A session's token in exchange for a ticket, if the ticket is good."""
    with store.database.write() as db:
        used = db.execute(
            delete(sessions).where(_live(store, ticket), sessions.c.is_ticket).returning(sessions.c.key_id)
        ).first()
    return None if used is None else _add(store, used.key_id, ticket=False)


def is_valid(store: Store, token: str) -> bool:
    with store.database.read() as db:
        return bool(db.scalar(select(exists().where(_live(store, token), ~sessions.c.is_ticket))))


def end(store: Store, token: str) -> None:
    with store.database.write() as db:
        db.execute(delete(sessions).where(_live(store, token)))


def _add(store: Store, key_id: str | None, ticket: bool) -> str:
    token = f"oss_{secrets.token_urlsafe(32)}"
    digest = keys.digest(token) if key_id else _digest_with_first_key(store, token)
    expires_at = Now() + (TICKET_SECONDS if ticket else SESSION_SECONDS)
    with store.database.write() as db:
        db.execute(delete(sessions).where(sessions.c.expires_at <= Now()))
        db.execute(
            insert(sessions).values(sha256=digest, key_id=key_id, is_ticket=ticket, expires_at=expires_at)
        )
    return token


def _live(store: Store, token: str) -> ColumnElement[bool]:
    unrevoked = exists().where(tables.keys.c.id == sessions.c.key_id, tables.keys.c.revoked_at.is_(None))
    return and_(
        sessions.c.expires_at > Now(),
        or_(
            and_(sessions.c.sha256 == keys.digest(token), unrevoked),
            and_(sessions.c.sha256 == _digest_with_first_key(store, token), sessions.c.key_id.is_(None)),
        ),
    )


def _digest_with_first_key(store: Store, token: str) -> str:
    # OPTSERVE_API_KEY has no row to revoke. With it in the digest, changing it ends its sessions.
    first = store.settings.api_key
    return keys.digest(f"{token} {first.get_secret_value() if first else ''}")
