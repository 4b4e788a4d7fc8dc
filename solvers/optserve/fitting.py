"""`optserve.fit`: from a file or a data frame to a model that can predict."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from optserve import catalog, spec, threads
from optserve.results import Result
from optserve.solving import solve

if TYPE_CHECKING:
    from optserve.data import Counts, Dataset, Design, Encoder, Roles
    from optserve.models.base import Model
    from optserve.predicting.predictor import Predictions, Predictor


@dataclass(frozen=True, repr=False, kw_only=True)
class Fit(Result):
    """A result with the model and the encoder that it belongs to. `data` counts the rows and the gaps."""

    model: "Model"
    encoder: "Encoder"
    data: "Counts"

    @cached_property
    def predictor(self) -> "Predictor":
        """It also exports the model."""
        from optserve.predicting.predictor import Predictor

        return Predictor(self.model, self.solution, self.encoder)

    def predict(self, rows: Any, **options: Any) -> "Predictions":
        return self.predictor.predict(rows, **options)

    def table(self) -> dict[str, Any]:
        """A linear model's coefficients, intercept first, as columns that any data frame takes."""
        first, classes = int(getattr(self.model, "intercept", False)), np.size(self.intercept)
        parts = {"coefficient": (self.intercept, self.coefficients)}
        if self.standard_errors is not None:
            parts["standard_error"] = self.solution.get("intercept_standard_error"), self.standard_errors
        names = ["(intercept)"] * first + list(self.encoder.features)
        columns: dict[str, Any] = {"class": np.repeat(self.classes or [], len(names))} if classes > 1 else {}
        columns["feature"] = names * classes
        for key, (intercept, others) in parts.items():
            own = np.broadcast_to(np.array(intercept, np.float64), classes)[:, None][:, :first]
            columns[key] = np.hstack([own, np.reshape(others, (classes, -1))]).ravel()
        return columns

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"data": self.data.to_json()}


def fit(source: Any, *, kind: str = "linear", **keywords: Any) -> Fit:
    """Fit a file, a data frame or a `data.Dataset`, with text as categoricals and gaps filled.

    The keywords are the columns' roles and the reading options, as `data.read` takes them, and those of
    `solve`. So `weights`, `offset` and `exposure` name columns, and `validation` is another such source.
    """
    count = keywords.get("threads")
    with threads.limit(count if count is None else spec.whole("threads", count, least=1)):
        dataset, roles, model, others = requested(source, kind, keywords)
        design = dataset.design(roles)
        held, warnings = _held_out(others.pop("validation", None), dataset, design)
    own = model.given()
    rows: dict[str, Any] = {"weights": design.weights, "offset": design.offset, "names": design.names}
    result = solve(design.X, design.y, kind=kind, validation=held, **rows, **own, **others)
    result = replace(result, warnings=[*design.warnings, *warnings, *result.warnings])
    return Fit(**vars(result), encoder=design.encoder, data=design.counts)


def _held_out(given: Any, training: "Dataset", design: "Design") -> tuple[Any, list[str]]:
    """Arrays pass as they are."""
    from optserve.data import Dataset
    from optserve.data.ingestion import is_table, load
    from optserve.tuning.tables import encoded

    given = load(given, like=training) if is_table(given) else given
    return encoded(design, given) if isinstance(given, Dataset) else (given, [])


def requested(
    source: Any, kind: str, keywords: dict[str, Any]
) -> tuple["Dataset", "Roles", "Model", dict[str, Any]]:
    """The dataset, the roles and the model that these keywords ask for, and the keywords that are left."""
    from optserve.data import Dataset, ReadOptions, Roles, load
    from optserve.data.encoding import formulas
    from optserve.data.roles import REQUESTED

    left = dict(keywords)

    def taken(names: Any) -> dict[str, Any]:
        return {name: left.pop(name) for name in names if name in left}

    roles = Roles(**taken(REQUESTED))
    of_model = catalog.kinds()[spec.choice("kind", kind, catalog.kinds())].keywords()
    model = catalog.model(kind, taken(of_model) | formulas.implied(roles.formula))
    if not isinstance(source, Dataset):
        source = load(source, **taken(["limits", "like", *(item.name for item in fields(ReadOptions))]))
    return source, roles.for_model(model), model, left
