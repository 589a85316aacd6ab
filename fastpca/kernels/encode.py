"""Quantising vectors about a leaf's centre, and laying a leaf's points out for the tile.

A vector x is stored as ``centre + scale * codes``. docs/search.md derives the bound that the scan
builds from the lengths and rounding errors recorded here.
"""

import math
from typing import Any, NamedTuple

import numba
from numba import float64, int32

from fastpca.kernels.cpu import TARGET
from fastpca.kernels.distance import LANES, SAFE_HIGH, Line
from fastpca.kernels.dot import INT8, INT16
from fastpca.kernels.jit import Kernel, call, helper
from fastpca.kernels.rows import BATCH, Rows, fetch
from fastpca.kernels.span import Float32s, Float64s, Int32s, Int64s, length, local
from fastpca.kernels.tasks import claimed
from fastpca.kernels.tile import widest
from fastpca.kernels.vector import (
    Vector,
    absolute,
    convert,
    fma,
    largest,
    load,
    maximum,
    nearest,
    splat,
    store,
    total,
)

KIND = INT8 if TARGET.has_byte_dot else INT16
PANEL = widest(KIND) * KIND.lanes(TARGET)  # points in one tile
BIAS = KIND.bias(TARGET)
_BIAS_WORD = BIAS * 0x01010101
_LONG = 32 if TARGET.register_bytes == 64 else 16  # lanes enough to hide the additions' latency

# The columns of `Leaves.sizes`. LENGTH and ERROR are the largest in the leaf, in code units.
RADIUS, LENGTH, ERROR, SIZES = range(4)
SMALLEST_RADIUS = 1e-100
NEVER_HITS = 3e38


class Leaves(NamedTuple):
    """Leaf i has ``counts[i]`` distinct points from ``members[starts[i]]`` on.

    Their codes, scales and heights begin at ``positions[i]``, a multiple of `PANEL`; a panel's
    codes are stored word by word. A leaf of infinite radius has no codes and is searched directly.
    """

    members: Int32s
    next_copy: Int32s  # for each point, the next that equals it, or 0
    starts: Int64s
    counts: Int64s
    positions: Int64s
    centres: Float64s
    sizes: Float64s
    codes: Int32s
    scales: Float32s  # scale / radius
    heights: Float32s  # just under half the squared length, over the squared radius
    steps: int  # words in a code
    limit: float  # the largest code


def _sweeps(lanes: int) -> tuple[Any, Any]:
    Real, Word = Vector(float64, lanes), Vector(int32, lanes)
    Code = Vector(getattr(numba, KIND.name), lanes)

    @helper
    def extent(row: Float64s, centre: Float64s, start: int, end: int) -> tuple[float, float]:
        peak, squares = splat(Real, 0), splat(Real, 0)
        for at in range(start, end, lanes):
            offset = load(Real, row, at) - load(Real, centre, at)
            peak, squares = maximum(absolute(offset), peak), fma(offset, offset, squares)
        return largest(peak), total(squares)

    @helper
    def round_off(
        row: Float64s, centre: Float64s, start: int, end: int, gain: float, out: Int32s
    ) -> tuple[float, int]:
        errors, sums = splat(Real, 0), splat(Word, 0)
        for at in range(start, end, lanes):
            exact = (load(Real, row, at) - load(Real, centre, at)) * gain
            rounded = nearest(exact)
            errors = fma(exact - rounded, exact - rounded, errors)
            sums += convert(Word, rounded)
            store(convert(Code, convert(Word, rounded)), out, at)
        return total(errors), total(sums)

    return extent, round_off


(_long_extent, _long_round_off), (_extent, _round_off) = _sweeps(_LONG), _sweeps(LANES)


@helper
def extent(row: Float64s, centre: Float64s, pitch: int) -> tuple[float, float]:
    """The largest coordinate, and the squared length, of ``row - centre``."""
    split = pitch - pitch % _LONG
    peak, squares = _extent(row, centre, split, pitch)
    if split:
        long_peak, long_squares = _long_extent(row, centre, 0, split)
        return max(peak, long_peak), squares + long_squares
    return peak, squares


@helper
def round_off(
    row: Float64s, centre: Float64s, pitch: int, gain: float, out: Int32s
) -> tuple[float, int]:
    """Store the codes of ``(row - centre) * gain``; return their squared error and their sum."""
    split = pitch - pitch % _LONG
    errors, sums = _round_off(row, centre, split, pitch, gain, out)
    if split:
        long_errors, long_sums = _long_round_off(row, centre, 0, split, gain, out)
        return errors + long_errors, sums + long_sums
    return errors, sums


