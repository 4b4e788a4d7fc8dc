"""How the shards of a problem talk to each other."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.work import Work

_SHORT_WORDS = 15  # Of four bytes each. A message that is no longer takes one round, and any other two.
_MOST_STACKED = 2**22


class Comm(ABC):
    """Collective operations. Every rank must make the same calls in the same order.

    A transport gives the first two, which are a round each. The others are made of them.
    """

    rank: int
    size: int

    @abstractmethod
    def all_reduce(self, values: Array) -> Array:
        """The elementwise sum over ranks, to the last bit the same on each. It may overwrite `values`."""

    @abstractmethod
    def broadcast(self, values: Array, root: int = 0) -> Array:
        """The root's values, on every rank. The others give an array of the same shape."""

    def total(self, *numbers: Any) -> list[float]:
        """The sum of each."""
        totals: list[float] = self.all_reduce(np.array(numbers, np.float64)).tolist()
        return totals

    def stack(self, values: Any) -> Array:
        """Every rank's values, along a new first axis."""
        table = np.zeros((self.size, *np.shape(values)))
        table[self.rank] = values
        return self.all_reduce(table)

    def largest(self, values: Any) -> Array:
        """The elementwise maximum."""
        flat = np.ravel(values)
        parts = np.array_split(flat, 1 + len(flat) * self.size // _MOST_STACKED)
        return np.concatenate([self.stack(part).max(axis=0) for part in parts]).reshape(np.shape(values))

    def joined(self, values: Any, lengths: Any) -> Array:
        """Every rank's vector, end to end, given all their lengths."""
        ends = np.cumsum(lengths).astype(np.intp)
        whole = np.zeros(ends[-1])
        whole[ends[self.rank] - len(values) : ends[self.rank]] = values
        return self.all_reduce(whole)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, which must suit JSON."""
        text = json.dumps(value, separators=(",", ":")).encode()
        words = np.frombuffer(text + b" " * (-len(text) % 4), "<u4").astype(np.float64)
        heads = self.stack(np.append(len(words), np.resize(words, _SHORT_WORDS)))
        lengths = heads[:, 0].astype(np.intp)
        if lengths.max() <= _SHORT_WORDS:
            parts = [head[1 : 1 + length] for head, length in zip(heads, lengths, strict=True)]
        else:
            parts = np.split(self.joined(words, lengths), lengths.cumsum()[:-1])
        return [json.loads(part.astype("<u4").tobytes()) for part in parts]

    @contextmanager
    def agreeing(self) -> Iterator[list[Any]]:
        """Raise on every rank the first rank's InputError, if any has one. The block must not communicate.

        What the block puts in the list is gathered in the same round, and replaces it.
        """
        shared: list[Any] = []
        failure = None
        try:
            yield shared
        except InputError as error:
            failure = [str(error), error.field]
        everyones = self.gather([failure, *shared])
        for failure, *_ in everyones:
            if failure:
                raise InputError(failure[0], field=failure[1])
        shared[:] = [item for _, *items in everyones for item in items]

    def late(self, seconds_left: Callable[[], float]) -> bool:
        """Whether to leave a long search. Every rank gets the same answer."""
        return bool(self.total(seconds_left() <= 0)[0])

    def work(self) -> Work:
        """The counts for a new problem."""
        return Work()


class Alone(Comm):
    """One process that holds all the rows."""

    rank = 0
    size = 1

    def all_reduce(self, values: Array) -> Array:
        return values

    def broadcast(self, values: Array, root: int = 0) -> Array:
        return values

    def total(self, *numbers: Any) -> list[float]:
        return list(map(float, numbers))

    def largest(self, values: Any) -> Array:
        return np.asarray(values)

    def gather(self, value: Any) -> list[Any]:
        return [value]

    @contextmanager
    def agreeing(self) -> Iterator[list[Any]]:
        yield []

    def late(self, seconds_left: Callable[[], float]) -> bool:
        return seconds_left() <= 0
