"""Balls, margins, support vector machines and the program behind them all, as they are asked for."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optserve.comm import Alone, Comm
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.models.base import Model
from optserve.problems import vectors
from optserve.problems.base import Problem
from optserve.problems.brackets import BracketTraits
from optserve.problems.entries import refuse_roles
from optserve.problems.simplex import prediction
from optserve.problems.simplex.ball import Ball
from optserve.problems.simplex.classifiers import Margin, Svm
from optserve.problems.simplex.inputs import Data, prepared
from optserve.problems.simplex.kernels import Gaussian, Kernel, Polynomial
from optserve.problems.simplex.points import Block
from optserve.problems.simplex.problem import Plain
from optserve.settings import setting
from optserve.spec import Names, Shape, Traits

KINDS = ("enclosing_ball", "l2_svm", "max_margin", "simplex_qp")

_LEAST_SHARE = 1e-100
_STREAM = "Read the rows in order, a block at a time, and keep nothing for each."


@dataclass(frozen=True)
class SimplexTraits(BracketTraits):
    lifted: bool = False  # By a kernel.
    streamed: bool = False


@dataclass(frozen=True)
class SimplexModel(Model):
    @classmethod
    def examples(cls) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        return [({}, {})]

    def traits(self, shape: Shape) -> Traits:
        lifted, streamed = getattr(self, "kernel", "linear") != "linear", getattr(self, "stream", False)
        if lifted and streamed:
            raise InputError(
                "a kernel needs a number for each row, so it cannot take a stream", field="kernel"
            )
        if shape.device == "gpu" and (lifted or streamed):
            what = f"the {getattr(self, 'kernel', '')} kernel" if lifted else "a stream"
            raise InputError(
                f"{what} does not run on a GPU; leave it out, or use the CPU",
                field="kernel" if lifted else "stream",
            )
        return SimplexTraits(self.name, shape.columns, shape, convex=True, lifted=lifted, streamed=streamed)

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
        self.traits(Shape(len(matrix), matrix.width, 0, device=getattr(matrix, "device", "cpu")))
        refuse_roles(self.name, offset=offset, weights=None if self.takes_weights else weights)
        return self._problem(Data(matrix, y, names or Names(), comm or Alone()), weights)

    @property
    def takes_weights(self) -> bool:
        return False

    @abstractmethod
    def _problem(self, data: Data, weights: Any) -> Problem: ...


@dataclass(frozen=True)
class SimplexQpModel(SimplexModel):
    """The minimum of y.p + |X'p|^2, over weights p of at least 0 that sum to 1."""

    name = "simplex_qp"

    stream: bool = setting(False, "boolean", _STREAM)

    @property
    def target(self) -> str:
        return "numbers"

    def _problem(self, data: Data, weights: Any) -> Problem:
        def furnish(block: Block, y: Any, names: Names) -> None:
            block.linear = None if y is None else vectors.numeric(y, len(block), "target", names)

        return Plain(*prepared(data, furnish, movable=False))


@dataclass(frozen=True)
class KernelModel(SimplexModel):
    kernel: str = setting(
        "linear",
        "string",
        "What stands for u.v: itself, (u.v + constant)^degree, or exp(-|u - v|^2 / (2 bandwidth^2)).",
        enum=["linear", "polynomial", "gaussian"],
    )
    degree: int = setting(2, "integer", "Of a polynomial kernel.", minimum=1, maximum=32)
    constant: float = setting(1.0, "number", "Of a polynomial kernel.", maximum=1e100)
    bandwidth: float = setting(1.0, "number", "Of a Gaussian kernel.", minimum=1e-40, maximum=1e100)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kernel in (("degree", "polynomial"), ("constant", "polynomial"), ("bandwidth", "gaussian")):
            if self.kernel != kernel and getattr(self, name) != getattr(KernelModel, name):
                raise InputError(f"{name} is for the {kernel} kernel; set kernel to {kernel!r}", field=name)

    @property
    def _kernel(self) -> Kernel | None:
        kernels = {"polynomial": Polynomial(self.degree, self.constant), "gaussian": Gaussian(self.bandwidth)}
        return kernels.get(self.kernel)