@helper
def _find_centre(
    rows: Rows, members: Int32s, count: int, batch: Float64s, centre: Float64s
) -> None:
    """The mean of a sample, without those of its rows that lie far from the rest."""
    picks, spreads = local(int32, BATCH), local(float64, BATCH)
    size = min(BATCH, count // 32 + 2)
    for i in range(size):
        picks[i], spreads[i] = members[(2 * i + 1) * count // (2 * size)], 0.0
        fetch(rows, picks[i])
    call(rows.gather, rows, picks, size, batch)
    for _ in range(2):
        typical, kept = 0.0, 0
        for i in range(size):
            typical += spreads[i] / size
        for at in range(0, rows.pitch, LANES):
            origin, offsets, kept = load(Line, batch, at), splat(Line, 0), 0
            for i in range(size):
                if not spreads[i] > 3 * typical:
                    offsets += load(Line, batch, i * rows.pitch + at) - origin
                    kept += 1
            store(origin + offsets / kept, centre, at)
        for i in range(size):
            spreads[i] = extent(batch[i * rows.pitch :], centre, rows.pitch)[1]


@helper
def _same_bytes(rows: Rows, first: int, second: int) -> bool:
    a, b, differences = rows.data[first * rows.stride :], rows.data[second * rows.stride :], 0
    for at in range(rows.row_bytes):
        differences |= a[at] ^ b[at]
    return differences == 0


@Kernel
def encode(
    queue: Int64s,
    leaves: Leaves,
    rows: Rows,
    batch: Float64s,
    words: Int32s,
    measures: Float64s,
    seen: Int32s,
) -> int:
    """Fill in a leaf a task. Returns whether a value is not finite.

    A row that repeats an earlier one is chained to it and gets no code, so ties cost one distance.
    `seen` is the hash table that finds them: a power of two of (last copy, position) pairs.
    """
    pitch, steps, mask = rows.pitch, leaves.steps, length(seen) // 2 - 1
    for leaf in claimed(queue):
        members, count = leaves.members[leaves.starts[leaf] :], leaves.counts[leaf]
        centre, first = leaves.centres[leaf * pitch :], leaves.positions[leaf]
        for i in range(min(BATCH, count)):
            fetch(rows, members[i])
        _find_centre(rows, members, count, batch, centre)
        for at in range(length(seen)):
            seen[at] = -1
        kept, widest_squared, longest, worst, overflows = 0, 0.0, 0.0, 0.0, False
        for i in range(count):
            if i % BATCH == 0 and call(
                rows.gather, rows, members[i:], min(BATCH, count - i), batch
            ):
                return 1
            if i + BATCH < count:
                fetch(rows, members[i + BATCH])
            point, row = members[i], batch[i % BATCH * pitch :]
            peak, squares = extent(row, centre, pitch)
            gain = leaves.limit / max(peak, 1e-160)
            errors, _ = round_off(row, centre, pitch, gain, words)
            codes = leaves.codes[(first + kept - kept % PANEL) * steps + kept % PANEL :]
            digest = 0
            for step in range(steps):
                codes[step * PANEL] = words[step] ^ _BIAS_WORD
                digest += words[step] * (2 * step + 1)
            slot = seen[2 * (digest * 0x2545F4914F6CDD1D >> 40 & mask) :]
            similar = slot[0] >= 0 and measures[2 * slot[1]] == squares
            if similar and _same_bytes(rows, slot[0], point):
                leaves.next_copy[slot[0]], slot[0] = point, point
                continue
            slot[0], slot[1], members[kept] = point, kept, point
            measures[2 * kept], measures[2 * kept + 1] = squares, 1 / gain
            widest_squared, overflows = (
                max(widest_squared, squares),
                overflows | (not squares < SAFE_HIGH),
            )
            longest, worst = max(longest, squares * gain * gain), max(worst, errors)
            kept += 1
        radius = math.inf if overflows else max(math.sqrt(widest_squared), SMALLEST_RADIUS)
        leaves.counts[leaf], sizes = kept, leaves.sizes[leaf * SIZES :]
        sizes[RADIUS], sizes[LENGTH], sizes[ERROR] = radius, math.sqrt(longest), math.sqrt(worst)
        to_scale, to_height = 1 / radius, (0.5 - 2.0**-21) / (radius * radius)
        for i in range(leaves.positions[leaf + 1] - first):
            leaves.scales[first + i] = measures[2 * i + 1] * to_scale if i < kept else 0.0
            leaves.heights[first + i] = measures[2 * i] * to_height if i < kept else NEVER_HITS
    return 0
