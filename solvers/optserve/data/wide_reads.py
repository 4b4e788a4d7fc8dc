"""Looks at several bytes of text at once, which spares kernels a badly predicted branch for every cell.

The text must go on for as many bytes as are read. The first byte is the lowest, as on all Numba's targets.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

STRETCH = 64


def _word_at(_: Any, address: Any) -> Any:
    """Eight bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(types.int64), generate


def _places_of(_: Any, byte: Any, address: Any) -> Any:
    """A bit for each of STRETCH bytes, set where it is `byte`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stretch, index = ir.VectorType(ir.IntType(8), STRETCH), ir.IntType(32)
        text = builder.load(builder.inttoptr(arguments[1], stretch.as_pointer()), align=1)
        first = builder.insert_element(text, builder.trunc(arguments[0], ir.IntType(8)), index(0))
        repeated = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(index, STRETCH), None))
        return builder.bitcast(builder.icmp_unsigned("==", text, repeated), ir.IntType(64))

    return types.uint64(types.int64, types.int64), generate


def _trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


word_at, places_of, trailing_zeros = map(intrinsic, (_word_at, _places_of, _trailing_zeros))
