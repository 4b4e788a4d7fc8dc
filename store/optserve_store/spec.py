"""A job as the user writes it and as it is stored.

These models check only the JSON's shape. The solver core judges the values, and its catalog says which
fields there are, so the library and the service refuse the same things in the same words.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from optserve import InputError, catalog, partitions
from optserve.data import FeatureNames, Roles
from optserve.data.encoding import formulas
from optserve.data.roles import MISSING_RULES
from optserve.devices import DEVICES
from optserve.methods.base import Solver
from optserve.models.base import Model
from optserve.spec import Stop, choice, whole
from optserve_store import by_name, pools
from optserve_store.sections import HOMES, Column, Section, Whole
from optserve_store.tags import Labels
from optserve_store.tuning import PathSpec, check_job
from optserve_store.webhooks import WebhookSpec

# Raise this when a stored spec would come to mean something else, and convert the old ones on reading.
SPEC_VERSION = 1


def _add_kinds(schema: dict[str, Any]) -> None:
    schema["properties"]["kind"]["enum"] = list(catalog.kinds())
    schema["anyOf"] = []
    for name in catalog.kinds():
        fields = catalog.describe_kind(name)["fields"]
        properties = {"kind": {"const": name}, **fields["properties"]}
        schema["anyOf"].append(
            {"title": name, "properties": properties, "required": fields.get("required", [])}
        )


class ProblemSpec(Section):
    """The columns' roles, with the fields of the kind of problem beside them. `GET /v1/kinds` lists those."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_add_kinds)

    kind: str = "linear"
    target: Column | None = Field(None, description="A name, or a position: 0 is the first, -1 the last.")
    features: list[Column] | None = Field(None, description="By default, every column with no other role.")
    exclude: list[Column] | None = None
    weights: Column | None = None
    offset: Column | None = None
    exposure: Column | None = Field(None, description="Its logarithm is added to the offset.")
    categorical: list[Column] | None = Field(
        None, description="Columns of numbers to take as levels, like text."
    )
    reference: dict[str, str | float | bool | None] | None = Field(
        None, description="For some categoricals, the level that has no feature."
    )
    drop_first: bool | None = Field(
        None,
        description="Whether other categoricals lose their first level; by default, unless l2 is above 0.",
    )
    missing: str = Field(
        "fill",
        description="A gap takes the mean or is a level; or its row is dropped; or the job is refused.",
        json_schema_extra={"enum": list(MISSING_RULES)},
    )
    formula: str | None = Field(None, description="Such as `log(density) + bs(age, df=5) + area * fuel`.")

    @classmethod
    def names(cls) -> Collection[str]:
        return {*cls.model_fields, *(name for kind in catalog.kinds().values() for name in kind.keywords())}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.to_roles()
        self._check_storable()
        return self

    def to_model(self, features: FeatureNames | None = None) -> Model:
        """Without the features, values that are given by column name are only checked."""
        if features is not None:
            by_name.check(self._model, self.extra, features)
        return self._model

    @cached_property
    def _model(self) -> Model:
        return catalog.model(self.kind, self.extra | formulas.implied(self.formula))

    def to_roles(self) -> Roles:
        roles = {name: getattr(self, name) for name in ProblemSpec.model_fields if name != "kind"}
        return Roles(**roles).for_model(self.to_model())


def _add_methods(schema: dict[str, Any]) -> None:
    schema["properties"]["method"]["enum"] = list(catalog.methods())
    # The branches exclude each other. Tools that generate requests give up on so many that may overlap.
    schema["oneOf"] = [
        {
            "title": name,
            "properties": {"method": {"const": name}, **method.schema()["properties"]},
            "required": [] if name == "auto" else ["method"],
        }
        for name, method in catalog.methods().items()
    ]


def _as_start(given: object) -> object:
    if not isinstance(given, dict | list | None):
        raise InputError('must be {"job": ID}, values shaped like a solution, or a list of coefficients')
    return {"coefficients": given} if isinstance(given, list) else given


