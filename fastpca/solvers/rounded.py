"""Eigenpairs from a Gram matrix of rows that were rounded to int16: its bounds, and its repair.

The matrix is that of Z + F + E, where F is what float32 did to the rows and E is the random
rounding. docs/accuracy.md derives the bounds, which hold for every Z.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpca.blocks.array_types import Floats
from fastpca.blocks.scatter import Rounding
from fastpca.solvers import gram, pooled, small_values, symmetric
from fastpca.solvers.fit_plan import ONE_PASS_TOLERANCE
from fastpca.solvers.fit_route import Route
from fastpca.solvers.operator import Operator
from fastpca.solvers.orthonormal import matmul
from fastpca.solvers.request import Pairs, Wanted

_ROUGH_TOLERANCE = 1e-5  # of the pairs that a repair starts from
_LOOSEST_TOLERANCE = 0.05
# A random rounding to a grid of step 1 spreads no more than a Gaussian of this deviation.
_DEVIATION = math.sqrt(math.pi / 8)
_SIGMAS = 7.0  # a Gaussian norm passes its mean by this many with odds under 3e-11
_NEAR = 10  # eigenvalues within about so many tolerances of each other move together
_VECTOR_FACTOR = (_NEAR + 1) / (_NEAR - 1)  # a component's variance moves this much further
_MEAN_FACTOR = 70  # bounds the squared error of a mean summed in float32, in units of ‖F‖²
_MEAN_SHARE = 0.05  # of the one-pass tolerance, which that error may use up
_OWN_SHARE = 0.8  # of the tolerance; the rest is left to the eigensolver and to float32 results
_LEAST_GAIN = 20  # a repair is worth its pass if the error is this far below the eigenvalue
_MOST_REPAIRS = 2
# Values down to this share of float64's floor are repaired, and then refined by `small_values`.
_LEAST_FLOOR_SHARE = 1e-3
_REFINING_SHARE = 1e-3  # of the tolerance, for what that refinement leaves of float64's noise
_MOST_REPAIRED_SHARE = 1 / 3  # of all the pairs; for more, a float64 Gram matrix is quicker
# `scaled_values` is tried if a repair's rows × vectors exceed so many for each entry of the matrix.
_SCALED_VALUES_COST = 8


class _Norms(NamedTuple):
    """Bounds on the spectral norms of E, for a grid step of 1 in every column."""

    whole: float
    along_data: float  # of its part in the span of Z's columns


def _unit_norms(rows: int, side: int) -> _Norms:
    return _Norms(
        _DEVIATION * (math.sqrt(rows) + math.sqrt(side) + _SIGMAS),
        _DEVIATION * (2 * math.sqrt(side) + _SIGMAS),
    )


def scaled_values(matrix: Floats, rounding: Rounding, rows: int) -> Floats:
    """Lower bounds on the descending eigenvalues, with each column in units of its own step.

    Columns of zeros are left out. There are no values if another column has no step.
    """
    has_step = rounding.steps > 0
    if matrix.diagonal()[~has_step].any() or not has_step.any():
        return np.empty(0)
    steps = rounding.steps[has_step]
    scaled = matrix[np.ix_(has_step, has_step)] / steps / steps[:, None]
    return symmetric.eigenvalues(scaled) - gram.noise(scaled.trace(), rows)


class _Relative(NamedTuple):
    """Bounds that hold in every direction, as shares of the data's length along it."""

    step: float = math.inf  # which docs/accuracy.md calls κ
    fixed: float = math.inf  # of F


def _relative_errors(least_scaled: float, rounding: Rounding, norms: _Norms) -> _Relative:
    least = math.sqrt(max(least_scaled - norms.whole**2, 0)) - norms.along_data
    if not least > 0:
        return _Relative()
    has_step = rounding.steps > 0
    squares = rounding.float32_squares[has_step] / rounding.steps[has_step] ** 2
    return _Relative(1 / least, math.sqrt(squares.sum()) / least)


def _true_range(
    values: Floats, step: float, relative_step: float, norms: _Norms, tolerance: float
) -> tuple[Floats, Floats]:
    """The least and the most that each eigenvalue can be without E."""
    most = np.maximum(values, 0) * (1 + tolerance)
    least = np.maximum(values, 0) * (1 - tolerance)
    shift = step * norms.along_data  # of any singular value, apart from the bias
    highs = (np.sqrt(most) + shift) ** 2
    unbiased = np.maximum(least - (step * norms.whole) ** 2, 0)
    lows = np.maximum(np.sqrt(unbiased) - shift, 0) ** 2
    share = relative_step * norms.along_data
    if share < 1:
        highs = np.minimum(highs, most / (1 - share) ** 2)
        lows = np.maximum(lows, least / ((1 + share) ** 2 + (relative_step * norms.whole) ** 2))
    return lows, highs


