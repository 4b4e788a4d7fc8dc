"""Waiting without sleeping and without the GIL. Waking a sleeping core can take as long as a pass."""

import os
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from optserve.jit import kernel

Counter = NDArray[np.int64]

# Being an opaque call, it also makes the compiler read the counter anew each time.
_give_way: Any = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())
_TURNS = 4000  # A millisecond or two.


def counter() -> Counter:
    return np.zeros(1, np.int64)


@kernel
def watch(watched: Counter, seen: int, raised: Counter, linger: int) -> None:
    """Raise one counter, then wait a short while for another to change, and so many turns more."""
    raised[0] += 1
    for _ in range(_TURNS):
        if watched[0] != seen:
            break
        _give_way()
    for _ in range(linger):
        _give_way()
