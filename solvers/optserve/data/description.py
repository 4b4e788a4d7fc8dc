"""All that is known about a dataset without touching its arrays."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

Storage = Literal["dense", "sparse"]


@dataclass(frozen=True)
class Column:
    """One column of a table. A text column has `levels` distinct values, and `example` is one of them."""

    name: str
    type: Literal["number", "text"] = "number"
    missing: int = 0
    levels: int = 0
    example: str | None = None
    first_missing_line: int | None = None


@dataclass(frozen=True)
class Description:
    """A dataset's shape and how its file was read.

    A table lists its columns in `table`. The columns of a matrix are named by counting from
    `first_index`, and `vectors` names those that the file gives beside it: y, weights, offset.
    `classes` counts the distinct values of that y, unless they are too many to be labels.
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

    def name(self, position: int) -> str:
        return self.table[position].name if self.table else str(position + self.first_index)

    def to_json(self) -> dict[str, Any]:
        return {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        table = tuple(Column(**_known(Column, column)) for column in document.get("table", ()))
        return cls(**_known(cls, document | {"table": table}))


def _known(kind: type[Any], document: dict[str, Any]) -> dict[str, Any]:
    # Unknown keys are passed over, so that a later release may add some without a new format version.
    values = {each.name: document[each.name] for each in fields(kind) if each.name in document}
    return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
