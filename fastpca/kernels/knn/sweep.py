"""Scanning a leaf for queries that lie together, with only the pairs that are close along one axis.

The queries are coded once, about their *home*, and the *axis* δ runs there from the leaf's centre.
A point's *height* is how far it lies along the axis. A query can only have a neighbour at its own
height less its pruning radius, or above: that is its *need*. With the points sorted by height and
the queries by need, the pairs that are left form a staircase, and as a rule a small one.

docs/search-bound.md has the bound, in which the heights also make up for the two centres.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba import float32, float64, int32

from fastpca.kernels.compiler.conversion import convert
from fastpca.kernels.compiler.jit import call, family, helper
from fastpca.kernels.compiler.span import Float32s, Float64s, Int32s, local
from fastpca.kernels.compiler.transfer import load, load_first, store, store_first
from fastpca.kernels.compiler.vector import (
    Vector,
    fma,
    largest,
    maximum,
    minimum,
    smallest,
    splat,
    square_root,
)
from fastpca.kernels.knn.allowances import (
    FLOAT32_UNDERFLOW,
    SMALLEST_POINT_SCALE,
    SMALLEST_QUERY_SCALE,
    SMALLEST_RADIUS,
    SWEEP_ROUNDING,
    SWEEP_ROUNDINGS,
)
from fastpca.kernels.knn.candidates import Answers, Pending
from fastpca.kernels.knn.coding import PANEL, RADIUS, SIZES
from fastpca.kernels.knn.distance_bounds import TERMS, TWICE_SLACK, slack_of
from fastpca.kernels.knn.exact_distance import LANES, SAFE_HIGH, Line
from fastpca.kernels.knn.panels import (
    SCORE_LANES,
    Scores,
    Sums,
    panel_at,
    scores_at,
    screening_groups,
)
from fastpca.kernels.knn.quantization import (
    CODE_STATS,
    CODE_SUM,
    INVERSE_SCALE,
    SCALE,
    SQUARED_NORM,
)
from fastpca.kernels.knn.query_coding import GROUP, Search, activate, make_idle
from fastpca.kernels.knn.staircase import Staircase, list_at_most, sort_leaf
from fastpca.kernels.tiles.dot import Kind

STRIP = 4 * SCORE_LANES  # queries whose products with the axis are summed at once
Strip = Vector(float32, STRIP)
Singles = Vector(float32, LANES)
_LOWEST = -4.0  # below any height, in units of the leaf's radius
# The lengths of axis, in those units, at which a leaf is swept. A shorter one says little, and the
# allowance for rounding would swamp it. A longer one could overflow float32.
_SHORTEST_AXIS = 1 / 16
_LONGEST_AXIS = 2.0**20
_LEAST_SCALE = 2.0**-10  # of a query, over the geometric mean of its block's


class Coded(NamedTuple):
    """A block of queries q′, as measured from their home, with room for whole strips."""

    codes: Int32s
    stats: Float64s  # `CODE_STATS` for each
    scales: Float64s  # s
    norms: Float64s  # ‖q′‖
    strips: Float32s  # q′ / s: each strip has its queries' first column, then their second, ...
    products: Float64s  # δ·q′, for the present leaf


class Sweep(NamedTuple):
    """One thread's room for sweeps."""

    scan_codes: int  # the address of that kernel
    queries: Coded
    axis: Float32s  # δ over its scale
    stairs: Staircase


