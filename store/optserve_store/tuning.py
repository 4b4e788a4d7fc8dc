"""A job's `path` and `validation`, as they are asked for."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from optserve import InputError
from optserve.models.base import Model
from optserve.tuning.settings import PathSettings
from optserve.tuning.validation import check_kind
from optserve_store.sections import Column, Section, Whole

if TYPE_CHECKING:
    from optserve_store.spec import JobSpec

_RULES = PathSettings.schema()["properties"]


def _field(name: str) -> Any:
    """The core checks the value, and has the words for it."""
    rule = _RULES[name]
    limits = {key: rule[key] for key in rule.keys() - {"type", "default", "description"}}
    return Field(rule["default"], description=rule["description"], json_schema_extra=limits)


class PathSpec(Section):
    """Fits at falling penalties t, with l1 = t * l1_ratio and l2 = t * (1 - l1_ratio); then a refit."""

    l1_ratio: float = _field("l1_ratio")
    points: Whole = _field("points")
    min_ratio: float | None = _field("min_ratio")
    penalties: list[float] | None = _field("penalties")
    folds: Whole | None = _field("folds")
    stratify: bool | None = _field("stratify")
    group_by: Column | None = Field(
        None, description="Rows with the same value in this column stay in one fold."
    )
    metric: str = _field("metric")
    choose: str = _field("choose")

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.to_settings()
        return self

    def to_settings(self) -> PathSettings:
        return PathSettings(**self.model_dump(exclude={"group_by"}))

    def example(self, model: Model) -> Model:
        """The model with the penalties that the path gives it, by which to plan and to encode."""
        return self.to_settings().example(model, grouped=self.group_by is not None)


def check_job(spec: "JobSpec") -> None:
    """Refuse a path or a validation set that the rest of the request rules out."""
    if spec.path is None and spec.validation is None:
        return
    if spec.pool != "cpu":
        raise InputError("paths and validation sets run in the cpu pool; set pool to 'cpu'", field="pool")
    if spec.validation is not None:
        check_kind(spec.problem.to_model())
    if spec.path is None:
        return
    if spec.solver.start is not None:
        raise InputError("a path starts each fit from the one before; leave this out", field="solver.start")
    try:
        spec.path.example(spec.problem.to_model())
    except InputError as error:
        name = "group_by" if error.field == "groups" else error.field
        raise InputError(
            str(error), field=f"{'path' if name in PathSpec.names() else 'problem'}.{name}"
        ) from None
