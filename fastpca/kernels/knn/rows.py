"""Reading chosen rows of the user's matrix as float64: all that the search knows of its type."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba import int32, uint8

from fastpca.kernels.compiler.conversion import convert, from_half
from fastpca.kernels.compiler.jit import call, family, helper
from fastpca.kernels.compiler.span import Bytes, Float64s, Int32s, Int64s, local, prefetch, view
from fastpca.kernels.compiler.tasks import claimed
from fastpca.kernels.compiler.transfer import load, load_first, store, store_first
from fastpca.kernels.compiler.vector import Vector, at_least
from fastpca.kernels.knn.exact_distance import LANES, Line
from fastpca.runtime.machine import MACHINE

BATCH = 32  # the most rows that are read at a time
COPY_ROWS = 8 * BATCH  # in one task of `copy_rows`
_ALL_LANES = (1 << LANES) - 1
_CACHE_LINE = MACHINE.cache_line
_MOST_PREFETCHED_BYTES = 4096  # of a row; the hardware follows on by itself in a longer one
_COLUMN_PREFETCH_BYTES = 4 * _CACHE_LINE  # how far ahead a column is prefetched


class Rows(NamedTuple):
    """A matrix whose rows are `stride` bytes apart, read into rows of `pitch` values. The rows
    are contiguous, unless `column_stride` says how many cells apart the columns are."""

    data: Bytes
    stride: int
    column_stride: int
    row_bytes: int
    columns: int
    pitch: int  # the columns and any that the metric adds, rounded up to whole vectors
    batch: int  # rows that fit L1 together: a power of two from 4 to BATCH
    order: Int64s  # see `exact_distance.summation_order`
    gather: int  # the address of its member of the `gather` family
    prepare: int  # the address of the metric's member of the `prepare` family, or 0 for none


@helper
def fetch(rows: Rows, index: int) -> None:
    """Start to bring a row into cache."""
    start = index * rows.stride
    size = min(rows.row_bytes, _MOST_PREFETCHED_BYTES)
    for offset in range(0, size, _CACHE_LINE):
        prefetch(rows.data, start + offset)
    prefetch(rows.data, start + size - 1)


@family
def gather(dtype: np.dtype, column_major: bool) -> Callable[..., int]:
    is_half = dtype == np.float16
    cell = numba.uint16 if is_half else numba.from_dtype(dtype)  # Numba has no float16
    is_float = dtype.kind == "f"
    cells_ahead = _COLUMN_PREFETCH_BYTES // dtype.itemsize
    # Column-major rows are first copied to `out` cell by cell, and then checked there.
    Raw = Line if column_major else Vector(cell, LANES)
    widen = from_half if is_half else convert

    def gather(rows: Rows, indices: Int32s, count: int, out: Float64s) -> int:
        """Copy rows to `out`, padded with zeros, and prepare them. Returns whether a value is not
        finite, or is refused by the metric."""
        finite = _ALL_LANES  # a lane's bit is cleared by x - x being NaN
        whole = rows.columns - rows.columns % LANES
        if column_major:
            for j in range(rows.columns):
                column = view(rows.data, cell)[j * rows.column_stride :]
                prefetch(column, indices[0] + cells_ahead)
                for i in range(count):
                    out[i * rows.pitch + j] = column[indices[i]]
        for i in range(count):
            row = out[i * rows.pitch :]
            source = view(row, uint8) if column_major else rows.data[indices[i] * rows.stride :]
            for at in range(0, whole, LANES):
                value = widen(Line, load(Raw, source, at))
                finite &= at_least(value - value, 0.0) if is_float else _ALL_LANES
                store(value, row, at)
            if whole < rows.pitch:
                value = widen(Line, load_first(Raw, source, whole, rows.columns - whole))
                finite &= at_least(value - value, 0.0)
                store(value, row, whole)
        if finite != _ALL_LANES:
            return 1
        if rows.prepare:
            return call(rows.prepare, out, count, rows.columns, rows.pitch, rows.order)
        return 0

    return gather


@family
def copy_rows(dtype: np.dtype) -> Callable[..., int]:
    Raw = Vector(numba.from_dtype(dtype), LANES)
    cell_bytes = dtype.itemsize

    def copy_rows(queue: Int64s, rows: Rows, count: int, out: Bytes, batch: Float64s) -> int:
        """Copy a matrix of floats to `out`, row after row and exactly. Returns whether a value is
        not finite."""
        indices = local(int32, BATCH)
        for task in claimed(queue):
            for top in range(task * COPY_ROWS, min((task + 1) * COPY_ROWS, count), rows.batch):
                size = min(rows.batch, count - top)
                for i in range(size):
                    indices[i] = top + i
                if call(rows.gather, rows, indices, size, batch):
                    return 1
                for i in range(size):
                    target = out[(top + i) * rows.columns * cell_bytes :]
                    for at in range(0, rows.columns, LANES):
                        values = convert(Raw, load(Line, batch, i * rows.pitch + at))
                        store_first(values, target, at, rows.columns - at)
        return 0

    return copy_rows
