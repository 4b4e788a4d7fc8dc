"""Writes the sample of a release: `python -m tests.releases.freeze NAME`."""

import base64
import json
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.releases import ACCOUNT, FOLDER, contents
from tests.service.examples import FIT_B, TABLE_B, checkpointed, submit_slow
from tests.service.stack import Json, Stack, run

# So that the job that is still running at the end has stored little.
SMALL = {"checkpoint_seconds": 0.01, "max_iterate_bytes": 10_000}


def freeze(name: str) -> None:
    with TemporaryDirectory() as folder:
        with closing(Stack(Path(folder), webhook_hosts="127.0.0.1", **SMALL)) as stack:
            stack.start()
            account = _use(stack)
        with closing(sqlite3.connect(stack.home / "optserve.db")) as db:
            db.execute("VACUUM INTO ?", [whole := f"{folder}/whole.db"])
        (stack.home / ACCOUNT).write_text(json.dumps(account))
        with tarfile.open(FOLDER / f"{name}.tar.xz", "w:xz") as archive:
            archive.add(whole, "optserve.db")
            for part in ("blobs", ACCOUNT):
                archive.add(stack.home / part, part)


def _use(stack: Stack) -> Json:
    client = stack.client
    webhook = {
        "url": f"http://127.0.0.1:{stack.port}/nowhere",
        "secret": base64.b64encode(bytes(24)).decode(),
    }
    exchanges = contents.fill(client, webhook=webhook)
    key = run("keys", "create", "--home", stack.home).stdout.strip()
    table = client.upload(TABLE_B)
    on_ranks = submit_slow(client, pool="cluster", nodes=2, max_seconds=3600)
    checkpointed(stack.store().database, on_ranks)
    running = submit_slow(client, max_seconds=3600)
    client.progressing(running)
    queued = client.submit(table, FIT_B, wait=False)
    return {"exchanges": exchanges, "key": key, "running": running, "queued": queued, "on_ranks": on_ranks}


if __name__ == "__main__":
    freeze(*sys.argv[1:])
