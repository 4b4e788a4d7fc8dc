from typing import Any, Self

from pydantic import BaseModel, Field

from optserve.comparing.ranking import Standing
from optserve.comparing.runs import Axis, Curve, Run
from optserve_api.common import Moment
from optserve_store.comparisons.findings import Report
from optserve_store.comparisons.lifecycle import Heading
from optserve_store.tables import State

UNTIMED = (
    "These jobs were not run for a comparison, so their seconds include certificates, and they may have "
    "shared cores. The other axes are not affected."
)


class ComparedDataset(BaseModel):
    name: str = Field(description="What runs, curves and standings call it.")
    dataset: str
    problem: dict[str, Any]
    reference: str | None = Field(description="The job of the reference solve.")


class ProvenDataset(ComparedDataset):
    lower_bound: float | None = Field(description="The best that any solve has proven.")
    objective: float | None = Field(description="The best that any solve has found.")
    reference_outcome: str | None


class ComparisonHeading(BaseModel):
    id: str
    name: str | None
    state: State = Field(description="`failed` only if every run has.")
    cancel_requested: bool
    dataset: str = Field(description="The first of `datasets`.")
    problem: dict[str, Any] = Field(description="That of the first of `datasets`.")
    datasets: list[ComparedDataset]
    labels: list[str] = Field(description="Of the solvers.")
    stop: dict[str, Any]
    tolerance: float = Field(description="That of `stop`, or else the loosest of the runs' own.")
    created_at: Moment
    ended_at: Moment | None

    @classmethod
    def of(cls, heading: Heading | Report, **findings: Any) -> Self:
        return cls.model_validate(heading.spec["datasets"][0] | heading.spec | vars(heading) | findings)


class ComparisonReply(ComparisonHeading):
    datasets: list[ProvenDataset]  # type: ignore[assignment]
    lower_bound: float | None = Field(description="Null if there is none, or one for each of `datasets`.")
    accuracies: list[float] = Field(description="The gaps whose cost is recorded.")
    axes: list[Axis] = Field(description="Those along which some run has moved.")
    warnings: list[str]
    error: str | None = Field(description="If every run failed, why the first did.")
    runs: list[Run]
    ranking: list[Standing] = Field(description="By seconds to the tolerance.")

    @classmethod
    def whole(cls, report: Report) -> Self:
        found, spec = report.found, report.spec
        return cls.of(
            report,
            datasets=[data | vars(case) for data, case in zip(spec["datasets"], found.datasets, strict=True)],
            lower_bound=found.lower_bound,
            axes=found.axes,
            warnings=found.warnings + [UNTIMED] * (not spec["timed"]),
            error=found.runs[0].error if report.state == State.FAILED else None,
            runs=found.runs,
            ranking=found.ranking().items,
        )


class Curves(BaseModel):
    items: list[Curve]
