"""A project's quota on storage. It refuses new work, and never stops work that has been accepted."""

from sqlalchemy import Connection

from optserve_store import projects
from optserve_store.errors import Conflict
from optserve_store.storage import usage
from optserve_store.store import Store

WAY_OUT = "delete datasets or jobs (see /v1/usage), or have the project's max_storage_bytes raised"


class OverQuota(Conflict):
    def __init__(self, project: str, held: int, quota: int, needs: str = "") -> None:
        figures = f"the project {project!r} holds {held:,} bytes, and its storage quota is {quota:,}"
        super().__init__(f"{needs}{needs and ', but '}{figures}; {WAY_OUT}")


def of(store: Store) -> int | None:
    """That of the project that the store is confined to."""
    own = projects.own(store).max_storage_bytes
    return store.settings.max_storage_bytes if own is None else own


def admit(store: Store, upload_bytes: int = 0) -> None:
    """Refuse new work, or an upload of at least this size, if the project has no room for it."""
    if (quota := of(store)) is not None:
        project = projects.own(store).name
        held = sum(usage.of(store, project).values())
        if held + max(upload_bytes, 1) > quota:
            raise OverQuota(project, held, quota, needing("the upload", upload_bytes) if upload_bytes else "")


def needing(what: str, size: int) -> str:
    return f"{what} needs at least {size:,} bytes"


def room(db: Connection, project: str, quota: int, size: int, what: str, own: int = 0) -> int:
    """The bytes that are free, if they are enough. They stay free until the transaction ends.

    `own` is what the caller holds already, and gives up for these.
    """
    usage.lock(db, project)
    held = usage.total(db, project) - own
    if held + size > quota:
        raise OverQuota(project, held, quota, needing(what, size))
    return quota - held
