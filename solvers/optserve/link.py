"""One solve's use of a transport: it counts and times the rounds, and keeps the ranks in step.

Ranks must take the same branches, also those that depend on the time or on the work done. So each
rank's limits, and what it has read, ride along with every all-reduce, and cost no round of their own.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from optserve.arrays import Array
from optserve.comm import Comm
from optserve.work import Work

_MOST_COPIED = 2**24  # Nothing rides with a longer message, since that takes a copy.


class Limits(NamedTuple):
    hurried: bool = False  # Long searches must give up.
    cancelled: bool = False
    out_of_time: bool = False


@dataclass
class _SharedWork(Work):
    """Reads are held back until they have been added up over the ranks."""

    held: Array = field(default_factory=lambda: np.zeros(3))

    def read(self, passes: float, entries: float) -> None:
        self.held += (0.0, passes, 0.0) if self.is_certifying else (passes, 0.0, entries)

    def settle(self, totals: Array, size: int) -> None:
        passes, certificate_passes, entries = totals.tolist()
        self.counts["passes"] += passes / size
        self.counts["certificate_passes"] += certificate_passes / size
        self.counts["entries_read"] += round(entries)
        self.held[:] = 0.0

    def local(self) -> Work:
        return _LocalWork(self)


class _LocalWork(Work):
    """What one rank does by itself counts only as reading, which is all that is added up."""

    def __init__(self, shared: Work) -> None:
        super().__init__()
        self._shared = shared

    def read(self, passes: float, entries: float) -> None:
        self._shared.read(passes, entries)


class Link(Comm):
    """`rounds` counts every all-reduce and broadcast, and `bytes_sent` one rank's message in each."""

    def __init__(self, transport: Comm) -> None:
        self.rank, self.size, self._transport = transport.rank, transport.size, transport
        self.seconds = 0.0  # In rounds, which includes waiting for slower ranks.
        self.own_limits: Callable[[], Limits] = Limits
        self._work = _SharedWork()
        self._work.counts.update(rounds=0, certificate_rounds=0, bytes_sent=0)
        self._heard: Limits | None = None

    def all_reduce(self, values: Array) -> Array:
        if values.size > _MOST_COPIED:
            return self._round(self._transport.all_reduce, values)
        message = np.concatenate([values.ravel(), self._work.held, self.own_limits()])
        message = self._round(self._transport.all_reduce, message)
        self._work.settle(message[-6:-3], self.size)
        hurried, cancelled, out_of_time = message[-3:].tolist()
        # A rank that waited while another compiled has a clock that is ahead, so all must be out of time.
        self._heard = Limits(
            hurried == self.size or bool(hurried and cancelled), bool(cancelled), out_of_time == self.size
        )
        return message[:-6].reshape(values.shape)

    def broadcast(self, values: Array, root: int = 0) -> Array:
        return self._round(lambda message: self._transport.broadcast(message, root), values)

    def _round(self, exchange: Callable[[Array], Array], message: Array) -> Array:
        counts, began = self._work.counts, time.perf_counter()
        counts["rounds"] += 1
        counts["certificate_rounds"] += self._work.is_certifying
        counts["bytes_sent"] += message.nbytes
        answer = exchange(message)
        self.seconds += time.perf_counter() - began
        return answer

    def limits(self) -> Limits:
        """As of the last round. That takes a round if there has been none since they were last asked for."""
        if self._heard is None:
            self.all_reduce(np.empty(0))
        heard, self._heard = self._heard, None
        assert heard is not None
        return heard

    def late(self, seconds_left: Callable[[], float]) -> bool:
        return self.limits().hurried

    def work(self) -> Work:
        return self._work
