"""The random numbers of a run. Each iteration has its own stretch of one stream, so it can be resumed."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import PCG64DXSM, Generator
from numpy.random.bit_generator import ISeedSequence

_LENGTH = 3**50  # Not a power of two, which would give stretches the same low bits.


class Stretches:
    def __init__(self, seed: int) -> None:
        self._seed, self._bits = seed, PCG64DXSM(_Blank())  # type: ignore[arg-type]
        self.rng = Generator(self._bits)

    def begin(self, number: int) -> None:
        self._bits.state = _state(self._seed, number)  # type: ignore[assignment]


@lru_cache(256)
def _state(seed: int, number: int) -> Mapping[str, Any]:
    return PCG64DXSM(seed).advance(number * _LENGTH).state


class _Blank(ISeedSequence):
    """For a generator whose state will be set. Hashing a seed takes as long as a small solve's step."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.zeros(n_words, dtype)
