"""The design's products when each variable is a row of numbers, one for each class."""

from collections.abc import Callable
from itertools import combinations, product

import numpy as np
from scipy.linalg import blas

from optserve.arrays import Array, Indices
from optserve.matrices import Targets
from optserve.pointwise import Loop
from optserve.problems.design import Design


def centred(table: Array) -> Array:
    """With each row shifted to add up to zero."""
    shifted: Array = table - table.mean(axis=-1, keepdims=True)
    return shifted


def constants(design: Design, table: Array) -> Array:
    """What is added to the product of the stored matrix and the coefficients."""
    return table[-1] + design.columns.lift @ table[:-1] if design.intercept else np.zeros(table.shape[1])


def predictors(design: Design, table: Array) -> Array:
    design.count_pass()
    return design.matrix.block_product(table[: design.width], constants(design, table))


def sweep(design: Design, loop: Loop, table: Array, targets: Targets, rows: Array) -> tuple[Array, Array]:
    """The transposed product of what `loop` makes of the predictors, and the loop's two sums."""
    design.count_pass()
    image, sums = design.matrix.block_pass(
        loop, table[: design.width], constants(design, table), targets, rows
    )
    if design.intercept and design.width:
        blas.dger(1.0, image[-1], design.columns.lift, a=image[:-1].T, overwrite_a=1)
    return image[: len(table)], sums


def gram(design: Design, weights: Array, features: Indices, *, rough: bool = False) -> Array:
    """The Gram matrix of these rows of the table, which reads only the rows of data that have weight."""
    if not weights.all():
        rows = np.flatnonzero(weights).astype(np.uint32)
        if len(rows) == 0:
            return np.zeros((len(features), len(features)))
        design, weights = design.take(rows), weights[rows]
    return design.gram(weights, features, rough=rough)[: len(features), : len(features)]


def paired_gram(
    design: Design,
    classes: int,
    variables: Indices,
    weights: Callable[[int, int], Array],
    *,
    rough: bool = False,
) -> Array:
    """The Gram matrix of the differences between two classes' predictors, summed over the pairs.

    `weights(a, b)` weighs the rows for one pair. The Hessian is such a sum, with the weights s p_a p_b.
    """
    features, owners = np.divmod(variables, classes)
    places = [np.flatnonzero(owners == k) for k in range(classes)]
    total = np.zeros((len(variables), len(variables)))
    for a, b in combinations(range(classes), 2):
        used = np.union1d(features[places[a]], features[places[b]])
        if len(used):
            block = gram(design, weights(a, b), used, rough=rough)
            at_a, at_b = ((places[k], np.searchsorted(used, features[places[k]])) for k in (a, b))
            for (rows, of_rows), (columns, of_columns) in product((at_a, at_b), repeat=2):
                part = block[np.ix_(of_rows, of_columns)]
                total[np.ix_(rows, columns)] += part if rows is columns else -part
    return total
