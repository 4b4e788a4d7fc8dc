"""Connections, transactions and the clock, alike on PostgreSQL and SQLite."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from sqlalchemy import URL, Connection, Double, create_engine, event, exc, make_url, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from optserve_store import postgres
from optserve_store.changes import Changes
from optserve_store.errors import SetupError

DRIVERS = {"postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg", "sqlite": "sqlite"}

# What may be raised while the database is away, overloaded or full.
OUTAGES = (exc.OperationalError, exc.TimeoutError)

# For another process's lock on SQLite.
LOCK_SECONDS = 4

# PostgreSQL's own idle_in_transaction_session_timeout misses a client that stops within a statement.
_END_ABANDONED = text(
    """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = 'optserve'
      AND backend_xid IS NOT NULL AND wait_event_type = 'Client'
      AND state_change < clock_timestamp() - make_interval(secs => :seconds)
    """
)

to_json = partial(json.dumps, allow_nan=False, separators=(",", ":"))


class Now(FunctionElement[float]):
    """Seconds since the epoch by the database's clock, the only one that every host shares."""

    type = Double()
    inherit_cache = True


@compiles(Now)
def _now(element: Now, compiler: SQLCompiler, **_: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400.0)"
    return "date_part('epoch', clock_timestamp())"


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        # `write` opens transactions itself. A read is then one round trip instead of three, and
        # SQLite takes its write lock up front instead of failing when it cannot upgrade to it.
        self.engine = create_engine(
            self.url,
            isolation_level="AUTOCOMMIT",
            json_serializer=to_json,
            hide_parameters=True,
            # A connection beyond the pool's size is closed after each use, and a new one is slow to plan.
            pool_size=10,
            max_overflow=5,
            pool_use_lifo=True,
            connect_args={"timeout": LOCK_SECONDS} if self.is_sqlite else postgres.OPTIONS,
        )
        self.changes = Changes(None if self.is_sqlite else self.url)
        self._writer: Callable[[], AbstractContextManager[None]] = (
            _SoleWriter().turn if self.is_sqlite else nullcontext
        )
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            event.listen(self.engine, "do_connect", postgres.Gate().open)
            event.listen(self.engine, "checkout", postgres.check)
            event.listen(self.engine, "do_execute", postgres.choose_format)
            # The estimated cost of a look at the queue can be enough to have it compiled each time.
            event.listen(self.engine, "connect", lambda connection, _: connection.execute("SET jit = off"))

    def read(self) -> Connection:
        """A connection on which each statement stands alone. Use it in a `with` block."""
        return self.engine.connect()

    @contextmanager
    def write(self, *, single: bool = False, lasting: bool = True) -> Iterator[Connection]:
        """One transaction, committed if the block ends normally.

        A `single` statement is a transaction as it is, which spares PostgreSQL two trips. One that is not
        `lasting` spares SQLite a sync: only a power cut loses it, along with every process that knew of it.
        """
        afterwards: list[Callable[[], None]] = []
        with self._writer(), self.engine.connect() as db:
            if self.is_sqlite:
                _begin_on_sqlite(db, "FULL" if lasting else "NORMAL")
            elif not single:
                db.exec_driver_sql("BEGIN")
            db.info["afterwards"] = afterwards
            self.changes.begin(db)
            yield db
            self.changes.commit(db)
        for act in afterwards:
            act()

    def end_abandoned_writes(self, seconds: float) -> None:
        """Roll back our transactions whose process has been silent for this long.

        A process that froze or lost its network in the middle of one would otherwise keep its rows
        locked, where they can be neither rescued nor cancelled.
        """
        if not self.is_sqlite:
            with self.read() as db:
                db.execute(_END_ABANDONED, {"seconds": seconds})


class _SoleWriter:
    """SQLite makes a second writer sleep and try again; a lock hands over at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lockouts = 0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """If another process keeps one writer out, those in line behind it do not each wait as long."""
        lockouts = self._lockouts
        with self._lock:
            if lockouts != self._lockouts:
                raise exc.OperationalError(None, None, sqlite3.OperationalError("database is locked"))
            try:
                yield
            except exc.OperationalError as error:
                self._lockouts += getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
                raise


def reason(outage: Exception) -> object:
    """For a log. SQLAlchemy's own text quotes the statement."""
    return getattr(outage, "orig", outage)


def after_commit(db: Connection, act: Callable[..., None], *arguments: Any) -> None:
    """Call this if the transaction of `Database.write` commits."""
    db.info["afterwards"].append(partial(act, *arguments))


def _parse(address: str) -> URL:
    try:
        url = make_url(address)
        return url.set(drivername=DRIVERS[url.get_backend_name()])
    except (exc.ArgumentError, KeyError, ValueError):
        raise SetupError(
            "OPTSERVE_DATABASE_URL must look like postgresql://user:password@host/name or sqlite:///path"
        ) from None


def _begin_on_sqlite(db: Connection, synchronous: str) -> None:
    if db.info.get("synchronous", "FULL") != synchronous:
        db.info["synchronous"] = None  # Unknown, should the statement fail.
        db.exec_driver_sql(f"PRAGMA synchronous={synchronous}")
        db.info["synchronous"] = synchronous
    db.exec_driver_sql("BEGIN IMMEDIATE")


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # FULL, because a job that was accepted must survive a power cut too.
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")
