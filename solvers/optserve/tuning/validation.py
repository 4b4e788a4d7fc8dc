"""A validation set: rows that no fit sees, on which iterates and the points of a path are scored."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from optserve import devices
from optserve.arrays import Array
from optserve.comm import Alone
from optserve.driver import Progress
from optserve.errors import InputError
from optserve.matrices import Matrix, Targets, as_matrix
from optserve.models.base import Model
from optserve.models.linear import LinearModel
from optserve.models.mlp import MlpModel
from optserve.problems import vectors
from optserve.problems.base import Problem
from optserve.problems.inputs import checked_design, counted_rows, in_range
from optserve.problems.linear import LinearProblem
from optserve.spec import Names
from optserve.tuning.scores import METRICS, HeldOut


@dataclass(frozen=True)
class Validation:
    """Rows with the same columns as the training rows."""

    X: Any
    y: Any = None
    weights: Any = None
    offset: Any = None
    names: Names | None = None


def check_kind(model: Model | None) -> None:
    if not isinstance(model, LinearModel | MlpModel):
        raise InputError("only the kinds linear and mlp take a validation set", field="validation")


class Monitor:
    """Scores solutions on a validation set."""

    def __init__(self, given: Any, model: Model | None, problem: Problem, *, offset: bool) -> None:
        check_kind(model)
        given = Validation(*given) if isinstance(given, tuple) and 1 <= len(given) <= 4 else given
        if not isinstance(given, Validation):
            message = f"validation must be (X, y) or an optserve.Validation, not {given!r:.40}"
            raise InputError(message, field="validation")
        assert model is not None
        if isinstance(model, LinearModel) and isinstance(problem, LinearProblem):
            model = replace(model, loss=problem.loss)  # Which knows whether the target is proportions.
        self._model = model
        try:
            if offset != (given.offset is not None):
                raise InputError("it must have an offset exactly when the training rows have one")
            self._matrix, self._targets = _checked(given, model, problem)
        except InputError as error:
            raise InputError(f"in the validation set, {error}", field="validation") from None

    def along(self, coefficients: sparse.csr_array, intercepts: Array) -> dict[str, Array]:
        """Every metric, at each point of a linear model's trace."""
        assert isinstance(self._model, LinearModel)
        loss = self._model.loss
        return HeldOut(self._matrix, self._targets, loss).scores(
            coefficients, intercepts, METRICS[loss.target]
        )

    def scores(self, solution: Mapping[str, Any]) -> dict[str, float]:
        """Without those that are undefined or have overflowed."""
        if isinstance(self._model, LinearModel):
            flat = sparse.csr_array(np.reshape(solution["coefficients"], (1, -1)))
            along = self.along(flat, np.reshape(solution["intercept"], (1, -1)))
            found = {metric: values[0] for metric, values in along.items()}
        else:
            rows = self._of_network(solution)
            found = {metric: np.average(rows[metric], weights=self._targets.weights) for metric in rows}
        return {metric: float(value) for metric, value in found.items() if math.isfinite(value)}

    def _of_network(self, solution: Mapping[str, Any]) -> dict[str, Any]:
        X, y = self._matrix.source()[self._matrix.rows], self._targets.y
        found = self._model.predict(solution, X)
        if (chances := found.get("probabilities")) is not None:
            own = chances[np.arange(len(y)), y.astype(np.intp)]
            return {"loss": -np.log(own), "error_rate": chances.argmax(axis=1) != y}
        misses = abs(np.asarray(found["predictions"] - (y if self._model.target else X))).reshape(len(y), -1)
        return {"squared_error": (misses**2).mean(axis=1), "absolute_error": misses.mean(axis=1)}

    def observing(self, observer: Callable[[Progress], object] | None) -> Callable[[Progress], object]:
        """An observer that adds the scores to each iteration's counters before this one sees them."""

        def observe(progress: Progress) -> object:
            scores = self.scores(progress.solution())
            progress.metric.counters.update({f"validation_{name}": scores[name] for name in scores})
            return observer and observer(progress)

        return observe


def _checked(given: Validation, model: Model, problem: Problem) -> tuple[Matrix, Targets]:
    matrix = devices.placed(as_matrix(given.X), problem.device if isinstance(model, LinearModel) else "cpu")
    names, example = given.names or Names(), problem.solution(problem.start())
    count, first = (
        len(matrix),
        example["coefficients"].T if "coefficients" in example else example["weights"][0],
    )
    if matrix.width != len(first):
        raise InputError(f"X has {matrix.width:,} columns, but the training rows have {len(first):,}")
    weights = None if given.weights is None else vectors.row_weights(given.weights, count, names, Alone())
    offset = None if given.offset is None else vectors.numeric(given.offset, count, "offset", names)
    if (classes := example.get("classes")) is not None:
        y = _codes(vectors.labels(given.y, count, names), classes, names)
        y = 2 * y - 1 if model.target == "binary" else y
    elif isinstance(model, LinearModel):
        y = in_range(given.y, count, model.loss, names)
    else:
        y = vectors.numeric(given.y, count, "target", names) if model.target else np.zeros(count)
    checked_design(matrix, None, False, names, Alone())
    return counted_rows(matrix, Targets(y, weights, offset))


def _codes(y: Any, classes: list[Any], names: Names) -> Array:
    places = {label: float(place) for place, label in enumerate(classes)}
    # Files in the C4.5 tradition end each line with a full stop, and some do so only in their test part.
    places = {f"{label}.": places[label] for label in classes if isinstance(label, str)} | places
    codes = np.array([places.get(label, -1.0) for label in y.tolist()])
    if (row := int(codes.argmin())) >= 0 and codes[row] < 0:
        known = ", ".join(map(repr, classes[:8])) + ", ..." * (len(classes) > 8)
        raise InputError(
            f"{names.role('target')} is {y[row : row + 1].tolist()[0]!r:.60} in row {names.row(row)} "
            f"(rows count from 0), which is not one of the training classes ({known}); use the same labels"
        )
    return codes
