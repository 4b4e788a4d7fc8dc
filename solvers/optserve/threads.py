"""Runs a kernel on several threads, each over its own range.

Kernels release the GIL, so plain threads serve. Unlike Numba's own thread pools, these survive a
fork and may be used by several solves at once, and a serial kernel compiles several times faster.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property, partial
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from optserve import machine, spinning

T = TypeVar("T")

# Waking a thread takes about as long as this many multiply-adds, so smaller jobs stay on one.
WORK_PER_THREAD = 200_000
_LINGER = 6  # Turns, in which the thread that posted a task gets into its own part.

CORES = machine.cores()
_limit: ContextVar[int] = ContextVar("threads", default=CORES)


class _Pool:
    """Threads that wait for tasks: awake for a moment after each, since the next is seldom far off.

    A thread that finds the GIL taken goes to sleep, so each side signals only once it has let go of it.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any], spinning.Counter]] = SimpleQueue()
        self._posted, self._unread = spinning.counter(), spinning.counter()
        self._asleep = 0
        spinning.watch(self._posted, -1, self._unread, 0)  # Compiles it on the caller's thread.
        for _ in range(max(CORES - 1, 1)):
            threading.Thread(target=self._serve, name="optserve", daemon=True).start()

    def post(self, task: Callable[[], Any]) -> Callable[[], Any]:
        """Start a task, and return what waits for its result or its exception."""
        reply: SimpleQueue[Any] = SimpleQueue()
        done = spinning.counter()

        def result() -> Any:
            if reply.empty():
                spinning.watch(done, 0, self._unread, 0)
            return reply.get()

        self._tasks.put((task, reply, done))
        self._posted[0] += 1
        return result

    def rouse(self, count: int) -> None:
        """Have so many threads awake, for tasks that will come in a moment."""
        for _ in range(min(count, self._asleep)):
            self._tasks.put((int, SimpleQueue(), self._unread))

    def _serve(self) -> None:
        while True:
            self._asleep += 1
            task, reply, done = self._tasks.get()
            self._asleep -= 1
            try:
                reply.put(task())
            except BaseException as error:
                reply.put(error)
            del task, reply  # Or the last task would keep its user's data alive.
            seen = int(self._posted[0])
            spinning.watch(self._posted, seen if self._tasks.empty() else -1, done, _LINGER)


_pool = cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class _SerialBlas:
    """Keeps BLAS on one thread while any solve runs, since its idle threads spin against ours."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: list[int] = []

    @cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            # From 3.8, threadpoolctl ignores every thread but the first that set OpenBLAS's count, so that
            # threads do not fight over it. Solves come from any thread, and take turns by our own lock.
            getattr(library, "_real_set_num_threads", library.set_num_threads)(count)

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._before = [library.num_threads for library in self._libraries]
                self._set([1] * len(self._before))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._set(self._before)


_serial_blas = _SerialBlas()


@contextmanager
def limit(threads: int | None) -> Iterator[None]:
    """Use at most this many threads in the block; None keeps the limit, which at first is every core."""
    token = _limit.set(threads or _limit.get())
    try:
        with _serial_blas:
            yield
    finally:
        _limit.reset(token)


def rouse(work: float) -> None:
    """Wake the threads that a `split` of this much work will need, while the caller prepares it."""
    if (parts := min(_limit.get(), machine.Share.cores, int(work / WORK_PER_THREAD))) > 1:
        _pool().rouse(parts - 1)


def split(task: Callable[[int, int], T], size: int, work: float) -> list[T]:
    """Call `task(start, stop)` on equal parts of `range(size)` and return the results in order.

    `work` is the whole job's cost in multiply-adds, which decides the number of threads.
    """
    parts = min(_limit.get(), size, int(work / WORK_PER_THREAD))
    if parts <= 1:
        return [task(0, size)]
    # The caller has a head start while the others wake, and loses least by being the last to finish.
    share = (1 - WORK_PER_THREAD / 2 / work) / parts
    ends = [size - int(size * share * left) for left in range(parts - 1, -1, -1)]
    ranges = [(start, stop) for start, stop in pairwise([0, *ends]) if start < stop]
    # With fewer cores at hand the parts stay the same, and so does the rounding. A thread then takes several.
    each = -(-len(ranges) // machine.Share.cores)

    def run(first: int) -> list[T]:
        return [task(*bounds) for bounds in ranges[first : first + each]]

    awaited = [_pool().post(partial(run, first)) for first in range(each, len(ranges), each)]
    results = run(0)
    for more in [result() for result in awaited]:
        if isinstance(more, BaseException):
            raise more
        results += more
    return results