@helper
def code_block(
    search: Search, pending: Pending, out: Coded, home: int, active: Int32s, count: int
) -> float:
    """Code the queries, which `active` lists in order, about the centre of the leaf `home`.
    Returns the radius of the largest leaf that they can sweep, which is 0 if one overflows."""
    pitch = search.points.pitch
    center = search.leaves.centers[home * pitch :]
    quantize = search.leaves.quantize
    rows = pending.queries
    # A query at the very centre needs some scale. Outliers must not raise that for all the others.
    call(quantize, rows, active, count, pitch, center, SMALLEST_RADIUS, out.codes, out.stats)
    mean_log = 0.0
    for query in range(count):
        mean_log += math.log(out.stats[query * CODE_STATS + SCALE]) / count
    least_scale = math.exp(mean_log) * _LEAST_SCALE
    call(quantize, rows, active, count, pitch, center, least_scale, out.codes, out.stats)
    for query in range(count):
        stats = out.stats[query * CODE_STATS :]
        if not stats[SQUARED_NORM] < SAFE_HIGH:
            return 0.0
        out.scales[query] = stats[SCALE]
        out.norms[query] = math.sqrt(stats[SQUARED_NORM])
        row = pending.queries[query * pitch :]
        lane = out.strips[query // STRIP * STRIP * pitch + query % STRIP :]
        for j in range(pitch):
            lane[j * STRIP] = (row[j] - center[j]) * stats[INVERSE_SCALE]
    return least_scale / SMALLEST_QUERY_SCALE


@helper
def _rounding(search: Search) -> float:
    return (search.points.pitch + SWEEP_ROUNDINGS) * SWEEP_ROUNDING


@helper
def _find_needs(
    search: Search, pending: Pending, sweep: Sweep, count: int, axis: Float64s, radius: float
) -> float:
    """Store each query's product with the axis, and its need. Returns the least need."""
    pitch = search.points.pitch
    queries = sweep.queries
    needs = sweep.stairs.needs
    for top in range(0, count, STRIP):
        sums = splat(Strip, 0)
        for j in range(pitch):
            sums = fma(load(Strip, queries.strips, top * pitch + j * STRIP), sweep.axis[j], sums)
        store(sums, needs, top)
    length = math.sqrt(axis[SQUARED_NORM])
    rounding = _rounding(search)
    for at in range(0, count, LANES):
        scales = load(Line, queries.scales, at)
        products = convert(Line, load(Singles, needs, at)) * scales * axis[SCALE]
        store(products, queries.products, at)
        reach = square_root(load_first(Line, pending.pruning_radii, at, count - at))
        lost = (load(Line, queries.norms, at) + reach + (length + radius)) * rounding
        lost += scales * FLOAT32_UNDERFLOW  # q′ / s underflows if s has been raised far enough
        exact = (products * (1 / length) + length - reach - lost) * (1 / radius)
        store(convert(Singles, maximum(exact, _LOWEST)), needs, at)
    for padding in range(count, count + SCORE_LANES):
        needs[padding] = math.inf
    least = splat(Scores, math.inf)
    for at in range(0, count, SCORE_LANES):
        least = minimum(load(Scores, needs, at), least)
    return smallest(least)


@helper
def _fill_slots(
    search: Search,
    pending: Pending,
    queries: Coded,
    leaf: int,
    active: Int32s,
    count: int,
    axis: Float64s,
    axis_slack: int,
) -> None:
    """Give the queries in `active` their slots, with the codes that they have already."""
    radius = search.leaves.sizes[leaf * SIZES + RADIUS]
    words = search.points.pitch // search.leaves.depth
    span = math.sqrt(axis[SQUARED_NORM]) + radius
    rounding = _rounding(search)
    make_idle(search, count // GROUP * GROUP, count)
    for slot in range(count):
        query = active[slot]
        for at in range(0, words, SCORE_LANES):
            code = load_first(Sums, queries.codes, query * words + at, words - at)
            store_first(code, search.codes, slot * words + at, words - at)
        stats = queries.stats[query * CODE_STATS :]
        own = stats[SQUARED_NORM] + 2 * queries.products[query] + axis[SQUARED_NORM]
        lost = (queries.norms[query] + span) ** 2 * rounding
        activate(search, pending, leaf, slot, query, stats, own, lost)
        search.slopes[slot] = radius * stats[INVERSE_SCALE]
        further_slack = axis_slack * axis[SCALE] * stats[INVERSE_SCALE]
        search.terms[slot * TERMS + TWICE_SLACK] += 2 * further_slack


@family
def sweep_leaf(kind: Kind) -> Callable[..., int]:
    screen_axis = screening_groups(kind, 1)

    @helper
    def find_heights(
        search: Search, heights: Float32s, leaf: int, axis: Float64s, slack: int
    ) -> float:
        """Store the heights, from the axis's code in the first slot. Returns the greatest."""
        leaves = search.leaves
        search.slopes[0] = 0.0
        search.initial_sums[0] = slack - leaves.bias * int(axis[CODE_SUM])
        search.thresholds[0] = -math.inf  # so that the tile always stores its sums
        to_height = axis[SCALE] / math.sqrt(axis[SQUARED_NORM])
        size = leaves.counts[leaf]
        sums = local(int32, PANEL)
        for top in range(0, size, PANEL):
            panel = panel_at(leaves, leaf, top)
            screen_axis(search, panel, 0, sums)
            for at in range(0, PANEL, SCORE_LANES):
                store(scores_at(panel, sums, at, 0, 0.0) * to_height, heights, top + at)
        for padding in range(size, size + SCORE_LANES):
            heights[padding] = -math.inf
        highest = splat(Scores, -math.inf)
        for at in range(0, size, SCORE_LANES):
            highest = maximum(load(Scores, heights, at), highest)
        return largest(highest)

    def sweep_leaf(
        search: Search,
        answers: Answers,
        pending: Pending,
        sweep: Sweep,
        leaf: int,
        home: Float64s,
        active: Int32s,
        count: int,
    ) -> int:
        """Admit a coded leaf's candidates for the block that `code_block` has coded about `home`.

        A pair is left out only if its gap along the axis, with every rounding in its favour, is
        beyond the pruning radius. Where a sweep does not apply or would not pay, this only lists
        the queries that must scan the leaf, in `active`. It returns their number.
        """
        leaves = search.leaves
        stairs = sweep.stairs
        pitch = search.points.pitch
        center = leaves.centers[leaf * pitch :]
        sizes = leaves.sizes[leaf * SIZES :]
        axis = local(float64, CODE_STATS)
        active[0] = 0
        call(
            leaves.quantize,
            home,
            active,
            1,
            pitch,
            center,
            SMALLEST_POINT_SCALE,
            search.codes,
            axis,
        )
        relative_length = math.sqrt(axis[SQUARED_NORM]) / sizes[RADIUS]
        if not (
            _SHORTEST_AXIS < relative_length < _LONGEST_AXIS and axis[SQUARED_NORM] < SAFE_HIGH
        ):
            for query in range(count):
                active[query] = query
            return count
        for j in range(pitch):
            sweep.axis[j] = (home[j] - center[j]) * axis[INVERSE_SCALE]
        least = _find_needs(search, pending, sweep, count, axis, sizes[RADIUS])
        if least > 1:  # no point is farther from the centre than the radius
            return 0
        slack = slack_of(axis, sizes, search.rounding)
        top = find_heights(search, stairs.heights, leaf, axis, slack)
        near = list_at_most(stairs.needs, count, top, stairs.near_queries)
        if near and sort_leaf(search, stairs, leaf, near, top, least, relative_length, active):
            _fill_slots(search, pending, sweep.queries, leaf, active, near, axis, slack)
            return call(sweep.scan_codes, stairs.sorted, answers, pending, 0, active, near)
        for i in range(near):
            active[i] = stairs.near_queries[i]
        return near

    return sweep_leaf