@dataclass(frozen=True)
class BallModel(KernelModel):
    """The smallest ball that holds every row."""

    name = "enclosing_ball"

    stream: bool = setting(False, "boolean", _STREAM)

    @property
    def target(self) -> None:
        return None

    def _problem(self, data: Data, weights: Any) -> Problem:
        kernel = self._kernel

        def furnish(block: Block, y: Any, names: Names) -> None:
            if y is not None:
                raise InputError("a ball has no target; leave y out", field="target")
            block.linear = -(kernel.diagonal(block.squares) if kernel else block.squares)

        return Ball(*prepared(data, furnish, movable=not kernel or kernel.stationary, kernel=kernel))

    def predict(self, solution: Mapping[str, Any], X: Any, offset: Any = None) -> dict[str, Any]:
        """Whether each row is in the ball, and as its score, its distance from the centre."""
        distances = prediction.distances(solution, X, self._kernel)
        return {"predictions": distances <= solution["radius"], "scores": distances}


@dataclass(frozen=True)
class ClassifierModel(KernelModel):
    intercept: bool = setting(True, "boolean", "Fit b, which is never penalised.")
    positive_label: str | float | None = setting(
        None, None, "Of two classes, the one taken as +1; by default the one that sorts last."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.positive_label is None or np.isscalar(self.positive_label)):
            raise InputError(
                f"positive_label must be one label, not {self.positive_label!r:.60}", field="positive_label"
            )

    @property
    def target(self) -> str:
        return "binary"

    def _geometry(self, intercept: bool) -> dict[str, Any]:
        kernel = self._kernel
        return {
            "kernel": kernel,
            "movable": kernel.stationary if kernel else intercept,
            "groups": 1 + intercept,
        }

    def predict(self, solution: Mapping[str, Any], X: Any, offset: Any = None) -> dict[str, Any]:
        scores = prediction.scores(solution, X, self._kernel)
        return {
            "predictions": np.asarray(solution["classes"])[(scores > 0).astype(np.intp)],
            "scores": scores,
        }


@dataclass(frozen=True)
class MarginModel(ClassifierModel):
    """The hyperplane w.x + b = 0, with |w| = 1, that leaves the widest margin between two classes."""

    name = "max_margin"

    stream: bool = setting(False, "boolean", _STREAM)

    def _problem(self, data: Data, weights: Any) -> Problem:
        """With no labels, the rows are taken as already multiplied by theirs, and there is no intercept."""
        with data.comm.agreeing():
            labelled = next(data.parts())[1] is not None
        classes = data.classes(self.name, self.positive_label) if labelled else [-1, 1]

        def furnish(block: Block, y: Any, names: Names) -> None:
            if labelled:
                block.signs = np.where(
                    vectors.vector(y, len(block), "target", names) == classes[1], 1.0, -1.0
                )

        return Margin(
            *prepared(data, furnish, classes=classes, **self._geometry(self.intercept and labelled))
        )


@dataclass(frozen=True)
class SvmModel(ClassifierModel):
    """The weighted mean of max(0, 1 - y (w.x + b))^2, plus l2/2 |w|^2, solved by weighing the rows."""

    name = "l2_svm"

    l2: float = setting(1e-3, "number", "The weight of |w|^2 / 2.", minimum=1e-30, maximum=1e30)

    @property
    def takes_weights(self) -> bool:
        return True

    def traits(self, shape: Shape) -> Traits:
        return replace(super().traits(shape), l2=self.l2)

    def _problem(self, data: Data, weights: Any) -> Problem:
        X, names, comm = data.X, data.names, data.comm
        assert isinstance(X, Matrix)
        classes = data.classes(self.name, self.positive_label)
        shares = np.ones(len(X)) if weights is None else vectors.row_weights(weights, len(X), names, comm)
        y = vectors.vector(data.y, len(X), "target", names)
        signs, _ = vectors.signs(y, shares, "squared_hinge", classes[1], names, comm)
        shares = shares / comm.total(len(X))[0]
        kept = np.flatnonzero(shares > _LEAST_SHARE)  # The ridge of a lighter row could overflow.

        def furnish(block: Block, *_: Any) -> None:
            block.signs, block.ridge = signs[kept], self.l2 / (2 * shares[kept])

        data = Data(X.take(kept.astype(np.uint32)), None, names, comm)
        space, found = prepared(
            data,
            furnish,
            classes=classes,
            kept=None if weights is None else kept,
            **self._geometry(self.intercept),
        )
        return Svm(space, found, self.l2)
