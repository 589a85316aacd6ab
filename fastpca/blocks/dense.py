"""What every kernel call on a NumPy block needs: a description of it, and a division into tasks."""

import numpy as np

from fastpca.blocks.affine import Affine
from fastpca.blocks.array_types import Floats, HostArray
from fastpca.kernels.linalg import few_columns, merging
from fastpca.kernels.linalg.packing import Matrix, pack
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, INT8, Kind
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime import pool
from fastpca.runtime.buffers import (
    NOTHING,
    allocate,
    ceil_divide,
    padded,
    readable,
    round_up,
    row_span,
)
from fastpca.runtime.machine import MACHINE, is_small_job

PADDING = 16  # a whole number of vectors of any kind
_PARTIAL_RESULT_BYTES = 40 << 20  # the memory that all the parts of one sum may take together
_LEAST_PART_ROWS = 256
_MOST_ADDED_TOTALS = MACHINE.l1 // 2 // 8  # in one task of a merge: half of L1
_ADDITION_COST = 0.5  # nanoseconds, which serve only to choose the number of threads


def uses_blas() -> bool:
    """Whether the machine table sends float products to BLAS, and not to the tile."""
    return TARGET.name in MACHINE.blas_targets


def flops_per_nanosecond(kind: Kind) -> float:
    """One core's rate, near enough to choose between routes and to size the thread count."""
    if uses_blas():
        if kind is FLOAT64:
            return MACHINE.blas_flops_per_nanosecond
        # With no dot product for them, bytes are multiplied exactly in float32.
        if kind is FLOAT32 or (kind is INT8 and not TARGET.has_byte_dot):
            return 2 * MACHINE.blas_flops_per_nanosecond
    return tile_flops_per_nanosecond(kind)


def tile_flops_per_nanosecond(kind: Kind) -> float:
    """One core's rate on our own tile."""
    dot = kind.depth if kind.has_dot(TARGET) else 1
    return MACHINE.flops_per_lane * kind.lanes(TARGET) * dot


def float_kind(dtype: np.dtype) -> Kind:
    """The kind in which a result of this type is computed."""
    return FLOAT32 if dtype == np.float32 else FLOAT64


def _padded_or(values: Floats | None, default: float, count: int, size: int) -> Floats:
    return padded(default if values is None else values, count, size)


def describe(
    block: HostArray, affine: Affine, kind: Kind | None, *, check_integers: bool = False
) -> Matrix:
    """Describe the adjusted block to the kernels, which apply `affine` as they read it.

    They pack it into strips of the float `kind` or, if that is None, into the windows of
    `few_columns`. The block is copied only if they cannot load its type, or if neither its rows
    nor its columns are contiguous.
    """
    if kind is None or block.dtype != np.float16:  # which only `pack` loads
        block = readable(block)
    rows, columns = block.shape
    span = row_span(block)
    is_column_major = span is None
    if is_column_major:
        span = row_span(block.T)
    if span is None:
        return describe(np.ascontiguousarray(block), affine, kind, check_integers=check_integers)
    data, stride = span

    if kind is None:
        is_one_contiguous_column = columns == 1 and stride == 1
        reader = few_columns.read_window(block.dtype, is_column_major or is_one_contiguous_column)
    else:
        reader = pack(block.dtype, kind, is_column_major)

    pitch = round_up(columns, PADDING)
    has_close_rows = not is_column_major and stride < 2 * columns
    return Matrix(
        data,
        rows,
        columns,
        stride,
        stride * block.itemsize if has_close_rows else 0,
        _padded_or(affine.column_shift, 0, columns, pitch),
        _padded_or(affine.column_scale, 1, columns, pitch),
        _padded_or(affine.row_shift, 0, rows, rows) if affine.touches_rows else NOTHING,
        _padded_or(affine.row_scale, 1, rows, rows) if affine.touches_rows else NOTHING,
        reader.address,
        check_integers,
    )


def most_partial_results(result_bytes: int) -> int:
    """How many results of this size the parts of one sum may hold together."""
    return _PARTIAL_RESULT_BYTES // result_bytes


def split_rows(
    rows: int, height: int, result_bytes: int, tasks_per_part: int = 1
) -> tuple[int, int]:
    """Divide a sum over rows into parts. Return their number, and the rows in each.

    A part has a multiple of `height` rows, and a result of its own that takes `result_bytes`.
    There are enough parts for the whole machine, whatever `n_jobs` is, so that the order of the
    additions, and with it the result's bits, does not depend on the number of threads.
    """
    most_parts = min(
        ceil_divide(MACHINE.tasks, tasks_per_part),
        max(2, most_partial_results(result_bytes)),
        max(2, rows // _LEAST_PART_ROWS),
    )
    power_of_two = 1 << (most_parts.bit_length() - 1)
    part_rows = round_up(ceil_divide(rows, power_of_two), height)
    return ceil_divide(rows, part_rows), part_rows


def add_parts(results: Floats, parts: int) -> Floats:
    """The sum, in order, of the equally long results that lie one after another in a flat array."""
    size = len(results) // parts
    if parts == 1:
        return results
    if is_small_job(len(results)):
        return np.asarray(results.reshape(parts, size).sum(axis=0))
    total = allocate(size)
    run = min(_MOST_ADDED_TOTALS, round_up(ceil_divide(size, MACHINE.tasks), PADDING))

    def worker(queue: pool.Queue) -> int:
        return merging.add_parts(queue, results, parts, run, total)

    pool.run(worker, ceil_divide(size, run), len(results) * _ADDITION_COST)
    return total
