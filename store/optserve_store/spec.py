"""A job as the user writes it and as it is stored.

These models check only the JSON's shape. The solver core judges the values, so the library and the
service refuse the same things in the same words.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from optserve import InputError, catalog
from optserve.data import Description, Roles, check_roles
from optserve.models.linear import LinearModel
from optserve.plans import Plan
from optserve.spec import Shape, Stop, choice, unknown_field, whole

# Raise this when a stored spec would come to mean something else, and convert the old ones on reading.
SPEC_VERSION = 1

Column = str | int


def _without_point(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# JSON has one kind of number, and many clients write a thousand as 1e3 or 1000.0.
Whole = Annotated[int, BeforeValidator(_without_point)]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_fields(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        for name in (name for name in given if name not in cls.model_fields):
            if homes := [title for title, section in _SECTIONS.items() if name in section.model_fields]:
                raise InputError(f"this field belongs in {homes[0]!r}", field=name)
            if cls.model_config["extra"] == "forbid":
                raise InputError(unknown_field(name, cls.model_fields), field=name)
        return given


class ProblemSpec(Section):
    """The weighted mean of loss(y, x.w + b + offset), plus l2/2 |w|^2 + l1 |w|_1."""

    kind: Literal["linear"] = "linear"
    loss: str = Field(json_schema_extra={"enum": [*catalog.losses()]})
    l2: float = LinearModel.l2
    l1: float = LinearModel.l1
    intercept: bool = LinearModel.intercept
    positive_label: str | int | float | None = Field(None, description="By default, the one that sorts last.")
    target: Column | None = Field(None, description="A name, or a position: 0 is the first, -1 the last.")
    features: list[Column] | None = Field(None, description="By default, every column with no other role.")
    exclude: list[Column] | None = None
    weights: Column | None = None
    offset: Column | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.to_model()
        return self

    def to_model(self) -> LinearModel:
        return LinearModel.of(self.model_dump(include={"loss", "l2", "l1", "intercept", "positive_label"}))

    def to_roles(self) -> Roles:
        features, exclude = (None if keys is None else tuple(keys) for keys in (self.features, self.exclude))
        return Roles(self.target, features, exclude, self.weights, self.offset)

    def check_target(self, description: Description, target: int | str) -> None:
        if isinstance(target, str) or not description.table or self.to_model().target != "numbers":
            return
        if (column := description.table[target]).type == "text":
            raise InputError(
                f"the {self.loss} loss needs numbers, but column {column.name!r} holds text such as "
                f"{column.example!r}; for two classes, use the logistic loss",
                field="target",
            )


def _add_method_settings(schema: dict[str, Any]) -> None:
    schema["anyOf"] = [
        {
            "title": name,
            "properties": {"method": {"const": name}, **catalog.describe(name)["settings"]["properties"]},
        }
        for name in catalog.methods()
    ]


class SolverSpec(Section):
    """A method, with its own settings beside it. `GET /v1/methods` lists them."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_add_method_settings)

    method: str = Field(default="auto", json_schema_extra={"enum": [*catalog.methods()]})
    seed: Whole = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        whole("seed", self.seed)
        catalog.configure(self.method, self.settings)
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class StopSpec(Section):
    tolerance: float = Field(default=Stop.tolerance, description="The largest proven relative gap to accept.")
    max_seconds: float | None = Stop.max_seconds
    max_iterations: Whole | None = Stop.max_iterations

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.to_stop()
        return self

    def to_stop(self) -> Stop:
        return Stop(self.tolerance, self.max_seconds, self.max_iterations)


_SECTIONS: dict[str, type[Section]] = {"problem": ProblemSpec, "solver": SolverSpec, "stop": StopSpec}


class JobSpec(Section):
    dataset: str = Field(description="A dataset's id. The job waits if it is still being parsed.")
    problem: ProblemSpec
    solver: SolverSpec = Field(default_factory=SolverSpec)
    stop: StopSpec = Field(default_factory=StopSpec)
    pool: str = Field("cpu", json_schema_extra={"enum": ["cpu"]})
    nodes: Whole = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if choice("pool", self.pool, ("cpu", "gpu", "cluster")) != "cpu":
            raise InputError(f"this server has no {self.pool} pool; set pool to 'cpu'", field="pool")
        if self.nodes != 1:
            raise InputError("a job in the cpu pool runs on one node; set nodes to 1", field="nodes")
        return self

    def plan(self, description: Description, max_features: int) -> Plan:
        """What would run on this dataset, or an InputError. This touches no data."""
        try:
            chosen = check_roles(description, self.problem.to_roles())
            self.problem.check_target(description, chosen.target)
            if chosen.columns > max_features:
                raise InputError(
                    f"{chosen.columns:,} features are more than this server's limit of {max_features:,}; "
                    "renumber the columns that are in use, or have OPTSERVE_MAX_FEATURES raised",
                    field="features",
                )
            method = catalog.configure(self.solver.method, self.solver.settings)
            shape = Shape(chosen.rows, chosen.columns, chosen.entries)
            return catalog.plan(method, self.problem.to_model().traits(shape))
        except InputError as error:
            section = "problem" if error.field in ProblemSpec.model_fields else "solver"
            raise InputError(str(error), field=f"{section}.{error.field or 'method'}") from None
