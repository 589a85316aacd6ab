"""Exact distances: float64 direct differences between rows padded to whole vectors.

Terms are added in the order of ``numpy.sum`` and never fused, so a result has the same bits as
the obvious NumPy expression, on any CPU. Its relative error is under ``(columns + 4) * 2**-53``.

Inside kernels, `Any` stands for a SIMD vector, which has no Python type.
"""

import math
from collections.abc import Callable
from typing import Any

from numba import float64

from fastpca.kernels.compiler.jit import family, helper
from fastpca.kernels.compiler.span import Float64s, Int64s, length, local
from fastpca.kernels.compiler.transfer import load, loading_apart, store
from fastpca.kernels.compiler.vector import (
    Vector,
    absolute,
    largest,
    maximum,
    power,
    reducing,
    splat,
    widening,
)
from fastpca.kernels.knn.formula import Formula, Reduction, Root, Term

LANES = 8  # NumPy's sum keeps this many partial sums
Line = Vector(float64, LANES)

# Outside this range a sum of powers may have lost terms to underflow or overflow.
SAFE_LOW = 1e-280
SAFE_HIGH = 1e300

# Half the squared distance between orthogonal unit vectors comes out within this of 1: no term is
# rounded more than 55 times in a norm, nor 51 in the distance. So near a value is reported as 1,
# and rows that share no column then tie exactly.
ORTHOGONAL_ROUNDING = 2.0**-46

# How many rows are measured at once, in the two layouts.
TRANSPOSED_ROWS = LANES  # stored column by column, so that each lane holds one row
SIDE_BY_SIDE_ROWS = 4  # stored one after another

RUN_FIELDS = 3  # the numbers that describe one run in `summation_order`
LONGEST_RUN = 128  # NumPy halves a sum of more terms than this
_PENDING_SUMS = 32 * LANES  # room for a vector of sums at each level of halving
_LARGEST_MULTIPLIED_POWER = 16  # whole powers up to this are cheaper as repeated products
_ROOT_MARGIN = 2.0**-30  # far more than the relative error of a power and its root

# Kernels know a root by its number.
_NO_ROOT = Root.NONE.value
_SQUARE_ROOT = Root.SQUARE_ROOT.value
_HALF = Root.HALF.value


def summation_order(count: int, start: int = 0) -> list[int]:
    """NumPy's pairwise sum as a flat list. For each run of terms it has the start, the end, and
    the number of earlier partial sums that are then added to the run's."""
    if count <= LONGEST_RUN:
        return [start, start + count, 0]
    half = count // 2 - count // 2 % LANES
    order = summation_order(half, start) + summation_order(count - half, start + half)
    order[-1] += 1
    return order


def summing(term: Callable[..., Any], width: int, by_maximum: bool = False) -> Callable[..., Any]:
    """A helper that sums ``term(a, b, p)`` between the row a and each of `width` rows b, and
    returns a vector with a lane for each. If `width` is `TRANSPOSED_ROWS`, the rows b are stored
    column by column; otherwise they are `pitch` apart."""
    Sums = Vector(float64, width)
    Runs = Vector(float64, LANES * width)  # LANES partial sums for each row
    is_transposed = width == TRANSPOSED_ROWS
    column_step = width if is_transposed else 1
    pieces = 1 if is_transposed else width
    lanewise = helper(term)
    join = helper((lambda a, b: maximum(a, b)) if by_maximum else lambda a, b: a + b)
    reduce = reducing(Sums, interleaved=is_transposed, by_maximum=by_maximum)
    widen = widening(Runs, interleaved=is_transposed)
    load_runs = loading_apart(Runs, pieces)
    load_column = loading_apart(Sums, pieces)

    @helper
    def add_singly(
        result: Any, a: Float64s, b: Float64s, pitch: int, at: int, end: int, p: float
    ) -> Any:
        """Add the last columns of a run, which do not fill a vector."""
        for column in range(at, at + LANES - 1):  # a constant count, so that this unrolls
            if column >= end:
                break
            own = splat(Sums, a[column])
            result = join(result, lanewise(own, load_column(b, column * column_step, pitch), p))
        return result

    @helper
    def add_terms(a: Float64s, b: Float64s, pitch: int, order: Int64s, p: float) -> Any:
        # Very short rows have a test of their own, which LLVM lifts out of the caller's loop.
        if is_transposed and order[1] < LANES:
            return add_singly(splat(Sums, 0), a, b, pitch, 0, order[1], p)
        pending = local(float64, _PENDING_SUMS)  # a stack of the earlier runs' sums
        stacked = 0
        run = 0
        while True:
            at = order[run]
            end = order[run + 1]
            result = splat(Sums, 0)
            if at + LANES <= end:
                lanes = splat(Runs, 0)
                while at + LANES <= end:
                    own = widen(load(Line, a, at))
                    lanes = join(lanes, lanewise(own, load_runs(b, at * column_step, pitch), p))
                    at += LANES
                result = reduce(lanes)
            result = add_singly(result, a, b, pitch, at, end, p)
            if length(order) == RUN_FIELDS:
                return result
            for _ in range(order[run + 2]):
                stacked -= width
                result = join(result, load(Sums, pending, stacked))
            store(result, pending, stacked)
            stacked += width
            run += RUN_FIELDS
            if run == length(order):
                return result

    return add_terms


