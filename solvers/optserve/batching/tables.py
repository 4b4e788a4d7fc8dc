"""Batches from datasets, as files and data frames give them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from optserve.batching.batches import batch
from optserve.batching.results import BatchResult
from optserve.errors import InputError
from optserve.fitting import requested
from optserve.models.base import Model
from optserve.spec import Stop
from optserve.tracing.crew import Crew
from optserve.tuning.tables import arguments

if TYPE_CHECKING:
    from optserve.data import Dataset, Design, Roles


def fit_batch(source: Any, *, group_by: str | int, **keywords: Any) -> BatchResult:
    """`batch` on a file, a data frame or a `data.Dataset`, with the keywords of `fit`.

    Each group gets the model that `fit` would give its rows alone, with 0 for the features that it lacks.
    """
    from optserve.data.groups import set_aside

    dataset, roles, model, left = requested(source, "linear", keywords)
    return batch_of(dataset, set_aside(dataset.description, roles, group_by), model, group_by, **left)


def batch_of(
    dataset: "Dataset", roles: "Roles", model: Model, group_by: str | int, **keywords: Any
) -> BatchResult:
    from optserve.data.group_designs import by_group, lacked
    from optserve.data.groups import Groups

    groups, (roles, design) = Groups.of(dataset, group_by), _design(dataset, roles)
    codes, seconds = groups.codes[design.rows], keywords.pop("max_seconds", Stop.max_seconds)
    crew = Crew(None, seconds, keywords.get("cancelled"), None)
    design, faults = by_group(dataset, roles, design, codes, crew.stopped)
    if crew.ending == "cancelled":
        keywords["cancelled"] = lambda: True
    seconds = None if seconds is None else max(seconds - crew.clock(), 1e-9)
    found = batch(design.X, design.y, codes, max_seconds=seconds, **arguments(design, model), **keywords)
    found = found.among(groups.labels, "every row was left out, as it lacks the target or another value")
    if any(getattr(model, side) is not None for side in ("lower", "upper")):
        # A bound may have kept such a coefficient from 0, which would be wrong for a group's reference level.
        np.moveaxis(found.coefficients, 0, -2)[...] *= ~lacked(design, codes, len(found))
    for group, cause in faults.items():
        found.fail(group, cause)
    return replace(found, group_by=groups.column, warnings=[*design.warnings, *found.warnings])


def _design(dataset: "Dataset", roles: "Roles") -> tuple["Roles", "Design"]:
    """An exposure with no logarithm becomes an offset that is not finite, which fails only its group."""
    from optserve.data.claims import column_name

    try:
        return roles, dataset.design(roles)
    except InputError as error:
        if error.field != "exposure" or roles.exposure is None or roles.formula is not None:
            raise
    name = column_name(dataset.description, "exposure", roles.exposure)
    roles = replace(roles, exposure=None, exclude=(*(roles.exclude or ()), name))
    design = dataset.design(roles)
    with np.errstate(all="ignore"):
        offset = np.log(dataset.numbers(name, design.rows)) + (
            0.0 if design.offset is None else design.offset
        )
    return roles, replace(design, offset=offset, encoder=replace(design.encoder, offset=f"log({name})"))
