"""Sums and products of an adjusted `Matrix` Z with too few columns to fill a tile.

A *window* of rows is held in float64, one column after another and `height` apart, so that vectors
run down the rows. The rows' scales follow as one column more. Each thread has a window of its own.
"""

from collections.abc import Callable

import numba
import numpy as np
from numba import float64

from fastpca.kernels.compiler.conversion import convert
from fastpca.kernels.compiler.jit import Kernel, call, family, helper
from fastpca.kernels.compiler.span import Bytes, Float64s, Int64s, length, local, prefetch, view
from fastpca.kernels.compiler.tasks import cancelled, claimed
from fastpca.kernels.compiler.transfer import load, load_first, store, store_first, transpose
from fastpca.kernels.compiler.vector import Vector, fma, splat, total
from fastpca.kernels.linalg.packing import Matrix
from fastpca.kernels.tiles.dot import Kind
from fastpca.runtime.machine import MACHINE

SIDE = 8  # of the squares in which row-major data is transposed
# Rows summed at once: enough to hide an addition's latency. A window's height is whole runs.
RUN = 32
_SQUARE_CELLS = SIDE * SIDE
_PREFETCH_BYTES = 16 * MACHINE.cache_line  # how far ahead to fetch, down a contiguous column
Line = Vector(float64, SIDE)
Run = Vector(float64, RUN)


@helper
def _whole_runs(rows: int) -> int:
    return (rows + RUN - 1) // RUN * RUN


@helper
def _read_row_scales(matrix: Matrix, top: int, rows: int, scales: Float64s) -> None:
    """Store the rows' scales, or ones if there are none, and then zeros up to a whole run."""
    is_weighted = length(matrix.row_scale) > 0
    for i in range(0, rows, SIDE):
        given = load_first(Line, matrix.row_scale, top + i, (rows - i) * is_weighted)
        store(given if is_weighted else splat(Line, 1), scales, i)
    for i in range(rows, _whole_runs(rows)):
        scales[i] = 0.0


@family
def read_window(dtype: np.dtype, column_major: bool) -> Callable[..., int]:
    cell = numba.from_dtype(dtype)
    prefetch_cells = _PREFETCH_BYTES // dtype.itemsize
    Raw = Vector(cell, SIDE)

    @helper
    def transpose_rows(matrix: Matrix, top: int, rows: int, out: Float64s, height: int) -> None:
        """Copy row-major data into the window's columns, as yet unadjusted.

        Lanes past a row's end land in the spare columns. The last row is repeated up to a whole
        run, where a row scale of zero will cancel it.
        """
        data = view(matrix.data, cell)
        square = local(float64, _SQUARE_CELLS)
        for left in range(0, matrix.columns, SIDE):
            for i in range(0, _whole_runs(rows), SIDE):
                for line in range(SIDE):
                    row = top + min(i + line, rows - 1)
                    at = row * matrix.stride + left
                    prefetch(data, at + height * matrix.stride)
                    raw = load_first(Raw, data, at, length(data) - at)
                    store(convert(Line, raw), square, line * SIDE)
                transpose(Line, square)
                for j in range(SIDE):
                    store(load(Line, square, j * SIDE), out, (left + j) * height + i)

    @helper
    def adjust_column(
        matrix: Matrix, top: int, rows: int, j: int, column: Float64s, row_scales: Float64s
    ) -> None:
        """Shift and scale column j. Column-major data is read here, straight from the matrix."""
        data = view(matrix.data, cell)
        is_weighted = length(matrix.row_scale) > 0
        shift = matrix.column_shift[j]
        scale = matrix.column_scale[j]
        for i in range(0, _whole_runs(rows), SIDE):
            if column_major:
                at = j * matrix.stride + top + i
                prefetch(data, at + prefetch_cells)
                value = convert(Line, load_first(Raw, data, at, rows - i))
            else:
                value = load(Line, column, i)
            if is_weighted:
                value -= load_first(Line, matrix.row_shift, top + i, rows - i)
            store((value - shift) * scale * load(Line, row_scales, i), column, i)

    def read_window(matrix: Matrix, top: int, rows: int, out: Float64s, height: int) -> int:
        """Read `rows` rows of Z into the window `out`.

        Layout: each column is padded with zeros to a whole run. `out` has room for `SIDE` columns
        more than the matrix has.

        Error: each shift or scale costs a value one float64 rounding.
        """
        if not column_major:
            transpose_rows(matrix, top, rows, out, height)
        row_scales = out[matrix.columns * height :]
        _read_row_scales(matrix, top, rows, row_scales)
        for j in range(matrix.columns):
            adjust_column(matrix, top, rows, j, out[j * height :], row_scales)
        return 0

    return read_window


