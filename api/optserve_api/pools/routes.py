from pydantic import AliasPath, BaseModel, Field

from optserve.spec import suggestion
from optserve_api.common import Items, Services
from optserve_api.routing import resource
from optserve_store import pools
from optserve_store.errors import NotFound

router = resource("pools")


class Gpu(BaseModel):
    name: str
    memory: int = Field(description="In bytes.")


class Worker(BaseModel):
    id: str
    name: str = Field(description="The name of its host.")
    slots: int = Field(description="How many jobs it runs at once; in the cluster pool, how many nodes.")
    cores: int = Field(validation_alias=AliasPath("offer", "cores"))
    memory: int = Field(validation_alias=AliasPath("offer", "memory"), description="Bytes for all its jobs.")
    devices: list[Gpu] = Field(
        validation_alias=AliasPath("offer", "devices"), description="In the gpu pool, each is a worker."
    )


class Pool(BaseModel):
    name: str
    workers: list[Worker] = Field(description="Those that have been heard from lately.")
    slots: int = Field(description="Of all its workers.")
    running: int = Field(description="The number of the project's jobs that are running.")
    queued: int = Field(description="The number of the project's jobs that wait.")
    longest_wait: float | None = Field(description="Seconds since the oldest queued job was submitted.")


@router.get("")
def list_pools(store: Services) -> Items[Pool]:
    """Each pool's workers and the depth of its queue."""
    found = pools.list_all(store.database)
    return Items(items=[Pool.model_validate(pool, from_attributes=True) for pool in found], next=None)


@router.get("/{name}")
def read_pool(name: str, store: Services) -> Pool:
    named = {pool.name: pool for pool in list_pools(store).items}
    if name not in named:
        raise NotFound(f"there is no pool {name!r}; {suggestion(name, named)}")
    return named[name]
