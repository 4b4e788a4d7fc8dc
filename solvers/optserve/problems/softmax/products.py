"""The design's products when each variable is a row of numbers, one for each class."""

import numpy as np
from scipy.linalg import blas

from optserve.arrays import Array, Indices
from optserve.matrices import Targets
from optserve.pointwise import Loop
from optserve.problems.design import Design


def centred(table: Array) -> Array:
    """With each row shifted to add up to zero."""
    classes = table.shape[-1]  # NumPy sums short rows several times slower than BLAS does.
    shifted: Array = table - (table @ np.ones(classes) / classes)[..., None]
    return shifted


def constants(design: Design, table: Array) -> Array:
    """What is added to the product of the stored matrix and the coefficients."""
    return table[-1] + design.columns.lift @ table[:-1] if design.intercept else np.zeros(table.shape[1])


def predictors(design: Design, table: Array) -> Array:
    design.count_pass()
    return design.matrix.block_product(table[: design.width], constants(design, table))


def sweep(
    design: Design, loop: Loop, table: Array, targets: Targets, rows: Array, *, fills: bool = False
) -> tuple[Array, Array]:
    """The transposed product of what `loop` makes of the predictors, and the loop's two sums."""
    design.count_pass()
    image, sums = design.matrix.block_pass(
        loop, table[: design.width], constants(design, table), targets, rows, fills=fills
    )
    if design.intercept and design.width:
        blas.dger(1.0, image[-1], design.columns.lift, a=image[:-1].T, overwrite_a=1)
    image = image[: len(table)]
    if design.comm.size == 1:
        return image, sums
    both = design.comm.all_reduce(np.append(image, sums))
    return both[:-2].reshape(image.shape), both[-2:]


def gram(design: Design, weights: Array, features: Indices, *, rough: bool = False) -> Array:
    """The weighted Gram matrix of these rows of the table."""
    return design.gram(weights, features, rough=rough)[: len(features), : len(features)]


def spreads(p: Array) -> Array:
    """p (1 - p), which keeps its digits where p is all but 1."""
    likely = p > 0.5
    return p * np.where(likely, (p * ~likely) @ np.ones((p.shape[1], 1)), 1 - p)


def hessian(design: Design, weights: Array, p: Array, variables: Indices) -> Array:
    """The sum over rows of weight * x x' (diag(p) - p p'), as a Kronecker product, on these variables."""
    features, owners = np.divmod(variables, np.uint32(p.shape[1]))
    count = int(np.searchsorted(features, design.width))
    design.count_pass()
    comm, design = design.comm, design.local()
    matrix = design.matrix.scaled_gram(features[:count], np.sqrt(weights)[:, None] * p, owners[:count])
    if design.intercept:
        lift, constants = design.columns.lift[features[:count]], count + owners[:count]
        for place in range(count):
            matrix[place] += lift[place] * matrix[constants[place]]
        for row in matrix:
            row[:count] += lift * row[constants]
    if len(matrix) > len(variables):
        kept = np.append(np.arange(count), count + owners[count:])
        matrix = matrix[np.ix_(kept, kept)]
    np.negative(matrix, out=matrix)
    # A class's own block would be a difference of two much larger matrices, so it is built directly.
    for k, spread in enumerate(spreads(p).T):
        if len(places := np.flatnonzero(owners == k)):
            matrix[np.ix_(places, places)] = gram(design, weights * spread, features[places])
    return comm.all_reduce(matrix)
