"""Browsers that are signed in. Each holds a token that stands for a key, and is worth nothing without it.

A ticket is a token that can only be exchanged for a session, and only once, so a link may carry it.
"""

import secrets

from sqlalchemy import ColumnElement, Connection, and_, delete, insert, or_, select

from optserve_store import keys, tables
from optserve_store.database import Now
from optserve_store.keys import Caller
from optserve_store.store import Store
from optserve_store.tables import sessions

SESSION_SECONDS = 7 * 24 * 3600.0
TICKET_SECONDS = 3600.0
PREFIX = "oss_"


def begin(store: Store, key: str, *, ticket: bool = False) -> str | None:
    """A new token for this key, if the key is good."""
    if keys.is_first(store.settings, key):
        return _add(store, None, ticket)
    with store.database.read() as db:
        found = keys.caller(db, key)
    return None if found is None else _add(store, found.key, ticket)


def redeem(store: Store, ticket: str) -> str | None:
    """A session's token in exchange for a ticket, if the ticket is good."""
    with store.database.write() as db:
        used = db.execute(
            delete(sessions).where(_live(store, ticket), sessions.c.is_ticket).returning(sessions.c.key_id)
        ).first()
    return None if used is None else _add(store, used.key_id, ticket=False)


def caller(store: Store, secret: str) -> Caller | None:
    """Who a stored key or a session's token stands for, if it is good."""
    with store.database.read() as db:
        return _of_token(store, db, secret) if secret.startswith(PREFIX) else keys.caller(db, secret)


def _of_token(store: Store, db: Connection, token: str) -> Caller | None:
    session = db.execute(select(sessions.c.key_id).where(_live(store, token), ~sessions.c.is_ticket)).first()
    if session is None:
        return None
    if session.key_id is None:
        return keys.OPERATOR
    return keys.as_caller(db.execute(keys.CALLERS.where(tables.keys.c.id == session.key_id)).first())


def end(store: Store, token: str) -> None:
    with store.database.write() as db:
        db.execute(delete(sessions).where(_live(store, token)))


def _add(store: Store, key_id: str | None, ticket: bool) -> str:
    token = f"{PREFIX}{secrets.token_urlsafe(32)}"
    digest = keys.digest(token) if key_id else _digest_with_first_key(store, token)
    expires_at = Now() + (TICKET_SECONDS if ticket else SESSION_SECONDS)
    with store.database.write() as db:
        db.execute(delete(sessions).where(sessions.c.expires_at <= Now()))
        db.execute(
            insert(sessions).values(sha256=digest, key_id=key_id, is_ticket=ticket, expires_at=expires_at)
        )
    return token


def _live(store: Store, token: str) -> ColumnElement[bool]:
    unrevoked = keys.CALLERS.where(tables.keys.c.id == sessions.c.key_id).exists()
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
