"""Column sums and the Gram matrix ``G = Z.T @ Z`` of an adjusted `Matrix` Z.

With few columns for the rows, `sum_parts` does the whole job, with a G for each part. Otherwise,
`pack_blocks` and `multiply_patches` take turns on a few shared ones. Either way, they are added up,
and `complete` finishes the result.

Rows are taken in blocks of fixed height, and every cell receives its blocks in one fixed order, in
float64. So the sums do not depend on how many threads claim the tasks.
"""

from typing import NamedTuple

from numba import float64

from fastpca.kernels.compiler.jit import Kernel, call, helper
from fastpca.kernels.compiler.span import Bytes, Float64s, Int64s, length, local
from fastpca.kernels.compiler.tasks import cancelled, claimed
from fastpca.kernels.compiler.transfer import load, store, transpose
from fastpca.kernels.compiler.vector import Vector, splat
from fastpca.kernels.linalg.integer_rounding import INTEGER_BLOCK_ROWS
from fastpca.kernels.linalg.multiply import (
    VECTOR_BYTES,
    Coming,
    Strips,
    columns_in_l2,
)
from fastpca.kernels.linalg.packing import Matrix, coming_rows
from fastpca.kernels.tiles.dot import FLOAT32

# One column of a block at its largest: an integer block's, while it is still float32.
_BLOCK_COLUMN_BYTES = INTEGER_BLOCK_ROWS * FLOAT32.word_bytes
# Columns packed at a time, so that they stay in L2 until they are narrowed to integers.
PACK_COLUMNS = columns_in_l2(_BLOCK_COLUMN_BYTES)
# The side of the square of G that one task owns, so that both of its operands stay in L2.
PATCH = columns_in_l2(2 * _BLOCK_COLUMN_BYTES)

SIDE = 8  # of the squares in which `complete` mirrors G
_SQUARE_CELLS = SIDE * SIDE
Line = Vector(float64, SIDE)

# A part's sums are `SUMS` padded rows, each with a value for every column of Z.
LINEAR = 0  # the sum
SQUARES = 1  # the sum of squares
STEPS = 2  # the widest grid step of the random rounding
ROUNDED_LINEAR = 3  # the sum of the randomly rounded values
SUMS = 4


class Layout(NamedTuple):
    """How blocks are packed and multiplied."""

    narrow: int  # the address of a routine of `integer_rounding`, or 0 for a float kind
    multiply: int  # the address of a `multiply` that transposes, or 0 for the sums alone
    height: int  # rows in a block
    depth: int  # rows in a word
    lanes: int  # columns in a strip
    strip_bytes: int  # from one packed strip to the next
    stage_bytes: int  # the same for the float32 strips on their way to `narrow`
    first_row: int  # of the matrix within a larger whole, so that no two blocks share a seed


