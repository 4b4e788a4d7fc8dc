"""A linear problem on a copy of some of its columns, with the other coefficients held at zero."""

import copy
from dataclasses import fields, replace

from optserve.arrays import Indices
from optserve.matrices.subsets import narrowed
from optserve.problems.box import Box
from optserve.problems.design import Columns
from optserve.problems.linear import LinearProblem


def restricted(problem: LinearProblem, variables: Indices) -> LinearProblem:
    """`variables` must rise, and include the intercept if there is one. The result cannot certify."""
    design, columns = problem.design, variables[variables < problem.width]
    design.count_pass()
    matrix = narrowed(design.matrix, columns)
    statistics = Columns(*(getattr(design.columns, item.name)[columns] for item in fields(Columns)))
    # Its passes count for the share of the entries that they read.
    share = (matrix.row_length or 1.0) / (design.matrix.row_length or 1.0)
    design = replace(design, matrix=matrix, columns=statistics, pass_rows=round(design.pass_rows / share))
    part = copy.copy(problem)
    vars(part).pop("_importance", None)
    part.width, part.size = len(columns), len(variables)
    part.thresholds, part.ridge = problem.thresholds[variables], problem.ridge[variables]
    if box := problem.box:
        part.box = Box(box.lower[variables], box.upper[variables])
        part.penalty = replace(problem.penalty, box=Box(box.lower[columns], box.upper[columns]))
    part._use_rows(design, problem.targets)
    return part
