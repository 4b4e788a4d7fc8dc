"""The arrays of a fit or of a prediction, with how they were made."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.data.encoding.counts import Counts
from optserve.errors import InputError
from optserve.features import Features
from optserve.spec import Names

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from optserve.data.encoding.encoder import Encoder

Matrix: TypeAlias = "Array | csr_array[np.float64, tuple[int, int]]"
Rows: TypeAlias = range | NDArray[np.intp]


@dataclass(frozen=True)
class Design:
    """Arrays that map the stored files are read-only. `rows` has each row's number in its dataset."""

    X: Matrix
    y: NDArray[Any] | None
    weights: Array | None
    offset: Array | None
    encoder: "Encoder"
    counts: Counts
    warnings: list[str]
    rows: Rows

    @property
    def features(self) -> Features:
        return self.encoder.features

    @property
    def target_name(self) -> str | None:
        return self.encoder.target

    @property
    def weights_name(self) -> str | None:
        return self.encoder.weights

    @property
    def offset_name(self) -> str | None:
        return self.encoder.offset

    @property
    def names(self) -> Names:
        """For `solve`, which needs them to take values by name."""
        return Names(self.features, self.target_name, self.weights_name, self.offset_name, self.rows)


def logged(offset: Array | None, exposure: Array | None, name: str | None, rows: Rows) -> Array | None:
    """The offset plus the logarithm of the exposure, whose column has this name."""
    if exposure is None:
        return offset
    if exposure.min(initial=1.0) <= 0:
        raise InputError(
            f"the exposure column {name!r} is {exposure.min():g} in row {rows[int(exposure.argmin())]} "
            "(rows count from 0); exposures must be above 0, so correct or remove such rows",
            field="exposure",
        )
    return np.asarray(np.log(exposure) + (0.0 if offset is None else offset))
