"""Compiles a stage of the practice jobs into the cache. It exits when stdin closes."""

import logging
import os
import sys
import threading


def main(stage: str) -> int:
    os.nice(19)
    threading.Thread(target=_follow_parent, daemon=True).start()
    from optserve.warming.jobs import STAGES

    status = 0
    for job in STAGES[stage]():
        try:
            job()
        except Exception:  # The others are still worth it.
            logging.getLogger("optserve.warming").exception("A practice job failed")
            status = 1
    return status


def _follow_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
