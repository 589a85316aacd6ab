"""Eigenpairs of a Gram matrix, and the check and repair of one that was rounded to int16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpca.data import arithmetic
from fastpca.data.affine import IDENTITY
from fastpca.solvers import routes, symmetric
from fastpca.solvers.krylov import krylov
from fastpca.solvers.operator import Operator
from fastpca.solvers.orthonormal import times
from fastpca.solvers.request import EPSILON, SPARE_VECTORS, Pairs, Wanted

_MOST_REPAIRS = 2
_SIGMAS = 7.0  # a sub-Gaussian error passes this many with odds under 1e-10


def noise(trace: float, exact: bool = False) -> float:
    """What float64 may do to an eigenvalue of a Gram matrix: by its sums, unless those are
    `exact`, and by the decomposition. Near-duplicate columns are the worst case."""
    return (2 if exact else 8) * EPSILON * trace


def eigenpairs(
    matrix: NDArray[Any], wanted: Wanted, floor: float, iterate: bool = True, data: Any = None
) -> Pairs:
    """By Krylov iteration while that is cheaper than a direct method. `data` is what the matrix
    was made from."""
    side = len(matrix)
    if iterate and side > 256 and not symmetric.suits_device(side, data):
        count = likely = wanted.rank
        if wanted.energy < np.inf:  # by Cauchy–Schwarz, no fewer can reach the energy
            count = min(count, int(wanted.energy**2 / np.einsum("ij,ij->", matrix, matrix)) + 1)
            likely = min(likely, 2 * count)
        # Steps are cheap here, so the vectors get more digits than the values need.
        tight = wanted._replace(tolerance=wanted.tolerance / 8)
        step, direct = routes.gram_step_cost(side), routes.direct_cost(side, likely)
        if routes.krylov_cost(side, count, tight.tolerance, step) < direct:

            def product(rows: NDArray[Any]) -> Any:
                return arithmetic.project(matrix, IDENTITY, rows.T).T

            pairs = krylov(product, side, tight, step_cost=step, budget=direct, floor=floor)
            if pairs is not None:
                return pairs._replace(route="+krylov")
    return symmetric.eigenpairs(matrix, wanted, data)


def _with_spares(wanted: Wanted, side: int) -> Wanted:
    return wanted._replace(rank=min(side, wanted.rank + SPARE_VECTORS))


def unrounded(matrix: NDArray[Any], wanted: Wanted, noise: float, data: Any = None) -> Pairs:
    """Eigenpairs of a float64 matrix, with spares if the last is too small to stand as it is."""
    floor, side = noise / wanted.tolerance, len(matrix)
    pairs = eigenpairs(matrix, wanted, floor, data=data)
    if len(pairs.values) == wanted.rank < side and 1e4 * noise < pairs.values[-1] < floor:
        return eigenpairs(matrix, _with_spares(wanted, side), floor, bool(pairs.route), data)
    return pairs


def _rounding_error(pairs: Pairs, count: int, grid: NDArray[Any], rows: int) -> Any:
    """Bounds the effect of random rounding on each value; docs/accuracy.md derives it."""
    steps = np.sqrt(pairs.vectors[:count] ** 2 @ grid**2)
    spread = (np.sqrt(rows) + np.sqrt(len(grid))) ** 2 / 4
    return _SIGMAS * steps * np.sqrt(np.abs(pairs.values[:count])) + spread * steps**2


def _error_outside(matrix: Any, pairs: Pairs, grid: NDArray[Any], rows: int) -> float:
    """Bounds the norm of the rounding error away from these pairs' span, by Chevet's inequality."""
    outside = grid * np.sqrt(np.maximum(1 - np.einsum("ij,ij->j", pairs.vectors, pairs.vectors), 0))
    widest, edge = outside.max(), max(pairs.values[-1], 0)
    spread = np.sqrt(max(matrix.trace() - pairs.values.sum(), 0))
    cross = np.sqrt(edge) * (np.linalg.norm(outside) + _SIGMAS * widest) + spread * widest
    return float(cross + (widest * (np.sqrt(rows) + np.sqrt(len(grid)))) ** 2 / 4)


def certified(
    matrix: NDArray[Any], grid: NDArray[Any], operator: Operator, wanted: Wanted, floor: float
) -> Pairs | None:
    """Eigenpairs within the tolerance from a randomly rounded matrix, or None if it has none.

    If the error bound is too wide, a float64 pass makes the matrix exact on the span of the
    leading vectors. What error is left acts only on the little that the true vectors have outside
    that span, and so is of second order.
    """
    (rows, side), tolerance = operator.source.shape, wanted.tolerance
    loose = max(tolerance, 1e-5)
    pairs = eigenpairs(matrix, _with_spares(wanted, side)._replace(tolerance=loose), floor)
    count, iterate = wanted.among(pairs.values), bool(pairs.route)
    if count > len(pairs.values):
        return None
    errors = _rounding_error(pairs, count, grid, rows)
    if loose == tolerance and (errors <= 0.9 * tolerance * pairs.values[:count]).all():
        return pairs
    spanning = _with_spares(Wanted(count, tolerance, seed=wanted.seed), side)
    if len(pairs.values) < spanning.rank:
        pairs = eigenpairs(matrix, spanning._replace(tolerance=loose), floor, iterate)
    for _ in range(_MOST_REPAIRS):
        span = np.ascontiguousarray(pairs.vectors[: spanning.rank])
        leading = Pairs(pairs.values[: len(span)], span, "")
        left_over, least = _error_outside(matrix, leading, grid, rows), pairs.values[count - 1]
        if not left_over < min(least - leading.values[-1], least / 20):
            return None  # the span may have missed a wanted vector, or repairs would gain little
        miss = operator.normal_product(span) - times(matrix, span.T).T
        miss -= 0.5 * (miss @ span.T) @ span
        matrix += times(np.vstack([miss, span]).T, np.vstack([span, miss]))
        pairs = eigenpairs(matrix, spanning, floor, iterate)
        values, vectors = pairs.values[:count], pairs.vectors[:count]
        astray = np.linalg.norm(vectors - (vectors @ span.T) @ span, axis=1)
        # The residual, left_over * astray, is spread over every entry of a vector.
        errors = left_over * astray * np.maximum(2 * astray, 1 / np.sqrt(side))
        if (errors <= tolerance * values).all() and wanted.among(pairs.values) <= count:
            return pairs
    return None
