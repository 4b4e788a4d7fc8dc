from dataclasses import fields
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, Self, get_type_hints

from fastapi import Depends, Query
from pydantic import BaseModel, BeforeValidator, Field

from optserve.data import Column, Description, ReadOptions
from optserve_api.common import Id, Moment
from optserve_store.datasets import Dataset, read_options
from optserve_store.tables import State

DatasetState = Literal["parsing", "ready", "failed"]
_ENDINGS: dict[State, DatasetState] = {State.FINISHED: "ready", State.FAILED: "failed"}


class DatasetReply(BaseModel):
    id: str
    name: str
    state: DatasetState
    error: str | None = Field(description="Why the file could not be read, with the line where it has one.")
    url: str | None = Field(description="Where on S3 the file is, unless it was uploaded.")
    bytes: int | None = Field(description="The size of the file as it was sent. From S3, null until ready.")
    sha256: str | None = Field(description="The digest of the file as it was sent; likewise.")
    options: dict[str, Any] = Field(description="The overrides given with the upload.")
    created_at: Moment
    rows: int | None = None
    columns: int | None = None
    entries: int | None = None
    storage: Literal["dense", "sparse"] | None = None
    reading: dict[str, Any] | None = Field(None, description="How the file was read: format, index_base, ...")
    table: list[Column] = Field([], description="The columns, if the file is a table. Empty in a listing.")
    vectors: list[str] = Field([], description="What a matrix has beside it, such as y.")
    classes: int | None = Field(None, description="How many distinct values that y has, if they are few.")
    warnings: list[str] = []

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        found = {}
        if document := dataset.description or dataset.overview:
            description = Description.from_json(document)
            vectors = [description.vector_names.get(each, each) for each in description.vectors]
            found = vars(description) | {"vectors": vectors}
        state = _ENDINGS.get(dataset.state, "parsing")
        return cls.model_validate(vars(dataset) | found | {"state": state, "bytes": dataset.size})


async def _overrides(**given: Any) -> dict[str, Any]:
    chosen = {name: value for name, value in given.items() if value is not None}
    read_options(chosen)
    return chosen


def _parameter(name: str, hint: Any) -> Parameter:
    annotation: Any = Annotated[hint, Query()]
    if hint == Literal[0, 1] | None:
        # Pydantic does not read a literal number from text, and a query string is all text.
        annotation = Annotated[annotation, BeforeValidator(lambda text: {"0": 0, "1": 1}.get(text, text))]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_Like = Annotated[Id | None, Query(description="A training dataset, for a test file to be read like it.")]
_Y = Annotated[Id | None, Query(description="A ready dataset of one column: the target of this matrix.")]

# One query parameter for each field of ReadOptions, so that a new option needs no change here.
_hints = get_type_hints(ReadOptions)
_overrides.__signature__ = Signature(  # type: ignore[attr-defined]
    [
        Parameter("like", Parameter.KEYWORD_ONLY, default=None, annotation=_Like),
        Parameter("y", Parameter.KEYWORD_ONLY, default=None, annotation=_Y),
        *(_parameter(option.name, _hints[option.name]) for option in fields(ReadOptions)),
    ]
)
Overrides = Annotated[dict[str, Any], Depends(_overrides)]
