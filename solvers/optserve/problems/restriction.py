"""A linear problem on a copy of some of its columns, with the other coefficients held at zero."""

import copy
from dataclasses import fields, replace

import numpy as np

from optserve import pointwise
from optserve.arrays import Indices, frozen
from optserve.problems.base import Point
from optserve.problems.design import Columns
from optserve.problems.linear import LinearProblem


def restricted(problem: LinearProblem, variables: Indices) -> tuple[LinearProblem, float]:
    """That problem, which cannot certify, and its share of the entries.

    `variables` must rise, and include the intercept if there is one.
    """
    design, columns = problem.design, variables[variables < problem.width]
    design.count_pass()
    matrix = design.matrix.narrowed(columns)
    statistics = Columns(*(getattr(design.columns, item.name)[columns] for item in fields(Columns)))
    share = (design.total(matrix.row_length) or 1.0) / (design.total(design.matrix.row_length) or 1.0)
    design = replace(design, matrix=matrix, columns=statistics, pass_rows=round(design.pass_rows / share))
    part = copy.copy(problem)
    vars(part).pop("_importance", None)
    part.width, part.size = len(columns), len(variables)
    part.thresholds, part.ridge = problem.thresholds[variables], problem.ridge[variables]
    part.penalty = problem.penalty.take(columns)
    part.box = part.penalty.box and part.penalty.box.padded(part.size)
    part._use_rows(design, problem.targets)
    return part, share


def widened(problem: LinearProblem, part: LinearProblem, variables: Indices, point: Point) -> Point:
    """A point of the restricted problem as one of the whole. Its predictors need no pass over the rest."""
    x, targets = np.zeros(problem.size), problem.targets
    x[variables] = point.x
    slopes = pointwise.slopes(problem.loop, frozen(targets.y), part.predictors(point.x))
    gradient = problem.design.transposed_product(
        slopes if targets.weights is None else slopes * targets.weights
    )
    gradient /= problem.total_weight
    gradient[variables] += part.ridge * point.x
    return replace(point, x=x, gradient=gradient)
