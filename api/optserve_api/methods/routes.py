from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from optserve import catalog
from optserve.spec import suggestion
from optserve_api.common import Items
from optserve_api.routing import resource
from optserve_store.errors import NotFound

router = resource("methods")


class Method(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    summary: str
    problems: Any = Field(description="The problems that it takes.")
    pools: list[str] = Field(description="The pools that it can run on, whether or not they are up.")
    settings: dict[str, Any] = Field(description="The JSON schema of what may stand beside `method`.")


@router.get("")
async def list_methods() -> Items[Method]:
    return Items(items=[Method(**catalog.describe(name)) for name in catalog.methods()], next=None)


@router.get("/{name}")
async def read_method(name: str) -> Method:
    if name not in catalog.methods():
        raise NotFound(f"there is no method {name!r}; {suggestion(name, catalog.methods())}")
    return Method(**catalog.describe(name))
