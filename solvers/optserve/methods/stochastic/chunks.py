"""The product and the multiply-add of a packed row with a float32 vector, eight entries at a time.

A chunk is eight float32 values and then their columns: none in a dense row, else 16 or 32 bits each.
Its size in 32-bit words tells which. The compiler's own loops go one sparse entry at a time, or
through gather instructions, which on many processors are slower still.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from optserve import simd
from optserve.jit import inlined

LANES = 8
DENSE, SHORT, LONG = 8, 12, 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FUSED = ["contract"]
_lane = ir.IntType(32)
_AHEAD = 384  # Words.


def _chunks(
    context: Any, builder: Any, signature: Any, values: Any, *, fetch: bool
) -> Iterator[tuple[Any, Any, list[Any]]]:
    """Emit a loop for each size of chunk, and in it yield the entries, v at their columns, and where."""
    words, v = (context.make_array(signature.args[k])(context, builder, values[k]).data for k in (0, 4))
    size, start, stop = values[1:4]

    def cast(pointer: Any, kind: Any) -> Any:
        return builder.bitcast(pointer, kind.as_pointer())

    for known in (DENSE, SHORT, LONG):
        with (
            builder.if_then(builder.icmp_signed("==", size, size.type(known))),
            cgutils.for_range_slice(builder, start, stop, size.type(known)) as (position, count),
        ):
            chunk = builder.gep(words, [position])
            if fetch:
                ahead = cast(builder.gep(chunk, [_lane(_AHEAD)]), cgutils.int8_t)
                simd.call(builder, "prefetch.p0", ir.VoidType(), ahead, *map(_lane, (0, 3, 1)))
            entries = builder.load(cast(chunk, _VECTOR), align=4)
            if known == DENSE:
                places = [cast(builder.gep(v, [builder.mul(count, count.type(LANES))]), _VECTOR)]
                there = builder.load(places[0], align=4)
            else:
                columns = cast(builder.gep(chunk, [_lane(LANES)]), ir.IntType(32 * (known - LANES) // LANES))
                numbers = [builder.load(builder.gep(columns, [_lane(k)])) for k in range(LANES)]
                places = [builder.gep(v, [builder.zext(number, size.type)]) for number in numbers]
                there = ir.Constant(_VECTOR, None)
                for k, place in enumerate(places):
                    there = builder.insert_element(there, builder.load(place), _lane(k))
            yield entries, there, places


def _dot(_: Any, words: Any, size: Any, start: Any, stop: Any, v: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, None))
        for entries, there, _ in _chunks(context, builder, signature, values, fetch=True):
            terms = builder.fmul(entries, there, flags=_FUSED)
            builder.store(builder.fadd(builder.load(sums), terms, flags=_FUSED), sums)
        total = builder.load(sums)
        for half in (4, 2, 1):
            total = builder.fadd(*(simd.shuffled(builder, total, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(total, _lane(0))

    return types.float32(words, types.intp, types.intp, types.intp, v), emit


def _add(_: Any, words: Any, size: Any, start: Any, stop: Any, v: Any, factor: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = simd.repeated(builder, values[5], LANES)
        for entries, there, places in _chunks(context, builder, signature, values, fetch=False):
            sums = builder.fadd(there, builder.fmul(entries, factors, flags=_FUSED), flags=_FUSED)
            for k, place in enumerate(places):
                builder.store(
                    builder.extract_element(sums, _lane(k)) if len(places) > 1 else sums, place, align=4
                )
        return context.get_dummy_value()

    return types.void(words, types.intp, types.intp, types.intp, v, types.float32), emit


dot, add = inlined(intrinsic(_dot)), inlined(intrinsic(_add))
