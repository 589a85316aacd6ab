"""Reading the user's matrix into strips: conversion, centring, scaling and sums in one pass.

The work goes by *squares*, of as many rows and columns as a vector has lanes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba import float32, float64

from fastpca.kernels.compiler.conversion import convert, from_half
from fastpca.kernels.compiler.jit import family, helper
from fastpca.kernels.compiler.span import Bytes, Float64s, length, local, prefetch, view
from fastpca.kernels.compiler.transfer import load, load_first, store, transpose
from fastpca.kernels.compiler.vector import (
    Vector,
    VectorValue,
    absolute,
    fma,
    largest,
    maximum,
    nearest,
    splat,
)
from fastpca.kernels.linalg.multiply import VECTOR_BYTES, Coming
from fastpca.kernels.tiles.dot import FLOAT32, Kind
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.machine import MACHINE

_PREFETCH_BYTES = 6 * MACHINE.cache_line  # how far ahead to fetch, down a contiguous column


class Matrix(NamedTuple):
    """The adjusted matrix ``Z = (data - column_shift - row_shift) * column_scale * row_scale``.

    Rows, or else columns, are contiguous and `stride` elements apart. The column arrays are
    padded with zeros to whole vectors, so their length is the pitch of every array that has a
    value for each column. The row arrays are both empty or both given.
    """

    data: Bytes
    rows: int
    columns: int
    stride: int
    row_bytes: int  # from one row to the next; 0 unless they lie close enough to prefetch as one
    column_shift: Float64s
    column_scale: Float64s
    row_shift: Float64s
    row_scale: Float64s
    pack: int  # the address of the member of `pack`, or of `few_columns.read_window`, that reads it
    check_integers: bool  # whether `pack` should look for values that are not whole numbers


@helper
def coming_rows(matrix: Matrix, top: int, rows: int, left: int, columns: int) -> Coming:
    """A share of the rows from `top` on, in proportion to these columns of the present rows."""
    size = min(rows, matrix.rows - top) * matrix.row_bytes
    start = top * matrix.row_bytes + size * left // matrix.columns
    return Coming(matrix.data[start:], size * columns // matrix.columns)


@family
def pack(dtype: np.dtype, kind: Kind, column_major: bool) -> Callable[..., int]:
    lanes = kind.lanes(TARGET)
    square_cells = lanes * lanes
    prefetch_cells = _PREFETCH_BYTES // dtype.itemsize
    is_float = dtype.kind == "f"
    # The arithmetic is float32 only where that type holds every input exactly.
    in_float32 = kind == FLOAT32 and np.can_cast(dtype, np.float32)
    is_half = dtype == np.float16
    cell = numba.uint16 if is_half else numba.from_dtype(dtype)  # Numba has no float16
    widen = from_half if is_half else convert
    real = float32 if in_float32 else float64
    Raw = Vector(cell, lanes)  # as the user stores it
    Real = Vector(real, lanes)  # for the arithmetic
    Packed = Vector(getattr(numba, kind.name), lanes)  # in the strips
    Wide = Vector(float64, lanes)

    @helper
    def transpose_square(
        matrix: Matrix, row: int, column: int, height: int, width: int, square: Bytes
    ) -> None:
        """Copy a square of column-major data into `square`, row-major and padded with zeros."""
        data = view(matrix.data, cell)
        for j in range(min(lanes, width)):
            at = (column + j) * matrix.stride + row
            prefetch(data, at + prefetch_cells)
            store(load_first(Raw, data, at, height), square, j * lanes)
        for j in range(width, lanes):
            store(splat(Raw, 0), square, j * lanes)
        transpose(Raw, square)

    @helper
    def pack_square(
        matrix: Matrix,
        row: int,
        column: int,
        height: int,
        width: int,
        is_weighted: bool,
        check_integers: bool,
        spans: tuple[Bytes, Bytes, Float64s],
        fraction: VectorValue,
    ) -> VectorValue:
        """Adjust one square, store it in `out` and add it to `sums`.

        Returns `fraction`, the largest distance yet from a whole number, brought up to date.
        """
        transposed, out, sums = spans
        data = view(matrix.data, cell)
        exact_shift = load(Wide, matrix.column_shift, column)
        shift = convert(Real, exact_shift)
        shift_remainder = convert(Real, exact_shift - convert(Wide, shift))
        scale = convert(Real, load(Wide, matrix.column_scale, column))
        linear = splat(Real, 0)
        squares = splat(Real, 0)
        for i in range(height):
            if column_major:
                value = widen(Real, load(Raw, transposed, i * lanes))
            else:
                at = (row + i) * matrix.stride + column
                prefetch(data, at + lanes * matrix.stride)
                value = widen(Real, load_first(Raw, data, at, width))
            if check_integers:
                fraction = maximum(absolute(value - nearest(value)), fraction)
            if is_weighted:  # first, since a large offset is in the row shift if there is one
                row_shift = matrix.row_shift[row + i]
                value -= row_shift
                if in_float32:
                    value -= row_shift - real(row_shift)
            value -= shift
            if in_float32:
                value -= shift_remainder
            value *= scale
            if is_weighted:
                row_scale = matrix.row_scale[row + i]
                value *= row_scale
                linear = fma(value, row_scale, linear)
            else:
                linear += value
            squares = fma(value, value, squares)
            store(convert(Packed, value), out, i * lanes)
        for i in range(height, lanes):
            store(splat(Packed, 0), out, i * lanes)
        if length(sums):
            store(load(Wide, sums, column) + convert(Wide, linear), sums, column)
            at = length(matrix.column_shift) + column
            store(load(Wide, sums, at) + convert(Wide, squares), sums, at)
        return fraction

    def pack(
        matrix: Matrix,
        top: int,
        rows: int,
        left: int,
        columns: int,
        out: Bytes,
        strip_bytes: int,
        sums: Float64s,
    ) -> int:
        """Pack a window of Z. Returns whether `check_integers` found a value that is not whole.

        Layout: `out` receives strips `strip_bytes` apart, padded with zeros to whole squares.
        Unless `sums` is empty, its first row has each column's sum added to it (weighted once more
        by `row_scale`), and its second row each column's sum of squares.

        Error: in float32, each shift or scale costs a value two float32 roundings. A scale is
        rounded, and so is the product. A shift is subtracted in two parts, its float32 value and
        the remainder, so that a large offset costs no accuracy. The row shift's roundings are of
        the value before the column shift is subtracted. In float64, each costs one float64
        rounding, and a float32 strip one float32 rounding more.
        """
        transposed = local(cell, square_cells)
        fraction = splat(Real, 0)
        is_weighted = length(matrix.row_scale) > 0
        checks = is_float and matrix.check_integers
        squares_down = (rows + lanes - 1) // lanes
        squares_across = (columns + lanes - 1) // lanes
        # The inner loop runs along the direction in which the data is contiguous.
        for outer in range(squares_across if column_major else squares_down):
            for inner in range(squares_down if column_major else squares_across):
                strip = outer if column_major else inner
                line = (inner if column_major else outer) * lanes
                row = top + line
                column = left + strip * lanes
                height = min(lanes, rows - line)
                width = columns - strip * lanes  # may be more than a vector has lanes
                if column_major:
                    transpose_square(matrix, row, column, height, width, transposed)
                target = out[strip * strip_bytes + line * VECTOR_BYTES :]
                spans = (transposed, target, sums)
                if height == lanes and width >= lanes and not (is_weighted or checks):
                    # With these constants, the usual square compiles to a loop with no branches.
                    pack_square(matrix, row, column, lanes, lanes, False, False, spans, fraction)
                else:
                    fraction = pack_square(
                        matrix, row, column, height, width, is_weighted, checks, spans, fraction
                    )
        return int(largest(fraction) > 0)

    return pack
