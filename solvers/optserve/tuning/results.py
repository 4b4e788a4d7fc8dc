"""What a path hands back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.features import Features
from optserve.results import Outcome, Result
from optserve.tracing.traces import Trace


@dataclass(frozen=True)
class CrossValidation:
    """The held-out metric at each penalty, over the finished folds. `best` and `one_se` are positions."""

    mean: Array
    standard_error: Array
    scores: Array  # A row for each fold.
    gaps: Array  # Likewise: what is proven about each fit.
    best: int
    one_se: int
    fold_of_row: NDArray[np.intp]  # -1 for a row with no weight.

    def overview(self) -> dict[str, Any]:
        lists = {name: getattr(self, name).tolist() for name in ("mean", "standard_error", "scores")}
        return lists | {
            "largest_gaps": self.gaps.max(axis=0).tolist(),
            "best": self.best,
            "one_se": self.one_se,
        }


@dataclass(frozen=True, repr=False)
class PathResult:
    """Arrays have an entry for each penalty reached, from the largest. `refit` is the fit at `chosen`."""

    outcome: Outcome
    penalties: Array
    l1: Array
    l2: Array
    trace: Trace
    cv: CrossValidation | None
    validation: dict[str, Array] | None
    chosen: int
    chosen_by: str  # "best" or "one_se" of the folds, "validation", or "last".
    metric: str
    refit: Result

    @cached_property
    def coefficients(self) -> Array:
        """Dense; `trace.coefficients` is sparse. For softmax, penalties by classes by features."""
        return self.trace.coefficients.toarray().reshape(len(self.trace), *self.refit.coefficients.shape)

    @property
    def intercepts(self) -> Array:
        return self.trace.intercepts.reshape(len(self.trace), *np.shape(self.refit.intercept))

    @property
    def objectives(self) -> Array:
        return self.trace.objectives

    @property
    def lower_bounds(self) -> Array:
        return self.trace.lower_bounds

    @property
    def gaps(self) -> Array:
        return self.trace.gaps

    @property
    def outcomes(self) -> list[Outcome]:
        return list(self.trace.outcomes)

    @property
    def nonzero(self) -> NDArray[np.integer]:
        """How many coefficients are not zero."""
        return np.diff(self.trace.coefficients.indptr)

    def summary(self) -> dict[str, Any]:
        """What was chosen, and how."""
        at, cv = self.chosen, self.cv
        found: dict[str, Any] = {
            "outcome": self.outcome,
            "points": len(self.trace),
            "chosen": at,
            "chosen_by": self.chosen_by,
            "metric": self.metric,
        }
        found |= {"penalty": float(self.penalties[at]), "l1": float(self.l1[at]), "l2": float(self.l2[at])}
        return found | {
            "best": cv and cv.best,
            "one_se": cv and cv.one_se,
            "folds": len(cv.scores) if cv else 0,
        }

    def overview(self, curves: int = 30) -> dict[str, Any]:
        """Everything but the coefficients, as lists; with `curves` for those that grow largest."""
        table, cv, classes = self.trace.coefficients, self.cv, self.refit.classes
        width = self.refit.coefficients.shape[-1]
        peaks = np.zeros(table.shape[1])
        np.maximum.at(peaks, table.indices, abs(table.data))
        used = np.flatnonzero(peaks)
        largest = used[np.argsort(-peaks[used], kind="stable")[:curves]]
        features, lines = Features.of(self.refit.features, width), table[:, largest].toarray().T.tolist()
        named = [{"feature": features[at % width]} for at in largest.tolist()]
        if classes and table.shape[1] > width:
            named = [
                each | {"class": classes[at // width]}
                for each, at in zip(named, largest.tolist(), strict=True)
            ]
        arrays = ("penalties", "l1", "l2", "objectives", "lower_bounds", "gaps", "nonzero")
        return self.summary() | {
            **{name: getattr(self, name).tolist() for name in arrays},
            "outcomes": self.outcomes,
            "iterations": self.trace.iterations.tolist(),
            "cv": cv and cv.overview(),
            "validation": self.validation and {name: each.tolist() for name, each in self.validation.items()},
            "curves": [each | {"coefficients": line} for each, line in zip(named, lines, strict=True)],
        }

    def to_svg(self, plot: str = "coefficients", *, title: str | None = None) -> str:
        """The plot of the `coefficients` or of the held-out `scores`."""
        from optserve.tuning import plots

        return plots.svg(plot, self.overview(), title)

    def __repr__(self) -> str:
        return f"PathResult({', '.join(f'{name}={value!r}' for name, value in self.summary().items())})"
