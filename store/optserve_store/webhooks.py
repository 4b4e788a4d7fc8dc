"""Webhooks: a message that is owed to someone once a piece of work, its subject, has ended.

The row is written together with its subject, so no ending can be missed, however it comes about.
"""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pydantic import Field, field_validator
from sqlalchemy import Column, Connection, Double, Index, Integer, Table, Text, delete, insert, select, update

from optserve import InputError
from optserve_store import rows
from optserve_store.database import Database, Now
from optserve_store.rows import Page
from optserve_store.sections import Section
from optserve_store.settings import Settings
from optserve_store.tables import UNFINISHED, in_a_project, metadata

# The pauses between attempts, in seconds: a day and a half in all.
PAUSES = (1, 5, 30, 120, 600, 1800, 7200, 18_000, 36_000, 72_000)
SECRET_BYTES = range(24, 65)

# Narrower than a URL may be, so that no two parsers can disagree about the host.
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-zA-Z0-9._-]+|\[[0-9a-fA-F:]+\])(?::(?P<port>[0-9]{1,5}))?([/?][!-~]*)?"
)


class Delivery(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    # No foreign key: the subject may be in any work table.
    Column("subject", Text, nullable=False),
    Column("host", Text, nullable=False),
    # Erased once there is nothing more to send. A URL may hold a token too.
    Column("url", Text),
    Column("secret", Text),
    Column("state", Text, nullable=False, default=Delivery.PENDING),
    Column("attempts", Integer, nullable=False, default=0),
    Column("error", Text),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double),
    *in_a_project(),
    Index(None, "subject", "id"),
    Index(None, "due_at"),
)
_c = webhooks.c


class WebhookSpec(Section):
    """Where to send a signed message when this has ended. Replies show neither field."""

    url: str = Field(max_length=2000, repr=False, description="On a host in OPTSERVE_WEBHOOK_HOSTS.")
    secret: str = Field(repr=False, description="Signs the message: whsec_ and 24 to 64 bytes in base64.")

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if not (found := _URL.fullmatch(url)) or int(found["port"] or 0) > 65535:
            raise InputError("must look like https://host/path, in ASCII, with no user name or password")
        return url

    @field_validator("secret")
    @classmethod
    def _check_secret(cls, secret: str) -> str:
        try:
            size = len(base64.b64decode(secret.removeprefix("whsec_"), validate=True))
        except ValueError:
            size = 0
        if size not in SECRET_BYTES:
            raise InputError("must be 24 to 64 bytes in base64, such as whsec_$(openssl rand -base64 32)")
        return secret

    @property
    def host(self) -> str:
        """With its port."""
        found = _URL.fullmatch(self.url)
        assert found is not None
        return f"{found['host'].lower()}:{int(found['port'] or (443 if found['scheme'] == 'https' else 80))}"


@dataclass(frozen=True)
class Webhook:
    id: str
    subject: str
    host: str
    url: str | None = field(repr=False)
    secret: str | None = field(repr=False)
    state: Delivery
    attempts: int
    error: str | None
    created_at: float
    due_at: float | None
    project: str


def refusal(settings: Settings, host: str) -> str | None:
    """Why nothing may be sent to this host and port, if so."""
    allowed = settings.webhook_hosts.lower().replace(",", " ").split()
    if host in allowed or host.rpartition(":")[0] in allowed:
        return None
    return f"this server sends no webhooks to {host}; have it added to OPTSERVE_WEBHOOK_HOSTS"


def check(settings: Settings, spec: WebhookSpec | None) -> None:
    if spec is not None and (cause := refusal(settings, spec.host)):
        raise InputError(cause, field="webhook.url")


def add(db: Connection, subject: str, spec: WebhookSpec | None) -> None:
    """Call this in the transaction that creates the subject."""
    if spec is not None:
        values = {"id": rows.new_id("msg"), "subject": subject, "host": spec.host, **spec.model_dump()}
        db.execute(insert(webhooks).values(created_at=Now(), due_at=Now(), **values))


def claim(database: Database, subjects: Iterable[Table], most: int, seconds: float) -> list[Webhook]:
    """Take the next attempt of some that are due. If it is not reported in time, they fall due again."""
    waiting = [select(t.c.id).where(t.c.id == _c.subject, t.c.state.in_(UNFINISHED)) for t in subjects]
    due = select(_c.id).where(_c.due_at <= Now(), *(~each.exists() for each in waiting))
    with database.read() as db:
        ids = db.scalars(due.order_by(_c.due_at).limit(most)).all()
    if not ids:
        return []
    taking = update(webhooks).where(_c.id.in_(ids), _c.due_at <= Now())
    with database.write() as db:
        taken = db.execute(
            taking.values(attempts=_c.attempts + 1, due_at=Now() + seconds).returning(webhooks)
        )
        return [Webhook(**row) for row in taken.mappings()]


def report(database: Database, webhook: Webhook, error: str | None, *, final: bool = False) -> None:
    """Record how an attempt went. A failure that is `final` is not tried again."""
    values: dict[str, Any]
    if error is None or final or webhook.attempts > len(PAUSES):
        state = Delivery.DELIVERED if error is None else Delivery.FAILED
        values = {"state": state, "due_at": None, "url": None, "secret": None}
    else:
        values = {"due_at": Now() + PAUSES[webhook.attempts - 1]}
    with database.write() as db:
        ours = update(webhooks).where(_c.id == webhook.id, _c.attempts == webhook.attempts)
        db.execute(ours.values(error=error, **values))


def get(database: Database, id: str) -> Webhook:
    with database.read() as db:
        return Webhook(**rows.find(db, webhooks, id))


def page(database: Database, limit: int, after: str | None, subject: str | None) -> Page[Webhook]:
    filters = [_c.subject == subject] if subject else []
    return rows.page(database, webhooks, Webhook, limit, after, *filters)


def remove(database: Database, id: str) -> None:
    with database.write() as db:
        rows.find(db, webhooks, id)
        db.execute(delete(webhooks).where(_c.id == id))


def forget(db: Connection, subject: str) -> None:
    """Call this in the transaction that deletes the subject."""
    db.execute(delete(webhooks).where(_c.subject == subject))
