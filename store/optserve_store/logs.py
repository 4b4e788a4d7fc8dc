"""The log: a line of JSON or of text for each event, on standard error, with no secret in it.

A line gets a field for each id that its message names, and for whatever is in `context`.
"""

import json
import logging
import os
import re
import sys
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

from optserve_store.redaction import redact

log = logging.getLogger(__name__)

OURS = ("optserve_api", "optserve_cli", "optserve_store", "optserve_worker")
READ_BYTES = 2**16

context: ContextVar[Mapping[str, object]] = ContextVar("context", default=MappingProxyType({}))

_ID = re.compile(r"\b([a-z]{2,16})_[0-9a-f]{24}\b(?:, attempt ([0-9]{1,9}))?")
_KINDS = {"ds": "dataset", "cmp": "comparison", "msg": "webhook"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def configure(format: str, level: str) -> None:
    """Take over all that this process reports: logs, warnings and errors that nothing caught."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json() if format == "json" else _Text("%(asctime)s %(levelname)s %(name)s: %(message)s")
    )
    # Libraries stay at warnings, since below that they quote addresses and headers.
    logging.basicConfig(
        level=logging.ERROR if level == "error" else logging.WARNING, handlers=[handler], force=True
    )
    for name in OURS:
        logging.getLogger(name).setLevel(level.upper())
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: _uncaught(error)
    threading.excepthook = lambda failure: _uncaught(failure.exc_value)
    sys.unraisablehook = lambda failure: _uncaught(failure.exc_value)


def _uncaught(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        log.error("Unexpected error", exc_info=error)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": (message := redact(record.getMessage())),
        }
        for found in _ID.finditer(message):
            line.setdefault(f"{_KINDS.get(found[1], found[1])}_id", found[0].partition(",")[0])
            if found[2]:
                line.setdefault("attempt", int(found[2]))
        line |= {**context.get(), **getattr(record, "fields", {})}
        if record.exc_info:
            line["exception"] = redact(self.formatException(record.exc_info))
        return json.dumps(line)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # A message may quote a user, who must neither steer the terminal nor forge a line.
        text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", redact(super().format(record)))
        return text.replace("\n", "\n    ")


class Relay:
    """Logs what a solver process prints."""

    def __init__(self) -> None:
        self.subject = "A solver process"  # Or what it last worked on.

    def open(self) -> int:
        """A descriptor for a new process to write to. Close it once the process has it."""
        source, descriptor = os.pipe()
        threading.Thread(target=self._copy, args=(source,), name="optserve-output", daemon=True).start()
        return descriptor

    def _copy(self, source: int) -> None:
        # Whole lines, so that no secret is cut in two; and all that have come, to keep a traceback together.
        rest = b""
        with open(source, "rb", buffering=0) as pipe:
            while chunk := pipe.read(READ_BYTES):
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                rest = rest[:READ_BYTES]
                self._log(lines)
        self._log(rest)

    def _log(self, lines: bytes) -> None:
        if lines.strip():
            log.warning("%s printed: %s", self.subject, lines.decode(errors="replace"))
