"""Nearest neighbours, as they are asked for."""

from dataclasses import dataclass, replace
from typing import Any

from optserve import spec
from optserve.arrays import Array
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.models.matrix_only import MatrixOnly
from optserve.neighbors import metrics
from optserve.problems.base import Problem
from optserve.problems.neighbors import Indexing, NeighborTraits
from optserve.results import Result
from optserve.settings import setting
from optserve.spec import Names, Shape, Traits

MOST_COLUMNS = 100_000
MOST_ZEROS = 2**29  # That sparse sites may gain by being stored densely: 4 GiB.


@dataclass(frozen=True)
class NeighborsModel(MatrixOnly):
    """An index of the rows, which finds any point's nearest rows exactly."""

    name = "neighbors"

    metric: metrics.Metric = setting(
        "euclidean",
        None,
        "The distance; angular is the angle in radians. The library also takes a function of two points.",
        enum=list(metrics.NAMES),
    )

    def __post_init__(self) -> None:
        if self.metric == "cosine":
            raise InputError(
                "use the metric 'angular', which finds the same neighbours as cosine", field="metric"
            )
        if not callable(self.metric):
            spec.choice("metric", self.metric, metrics.NAMES)

    def traits(self, shape: Shape) -> Traits:
        self.check_nodes(shape)
        if shape.columns > MOST_COLUMNS or shape.rows * shape.columns - shape.entries > MOST_ZEROS:
            raise InputError(
                f"{shape.rows:,} sites of {shape.columns:,} columns are too wide for an index, which is "
                f"dense and takes at most {MOST_COLUMNS:,} columns and {MOST_ZEROS:,} zeros from sparse "
                "data; use fewer columns, or shorten the rows with optserve.sampling.project",
                field="features",
            )
        if shape.device == "gpu" and callable(self.metric):
            raise InputError(
                f"a metric that is a function does not run on a GPU; use the CPU, or one of "
                f"{', '.join(metrics.NAMES)}",
                field="metric",
            )
        return NeighborTraits(self.name, 0, shape, convex=True, function=callable(self.metric))

    def bound(self, matrix: Matrix, names: Names | None) -> Problem:
        # Refused before the dense copy is made.
        entries = round(len(matrix) * matrix.row_length)
        self.traits(Shape(len(matrix), matrix.width, entries, device=matrix.device))
        return Indexing(
            metrics.prepared(matrix.source(), self.metric, "X", names), self.metric, matrix.device
        )

    def described(self, problem: Problem, result: Result, x: Array, weights: Any) -> Result:
        assert isinstance(problem, Indexing)
        if problem.index is None:
            return result
        told = f"The index of {problem.rows:,} sites is built, and its answers are exact"
        if (dimension := problem.intrinsic_dimension) is None:
            return replace(result, index=problem.index, message=f"{told}.")
        measured, reason = f"intrinsic dimension measures {dimension:g}", result.reason
        if reason and measured not in reason:
            reason += f"; the {measured}"
        return replace(result, index=problem.index, message=f"{told}; their {measured}.", reason=reason)
