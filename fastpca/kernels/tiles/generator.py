"""The generator of every register tile.

A tile holds ``tile_rows × width`` vectors of sums in registers. Each step broadcasts one word for
each row of the left operand and multiplies it by `width` vectors of the right operand. What then
happens to the sums is the epilogue: `accumulating` adds them to memory, and `screening` compares
them with thresholds.

Python's loops here run at compile time, so the rows and vectors of a tile are fully unrolled. A
tile checks no bounds: its operands must be padded to whole tiles.
"""

import functools
from typing import NamedTuple, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastpca.kernels.compiler.lowering import (
    Context,
    Intrinsic,
    Signature,
    Typed,
    TypingContext,
    Values,
)
from fastpca.kernels.compiler.span import I64, byte_address, emit_prefetch
from fastpca.kernels.compiler.vector import fused, larger, repeat
from fastpca.kernels.tiles.dot import Kind, multiply_add, word_type
from fastpca.kernels.tiles.instruction_sets import TARGET, Target

F32 = ir.FloatType()
F64 = ir.DoubleType()
_FLOAT64_BYTES = 8
_WORD_BYTES = 4  # of an integer kind, its int32 sum, or a float32
_SIGN_BITS = 0x80808080  # flipping these adds 128 to each signed byte of a word

# A tile's vectors of sums, row by row.
_Sums: TypeAlias = list[list[ir.Value]]


class Walk(NamedTuple):
    """How a tile moves through its operands. Distances are in bytes.

    The steps come in runs, so that the left operand can be read across its strips, a run in each,
    as well as down one strip in a single run.
    """

    steps: int  # words in each sum
    run: int  # steps in a run
    left_row: int  # from one row of the tile to the next
    left_step: int  # from one step to the next, within a run
    left_jump: int  # from the start of one run to the start of the next
    right_vector: int  # from one vector of the tile to the next
    right_step: int  # from one step to the next


def widest(kind: Kind, target: Target = TARGET) -> int:
    """The most vectors in a row of the tile.

    Without an integer multiply-add, the products need spare registers, which a target with a tile
    of four rows does not have. On Arm, the sums take 24 of the 32 registers, the right operand six
    and the left operand the rest.
    """
    has_multiply_add = not kind.is_integer or target.has_vnni or target.is_neon
    return 2 if target.tile_rows == 4 and not has_multiply_add else 3


def _pointer(
    builder: ir.IRBuilder, start: ir.Value, pointee: ir.Type, *offsets: ir.Value | int
) -> ir.Value:
    """Emit a pointer to what lies the sum of `offsets` bytes after `start`."""
    for offset in offsets:
        start = builder.gep(start, [I64(offset) if isinstance(offset, int) else offset])
    return builder.bitcast(start, pointee.as_pointer())


def _read(
    builder: ir.IRBuilder, start: ir.Value, pointee: ir.Type, *offsets: ir.Value | int
) -> ir.Value:
    return builder.load(_pointer(builder, start, pointee, *offsets), align=1)


def _keep_rolled(back_edge: ir.Instruction) -> None:
    """Tell LLVM not to unroll this branch's loop."""
    module = back_edge.module
    rule = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, rule)  # LLVM identifies a loop by a node that refers to itself
    back_edge.set_metadata("llvm.loop", loop)


def emit_sums(
    builder: ir.IRBuilder,
    target: Target,
    kind: Kind,
    width: int,
    operands: tuple[ir.Value, ir.Value],
    walk: Walk,
    initial: Values | None = None,
    flip: bool = False,
    coming: tuple[ir.Value, ir.Value] | None = None,
) -> _Sums:
    """Emit the tile's loop, and return its sums.

    `operands` are the left and the right byte pointers, and `walk` holds LLVM values. `initial` has
    each row's starting vector, which is otherwise zero. `flip` adds the kind's bias to the right
    operand as it is loaded. `coming` is a byte pointer to prefetch, and the bytes that it moves on
    with each step.
    """
    left, right = operands
    word = word_type(kind)
    lanes = kind.lanes(target)
    vector = ir.VectorType(word, lanes)
    starts = initial or [vector(None)] * target.tile_rows
    # LLVM turns these stack slots into registers.
    slots = [[cgutils.alloca_once_value(builder, start) for _ in range(width)] for start in starts]

    def read_right(step: ir.Value) -> list[ir.Value]:
        step_offset = builder.mul(step, walk.right_step)
        columns = [
            _read(builder, right, vector, builder.mul(I64(j), walk.right_vector), step_offset)
            for j in range(width)
        ]
        if flip and kind.bias(target):
            return [builder.xor(column, vector([_SIGN_BITS] * lanes)) for column in columns]
        return columns

    with cgutils.for_range_slice(builder, I64(0), walk.steps, walk.run) as (first_step, run_number):
        remaining = builder.sub(walk.steps, first_step)
        is_short = builder.icmp_signed("<", remaining, walk.run)
        with cgutils.for_range(builder, builder.select(is_short, remaining, walk.run)) as loop:
            step = builder.add(first_step, loop.index)
            if coming:
                start, pace = coming
                emit_prefetch(builder, builder.gep(start, [builder.mul(step, pace)]))
            columns = read_right(step)
            run_offset = builder.mul(run_number, walk.left_jump)
            step_offset = builder.mul(loop.index, walk.left_step)
            for i, row in enumerate(slots):
                row_offset = builder.mul(I64(i), walk.left_row)
                scalar = _read(builder, left, word, row_offset, run_offset, step_offset)
                factor = repeat(builder, scalar, lanes)
                for slot, column in zip(row, columns, strict=True):
                    sums = multiply_add(builder, target, kind, builder.load(slot), factor, column)
                    builder.store(sums, slot)
            body = builder.block
        if coming:  # a prefetch in the middle of an unrolled loop makes LLVM spill the sums
            _keep_rolled(body.terminator)
    return [[builder.load(slot) for slot in row] for row in slots]


