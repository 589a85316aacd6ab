"""Products of a NumPy block with a thin matrix, on the tile.

The tile reads *strips*: a few columns, one vector wide, stored line after line. The thin matrix is
packed into strips here, once. Each task packs its own rows of the block, adjusting them as it goes.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from fastpca.blocks.affine import IDENTITY, Affine
from fastpca.blocks.array_types import Floats, HostArray
from fastpca.blocks.cutting import rows_within, slices
from fastpca.blocks.dense import (
    PADDING,
    add_parts,
    describe,
    float_kind,
    flops_per_nanosecond,
    most_partial_results,
    split_rows,
)
from fastpca.blocks.dense_attempts import sampled_rows
from fastpca.blocks.scatter import Precision, add_outer
from fastpca.kernels.linalg import products
from fastpca.kernels.linalg.multiply import VECTOR_BYTES, Strips, multiply
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, Kind
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime import pool
from fastpca.runtime.buffers import (
    NOTHING,
    allocate,
    ceil_divide,
    padded,
    round_down,
    round_up,
    row_span,
)
from fastpca.runtime.machine import MACHINE

_MOST_PROJECTED_ROWS = 1024  # in one block
_MOST_BLOCKS = 16  # in one task of a projection; all but its first are prefetched
_LEAST_BLOCK_ROWS = 64  # even if they overflow L2
_COPIED_ROWS = 2 * PADDING  # in one task of `materialize`
_MOST_SCORES = MACHINE.l3 // 2 // 8  # held between the two passes of a normal product
# In float32, rows may be centred after multiplying if their mean is within so many times their
# distance from it. That costs up to 6 bits, which is safe since such products are checked.
_MOST_LATE_SHIFT = 64

# Nanoseconds for one cell, which serve only to choose the number of threads.
_READ_COST = 0.2
_WRITE_COST = 0.5


def _strips(thin: HostArray, kind: Kind) -> Strips:
    """Pack a matrix into strips, the last of which is padded with zeros."""
    lanes = kind.lanes(TARGET)
    lines, width = thin.shape
    full_strips, last_width = divmod(width, lanes)
    full_width = full_strips * lanes
    data = allocate(lines * round_up(width, lanes), kind.name)
    strips = data.reshape(-1, lines, lanes)
    strips[:full_strips] = thin[:, :full_width].reshape(lines, full_strips, lanes).swapaxes(0, 1)
    if last_width:
        strips[full_strips, :, :last_width] = thin[:, full_width:]
        strips[full_strips, :, last_width:] = 0
    return Strips(data, lines * VECTOR_BYTES, VECTOR_BYTES, NOTHING)


def _room_for_strips(height: int, columns: int, kind: Kind) -> NDArray[np.uint8]:
    # One spare line in each strip keeps the strips out of each other's cache sets.
    strip_bytes = (height + 1) * VECTOR_BYTES
    return allocate(ceil_divide(columns, kind.lanes(TARGET)) * strip_bytes, np.uint8)


def _work(block: HostArray, width: int, kind: Kind) -> float:
    """Nanoseconds for one core to multiply the block by this many columns."""
    return block.size * (2 * width / flops_per_nanosecond(kind) + _READ_COST)


def _block_height(rows: int, row_bytes: int, prefetched_bytes: int) -> int:
    """Rows whose working set fits half of L2, but few enough to leave every thread some tasks.

    The next block's rows count too, unless they would leave too few to share a read of `thin`.
    """
    room = MACHINE.l2 // 2
    with_next_block = max(_LEAST_BLOCK_ROWS, room // (row_bytes + prefetched_bytes))
    height = min(room // row_bytes, with_next_block, rows // MACHINE.tasks, _MOST_PROJECTED_ROWS)
    return max(PADDING, round_down(height, PADDING))


def _needs_no_packing(block: HostArray, affine: Affine, kind: Kind) -> bool:
    """Whether the tile can read the block where it lies."""
    return affine.is_identity and block.dtype == kind.name and row_span(block) is not None


def project(
    block: HostArray, affine: Affine, thin: HostArray, offset: Floats | None, out: HostArray
) -> bool:
    """Store ``Z @ thin + offset`` in `out`, in its precision. Return whether all is finite.

    A task is some rows of the block times one panel of `thin`'s columns.
    """
    kind = float_kind(out.dtype)
    matrix = describe(block, affine, kind)
    rows, columns = block.shape
    width = thin.shape[1]
    padded_width = round_up(width, PADDING)
    chunk = min(products.CHUNK, columns)  # the block's columns that are packed at a time
    panel = min(products.PANEL, padded_width)
    row_bytes = round_up(chunk, PADDING) * kind.word_bytes + 8 * panel  # packed values, and sums
    height = _block_height(rows, row_bytes, matrix.row_bytes)
    part_rows = height * max(1, min(_MOST_BLOCKS, rows // (height * MACHINE.tasks)))

    skips_packing = _needs_no_packing(block, affine, kind)
    kernel = products.project(kind)
    operands = (matrix, skips_packing, multiply(kind, False).address, _strips(thin, kind))
    offsets = padded(0 if offset is None else offset, width, padded_width)

    def worker(queue: pool.Queue) -> int:
        packed = _room_for_strips(height, chunk, kind)
        sums = allocate(height * panel)
        return kernel(queue, *operands, offsets, width, height, part_rows, out, packed, sums)

    tasks = ceil_divide(rows, part_rows) * ceil_divide(width, products.PANEL)
    work = _work(block, width, kind) + out.size * _WRITE_COST
    return not pool.run(worker, tasks, work)


def _late_shift(block: HostArray, affine: Affine, kind: Kind) -> Floats | None:
    """The columns' shift, if it can wait until after the products and so spare them any packing."""
    shift = affine.column_shift
    if shift is None or kind is not FLOAT32:
        return None
    if not _needs_no_packing(block, affine._replace(column_shift=None), kind):
        return None
    deviations = block[sampled_rows(block.shape)] - shift
    squared_distance = np.einsum("ij,ij->", deviations, deviations) / len(deviations)
    return shift if shift @ shift <= _MOST_LATE_SHIFT**2 * squared_distance else None


