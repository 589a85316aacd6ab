"""Eigenpairs of a Gram matrix, and the check and repair of one that was rounded to int16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpca.data import arithmetic, pool
from fastpca.data.affine import IDENTITY
from fastpca.data.memory import require_memory
from fastpca.solvers import routes
from fastpca.solvers.krylov import krylov
from fastpca.solvers.operator import Operator
from fastpca.solvers.orthonormal import times
from fastpca.solvers.request import EPSILON, Pairs, Wanted

_SPARE_VECTORS = 6
_THREADED_LAPACK_FROM = 600
_SIGMAS = 7.0  # a sub-Gaussian error passes this many with odds under 1e-10


def noise(trace: float, exact: bool = False) -> float:
    """What float64 may do to an eigenvalue of a Gram matrix: by its sums, unless those are
    `exact`, and by the decomposition. Near-duplicate columns are the worst case."""
    return (2 if exact else 8) * EPSILON * trace


def require_room(side: int, full: bool) -> None:
    advice = "Ask for fewer components, as a count." if full else "Use fewer features or rows."
    require_memory(routes.direct_bytes(side, full), f"Decomposing {side:,} dimensions", advice)


def _all_eigenpairs(matrix: NDArray[Any]) -> Pairs:
    """Leaves out constant columns, whose eigenvalues are known to be exactly zero."""
    live = matrix.diagonal() > 0
    if not live.all():
        inner = _all_eigenpairs(matrix[live][:, live])
        vectors = np.zeros((len(inner.values), len(matrix)))
        vectors[:, live] = inner.vectors
        return inner._replace(vectors=vectors)
    if len(matrix) < _THREADED_LAPACK_FROM:
        values, columns = np.linalg.eigh(matrix)
    else:
        require_room(len(matrix), full=True)
        with pool.serial_blas.lifted():
            values, columns = np.linalg.eigh(matrix)
    return Pairs(values[::-1], columns.T[::-1], "")


def eigenpairs(matrix: NDArray[Any], wanted: Wanted, floor: float) -> Pairs:
    """By Krylov iteration while that is cheaper than LAPACK."""
    side = len(matrix)
    if side > 128:
        count = wanted.rank
        if wanted.energy < np.inf:  # by Cauchy–Schwarz, no fewer can reach the energy
            count = min(count, int(wanted.energy**2 / np.einsum("ij,ij->", matrix, matrix)) + 1)
        # Steps are cheap here, so the vectors get more digits than the values need.
        tight = wanted._replace(tolerance=wanted.tolerance / 8)
        step, direct = routes.gram_step_cost(side), routes.eigh_cost(side)
        if routes.krylov_cost(side, count, tight.tolerance, step) < 0.8 * direct:

            def product(rows: NDArray[Any]) -> Any:
                return arithmetic.project(matrix, IDENTITY, rows.T).T

            pairs = krylov(product, side, tight, step_cost=step, budget=direct, floor=floor)
            if pairs is not None:
                return pairs._replace(route="+krylov")
    return _all_eigenpairs(matrix)


def _rounding_error(pairs: Pairs, count: int, grid: NDArray[Any], rows: int) -> Any:
    """Bounds the effect of random rounding on each value; docs/accuracy.md derives it."""
    steps = np.sqrt(pairs.vectors[:count] ** 2 @ grid**2)
    spread = (np.sqrt(rows) + np.sqrt(len(grid))) ** 2 / 4
    return _SIGMAS * steps * np.sqrt(np.abs(pairs.values[:count])) + spread * steps**2


def certified(
    matrix: NDArray[Any], grid: NDArray[Any], operator: Operator, wanted: Wanted, floor: float
) -> Pairs | None:
    """Eigenpairs within the tolerance from a randomly rounded matrix, or None if it has none.

    If the error bound is too wide, one float64 pass makes the matrix exact on the span of the
    leading vectors. What error is left acts only on the little that the true vectors have outside
    that span, and so is of second order.
    """
    rows, side = operator.source.shape
    first = wanted._replace(
        rank=min(side, wanted.rank + _SPARE_VECTORS), tolerance=max(wanted.tolerance, 1e-5)
    )
    pairs = eigenpairs(matrix, first, floor)
    count = wanted.among(pairs.values)
    if count > len(pairs.values):
        return None
    errors = _rounding_error(pairs, count, grid, rows) / wanted.tolerance
    if first.tolerance == wanted.tolerance and (errors <= 0.9 * pairs.values[:count]).all():
        return pairs
    if len(pairs.values) < count + _SPARE_VECTORS:
        pairs = eigenpairs(
            matrix, Wanted(min(side, count + _SPARE_VECTORS), first.tolerance), floor
        )
    span = np.ascontiguousarray(pairs.vectors[: count + _SPARE_VECTORS])
    edge = max(pairs.values[len(span) - 1], 0)
    outside = grid * np.sqrt(np.maximum(1 - np.einsum("ij,ij->j", span, span), 0))
    widest = outside.max()
    left_over = np.sqrt(edge) * (np.linalg.norm(outside) + widest * np.sqrt(side))
    left_over += (widest * (np.sqrt(rows) + np.sqrt(side))) ** 2 / 4
    if not edge + left_over < pairs.values[count - 1]:  # the span may have missed a wanted vector
        return None

    miss = operator.normal_product(span) - times(matrix, span.T).T
    miss -= 0.5 * (miss @ span.T) @ span
    matrix += times(np.vstack([miss, span]).T, np.vstack([span, miss]))
    pairs = eigenpairs(matrix, wanted, floor)
    count = wanted.among(pairs.values)
    values, vectors = pairs.values[:count], pairs.vectors[:count]
    astray = np.linalg.norm(vectors - (vectors @ span.T) @ span, axis=1)
    # The residual, left_over * astray, is spread over every entry of a vector.
    errors = left_over * astray * np.maximum(2 * astray, 1 / np.sqrt(side))
    return pairs if (errors <= wanted.tolerance * values).all() else None
