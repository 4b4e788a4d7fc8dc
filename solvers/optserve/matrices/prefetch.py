"""A hint to the processor, for kernels that read sampled rows, whose places it cannot foresee."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from optserve.jit import inlined


def _hint(array: Any, locality: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [values[1]])
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], shape)
        read, keep, is_data = map(cgutils.int32_t, (0, locality, 1))
        builder.call(hint, [address, read, keep, is_data])
        return context.get_dummy_value()

    return types.void(array, types.intp), emit


def _prefetch(_: Any, array: Any, byte: Any) -> Any:
    """Start loading the cache line this many bytes into the array. Any address is safe."""
    return _hint(array, 3)


def _prefetch_far(_: Any, array: Any, byte: Any) -> Any:
    """Likewise, into the second cache, which can wait for many more lines at once than the first."""
    return _hint(array, 2)


prefetch, prefetch_far = inlined(intrinsic(_prefetch)), inlined(intrinsic(_prefetch_far))