@helper
def _pack_window(
    matrix: Matrix,
    layout: Layout,
    top: int,
    left: int,
    strips: Bytes,
    scales: Float64s,
    sums: Float64s,
    stage: Bytes,
) -> int:
    """Pack up to `PACK_COLUMNS` columns of one block, and add them to the part's `sums`.

    An integer kind is packed as float32 into `stage`, and narrowed from there. Returns whether the
    values did not fit it.
    """
    rows = min(layout.height, matrix.rows - top)
    columns = min(PACK_COLUMNS, matrix.columns - left)
    out = strips[left // layout.lanes * layout.strip_bytes :]
    if not layout.narrow:
        return call(matrix.pack, matrix, top, rows, left, columns, out, layout.strip_bytes, sums)
    unfit = call(matrix.pack, matrix, top, rows, left, columns, stage, layout.stage_bytes, sums)
    pitch = length(matrix.column_shift)
    weights = matrix.row_scale[top:]
    for strip in range((columns + layout.lanes - 1) // layout.lanes):
        column = left + strip * layout.lanes
        source = stage[strip * layout.stage_bytes :]
        target = out[strip * layout.strip_bytes :]
        seed = (layout.first_row + top) * matrix.columns + column
        totals = sums[ROUNDED_LINEAR * pitch + column :]
        unfit |= call(layout.narrow, source, rows, target, scales[column:], seed, weights, totals)
    widest_steps = sums[STEPS * pitch :]
    for column in range(left, left + columns):
        widest_steps[column] = max(widest_steps[column], scales[column])
    return unfit


@Kernel
def sum_parts(
    queue: Int64s,
    matrix: Matrix,
    layout: Layout,
    part_rows: int,
    sums: Float64s,
    grams: Float64s,
    strips: Bytes,
    scales: Float64s,
    stage: Bytes,
) -> int:
    """Add up each part's sums and its G. Returns whether the values did not fit the integer kind.

    Layout: a task is one part. It has `SUMS` padded rows of `sums`, and the upper triangle of a
    ``pitch × pitch`` matrix in `grams`. The other spans are the thread's scratch, for one block.

    Error: for a float kind, at most ``layout.height`` roundings of ``sqrt(G[i, i] * G[j, j])``. An
    integer block's products are exact. Adding a block to G rounds only in float64.
    """
    pitch = length(matrix.column_shift)
    side = matrix.columns
    packed = Strips(strips, layout.strip_bytes, VECTOR_BYTES, scales)
    for part in claimed(queue):
        part_sums = sums[SUMS * pitch * part :]
        end = min((part + 1) * part_rows, matrix.rows)
        for top in range(part * part_rows, end, layout.height):
            for left in range(0, matrix.columns, PACK_COLUMNS):
                if _pack_window(matrix, layout, top, left, strips, scales, part_sums, stage):
                    return 1
            if layout.multiply:
                rows = min(layout.height, matrix.rows - top)
                steps = (rows + layout.depth - 1) // layout.depth
                out = grams[part * pitch * pitch :]
                coming = coming_rows(matrix, top + rows, rows, 0, side)
                call(layout.multiply, packed, packed, out, pitch, side, side, steps, True, coming)
            if cancelled(queue):
                return 0
    return 0


@Kernel
def pack_blocks(
    queue: Int64s,
    matrix: Matrix,
    layout: Layout,
    top: int,
    sums: Float64s,
    strips: Bytes,
    scales: Float64s,
    stage: Bytes,
) -> int:
    """Pack consecutive blocks from row `top` on, for `multiply_patches`. Returns whether the
    values did not fit the integer kind.

    Layout: a task is `PACK_COLUMNS` columns of one block. `strips`, `scales` and `sums` are shared,
    and hold one block after another. `stage` is the thread's scratch.

    Error: that of `pack`, and of the routine that narrows.
    """
    pitch = length(matrix.column_shift)
    block_bytes = pitch // layout.lanes * layout.strip_bytes
    windows = (matrix.columns + PACK_COLUMNS - 1) // PACK_COLUMNS
    unfit = 0
    for task in claimed(queue):
        block = task // windows
        row = top + block * layout.height
        left = task % windows * PACK_COLUMNS
        out = strips[block * block_bytes :]
        block_scales = scales[block * pitch :]
        block_sums = sums[SUMS * pitch * block :]
        unfit |= _pack_window(matrix, layout, row, left, out, block_scales, block_sums, stage)
    return unfit


@helper
def _from_column(layout: Layout, strips: Bytes, scales: Float64s, column: int) -> Strips:
    """The packed columns from `column` on, which is counted through one block after another."""
    start = column // layout.lanes * layout.strip_bytes
    return Strips(strips[start:], layout.strip_bytes, VECTOR_BYTES, scales[column:])


@Kernel
def multiply_patches(
    queue: Int64s,
    layout: Layout,
    rows: int,
    pitch: int,
    strips: Bytes,
    scales: Float64s,
    grams: Float64s,
    groups: int,
    is_first: bool,
) -> int:
    """Add the products of the `rows` rows that `pack_blocks` packed to the upper triangle of G.

    Layout: the blocks are dealt in turn to `groups`, each with a ``pitch × pitch`` matrix in
    `grams`. A task is one patch of one of those. The first call clears them, and not the caller,
    since a fresh page that is read before it is written faults twice.

    Error: as for `sum_parts`.
    """
    patches = (pitch + PATCH - 1) // PATCH
    multiply = layout.multiply
    nothing = Coming(strips, 0)
    for task in claimed(queue):
        group = task % groups
        top = task // groups // patches * PATCH
        left = task // groups % patches * PATCH
        if left < top:
            continue
        is_triangle = left == top
        height = min(PATCH, pitch - top)
        width = min(PATCH, pitch - left)
        out = grams[(group * pitch + top) * pitch + left :]
        if is_first:
            for i in range(height):
                for j in range(0, width, SIDE):
                    store(splat(Line, 0), out, i * pitch + j)
        for block in range(group, (rows + layout.height - 1) // layout.height, groups):
            first = _from_column(layout, strips, scales, block * pitch + top)
            second = _from_column(layout, strips, scales, block * pitch + left)
            block_rows = min(layout.height, rows - block * layout.height)
            steps = (block_rows + layout.depth - 1) // layout.depth
            call(multiply, first, second, out, pitch, height, width, steps, is_triangle, nothing)
    return 0


@Kernel
def complete(
    queue: Int64s, gram: Float64s, pitch: int, lefts: Float64s, rights: Float64s, terms: int
) -> int:
    """Centre G by subtracting outer products from its upper triangle, in order, and mirror it.

    Layout: `gram` is ``pitch × pitch``, and a task is a band of `SIDE` rows. `lefts` and `rights`
    have a padded row for each of the `terms` outer products.

    Error: two float64 roundings a term, of the product and of the difference.
    """
    square = local(float64, _SQUARE_CELLS)
    for task in claimed(queue):
        top = task * SIDE
        for left in range(top, pitch, SIDE):
            for i in range(SIDE):
                line = load(Line, gram, (top + i) * pitch + left)
                for term in range(terms):
                    line -= load(Line, rights, term * pitch + left) * lefts[term * pitch + top + i]
                store(line, gram, (top + i) * pitch + left)
                store(line, square, i * SIDE)
            transpose(Line, square)
            for i in range(SIDE):
                if left > top:
                    store(load(Line, square, i * SIDE), gram, (left + i) * pitch + top)
                else:  # a square on the diagonal keeps its upper half
                    for j in range(i):
                        gram[(top + i) * pitch + top + j] = square[i * SIDE + j]
    return 0
