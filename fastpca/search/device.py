"""The search of one block of points in the Array API, on the block's own device.

It serves GPU arrays, and NumPy jobs too small to be worth compiling a kernel for. The device's
fast matrix product only rules points out; whatever is returned was measured in float64.
"""

import math
from typing import Any

import numpy as np

from fastpca.data.containers import cast, namespace
from fastpca.data.finite import check_finite
from fastpca.kernels.distance import SAFE_HIGH, SAFE_LOW
from fastpca.search.metrics import Metric, rounding
from fastpca.search.neighbours import Nearest, first_by_distance

_GROUP = 32  # points that are first judged together
_PRODUCTS_AT_A_TIME = 1 << 27
_CELLS_AT_A_TIME = 1 << 23
# A float32 product may truncate both operands and its result to bfloat16's 8 bits, which covers
# TF32 and float16 too. Its sums may be truncated to float32, and float16 may flush small values.
_OPERAND_ERROR, _SUM_ERROR, _FLUSHED = 3.1 * 2.0**-7, 2.0**-22, 2.0**-14
_LENGTH = 64  # of the vectors multiplied: their products stay inside float16's range


def _prepared(block: Any, metric: Metric) -> Any:
    """float64 rows, as the `gather` kernel makes them."""
    xp, rows = namespace(block), cast(block, np.float64)
    if metric.name != "cosine":
        return rows
    squares = xp.sum(rows * rows, axis=1, keepdims=True)
    rows = xp.where(
        squares > SAFE_LOW, xp.where(squares < SAFE_HIGH, rows, rows * 2.0**-600), rows * 2.0**600
    )
    lengths = xp.sqrt(xp.sum(rows * rows, axis=1, keepdims=True))
    is_zero = cast(lengths == 0, np.float64)
    return xp.concat([rows / (lengths + is_zero), is_zero], axis=1)


def _measure(a: Any, b: Any, metric: Metric) -> Any:
    """Distances along the last axis, by the rules of the `measure` kernel."""
    xp, gaps = namespace(a), a - b
    if metric.name == "cosine":
        halves = xp.sum(gaps[..., :-1] * gaps[..., :-1], axis=-1) / 2
        return xp.where(gaps[..., -1] == 0, halves, xp.ones_like(halves))
    if metric.p == math.inf:
        return xp.max(xp.abs(gaps), axis=-1)

    def summed(values: Any) -> Any:
        return xp.sum(values * values if metric.p == 2 else xp.abs(values) ** metric.p, axis=-1)

    sums = summed(gaps)
    if metric.name in ("sqeuclidean", "manhattan"):
        return sums
    root = xp.sqrt if metric.p == 2 else lambda values: values ** (1 / metric.p)
    safe = (sums > SAFE_LOW) & (sums < SAFE_HIGH)
    if xp.all(safe):
        return root(sums)
    unit = xp.max(xp.abs(gaps), axis=-1)
    rescaled = xp.where(
        (unit > 0) & (unit < math.inf), root(summed(gaps / unit[..., None])) * unit, unit
    )
    return xp.where(safe, root(sums), rescaled)


def _by_measuring_all(points: Any, queries: Any, k: int, metric: Metric) -> tuple[Any, Any]:
    xp, distances = namespace(points), _measure(queries[:, None, :], points[None, :, :], metric)
    indices = xp.broadcast_to(xp.arange(points.shape[0], device=points.device), distances.shape)
    return first_by_distance(distances, indices, k)


