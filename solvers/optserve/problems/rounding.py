"""How far rounding may have moved the quantities that a certificate is made of."""

import math

import numpy as np

from optserve.arrays import EPSILON, Array
from optserve.problems.design import Columns, Design


def sum_error(rows: int) -> float:
    """The relative rounding error to expect in a sum over the rows, in any order, as on a GPU."""
    return EPSILON * (8 + math.sqrt(rows) / 2)


def column_noise(columns: Columns, rows: int) -> Array:
    """The error in each column's mean product with a vector of size 1: the sum's, and the data's own."""
    return sum_error(rows) * columns.stored + EPSILON * columns.levels


def deviations(columns: Columns, rows: int) -> Array:
    """The columns' standard deviations, at the most that their rounding allows."""
    return np.sqrt(columns.squares + 4 * sum_error(rows) * columns.stored**2)


def predictor_noise(columns: Columns, sizes: Array, constant: float) -> float:
    """The error in each z, for coefficients and an added constant of these sizes."""
    return 4 * EPSILON * (float((columns.stored + abs(columns.first_lift)) @ sizes) + constant)


def intercept_noise(columns: Columns, sizes: Array) -> float:
    """The error in the user's intercept, which must cancel the columns' levels."""
    return EPSILON * float(columns.levels @ sizes)


def typical_entries(design: Design) -> Array:
    """The size of each column's usual non-zero entry, which a few huge ones do not sway. 0 if it has none."""
    columns = design.columns
    if (peak := columns.peaks.max(initial=0.0)) <= 12.0 and peak <= design.total(len(design)) / 4:
        return columns.stored
    some = np.arange(0, len(design), max(len(design) // 500, 1), dtype=np.uint32)
    for matrix in (design.matrix.take(some), design.matrix):
        tallies = matrix.tallies(np.zeros(len(matrix)), np.zeros(design.width))
        counts, exponents = design.comm.all_reduce(tallies[:, :2].copy()).T
        if (counts >= 30)[columns.stored > 0].all():
            break
    return np.where(counts > 0, np.exp2(exponents / np.maximum(counts, 1)), columns.stored)
