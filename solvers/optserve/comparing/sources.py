"""Lets a file or a data frame stand for X and y, as it does in `fit`."""

from os import PathLike
from typing import Any

from optserve.errors import InputError
from optserve.fitting import requested


def as_matrix(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `solve`. A frame is taken for a table if they name its target."""
    if not (isinstance(keywords["X"], str | PathLike) or keywords.keys() & {"target", "formula"}):
        return keywords
    dataset, roles, model, others = requested(keywords["X"], keywords.get("kind", "linear"), keywords)
    if others["y"] is not None:
        raise InputError("with a file or a table, name its target in place of y", field="y")
    design = dataset.design(roles)
    rows = {name: getattr(design, name) for name in ("X", "y", "weights", "offset", "names")}
    return others | rows | model.given()
