"""The groups that a column's values divide a dataset's rows into."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.data.claims import column_name
from optserve.data.dataset import Dataset
from optserve.data.description import Description
from optserve.data.roles import ROW_ROLES, ColumnKey, Roles
from optserve.errors import InputError
from optserve.grouping import grouped


@dataclass(frozen=True)
class Groups:
    """`codes` has the place of each row's label among `labels`, of which None stands for an empty cell."""

    column: str
    labels: list[Any]
    codes: NDArray[np.intp]

    @classmethod
    def of(cls, dataset: Dataset, key: ColumnKey) -> Self:
        name, rows = column_name(dataset.description, "group_by", key), dataset.rows(None)
        source, table = dataset.source(name), dataset.description.table
        values = (
            dataset.numbers(name, rows)
            if isinstance(source, str)
            else dataset.cells([name], rows).column(name)
        )
        labels, codes = grouped(values, len(rows))
        known = [label for label in labels if label is not None]
        if isinstance(source, int) and table and table[source].type != "number":
            levels = dataset.levels(source)
            labels, places = grouped(
                [None if label is None else levels[int(label)] for label in labels], len(labels)
            )
            return cls(name, labels, places[codes])
        if all(abs(label) < 2**53 and label == int(label) for label in known):
            labels = [*map(int, known), *labels[len(known) :]]
        return cls(name, labels, codes)


def set_aside(description: Description, roles: Roles, key: ColumnKey | None) -> Roles:
    """These roles, with the column that groups the rows no longer a feature unless they name it as one."""
    if key is None:
        return roles
    name = column_name(description, "group_by", key)
    for role in ROW_ROLES:
        if (other := getattr(roles, role)) is not None and _is_named(description, other, name):
            raise InputError(
                f"column {name!r} is in both group_by and {role}; name it once", field="group_by"
            )
    is_listed = roles.features is not None or (roles.formula is not None and name in roles.formula)
    return roles if is_listed else replace(roles, exclude=(*(roles.exclude or ()), name))


def _is_named(description: Description, key: ColumnKey, name: str) -> bool:
    columns = description.columns
    return key == name or (
        isinstance(key, int) and -columns <= key < columns and description.name(key % columns) == name
    )
