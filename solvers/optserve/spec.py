"""What a user asks for. The library and the HTTP API check it with the same code."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Rational, Real

import numpy as np
from numpy.typing import NDArray

from optserve.errors import InputError

_STANDARDIZE = "to penalise standardised columns, as glmnet does, set the problem's standardize_penalty"
CONVERSIONS = {
    "C": "for scikit-learn's or liblinear's C, set l2 (or l1) = 1 / (C * rows)",
    "alpha": "set l1 = alpha * l1_ratio and l2 = alpha * (1 - l1_ratio); for Ridge, l2 = alpha / rows",
    "l1_ratio": "set l1 = alpha * l1_ratio and l2 = alpha * (1 - l1_ratio)",
    "lambda": "for glmnet's lambda and alpha, set l1 = lambda * alpha and l2 = lambda * (1 - alpha)",
    "penalty": "give the strengths l2 and l1",
    "standardize": _STANDARDIZE,
    "scale_predictors": _STANDARDIZE,
    "family": "use loss: squared for gaussian, logistic for binomial, softmax, poisson, gamma or tweedie",
    "fit_intercept": "use intercept",
    "sample_weight": "use weights",
    "tol": "use tolerance",
    "max_iter": "use max_iterations",
    "random_state": "use seed",
}


def unknown_field(name: str, known: Iterable[str]) -> str:
    """Say that there is no such field, and what to write instead."""
    return f"unknown field {name!r}; {CONVERSIONS.get(name) or suggestion(name, known)}"


def suggestion(name: object, known: Iterable[str]) -> str:
    known = sorted(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    return (f"did you mean {close[0]!r}? " if close else "") + f"choose from {', '.join(known)}"


def number(
    name: str,
    value: object,
    *,
    least: float = 0,
    most: float = 1e100,
    above: bool = False,
    below: bool = False,
) -> float:
    """Check that a setting is a number in this range; `above` and `below` leave its ends out."""
    is_plain = type(value) is float  # The tests for other types are slow.
    if is_plain or (isinstance(value, Real) and not isinstance(value, bool)):
        # A float32 would overflow when compared with the limits, and a huge int when converted.
        real: float = value if is_plain or isinstance(value, Rational) else float(value)  # type: ignore[assignment, arg-type]
        if (real > least if above else real >= least) and (real < most if below else real <= most):
            return float(real)
    wanted = f"{'above' if above else 'of at least'} {least:g} and {'below' if below else 'at most'} {most:g}"
    raise InputError(f"{name} must be a finite number {wanted}, not {value!r:.60}", field=name)


def whole(name: str, value: object, *, least: int = 0, most: int = 2**63 - 1) -> int:
    if isinstance(value, (int, Integral)) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}", field=name)


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise InputError(f"{name} must be true or false, not {value!r}", field=name)


def choice(name: str, value: object, options: Iterable[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"unknown {name} {value!r}; {suggestion(value, options)}", field=name)


@dataclass(frozen=True)
class Stop:
    """When a solve ends. None means no limit.

    Where no lower bound exists, the last two are the tests for `stationary`: the gradient's norm is
    at most the first, and the Hessian's least eigenvalue is at least minus the second.
    """

    tolerance: float = 1e-6
    max_seconds: float | None = 3600.0
    max_iterations: int | None = None
    gradient_tolerance: float = 1e-5
    curvature_tolerance: float = 1e-3

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", number("tolerance", self.tolerance, most=1.0))
        for name in ("gradient_tolerance", "curvature_tolerance"):
            object.__setattr__(self, name, number(name, getattr(self, name)))
        if self.max_seconds is not None:
            number("max_seconds", self.max_seconds, above=True)
        if self.max_iterations is not None:
            whole("max_iterations", self.max_iterations)


@dataclass(frozen=True)
class Shape:
    """The size of the data, which is all that choosing a method needs to know of it."""

    rows: int
    columns: int
    entries: int
    classes: int = 2  # Of a target that is labels; the fewest possible while that is not known.
    nodes: int = 1  # The ranks that share these rows.
    device: str = "cpu"

    @property
    def short_side(self) -> int:
        """Of the smaller Gram matrix. That of the rows cannot be built from shards."""
        return min(self.rows, self.columns) if self.nodes == 1 else self.columns

    @property
    def density(self) -> float:
        return self.entries / (self.rows * self.columns) if self.entries else 0.0


@dataclass(frozen=True)
class Traits:
    """What a problem is like, which is all that choosing or refusing a method needs to know of it."""

    kind: str
    variables: int
    shape: Shape = Shape(0, 0, 0)  # No rows: the problem is not a sum over data.
    loss: str | None = None
    l2: float = 0.0
    l1: float = 0.0
    intercept: bool = False
    bounded: bool = False
    convex: bool = False
    smooth: bool = True  # Apart from the l1 penalty and the bounds.
    quadratic: bool = False
    scalar: bool = False  # A `LinearProblem`, with one predictor a row.
    uneven: bool = False  # The coefficients differ in their penalties.
    gapped_l2: bool = False  # l2 is above 0, but spares some of them.

    @property
    def nodes(self) -> int:
        return self.shape.nodes

    @property
    def short_side(self) -> int:
        """Of the Gram matrix that least squares can use."""
        return self.shape.columns if self.gapped_l2 else self.shape.short_side


@dataclass(frozen=True)
class Names:
    """What messages call the columns and rows."""

    features: Sequence[str] | None = None
    target: str | None = None
    weights: str | None = None
    offset: str | None = None
    rows: Sequence[int] | NDArray[np.integer] | None = None  # Of a shard: their numbers among all rows.

    def row(self, row: int) -> int:
        return int(row if self.rows is None else self.rows[row])

    def feature(self, column: int) -> str:
        return str(column) if self.features is None else repr(self.features[column])

    def role(self, role: str) -> str:
        name = getattr(self, role)
        return {"target": "y"}.get(role, role) if name is None else f"the {role} column {name!r}"