def _in_one_pass(block: HostArray, affine: Affine, thin: HostArray, kind: Kind) -> Floats:
    """``(Z @ thin).T @ Z``, padded. Rows are read once, and stay in cache for both products."""
    rows, columns = block.shape
    shift = _late_shift(block, affine, kind)
    offset: Floats | float = 0.0
    if shift is not None:
        affine = IDENTITY
        offset = -shift @ thin.astype(kind.name)
    matrix = describe(block, affine, kind)
    pitch = round_up(columns, PADDING)
    width = round_up(thin.shape[1], kind.lanes(TARGET))
    rows_in_l2 = round_down(MACHINE.l2 // (pitch * kind.word_bytes), PADDING)
    height = min(products.CHUNK, max(_LEAST_BLOCK_ROWS, rows_in_l2))
    parts, part_rows = split_rows(rows, height, 8 * width * pitch)

    results = allocate(parts * width * pitch)  # each part's is transposed
    totals = allocate(parts * width, zeroed=True)
    kernel = products.normal_product(kind)
    in_place = _needs_no_packing(block, affine, kind) and min(columns, matrix.stride) >= PADDING
    routines = multiply(kind, False).address, multiply(kind, True).address
    operands = (matrix, in_place, *routines, _strips(thin, kind))
    offsets = padded(offset, thin.shape[1], width)

    def worker(queue: pool.Queue) -> int:
        packed = _room_for_strips(height, pitch, kind)
        scores = allocate(height * width, kind.name)
        sums = allocate(height * width)
        scratch = (packed, scores, sums)
        return kernel(
            queue, *operands, offsets, width, height, part_rows, results, totals, *scratch
        )

    pool.run(worker, parts, _work(block, 2 * width, kind))
    with np.errstate(invalid="ignore", over="ignore"):  # the padding may hold anything
        product = add_parts(results, parts).reshape(width, pitch)
    if shift is not None:
        add_outer(product[:, :columns], -add_parts(totals, parts), shift)
    return product


def _in_two_passes(block: HostArray, affine: Affine, thin: HostArray, kind: Kind) -> Floats:
    """The same, with tasks that share a result: by rows at first, and then by bands of columns."""
    rows, columns = block.shape
    scores = np.empty((rows, thin.shape[1]), kind.name)
    project(block, affine, thin, None, scores)
    pitch = round_up(columns, PADDING)
    width = round_up(thin.shape[1], kind.lanes(TARGET))
    height = round_down(MACHINE.l2 // (products.BAND * kind.word_bytes), PADDING)
    bands = ceil_divide(columns, products.BAND)
    parts, part_rows = split_rows(rows, height, 8 * width * pitch, tasks_per_part=bands)

    results = allocate(parts * width * pitch, zeroed=True)
    kernel = products.back_product(kind)
    operands = (describe(block, affine, kind), multiply(kind, True).address, _strips(scores, kind))

    def worker(queue: pool.Queue) -> int:
        packed = _room_for_strips(height, products.BAND, kind)
        return kernel(queue, *operands, width, height, part_rows, results, packed)

    pool.run(worker, parts * bands, _work(block, width, kind))
    return add_parts(results, parts).reshape(width, pitch)


def normal_product(
    block: HostArray, affine: Affine, thin: HostArray, precision: Precision
) -> Floats:
    """``Z.T @ Z @ thin``."""
    kind = FLOAT64 if precision is Precision.DOUBLE else FLOAT32
    columns, width = thin.shape
    # One pass is quicker, but needs a whole result for each of its tasks.
    has_room = most_partial_results(8 * thin.size) >= MACHINE.cores
    if has_room or columns <= products.BAND:
        return _in_one_pass(block, affine, thin, kind)[:width, :columns].T
    pieces = (
        _in_two_passes(block[piece], affine.for_rows(piece.start, piece.stop), thin, kind)
        for piece in slices(len(block), rows_within(_MOST_SCORES, width))
    )
    return functools.reduce(np.add, pieces)[:width, :columns].T


def materialize(block: HostArray, affine: Affine, out: HostArray) -> None:
    """Store the adjusted block in `out`."""
    kind = float_kind(out.dtype)
    matrix = describe(block, affine, kind)
    kernel = products.copy_out(kind)

    def worker(queue: pool.Queue) -> int:
        packed = _room_for_strips(_COPIED_ROWS, products.CHUNK, kind)
        return kernel(queue, matrix, _COPIED_ROWS, out, packed)

    pool.run(worker, ceil_divide(len(block), _COPIED_ROWS), block.size)
