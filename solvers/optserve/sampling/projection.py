"""Johnson-Lindenstrauss projection: the usual way to shrink a problem, and the baseline for sampling."""

import math
from typing import Any

import numpy as np

from optserve import spec
from optserve.arrays import Array
from optserve.sampling.inputs import Seed, finite, generator, operand

_BLOCK = 2**22  # Entries of the Gaussian matrix that exist at once.


def projected_width(rows: int, distortion: float) -> int:
    """8 ln(rows) / distortion^2 columns keep nearly all squared distances within 1 +- distortion."""
    distortion = spec.number("distortion", distortion, least=1e-6, most=1)
    return math.ceil(8 * math.log(max(spec.whole("rows", rows, least=1), 2)) / distortion**2)


def project(A: Any, width: int, seed: Seed = None) -> Array:
    """A G, where G has `width` columns of N(0, 1 / width) entries.

    G depends only on its shape and the seed, so further rows can be projected to match.
    """
    A, rng, width = operand(A, "A"), generator(seed), spec.whole("width", width, least=1)
    A = A if isinstance(A, np.ndarray) else A.tocsc()
    projected, step = np.zeros((A.shape[0], width)), max(_BLOCK // width, 1)
    for first in range(0, A.shape[1], step):
        columns = A[:, first : first + step]
        projected += columns @ rng.normal(0, width**-0.5, (columns.shape[1], width))
    finite(projected, "A")
    return projected
