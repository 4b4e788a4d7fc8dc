"""scikit-learn estimators, which fit in this process or on a server. They need the extra `sklearn`."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from optserve import catalog, spec
from optserve.arrays import Array
from optserve.comm import Alone
from optserve.errors import InputError
from optserve.features import Features
from optserve.losses.base import Loss
from optserve.models.linear import BY_NAME
from optserve.predicting import outputs
from optserve.problems import vectors
from optserve.solving import solve

_FLOATS = [np.float64, np.float32]
# Parameters that go to `solve`, or to the server, as they are.
_PASSED_ON = ("l2", "l1", "intercept", "lower", "upper", "method", "tolerance", "max_seconds", "seed")


class _Linear(BaseEstimator):  # type: ignore[misc]
    loss: str
    device: str
    server: str | bool | None
    options: dict[str, Any] | None
    result_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _solve(self, X: Any, y: Any, weights: Any, **more: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The solution and the result's summary."""
        keywords = {name: getattr(self, name) for name in _PASSED_ON} | (self.options or {}) | more
        if self.device != "cpu":
            keywords["pool" if self.server else "device"] = self.device
        if hasattr(self, "feature_names_in_"):
            features = Features(list(self.feature_names_in_))
            for key in (key for key in BY_NAME if isinstance(keywords.get(key), Mapping)):
                keywords[key] = features.spread(key, keywords[key], BY_NAME[key])
        if self.server:
            from optserve_client import Client

            with Client(None if self.server is True else self.server) as client:
                job = client.solve(X, y, weights=weights, **keywords)
                solution, summary = job.solution().json, job.json["result"]
        else:
            result = solve(X, y, weights=weights, **keywords)
            solution, summary = result.solution, result.summary()
        if not summary["converged"]:
            warnings.warn(f"{summary['outcome']}: {summary['message']}", ConvergenceWarning, stacklevel=3)
        return solution, summary

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)

    def _loss(self, *targets: str) -> Loss:
        known = {name: loss for name, loss in catalog.losses().items() if loss.target in targets}
        return known[spec.choice("loss", self.loss, known)]()


class LinearRegressor(RegressorMixin, _Linear):  # type: ignore[misc]
    """A linear model of a number: least squares, lasso, Poisson, gamma, Tweedie, Huber or quantile.

    The parameters are those of `optserve.solve`, and `options` holds any others, such as `power`.
    `server` is a server's address, or True for the one that `optserve_client.Client()` finds; there
    `device="gpu"` asks for the gpu pool.
    After `fit`, `result_` has the outcome and the proven gap.
    """

    def __init__(
        self,
        loss: str = "squared",
        *,
        l2: float = 0.0,
        l1: float = 0.0,
        intercept: bool = True,
        lower: Any = None,
        upper: Any = None,
        method: str = "auto",
        tolerance: float = 1e-6,
        max_seconds: float = 3600.0,
        seed: int = 0,
        device: str = "cpu",
        options: dict[str, Any] | None = None,
        server: str | bool | None = None,
    ) -> None:
        self.loss, self.l2, self.l1, self.intercept = loss, l2, l1, intercept
        self.lower, self.upper, self.options, self.server = lower, upper, options, server
        self.method, self.tolerance, self.max_seconds, self.seed = method, tolerance, max_seconds, seed
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags, loss = super().__sklearn_tags__(), catalog.losses().get(self.loss)
        tags.target_tags.positive_only = loss is not None and loss.link_name == "log"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        loss = self._loss("numbers")
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=_FLOATS, y_numeric=True)
        solution, self.result_ = self._solve(X, y, _weights(sample_weight, y), loss=loss.name, offset=offset)
        self.coef_, self.intercept_ = np.asarray(solution["coefficients"]), float(solution["intercept"])
        return self

    def predict(self, X: Any, offset: Any = None) -> Array:
        X, solution = self._checked(X), {"coefficients": self.coef_, "intercept": self.intercept_}
        offset = None if offset is None else vectors.numeric(offset, X.shape[0], "offset", spec.Names())
        return np.asarray(outputs.linear(self._loss("numbers"), solution, X, offset)["predictions"])


class LinearClassifier(ClassifierMixin, _Linear):  # type: ignore[misc]
    """Logistic regression or a linear SVM.

    With more than two classes, `logistic` fits the softmax loss, and the others fit each class against
    the rest, for which `result_` is a list. The parameters are those of `LinearRegressor`.
    """

    def __init__(
        self,
        loss: str = "logistic",
        *,
        l2: float = 1e-4,
        l1: float = 0.0,
        intercept: bool = True,
        lower: Any = None,
        upper: Any = None,
        method: str = "auto",
        tolerance: float = 1e-6,
        max_seconds: float = 3600.0,
        seed: int = 0,
        device: str = "cpu",
        options: dict[str, Any] | None = None,
        server: str | bool | None = None,
    ) -> None:
        self.loss, self.l2, self.l1, self.intercept = loss, l2, l1, intercept
        self.lower, self.upper, self.options, self.server = lower, upper, options, server
        self.method, self.tolerance, self.max_seconds, self.seed = method, tolerance, max_seconds, seed
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss = self._loss("binary", "classes").name
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=_FLOATS)
        check_classification_targets(y)
        weights = _weights(sample_weight, y)
        if weights is not None and not (kept := weights != 0).all():
            # As if those rows were removed, with any class that only they have.
            X, y, weights = X[kept], y[kept], weights[kept]
        self.classes_, codes = np.unique(y, return_inverse=True)
        count = len(self.classes_)
        is_softmax = loss == "softmax" or (loss == "logistic" and count > 2)
        if is_softmax or count <= 2:
            solution, self.result_ = self._solve(X, codes, weights, loss="softmax" if is_softmax else loss)
            solutions = [solution]
        else:
            fits = [self._solve(X, (codes == k).astype(np.int8), weights, loss=loss) for k in range(count)]
            solutions, self.result_ = map(list, zip(*fits, strict=True))
        self.coef_ = np.vstack([solution["coefficients"] for solution in solutions])
        self.intercept_ = np.hstack([solution["intercept"] for solution in solutions])
        if is_softmax and count == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        return self

    def decision_function(self, X: Any) -> Array:
        scores: Array = self._checked(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        chosen = self._scores(X).argmax(axis=1)
        return self.classes_[chosen]

    @available_if(lambda self: self.loss in ("logistic", "softmax"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        return special.softmax(self._scores(X), axis=1)

    def _scores(self, X: Any) -> Array:
        """One for each class, even of two."""
        scores = self.decision_function(X)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])


def _weights(given: Any, y: Any) -> Array | None:
    if given is None or np.isscalar(given):
        return None
    if not np.asarray(given).any():
        raise InputError("every sample_weight is zero, so there is nothing to fit", field="sample_weight")
    return vectors.row_weights(np.asarray(given), len(y), spec.Names(), Alone())
