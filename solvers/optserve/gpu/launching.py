"""How many threads a kernel gets, and how they are grouped."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cupy as cp
from numba.core.errors import NumbaError

from optserve.errors import InputError
from optserve.gpu import compiling

MOST_LANES = 256
_BLOCK = 128


@cache
def _multiprocessors() -> int:
    return int(cp.cuda.Device().attributes["MultiProcessorCount"])


def lanes_for(entries: float) -> int:
    """The fewest that leave each at most one of so many entries, within the limit."""
    return min(1 << (max(int(entries + 0.999), 1) - 1).bit_length(), MOST_LANES)


class Grid:
    """Groups of `lanes` threads for so many rows, with at most `resident` threads on each multiprocessor."""

    def __init__(self, rows: int, lanes: int, resident: int = 2048) -> None:
        self.lanes = lanes
        self._block = lanes if lanes > 32 else _BLOCK
        most = _multiprocessors() * max(resident // self._block, 1)
        self._blocks = max(min(-(-rows * lanes // self._block), most), 1)
        self.groups = self._blocks * self._block // lanes

    def run(self, function: Callable[..., None], *arguments: Any, **constants: Any) -> None:
        """Start the kernel, and do not wait for it."""
        try:
            compiling.kernel(function, LANES=self.lanes, **constants)[self._blocks, self._block](*arguments)
        except NumbaError as error:
            if "LOOP" not in constants:
                raise
            message = "Numba cannot compile the loss for a GPU; use only arithmetic and math, or use the CPU"
            raise InputError(message, field="loss") from error
