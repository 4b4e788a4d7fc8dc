"""What a user asks of a path, and the penalties that it comes to."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from optserve.arrays import Array
from optserve.auto import Auto
from optserve.errors import InputError
from optserve.models.base import Model
from optserve.models.linear import LinearModel
from optserve.settings import Settings, setting
from optserve.spec import Stop
from optserve.tracing.traces import Fitter, Penalised
from optserve.tuning.scores import METRICS, check_metric

MOST_POINTS = 1000
_SWAMPING = 1e4  # Times the slopes at the start: an l1 under which no penalised coefficient moves.


@dataclass(frozen=True)
class PathSettings(Settings):
    """Fits at falling penalties. At the penalty t, l1 = t * l1_ratio and l2 = t * (1 - l1_ratio)."""

    name = "path"

    l1_ratio: float = setting(
        1.0, "number", "1 for the lasso, 0 for ridge, and between them the elastic net.", maximum=1
    )
    points: int = setting(100, "integer", "The number of penalties.", minimum=1, maximum=MOST_POINTS)
    min_ratio: float | None = setting(
        None,
        "number",
        "The least penalty as a share of the largest. By default 1e-4; 0.01 with more columns than rows; "
        "for ridge it follows from the columns' scales.",
        minimum=1e-30,
        exclusiveMaximum=1,
    )
    penalties: tuple[float, ...] | None = setting(
        None,
        "array",
        "Penalties of your own, in place of points and min_ratio.",
        items={"type": "number", "minimum": 0, "maximum": 1e100},
        maxItems=MOST_POINTS,
    )
    folds: int | None = setting(None, "integer", "Cross-validate on so many folds.", minimum=2, maximum=1000)
    stratify: bool | None = setting(
        None,
        "boolean",
        "Spread the target evenly over the folds. By default, classes are, unless rows are grouped.",
    )
    metric: str = setting(
        "loss",
        "string",
        "What the choice goes by.",
        enum=sorted({name for each in METRICS.values() for name in each}),
    )
    choose: str = setting(
        "best",
        "string",
        "The point to refit: the best, or the largest penalty within one standard error of it.",
        enum=["best", "one_se"],
    )

    def __post_init__(self) -> None:
        if isinstance(self.penalties, np.ndarray):
            object.__setattr__(self, "penalties", self.penalties.tolist())
        super().__post_init__()
        if self.penalties == ():
            raise InputError("penalties is empty; give at least one, or leave it out", field="penalties")

    @classmethod
    def taken(cls, keywords: dict[str, Any]) -> Self:
        """From its own keywords, which are removed from these."""
        return cls(**{name: keywords.pop(name) for name in cls.keywords() if name in keywords})

    def example(self, model: Model, *, grouped: bool) -> LinearModel:
        """The model at the penalty 1. This refuses what makes no sense for it."""
        if not isinstance(model, LinearModel):
            raise InputError(f"a path needs the kind linear, not {model.name}", field="kind")
        if not model.loss.convex:
            raise InputError(f"a path needs a convex loss, and {model.loss.name} is not", field="loss")
        for name, share in (("l1", self.l1_ratio), ("l2", 1 - self.l1_ratio)):
            if share and getattr(model, name):
                raise InputError(
                    f"the path sets {name}, so leave it out; to fit given values, use penalties", field=name
                )
        if model.loss.name != "logistic":  # Only its target can tell whether that is labels or proportions.
            check_metric(self.metric, model.loss)
        for name, given in (
            ("choose", self.choose != "best"),
            ("stratify", self.stratify),
            ("groups", grouped),
        ):
            if given and self.folds is None:
                raise InputError(
                    "this is a setting of cross-validation; give folds too, such as 5", field=name
                )
        return replace(model, l2=model.l2 + 1 - self.l1_ratio, l1=model.l1 + self.l1_ratio)

    def strengths(self, model: LinearModel, penalties: Array) -> tuple[Array, Array]:
        """Each point's l2 and l1."""
        return model.l2 + penalties * (1 - self.l1_ratio), model.l1 + penalties * self.l1_ratio

    def grid(self, problem: Penalised, fitter: Fitter) -> Array:
        """The penalties, falling."""
        if self.penalties is not None:
            return np.unique(self.penalties)[::-1].copy()
        if self.l1_ratio:
            top, least = (
                _least_zeroing(problem, fitter) / self.l1_ratio,
                1e-4 if problem.rows > problem.width else 1e-2,
            )
        else:
            top, least = _ridge_range(problem)
        # If nothing can be gained from any column, every penalty gives the same fit.
        return (min(top, 1e100) or 1.0) * np.geomspace(1.0, self.min_ratio or least, self.points)


def _least_zeroing(problem: Penalised, fitter: Fitter) -> float:
    """The least l1 at which every penalised coefficient is zero, or as near it as its bounds allow."""
    factors = problem.penalised(0.0, 1.0).thresholds
    penalised = factors > 0
    if not penalised.any():
        return 0.0

    def steepest(x: Array) -> float:
        plain = problem.penalised(0.0, 0.0)
        return float((abs(plain.least_slope(plain.evaluate(x)))[penalised] / factors[penalised]).max())

    start = problem.start()
    # The other variables must be fitted first, unless the start is known to be the best constant.
    if problem.quadratic and penalised[: problem.width].all():
        return steepest(start) * (1 + 1e-12)
    exact = replace(fitter, method=Auto(), stop=Stop(1e-11, None))
    null, x = exact.drive(problem.penalised(0.0, _SWAMPING * steepest(start) or 1.0))
    top = steepest(np.where(penalised, start, x)) * (1 + (1e-5 if null.iterations else 1e-9))
    # At a kink the gradient is only one of many slopes, and may put the threshold too low.
    for _ in range(0 if problem.loss.smooth else 20):
        if exact.drive(problem.penalised(0.0, top))[0].objective >= null.objective * (1 - 1e-7):
            break
        top *= 1.5
    return top


def _ridge_range(problem: Penalised) -> tuple[float, float]:
    """An l2 that lets the fit go about 1% of the way, and the share of it that leaves it all but free.

    Both come from the diagonal of the loss's Hessian at the start, in units that make every l2 factor 1.
    """
    factors, plain = problem.penalised(1.0, 0.0).ridge, problem.penalised(0.0, 0.0)
    varying = np.append(problem.design.columns.squares > 0, False).repeat(
        problem.size // (problem.width + problem.design.intercept)
    )
    used = (factors > 0) & varying[: problem.size]
    if not len(diagonal := plain.diagonal(plain.evaluate(plain.start()))[used] / factors[used]):
        return 0.0, 1e-4
    # With more columns than rows, the few directions that have curvature share all of it.
    least = diagonal.min() if problem.rows > problem.width else diagonal.sum() / problem.rows
    return 100 * diagonal.sum(), max(1e-5 * least / diagonal.sum(), 1e-30)
