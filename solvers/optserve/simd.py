"""Vectors of numbers as values inside kernels, for loops that the compiler vectorises poorly by itself.

A `Pack` has +, - and *, also with a number on the right. Everything here is plain LLVM, which splits a
pack over as many registers as the processor needs. Positions are not checked, and never wrap around.
"""

import operator
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model

from optserve.jit import inlined

FEATURES: str = (
    binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
LANES = 8  # Doubles in a cache line.

_INT = ir.IntType(32)


class Pack(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Pack({dtype}, {lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Pack) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        )


DOUBLES, SINGLES = Pack(types.float64, LANES), Pack(types.float32, 2 * LANES)


def shuffled(builder: Any, vector: Any, chosen: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(chosen)), list(chosen)))


def repeated(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, _INT(0))
    return shuffled(builder, first, [0] * lanes)


def paired_products(builder: Any, left: Any, right: Any) -> Any:
    """Each 32-bit lane holds two 16-bit integers. Multiply them, and add the two products of each lane."""
    count = 2 * left.type.count
    shorts, wide = ir.VectorType(ir.IntType(16), count), ir.VectorType(_INT, count)
    # On x86 the compiler knows this pattern as one instruction.
    terms = builder.mul(*(builder.sext(builder.bitcast(each, shorts), wide) for each in (left, right)))
    return builder.add(*(shuffled(builder, terms, range(first, count, 2)) for first in (0, 1)))


def _define(operation: Any, instruction: str) -> None:
    @templates.infer_global(operation)
    class _Typing(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: Any, _: Any) -> Any:
            left, right = arguments
            if isinstance(left, Pack) and (right == left or isinstance(right, types.Number)):
                return left(left, right if right == left else left.dtype)
            return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = values
        right = right if right.type == left.type else repeated(builder, right, left.type.count)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    lower_builtin(operation, Pack, Pack)(emit)
    lower_builtin(operation, Pack, types.Number)(emit)


for _operation, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_operation, _instruction)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}"), arguments)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, lanes: int) -> Any:
    """To a vector, given an array and a position as the first two arguments."""
    kind, position = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    given: Any = [(values[1], position)]
    if isinstance(position, types.BaseTuple):
        given = zip(cgutils.unpack_tuple(builder, values[1]), position, strict=True)
    indices = [context.cast(builder, index, its, types.intp) for index, its in given]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any, str]:
    """For (array, position, count): a pointer, a mask, the last axis's stride and the name of the type."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    lanes = ir.Constant(ir.VectorType(cgutils.intp_t, LANES), list(range(LANES)))
    mask = builder.icmp_signed("<", lanes, repeated(builder, values[2], LANES))
    name = f"v{LANES}{'f' if isinstance(kind.dtype, types.Float) else 'i'}{kind.dtype.bitwidth}.p0"
    stride = builder.extract_value(array.strides, kind.ndim - 1)
    return _pointer(context, builder, signature, values, LANES), mask, stride, name


def _load(_: Any, array: Any, position: Any, count: Any) -> Any:
    """As doubles, up to `count` entries along the last axis from this position, and then zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, mask, stride, name = _place(context, builder, signature, values)
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        if array.layout != "C":
            # Entries that lie apart are first brought together.
            apart = builder.icmp_signed("!=", stride, stride.type(array.dtype.bitwidth // 8))
            room = cgutils.alloca_once(builder, vector.element, LANES)
            most = values[2].type(LANES)
            count = builder.select(builder.icmp_signed("<", values[2], most), values[2], most)
            with builder.if_then(apart), cgutils.for_range(builder, count) as lane:
                source = cgutils.pointer_add(builder, pointer, builder.mul(lane.index, stride), room.type)
                builder.store(builder.load(source), builder.gep(room, [lane.index]))
            pointer = builder.select(apart, builder.bitcast(room, pointer.type), pointer)
        entries = call(
            builder, f"masked.load.{name}", vector, pointer, _INT(1), mask, ir.Constant(vector, None)
        )
        doubles = context.get_value_type(DOUBLES)
        if isinstance(array.dtype, types.Integer):
            return (builder.sitofp if array.dtype.signed else builder.uitofp)(entries, doubles)
        return entries if vector == doubles else builder.fpext(entries, doubles)

    return DOUBLES(array, position, types.intp), emit


def _store(_: Any, array: Any, position: Any, count: Any, pack: Any) -> Any:
    """Write the first `count` lanes to a contiguous array of floats or doubles."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, mask, _, name = _place(context, builder, signature, values)
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        entries = values[3] if vector == values[3].type else builder.fptrunc(values[3], vector)
        call(builder, f"masked.store.{name}", ir.VoidType(), entries, pointer, _INT(1), mask)
        return context.get_dummy_value()

    return (types.void(array, position, types.intp, DOUBLES), emit) if array.layout == "C" else None


def _load_singles(_: Any, array: Any, position: Any) -> Any:
    """A whole pack from a contiguous array of float32, in its own precision."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, SINGLES.lanes), align=4)

    return (SINGLES(array, position), emit) if (array.dtype, array.layout) == (types.float32, "C") else None


def _store_singles(_: Any, array: Any, position: Any, pack: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _pointer(context, builder, signature, values, SINGLES.lanes), align=4)
        return context.get_dummy_value()

    fits = (array.dtype, array.layout) == (types.float32, "C")
    return (types.void(array, position, SINGLES), emit) if fits else None


def _zeros(_: Any) -> Any:
    return DOUBLES(), lambda context, *_: ir.Constant(context.get_value_type(DOUBLES), None)


def _total(_: Any, pack: Any) -> Any:
    """The sum of the lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while half := vector.type.count // 2:
            vector = builder.fadd(*(shuffled(builder, vector, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(vector, _INT(0))

    return pack.dtype(pack), emit


load, store, zeros, total = (inlined(intrinsic(each)) for each in (_load, _store, _zeros, _total))
load_singles, store_singles = inlined(intrinsic(_load_singles)), inlined(intrinsic(_store_singles))
