"""The one way kernels are compiled: cached on disk, free of the GIL, with the time accounted for."""

import hashlib
import inspect
import re
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, ccallback, event
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}
_OWN_IMPORTS = re.compile(r"^from optserve\S* import (\([^)]*\)|.*)", re.MULTILINE)
_inlined: set[int] = set()
callbacks: dict[int, Callable[..., Any]] = {}  # By address, for a GPU to compile in its turn.


def kernel(function: F) -> F:
    """Compile on first call, with strict floating-point arithmetic."""
    return _cached(function)


def vector_kernel(function: F) -> F:
    """Compile on first call, letting the compiler reorder sums."""
    return _cached(function, fastmath=REORDER)


def _cached(function: F, **options: Any) -> F:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(_stamped(function))
    compiled._cache = _Cache(function)
    return cast(F, compiled)


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now to a C function, which kernels call by address and so need no copy of."""
    # A user's formula may have no source file, or depend on values that no digest would cover.
    own = all(value.__module__.startswith("optserve.") for value in _enclosed(function) if callable(value))
    types = signature.args, signature.return_type
    function = _stamped(function) if own else function
    compiled: Any = ccallback.CFunc(function, types, {}, {"error_model": "numpy"})
    if own:
        compiled._cache = _Cache(function)
    compiled.compile()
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


def _enclosed(function: Callable[..., Any]) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _stamped(function: F) -> F:
    # Numba checks only a kernel's own file for changes, and names cache files by `__qualname__`.
    # With a digest of the inlined code in that name, a stale or a foreign kernel is never loaded.
    function.__qualname__ += "_" + _hashed(_content(function))
    return function


def _content(value: Any) -> str:
    """What a kernel or a value that it encloses is made of, in words that are the same in every process."""
    if callable(value) and inspect.isfunction(function := inspect.unwrap(value)):
        return function.__qualname__ + digest(function.__module__) + _content(_enclosed(function))
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_content, value))})"
    return f"{value.dtype} {value.tolist()}" if isinstance(value, np.ndarray) else repr(value)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cache
def digest(name: str) -> str:
    """Of a module, and of what its kernels may take from others: compiled code, and constants."""
    module = sys.modules[name]
    source, values = inspect.getsource(module), vars(module)
    used = {value.__module__ for value in values.values() if _is_compiled(value)}
    constants = []
    for imported in re.findall(r"\w+", " ".join(_OWN_IMPORTS.findall(source))):
        value = values.get(imported)
        if isinstance(value, int | float | np.number):
            constants.append(repr(value))
        elif inspect.ismodule(value):
            used |= {value.__name__} & {
                each.__module__ for each in vars(value).values() if _is_compiled(each)
            }
    others = sorted(map(digest, used - {name}))
    return "".join([hashlib.sha256(source.encode()).hexdigest(), *others, *constants])


def _is_compiled(value: object) -> bool:
    return id(value) in _inlined or isinstance(value, Dispatcher | _Intrinsic)


def cache_folder(compiled: Any) -> Path:
    return Path(compiled.stats.cache_path)


@cache
def cache_version() -> str:
    """It changes with the package, the compiler and the processor, as what the cache must hold does."""
    sources = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))
    tools = sys.version, numba.__version__, cpu_target.target_context.codegen().magic_tuple()
    return _hashed(sources.hexdigest() + repr(tools))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, with an index of its own for each signature.

    Processes that add to one index at once may pair a signature with another's code. Numba's key also
    holds a pickle of the closure, which differs between processes; `_stamped` has put that in the name.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first set up its whole compiler, of which cached code needs only the allocator.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        key = signature, codegen.magic_tuple()
        name = f"{self._impl.filename_base}.{_hashed(repr(key) + numba.__version__)}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, None)
        return key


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