def _unpack(builder: ir.IRBuilder, values: Values) -> tuple[Walk, list[ir.Value]]:
    """A tile's first two arguments, as a `Walk` of LLVM values and the address of each span."""
    walk = Walk(*cgutils.unpack_tuple(builder, values[0]))
    spans = cgutils.unpack_tuple(builder, values[1])
    return walk, [byte_address(builder, span, I64(0)) for span in spans]


@functools.cache
def accumulating(kind: Kind, width: int) -> Intrinsic:
    """``tile(walk, (left, right, out, row_scales, column_scales, coming), pitch, pace)``.

    Adds the product to the float64 matrix `out`, whose rows are `pitch` bytes apart. Integer sums
    are first multiplied by their row's and their column's scale; floats ignore the scales. Each
    step prefetches the next `pace` bytes of `coming`.
    """
    lanes = kind.lanes(TARGET)
    wide = ir.VectorType(F64, lanes)

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        walk, addresses = _unpack(builder, values)
        left, right, out, row_scales, column_scales, coming = addresses
        pitch, pace = values[2:]
        operands = left, right
        rows = emit_sums(
            builder, TARGET, kind, width, operands, walk, flip=True, coming=(coming, pace)
        )
        for i, row in enumerate(rows):
            for j, sums in enumerate(row):
                column_offset = _FLOAT64_BYTES * lanes * j
                cells = _pointer(builder, out, wide, builder.mul(I64(i), pitch), column_offset)
                earlier = builder.load(cells, align=1)
                if kind.is_integer:
                    row_scale = _read(builder, row_scales, F64, _FLOAT64_BYTES * i)
                    factor = repeat(builder, row_scale, lanes)
                    scaled = builder.fmul(builder.sitofp(sums, wide), factor)
                    scales = _read(builder, column_scales, wide, column_offset)
                    result = fused(builder, scaled, scales, earlier)
                else:
                    result = builder.fadd(earlier, builder.fpext(sums, wide))
                builder.store(result, cells, align=1)
        return context.get_dummy_value()

    @intrinsic
    def tile(
        typing_context: TypingContext,
        walk: types.BaseNamedTuple,
        spans: types.BaseTuple,
        pitch: types.Integer,
        pace: types.Integer,
    ) -> Typed:
        return types.none(walk, spans, types.int64, types.int64), emit

    return tile


def _any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return cgutils.is_not_null(builder, builder.bitcast(mask, ir.IntType(mask.type.count)))


def _report_hits(builder: ir.IRBuilder, rows: _Sums, hits: Values, out: ir.Value) -> ir.Value:
    """Emit a bit for each row whose mask has a hit. If any has, store all the sums in `out`."""
    found = cgutils.alloca_once_value(builder, I64(0))
    any_hit = _any_lane(builder, functools.reduce(builder.or_, hits))
    with builder.if_then(any_hit, likely=False):
        for i, row in enumerate(rows):
            has_hit = builder.zext(_any_lane(builder, hits[i]), I64)
            bit = builder.shl(has_hit, I64(i))
            builder.store(builder.or_(builder.load(found), bit), found)
            for j, sums in enumerate(row):
                offset = _WORD_BYTES * sums.type.count * (i * len(row) + j)
                builder.store(sums, _pointer(builder, out, sums.type, offset), align=1)
    return builder.load(found)


@functools.cache
def screening(kind: Kind, height: int = TARGET.tile_rows) -> Intrinsic:
    """``tile(walk, (left, right, starts, slopes, thresholds, scales, squared_norms, out))``.

    The search's tile, whose `height` rows are queries and whose columns are points. Row i's integer
    sums begin at ``starts[i]``. Column j is a hit when, in float32,
    ``sum * scales[j] - squared_norms[j] * slopes[i] >= thresholds[i]``. Returns a bit for each row
    with a hit. Only if there is one does it store the sums, row by row, in `out`.
    """
    lanes = kind.lanes(TARGET)
    width = widest(kind)
    real = ir.VectorType(F32, lanes)

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: Values
    ) -> ir.Value:
        walk, addresses = _unpack(builder, values)
        left, right, starts, slopes, thresholds, scales, squared_norms, out = addresses

        def of_row(array: ir.Value, element: ir.Type, i: int) -> ir.Value:
            return repeat(builder, _read(builder, array, element, _WORD_BYTES * i), lanes)

        def of_columns(array: ir.Value, j: int) -> ir.Value:
            return _read(builder, array, real, _WORD_BYTES * lanes * j)

        initial = [of_row(starts, word_type(kind), i) for i in range(height)]
        rows = emit_sums(builder, TARGET, kind, width, (left, right), walk, initial)
        columns = [(of_columns(scales, j), of_columns(squared_norms, j)) for j in range(width)]
        hits = []
        for i, row in enumerate(rows):
            minus_slope = builder.fneg(of_row(slopes, F32, i))
            scores = []
            for sums, (scale, squared_norm) in zip(row, columns, strict=True):
                scaled = builder.fmul(builder.sitofp(sums, real), scale)
                scores.append(fused(builder, squared_norm, minus_slope, scaled))
            best = functools.reduce(functools.partial(larger, builder), scores)
            hits.append(builder.fcmp_ordered(">=", best, of_row(thresholds, F32, i)))
        return _report_hits(builder, rows, hits, out)

    @intrinsic
    def tile(
        typing_context: TypingContext, walk: types.BaseNamedTuple, spans: types.BaseTuple
    ) -> Typed:
        return types.int64(walk, spans), emit

    return tile
