"""Finds the `optserve serve` of this machine, through its home folder."""

import os
from pathlib import Path

DEFAULT_HOME = Path("~/.optserve")
KEY_FILE = "api-key"
# A server holds a lock on this file for as long as it runs, and writes its address into it.
LOCK_FILE = "lock"


def home(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("OPTSERVE_HOME") or DEFAULT_HOME).expanduser()


def address(folder: Path) -> str | None:
    """None unless the server is running: anyone may have its port once it has stopped."""
    try:
        with (folder / LOCK_FILE).open() as file:
            import fcntl  # Here, since a client may run where no server can, and there is none.

            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read().strip() or None
    except OSError:
        pass
    return None


def key(folder: Path) -> str | None:
    try:
        return (folder / KEY_FILE).read_text()
    except OSError:
        return None
