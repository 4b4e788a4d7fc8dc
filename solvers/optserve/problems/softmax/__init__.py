"""The linear model with one predictor for each class."""

from typing import TYPE_CHECKING, Any

from optserve.matrices import Matrix
from optserve.problems.base import FiniteSum
from optserve.spec import Names

if TYPE_CHECKING:
    from optserve.models.linear import LinearModel


def softmax_problem(
    matrix: Matrix, y: Any, model: "LinearModel", *, weights: Any, offset: Any, names: Names | None
) -> FiniteSum:
    raise NotImplementedError
