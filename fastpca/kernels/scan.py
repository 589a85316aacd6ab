"""Screening one leaf for a list of queries on the integer tile.

With q and x measured from the leaf's centre, the tile bounds ``q · x`` from above, and so the
squared distance from below: see docs/search.md. Only points within a query's reach by that bound
leave the registers.
"""

import math
from typing import NamedTuple

from numba import float32, float64, int32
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
from fastpca.kernels.span import Int32s, length, local
from fastpca.kernels.tile import Walk, screening
from fastpca.kernels.vector import Vector, at_least, convert, fma, load

GROUP, LANES, VECTOR_BYTES = TARGET.tile_rows, KIND.lanes(TARGET), TARGET.vector_bytes
_SUMS = GROUP * PANEL
Real, Word = Vector(float32, LANES), Vector(int32, LANES)
screen = screening(KIND)


class Search(NamedTuple):
    """Everything that stays the same while one thread works."""

    points: Rows
    leaves: Leaves
    goal: Goal
    rounding: float  # bounds the relative error of a float64 squared distance
    settle: int  # the address of that kernel
    words: Int32s  # room for the codes of a group of queries


@helper
def _threshold(base: float, reach: float, per_unit: float) -> float:
    """The score from which a point may be within reach, lowered to allow for float32."""
    exact = (base - reach) * per_unit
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


@Kernel
def scan_codes(
    search: Search, answers: Answers, pending: Pending, leaf: int, active: Int32s, count: int
) -> int:
    """Admit the candidates in a leaf. Returns how many queries were too far away to be coded,
    having moved them to the front of `active`."""
    rows, leaves, goal, pitch = search.points, search.leaves, search.goal, search.points.pitch
    centre, sizes = leaves.centres[leaf * pitch :], leaves.sizes[leaf * SIZES :]
    radius, first, size = sizes[RADIUS], leaves.positions[leaf], leaves.counts[leaf]
    members, stride = leaves.members[leaves.starts[leaf] :], length(search.words) // GROUP
    walk = Walk(leaves.steps, leaves.steps, 4 * stride, 4, 0, VECTOR_BYTES, 4 * PANEL)
    queries, starts, sums = local(int32, GROUP), local(int32, GROUP), local(int32, _SUMS)
    slopes, thresholds = local(float32, GROUP), local(float32, GROUP)
    bases, tops, units = local(float64, GROUP), local(float64, GROUP), local(float64, GROUP)
    slacks, per_units = local(float64, GROUP), local(float64, GROUP)
    height_unit, taken, uncoded = 2 * radius * radius, 0, 0
    while taken < count:
        filled = 0
        while taken < count and filled < GROUP:
            query, taken = active[taken], taken + 1
            row, reach = pending.queries[query * pitch :], pending.reaches[query]
            peak, squares = extent(row, centre, pitch)
            if not squares < SAFE_HIGH:
                active[taken - 1], active[uncoded], uncoded = active[uncoded], query, uncoded + 1
                continue
            norm = math.sqrt(squares)
            gap = norm * (1 - search.rounding) - radius * (1 + search.rounding)
            if gap > 0 and gap * gap > reach:
                continue
            scale = max(peak / leaves.limit, radius * 2.0**-40)
            gain = 1 / scale
            errors, code_sum = round_off(row, centre, pitch, gain, search.words[filled * stride :])
            error, span = math.sqrt(errors), norm * gain
            slack = (error + span * 2.0**-20) * sizes[LENGTH] + (span + error) * sizes[ERROR]
            whole_slack = int(slack * (1 + search.rounding)) + 2
            margin = squares * search.rounding + radius * (radius + scale) * 2.0**-80
            queries[filled], starts[filled] = query, whole_slack - BIAS * code_sum
            bases[filled], tops[filled], slacks[filled] = (
                squares - margin,
                2 * margin,
                2 * whole_slack,
            )
            units[filled], per_units[filled] = 2 * scale * radius, gain / (2 * radius)
            slopes[filled] = radius * gain
            thresholds[filled] = _threshold(bases[filled], reach, per_units[filled])
            filled += 1
        for idle in range(filled, GROUP):
            starts[idle], slopes[idle], thresholds[idle] = 0, 0.0, math.inf
        for top in range(0, size if filled else 0, PANEL):
            codes = leaves.codes[(first + top) * leaves.steps :]
            scales, heights = leaves.scales[first + top :], leaves.heights[first + top :]
            hits = screen(
                walk, (search.words, codes, starts, slopes, thresholds, scales, heights, sums)
            )
            while hits:
                i, hits = trailing_zeros(hits), hits & hits - 1
                query, lanes = queries[i], 0
                for at in range(0, PANEL, LANES):
                    scaled = convert(Real, load(Word, sums, i * PANEL + at)) * load(
                        Real, scales, at
                    )
                    scores = fma(load(Real, heights, at), -slopes[i], scaled)
                    lanes |= at_least(scores, thresholds[i]) << at
                lanes &= (1 << min(PANEL, size - top)) - 1
                while lanes:
                    j, lanes = trailing_zeros(lanes), lanes & lanes - 1
                    height, unit = heights[j] * height_unit, units[i] * scales[j]
                    low = bases[i] + height - unit * sums[i * PANEL + j]
                    if low <= pending.reaches[query]:
                        high = low + unit * slacks[i] + height * 2.0**-18 + tops[i]
                        if admit(goal, pending, query, members[top + j], low, high):
                            call(
                                search.settle,
                                goal,
                                answers,
                                pending,
                                query,
                                rows,
                                leaves.next_copy,
                                0,
                            )
                thresholds[i] = _threshold(bases[i], pending.reaches[query], per_units[i])
    return uncoded
