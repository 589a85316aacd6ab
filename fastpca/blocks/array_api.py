"""The back end for the Array API, which works in float64 on the block's own device.

It serves device arrays, and NumPy blocks too small to be worth loading a kernel for. Where BLAS
beats the tiles, `dense_blas` brings it large NumPy blocks too, a piece at a time.
"""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from fastpca.blocks.affine import Affine
from fastpca.blocks.array_types import Array, Floats, HostArray
from fastpca.blocks.containers import (
    cast,
    is_device_array,
    namespace,
    numpy_dtype,
    take_rows,
    to_device_of,
    to_host,
)
from fastpca.blocks.cutting import rows_within, slices
from fastpca.blocks.finite import check_finite
from fastpca.blocks.scatter import (
    Precision,
    Scatter,
    about_a_guess,
    center_sums,
    from_sums,
    per_weight,
)
from fastpca.runtime.buffers import ceil_divide

_CELLS_AT_A_TIME = 1 << 26  # bounds the float64 copies on a device
BAND_ROWS = 256  # a Gram matrix is formed in bands, which can skip its lower triangle
_SAMPLED_ROWS = 64


def _apply(values: Array, affine: Affine) -> Array:
    """Adjust float64 values, in place if their library allows it."""
    if affine.row_shift is not None:  # first: it may be huge, where the other is what it leaves
        values -= affine.row_shift[:, None]
    if affine.column_shift is not None:
        values -= affine.column_shift
    if affine.column_scale is not None:
        values *= affine.column_scale
    if affine.row_scale is not None:
        values *= affine.row_scale[:, None]
    return values


def _adjusted(block: Array, affine: Affine) -> Array:
    """The adjusted block in float64. The block itself is never changed."""
    is_float32_on_device = is_device_array(block) and numpy_dtype(block) == np.float32
    if is_float32_on_device and affine.column_shift is not None and affine.row_shift is None:
        widened = block - affine.column_shift  # one pass both converts and shifts
        return _apply(widened, affine._replace(column_shift=None))
    xp = namespace(block)
    return _apply(xp.astype(block, xp.float64, copy=not affine.is_identity), affine)


def adjusted_as(block: HostArray, affine: Affine, dtype: np.dtype) -> Array:
    """An adjusted NumPy block in float32 or float64. It may be the block itself."""
    has_scale = affine.column_scale is not None or affine.row_scale is not None
    has_two_shifts = affine.column_shift is not None and affine.row_shift is not None
    if dtype == np.float64 or has_scale or has_two_shifts or not np.can_cast(block.dtype, dtype):
        return _adjusted(block, affine).astype(dtype, copy=False)
    if affine.is_identity:
        return block.astype(dtype, copy=False)
    # In two steps, so that data far from zero keeps the digits of its deviations.
    shift = affine.column_shift if affine.row_shift is None else affine.row_shift[:, None]
    leading = shift.astype(dtype)
    values = block.astype(dtype, copy=False) - leading
    values -= (shift - leading).astype(dtype)
    return values


def _pieces(block: Array, affine: Affine, width: int = 0) -> Iterator[tuple[Array, Affine]]:
    """The adjusted block, a bounded number of rows at a time, each with its part of `affine`.

    `width` is that of a result which the caller will hold for each piece.
    """
    if not is_device_array(block):  # its source has already bounded its size
        yield _adjusted(block, affine), affine
        return
    parts = {name: part for name, part in affine._asdict().items() if isinstance(part, np.ndarray)}
    moved = {name: to_device_of(part, block) for name, part in parts.items()}
    on_device = affine._replace(**moved)
    rows, columns = block.shape
    for piece in slices(rows, rows_within(_CELLS_AT_A_TIME, max(columns, width))):
        piece_affine = on_device.for_rows(piece.start, piece.stop)
        yield _adjusted(block[piece, :], piece_affine), piece_affine


def stacked(parts: list[Array]) -> Array:
    """Arrays one above another. A single one is not copied."""
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts)


def materialize(block: Array, affine: Affine, dtype: DTypeLike, out: HostArray | None) -> Array:
    return stacked([cast(values, dtype) for values, _ in _pieces(block, affine)])


def _product(block: Array, affine: Affine, thin: Array, offset: Array, dtype: DTypeLike) -> Array:
    parts = []
    for values, _ in _pieces(block, affine, thin.shape[1]):
        # NumPy's `dot` uses BLAS whatever the strides, which its `@` does not in every version.
        part = values @ thin if is_device_array(values) else values.dot(thin)
        parts.append(cast(part if offset is None else part + offset, dtype))
    return stacked(parts)