def one_pass_errors(
    values: Floats,
    count: int,
    rounding: Rounding,
    rows: int,
    tolerance: float,
    least_scaled: float = 0.0,
) -> Floats:
    """Bound the relative error of the first `count` values, and of their components' variances.

    A value moves by the norm of the error on the subspace of all the values near it. So their
    number is estimated from above, by a cruder bound that holds for all values alike.

    `least_scaled` is the last of `scaled_values`. It tightens the bound for unlike columns.
    """
    side = len(rounding.steps)
    step = float(rounding.steps.max())
    norms = _unit_norms(rows, side)
    relative = _relative_errors(least_scaled, rounding, norms)
    lows, highs = _true_range(values, step, relative.step, norms, tolerance)
    if not lows[count - 1] > 0:
        return np.full(count, np.inf)

    # The effective number of values that tie with each, which docs/accuracy.md calls m.
    own_lows = lows[:count, None]
    own_highs = highs[:count, None]
    gaps = np.maximum(np.maximum(lows - own_highs, own_lows - highs), 0)
    width = _NEAR * tolerance
    nearness = 1 / (1 + gaps / (width * own_highs))
    unseen = side - len(values)  # each is no nearer than the last that was found
    multiplicity = nearness.sum(axis=1) + unseen * nearness[:, -1] + count * width

    # The relative errors from E, which is random, and from F, which is not.
    spread = 2 * np.sqrt(multiplicity) + _SIGMAS
    steps = np.minimum(step / np.sqrt(lows[:count]), relative.step)
    random = 2 * _DEVIATION * steps * spread + (steps * norms.whole) ** 2
    fixed = np.minimum(np.sqrt(rounding.float32_squares.sum() / lows[:count]), relative.fixed)
    return np.asarray((1 + _VECTOR_FACTOR * random) * (1 + fixed) ** 2 - 1)


def is_one_pass_enough(
    values: Floats,
    count: int,
    rounding: Rounding,
    rows: int,
    tolerance: float,
    least_scaled: float = 0.0,
) -> bool:
    """Whether the first `count` values can stand as they are."""
    tolerance = min(tolerance, _LOOSEST_TOLERANCE)
    errors = one_pass_errors(values, count, rounding, rows, tolerance, least_scaled)
    return bool(errors.max() <= _OWN_SHARE * tolerance)


def _norm_outside(scales: Floats, span: Floats) -> float:
    """Bound ``‖diag(scales) @ Q‖``, where Q projects away from the span's orthonormal rows.

    For any level c, its square is at most c² plus Σ (scale² - c²)·Q[j, j] over the larger scales.
    So a few large columns cost nothing if the span holds them.
    """
    order = np.argsort(-scales)
    squares = scales[order] ** 2
    outside = np.maximum(1 - np.einsum("ij,ij->j", span, span), 0)[order]
    excess = np.cumsum(np.cumsum(outside)[:-1] * -np.diff(squares))
    return math.sqrt((squares + np.append(0, excess)).min())


def _error_outside(span: Floats, edge: float, rounding: Rounding, rows: int) -> float:
    """Bound the norm of the matrix's error outside the span, where no value is above `edge`."""
    side = span.shape[1]
    norms = _unit_norms(rows, side)
    step = _norm_outside(rounding.steps, span)
    fixed = math.sqrt(side) * _norm_outside(np.sqrt(rounding.float32_squares), span)
    whole = step * norms.whole + fixed
    data = math.sqrt(edge) + whole
    return 2 * data * (step * norms.along_data + fixed) + whole**2


def _coupling(span: Floats, images: Floats, least: float) -> float:
    """``‖(H + least)^(-1/2) R‖²``, for the exact matrix H on the span and its residuals R."""
    inside = images @ span.T
    residuals = images - inside @ span
    factor = np.linalg.cholesky(inside + least * np.eye(len(span)))
    scaled = np.linalg.solve(factor, residuals)
    return float(np.linalg.eigvalsh(scaled @ scaled.T)[-1])


def _make_exact_on_span(matrix: Floats, span: Floats, images: Floats) -> None:
    """Update the matrix in place, keeping it symmetric, so that ``span @ matrix`` is `images`."""
    correction = images - matmul(matrix, span.T).T
    correction -= 0.5 * (correction @ span.T) @ span  # the part inside the span is added twice
    left = np.vstack([correction, span]).T
    right = np.vstack([span, correction])

    def update(band: slice) -> None:
        matrix[band] += left[band] @ right

    pooled.for_row_blocks(update, matrix.shape)


