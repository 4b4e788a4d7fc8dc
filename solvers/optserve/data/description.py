"""All that is known about a dataset without touching its arrays."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

Storage = Literal["dense", "sparse"]


@dataclass(frozen=True)
class Column:
    """One column of a table.

    A text column stores `levels` values; `example` is one of them, and `commonest` has a few with their
    counts. One that is not `coded` has millions of values, most of them once, and equal ones may not share
    a code. A number column is `whole` if it has no fractions, `rising` if each value is above the one before,
    and `boolean` if the file has true and false for its 1 and 0. Past a few thousand, its `distinct` is an
    estimate, unless it is rising.
    """

    name: str
    type: Literal["number", "text"] = "number"
    missing: int = 0
    levels: int = 0
    example: str | None = None
    first_missing_line: int | None = None
    distinct: int | None = None
    commonest: dict[str, int] = field(default_factory=dict, hash=False)
    coded: bool = True
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    whole: bool = False
    rising: bool = False
    boolean: bool = False


@dataclass(frozen=True)
class Description:
    """A dataset's shape and how its file was read.

    A table lists its columns in `table`. The columns of a matrix are named by counting from
    `first_index`, and `vectors` names those that the file gives beside it: y, weights, offset, and
    any further ones. `vector_names` has the user's name for each that goes by another.
    `classes` counts the distinct values of that y, unless they are too many to be labels, or are proportions.
    """

    rows: int
    columns: int
    entries: int
    storage: Storage
    reading: dict[str, Any] = field(default_factory=dict)
    table: tuple[Column, ...] = ()
    first_index: int = 0
    vectors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    classes: int | None = None
    vector_names: dict[str, str] = field(default_factory=dict)

    def name(self, position: int) -> str:
        return self.table[position].name if self.table else str(position + self.first_index)

    def vector(self, name: object) -> str | None:
        """The stored vector that the user knows by this name, if any."""
        return next((each for each in self.vectors if self.vector_names.get(each, each) == name), None)

    def to_json(self) -> dict[str, Any]:
        own = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}
        return own | {"table": [vars(column).copy() for column in self.table]}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        table = tuple(Column(**_known(Column, column)) for column in document.get("table", ()))
        own = _known(cls, document | {"table": table})
        return cls(**{key: tuple(value) if isinstance(value, list) else value for key, value in own.items()})  # type: ignore[arg-type]


def _known(kind: type[Any], document: dict[str, Any]) -> dict[str, Any]:
    # Unknown keys are passed over, so that a later release may add some without a new format version.
    known = kind.__dataclass_fields__.keys()
    return document if document.keys() <= known else {key: document[key] for key in document.keys() & known}
