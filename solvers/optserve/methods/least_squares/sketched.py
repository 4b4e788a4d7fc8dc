"""Sketch and precondition: the factor of a random sketch makes any least-squares problem well conditioned."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.random import Generator
from scipy import fft

from optserve.arrays import Array
from optserve.factors import Factor, singular
from optserve.iterative import conjugate_steps
from optserve.methods.least_squares.refinement import RefinedState, Refinement
from optserve.methods.least_squares.systems import System
from optserve.methods.least_squares.triangles import (
    by_singular_values,
    by_triangle,
    householder,
    ridge_triangle,
    stacked,
)
from optserve.problems.sampling import own_stream
from optserve.settings import setting

_ROUND = 1e-10  # Of the squared error; rounding keeps ill-conditioned data from gaining more at once.
_MOST_STEPS = 200


@dataclass(frozen=True)
class Sketched(Refinement):
    """A round is LSQR, in its form as conjugate gradients, which reads tall data once an iteration.

    Restarting it from the true residual makes it as stable as QR (Epperly, Meier and Nakatsukasa, 2024).
    """

    largest_side = 4096
    exhausted = 1e-4

    oversampling: float = setting(
        4.0, "number", "The sketch's rows for each column; more means fewer passes.", minimum=1.5, maximum=100
    )

    @abstractmethod
    def sketch(self, system: System, rows: int, rng: Generator) -> Array:
        """S T on this shard, where S has so many rows and S'S is the identity on average."""

    def triangle(self, system: System, rng: Generator) -> Array:
        rows = round(self.oversampling * system.size) + 16
        if rows >= system.design.total(system.length):
            return householder(system)
        system.design.count_pass()
        sketch = self.sketch(system, rows, own_stream(system.problem.comm, rng))
        system.check_time()
        return stacked(system, ridge_triangle(system), system.problem.comm.all_reduce(sketch))

    def correction(self, system: System, factor: Factor, residual: Array, guess: Array) -> Array:
        if singular(factor):
            residual = factor.solvable(residual)  # Or its rounding would drive the iteration away.
        solution, goal = np.zeros(system.size), _ROUND * float(residual @ guess)
        for reached in islice(conjugate_steps(system.product, residual, factor.solve), _MOST_STEPS):
            solution = reached.solution
            if reached.error <= goal:
                break
        return solution


@dataclass(frozen=True)
class Blendenpik(Sketched):
    """Least squares preconditioned by the QR of some mixed rows (Avron, Maymounkov and Toledo, 2010).

    Random signs and a cosine transform spread every row over all the others, so that a uniform
    sample misses nothing. One step solves the problem, in about 50 passes whatever its condition.
    We mix blocks of rows and add their samples (Balabanov et al., 2023), so as not to copy the data.
    """

    name = "blendenpik"

    def factor(self, system: System, state: RefinedState, rng: Generator) -> Factor:
        return by_triangle(system, self.triangle(system, rng))

    def sketch(self, system: System, rows: int, rng: Generator) -> Array:
        algebra, size = system.algebra, system.size
        sketch = algebra.zeros(rows, size)
        length = fft.next_fast_len(max(rows, min(algebra.held // 8 // size, system.length)), real=True)
        for start, stop in system.spans(length):
            # Neighbouring rows would become neighbouring frequencies, which few samples tell apart.
            mixed, places = algebra.zeros(length, size), rng.permutation(length)[: stop - start]
            signs = algebra.there(rng.choice([-1.0, 1.0], (stop - start, 1)))
            mixed[algebra.there(places)] = system.block(start, stop) * signs
            sketch += algebra.cosines(mixed)[algebra.there(rng.permutation(length)[:rows])]
        return algebra.here(sketch * (length / rows) ** 0.5)


@dataclass(frozen=True)
class Lsrn(Sketched):
    """Least squares preconditioned by the SVD of a Gaussian sketch (Meng, Saunders and Mahoney, 2014).

    It takes tall, wide and rank-deficient data alike, and its sketch keeps to the stored entries.
    One step solves the problem, in about 50 products whatever its condition.
    """

    name = "lsrn"

    def factor(self, system: System, state: RefinedState, rng: Generator) -> Factor:
        return by_singular_values(system, self.triangle(system, rng))

    def sketch(self, system: System, rows: int, rng: Generator) -> Array:
        algebra, normals = system.algebra, system.algebra.normals(rng)
        sketch, centre = algebra.zeros(system.size, rows), algebra.zeros(rows)
        for start, stop in system.spans(max(algebra.held // rows, 256)):
            gaussian, stored = normals((stop - start, rows)), system.stored(start, stop)
            sketch += (algebra.compressed(stored) if system.design.matrix.is_sparse else stored).T @ gaussian
            centre += algebra.there(system.left[start:stop]) @ gaussian
        return algebra.here(algebra.add_outer(sketch, system.right, algebra.here(centre)).T / rows**0.5)