def project(
    block: Array,
    affine: Affine,
    thin: HostArray,
    offset: Floats | None,
    dtype: DTypeLike,
    out: HostArray | None,
) -> Array:
    if not is_device_array(block):
        check_finite(block)  # first, since NumPy would warn of arithmetic on an infinity
        return _product(block, affine, thin, offset, dtype)
    device_thin = to_device_of(np.asarray(thin, np.float64), block)
    device_offset = None if offset is None else to_device_of(offset, block)
    result = _product(block, affine, device_thin, device_offset, dtype)
    # A bad cell shows in any result that has columns, and that is less to read than the block.
    xp = namespace(result)
    if not thin.size or not xp.all(xp.isfinite(result)):
        check_finite(block)
    return result


def normal_product(block: Array, affine: Affine, thin: HostArray, precision: Precision) -> Floats:
    thin = to_device_of(thin, block)
    return to_host(sum(values.T @ (values @ thin) for values, _ in _pieces(block, affine)))


def column_limits(block: Array) -> Floats:
    xp = namespace(block)
    least = to_host(xp.min(block, axis=0))
    greatest = to_host(xp.max(block, axis=0))
    with np.errstate(over="ignore"):  # a long double may be out of float64's range
        return np.array([least, greatest], np.float64)


def stored_values(block: Array) -> Array:
    return block


def _host_scatter(block: HostArray, affine: Affine, with_matrix: bool) -> Scatter:
    """The moments of a small NumPy block, from a float64 copy that is centred outright."""
    # The copy is transposed, so that NumPy's loops are long even if the columns are few.
    columns = np.array(block.T, np.float64, order="C")
    values = columns.T
    _apply(values, Affine(column_scale=affine.column_scale, row_shift=affine.row_shift))

    # Subtracting one of the rows first leaves a constant column exactly zero.
    roots = affine.row_scale
    heaviest_row = 0 if roots is None else roots.argmax()
    origin = values[heaviest_row].copy()
    values -= origin

    weight = affine.weight(len(block))
    linear = columns.sum(axis=1) if roots is None else columns @ roots**2
    offset = per_weight(linear, weight)
    _apply(values, Affine(column_shift=offset, row_scale=roots))
    if not with_matrix:
        return Scatter(weight, origin, offset, np.vecdot(columns, columns))
    matrix = columns.dot(values)
    return Scatter(weight, origin, offset, matrix.diagonal().copy(), matrix)


def guess_mean(block: Array, affine: Affine, count: int) -> Floats:
    """The weighted mean of about `count` rows, before the columns' shift and scale.

    The heaviest row is among them, so light rows of huge values cannot lead it astray. The mean of
    a constant column is exact.
    """
    rows = block.shape[0]
    step = ceil_divide(rows, count)
    chosen = np.arange(step // 2, rows, step)
    if affine.row_scale is not None:
        chosen = np.append(chosen, affine.row_scale.argmax())
    sample = to_host(cast(take_rows(block, chosen), np.float64))
    sample_affine = Affine(
        row_shift=None if affine.row_shift is None else affine.row_shift[chosen],
        row_scale=None if affine.row_scale is None else affine.row_scale[chosen],
    )
    return _host_scatter(sample, sample_affine, with_matrix=False).mean


def _mirrored(bands: list[slice], upper: list[Array]) -> Array:
    """A symmetric matrix, given each band of its rows from the diagonal rightwards."""
    xp = namespace(upper[0])
    whole_bands = []
    for index, band in enumerate(bands):
        # What lies left of the diagonal is the transpose of these columns of the bands above.
        left = [
            values[:, band.start - above.start : band.stop - above.start].T
            for above, values in zip(bands[:index], upper[:index], strict=True)
        ]
        whole_bands.append(xp.concat([*left, upper[index]], axis=1))
    return xp.concat(whole_bands)


def _device_scatter(block: Array, affine: Affine, with_matrix: bool, shift: Floats) -> Scatter:
    """The moments of a device array, from sums about `shift`."""
    xp = namespace(block)
    rows, columns = block.shape
    bands = slices(columns, BAND_ROWS)
    linear: Array = 0
    squares: Array = 0
    upper: list[Array] = [0] * len(bands)
    for values, piece_affine in _pieces(block, affine._replace(column_shift=shift)):
        roots = piece_affine.row_scale  # the values hold one factor √w, and the sum needs w
        linear += xp.sum(values, axis=0) if roots is None else roots @ values
        if with_matrix:
            for index, band in enumerate(bands):
                upper[index] += values[:, band].T @ values[:, band.start :]
        else:
            squares += xp.sum(values * values, axis=0)
    weight = affine.weight(rows)
    centered = center_sums(_mirrored(bands, upper) if with_matrix else squares, linear, weight)
    writable = np.require(to_host(centered), requirements="W")
    return from_sums(weight, shift, affine.column_scale, to_host(linear), writable)


def scatter(block: Array, affine: Affine, precision: Precision | None) -> Scatter:
    with_matrix = precision is not None
    if not is_device_array(block):
        return _host_scatter(block, affine, with_matrix)
    guess = guess_mean(block, affine, _SAMPLED_ROWS)
    measure = functools.partial(_device_scatter, block, affine, with_matrix)
    return about_a_guess(measure, guess, affine.column_scale)