class SolverSpec(Section):
    """A method, with its own settings beside it. `GET /v1/methods` lists them."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_add_methods)
    suggests_its_own = True

    method: str = "auto"
    seed: Whole = 0
    start: Annotated[
        dict[str, Any] | None,
        BeforeValidator(_as_start, json_schema_input_type=dict[str, Any] | list[Any] | None),
    ] = Field(
        default=None,
        description='{"job": ID} for the solution of that job, or values shaped like a solution.',
    )

    @classmethod
    def names(cls) -> Collection[str]:
        return {*cls.model_fields, *(name for each in catalog.methods().values() for name in each.keywords())}

    @model_validator(mode="after")
    def _check(self) -> Self:
        whole("seed", self.seed)
        self.to_method()
        self._check_storable()
        return self

    def to_method(self) -> Solver:
        return catalog.configure(self.method, self.extra)


class StopSpec(Section):
    tolerance: float | None = Field(
        default=None, description="The largest proven relative gap to accept; by default, the method's own."
    )
    max_seconds: float | None = Stop.max_seconds
    max_iterations: Whole | None = Stop.max_iterations
    gradient_tolerance: float = Field(
        default=Stop.gradient_tolerance,
        description="If the problem is not convex, the largest norm of the gradient at a `stationary` point.",
    )
    curvature_tolerance: float = Field(
        default=Stop.curvature_tolerance,
        description="Likewise, how far below 0 the least eigenvalue of the Hessian may be.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.to_stop(Stop.tolerance)
        return self

    def to_stop(self, default_tolerance: float) -> Stop:
        tolerance = default_tolerance if self.tolerance is None else self.tolerance
        return Stop(tolerance, **self.model_dump(exclude={"tolerance"}))


HOMES.update(stop=StopSpec, problem=ProblemSpec, solver=SolverSpec, path=PathSpec)


# Both are left out of a request's digest unless they are given, so that older idempotency keys still hold.
Priority = Annotated[
    Whole,
    Field(
        ge=-100,
        le=100,
        exclude_if=lambda priority: priority == 0,
        description="Among the queued work of one project, the highest goes first.",
    ),
]
Device = Annotated[
    str | None,
    Field(
        exclude_if=lambda device: device is None,
        description="In the cluster pool, `gpu` gives each rank a GPU. The other pools imply theirs.",
        json_schema_extra={"enum": [*DEVICES, None]},
    ),
]


class JobSpec(Section):
    dataset: str = Field(description="A dataset's id. The job waits if it is still being parsed.")
    problem: ProblemSpec
    solver: SolverSpec = Field(default_factory=SolverSpec)
    stop: StopSpec = Field(default_factory=StopSpec)
    path: PathSpec | None = None
    validation: str | None = Field(None, description="The id of a dataset on which to score the iterates.")
    pool: str = Field("cpu", json_schema_extra={"enum": list(pools.NAMES)})
    device: Device = None
    nodes: Whole = Field(1, description="In the cluster pool, the number of ranks. A host may run several.")
    partition: str = Field(
        "random",
        description="How the rows are divided among the nodes.",
        json_schema_extra={"enum": list(partitions.NAMES)},
    )
    relatedness: bool = Field(False, description="Whether to measure how alike the shards are at the answer.")
    priority: Priority = 0
    labels: Labels = Field(default_factory=dict)
    webhook: WebhookSpec | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_cluster = choice("pool", self.pool, pools.NAMES) == pools.CLUSTER
        if choice("device", self.runs_on, DEVICES) != self.pool and not is_cluster:
            raise InputError(
                f"the {self.pool} pool has no {self.device} device; set pool to {self.device!r} instead",
                field="device",
            )
        choice("partition", self.partition, partitions.NAMES)
        if whole("nodes", self.nodes, least=1) > 1 and not is_cluster:
            raise InputError(
                f"a job in the {self.pool} pool runs on one node; for more, set pool to 'cluster'",
                field="nodes",
            )
        check_job(self)
        return self

    @property
    def runs_on(self) -> str:
        if self.device is not None:
            return self.device
        return "gpu" if self.pool == pools.GPU else "cpu"

    def to_stop(self) -> Stop:
        return self.stop.to_stop(self.solver.to_method().default_tolerance)

    def stored(self) -> dict[str, Any]:
        """With defaults filled in, and without the values of a start, which are kept apart."""
        document = self.model_dump(exclude={"solver": {"start"}, "webhook": True})
        start = self.solver.start
        document["problem"] = {"kind": None, **self.problem.to_model().defaults(), **document["problem"]}
        document["problem"] |= formulas.implied(self.problem.formula)
        document["solver"]["start"] = start if start is None or "job" in start else {"given": True}
        document["stop"] = vars(self.to_stop())
        return document
