from pydantic import BaseModel, Field

from optserve_api.common import Services
from optserve_api.routing import resource
from optserve_store import projects
from optserve_store.storage import usage

router = resource("usage")


class Holdings(BaseModel):
    datasets: int = Field(description="Uploaded files and their parsed arrays.")
    jobs: int = Field(description="Metrics, iterates, paths, states and indexes.")
    grades: int
    predictions: int
    batches: int
    uploads: int = Field(description="Room that is held for files on their way in.")


class UsageReply(BaseModel):
    project: str
    stored_bytes: int = Field(description="Work counts once it has ended.")
    max_storage_bytes: int | None = Field(description="The quota, if there is one.")
    retention_days: float | None = Field(description="How long work is kept after it ends. Null is for good.")
    by_kind: Holdings


@router.get("")
def read_usage(store: Services) -> UsageReply:
    """The bytes that the key's project holds, and may hold."""
    project, settings = projects.own(store).name, projects.settings(store)
    held = usage.of(store, project)
    return UsageReply(
        project=project,
        stored_bytes=sum(held.values()),
        max_storage_bytes=settings.max_storage_bytes,
        retention_days=settings.retention_days,
        by_kind=Holdings(**held),
    )
