"""Exact distances: float64 direct differences between rows padded to whole vectors.

Terms are added in the order of ``numpy.sum`` and never fused, so a result has the same bits as
the obvious NumPy expression, on any CPU. Its relative error is under ``(columns + 4) * 2**-53``.
"""

import math
from collections.abc import Callable
from typing import Any

from numba import float64

from fastpca.kernels.jit import family, helper
from fastpca.kernels.span import Float64s, Int64s, length, local
from fastpca.kernels.vector import (
    Vector,
    absolute,
    largest,
    load,
    maximum,
    power,
    splat,
    store,
    total,
)

LANES = 8
Line = Vector(float64, LANES)
# Outside this range a sum of powers may have lost terms to underflow or overflow.
SAFE_LOW, SAFE_HIGH = 1e-280, 1e300


def summation_order(count: int, start: int = 0) -> list[int]:
    """NumPy's pairwise sum, flattened: each run's start, end and the merges that follow it."""
    if count <= 128:
        return [start, start + count, 0]
    half = count // 2 - count // 2 % LANES
    order = summation_order(half, start) + summation_order(count - half, start + half)
    order[-1] += 1
    return order


def summing(term: Callable[..., Any]) -> Any:
    """A helper that sums ``term(a, b, p)`` over two rows."""
    lanewise = helper(term)

    @helper
    def add_terms(a: Float64s, b: Float64s, order: Int64s, p: float) -> float:
        pending, tail, height = local(float64, 64), local(float64, LANES), 0
        for run in range(0, length(order), 3):
            at, end, lanes = order[run], order[run + 1], splat(Line, 0)
            while at + LANES <= end:
                lanes += lanewise(load(Line, a, at), load(Line, b, at), p)
                at += LANES
            result = total(lanes)
            if at < end:
                store(lanewise(load(Line, a, at), load(Line, b, at), p), tail, 0)
                for lane in range(end - at):
                    result += tail[lane]
            for _ in range(order[run + 2]):
                height -= 1
                result += pending[height]
            pending[height] = result
            height += 1
        return pending[0]

    return add_terms


def _square(a: Any, b: Any, p: float) -> Any:
    return (a - b) * (a - b)


def _magnitude(a: Any, b: Any, p: float) -> Any:
    return absolute(a - b)


def _power(a: Any, b: Any, p: float) -> Any:
    base = absolute(a - b)
    if p > 16 or p != int(p):
        return power(base, p)
    result = base
    for _ in range(1, int(p)):
        result *= base
    return result


@helper
def largest_difference(a: Float64s, b: Float64s, columns: int) -> float:
    extreme = splat(Line, 0)
    for at in range(0, columns, LANES):
        extreme = maximum(absolute(load(Line, a, at) - load(Line, b, at)), extreme)
    return largest(extreme)


@family
def measure(metric: str) -> Callable[..., int]:
    add_terms = summing({"manhattan": _magnitude, "minkowski": _power}.get(metric, _square))
    euclidean, minkowski = metric == "euclidean", metric == "minkowski"
    chebyshev, cosine = metric == "chebyshev", metric == "cosine"

    def measure(
        query: Float64s,
        rows: Float64s,
        count: int,
        pitch: int,
        order: Int64s,
        p: float,
        out: Float64s,
    ) -> int:
        """The distance from `query` to each of `count` rows, as `rows.gather` prepares them."""
        columns = order[length(order) - 2]
        for i in range(count):
            row = rows[i * pitch :]
            if chebyshev:
                out[i] = largest_difference(query, row, columns)
                continue
            result, unit = add_terms(query, row, order, p), 1.0
            if (euclidean or minkowski) and not SAFE_LOW < result < SAFE_HIGH:
                result = unit = largest_difference(query, row, columns)
                if 0 < unit < math.inf:
                    result = 0.0
                    for j in range(columns):
                        ratio = abs(query[j] - row[j]) / unit
                        result += ratio * ratio if euclidean else ratio**p
            if euclidean:
                result = math.sqrt(result) * unit
            elif minkowski:
                result = result ** (1 / p) * unit
            elif cosine:
                result = result / 2 if query[columns] == row[columns] else 1.0
            out[i] = result
        return 0

    return measure
