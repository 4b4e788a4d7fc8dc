"""Throwaway PostgreSQL and Redis servers, on loopback by default, started from the installed programs."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psycopg
import pytest
import redis

T = TypeVar("T")

# Long enough for a cold start that compiles every kernel on a busy machine.
PATIENCE_SECONDS = 120


def eventually(condition: Callable[[], T | None], *passing: type[Exception]) -> T:
    """The first true value of `condition`, which may raise the `passing` errors until then."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except passing:
            pass
        time.sleep(0.02)
    raise TimeoutError(f"still waiting for {condition} after {PATIENCE_SECONDS} seconds")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, host: str = "127.0.0.1") -> None:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not (initdb := debian[-1] if debian else shutil.which("initdb")):
            pytest.skip("PostgreSQL's server is not installed (no initdb)")
        self._programs = Path(initdb).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="optserve-postgres-"))
        self._how: dict[str, Any] = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "postgres")
            self._how["user"] = "postgres"
        self.host, self.port, self.password = host, free_port(), secrets.token_hex(8)
        options = ["-D", "data", "-U", "optserve", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [self._programs / "initdb", *options], check=True, timeout=PATIENCE_SECONDS, **self._how
        )
        (self._folder / "data/pg_hba.conf").write_text("host all all samenet trust")
        self.start()

    def start(self) -> None:
        options = ["-D", "data", "-h", self.host, "-p", str(self.port), "-k", "", "-F"]
        self.process = subprocess.Popen(
            [self._programs / "postgres", *options], stderr=subprocess.DEVNULL, **self._how
        )
        eventually(lambda: psycopg.connect(self._url("postgres")), psycopg.OperationalError).close()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)
        self.process.wait(PATIENCE_SECONDS)

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self) -> str:
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name: str) -> str:
        return f"postgresql://optserve:{self.password}@{self.host}:{self.port}/{name}"


class Redis:
    def __init__(self, host: str = "127.0.0.1") -> None:
        if not shutil.which("redis-server"):
            pytest.skip("Redis is not installed (no redis-server)")
        self.host, self.port, self.password = host, free_port(), secrets.token_hex(8)
        self.url = f"redis://:{self.password}@{self.host}:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, socket_timeout=PATIENCE_SECONDS)
        self.start()

    def start(self) -> None:
        options = [
            "--bind",
            self.host,
            "--port",
            str(self.port),
            "--save",
            "",
            "--requirepass",
            self.password,
        ]
        self.process = subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL)
        eventually(self.client.ping, redis.ConnectionError)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