@Kernel
def sum_windows(
    queue: Int64s,
    matrix: Matrix,
    height: int,
    part_rows: int,
    multiplied: bool,
    results: Float64s,
    window: Float64s,
) -> int:
    """Add ``Z.T @ [Z, row scales]`` to each part's result.

    Layout: a task is one part, and its result is ``columns × (columns + 1)``, row-major. Unless
    `multiplied`, only the diagonal and the last column are computed.

    Error: at most `height` float64 roundings of the sum of the terms' magnitudes, and one more for
    each window.
    """
    columns = matrix.columns
    pitch = columns + 1
    for part in claimed(queue):
        result = results[part * columns * pitch :]
        end = min((part + 1) * part_rows, matrix.rows)
        for top in range(part * part_rows, end, height):
            rows = min(height, matrix.rows - top)
            call(matrix.pack, matrix, top, rows, window, height)
            for i in range(columns):
                step = 1 if multiplied else columns - i  # from the diagonal to the last column
                for j in range(i, pitch, step):
                    left = window[i * height :]
                    right = window[j * height :]
                    sums = splat(Run, 0)
                    for at in range(0, rows, RUN):
                        sums = fma(load(Run, left, at), load(Run, right, at), sums)
                    result[i * pitch + j] += total(sums)
                    if j < columns:
                        result[j * pitch + i] = result[i * pitch + j]
            if cancelled(queue):
                return 0
    return 0


@family
def project_windows(kind: Kind) -> Callable[..., int]:
    cell = getattr(numba, kind.name)
    Result = Vector(cell, RUN)

    def project_windows(
        queue: Int64s,
        matrix: Matrix,
        height: int,
        part_rows: int,
        thin: Float64s,
        out: Bytes,
        window: Float64s,
    ) -> int:
        """Store ``Z @ V + offset``. Returns whether a result is not finite.

        Layout: `thin` has V's rows and then the offset, and `out` is row-major. Neither is padded.
        A task is one part.

        Error: a float64 rounding of ``|Z| @ |V| + |offset|`` for each column of Z, and one rounding
        to the result's type.
        """
        columns = matrix.columns
        width = length(thin) // (columns + 1)
        results = view(out, cell)
        scores = local(cell, RUN)
        nan_check = splat(Result, 0)  # stays zero while every result is finite
        for part in claimed(queue):
            end = min((part + 1) * part_rows, matrix.rows)
            for top in range(part * part_rows, end, height):
                rows = min(height, matrix.rows - top)
                call(matrix.pack, matrix, top, rows, window, height)
                for at in range(0, rows, RUN):
                    for component in range(width):
                        sums = splat(Run, thin[columns * width + component])
                        for j in range(columns):
                            values = load(Run, window, j * height + at)
                            sums = fma(values, thin[j * width + component], sums)
                        result = convert(Result, sums)
                        nan_check += result - result
                        if width == 1:  # the results are then contiguous
                            store_first(result, results, top + at, rows - at)
                            continue
                        store(result, scores, 0)
                        for i in range(min(RUN, rows - at)):
                            results[(top + at + i) * width + component] = scores[i]
        return int(total(nan_check) != 0)

    return project_windows
