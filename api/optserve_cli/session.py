"""What the commands that talk to a server have in common."""

import atexit
import gc
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn, Self

from optserve_cli import summaries, terminal
from optserve_cli.options import Options
from optserve_cli.progress import Bar
from optserve_client import Client, Dataset, Failed, OptserveError
from optserve_client.connection import Json

COULD_NOT_RUN, INTERRUPTED = 1, 130


class Session:
    """Inside its block, an error ends the command with one line and an exit code."""

    def __init__(self, url: str | None, home: Path | None, as_json: bool) -> None:
        self.as_json = as_json
        atexit.register(gc.freeze)  # Or a tenth of a command's time goes on taking its modules apart.
        try:
            self.client = Client(url, home=home)
        except OptserveError as error:
            self._fail(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.client.close()
        if isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        if isinstance(error, OptserveError | OSError) and not isinstance(error, BrokenPipeError):
            self._fail(error)

    def options(self, words: Sequence[str], route: str) -> Options:
        return Options(words, self.client.form(route), self.client.form(Dataset.route))

    def request(self, words: Sequence[str], route: str, key: str | None = None) -> tuple[Dataset, Json]:
        given = self.options(words, route)
        dataset = self.upload(given.source, given.read(), key)
        return dataset, given.fields(columns(dataset))

    def upload(self, source: str, read: Json, key: str | None = None, *, announce: bool = True) -> Dataset:
        with Bar() as bar:
            data = sys.stdin.buffer if source == "-" else source
            dataset = self.client.upload(
                data, wait=False, progress=bar.uploading, idempotency_key=key, **read
            )
            bar.show(f"reading {source}")
            dataset.wait()
        if announce:
            self.note(summaries.heading(dataset, source))
        return dataset

    def print(self, document: object, lines: Iterable[str]) -> None:
        if self.as_json:
            terminal.say_json(document)
        else:
            terminal.say(*lines)

    def note(self, line: str) -> None:
        if not self.as_json:
            terminal.note(line)

    def _fail(self, error: BaseException) -> NoReturn:
        terminal.note(f"optserve: {error}")
        if self.as_json:
            account = error.reply if isinstance(error, Failed) else {"field": getattr(error, "field", None)}
            terminal.say_json({"error": str(error), **account})
        sys.exit(COULD_NOT_RUN)


def columns(*datasets: Dataset) -> set[str]:
    return {column["name"] for dataset in datasets for column in dataset.table}