def _square(a: Any, b: Any, p: float) -> Any:
    return (a - b) * (a - b)


def _magnitude(a: Any, b: Any, p: float) -> Any:
    return absolute(a - b)


def _power(a: Any, b: Any, p: float) -> Any:
    base = absolute(a - b)
    if p > _LARGEST_MULTIPLIED_POWER or p != int(p):
        return power(base, p)
    result = base
    for _ in range(1, int(p)):
        result *= base
    return result


def _negated_product(a: Any, b: Any, p: float) -> Any:
    return a * b * -1.0


_TERMS = {
    Term.SQUARE: _square,
    Term.MAGNITUDE: _magnitude,
    Term.POWER: _power,
    Term.NEGATED_PRODUCT: _negated_product,
}


@helper
def largest_difference(a: Float64s, b: Float64s, columns: int) -> float:
    extreme = splat(Line, 0)
    for at in range(0, columns, LANES):
        extreme = maximum(absolute(load(Line, a, at) - load(Line, b, at)), extreme)
    return largest(extreme)


@helper
def _rescaled_root(
    result: float, query: Float64s, row: Float64s, columns: int, p: float, is_square: bool
) -> float:
    """The square or p-th root. A sum outside the safe range is taken again, in units of the
    largest difference."""
    unit = 1.0
    if not SAFE_LOW < result < SAFE_HIGH:
        unit = largest_difference(query, row, columns)
        result = unit
        if 0 < unit < math.inf:
            result = 0.0
            for j in range(columns):
                ratio = abs(query[j] - row[j]) / unit
                result += ratio * ratio if is_square else ratio**p
    if is_square:
        return math.sqrt(result) * unit
    return float(result ** (1 / p) * unit)


@helper
def finish(
    root: int, result: float, query: Float64s, row: Float64s, columns: int, p: float
) -> float:
    """The distance that a sum of terms stands for. `root` is the value of a `Root`."""
    if root == _NO_ROOT:
        return result
    if root != _HALF:
        return _rescaled_root(result, query, row, columns, p, root == _SQUARE_ROOT)
    half = result / 2
    is_orthogonal = abs(half - 1) <= ORTHOGONAL_ROUNDING
    # `preparation` marks a zero vector in the column after its last.
    return 1.0 if is_orthogonal or query[columns] or row[columns] else half


@helper
def largest_sum(root: int, distance: float, p: float) -> float:
    """A sum of terms such that any larger one gives a larger distance."""
    if root == _NO_ROOT:
        return distance
    if root == _HALF:
        return 2 * distance * (1 + 2 * ORTHOGONAL_ROUNDING) + SAFE_LOW
    result = distance * distance if root == _SQUARE_ROOT else distance**p
    result *= 1 + (1 + p) * _ROOT_MARGIN
    return result + SAFE_LOW if result < SAFE_HIGH else math.inf


def term_of(formula: Formula) -> Callable[..., Any]:
    """A helper that gives a formula's terms from two vectors and p."""
    return helper(_TERMS[formula.term])


def summing_terms(term: Term, reduction: Reduction, width: int) -> Callable[..., Any]:
    """`summing` for a formula's term and reduction."""
    return summing(_TERMS[term], width, reduction is Reduction.MAXIMUM)


@family
def measure(formula: Formula) -> Callable[..., int]:
    add_terms = summing_terms(formula.term, formula.reduction, SIDE_BY_SIDE_ROWS)
    root = formula.root.value

    def measure(
        query: Float64s,
        rows: Float64s,
        count: int,
        pitch: int,
        order: Int64s,
        p: float,
        out: Float64s,
    ) -> int:
        """The distance from `query` to each of `count` rows, as `rows.gather` prepares them.
        `rows` and `out` have room for a multiple of `SIDE_BY_SIDE_ROWS`."""
        columns = order[length(order) - 2]  # the end of the last run
        for i in range(0, count, SIDE_BY_SIDE_ROWS):
            store(add_terms(query, rows[i * pitch :], pitch, order, p), out, i)
        for i in range(count):
            out[i] = finish(root, out[i], query, rows[i * pitch :], columns, p)
        return 0

    return measure
