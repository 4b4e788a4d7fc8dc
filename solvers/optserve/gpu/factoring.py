"""Factors a Gram matrix where it was built, so that neither it nor its factor crosses to the host."""

import cupy as cp
import cupyx
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from optserve.arrays import Array
from optserve.factors import InverseFactor
from optserve.gpu.transfers import OnDevice, upload


def inverse_factor(gram: OnDevice, lift: Array | None, diagonal: Array, damping: float) -> InverseFactor:
    """See `Matrix.factored_gram`. `gram` is overwritten."""
    if lift is None:
        gram = cp.ascontiguousarray(gram[:-1, :-1])
    else:
        left = upload(np.append(lift, 0.0))
        right = gram[-1] + gram[-1, -1] / 2 * left
        gram += cp.stack([left, right], axis=1).dot(cp.stack([right, left]))
    entries = gram.diagonal() + upload(diagonal)
    entries = cp.where(entries > 0, entries, 1.0)
    cp.fill_diagonal(gram, entries * (1 + damping))
    try:
        with cupyx.errstate(linalg="raise"):
            lower = cp.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return InverseFactor(cp.diag(entries**-0.5), 0.0)
    # A product with the inverse fills the device, and a triangular solve with one vector does not.
    inverse = solve_triangular(lower, cp.eye(len(lower)), lower=True, overwrite_b=True)
    pivot = float((lower.diagonal() ** 2 / entries).min())
    return InverseFactor(inverse, pivot if pivot > 0 else 0.0)
