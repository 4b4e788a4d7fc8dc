"""Compiles kernels for the device from the same formulas as those for the CPU."""

import hashlib
import math
import warnings
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

from numba import cuda

from optserve import elementary, jit

_MOST_REGISTERS = 128  # Of a thread, so that each multiprocessor holds 512 of them.

# A small matrix cannot fill the device, and its user can do nothing about that.
warnings.filterwarnings("ignore", message=".*will likely result in GPU under-utilization")


def _log(x: float) -> float:
    return -709.0 if x <= 0 else math.log(x)


def _log1p(x: float) -> float:
    return -709.0 if x <= -1 else math.log1p(x)


def _exp(x: float) -> float:
    return math.inf if x > 709 else math.exp(x)


# The CPU's versions are written for its vector instructions. These have the same values at the ends.
_OWN: dict[Any, Any] = {elementary.exp: _exp, elementary.log: _log, elementary.log1p: _log1p}


@cache
def kernel(function: Callable[..., None], **constants: Any) -> Any:
    """The kernel, with these of its module's names set, also in the formulas that it calls.

    A constant is a number or a function. The result is kept on disk, unless a function is a user's.
    """
    modules, parts = {__name__}, []

    def inside(value: Any, given: bool = False) -> Any:
        if jit.is_inlined(value) or (given and callable(value)):
            return device_function(rebound(_OWN.get(value, value)))
        parts.append(repr(value) if given else "")
        return value

    def rebound(original: Any) -> FunctionType:
        modules.add(original.__module__)
        parts.append(original.__qualname__)
        names = dict(original.__globals__)
        for name in (name for name in original.__code__.co_names if name in names):
            given = name in constants and original.__module__ == function.__module__
            names[name] = inside(constants[name] if given else names[name], given)
        cells = tuple(CellType(inside(cell.cell_contents, True)) for cell in original.__closure__ or ())
        return FunctionType(original.__code__, names, closure=cells or None)

    bound = rebound(function)
    own = all(module.startswith("optserve.") for module in modules)
    if own:
        # Numba names cache files by `__qualname__`, and looks only at the kernel's own file for changes.
        stamp = " ".join(parts + sorted(map(jit.digest, modules)))
        bound.__qualname__ += "_" + hashlib.sha256(stamp.encode()).hexdigest()[:12]
    return entry_point(bound, own)


def device_function(function: FunctionType) -> Any:
    return cuda.jit(function, device=True)


def entry_point(function: FunctionType, cached: bool) -> Any:
    return cuda.jit(function, cache=cached, max_registers=_MOST_REGISTERS)
