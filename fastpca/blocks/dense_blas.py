"""Products of a large NumPy block, where the machine's BLAS beats the float tiles.

The block is cut into *pieces* of rows, whose copies stay in cache. A task of the pool has
`array_api` adjust its pieces, and BLAS multiply them. Every cut follows from the shape alone.
"""

from collections.abc import Iterator

import numpy as np

from fastpca.blocks import array_api, dense_sums
from fastpca.blocks.affine import Affine
from fastpca.blocks.array_types import Floats, HostArray
from fastpca.blocks.cutting import rows_within, slices
from fastpca.blocks.dense import PADDING, add_parts, float_kind, flops_per_nanosecond, split_rows
from fastpca.blocks.dense_attempts import Attempt
from fastpca.blocks.scatter import Precision
from fastpca.kernels.linalg import gram_matrix, products
from fastpca.kernels.tiles.dot import FLOAT32
from fastpca.runtime import pool
from fastpca.runtime.buffers import allocate, round_up
from fastpca.runtime.machine import MACHINE

_FLOAT32_WHOLE_NUMBERS = 1 << 24  # float32 holds every one below this
GRAM_PIECE_ROWS = 1000  # so many squares of a signed byte sum to less than that
_LEAST_PIECE_ROWS = 128  # BLAS packs the thin matrix anew for each piece
_MOST_PIECE_BYTES = MACHINE.l3 // 4
_MOST_PART_COLUMNS = 1024  # up to here, each task has a Gram matrix of its own, and not a band


def _work(cells: int, flops_per_cell: int, dtype: np.dtype) -> float:
    multiplying = flops_per_cell / flops_per_nanosecond(float_kind(dtype))
    return cells * (multiplying + MACHINE.fit.blas_copy_per_cell)


