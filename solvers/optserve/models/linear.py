"""The linear model, as it is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from optserve import registry, spec
from optserve.comm import Comm
from optserve.errors import InputError
from optserve.features import Features
from optserve.losses.base import Loss
from optserve.matrices import Matrix
from optserve.models.base import Model
from optserve.predicting import outputs
from optserve.problems import box
from optserve.problems.base import Problem
from optserve.problems.inputs import linear_problem
from optserve.problems.softmax import softmax_problem
from optserve.settings import setting
from optserve.spec import Names, Shape, Traits

_VALUE = {"type": ["number", "null"]}
_LISTED = [{"type": "array", "items": _VALUE}, {"type": "object", "additionalProperties": _VALUE}]
_BOUND = {"anyOf": [_VALUE, *_LISTED]}

# The fields that take {name: value}, and what each has for a feature that is not named.
BY_NAME = {"lower": -np.inf, "upper": np.inf}


@cache
def losses() -> dict[str, type[Loss]]:
    return registry.discover("optserve.losses", Loss)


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

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "loss", _loss(self.loss, {}))
        named = {
            key: _named(key, given) for key in BY_NAME if isinstance(given := getattr(self, key), Mapping)
        }
        bounds = box.checked(*(None if key in named else getattr(self, key) for key in ("lower", "upper")))
        for name, value in (dict(zip(("lower", "upper"), bounds, strict=True)) | named).items():
            object.__setattr__(self, name, value)
        label = self.positive_label
        if label is not None and self.target != "binary":
            raise InputError(
                f"the {self.loss.name} loss does not have two classes; remove positive_label",
                field="positive_label",
            )
        if not (label is None or np.isscalar(label)):
            raise InputError(f"positive_label must be one label, not {label!r:.60}", field="positive_label")

    @classmethod
    def keywords(cls) -> list[str]:
        return [*super().keywords(), *(name for loss in losses().values() for name in loss.keywords())]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in keywords.items() if name in super(LinearModel, cls).keywords()}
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
        named = {key: given for key in BY_NAME if isinstance(given := getattr(self, key), dict)}
        listed: dict[str, Any] = {key: features.spread(key, named[key], BY_NAME[key]) for key in named}
        return replace(self, **listed) if listed else self

    def traits(self, shape: Shape) -> Traits:
        loss = self.loss
        box.check_length(self.lower, self.upper, shape.columns)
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
        model = self.on(Features.of(names and names.features, matrix.width))
        return build(matrix, y, model, weights=weights, offset=offset, names=names, comm=comm)

    def predict(self, solution: Mapping[str, Any], X: Any, offset: Any = None) -> dict[str, Any]:
        return outputs.linear(self.loss, solution, X, offset)


def _named(field: str, given: Mapping[Any, Any]) -> dict[str, float] | None:
    least = -1e100 if field in ("lower", "upper") else 0.0
    kept = {
        str(name): value for name, value in given.items() if value not in (None, BY_NAME[field]) or not least
    }
    return {name: spec.number(field, value, least=least) for name, value in kept.items()} or None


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
