"""The folder in which `optserve serve` keeps whatever the settings do not place elsewhere."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pydantic import SecretStr
from sqlalchemy import URL

from optserve_client import local
from optserve_migrations import require_current
from optserve_store import keys
from optserve_store.blobs import Blobs
from optserve_store.database import Database
from optserve_store.errors import SetupError
from optserve_store.settings import Settings

if TYPE_CHECKING:
    from optserve_store.store import Store

LOCK_TRIES = 10


class Home:
    def __init__(self, path: Path | None) -> None:
        self.path = local.home(path).resolve()
        self.key_file = self.path / local.KEY_FILE
        self.database_file = self.path / "optserve.db"
        self.blobs = self.path / "blobs"
        self.database_url = URL.create("sqlite", database=str(self.database_file)).render_as_string()

    @contextmanager
    def occupied(self) -> Iterator[None]:
        """Create the folder, for its owner only, and keep other servers out of it."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                # A folder that already holds other things may be shared, and is not ours to close.
                if not any(self.path.iterdir()):
                    self.path.chmod(0o700)
                lock = stack.enter_context((self.path / local.LOCK_FILE).open("a"))
                _take(lock)
                lock.truncate(0)
            except BlockingIOError:
                raise SetupError(
                    f"another `optserve serve` is using {self.path}; stop it, or choose another --home"
                ) from None
            except OSError as error:
                raise SetupError(f"cannot use {self.path}: {error.strerror}; choose another --home") from None
            yield

    def publish(self, url: str) -> None:
        """Tell the clients on this machine where the server is."""
        (self.path / local.LOCK_FILE).write_text(url)

    def complete(self, given: Settings) -> Settings:
        """The settings, with embedded defaults for those that are not set."""
        from optserve_store.broker import EMBEDDED_URL  # Celery is slow to load, and most commands need none.

        if given.database_url is None:
            self.database_file.touch(mode=0o600)  # SQLite gives its journal the same mode.
        defaults = {
            "database_url": given.database_url or SecretStr(self.database_url),
            "broker_url": given.broker_url or SecretStr(EMBEDDED_URL),
            "storage_url": given.storage_url or SecretStr(str(self.blobs)),
            "api_key": given.api_key or SecretStr(self._key()),
        }
        return given.model_copy(update=defaults)

    def _key(self) -> str:
        with open(self.key_file, "a+", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.seek(0)
            if not (key := file.read().strip()):
                key = keys.generate()
                file.write(f"{key}\n")
        return key


def _take(lock: IO[str]) -> None:
    # A client that looks for a server holds the lock for a moment.
    for _ in range(LOCK_TRIES - 1):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.01)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def find_database(path: Path | None) -> Database:
    """The deployment's database if one is set, and otherwise the home's."""
    home, url = Home(path), Settings.from_environment().database_url
    if url is None and not home.database_file.exists():
        raise SetupError(
            f"there is no database in {home.path}; run `optserve serve` first, "
            "or set --home or OPTSERVE_DATABASE_URL"
        )
    return Database(url.get_secret_value() if url else home.database_url)


def open_database(path: Path | None) -> Database:
    require_current(database := find_database(path))
    return database


def find_blobs(path: Path | None) -> Blobs:
    """A deployment's are looked for in a home only if one is named."""
    given = Settings.from_environment()
    if given.storage_url is None and (path or given.database_url is None):
        return Blobs(str(Home(path).blobs))
    (url,) = given.require("storage_url")
    return Blobs(url)


@contextmanager
def made_ready(path: Path | None) -> Iterator[None]:
    """Make and hold the home, unless the settings place the database elsewhere."""
    home, given = Home(path), Settings.from_environment()
    with ExitStack() as stack:
        if given.database_url is None:
            stack.enter_context(home.occupied())
            home.complete(given)
        yield


def open_store(path: Path | None) -> "Store":
    """A deployment's blobs are never looked for in the home."""
    from optserve_store.store import Store

    open_database(path)
    given = Settings.from_environment()
    return Store(given if given.database_url else Home(path).complete(given))
