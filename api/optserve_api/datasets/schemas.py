from dataclasses import fields
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, Self, get_type_hints

from fastapi import Depends, Query
from pydantic import BaseModel, BeforeValidator, Field

from optserve.data import Column, Description, ReadOptions
from optserve_api.common import Moment
from optserve_store.datasets import Dataset
from optserve_store.tables import State

DatasetState = Literal["parsing", "ready", "failed"]
_ENDINGS: dict[State, DatasetState] = {State.FINISHED: "ready", State.FAILED: "failed"}


class DatasetReply(BaseModel):
    id: str
    name: str
    state: DatasetState
    error: str | None = Field(description="Why the file could not be read, with the line where it has one.")
    bytes: int = Field(description="The size of the file as it was sent.")
    sha256: str = Field(description="The digest of the file as it was sent.")
    options: dict[str, Any] = Field(description="The overrides given with the upload.")
    created_at: Moment
    rows: int | None = None
    columns: int | None = None
    entries: int | None = None
    storage: Literal["dense", "sparse"] | None = None
    reading: dict[str, Any] | None = Field(None, description="How the file was read: format, index_base, ...")
    table: list[Column] = Field([], description="The columns, if the file is a table.")
    warnings: list[str] = []

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        found = vars(Description.from_json(dataset.description)) if dataset.description else {}
        state = _ENDINGS.get(dataset.state, "parsing")
        return cls.model_validate(vars(dataset) | found | {"state": state, "bytes": dataset.size})


async def _overrides(**given: Any) -> dict[str, Any]:
    chosen = {name: value for name, value in given.items() if value is not None}
    ReadOptions(**chosen)
    return chosen


def _parameter(name: str, hint: Any) -> Parameter:
    annotation: Any = Annotated[hint, Query()]
    if hint == Literal[0, 1] | None:
        # Pydantic does not read a literal number from text, and a query string is all text.
        annotation = Annotated[annotation, BeforeValidator(lambda text: {"0": 0, "1": 1}.get(text, text))]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


# One query parameter for each field of ReadOptions, so that a new option needs no change here.
_hints = get_type_hints(ReadOptions)
_overrides.__signature__ = Signature(  # type: ignore[attr-defined]
    [_parameter(option.name, _hints[option.name]) for option in fields(ReadOptions)]
)
Overrides = Annotated[dict[str, Any], Depends(_overrides)]
