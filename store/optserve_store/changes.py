"""Tells waiting requests that a row has changed, so that they need not poll.

A notice is an id, and for a job that has just ended perhaps its row. One may be lost, so waiters also look
now and then.
"""

import asyncio
import logging
from collections.abc import Callable

import psycopg
from psycopg import sql
from sqlalchemy import URL, ColumnElement, Connection, Table, Text, case, cast, func, literal_column

log = logging.getLogger(__name__)

CHANNEL = "optserve"
RECONNECT_SECONDS = 1.0
_PAYLOAD_BYTES = 8000  # PostgreSQL's limit.


def announce(db: Connection, id: str) -> None:
    """Send a notice about this row when the transaction commits."""
    db.info[CHANNEL].append(id)


def notice(table: Table, *, with_row: bool) -> ColumnElement[object]:
    """On PostgreSQL, a statement that returns this needs no `announce`.

    `with_row`, the id is followed by a space and the row as JSON, if there is room for that.
    """
    told: ColumnElement[str] = table.c.id
    if with_row:
        whole = told + " " + cast(func.row_to_json(literal_column(table.name)), Text)
        told = case((func.octet_length(whole) < _PAYLOAD_BYTES, whole), else_=told)
    return func.pg_notify(CHANNEL, told).label("notice")


class Changes:
    """PostgreSQL carries notices between processes. With SQLite they stay inside this one."""

    def __init__(self, postgres: URL | None) -> None:
        self._postgres = postgres
        self._listeners: list[Callable[[str], object]] = []

    def begin(self, db: Connection) -> None:
        db.info[CHANNEL] = []

    def commit(self, db: Connection) -> None:
        """Commit, and send the notices of the transaction."""
        ids: list[str] = db.info[CHANNEL]
        if self._postgres and ids:
            notices = "".join(f"NOTIFY {CHANNEL}, {sql.quote(id)}; " for id in ids)
            db.exec_driver_sql(f"{notices}COMMIT", execution_options={"no_parameters": True})
        db.commit()
        for id in ids:
            for listener in list(self._listeners):
                listener(id)

    async def listen(self, receive: Callable[[str], None]) -> None:
        """Call `receive` on the running event loop with each notice, until cancelled."""
        if self._postgres is None:
            await self._listen_here(receive)
        else:
            await _listen_to_postgres(self._postgres, receive)

    async def _listen_here(self, receive: Callable[[str], None]) -> None:
        loop = asyncio.get_running_loop()

        def listener(id: str) -> None:
            loop.call_soon_threadsafe(receive, id)

        self._listeners.append(listener)
        try:
            await asyncio.Future()
        finally:
            self._listeners.remove(listener)


async def _listen_to_postgres(url: URL, receive: Callable[[str], None]) -> None:
    address = url.set(drivername="postgresql").render_as_string(hide_password=False)
    while True:
        try:
            async with await psycopg.AsyncConnection.connect(address, autocommit=True) as connection:
                await connection.execute(f"LISTEN {CHANNEL}")
                async for notice in connection.notifies():
                    receive(notice.payload)
        except psycopg.Error as error:
            log.warning("Not hearing from the database (%s); trying again", type(error).__name__)
            await asyncio.sleep(RECONNECT_SECONDS)
