"""Scores from products of 16-bit integers, which are exact, and twice as quick as those of floats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from optserve.jit import inlined

ROWS = 6  # Queries in a tile. Their sums fill twelve registers.
PANEL = 32  # Sites in a tile.
CHUNK = 64  # Scores that are tested together.

_SHORT, _INT, _FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()


class _Vectors:
    """Reads an intrinsic's array arguments, at flat positions."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        self.arrays: list[Any] = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else None
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def side(self, argument: int, axis: int) -> Any:
        return self.builder.extract_value(self.arrays[argument].shape, axis)

    def address(self, argument: int, kind: Any, *offsets: Any) -> Any:
        pointer = self.arrays[argument].data
        for offset in offsets:
            pointer = self.builder.gep(
                pointer, [cgutils.intp_t(offset) if isinstance(offset, int) else offset]
            )
        return self.builder.bitcast(pointer, kind.as_pointer())

    def load(self, argument: int, kind: Any, *offsets: Any) -> Any:
        return self.builder.load(self.address(argument, kind, *offsets), align=2)

    def times(self, value: Any, factor: int) -> Any:
        return self.builder.mul(value, cgutils.intp_t(factor))

    def lanes(self, vector: Any, chosen: Any) -> Any:
        return self.builder.shuffle_vector(
            vector, vector, ir.Constant(ir.VectorType(_INT, len(chosen)), list(chosen))
        )

    def spread(self, value: Any, count: int) -> Any:
        first = self.builder.insert_element(
            ir.Constant(ir.VectorType(value.type, count), None), value, _INT(0)
        )
        return self.lanes(first, [0] * count)


def _score_tile(
    _: Any,
    queries: Any,
    factors: Any,
    rows: Any,
    panels: Any,
    units: Any,
    squares: Any,
    site: Any,
    scores: Any,
    at: Any,
) -> Any:
    """scores[r, at + j] = squares[site + j] + factors[q] units[site + j] (query q . site), for q = rows[r].

    Positions of sites are flat. A panel holds its sites' first pairs of coordinates, then their second.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v, site, at = _Vectors(context, builder, signature, values), values[6], values[8]
        lanes = PANEL if "+avx512bw" in context.codegen().magic_tuple()[2] else PANEL // 2
        shorts, wide = ir.VectorType(_SHORT, 2 * lanes), ir.VectorType(_INT, 2 * lanes)
        ints, floats, width = ir.VectorType(_INT, lanes), ir.VectorType(_FLOAT, lanes), v.side(0, 1)
        chosen = [v.load(2, cgutils.intp_t, row) for row in range(ROWS)]
        for part in range(0, PANEL, lanes):
            sums = [cgutils.alloca_once_value(builder, ir.Constant(ints, None)) for _ in chosen]
            with cgutils.for_range(builder, builder.lshr(width, cgutils.intp_t(1))) as loop:
                column = v.load(3, shorts, builder.mul(site, width), v.times(loop.index, 2 * PANEL), 2 * part)
                for q, total in zip(chosen, sums, strict=True):
                    pair = v.spread(v.load(0, _INT, builder.mul(q, width), v.times(loop.index, 2)), lanes)
                    # The compiler knows this pattern as one instruction.
                    terms = builder.mul(
                        builder.sext(column, wide), builder.sext(builder.bitcast(pair, shorts), wide)
                    )
                    even, odd = (v.lanes(terms, range(first, 2 * lanes, 2)) for first in (0, 1))
                    builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
            for row, (q, total) in enumerate(zip(chosen, sums, strict=True)):
                factor = builder.fmul(v.spread(v.load(1, _FLOAT, q), lanes), v.load(4, floats, site, part))
                product = builder.fmul(factor, builder.sitofp(builder.load(total), floats))
                target = v.address(7, floats, v.times(v.side(7, 1), row), at, part)
                builder.store(builder.fadd(product, v.load(5, floats, site, part)), target, align=4)
        return context.get_dummy_value()

    return types.void(queries, factors, rows, panels, units, squares, types.intp, scores, types.intp), emit


def _within(_: Any, scores: Any, at: Any, limit: Any) -> Any:
    """A bit for each score in the chunk at this flat position: whether it is at most the limit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        v = _Vectors(context, builder, signature, values)
        chunk = v.load(0, ir.VectorType(_FLOAT, CHUNK), values[1])
        return builder.bitcast(
            builder.fcmp_ordered("<=", chunk, v.spread(values[2], CHUNK)), ir.IntType(CHUNK)
        )

    return types.int64(scores, types.intp, types.float32), emit


score_tile, within = inlined(intrinsic(_score_tile)), inlined(intrinsic(_within))