def _are_vectors_settled(
    values: Floats, vectors: Floats, span: Floats, error_outside: float, tolerance: float
) -> bool:
    """Whether the vectors' entries have as many digits as the values, which converge sooner."""
    side = span.shape[1]
    lengths_outside = np.linalg.norm(vectors - (vectors @ span.T) @ span, axis=1)
    return bool((error_outside * lengths_outside <= tolerance * math.sqrt(side) * values).all())


def _repaired(
    matrix: Floats,
    pairs: Pairs,
    rounding: Rounding,
    operator: Operator,
    wanted: Wanted,
    floor: float,
) -> Pairs | None:
    """Make the matrix exact on the span of these pairs, by a float64 pass, and solve it again.

    What error is left acts only on the little that the true vectors have outside that span, and so
    is of second order. In docs/accuracy.md, `least` is λ, `edge` is e and `error_outside` is η.
    """
    rows, side = operator.source.shape
    tolerance = wanted.tolerance
    rough = max(tolerance, _ROUGH_TOLERANCE)
    count = wanted.among(pairs.values)
    spanning = gram.with_spares(Wanted(count, tolerance, seed=wanted.seed), side)
    iterate = Route.KRYLOV in pairs.route  # if iteration did not pay before, it will not now
    if len(pairs.values) < spanning.rank:
        pairs = gram.eigenpairs(matrix, spanning._replace(tolerance=rough), floor, iterate)
    mean_error = _MEAN_FACTOR * rounding.float32_squares.sum()
    for _ in range(_MOST_REPAIRS):
        span = np.ascontiguousarray(pairs.vectors[: spanning.rank])
        least = pairs.values[count - 1]
        edge = max(pairs.values[len(span) - 1], 0) * (1 + rough)
        error_outside = _error_outside(span, edge, rounding, rows)
        if not error_outside < min(least - edge, least / _LEAST_GAIN):
            return None  # the span may have missed a wanted vector, or a repair would gain little
        if (
            least < _LEAST_FLOOR_SHARE * floor
            or mean_error > _MEAN_SHARE * ONE_PASS_TOLERANCE * least
        ):
            return None

        images = operator.normal_product(span)
        trace = matrix.trace()
        _make_exact_on_span(matrix, span, images)
        if tolerance >= ONE_PASS_TOLERANCE:  # and so the share is one of the matrix's own trace
            wanted = wanted.rescaled(matrix.trace() / trace)
        pairs = gram.eigenpairs(matrix, spanning, floor, iterate)

        values = pairs.values[:count]
        vectors = pairs.vectors[:count]
        gap = values[-1] * (1 - tolerance) - edge - error_outside
        error = 2 * _coupling(span, images, least) * error_outside
        is_bounded = gap > 0 and error <= _OWN_SHARE * tolerance * gap**2
        is_settled = _are_vectors_settled(values, vectors, span, error_outside, tolerance)
        if is_bounded and is_settled and wanted.among(pairs.values) <= count:
            noisy = pairs._replace(noise=floor * tolerance)
            refining = wanted._replace(tolerance=_REFINING_SHARE * tolerance)
            is_refinable = small_values.span_holds_the_wanted(noisy, refining)
            return pairs if values[-1] >= floor or is_refinable else None
    return None


def eigenpairs(
    matrix: Floats,
    rounding: Rounding,
    operator: Operator,
    wanted: Wanted,
    noise: float,
) -> Pairs | None:
    """The wanted pairs of the unrounded matrix, or None if the rounded one cannot vouch for them.

    `noise` is what float64 does to an eigenvalue. `matrix` is overwritten.
    """
    rows, side = operator.source.shape
    tolerance = min(wanted.tolerance, _LOOSEST_TOLERANCE)
    wanted = wanted._replace(tolerance=tolerance)
    floor = noise / tolerance
    rough = gram.with_spares(wanted, side)._replace(tolerance=max(tolerance, _ROUGH_TOLERANCE))
    pairs = gram.eigenpairs(matrix, rough, floor)
    count = wanted.among(pairs.values)
    if count > len(pairs.values):
        return None
    if tolerance >= ONE_PASS_TOLERANCE:
        if is_one_pass_enough(pairs.values, count, rounding, rows, tolerance):
            return pairs
        if rows * count >= _SCALED_VALUES_COST * side * side:
            scaled = scaled_values(matrix, rounding, rows)
            least = scaled[-1] if len(scaled) else 0.0
            if is_one_pass_enough(pairs.values, count, rounding, rows, tolerance, least):
                return pairs
    if count > _MOST_REPAIRED_SHARE * side:
        return None
    return _repaired(matrix, pairs, rounding, operator, wanted, floor)
