"""A comparison as the user writes it."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from optserve import InputError, partitions
from optserve.comparing.lineup import MOST_RUNS, checked_label
from optserve_store import pools
from optserve_store.sections import Section, Whole
from optserve_store.spec import Device, Priority, ProblemSpec, SolverSpec, StopSpec
from optserve_store.webhooks import WebhookSpec

PLACEMENT = {"pool", "device", "nodes", "partition"}

Seeds = Annotated[
    Any, Field(json_schema_extra={"type": ["integer", "array", "null"], "items": {"type": "integer"}})
]


def _or_text(field: str, kind: type[Section]) -> BeforeValidator:
    """Lets text stand for an object with this one field."""
    return BeforeValidator(
        lambda given: {field: given} if isinstance(given, str) else given, json_schema_input_type=kind | str
    )


class Placed(Section):
    pool: str = Field("cpu", json_schema_extra={"enum": list(pools.NAMES)})
    device: Device = None
    nodes: Whole = 1
    partition: str = Field("random", json_schema_extra={"enum": list(partitions.NAMES)})


class Contender(Placed, SolverSpec):
    """A job's `solver`, with where it runs and what it is called."""

    label: str | None = Field(None, description="By default, the method and the settings given here.")
    seeds: Seeds = Field(None, description="For this solver alone.")


class Data(Section):
    dataset: str
    label: str | None = Field(None, description="By default, the dataset's name.")
    problem: dict[str, Any] = Field({}, description="The fields of `problem` that differ for this dataset.")


class Existing(Section):
    job: str
    label: str | None = Field(None, description="By default, the method and its settings.")


class ComparisonSpec(Placed):
    """Either `solvers` with a `problem` and `dataset` or `datasets`, or else `jobs`."""

    name: str | None = None
    dataset: str | None = None
    datasets: list[Annotated[Data, _or_text("dataset", Data)]] | None = Field(
        None, min_length=1, max_length=MOST_RUNS, description="Several, for a performance profile."
    )
    problem: ProblemSpec | None = None
    solvers: list[Annotated[Contender, _or_text("method", Contender)]] | None = Field(
        None, min_length=1, max_length=MOST_RUNS
    )
    seeds: Seeds = Field(None, description="How many seeds to run each solver with, or a list of them.")
    jobs: list[Annotated[Existing, _or_text("job", Existing)]] | None = Field(
        None, min_length=1, max_length=MOST_RUNS, description="Jobs that exist already, on the same problem."
    )
    stop: StopSpec = Field(default_factory=StopSpec)
    accuracies: list[float] | None = Field(
        None,
        description="The gaps whose cost is recorded beside the tolerance; by default 0.1, 0.01 and so on.",
    )
    reference_solve: bool = Field(True, description="Whether to solve once more, for a tight lower bound.")
    priority: Priority = 0
    webhook: WebhookSpec | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name is not None:
            checked_label(self.name, "name")
        if self.jobs is not None:
            for name in sorted(self.model_fields_set & {"datasets", "solvers", "seeds", *PLACEMENT}):
                if getattr(self, name) is not None:
                    raise InputError(f"`jobs` have run already, so they take no {name}", field=name)
            return self
        for name in ("solvers", "problem"):
            if getattr(self, name) is None:
                raise InputError("this field is required, unless you give `jobs`", field=name)
        if (self.dataset is None) == (self.datasets is None):
            raise InputError("give either dataset, or datasets for several", field="dataset")
        return self
