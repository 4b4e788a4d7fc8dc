from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from optserve import catalog
from optserve.spec import suggestion
from optserve_api.common import Items
from optserve_api.routing import resource
from optserve_store.errors import NotFound

methods, losses, kinds = resource("methods"), resource("losses"), resource("kinds")


class Entry(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    summary: str


class Method(Entry):
    problems: list[dict[str, Any]] = Field(
        description="The problems that it takes: each `kind` and `loss`, with its `penalties` and `bounds`."
    )
    pools: list[str] = Field(description="The pools that it can run on, whether or not they are up.")
    tolerance: float = Field(description="Its default `stop.tolerance`.")
    settings: dict[str, Any] = Field(description="The JSON schema of what may stand beside `method`.")


class Loss(Entry):
    target: str = Field(description="What the target must be: `numbers`, `binary` or `classes`.")
    convex: bool
    smooth: bool
    settings: dict[str, Any] = Field(description="The JSON schema of what may stand beside `loss`.")


class Kind(Entry):
    target: bool = Field(description="Whether any of its variants is fitted to a target.")
    variants: list[dict[str, Any]] = Field(description="As they are named in a method's `problems`.")
    fields: dict[str, Any] = Field(description="The JSON schema of what may stand beside `kind`.")


def _known(title: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise NotFound(f"there is no {title} {name!r}; {suggestion(name, names)}")
    return name


@methods.get("")
def list_methods() -> Items[Method]:
    return Items(items=[read_method(name) for name in catalog.methods()], next=None)


@methods.get("/{name}")
def read_method(name: str) -> Method:
    return Method(**catalog.describe(_known("method", name, catalog.methods())))


@losses.get("")
def list_losses() -> Items[Loss]:
    return Items(items=[read_loss(name) for name in catalog.losses()], next=None)


@losses.get("/{name}")
def read_loss(name: str) -> Loss:
    return Loss(**catalog.describe_loss(_known("loss", name, catalog.losses())))


@kinds.get("")
def list_kinds() -> Items[Kind]:
    return Items(items=[read_kind(name) for name in catalog.kinds()], next=None)


@kinds.get("/{name}")
def read_kind(name: str) -> Kind:
    entry = catalog.describe_kind(_known("kind", name, catalog.kinds()))
    models = (catalog.model(name, keywords) for _, keywords in catalog.kinds()[name].examples())
    target = any(model.target is not None for model in models)
    return Kind.model_validate(entry | {"target": target})
