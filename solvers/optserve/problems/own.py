"""What a user may give instead of data: a `Problem` of her own, or plain functions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.matrices import numbers
from optserve.problems import box, differences, starts
from optserve.problems.base import Certificate, Curvature, CurvatureAt, Hint, Point, Problem
from optserve.problems.penalties import Penalty
from optserve.settings import Settings, setting
from optserve.spec import Shape, Traits
from optserve.work import Work


@dataclass(frozen=True)
class Functions(Settings):
    """The keywords that go with an objective function."""

    gradient: Any = setting(None, None, "x -> the gradient; or True, if the objective returns both.")
    hessian_product: Any = setting(None, None, "(x, v) -> the Hessian at x times v.")
    l1: float = setting(0.0, "number", "The weight of |x|_1, which is added to the objective.", maximum=1e100)
    lower: Any = setting(None, None, "The least value of every variable, or of each in a list.")
    upper: Any = setting(None, None, "The largest value of every variable, or of each in a list.")
    convex: bool = setting(False, "boolean", "Admits the methods that need a convex problem.")
    strong_convexity: float = setting(
        0.0, "number", "A floor under the curvature, which gives a lower bound."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.gradient is True or callable(self.gradient)):
            raise InputError(
                "gradient must be a function of x, or True if the objective returns (value, gradient)",
                field="gradient",
            )
        if not (self.hessian_product is None or callable(self.hessian_product)):
            raise InputError("hessian_product must be a function of x and a vector", field="hessian_product")


class FunctionProblem(Problem):
    """A call of the objective and the gradient counts as a pass, and so does a Hessian product."""

    def __init__(self, objective: Any, given: Functions, start: Array) -> None:
        self._objective, self._given = objective, given
        self.size, self.convex = len(start), given.convex or given.strong_convexity > 0
        self.has_bound = given.strong_convexity > 0
        self.thresholds = np.full(self.size, given.l1)
        self.box = box.spread(*box.checked(given.lower, given.upper), self.size)
        self._penalty, self._start = Penalty(0.0, given.l1, self.box), start

    def start(self) -> Array:
        return self.box.clip(self._start) if self.box else self._start

    def evaluate(self, x: Array) -> Point:
        """Where the functions are not finite, x is outside their domain, and a search must step back."""
        self.work.read(1.0, 0.0)
        returned, both = self._objective(x.copy()), self._given.gradient is True
        if both and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InputError(
                "with gradient=True the objective must return (value, gradient)", field="gradient"
            )
        value = numbers(returned[0] if both else returned, "the objective's value", "objective")
        if value.size != 1 or returned is None:
            raise InputError(f"the objective must return one number, not {returned!r:.60}", field="objective")
        if (smooth := float(value.item())) < math.inf:
            gradient = self._vector(returned[1] if both else self._given.gradient(x.copy()), "gradient")
            if np.isfinite(gradient).all() or smooth == -math.inf:
                return Point(x, smooth + self._penalty.nonsmooth(x), smooth, gradient)
        return Point(x, math.inf, math.inf, np.full(self.size, math.nan))

    def _vector(self, returned: Any, name: str) -> Array:
        """A copy, since the user may fill one buffer again and again."""
        vector = np.array(numbers(returned, f"what {name} returns", name), np.float64, ndmin=1)
        if vector.shape != (self.size,):
            raise InputError(
                f"{name} must return shape ({self.size},), like start, not {vector.shape}", field=name
            )
        return vector

    def hessian_product(self, curvature: Curvature, direction: Array) -> Array:
        if self._given.hessian_product is None:
            return super().hessian_product(curvature, direction)
        assert isinstance(curvature, CurvatureAt)
        self.work.count("hessian_products")
        self.work.read(1.0, 0.0)
        return self._vector(
            self._given.hessian_product(curvature.x.copy(), direction.copy()), "hessian_product"
        )

    def certify(self, point: Point, hint: Hint, target: float, budget: float, rng: Generator) -> Certificate:
        slope = self.least_slope(point)
        return Certificate(point.objective - float(slope @ slope) / (2 * self._given.strong_convexity))

    def warnings(self, x: Array) -> list[str]:
        """A wrong gradient is the commonest mistake, and would otherwise pass for a stall or a success."""
        direction = np.random.default_rng(0).standard_normal(self.size) * self.free(x)
        direction /= np.linalg.norm(direction) or 1.0
        with self.work.certifying():
            point = self.evaluate(x)
            measured = float(differences.along(lambda at: self.evaluate(at).smooth, x, direction, self.box))
        claimed = float(point.gradient @ direction)
        if abs(measured - claimed) > 0.01 * abs(claimed) + 1e-5 * self.scale(point.smooth):
            return [
                f"The gradient may be wrong: along a random direction it gives a slope of {claimed:.3g}, "
                f"but differences of the objective give {measured:.3g}."
            ]
        return []


def keywords(given: Any) -> frozenset[str]:
    return frozenset(() if isinstance(given, Problem) else Functions.keywords())


def prepared(
    given: Any, second: Any, fields: Mapping[str, Any], start: Mapping[str, Any] | None, **of_rows: Any
) -> tuple[Problem, Traits]:
    """`second` is the argument after the problem, which may be an objective's gradient."""
    is_problem = isinstance(given, Problem)
    for name, value in {**of_rows, "y": second if is_problem or "gradient" in fields else None}.items():
        if value is not None:
            raise InputError(f"{name} goes with data, and not with a problem of your own", field=name)
    if isinstance(given, type):
        raise InputError(f"give an instance of {given.__name__}, not the class", field="X")
    problem = (
        given
        if is_problem
        else FunctionProblem(given, Functions(**{"gradient": second, **fields}), _first(start))
    )
    if is_problem:
        _check(problem)
    problem.work = Work()
    traits = Traits(
        "function",
        problem.size,
        Shape(problem.rows, problem.size, problem.rows * problem.size),
        l1=float(problem.thresholds.max(initial=0.0)),
        bounded=problem.box is not None,
        convex=problem.convex,
        quadratic=problem.quadratic,
    )
    return problem, traits


def _check(problem: Problem) -> None:
    """Try a user's class once, so that a slip shows here and not deep inside a method."""
    problem.work = Work()
    name, x = type(problem).__name__, problem.start()
    if not (isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype == np.float64):
        raise InputError(f"{name}.start must return a vector of float64, not {x!r:.60}", field="X")
    point = problem.evaluate(x)
    if not (isinstance(point, Point) and getattr(point.gradient, "shape", None) == x.shape):
        raise InputError(
            f"{name}.evaluate must return an optserve.Point whose gradient is an array shaped like x",
            field="X",
        )


def _first(start: Mapping[str, Any] | None) -> Array:
    if start is None or start.get("coefficients") is None:
        raise InputError("an objective function needs a start: a vector of numbers", field="start")
    shape = numbers(start["coefficients"], "start", "start").shape
    if len(shape) != 1 or not shape[0]:
        raise InputError(
            f"start must be a vector of one or more numbers, not of shape {shape}", field="start"
        )
    return starts.coefficients(start, shape)
