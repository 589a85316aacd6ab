"""Products of an adjusted `Matrix` Z with a thin matrix V that is already packed.

Each kernel packs a few rows of Z at a time into `strips`, which is scratch memory of its own
thread. Strips there are ``height + 1`` lines apart: the spare line keeps them out of each other's
cache sets. Every error bound here comes on top of `pack`'s.
"""

from collections.abc import Callable

import numba
from numba import float64

from fastpca.kernels.compiler.conversion import convert
from fastpca.kernels.compiler.jit import call, family, helper
from fastpca.kernels.compiler.span import Bytes, Float64s, Int64s, length
from fastpca.kernels.compiler.tasks import cancelled, claimed
from fastpca.kernels.compiler.transfer import load, store, store_first
from fastpca.kernels.compiler.vector import Vector, VectorValue, splat, total
from fastpca.kernels.linalg.multiply import (
    FLOAT64_BYTES,
    TILE_ROWS,
    VECTOR_BYTES,
    Coming,
    Strips,
    columns_in_l2,
)
from fastpca.kernels.linalg.packing import Matrix, coming_rows
from fastpca.kernels.tiles.dot import Kind
from fastpca.kernels.tiles.instruction_sets import TARGET

# Sums move to float64 after this many terms. It sets the error bounds, so it is the same on every
# machine.
CHUNK = 256
# Columns of V in one task, so that a chunk of their rows stays in L2.
PANEL = columns_in_l2(CHUNK * FLOAT64_BYTES)
# Columns of Z in one task of `back_product`: whole chunks, and whole tiles.
BAND = 3 * CHUNK


def _packed_vector(kind: Kind) -> Vector:
    return Vector(getattr(numba, kind.name), kind.lanes(TARGET))


@helper
def _pack_chunk(matrix: Matrix, top: int, rows: int, left: int, out: Strips) -> None:
    """Pack up to `CHUNK` columns from `left` on, without taking their sums."""
    columns = min(CHUNK, matrix.columns - left)
    no_sums = matrix.column_shift[length(matrix.column_shift) :]
    call(matrix.pack, matrix, top, rows, left, columns, out.data, out.strip, no_sums)


@helper
def _from_byte(strips: Strips, start: int) -> Strips:
    """The part of a packed float matrix that begins `start` bytes in."""
    return Strips(strips.data[start:], strips.strip, strips.line, strips.scales)


