"""Users' own objects on S3, which the server reads and writes only under the prefixes that it is allowed."""

import hashlib
import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import obstore
from obstore.exceptions import BaseError, PermissionDeniedError, PreconditionError, UnauthenticatedError
from obstore.store import S3Store

from optserve import InputError
from optserve_store.blobs import PARTS_IN_FLIGHT, download
from optserve_store.settings import Settings

log = logging.getLogger(__name__)

# No name may be empty, `.` or `..`, since a proxy or a folder on disk would resolve those.
_NAME = r"(?!\.\.?(?:/|$))[^/\\\x00-\x1f\x7f\ud800-\udfff]+"
_URL = re.compile(rf"s3://[a-z0-9][a-z0-9._-]{{1,254}}(/{_NAME})*/?")
LONGEST_URL = 1024


@dataclass(frozen=True)
class Address:
    """A bucket, then the names that make a key. They are taken as written: nothing is percent-decoded."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, url: str) -> Self:
        return cls(tuple(url.strip().removeprefix("s3://").strip("/").split("/")))

    @property
    def key(self) -> str:
        return "/".join(self.names[1:])

    def holds(self, other: "Address") -> bool:
        return other.names[: len(self.names)] == self.names

    def bucket(self) -> S3Store:
        return S3Store(self.names[0])


def checked(url: str, field: str | None = None) -> str:
    if len(url) > LONGEST_URL or url != url.strip() or not _URL.fullmatch(url):
        raise InputError("expected s3://bucket/key, with no empty, `.` or `..` part in the key", field=field)
    return url


def checked_prefix(url: str) -> str:
    if "," in checked(url):
        raise InputError("a prefix cannot hold a comma; give the folder above it")
    return url


def check(settings: Settings, url: str, action: Literal["read", "write"], field: str = "url") -> None:
    """Refuse an address unless the operator allows this there. It sends nothing to S3."""
    address = Address.of(checked(url, field))
    storage = settings.storage_url.get_secret_value() if settings.storage_url else ""
    if action == "write" and (url.endswith("/") or not address.key):
        raise InputError("this is a folder; add the name of the file to write", field=field)
    prefixes = settings.s3_read_prefixes if action == "read" else settings.s3_write_prefixes
    if not any(Address.of(prefix).holds(address) for prefix in prefixes.split(",")):
        raise InputError(
            f"this project may not {action} there; have the operator add to its s3_{action}_prefixes, "
            f"which for `default` are OPTSERVE_S3_{action.upper()}_PREFIXES",
            field=field,
        )
    if storage.startswith("s3://") and ((own := Address.of(storage)).holds(address) or address.holds(own)):
        raise InputError("this overlaps the server's own storage; use another prefix", field=field)


def put(url: str, file: Path) -> None:
    """Write a file to an address that `check` allowed. The object appears whole or not at all."""
    address = Address.of(url)
    with _explained(url, "written"):
        obstore.put(address.bucket(), address.key, file, max_concurrency=PARTS_IN_FLIGHT)


@dataclass(frozen=True)
class Fetched:
    """The digest of a folder is that of the lines that `sha256sum` prints for its parts."""

    path: Path
    size: int
    sha256: str


def fetch(url: str, path: Path, most_bytes: int) -> Fetched:
    """Copy to `path` the object, or the folder of parts, at an address that `check` allowed."""
    address = Address.of(url)
    with _explained(url, "read"):
        bucket = address.bucket()
        objects = _objects(bucket, address.key, is_folder=url.endswith("/") or not address.key)
        size = sum(each["size"] for each in objects.values())
        if size > most_bytes:
            raise InputError(
                f"{url} holds {size:,} bytes, which is over the limit of {most_bytes:,}; "
                "compress it, or have OPTSERVE_MAX_UPLOAD_BYTES raised"
            )

        def copy(name: str) -> str:
            download(bucket, objects[name], path / name)
            with (path / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        with ThreadPoolExecutor(PARTS_IN_FLIGHT) as pool:
            digests = dict(zip(objects, pool.map(copy, objects), strict=True))
    lines = "".join(f"{digest}  {name}\n" for name, digest in digests.items())
    return Fetched(path, size, digests.get("") or hashlib.sha256(lines.encode()).hexdigest())


def _objects(bucket: S3Store, key: str, is_folder: bool) -> dict[str, Any]:
    """The objects by their names within the folder, or the one object under the name ""."""
    from optserve.data import Limits  # Here, so that the commands for keys do not load the solvers.
    from optserve.data.parts import data_files

    with suppress(FileNotFoundError):
        # Some tools mark a folder with an empty object.
        if not is_folder and (found := obstore.head(bucket, key))["size"]:
            return {"": found}
    objects: dict[str, Any] = {}
    for page in obstore.list(bucket, key or None):
        objects |= {each["path"].removeprefix(key).lstrip("/"): each for each in page if each["size"]}
        Limits().check("parts", len(objects), "the folder")
    if not objects:
        raise FileNotFoundError
    names = data_files(objects)
    folders = {str(folder) for name in names for folder in Path(name).parents}
    for name in names:
        if name in folders or not all(
            re.fullmatch(_NAME, each) and len(each.encode()) < 256 for each in name.split("/")
        ):
            raise InputError(f"the part {name[:200]!r} has a name that a file cannot have; rename it")
    return {name: objects[name] for name in names}


@contextmanager
def _explained(url: str, verb: str) -> Iterator[None]:
    """S3's own messages are left out, since they name the server's endpoint and account."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{url} could not be {verb}: it is empty or does not exist") from None
    except (PermissionDeniedError, UnauthenticatedError):
        raise InputError(f"{url} could not be {verb}: S3 refuses the server's credentials there") from None
    except PreconditionError:
        raise InputError(f"{url} changed while it was being {verb}; try again") from None
    except BaseError as error:
        log.warning("%s could not be %s: %s", url, verb, error)
        raise InputError(
            f"{url} could not be {verb}; check the bucket's name, or see the worker's log"
        ) from None
