"""Connections that give up on a PostgreSQL that has frozen, and never on a statement that is only slow.

A frozen server keeps its sockets open, so no network timeout fires. Its sign is that it admits no one.
"""

import math
import select
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.errors import ConnectionTimeout
from sqlalchemy.exc import InvalidatePoolError

T = TypeVar("T")

SILENCE_SECONDS = 1.0  # Before a statement's wait is looked into.
_BRIEFLY = 0.1

# The last three end a wait on a network that has gone, which otherwise lasts a quarter of an hour or more.
OPTIONS = {
    "connect_timeout": 3,
    "application_name": "optserve",
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
}


class Gate:
    """Opens connections. While the server is frozen, one caller at a time waits and the rest fail at once."""

    def __init__(self) -> None:
        self._opened = self._timed_out = -math.inf
        self._trying = threading.Lock()

    def open(self, _dialect: object, _record: object, args: Any, options: dict[str, Any]) -> "Watched":
        """For SQLAlchemy's event `do_connect`."""
        connection = self._open(args, options)
        connection.is_frozen = lambda: self._is_frozen(args, options)
        return connection

    def _open(self, args: Any, options: dict[str, Any]) -> "Watched":
        if self._timed_out <= self._opened:
            return self._try(args, options)
        if time.monotonic() - self._timed_out < _BRIEFLY or not self._trying.acquire(timeout=_BRIEFLY):
            raise ConnectionTimeout("the server is not answering")
        try:
            return self._try(args, options)
        finally:
            self._trying.release()

    def _try(self, args: Any, options: dict[str, Any]) -> "Watched":
        try:
            connection = Watched.connect(*args, **options)
        except ConnectionTimeout:
            self._timed_out = time.monotonic()
            raise
        self._opened = time.monotonic()
        return connection

    def _is_frozen(self, args: Any, options: dict[str, Any]) -> bool:
        try:
            if time.monotonic() - self._opened >= SILENCE_SECONDS:
                self._open(args, options).close()
        except psycopg.OperationalError as error:  # A refusal is an answer.
            return isinstance(error, ConnectionTimeout)
        return False


def choose_format(cursor: psycopg.Cursor[Any], _statement: str, _parameters: object, context: Any) -> None:
    """For the event `do_execute`. With the option `binary`, bytes do not travel as hexadecimal text."""
    if context is not None and context.execution_options.get("binary"):
        cursor.format = psycopg.pq.Format.BINARY


def check(connection: "Watched", *_: object) -> None:
    """For SQLAlchemy's event `checkout`. It replaces connections that have broken, as a rule with no trip."""
    try:
        if connection.is_in_doubt():
            connection.execute("SELECT 1")
    except psycopg.Error as error:
        raise InvalidatePoolError(type(error).__name__) from error


class Watched(psycopg.Connection[Any]):
    is_frozen: Callable[[], bool]
    _used_at = -math.inf

    def is_in_doubt(self) -> bool:
        """A server that ends a connection says so. One that vanishes takes a while to be replaced."""
        unasked = select.poll()
        unasked.register(self.fileno(), select.POLLIN)
        return time.monotonic() - self._used_at > SILENCE_SECONDS or bool(unasked.poll(0))

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        return super().wait(self._watching(gen), *args, **options)

    def _watching(self, gen: PQGen[T]) -> PQGen[T]:
        """psycopg resumes a wait ten times a second, with nothing if the socket is not ready."""
        self._used_at = time.monotonic()
        due = self._used_at + SILENCE_SECONDS
        try:
            awaited = next(gen)
            while True:
                if not (ready := (yield awaited)) and time.monotonic() > due:
                    if self.is_frozen():
                        self.close()
                        raise psycopg.OperationalError("the server has stopped answering")
                    due = time.monotonic() + SILENCE_SECONDS
                awaited = gen.send(ready)
        except StopIteration as end:
            answer: T = end.value
            return answer
