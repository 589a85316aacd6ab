"""The search with no index: every distance exactly, for a vector of points at a time.

A panel of points is read as float64. If its rows are short it is also transposed, so that each lane
holds one point and no sum crosses lanes. The distances have the same bits as `measure` gives.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba import float64, int32
from numba.cpython.unsafe.numbers import trailing_zeros

from fastpca.kernels.compiler.jit import call, family, helper
from fastpca.kernels.compiler.span import Bytes, Float64s, Int32s, Int64s, length, local, prefetch
from fastpca.kernels.compiler.tasks import cancelled, claimed
from fastpca.kernels.compiler.transfer import load, store, transpose
from fastpca.kernels.compiler.vector import Vector, at_most, minimum, smallest, splat
from fastpca.kernels.knn.exact_distance import (
    LANES,
    TRANSPOSED_ROWS,
    Line,
    finish,
    largest_sum,
    summing_terms,
)
from fastpca.kernels.knn.formula import Reduction, Term
from fastpca.kernels.knn.rows import Rows, fetch
from fastpca.kernels.knn.top_k import NOBODY, follows, replace_worst, sort
from fastpca.runtime.machine import MACHINE

MOST_POINTS = 56  # in a panel, so that a bit for each fits a positive int64
_SQUARE = LANES * LANES
_CACHE_LINE = MACHINE.cache_line
_READ_BYTES = 500  # of chosen rows, between one prefetch and the next
_STEPS_AHEAD = 8  # such reads, by which the prefetching leads
_NO_SUM = -1.0  # a limit that no sum is under


class Division(NamedTuple):
    """A task takes one block of the queries through one group of the points."""

    points: int
    queries: int
    k: int
    block: int  # queries in a block
    groups: int  # each keeps its own top k for every query
    panel: int  # points read at a time: whole vectors
    chosen: Int32s  # the row of each point, unless this is empty and the points are all the rows


@helper
def _read_chosen(rows: Rows, chosen: Int32s, count: int, out: Float64s) -> int:
    """Read the first chosen rows, a few at a time, while prefetching later ones, which the hardware
    cannot foresee. Returns whether a value is not finite."""
    step = 1 + _READ_BYTES // rows.row_bytes
    faults = 0
    for top in range(0, count, step):
        size = min(step, count - top)
        ahead = top + _STEPS_AHEAD * step
        for i in range(ahead, min(ahead + size, length(chosen))):
            fetch(rows, chosen[i])
        faults |= call(rows.gather, rows, chosen[top:], size, out[top * rows.pitch :])
    return faults


@helper
def _read(rows: Rows, first: int, count: int, out: Float64s) -> int:
    """Read consecutive rows. Returns whether a value is not finite."""
    numbers = local(int32, MOST_POINTS)
    faults = 0
    for top in range(0, count, MOST_POINTS):
        for i in range(MOST_POINTS):
            numbers[i] = first + top + i
        size = min(MOST_POINTS, count - top)
        faults |= call(rows.gather, rows, numbers, size, out[top * rows.pitch :])
    return faults


@helper
def _transpose_panel(
    batch: Float64s, count: int, pitch: int, panel: Float64s, coming: Bytes, lines: int
) -> None:
    """Store each LANES rows column by column. With each square of values, prefetch so many
    `lines` of the `coming` panel."""
    square = local(float64, _SQUARE)
    fetched = 0
    for top in range(0, count, LANES):
        for left in range(0, pitch, LANES):
            for _ in range(lines):
                prefetch(coming, fetched)
                fetched += _CACHE_LINE
            for i in range(LANES):
                store(load(Line, batch, (top + i) * pitch + left), square, i * LANES)
            transpose(Line, square)
            for i in range(LANES):
                store(load(Line, square, i * LANES), panel, top * pitch + (left + i) * LANES)


def _ranking(term: Term, width: int) -> Callable[..., float]:
    Sums = Vector(float64, width)
    can_be_negative = term is Term.NEGATED_PRODUCT

    @helper
    def rank(
        sums: Float64s,
        limit: float,
        query: Float64s,
        batch: Float64s,
        points: Rows,
        first: int,
        count: int,
        root: int,
        p: float,
        k: int,
        distances: Float64s,
        indices: Int64s,
    ) -> float:
        """Add to one query's top k those of a panel's points whose sums are within `limit`, and
        return the limit for the next panel. The panel has `count` points from `first` on.

        With k = 1, `limit` is the panel's least sum, which as a rule leaves no other point. A
        second pass takes any whose larger sum rounds to the same distance.
        """
        unranked = (1 << count) - 1  # a bit for each point
        for _ in range(1 + (k == 1)):
            hits = 0
            for at in range(0, count, width):
                hits |= at_most(load(Sums, sums, at), limit) << at
            hits &= unranked
            unranked &= ~hits
            while hits:
                i = trailing_zeros(hits)
                hits &= hits - 1
                row = batch[i * points.pitch :]
                distance = finish(root, sums[i], query, row, points.columns, p)
                if follows(distances[0], indices[0], distance, first + i):
                    replace_worst(distances, indices, k, distance, first + i)
            limit = largest_sum(root, distances[0], p)
        # Panels come in order of index, so no later point can beat a distance of 0.
        return limit if distances[0] or can_be_negative else _NO_SUM

    return rank


@family
def search_all_pairs(term: Term, reduction: Reduction, width: int) -> Callable[..., int]:
    add_terms = summing_terms(term, reduction, width)
    rank = _ranking(term, width)
    Sums = Vector(float64, width)
    is_transposed = width == TRANSPOSED_ROWS

    def search_all_pairs(
        queue: Int64s,
        points: Rows,
        queries: Rows,
        division: Division,
        root: int,
        p: float,
        distances: Float64s,
        indices: Int64s,
        room: Float64s,
    ) -> int:
        """Store each group's k nearest, as groups × queries × k. `room` holds two panels, a block
        of queries and a value for each. Returns whether a value is not finite.

        The root is an argument, so that the Euclidean and the cosine distance share one kernel."""
        k = division.k
        pitch = points.pitch
        panel_values = division.panel * pitch
        batch = room  # the panel's points, row after row
        panel = room[panel_values:] if is_transposed else batch
        query_rows = room[2 * panel_values :]
        limits = query_rows[division.block * pitch :]  # the largest sum that each query may want
        sums = local(float64, MOST_POINTS)
        # Prefetching by address only pays if there are no long gaps between the rows.
        is_chosen = length(division.chosen) > 0
        is_dense = not is_chosen and points.row_bytes <= points.stride < 2 * points.row_bytes
        bytes_per_value = (points.stride + pitch - 1) // pitch if is_dense else 0
        lines_per_square = (bytes_per_value * _SQUARE + _CACHE_LINE - 1) // _CACHE_LINE
        for task in claimed(queue):
            first_query = task // division.groups * division.block
            count = min(division.block, division.queries - first_query)
            group = task % division.groups
            first_point = group * division.points // division.groups
            end_point = (group + 1) * division.points // division.groups
            first_answer = (group * division.queries + first_query) * k
            # Transposing prefetches the next panel. Without it, each query prefetches a part.
            lines_per_query = 0
            if not is_transposed and count > 2:
                lines_per_query = panel_values * bytes_per_value // (_CACHE_LINE * count)
            for at in range(0, panel_values, LANES):  # stale values could be slow subnormals
                store(splat(Line, 0), batch, at)
            if _read(queries, first_query, count, query_rows):
                return 1
            for at in range(first_answer, first_answer + count * k):
                distances[at] = math.inf
                indices[at] = NOBODY
            for query in range(count):
                limits[query] = math.inf
            for top in range(first_point, end_point, division.panel):
                size = min(division.panel, end_point - top)
                if is_chosen:
                    fault = _read_chosen(points, division.chosen[top:], size, batch)
                else:
                    fault = _read(points, top, size, batch)
                if fault or cancelled(queue):
                    return 1
                coming = points.data[(top + division.panel) * points.stride :]
                if is_transposed and count:
                    _transpose_panel(batch, size, pitch, panel, coming, lines_per_square)
                for query in range(count):
                    for line in range(query * lines_per_query, (query + 1) * lines_per_query):
                        prefetch(coming, _CACHE_LINE * line)
                    row = query_rows[query * pitch :]
                    least = splat(Sums, math.inf)
                    for at in range(0, size, width):
                        some_sums = add_terms(row, panel[at * pitch :], pitch, points.order, p)
                        store(some_sums, sums, at)
                        least = minimum(some_sums, least)
                    if not at_most(least, limits[query]):
                        continue
                    limit = smallest(least) if k == 1 else limits[query]
                    best = distances[first_answer + query * k :]
                    numbers = indices[first_answer + query * k :]
                    limits[query] = rank(
                        sums, limit, row, batch, points, top, size, root, p, k, best, numbers
                    )
            for at in range(first_answer, first_answer + count * k, k):
                sort(distances[at:], indices[at:], k)
        return 0

    return search_all_pairs
