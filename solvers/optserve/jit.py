"""The one way kernels are compiled: cached on disk, free of the GIL, with the time accounted for."""

import hashlib
import inspect
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}
_inlined: set[int] = set()
callbacks: dict[int, Callable[..., Any]] = {}  # By address, for a GPU to compile in its turn.


def kernel(function: F) -> F:
    """Compile on first call, with strict floating-point arithmetic."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(_stamped(function)))


def vector_kernel(function: F) -> F:
    """Compile on first call, letting the compiler reorder sums."""
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": REORDER}
    return cast(F, numba.njit(**options)(_stamped(function)))


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now to a C function, which kernels call by address and so need no copy of."""
    # A user's formula may have no source file, or depend on values that no digest would cover.
    own = all(helper.__module__.startswith("optserve.") for helper in _helpers(function))
    compiled = numba.cfunc(signature, cache=own, error_model="numpy")(_stamped(function) if own else function)
    callbacks[compiled.address] = function
    return compiled


def formula(function: F) -> F:
    """Mark a plain function as one that kernels may inline. It keeps its order of operations."""
    register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True)(function)
    return inlined(function)


def vector_formula(function: F) -> F:
    """Mark a plain function as one that kernels may call, letting the compiler reorder its sums."""
    register_jitable(error_model="numpy", fastmath=REORDER)(function)
    return inlined(function)


def bare_formula(function: F) -> F:
    """A `vector_formula` that neither makes nor returns an array, and so need count no references."""
    register_jitable(error_model="numpy", fastmath=REORDER, _nrt=False)(function)
    return inlined(function)


def inlined(function: F) -> F:
    """Note that kernels hold a copy of this function, so that editing it recompiles them."""
    _inlined.add(id(function))
    return function


def is_inlined(value: object) -> bool:
    return id(value) in _inlined


def _helpers(function: Callable[..., Any]) -> list[Any]:
    enclosed = (cell.cell_contents for cell in function.__closure__ or ())
    return [value for value in enclosed if id(value) in _inlined]


def _stamped(function: F) -> F:
    # Numba checks only a kernel's own file for changes, and names cache files by `__qualname__`.
    # With a digest of the inlined code in that name, a stale or a foreign kernel is never loaded.
    helpers = _helpers(function)
    modules = {function.__module__, *(helper.__module__ for helper in helpers)}
    digests = sorted(map(digest, modules)) + [helper.__qualname__ for helper in helpers]
    function.__qualname__ += "_" + hashlib.sha256(" ".join(digests).encode()).hexdigest()[:12]
    return function


@cache
def digest(name: str) -> str:
    module = sys.modules[name]
    used = {value.__module__ for value in vars(module).values() if id(value) in _inlined} - {name}
    return hashlib.sha256(inspect.getsource(module).encode()).hexdigest() + "".join(sorted(map(digest, used)))


class _CompileClock(event.Listener):  # type: ignore[misc]
    """Adds up the time during which any thread compiles a kernel or loads one from the cache."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._since = 0.0
        self._depth = 0
        self._lock = threading.Lock()

    @property
    def is_running(self) -> bool:
        return self._depth > 0

    def on_start(self, _: object) -> None:
        with self._lock:
            if self._depth == 0:
                self._since = time.perf_counter()
            self._depth += 1

    def on_end(self, _: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self.seconds += time.perf_counter() - self._since


compile_clock = _CompileClock()
event.register("numba:compiler_lock", compile_clock)