@family
def project(kind: Kind) -> Callable[..., int]:
    lanes = kind.lanes(TARGET)
    word_bytes = kind.word_bytes
    Packed = _packed_vector(kind)
    Wide = Vector(float64, lanes)

    @helper
    def start_sums(offset: Float64s, rows: int, sums: Float64s, pitch: int) -> None:
        """Copy the offset into every row that a tile will add to."""
        for i in range((rows + TILE_ROWS - 1) // TILE_ROWS * TILE_ROWS):
            for j in range(0, pitch, lanes):
                store(load(Wide, offset, j), sums, i * pitch + j)

    @helper
    def store_results(
        sums: Float64s, pitch: int, rows: int, columns: int, out: Bytes, width: int
    ) -> VectorValue:
        """Round the sums into `out`. Returns zeros, with a NaN if a result is not finite."""
        nan_check = splat(Packed, 0)
        for i in range(rows):
            for j in range(0, columns, lanes):
                result = convert(Packed, load(Wide, sums, i * pitch + j))
                nan_check += result - result
                store_first(result, out, i * width + j, columns - j)
        return nan_check

    def project(
        queue: Int64s,
        matrix: Matrix,
        in_place: bool,
        multiply: int,
        thin: Strips,
        offset: Float64s,
        width: int,
        height: int,
        part_rows: int,
        out: Bytes,
        strips: Bytes,
        sums: Float64s,
    ) -> int:
        """Store ``Z @ V + offset``. Returns whether a result is not finite.

        Layout: `thin` is V, with `width` columns, and `out` is row-major. A task is `part_rows`
        rows of one panel, which it adds up in the scratch `sums`, `height` rows at a time.
        `in_place` says that the data is already Z, row-major and of this kind, so that whole tiles
        of rows need no packing.

        Error: at most `CHUNK` roundings of ``|Z| @ |V|``, however long the rows, and one of the
        result as it is stored. Each row's result is independent of the other rows.
        """
        panels = (width + PANEL - 1) // PANEL
        no_scales = offset[length(offset) :]
        scratch = Strips(strips, (height + 1) * VECTOR_BYTES, VECTOR_BYTES, no_scales)
        unpacked = Strips(matrix.data, VECTOR_BYTES, matrix.stride * word_bytes, no_scales)
        nan_check = splat(Packed, 0)
        for task in claimed(queue):
            first_row = task // panels * part_rows
            end = min(first_row + part_rows, matrix.rows)
            first_column = task % panels * PANEL
            columns = min(PANEL, width - first_column)
            pitch = (columns + lanes - 1) // lanes * lanes
            for top in range(first_row, end, height):
                rows = min(height, end - top)
                next_rows = min(height, end - top - rows)
                start_sums(offset[first_column:], rows, sums, pitch)
                for left in range(0, matrix.columns, CHUNK):
                    if in_place and rows % TILE_ROWS == 0:
                        block = _from_byte(unpacked, top * unpacked.line + left * word_bytes)
                    else:
                        _pack_chunk(matrix, top, rows, left, scratch)
                        block = scratch
                    chunk = _from_byte(thin, first_column // lanes * thin.strip + left * thin.line)
                    steps = min(CHUNK, matrix.columns - left)
                    coming = coming_rows(matrix, top + rows, next_rows, left, steps)
                    call(multiply, block, chunk, sums, pitch, rows, columns, steps, False, coming)
                corner = out[(top * width + first_column) * word_bytes :]
                nan_check += store_results(sums, pitch, rows, columns, corner, width)
        return int(total(nan_check) != 0)

    return project


@family
def normal_product(kind: Kind) -> Callable[..., int]:
    lanes = kind.lanes(TARGET)
    word_bytes = kind.word_bytes
    Packed = _packed_vector(kind)
    Wide = Vector(float64, lanes)

    @helper
    def pack_and_project(
        matrix: Matrix,
        multiply: int,
        thin: Strips,
        width: int,
        top: int,
        rows: int,
        block: Strips,
        is_packed: bool,
        sums: Float64s,
    ) -> None:
        """Add ``block @ V`` to `sums` chunk by chunk. Unless it `is_packed`, pack Z into it."""
        nothing = Coming(thin.data, 0)
        for left in range(0, matrix.columns, CHUNK):
            window = _from_byte(block, left // lanes * block.strip)
            if not is_packed:
                _pack_chunk(matrix, top, rows, left, window)
            chunk = _from_byte(thin, left * thin.line)
            steps = min(CHUNK, matrix.columns - left)
            call(multiply, window, chunk, sums, width, rows, width, steps, False, nothing)

    @helper
    def round_scores(sums: Float64s, rows: int, width: int, out: Bytes, totals: Float64s) -> None:
        """Store the sums in the packed type, and add them to `totals` as they are stored."""
        for j in range(0, width, lanes):
            column_totals = load(Wide, totals, j)
            for i in range(rows):
                rounded = convert(Packed, load(Wide, sums, i * width + j))
                store(rounded, out, i * width + j)
                column_totals += convert(Wide, rounded)
            store(column_totals, totals, j)

    @helper
    def project_back(
        matrix: Matrix,
        multiply: int,
        scores: Strips,
        width: int,
        top: int,
        rows: int,
        block: Strips,
        out: Float64s,
    ) -> None:
        """Add ``scores.T @ block`` to `out`, panel by panel, and prefetch the next block."""
        pitch = length(matrix.column_shift)
        for left in range(0, matrix.columns, PANEL):
            panel = _from_byte(block, left // lanes * block.strip)
            columns = min(PANEL, matrix.columns - left)
            coming = coming_rows(matrix, top + rows, rows, left, columns)
            call(multiply, scores, panel, out[left:], pitch, width, columns, rows, False, coming)

    def normal_product(
        queue: Int64s,
        matrix: Matrix,
        in_place: bool,
        multiply: int,
        multiply_back: int,
        thin: Strips,
        offset: Float64s,
        width: int,
        height: int,
        part_rows: int,
        results: Float64s,
        totals: Float64s,
        strips: Bytes,
        scores: Bytes,
        sums: Float64s,
    ) -> int:
        """With ``S = Z @ V + offset``, store each part's ``S.T @ Z``, reading Z only once.

        Layout: `thin` is V, and its `width` is a whole number of strips. A task is one part, taken
        in blocks of `height` rows, and its result is `width` padded rows of `results`. The sums of
        S's columns are added to its row of `totals`. The scratch `sums` holds a block of S in
        float64, and `scores` the same in the packed type.
        `multiply_back` transposes and `multiply` does not. `in_place` is as in `project`, and
        needs a whole strip of columns. It fills the results' padding from what follows each row.

        Error: at most ``CHUNK + 1 + height`` roundings of ``(|Z| @ |V| + |offset|).T @ |Z|``.
        """
        pitch = length(matrix.column_shift)
        no_scales = sums[length(sums) :]
        scratch = Strips(strips, (height + 1) * VECTOR_BYTES, VECTOR_BYTES, no_scales)
        unpacked = Strips(matrix.data, VECTOR_BYTES, matrix.stride * word_bytes, no_scales)
        projected = Strips(scores, VECTOR_BYTES, width // lanes * VECTOR_BYTES, no_scales)
        for part in claimed(queue):
            out = results[part * width * pitch :]
            for at in range(0, width * pitch, lanes):
                store(splat(Wide, 0), out, at)
            end = min((part + 1) * part_rows, matrix.rows)
            for top in range(part * part_rows, end, height):
                rows = min(height, matrix.rows - top)
                for j in range(0, width, lanes):
                    for i in range(height):
                        store(load(Wide, offset, j), sums, i * width + j)
                # The last block is packed, since its last strip could reach past the data's end.
                is_packed = in_place and top + rows < matrix.rows
                block = _from_byte(unpacked, top * unpacked.line) if is_packed else scratch
                pack_and_project(matrix, multiply, thin, width, top, rows, block, is_packed, sums)
                round_scores(sums, rows, width, scores, totals[part * width :])
                project_back(matrix, multiply_back, projected, width, top, rows, block, out)
                if cancelled(queue):
                    return 0
        return 0

    return normal_product


@family
def back_product(kind: Kind) -> Callable[..., int]:
    lanes = kind.lanes(TARGET)

    def back_product(
        queue: Int64s,
        matrix: Matrix,
        multiply: int,
        scores: Strips,
        width: int,
        height: int,
        part_rows: int,
        results: Float64s,
        strips: Bytes,
    ) -> int:
        """Add ``S.T @ Z`` to each part's result.

        Layout: `scores` is S, with a row for each of Z's, and its `width` is a whole number of
        strips. A task is `BAND` columns of one part, taken in blocks of `height` rows. A part's
        result is `width` padded rows of `results`.

        Error: at most `height` roundings of ``|S|.T @ |Z|``.
        """
        pitch = length(matrix.column_shift)
        bands = (matrix.columns + BAND - 1) // BAND
        no_scales = results[length(results) :]
        block = Strips(strips, (height + 1) * VECTOR_BYTES, VECTOR_BYTES, no_scales)
        nothing = Coming(strips, 0)
        for task in claimed(queue):
            part = task // bands
            left = task % bands * BAND
            columns = min(BAND, matrix.columns - left)
            out = results[part * width * pitch + left :]
            end = min((part + 1) * part_rows, matrix.rows)
            for top in range(part * part_rows, end, height):
                rows = min(height, end - top)
                for start in range(0, columns, CHUNK):
                    window = _from_byte(block, start // lanes * block.strip)
                    _pack_chunk(matrix, top, rows, left + start, window)
                own_scores = _from_byte(scores, top * scores.line)
                call(multiply, own_scores, block, out, pitch, width, columns, rows, False, nothing)
                if cancelled(queue):
                    return 0
        return 0

    return back_product


@family
def copy_out(kind: Kind) -> Callable[..., int]:
    lanes = kind.lanes(TARGET)
    Packed = _packed_vector(kind)

    def copy_out(queue: Int64s, matrix: Matrix, height: int, out: Bytes, strips: Bytes) -> int:
        """Store Z itself.

        Layout: `out` is row-major, with no padding. A task is `height` rows.

        Error: only that of `pack`.
        """
        no_scales = matrix.column_shift[length(matrix.column_shift) :]
        scratch = Strips(strips, (height + 1) * VECTOR_BYTES, VECTOR_BYTES, no_scales)
        for task in claimed(queue):
            top = task * height
            rows = min(height, matrix.rows - top)
            for left in range(0, matrix.columns, CHUNK):
                _pack_chunk(matrix, top, rows, left, scratch)
                columns = min(CHUNK, matrix.columns - left)
                for i in range(rows):
                    for j in range(0, columns, lanes):
                        value = load(Packed, strips[j // lanes * scratch.strip :], i * lanes)
                        store_first(value, out, (top + i) * matrix.columns + left + j, columns - j)
        return 0

    return copy_out
