"""Reads NumPy's .npy: one dense matrix, or one column."""

import os
from pathlib import Path

from optserve.data.description import Description
from optserve.data.npz import write_dense
from optserve.data.npz_archive import Member
from optserve.data.parts import Parts


def read(parts: Parts, folder: Path) -> Description:
    file = parts.only().seekable()
    X = Member("X", file, os.fstat(file.fileno()).st_size, parts.limits)
    if len(X.shape) == 1:
        X.shape = (X.size, 1)
    return write_dense(X, folder, parts.limits)
