"""Exact distances between sparse rows, with the very bits that the same rows give when dense.

A dense sum has a fixed shape. It is halved until its *runs* are short, and each run is added up in
lanes; see `exact_distance.summation_order`. Adding a zero changes nothing, so the stored cells are
put through that same shape, and the rest are skipped.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba import float64, int64

from fastpca.kernels.compiler.jit import Kernel, family, helper
from fastpca.kernels.compiler.span import Float32s, Float64s, Int32s, Int64s, length, local
from fastpca.kernels.compiler.transfer import load, store
from fastpca.kernels.compiler.vector import splat
from fastpca.kernels.knn.exact_distance import LANES, LONGEST_RUN, Line, finish, term_of
from fastpca.kernels.knn.formula import Formula, Reduction, Root
from fastpca.kernels.knn.preparation import rescaling_for

_FIRST_TURN = 1 << 30  # the bit of a path that says in which half of the whole row a run lies
_PAST_THE_END = 2 * _FIRST_TURN  # a path that parts from every other before the first turn
_LEVELS = 32


class SparseRows(NamedTuple):
    """Row i has the cells ``starts[i]:starts[i + 1]``, in order of column."""

    starts: Int64s
    columns: Int32s
    values: Float64s
    lists: Int32s  # for each cell, the number of its column's list in the index
    weights: Float32s  # the values as they are scored: scaled to about 1, or to a unit row
    halves: Float64s  # for each row, half of its weights' overlap with themselves
    # For unit rows: each one's length as a dense row gets it, once it has been needed, or 0.
    # Threads may store one at the same time, but they store the same bits.
    norms: Float64s


class Shape(NamedTuple):
    """The shape of the dense sum."""

    width: int
    paths: Int32s  # the path of every `LANES`-th column; empty if there are too many to list


class Pair(NamedTuple):
    """Room for two rows, cut down to the columns that either of them has."""

    columns: Int32s
    query: Float64s
    point: Float64s
    terms: Float64s
    unit_query: Float64s  # each row's own cells, scaled to unit length
    unit_point: Float64s


@helper
def _find_path(width: int, column: int) -> int:
    """The turns that lead to a column's run, a bit for each halving, from `_FIRST_TURN` down."""
    path = 0
    turn = _FIRST_TURN
    while width > LONGEST_RUN:
        half = width // 2 - width // 2 % LANES
        is_second = column >= half
        path |= turn * is_second
        column -= half * is_second
        width = width - half if is_second else half
        turn >>= 1
    return path


@Kernel
def list_paths(shape: Shape) -> int:
    """Fill in `Shape.paths`. Runs begin at multiples of `LANES`, so the list is exact."""
    for i in range(length(shape.paths)):
        shape.paths[i] = _find_path(shape.width, i * LANES)
    return 0


@helper
def _path_at(shape: Shape, columns: Int32s, at: int, count: int) -> int:
    if at == count:
        return _PAST_THE_END
    column = int64(columns[at])
    if length(shape.paths):
        return int64(shape.paths[column // LANES])
    return _find_path(shape.width, column)


@helper
def _ordered_sum(shape: Shape, columns: Int32s, terms: Float64s, count: int) -> float:
    """The sum of terms that stand in these columns of a dense row."""
    first_single = shape.width - shape.width % LANES  # the rest do not fill a vector
    lanes = local(float64, LANES)
    pending = local(float64, _LEVELS)  # a stack of the sums of earlier halves
    # Where each of those parts from what follows. Halves that part later are added sooner.
    partings = local(int64, _LEVELS)
    stacked = 0
    result = 0.0
    at = 0
    following = _path_at(shape, columns, 0, count)
    while at < count:
        path = following
        store(splat(Line, 0), lanes, 0)
        while following == path and columns[at] < first_single:
            lanes[columns[at] & (LANES - 1)] += terms[at]
            at += 1
            following = _path_at(shape, columns, at, count)
        first_lanes = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
        result = first_lanes + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]))
        while following == path:
            result += terms[at]
            at += 1
            following = _path_at(shape, columns, at, count)
        parting = path ^ following
        while stacked and partings[stacked - 1] < parting:
            stacked -= 1
            result += pending[stacked]
        pending[stacked] = result
        partings[stacked] = parting
        stacked += 1
    return result


