"""Tells a full disk from other errors, whichever library reports it."""

import errno
import re
import sqlite3

import psycopg
from obstore.exceptions import BaseError as StorageError

FULL = "the server has run out of disk space; try again once its operator has made room"

_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite reports a quota or a limit on a file's size as a write that failed.
_SQLITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
# obstore has the number only in its text.
_QUOTED = re.compile(rf"(os error|code:) ({'|'.join(map(str, _NUMBERS))})\b")


def ran_out(error: BaseException | None) -> bool:
    match error:
        case None:
            return False
        case OSError(errno=int(number)) if number in _NUMBERS:
            return True
        case sqlite3.OperationalError(sqlite_errorcode=code):
            return code in _SQLITE
        case psycopg.Error():
            return isinstance(error, psycopg.errors.DiskFull)
        case OSError() | StorageError() if _QUOTED.search(str(error)):
            return True
    return ran_out(error.__cause__)
