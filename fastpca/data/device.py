"""Block arithmetic in the Array API, in float64 on the block's own device.

It serves GPU arrays, and NumPy blocks too small to be worth loading a kernel for.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpca.data.affine import Affine
from fastpca.data.containers import beside, cast, is_foreign, namespace, numpy_dtype, to_host
from fastpca.data.scatter import Precision, Scatter

_CELLS_AT_A_TIME = 1 << 26
_PANEL = 256  # columns; a product of panels can skip the lower triangle
_SAMPLED_ROWS = 64


def _adjusted(block: Any, affine: Affine) -> Any:
    # Subtracting a float64 shift widens floats in the same pass.
    widens = affine.column_shift is not None and numpy_dtype(block).char == "f"
    values = block if widens else cast(block, np.float64)
    if affine.column_shift is not None:
        values = values - affine.column_shift
    if affine.row_shift is not None:
        values = values - affine.row_shift[:, None]
    if affine.column_scale is not None:
        values = values * affine.column_scale
    if affine.row_scale is not None:
        values = values * affine.row_scale[:, None]
    return values


def _pieces(block: Any, affine: Affine, width: int = 0) -> Iterator[tuple[Any, Affine]]:
    """The adjusted block, and its affine, a bounded number of rows at a time."""
    if not is_foreign(block):
        yield _adjusted(block, affine), affine
        return
    rows, step = block.shape[0], max(1, _CELLS_AT_A_TIME // max(block.shape[1], width, 1))
    affine = Affine(*(None if part is None else beside(part, block) for part in affine))
    for top in range(0, rows, step):
        own = affine.for_rows(top, bottom := min(top + step, rows))
        yield _adjusted(block[top:bottom, :], own), own


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts)


def materialise(block: Any, affine: Affine, dtype: Any) -> Any:
    return _joined([cast(values, dtype) for values, _ in _pieces(block, affine)])


def project(block: Any, affine: Affine, thin: Any, offset: Any, dtype: Any) -> Any:
    thin = beside(np.asarray(thin, np.float64), block)
    parts = (values @ thin for values, _ in _pieces(block, affine, thin.shape[1]))
    if offset is not None:
        offset = beside(offset, block)
        parts = (part + offset for part in parts)
    return _joined([cast(part, dtype) for part in parts])


def normal_product(block: Any, affine: Affine, thin: Any, precision: Precision) -> NDArray[Any]:
    thin = beside(thin, block)
    return to_host(sum(values.T @ (values @ thin) for values, _ in _pieces(block, affine)))


def _mirrored(bands: list[Any]) -> Any:
    """The symmetric matrix whose upper triangle is given in bands of `_PANEL` rows."""
    xp, side, rows = namespace(bands[0]), bands[0].shape[1], []
    for done, band in enumerate(bands):
        right = side - band.shape[1] + band.shape[0]
        above = [
            each[:, (done - at) * _PANEL : right - at * _PANEL].T
            for at, each in enumerate(bands[:done])
        ]
        rows.append(xp.concat([*above, band], axis=1))
    return xp.concat(rows)


def _small_scatter(block: NDArray[Any], affine: Affine, multiplied: bool) -> Scatter:
    """Centres a float64 copy, held column by column so that few columns still fill vectors."""
    roots, values = affine.row_scale, np.array(block.T, np.float64, order="C")
    if affine.row_shift is not None:
        values -= affine.row_shift
    if affine.column_scale is not None:
        values *= affine.column_scale[:, None]
    origin = values[:, 0 if roots is None else roots.argmax()].copy()
    values -= origin[:, None]  # which leaves a constant column exactly zero
    weight = float(len(block) if roots is None else roots @ roots)
    offset = (np.add.reduce(values, 1) if roots is None else values @ roots**2) / (weight or 1.0)
    values -= offset[:, None]
    if roots is not None:
        values *= roots
    matrix = values.dot(values.T) if multiplied else None
    squares = np.vecdot(values, values) if matrix is None else matrix.diagonal().copy()
    return Scatter(weight, origin, offset, squares, matrix)


def scatter(block: Any, affine: Affine, precision: Precision | None, centre: Any = None) -> Scatter:
    """One pass about a guess at the mean, and a second in the rare case that the guess was bad."""
    if isinstance(block, np.ndarray):
        return _small_scatter(block, affine, precision is not None)
    xp, (rows, columns), roots = namespace(block), block.shape, affine.row_scale
    weight, origin = float(rows if roots is None else roots @ roots), centre
    if origin is None:
        chosen = slice(0, rows, -(-rows // _SAMPLED_ROWS))
        by_row = (None if part is None else part[chosen] for part in affine[2:])
        sample = to_host(cast(block[chosen, :], np.float64))
        origin = _small_scatter(sample, Affine(None, None, *by_row), multiplied=False).mean
    linear: Any = 0
    lefts = range(0, columns, _PANEL) if precision else ()
    totals: list[Any] = [0] * (len(lefts) or 1)
    for values, own in _pieces(block, affine._replace(column_shift=origin)):
        linear += xp.sum(values, axis=0) if roots is None else own.row_scale @ values
        if precision is None:
            totals[0] += xp.sum(values * values, axis=0)
        for at, left in enumerate(lefts):
            totals[at] += values[:, left : min(left + _PANEL, columns)].T @ values[:, left:]
    spread, matrix = linear / (weight or 1.0) ** 0.5, None
    if precision is not None:
        matrix = np.require(to_host(_mirrored(totals) - spread[:, None] * spread), None, "W")
    squares = to_host(totals[0] - spread * spread) if matrix is None else matrix.diagonal()
    offset, squares = to_host(linear) / (weight or 1.0), np.maximum(squares, 0)
    scale = 1.0 if affine.column_scale is None else affine.column_scale
    if centre is None and (weight * offset**2 > 8 * squares).any():
        return scatter(block, affine, precision, origin + offset / scale)
    return Scatter(weight, origin * scale, offset, squares, matrix)
