"""The linear model, as it is asked for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from optserve import registry, spec
from optserve.arrays import Array
from optserve.comm import Comm
from optserve.errors import InputError
from optserve.features import Features
from optserve.losses.base import Loss
from optserve.matrices import Matrix
from optserve.models.base import Model
from optserve.predicting import outputs
from optserve.problems import box, statistics
from optserve.problems.base import Problem
from optserve.problems.inputs import linear_problem
from optserve.problems.penalties import Penalty
from optserve.problems.softmax import softmax_problem
from optserve.results import Result
from optserve.settings import setting
from optserve.spec import Names, Shape, Traits

_VALUE = {"type": ["number", "null"]}
_LISTED = [{"type": "array", "items": _VALUE}, {"type": "object", "additionalProperties": _VALUE}]
_FACTORS = ("penalty_factors", "l2_factors", "l1_factors")
_FACTOR = {"anyOf": [{"type": "null"}, *_LISTED]}
_BOUND = {"anyOf": [_VALUE, *_LISTED]}

# The fields that take {name: value}, and what each has for a feature that is not named.
BY_NAME = {"lower": -np.inf, "upper": np.inf, **dict.fromkeys(_FACTORS, 1.0)}


@cache
def losses() -> dict[str, type[Loss]]:
    return registry.discover("optserve.losses", Loss)


@cache
def _loss_keywords() -> tuple[str, ...]:
    return tuple(name for loss in losses().values() for name in loss.keywords())


@dataclass(frozen=True)
class LinearModel(Model):
    """The weighted mean of loss(y, x.w + b + offset), plus l2/2 |w|^2 + l1 |w|_1."""

    name = "linear"

    loss: Loss
    l2: float = setting(0.0, "number", "The weight of |w|^2 / 2.", maximum=1e100)
    l1: float = setting(0.0, "number", "The weight of |w|_1.", maximum=1e100)
    intercept: bool = setting(True, "boolean", "Fit b, which is never penalised or bounded.")
    positive_label: str | float | None = setting(
        None, None, "Of two classes, the one taken as +1; by default the one that sorts last."
    )
    lower: Any = setting(
        None, None, "The least value of every coefficient, or of each in a list or by name.", **_BOUND
    )
    upper: Any = setting(
        None, None, "The largest value of every coefficient, or of each in a list or by name.", **_BOUND
    )
    penalty_factors: Any = setting(
        None, None, "What multiplies each feature's l2 and l1, in a list or by name; 0 spares it.", **_FACTOR
    )
    l2_factors: Any = setting(None, None, "For l2 alone, in place of penalty_factors.", **_FACTOR)
    l1_factors: Any = setting(None, None, "For l1 alone, in place of penalty_factors.", **_FACTOR)
    standardize_penalty: bool = setting(
        False,
        "boolean",
        "Penalise each coefficient times its column's standard deviation. It keeps its units.",
    )
    standard_errors: bool | None = setting(
        None, "boolean", "Give them, for a fit with no penalty or bound; by default, if they cost little."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.loss, Loss):
            object.__setattr__(self, "loss", _loss(self.loss, {}))
        if self._by_feature:
            self._check_by_feature()
        is_held = self.l2 or self.l1 or self.lower is not None or self.upper is not None
        if self.standard_errors and (is_held or not self.loss.is_likelihood):
            able = ", ".join(name for name, loss in losses().items() if loss.is_likelihood)
            message = f"standard errors need a fit with no l2, l1 or bounds, and one of the losses {able}"
            raise InputError(message, field="standard_errors")
        label = self.positive_label
        if label is not None and self.target != "binary":
            raise InputError(
                f"the {self.loss.name} loss does not have two classes; remove positive_label",
                field="positive_label",
            )
        if not (label is None or np.isscalar(label)):
            raise InputError(f"positive_label must be one label, not {label!r:.60}", field="positive_label")

    @property
    def _by_feature(self) -> dict[str, Any]:
        """Those of the bounds and factors that are given."""
        return {key: value for key in BY_NAME if (value := getattr(self, key)) is not None}

    def _check_by_feature(self) -> None:
        named = {key: _named(key, got) for key, got in self._by_feature.items() if isinstance(got, Mapping)}
        bounds = box.checked(*(None if key in named else getattr(self, key) for key in ("lower", "upper")))
        for name, value in (dict(zip(("lower", "upper"), bounds, strict=True)) | named).items():
            object.__setattr__(self, name, value)
        for name in (name for name in _FACTORS if name not in named):
            object.__setattr__(self, name, _factors(name, getattr(self, name)))

    @classmethod
    def keywords(cls) -> list[str]:
        return [*super().keywords(), *_loss_keywords()]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in keywords.items() if name in cls.__dataclass_fields__}
        parameters = {name: value for name, value in keywords.items() if name not in own}
        return cls(**{**own, "loss": _loss(own.get("loss"), parameters)})

    @classmethod
    def examples(cls) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        return [({"loss": name}, {"loss": name}) for name in losses()]

    @property
    def target(self) -> str:
        return self.loss.target

    def on(self, features: Features) -> Self:
        """With the values that were given by name set out as lists."""
        named = {key: given for key, given in self._by_feature.items() if isinstance(given, dict)}
        listed: dict[str, Any] = {key: features.spread(key, named[key], BY_NAME[key]) for key in named}
        return replace(self, **listed) if listed else self

    @property
    def is_uneven(self) -> bool:
        """Whether the coefficients may differ in their penalties."""
        return self.standardize_penalty or any(getattr(self, name) is not None for name in _FACTORS)

    def given_factors(self, of: str) -> Any:
        """Those of "l2" or of "l1", before any standardising."""
        own = getattr(self, f"{of}_factors")
        return self.penalty_factors if own is None else own

    def factors(self, variances: Array | None) -> tuple[Array | None, Array | None]:
        """Of l2 and of l1, once they are lists. `variances` may have a leading axis of groups."""
        l2, l1 = self.given_factors("l2"), self.given_factors("l1")
        if variances is None or not self.standardize_penalty:
            return l2, l1
        squares = np.where(variances > 0, variances, 1.0)  # A constant column is left as it is.
        return squares * (1.0 if l2 is None else l2), np.sqrt(squares) * (1.0 if l1 is None else l1)

    def penalty(self, width: int, variances: Array | None) -> Penalty:
        self._check_lengths(width)
        factors = self.factors(variances) if width else (None, None)
        return Penalty(self.l2, self.l1, box.spread(self.lower, self.upper, width), *factors)

    def _check_lengths(self, features: int) -> None:
        for name, values in self._by_feature.items():
            if isinstance(values, np.ndarray) and values.ndim and len(values) != features:
                raise InputError(
                    f"{name} has {len(values)} values, but there are {features} features", field=name
                )

    def traits(self, shape: Shape) -> Traits:
        loss = self.loss
        self._check_lengths(shape.columns)
        outputs = shape.classes if loss.target == "classes" else 1
        return Traits(
            kind=self.name,
            loss=loss.name,
            shape=shape,
            variables=outputs * (shape.columns + self.intercept),
            l2=self.l2,
            l1=self.l1,
            intercept=self.intercept,
            bounded=self.lower is not None or self.upper is not None,
            uneven=self.is_uneven,
            gapped_l2=bool(self.l2) and _has_zero(self.given_factors("l2")),
            convex=loss.convex,
            smooth=loss.smooth,
            quadratic=loss.quadratic,
            scalar=loss.target != "classes",
        )

    def problem(
        self,
        matrix: Matrix,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        names: Names | None = None,
        comm: Comm | None = None,
    ) -> Problem:
        build = softmax_problem if self.target == "classes" else linear_problem
        features = names.features if names else None
        model = self.on(Features.of(features, matrix.width)) if self._by_feature else self
        return build(matrix, y, model, weights=weights, offset=offset, names=names, comm=comm)

    def described(self, problem: Problem, result: Result, x: Array, weights: Any) -> Result:
        assert isinstance(problem, statistics.Linear)
        return statistics.described(problem, result, x, weights, self.standard_errors)

    def predict(self, solution: Mapping[str, Any], X: Any, offset: Any = None) -> dict[str, Any]:
        return outputs.linear(self.loss, solution, X, offset)


def _named(field: str, given: Mapping[Any, Any]) -> dict[str, float] | None:
    least = -1e100 if field in ("lower", "upper") else 0.0
    kept = {str(name): value for name, value in given.items() if value is not None}
    return {name: spec.number(field, value, least=least) for name, value in kept.items()} or None


def _factors(field: str, given: Any) -> Array | None:
    if given is None:
        return None
    with suppress(ValueError):
        values = np.asarray(
            [1.0 if each is None else each for each in given] if isinstance(given, list) else given
        )
        if values.dtype.kind in "iuf" and values.ndim == 1 and ((values >= 0) & (values <= 1e100)).all():
            return values.astype(np.float64)
    raise InputError(f"{field} must give finite numbers of 0 or more, in a list or by name", field=field)


def _has_zero(factors: Any) -> bool:
    return 0 in factors.values() if isinstance(factors, dict) else factors is not None and not factors.all()


def _loss(given: Any, parameters: Mapping[str, Any]) -> Loss:
    """From a name, a class or an instance."""
    if given is None:
        raise InputError(f"loss is required; choose from {', '.join(losses())}", field="loss")
    if isinstance(given, Loss):
        kind, parameters = type(given), {**vars(given), **parameters}
    elif isinstance(given, type) and issubclass(given, Loss):
        kind = given
    else:
        kind = losses()[spec.choice("loss", given, losses())]
    for name in parameters.keys() - set(kind.keywords()):
        owners = " or ".join(other.name for other in losses().values() if name in other.keywords())
        raise InputError(f"{name!r} is a setting of the {owners} loss, not of {kind.name}", field=name)
    return kind(**parameters)
