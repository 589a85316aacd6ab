"""Screening one leaf for a list of queries on the integer tile.

With q and x measured from the leaf's centre, the tile bounds ``q · x`` from above, and so the
squared distance from below: see docs/search.md. Only points within a query's reach by that bound
leave the registers.
"""

import math
from typing import NamedTuple

from numba import float32, int32
from numba.cpython.unsafe.numbers import trailing_zeros

from fastpca.kernels.collect import Answers, Goal, Pending, admit, offer
from fastpca.kernels.cpu import TARGET
from fastpca.kernels.distance import SAFE_HIGH
from fastpca.kernels.encode import (
    BIAS,
    ERROR,
    KIND,
    LENGTH,
    PANEL,
    RADIUS,
    SIZES,
    Leaves,
    extent,
    round_off,
)
from fastpca.kernels.jit import Kernel, call, helper
from fastpca.kernels.rows import BATCH, Rows, fetch
from fastpca.kernels.span import Float32s, Float64s, Int32s, local, prefetch
from fastpca.kernels.tile import Walk, screening
from fastpca.kernels.vector import Vector, at_least, convert, fma, load

GROUP, LANES, VECTOR_BYTES = TARGET.tile_rows, KIND.lanes(TARGET), TARGET.vector_bytes
DEPTH, _SUMS = KIND.depth, GROUP * PANEL
Real, Word = Vector(float32, LANES), Vector(int32, LANES)
screen = screening(KIND)
QUERY, BASE, MARGIN, SLACK, UNIT, PER_UNIT, TERMS = range(7)


class Search(NamedTuple):
    """Everything that stays the same while one thread works."""

    points: Rows
    leaves: Leaves
    goal: Goal
    rounding: float  # bounds the relative error of a float64 squared distance
    settle: int  # the address of that kernel
    # Room for a block of queries, as coded for one leaf:
    words: Int32s
    starts: Int32s
    slopes: Float32s
    thresholds: Float32s
    terms: Float64s  # TERMS for each, which turn the tile's sums into bounds


@helper
def _threshold(terms: Float64s, reach: float) -> float:
    """The score from which a point may be within reach, lowered to allow for float32."""
    exact = (terms[BASE] - reach) * terms[PER_UNIT]
    return exact - abs(exact) * 2.0**-22 - 2.0**-80


@Kernel
def scan_directly(
    search: Search, answers: Answers, pending: Pending, leaf: int, active: Int32s, count: int
) -> int:
    """Measure every point of a leaf. Returns whether a value is not finite."""
    rows, leaves, size = search.points, search.leaves, search.leaves.counts[leaf]
    for top in range(0, size, BATCH):
        points, batch = leaves.members[leaves.starts[leaf] + top :], min(BATCH, size - top)
        if call(rows.gather, rows, points, batch, pending.batch):
            return 1
        for i in range(batch, min(2 * BATCH, size - top)):
            fetch(rows, points[i])
        for i in range(count):
            offer(search.goal, answers, pending, active[i], rows, leaves.next_copy, points, batch)
    return 0


