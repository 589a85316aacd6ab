"""Block arithmetic in the Array API, in float64 on the block's own device.

It serves GPU arrays, and NumPy blocks too small to be worth loading a kernel for.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpca.data.affine import Affine
from fastpca.data.containers import beside, cast, namespace, to_host
from fastpca.data.scatter import Precision, Scatter


def adjusted(block: Any, affine: Affine) -> Any:
    values = cast(block, np.float64)
    if affine.column_shift is not None:
        values = values - beside(affine.column_shift, block)
    if affine.row_shift is not None:
        values = values - beside(affine.row_shift, block)[:, None]
    if affine.column_scale is not None:
        values = values * beside(affine.column_scale, block)
    if affine.row_scale is not None:
        values = values * beside(affine.row_scale, block)[:, None]
    return values


def scatter(block: Any, affine: Affine, precision: Precision | None) -> Scatter:
    xp, rows, roots = namespace(block), block.shape[0], affine.row_scale
    values = adjusted(block, Affine(None, affine.column_scale, affine.row_shift))
    weights = np.ones(rows) if roots is None else roots * roots
    weight = float(rows if roots is None else weights.sum())
    origin = values[0 if roots is None else int(roots.argmax()), :]
    values = values - origin  # which leaves a constant column exactly zero
    offset = beside(weights, block) @ values / (weight or 1.0)
    values -= offset
    if roots is not None:
        values *= beside(roots, block)[:, None]
    matrix = None if precision is None else to_host(values.T @ values).copy()
    squares = (
        to_host(xp.sum(values * values, axis=0)) if matrix is None else matrix.diagonal().copy()
    )
    return Scatter(weight, to_host(origin).copy(), to_host(offset), squares, matrix)


def project(block: Any, affine: Affine, thin: Any, offset: Any) -> Any:
    result = adjusted(block, affine) @ beside(thin, block)
    return result if offset is None else result + beside(offset, block)


def normal_product(block: Any, affine: Affine, thin: Any, precision: Precision) -> NDArray[Any]:
    values = adjusted(block, affine)
    return to_host(values.T @ (values @ beside(thin, block)))