@helper
def _normalize(shape: Shape, rows: SparseRows, row: int, spare: Float64s, out: Float64s) -> bool:
    """Store a row's cells as `preparation` scales them. Returns whether it is a zero vector."""
    first = rows.starts[row]
    count = rows.starts[row + 1] - first
    values = rows.values[first:]
    norm = rows.norms[row]
    factor = 1.0
    while not norm:
        for i in range(count):
            spare[i] = (values[i] * factor) * (values[i] * factor)
        squared_norm = _ordered_sum(shape, rows.columns[first:], spare, count)
        norm = math.sqrt(squared_norm)
        if factor != 1:
            break
        factor = rescaling_for(squared_norm)
        norm = norm if factor == 1 else 0.0
        rows.norms[row] = norm
    divisor = norm if norm else 1.0
    for i in range(count):
        out[i] = values[i] * factor / divisor
    return not norm


@helper
def _merge(
    pair: Pair,
    query_columns: Int32s,
    query: Float64s,
    query_count: int,
    point_columns: Int32s,
    point: Float64s,
    point_count: int,
) -> int:
    """Line two rows up, and pad them with a vector of zeros. Returns how many columns they have."""
    i = 0
    j = 0
    count = 0
    while i < query_count and j < point_count:  # with no branch inside, as it could not be foreseen
        column = min(query_columns[i], point_columns[j])
        is_in_query = query_columns[i] == column
        is_in_point = point_columns[j] == column
        pair.columns[count] = column
        pair.query[count] = query[i] * is_in_query
        pair.point[count] = point[j] * is_in_point
        i += is_in_query
        j += is_in_point
        count += 1
    for rest in range(query_count - i + point_count - j):
        is_in_query = i < query_count
        pair.columns[count] = query_columns[i + rest] if is_in_query else point_columns[j + rest]
        pair.query[count] = query[i + rest] if is_in_query else 0.0
        pair.point[count] = 0.0 if is_in_query else point[j + rest]
        count += 1
    store(splat(Line, 0), pair.query, count)
    store(splat(Line, 0), pair.point, count)
    return count


@family
def measure_sparse(formula: Formula) -> Callable[..., int]:
    term = term_of(formula)
    root = formula.root.value
    is_between_units = formula.root is Root.HALF
    by_maximum = formula.reduction is Reduction.MAXIMUM

    def measure_sparse(
        shape: Shape,
        queries: SparseRows,
        query: int,
        points: SparseRows,
        chosen: Int32s,
        count: int,
        p: float,
        pair: Pair,
        out: Float64s,
    ) -> int:
        """The distance from one query to each of `count` chosen points, as `measure` gives it.
        Each field of `pair` has room for the cells of both rows, and a vector more."""
        first = queries.starts[query]
        query_columns = queries.columns[first:]
        query_count = queries.starts[query + 1] - first
        query_values = pair.unit_query if is_between_units else queries.values[first:]
        is_zero = False
        if is_between_units:
            is_zero = _normalize(shape, queries, query, pair.terms, query_values)
        for i in range(count):
            point = int64(chosen[i])
            first = points.starts[point]
            point_count = points.starts[point + 1] - first
            values = pair.unit_point if is_between_units else points.values[first:]
            has_zero = is_zero
            if is_between_units:
                has_zero |= _normalize(shape, points, point, pair.terms, values)
            columns = points.columns[first:]
            size = _merge(
                pair, query_columns, query_values, query_count, columns, values, point_count
            )
            for at in range(0, size, LANES):
                terms = term(load(Line, pair.query, at), load(Line, pair.point, at), p)
                store(terms, pair.terms, at)
            result = 0.0
            if by_maximum:
                for at in range(size):
                    result = max(result, pair.terms[at])
            else:
                result = _ordered_sum(shape, pair.columns, pair.terms, size)
            pair.query[size] = has_zero
            out[i] = finish(root, result, pair.query, pair.point, size, p)
        return 0

    return measure_sparse
