"""How the shards of a problem talk to each other."""

from abc import ABC, abstractmethod

from optserve.arrays import Array


class Comm(ABC):
    """Collective operations. Every rank must make the same calls in the same order."""

    rank: int
    size: int
    rounds: int = 0
    bytes_sent: int = 0

    @abstractmethod
    def all_reduce(self, values: Array) -> Array:
        """The elementwise sum over ranks. The argument may be overwritten."""

    @abstractmethod
    def broadcast(self, values: Array, root: int = 0) -> Array:
        """The root's values, on every rank."""


class Alone(Comm):
    """One process that holds all the rows."""

    rank = 0
    size = 1

    def all_reduce(self, values: Array) -> Array:
        return values

    def broadcast(self, values: Array, root: int = 0) -> Array:
        return values