def _piece_rows(columns: int, dtype: np.dtype) -> int:
    row_bytes = columns * dtype.itemsize
    wanted = max(_LEAST_PIECE_ROWS, MACHINE.l2 // row_bytes)
    return min(wanted, rows_within(_MOST_PIECE_BYTES, row_bytes))


def _pieces(part: slice, height: int) -> Iterator[slice]:
    for top in range(part.start, part.stop, height):
        yield slice(top, min(top + height, part.stop))


def _parts(rows: int, height: int, result_bytes: int) -> list[slice]:
    _, part_rows = split_rows(rows, height, result_bytes)
    return slices(rows, part_rows)


def _adjusted(block: HostArray, affine: Affine, piece: slice, dtype: np.dtype) -> HostArray:
    piece_affine = affine.for_rows(piece.start, piece.stop)
    return np.asarray(array_api.adjusted_as(block[piece], piece_affine, dtype))


def _scores(values: HostArray, thin: HostArray) -> HostArray:
    """``values @ thin``. As on the tile, float32 sums move to float64 after each chunk of terms."""
    if values.dtype == np.float64 or len(thin) <= products.CHUNK:
        return np.asarray(values @ thin)
    total = np.zeros((len(values), thin.shape[1]))
    for chunk in slices(len(thin), products.CHUNK):
        total += values[:, chunk] @ thin[chunk]
    return total


def project(
    block: HostArray, affine: Affine, thin: HostArray, offset: Floats | None, out: HostArray
) -> bool:
    """Store ``Z @ thin + offset`` in `out`, in its precision. Return whether all is finite."""
    thin = np.ascontiguousarray(thin, out.dtype)
    pieces = slices(len(block), _piece_rows(max(thin.shape), out.dtype))
    is_finite = np.empty(len(pieces), bool)
    unused = np.flatnonzero(~thin.any(axis=1))  # some BLAS skip zeros, and would hide a NaN there

    def store(number: int) -> None:
        piece = pieces[number]
        values = _adjusted(block, affine, piece, out.dtype)
        scores = _scores(values, thin)
        out[piece] = scores if offset is None else scores + offset
        is_finite[number] = np.isfinite(out[piece]).all() and np.isfinite(values[:, unused]).all()

    with np.errstate(all="ignore"):
        pool.for_each(store, len(pieces), _work(block.size, 2 * thin.shape[1], out.dtype))
    return bool(is_finite.all())


def normal_product(
    block: HostArray, affine: Affine, thin: HostArray, precision: Precision
) -> Floats:
    """``Z.T @ Z @ thin``. Each piece stays in cache for both products."""
    dtype = np.dtype(np.float64 if precision is Precision.DOUBLE else np.float32)
    columns, width = thin.shape
    height = min(GRAM_PIECE_ROWS, _piece_rows(columns, dtype))
    parts = _parts(len(block), height, 8 * thin.size)
    results = allocate(len(parts) * thin.size, zeroed=True)
    by_part = results.reshape(len(parts), columns, width)

    def add_part(number: int) -> None:
        for piece in _pieces(parts[number], height):
            values = _adjusted(block, affine, piece, dtype)
            by_part[number] += values.T @ (values @ thin)

    with np.errstate(all="ignore"):  # the caller checks what float32 finds
        thin = np.ascontiguousarray(thin, dtype)
        pool.for_each(add_part, len(parts), _work(block.size, 4 * width, dtype))
        return add_parts(results, len(parts)).reshape(columns, width)


def _add_gram(values: HostArray, matrix: Floats, band_rows: int) -> None:
    """Add ``values.T @ values`` to the upper triangle of `matrix`. A task is a band of it."""
    columns = values.shape[1]
    bands = slices(columns, band_rows)

    def add_band(number: int) -> None:
        band = bands[number]
        left = values[:, band]
        matrix[band, band] += left.T @ left  # NumPy sees the symmetry, and halves the work
        matrix[band, band.stop : columns] += left.T @ values[:, band.stop :]

    pool.for_each(add_band, len(bands), _work(values.size, columns, values.dtype))


def _is_whole(values: HostArray) -> bool:
    return values.dtype.kind != "f" or bool((np.rint(values) == values).all())


def _gram_piece_rows(attempt: Attempt) -> int:
    """Long pieces are quicker, but float32 that rounds must keep the tile's bound."""
    is_rounding = attempt.kind is FLOAT32 and not attempt.is_exact
    return dense_sums.FLOAT_BLOCK_ROWS if is_rounding else GRAM_PIECE_ROWS


def add_up(block: HostArray, affine: Affine, attempt: Attempt) -> dense_sums.Sums | None:
    """The adjusted block's sums and products; or None if they should be exact, and are not.

    Each piece is summed in the attempt's float kind, and the pieces in float64.
    """
    rows, columns = block.shape
    dtype = np.dtype(attempt.kind.name)
    pitch = round_up(columns, PADDING)
    height = _gram_piece_rows(attempt)
    shares_bands = columns > _MOST_PART_COLUMNS
    parts = [slice(0, rows)] if shares_bands else _parts(rows, height, 8 * pitch * pitch)
    grams = allocate(len(parts) * pitch * pitch, zeroed=True)
    sums = np.zeros((len(parts), gram_matrix.SUMS, columns))
    ones = np.ones(height, dtype)
    inexact: list[slice] = []  # the pieces that were found not to be exact

    def add_part(number: int) -> None:
        matrix = grams.reshape(-1, pitch, pitch)[number]
        linear = sums[number, gram_matrix.LINEAR]
        squares = sums[number, gram_matrix.SQUARES]
        diagonal = matrix.diagonal()[:columns]
        for piece in _pieces(parts[number], height):
            if inexact:
                return
            values = _adjusted(block, affine, piece, dtype)
            roots = ones[: len(values)] if affine.row_scale is None else affine.row_scale[piece]
            linear += roots @ values
            _add_gram(values, matrix, array_api.BAND_ROWS if shares_bands else columns)
            if attempt.is_exact:
                # By Cauchy–Schwarz, no partial sum of products exceeds the largest sum of squares.
                fits = (diagonal - squares).max() < _FLOAT32_WHOLE_NUMBERS
                if not (fits and _is_whole(block[piece])):
                    inexact.append(piece)
            squares[:] = diagonal

    pool.for_each(add_part, len(parts), _work(block.size, columns, dtype))
    if inexact:
        return None
    if dtype == np.float32 and not attempt.is_exact:
        # No check covers the means and variances, so they keep the kernels' short sums.
        diagonal_sums = dense_sums.add_up(block, affine, attempt, with_matrix=False)
        assert diagonal_sums is not None  # only an integer kind can fail
        sums = diagonal_sums.by_part
    return dense_sums.Sums(sums, add_parts(grams, len(parts)))
