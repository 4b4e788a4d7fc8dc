"""A GPU for machines that have none: CuPy's interface over NumPy, and kernels run by one CPU thread.

It is as strict as CuPy about keeping host and device arrays apart, and fills new arrays with NaN.
"""

import pkgutil
import sys
from contextlib import nullcontext
from functools import cache, partial
from importlib import import_module
from types import ModuleType, SimpleNamespace

import numba
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import fft, linalg

import optserve.gpu

state = SimpleNamespace(memory=2**34, used=0, broken=False, waits=0, sent=0)


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class DeviceArray(NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, values):
        self.values = np.asarray(values)
        self._owned = self.values.nbytes if self.values.base is None else 0
        state.used += self._owned
        if state.used > state.memory:
            raise OutOfMemoryError(f"Out of memory allocating {self._owned:,} bytes.")

    def __del__(self):
        state.used -= self._owned

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return call(getattr(ufunc, method), *arguments, **keywords)

    def __array_function__(self, function, _, arguments, keywords):
        return (asarray if function is np.asarray else partial(call, function))(*arguments, **keywords)

    def __getattr__(self, name):
        found = getattr(self.values, name)
        return partial(call, found) if callable(found) else wrapped(found)

    def __getitem__(self, key):
        return wrapped(self.values[bare(key, strict=False)])

    def __setitem__(self, key, value):
        self.values[bare(key, strict=False)] = bare(value)

    def __len__(self):
        return len(self.values)

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())

    def item(self):
        return self.get().item()

    def get(self, out=None, blocking=True):
        state.waits += blocking
        if out is None:
            return self.values.copy()
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (self.shape, self.dtype, True)
        out[...] = self.values
        return out

    def set(self, array, stream=None):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        state.sent += array.nbytes
        self.values[...] = array


def bare(value, strict=True):
    if isinstance(value, tuple | list):
        return type(value)(bare(item, strict) for item in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value.values if isinstance(value, DeviceArray) else value


def wrapped(value):
    if isinstance(value, tuple | list):
        return type(value)(map(wrapped, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def call(function, *arguments, **keywords):
    result = function(*bare(arguments), **{name: bare(value) for name, value in keywords.items()})
    out = keywords.get("out")
    return wrapped(result) if out is None else out[0] if isinstance(out, tuple) else out


def asarray(array, dtype=None, order=None):
    if isinstance(array, DeviceArray):
        return call(np.asarray, array, dtype, order)
    state.sent += np.asarray(array).nbytes
    return DeviceArray(np.array(array, dtype, order=order or "K"))


def poisoned(shape, dtype=np.float64):
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype)


def synchronize():
    if state.broken:
        raise CUDARuntimeError("cudaErrorIllegalAddress")


def module(name, source=None, **members):
    made = ModuleType(name)
    vars(made).update(members)

    def member(key):
        if source is None or key.startswith("__"):
            raise AttributeError(key)
        found = getattr(source, key)
        return partial(call, found) if callable(found) and not isinstance(found, type) else found

    made.__getattr__ = member
    return made


def libraries(multiprocessors):
    """By name, for `sys.modules`."""
    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: {"name": b"Stand-in", "totalGlobalMem": state.memory},
        memGetInfo=lambda: (state.memory - state.used, state.memory),
        deviceSynchronize=synchronize,
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        get_current_stream=lambda: SimpleNamespace(synchronize=synchronize),
        Device=lambda: SimpleNamespace(attributes={"MultiProcessorCount": multiprocessors}),
    )
    cupy = module(
        "cupy",
        np,
        cuda=cuda,
        ndarray=DeviceArray,
        asarray=asarray,
        empty=partial(call, poisoned),
        linalg=module("cupy.linalg", np.linalg),
        random=module("cupy.random", default_rng=lambda seed: module("rng", np.random.default_rng(seed))),
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    )
    cupyx = module("cupyx", empty_pinned=poisoned, errstate=lambda **_: nullcontext())
    parts = [cupy, cupyx, module("cupyx.scipy"), module("cupyx.scipy.linalg", linalg)]
    parts.append(module("cupyx.scipy.fft", fft))
    return {part.__name__: part for part in parts}


class Launcher:
    """Hands a kernel the arrays behind its arguments."""

    def __init__(self, configured):
        self._configured = configured

    def __getitem__(self, grid):
        def launch(*arguments):
            synchronize()
            self._configured(grid)(*bare(arguments))

        return launch


@numba.njit
def _add(array, place, value):
    array[place] += value


@numba.njit
def _raise(array, place, value):
    array[place] = max(array[place], value)


def one_thread():
    """`numba.cuda` for a grid of one thread, in code that is compiled for the CPU."""
    scratch = numba.njit(lambda size, _: np.full(size, np.nan))
    return module(
        "cuda",
        grid=numba.njit(lambda _: 0),
        gridsize=numba.njit(lambda _: 1),
        threadIdx=module("threadIdx", x=0),
        local=module("local", array=scratch),
        shared=module("shared", array=scratch),
        atomic=module("atomic", add=_add, max=_raise),
        syncthreads=numba.njit(lambda: None),
        shfl_xor_sync=numba.njit(lambda _, value, __: value),
    )


def install(multiprocessors=0):
    """Import `optserve.gpu` against the stand-in, which no other module then sees."""
    stand_ins = libraries(multiprocessors)
    sys.modules.update(stand_ins)
    for found in pkgutil.iter_modules(optserve.gpu.__path__, "optserve.gpu."):
        import_module(found.name)
    for name in stand_ins:
        del sys.modules[name]


def unchanged(of):
    """`Twins.of`, with a check that the array is still what it was when it was copied."""

    def checked(twins, array):
        twin = of(twins, array)
        assert np.array_equal(twin.values, array, equal_nan=True), "an array changed after it was copied"
        return twin

    return checked


@cache
def emulate():
    install()
    optserve.gpu.transfers.Twins.of = unchanged(optserve.gpu.transfers.Twins.of)

    def entry_point(function, cached):
        function.__qualname__ += "_emulated"
        compiled = numba.njit(function, cache=cached, error_model="numpy", boundscheck=True)
        return Launcher(lambda _: compiled)

    for name, loaded in list(sys.modules.items()):
        if name.startswith("optserve.gpu.") and hasattr(loaded, "cuda"):
            loaded.cuda = one_thread()
    optserve.gpu.launching.MOST_LANES = optserve.gpu.launching._BLOCK = 1
    optserve.gpu.compiling.device_function = partial(numba.njit, error_model="numpy", boundscheck=True)
    optserve.gpu.compiling.entry_point = entry_point
