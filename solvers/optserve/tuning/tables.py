"""Paths and validation sets from datasets, as files and data frames give them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from optserve.errors import InputError
from optserve.fitting import Fit, requested
from optserve.models.base import Model
from optserve.tuning.paths import path
from optserve.tuning.results import PathResult
from optserve.tuning.settings import PathSettings
from optserve.tuning.validation import Validation

if TYPE_CHECKING:
    from optserve.data import Dataset, Design


def fit_path(
    source: Any, *, group_by: str | int | None = None, validation: Any = None, **keywords: Any
) -> PathResult:
    """`path` on a file, a data frame or a `data.Dataset`, with the keywords of `fit`. Its `refit` is a `Fit`.

    Rows with the same value in the column `group_by` stay in one fold. `validation` is another such source.
    """
    from optserve.data import Dataset, load
    from optserve.data.groups import set_aside

    dataset, roles, model, left = requested(source, "linear", keywords)
    settings = PathSettings.taken(dict(left))
    roles = roles.for_model(settings.example(model, grouped=group_by is not None))
    design = dataset.design(set_aside(dataset.description, roles, group_by))
    if not isinstance(validation, Dataset | None):
        validation = load(validation, like=dataset)
    held, warnings = (None, []) if validation is None else encoded(design, validation)
    found = path_of(dataset, design, model, group_by, validation=held, **left)
    chosen = replace(model, l2=found.l2[found.chosen], l1=found.l1[found.chosen])  # type: ignore[call-arg]
    refit = replace(found.refit, model=chosen, warnings=[*design.warnings, *warnings, *found.refit.warnings])
    return replace(found, refit=Fit(**vars(refit), encoder=design.encoder, data=design.counts))


def path_of(
    dataset: "Dataset", design: "Design", model: Model, group_by: str | int | None, **keywords: Any
) -> PathResult:
    from optserve.data.groups import Groups

    groups = None if group_by is None else Groups.of(dataset, group_by).codes[design.rows]
    return path(design.X, design.y, groups=groups, **arguments(design, model), **keywords)


def arguments(design: "Design", model: Model) -> dict[str, Any]:
    """The keywords that go with a design's X and y."""
    own = model.given()
    return own | {"weights": design.weights, "offset": design.offset, "names": design.names}


def encoded(training: "Design", dataset: "Dataset") -> tuple[Validation, list[str]]:
    """Another dataset with the training rows' features, and what there is to say about that."""
    try:
        design = training.encoder.design(dataset, target=True)
    except InputError as error:
        raise InputError(f"in the validation set, {error}", field="validation") from None
    held = Validation(design.X, design.y, design.weights, design.offset, design.names)
    return held, [f"in the validation set, {warning}" for warning in design.warnings]
