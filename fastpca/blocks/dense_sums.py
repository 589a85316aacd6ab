"""Running the Gram kernels over a NumPy block: its column sums, and its sums of products.

With few columns for the rows, each task takes a *part* of the rows and has a whole matrix of its
own. With many, such matrices would cost too much, so each task takes a square *patch* of one
matrix. If that leaves cores idle, the rows are also dealt to *groups*, each with its own matrix.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastpca.blocks.affine import Affine
from fastpca.blocks.array_types import Floats, HostArray
from fastpca.blocks.cutting import slices
from fastpca.blocks.dense import (
    PADDING,
    add_parts,
    describe,
    flops_per_nanosecond,
    most_partial_results,
    split_rows,
)
from fastpca.blocks.dense_attempts import Attempt
from fastpca.blocks.scatter import SHORT_BLOCK_ROWS
from fastpca.kernels.linalg import gram_matrix, integer_rounding
from fastpca.kernels.linalg.multiply import VECTOR_BYTES, multiply
from fastpca.kernels.linalg.packing import Matrix
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime import pool
from fastpca.runtime.buffers import NOTHING, allocate, ceil_divide, padded, round_up
from fastpca.runtime.machine import MACHINE

FLOAT_BLOCK_ROWS = 256  # summed in the tile's own type, before they are added up in float64
_DIAGONAL_BLOCK_ROWS = 2 * PADDING  # packed at a time if nothing is multiplied
_FEW_COLUMNS = math.isqrt(MACHINE.l2 // 8)  # up to here, a part's float64 matrix stays in L2
_LEAST_PART_ROWS_PER_COLUMN = 10
# Of the packed rows that all the patches share. Many cores have more cache, and need longer rounds.
_PACKED_BYTES = MACHINE.l3 * 3 // 8
_PACKED_BYTES_PER_CORE = 2 * MACHINE.l2

# Nanoseconds for one cell, which serve only to choose the number of threads.
_READ_COST = 0.3
_PACK_COST = 0.4

OuterProduct = tuple[Floats, Floats]  # its left vector and its right


class Sums(NamedTuple):
    """Uncentred sums over the rows of a shifted block."""

    by_part: Floats  # of shape (parts, `gram_matrix.SUMS`, columns)
    products: Floats  # the padded upper triangle, flat, for `complete`; empty if not asked for

    def total(self, which: int) -> Floats:
        """One of the column sums that `gram_matrix` names, over all the parts."""
        return self.by_part[:, which].sum(axis=0)


def _layout(attempt: Attempt, with_matrix: bool, first_row: int) -> gram_matrix.Layout:
    kind = attempt.kind
    narrowing = 0  # the address of a routine, or 0 for none
    if attempt.is_exact:
        narrowing = integer_rounding.narrow_exactly(kind).address
    elif attempt.is_rounded:
        narrowing = integer_rounding.narrow_randomly.address
    product = 0
    height = _DIAGONAL_BLOCK_ROWS
    if with_matrix:
        product = multiply(kind, True).address
        height = integer_rounding.INTEGER_BLOCK_ROWS if kind.is_integer else FLOAT_BLOCK_ROWS
        if attempt.has_short_blocks:
            height = SHORT_BLOCK_ROWS
    # One spare line in each strip keeps the strips out of each other's cache sets.
    strip_bytes = (height // kind.depth + 1) * VECTOR_BYTES
    stage_bytes = (height + 1) * VECTOR_BYTES
    lanes = kind.lanes(TARGET)
    return gram_matrix.Layout(
        narrowing, product, height, kind.depth, lanes, strip_bytes, stage_bytes, first_row
    )


def _stage(layout: gram_matrix.Layout, pitch: int) -> HostArray:
    """Room for the float32 strips that wait to be narrowed to integers."""
    if not layout.narrow:
        return NOTHING
    strips = min(pitch, gram_matrix.PACK_COLUMNS) // layout.lanes
    return allocate(strips * layout.stage_bytes, np.uint8)


def _sum_by_parts(matrix: Matrix, layout: gram_matrix.Layout, row_work: float) -> Sums | None:
    pitch = round_up(matrix.columns, PADDING)
    gram_cells = pitch * pitch if layout.multiply else 0
    sum_cells = gram_matrix.SUMS * pitch
    parts, part_rows = split_rows(matrix.rows, layout.height, 8 * (gram_cells + sum_cells))
    sums = allocate(parts * sum_cells, zeroed=True)
    grams = allocate(parts * gram_cells, zeroed=True)

    def worker(queue: pool.Queue) -> int:
        strips = allocate(pitch // layout.lanes * layout.strip_bytes, np.uint8)
        scales = allocate(pitch, zeroed=True)
        stage = _stage(layout, pitch)
        return gram_matrix.sum_parts(
            queue, matrix, layout, part_rows, sums, grams, strips, scales, stage
        )

    did_not_fit = pool.run(worker, parts, matrix.rows * row_work)
    if did_not_fit:
        return None
    by_part = sums.reshape(parts, gram_matrix.SUMS, pitch)[:, :, : matrix.columns]
    return Sums(by_part, add_parts(grams, parts))


def _group_count(pitch: int, blocks: int) -> int:
    """Enough for every core to have tasks, whatever `n_jobs` is, as far as memory allows."""
    across = ceil_divide(pitch, gram_matrix.PATCH)
    upper_patches = across * (across + 1) // 2
    wanted = ceil_divide(MACHINE.tasks, upper_patches)
    return max(1, min(wanted, blocks, most_partial_results(8 * pitch * pitch)))


def _sum_by_patches(matrix: Matrix, layout: gram_matrix.Layout, row_work: float) -> Sums | None:
    """In rounds: the threads pack as many rows as L3 holds, and then multiply them."""
    pitch = round_up(matrix.columns, PADDING)
    block_bytes = pitch // layout.lanes * layout.strip_bytes  # of `layout.height` packed rows
    packed_bytes = max(_PACKED_BYTES, _PACKED_BYTES_PER_CORE * MACHINE.cores)
    blocks = min(max(2, packed_bytes // block_bytes), ceil_divide(matrix.rows, layout.height))
    groups = _group_count(pitch, blocks)
    sums = allocate(blocks * gram_matrix.SUMS * pitch, zeroed=True)
    # Groups are added up whole, so their lower triangles must hold numbers too.
    products = allocate(groups * pitch * pitch, zeroed=groups > 1)
    strips = allocate(blocks * block_bytes, np.uint8)
    scales = allocate(blocks * pitch, zeroed=True)
    # Strips that hold only padding are multiplied but never packed.
    used_bytes = ceil_divide(matrix.columns, layout.lanes) * layout.strip_bytes
    strips.reshape(blocks, block_bytes)[:, used_bytes:] = 0

    def pack(top: int, queue: pool.Queue) -> int:
        stage = _stage(layout, pitch)
        return gram_matrix.pack_blocks(queue, matrix, layout, top, sums, strips, scales, stage)

    def add_products(rows: int, is_first: bool, queue: pool.Queue) -> int:
        return gram_matrix.multiply_patches(
            queue, layout, rows, pitch, strips, scales, products, groups, is_first
        )

    tasks_per_block = ceil_divide(matrix.columns, gram_matrix.PACK_COLUMNS)
    patches = groups * ceil_divide(pitch, gram_matrix.PATCH) ** 2
    for batch in slices(matrix.rows, blocks * layout.height):
        top = batch.start
        rows = batch.stop - top
        pack_tasks = ceil_divide(rows, layout.height) * tasks_per_block
        did_not_fit = pool.run(functools.partial(pack, top), pack_tasks, rows * pitch * _PACK_COST)
        if did_not_fit:
            return None
        pool.run(functools.partial(add_products, rows, top == 0), patches, rows * row_work)
    by_part = sums.reshape(blocks, gram_matrix.SUMS, pitch)[:, :, : matrix.columns]
    return Sums(by_part, add_parts(products, groups))


def _suits_parts(rows: int, columns: int) -> bool:
    """Parts prefetch their next rows as they multiply, which repays larger matrices of their own
    if every task can have one, and has many rows."""
    has_room = most_partial_results(8 * columns * columns) >= MACHINE.tasks
    is_tall = rows >= _LEAST_PART_ROWS_PER_COLUMN * MACHINE.tasks * columns
    return columns <= _FEW_COLUMNS or (has_room and is_tall)


def add_up(block: HostArray, affine: Affine, attempt: Attempt, with_matrix: bool) -> Sums | None:
    """Sum the adjusted block; or return None if its values do not fit an integer kind."""
    matrix = describe(block, affine, attempt.packed_kind, check_integers=attempt.is_exact)
    layout = _layout(attempt, with_matrix, affine.first_row)
    columns = block.shape[1]
    product_cost = columns / flops_per_nanosecond(attempt.kind) if with_matrix else 0
    row_work = columns * (_READ_COST + product_cost)
    if with_matrix and not _suits_parts(*block.shape):
        return _sum_by_patches(matrix, layout, row_work)
    return _sum_by_parts(matrix, layout, row_work)


def complete(sums: Sums, terms: list[OuterProduct]) -> Floats:
    """The symmetric matrix of products, less these outer products in order.

    It is made in the memory of `sums.products`.
    """
    columns = sums.by_part.shape[2]
    pitch = round_up(columns, PADDING)
    lefts = np.concatenate([padded(left, columns, pitch) for left, _ in terms])
    rights = np.concatenate([padded(right, columns, pitch) for _, right in terms])

    def worker(queue: pool.Queue) -> int:
        return gram_matrix.complete(queue, sums.products, pitch, lefts, rights, len(terms))

    pool.run(worker, pitch // gram_matrix.SIDE, pitch * pitch)
    return sums.products.reshape(pitch, pitch)[:columns, :columns]
