"""The list of a backup's files, as `sha256sum --check` reads it. It is written last, and read first."""

import hashlib
from pathlib import Path

from optserve_store.blobs import Blobs
from optserve_store.errors import SetupError

NAME = "SHA256SUMS"


def write(folder: Path) -> None:
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    Blobs(str(folder)).put(NAME, "".join(f"{_digest(folder / name)}  {name}\n" for name in names).encode())


def verified(folder: Path, last: str) -> list[str]:
    """The names of the files. A list that does not end in `last` has itself been cut short."""
    text = (folder / NAME).read_text(errors="replace") if (folder / NAME).is_file() else ""
    if not text.endswith(f"  {last}\n"):
        raise SetupError(f"{folder} is not a whole backup: its {NAME} is missing or cut short")
    digests = {name: digest for digest, _, name in (line.partition("  ") for line in text.splitlines())}
    for name, digest in digests.items():
        if not (folder / name).is_file() or _digest(folder / name) != digest:
            raise SetupError(f"{folder} is not a whole backup: {name} is missing or damaged")
    return list(digests)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
