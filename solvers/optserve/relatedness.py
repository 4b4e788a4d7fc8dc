"""How alike the shards are: delta, the largest |H_i - H| in the spectral norm, at some point.

Methods that solve local problems need few rounds when delta is small beside l2. Under a random
partition it falls as one over the root of a shard's rows.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy import linalg

from optserve import spectrum
from optserve.arrays import Array
from optserve.problems.base import FiniteSum

_STEPS = 40


def measure(problem: FiniteSum, x: Array, rng: Generator) -> float:
    """Exact on few variables. On many it is estimated from below, by the power method."""
    comm = problem.comm
    if comm.size == 1 or problem.size == 0:
        return 0.0
    whole = problem.curvature(problem.evaluate(x), math.inf, "uniform", rng)
    local = problem.local() if problem.own_share else None
    own = local and local.curvature(local.evaluate(x), math.inf, "uniform", rng)
    if problem.size <= spectrum.MOST_BUILT and type(problem).hessian is not FiniteSum.hessian:
        hessian = problem.hessian(whole)
        apart = linalg.eigvalsh(local.hessian(own) - hessian) if local and own else np.zeros(1)
        return float(comm.largest(abs(apart).max()))
    # Every rank applies its own difference to one vector, and the longest image is the next vector.
    vector, delta = rng.standard_normal(problem.size), 0.0
    for _ in range(_STEPS):
        vector /= np.linalg.norm(vector)
        product = problem.hessian_product(whole, vector)
        image = local.hessian_product(own, vector) - product if local and own else 0 * product
        lengths = comm.stack(np.linalg.norm(image))
        if not (delta := float(lengths.max())) or problem.late():
            break
        vector = comm.broadcast(image, int(lengths.argmax()))
    return delta