class _Screen:
    """Points about their centre, as unit-sized float32, in groups of nearly equal length."""

    def __init__(self, points: Any, metric: Metric) -> None:
        xp, (count, columns) = namespace(points), points.shape
        self.points, self.metric, self.centre = points, metric, xp.mean(points, axis=0)
        centred = points - self.centre
        squares = xp.sum(centred * centred, axis=1)
        order = xp.argsort(squares)
        # The last group is filled up with repeats of the last point, which are never candidates.
        self.order = xp.concat([order, xp.broadcast_to(order[-1:], (-count % _GROUP,))])
        self.squares = xp.reshape(xp.take(squares, self.order), (-1, _GROUP))
        self.lengths = xp.sqrt(self.squares[:, -1]) + 1e-140
        units = xp.repeat(self.lengths, _GROUP)[:, None] / _LENGTH
        self.scaled = cast(xp.take(centred, self.order, axis=0) / units, np.float32)
        self.error = (
            _OPERAND_ERROR + columns * _SUM_ERROR + 2 * _FLUSHED * math.sqrt(columns) / _LENGTH
        )

    def nearest(self, queries: Any, k: int) -> tuple[Any, Any]:
        xp, (count, columns), groups = namespace(queries), queries.shape, self.squares.shape[0]
        centred = queries - self.centre
        squares = xp.sum(centred * centred, axis=1)
        lengths = xp.sqrt(squares) + 1e-140
        products = cast(centred * (_LENGTH / lengths[:, None]), np.float32) @ self.scaled.T
        products = xp.reshape(products, (count, groups, _GROUP))
        best = cast(xp.max(products, axis=2), np.float64) / _LENGTH**2
        units, slack = 2 * lengths[:, None] * self.lengths, rounding(columns)
        highs = (squares[:, None] + self.squares[:, -1]) * (1 + slack) - units * (best - self.error)
        # Each of these bands holds a point within its least bound, so the k-th is a reach.
        bands = min(groups, 8 * k)
        highs = xp.min(xp.reshape(highs[:, : groups // bands * bands], (count, -1, bands)), axis=1)
        reach = xp.sort(highs, axis=1)[:, k - 1] * (1 + slack) + 1e-270 - squares * (1 - slack)
        lows = self.squares[:, 0] * (1 - slack) - units * (best + self.error)
        rows, group = xp.nonzero(~(lows > reach[:, None]))  # a NaN keeps its group
        if rows.shape[0] * _GROUP > _CELLS_AT_A_TIME and count > 1:
            del products, best, units, lows
            return _stacked(self.nearest, queries, (count + 1) // 2, k)

        near = cast(
            xp.take(xp.reshape(products, (-1, _GROUP)), rows * groups + group, axis=0), np.float64
        )
        units = 2 * xp.take(lengths, rows) * xp.take(self.lengths, group)
        lows = xp.take(self.squares, group, axis=0) * (1 - slack) - units[:, None] * (
            near / _LENGTH**2 + self.error
        )
        pair, member = xp.nonzero(~(lows > xp.take(reach, rows)[:, None]))
        rows, place = xp.take(rows, pair), xp.take(group, pair) * _GROUP + member
        real = place < self.points.shape[0]
        return self._rank(queries, rows[real], xp.take(self.order, place[real]), k)

    def _rank(self, queries: Any, rows: Any, indices: Any, k: int) -> tuple[Any, Any]:
        """Measure the surviving (query, point) pairs, and keep each query's k first."""
        xp, step = namespace(queries), max(1, _CELLS_AT_A_TIME // queries.shape[1])
        parts = [
            slice(top, min(top + step, rows.shape[0])) for top in range(0, rows.shape[0], step)
        ]
        pairs = (
            (xp.take(queries, rows[part], axis=0), xp.take(self.points, indices[part], axis=0))
            for part in parts
        )
        distances = xp.concat([_measure(*pair, self.metric) for pair in pairs])
        order = xp.argsort(indices)
        for key in (distances, rows):
            order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
        starts = xp.searchsorted(rows, xp.arange(queries.shape[0], device=rows.device))
        chosen = xp.take(
            order, xp.reshape(starts[:, None] + xp.arange(k, device=rows.device), (-1,))
        )
        return xp.reshape(xp.take(distances, chosen), (-1, k)), xp.reshape(
            xp.take(indices, chosen), (-1, k)
        )


def _stacked(search: Any, queries: Any, step: int, k: int) -> tuple[Any, Any]:
    xp, count = namespace(queries), queries.shape[0]
    parts = [search(queries[top : min(top + step, count), :], k) for top in range(0, count, step)]
    return xp.concat([part[0] for part in parts]), xp.concat([part[1] for part in parts])


def nearest(points: Any, queries: Any, k: int, metric: Metric) -> Nearest:
    """`queries` are known to be finite."""
    check_finite(points)
    count, found = points.shape[0], min(k, points.shape[0])
    with np.errstate(all="ignore"):
        points, queries = _prepared(points, metric), _prepared(queries, metric)
        if metric.p == 2 and count >= 2 * _GROUP * found and not isinstance(points, np.ndarray):
            search, step = _Screen(points, metric).nearest, _PRODUCTS_AT_A_TIME // count
        else:
            step = _CELLS_AT_A_TIME // (count * points.shape[1])

            def search(queries: Any, k: int) -> tuple[Any, Any]:
                return _by_measuring_all(points, queries, k, metric)

        return Nearest(*_stacked(search, queries, max(1, step), found), count, k)