@helper
def _code_query(search: Search, leaf: int, row: Float64s, reach: float, slot: int) -> int:
    """Fill a slot. Returns 1, or 0 if the leaf is out of reach, or -1 if the lengths overflow."""
    leaves, pitch = search.leaves, search.points.pitch
    centre, sizes = leaves.centres[leaf * pitch :], leaves.sizes[leaf * SIZES :]
    peak, squares = extent(row, centre, pitch)
    if not squares < SAFE_HIGH:
        return -1
    norm, radius = math.sqrt(squares), sizes[RADIUS]
    gap = norm * (1 - search.rounding) - radius * (1 + search.rounding)
    if gap > 0 and gap * gap > reach:
        return 0
    scale = max(peak / leaves.limit, radius * 2.0**-40)
    gain, terms = 1 / scale, search.terms[slot * TERMS :]
    errors, code_sum = round_off(row, centre, pitch, gain, search.words[slot * (pitch // DEPTH) :])
    error, span = math.sqrt(errors), norm * gain
    slack = (error + span * 2.0**-20) * sizes[LENGTH] + (span + error) * sizes[ERROR]
    whole_slack = int(slack * (1 + search.rounding)) + 2
    margin = squares * search.rounding + radius * (radius + scale) * 2.0**-80
    terms[BASE], terms[MARGIN], terms[SLACK] = squares - margin, 2 * margin, 2 * whole_slack
    terms[UNIT], terms[PER_UNIT] = 2 * scale * radius, gain / (2 * radius)
    search.starts[slot], search.slopes[slot] = whole_slack - BIAS * code_sum, radius * gain
    search.thresholds[slot] = _threshold(terms, reach)
    return 1


@Kernel
def scan_codes(
    search: Search, answers: Answers, pending: Pending, leaf: int, active: Int32s, count: int
) -> int:
    """Admit the candidates in a leaf. Returns how many queries were too far away to be coded,
    having moved them to the front of `active`."""
    rows, leaves, goal, filled, uncoded = search.points, search.leaves, search.goal, 0, 0
    for i in range(count):
        query = active[i]
        row = pending.queries[query * rows.pitch :]
        outcome = _code_query(search, leaf, row, pending.reaches[query], filled)
        if outcome < 0:
            active[i], active[uncoded], uncoded = active[uncoded], query, uncoded + 1
        elif outcome:
            search.terms[filled * TERMS + QUERY], filled = query, filled + 1
    groups = (filled + GROUP - 1) // GROUP
    for idle in range(filled, groups * GROUP):
        search.slopes[idle], search.thresholds[idle] = 0.0, math.inf  # whatever its codes
    first, size, steps = leaves.positions[leaf], leaves.counts[leaf], leaves.steps
    members, stride = leaves.members[leaves.starts[leaf] :], rows.pitch // DEPTH
    walk = Walk(steps, steps, 4 * stride, 4, 0, VECTOR_BYTES, 4 * PANEL)
    radius, sums = leaves.sizes[leaf * SIZES + RADIUS], local(int32, _SUMS)
    lines = (steps * PANEL // 16 + groups) // max(groups, 1)
    for top in range(0, size if groups else 0, PANEL):  # a panel stays in L1 for all the groups
        codes = leaves.codes[(first + top) * steps :]
        scales, heights = leaves.scales[first + top :], leaves.heights[first + top :]
        for group in range(groups):
            for line in range(group * lines, (group + 1) * lines if groups > 2 else 0):
                prefetch(codes, steps * PANEL + 16 * line)
            slot = group * GROUP
            words, starts = search.words[slot * stride :], search.starts[slot:]
            slopes, thresholds = search.slopes[slot:], search.thresholds[slot:]
            hits = screen(walk, (words, codes, starts, slopes, thresholds, scales, heights, sums))
            while hits:
                i, hits = trailing_zeros(hits), hits & hits - 1
                terms, own, lanes = search.terms[(slot + i) * TERMS :], sums[i * PANEL :], 0
                for at in range(0, PANEL, LANES):
                    scaled = convert(Real, load(Word, own, at)) * load(Real, scales, at)
                    scores = fma(load(Real, heights, at), -slopes[i], scaled)
                    lanes |= at_least(scores, thresholds[i]) << at
                lanes &= (1 << min(PANEL, size - top)) - 1
                query = int(terms[QUERY])
                while lanes:
                    j, lanes = trailing_zeros(lanes), lanes & lanes - 1
                    height, unit = heights[j] * (2 * radius * radius), terms[UNIT] * scales[j]
                    low = terms[BASE] + height - unit * own[j]
                    high = low + unit * terms[SLACK] + height * 2.0**-18 + terms[MARGIN]
                    if admit(goal, pending, query, members[top + j], low, high):
                        call(
                            search.settle, goal, answers, pending, query, rows, leaves.next_copy, 0
                        )
                thresholds[i] = _threshold(terms, pending.reaches[query])
    return uncoded
