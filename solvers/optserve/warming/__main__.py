"""Compiles a stage of the rehearsals into the cache, and leaves a mark. It exits when stdin closes."""

import fcntl
import logging
import os
import sys
import threading
from pathlib import Path


def main(stage: str, mark: Path) -> None:
    os.nice(19)
    threading.Thread(target=_follow_parent, daemon=True).start()
    with mark.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Of the servers that share a cache, one compiles.
        if mark.exists():
            return
        from optserve.warming.rehearsals import STAGES

        for job in STAGES[stage]():
            try:
                job()
            except Exception:  # A job of this sort will say so itself, and the others are still worth it.
                logging.getLogger("optserve.warming").exception("A rehearsal failed")
        mark.touch()


def _follow_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
