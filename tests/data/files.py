"""Makes small files, and reads them back as plain arrays."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from numpy.typing import NDArray

from optserve.data import Dataset, Design, Limits, ReadOptions, Roles, ingest
from optserve.errors import InputError

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def stored(content: str | bytes, *, name: str = "", limits: Limits | None = None, **options: Any) -> Dataset:
    with TemporaryDirectory() as scratch:
        path, folder = Path(scratch, "upload"), Path(scratch, "dataset")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        folder.mkdir()
        ingest(path, folder, name=name, options=ReadOptions(**options), limits=limits or Limits())
        return Dataset.open(folder)


def design(content: str | bytes, **roles: Any) -> Design:
    return stored(content).design(Roles(**roles))


def refusal(content: str | bytes, **options: Any) -> str:
    with pytest.raises(InputError) as raised:
        stored(content, **options)
    return str(raised.value)


def dense(fit: Design) -> NDArray[np.float64]:
    return fit.X if isinstance(fit.X, np.ndarray) else fit.X.toarray()


def least_squares(fit: Design) -> NDArray[Any]:
    """The coefficients, then the intercept."""
    return np.asarray(np.linalg.lstsq(np.column_stack([dense(fit), np.ones(len(fit.y))]), fit.y)[0])


def npz(**arrays: Any) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()
