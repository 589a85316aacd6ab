"""Laying a leaf's points out for the tile, as integer codes about the leaf's centre.

docs/search-bound.md derives the bound that the scan builds from what is recorded here.
"""

import math
from typing import NamedTuple

from numba import float64, int32

from fastpca.kernels.compiler.jit import Kernel, call, helper
from fastpca.kernels.compiler.span import Float32s, Float64s, Int32s, Int64s, length, local
from fastpca.kernels.compiler.tasks import claimed
from fastpca.kernels.compiler.transfer import load, store
from fastpca.kernels.compiler.vector import Vector, splat
from fastpca.kernels.knn.allowances import (
    NORM_SHORTFALL,
    PADDING_NORM,
    SMALLEST_POINT_SCALE,
    SMALLEST_RADIUS,
)
from fastpca.kernels.knn.exact_distance import LANES, SAFE_HIGH, Line, largest_difference
from fastpca.kernels.knn.quantization import (
    CODE_STATS,
    INVERSE_SCALE,
    SCALE,
    SQUARED_ERROR,
    SQUARED_NORM,
)
from fastpca.kernels.knn.row_hashing import MIXER, is_copy
from fastpca.kernels.knn.rows import BATCH, Rows, fetch
from fastpca.kernels.tiles.dot import INT16
from fastpca.kernels.tiles.generator import widest
from fastpca.kernels.tiles.instruction_sets import TARGET

PANEL = widest(INT16) * INT16.lanes(TARGET)  # points in one tile, of either integer kind
Word = Vector(int32, 1)  # LLVM would turn a loop over plain words into slow gathers and scatters

# What `Leaves.sizes` holds for each leaf, with its symbol in the derivation.
RADIUS = 0  # R, the greatest distance of a point from the centre
MAX_LENGTH = 1  # N, the greatest length of a point, in units of its own scale
MAX_ERROR = 2  # E, the greatest length of a point's rounding error, in those units
SIZES = 3  # how many there are

# A point's `measures`, which wait in float64 until the leaf's radius is known.
_POINT_NORM = 0
_POINT_SCALE = 1
_MEASURES = 2  # how many there are

# An entry of the hash table that finds copies within a leaf.
_LAST_COPY = 0  # the latest row with these values
_POSITION = 1  # the place of the first among the leaf's distinct points
_ENTRY = 2  # values in one
_EMPTY = -1
_DIGEST_RANGE = 2.0**56  # wide enough to turn all the bits of a float64 into an integer's
_WEAK_BITS = 40  # the low bits of a product, which are the least mixed

_BATCH_STATS = BATCH * CODE_STATS
_EACH_BYTE = 0x01010101  # times a byte, repeats it across a word

# A leaf's centre is the mean of a sample of its points, without the outliers: those that are more
# than so many times as far out as is typical.
_POINTS_PER_SAMPLE = 32
_OUTLIER_FACTOR = 2


class Leaves(NamedTuple):
    """Leaf i has ``counts[i]`` distinct points, from ``members[starts[i]]`` on.

    Their codes, scales and squared norms begin at ``positions[i]``, a multiple of `PANEL`. A code
    is `steps` words of 32 bits. A panel holds the first word of each of its points, then the
    second, and so on. A leaf of infinite radius has no codes, and is searched directly.
    """

    members: Int32s
    next_copy: Int32s  # for each point, the next that equals it, or 0; empty if none does
    starts: Int64s
    counts: Int64s
    positions: Int64s
    centers: Float64s  # `pitch` values for each leaf
    sizes: Float64s  # `SIZES` values for each leaf
    codes: Int32s
    scales: Float32s  # t / R: each point's scale over the leaf's radius
    # ‖x‖² / (2R²): half of each point's squared norm about the centre, over the squared radius.
    # It is too low by `NORM_SHORTFALL` of itself.
    squared_norms: Float32s
    steps: int  # words in a code
    depth: int  # coordinates in a word
    bias: int  # added to each stored byte, where the CPU needs them unsigned
    quantize: int  # the address of that kernel


@helper
def _find_center(rows: Rows, members: Int32s, count: int, batch: Float64s, out: Float64s) -> None:
    """Store the mean of a sample, without those of its rows that lie far from the rest.

    Any centre is correct. One that is near most of the points makes their bounds tighter.
    """
    picks = local(int32, BATCH)
    spreads = local(float64, BATCH)  # how far each pick is from the last mean
    size = min(BATCH, count // _POINTS_PER_SAMPLE + 2)
    for i in range(size):
        picks[i] = members[(2 * i + 1) * count // (2 * size)]  # evenly spaced
        spreads[i] = 0.0
        fetch(rows, picks[i])
    call(rows.gather, rows, picks, size, batch)
    for _ in range(2):  # first with every pick, and then without the outliers
        typical = 0.0
        for i in range(size):
            typical += spreads[i] / size
        for at in range(0, rows.pitch, LANES):
            origin = load(Line, batch, at)
            offsets = splat(Line, 0)
            kept = 0
            for i in range(size):
                if not spreads[i] > _OUTLIER_FACTOR * typical:
                    offsets += load(Line, batch, i * rows.pitch + at) - origin
                    kept += 1
            store(origin + offsets / kept, out, at)
        for i in range(size):
            spreads[i] = largest_difference(batch[i * rows.pitch :], out, rows.pitch)


@helper
def _store_code(leaves: Leaves, leaf: int, position: int, code: Int32s) -> None:
    """Write a code down its lane of its panel. `position` counts from the leaf's first point."""
    lane = position % PANEL
    panel_start = leaves.positions[leaf] + position - lane
    out = leaves.codes[panel_start * leaves.steps + lane :]
    bias = leaves.bias * _EACH_BYTE
    for step in range(leaves.steps):
        store(load(Word, code, step) ^ bias, out, step * PANEL)


@helper
def _table_entry(seen: Int32s, code: Int32s, stats: Float64s, pitch: int) -> Int32s:
    """A row's entry in the hash table. Its rounding error depends on all of its values, and so
    serves as a hash that costs nothing more. That is under `pitch`, unless the row overflowed."""
    error = stats[SQUARED_ERROR]
    digest = int(_DIGEST_RANGE / pitch * error) if error < pitch else 0
    mixed = ((digest + code[0]) * MIXER) >> _WEAK_BITS
    mask = length(seen) // _ENTRY - 1
    return seen[_ENTRY * (mixed & mask) :]


@helper
def _code_points(
    leaves: Leaves,
    leaf: int,
    rows: Rows,
    batch: Float64s,
    spare: Float64s,
    words: Int32s,
    measures: Float64s,
    seen: Int32s,
) -> int:
    """Store the codes and `measures` of a leaf's distinct points, and the leaf's count and sizes.
    Returns whether a value is not finite."""
    pitch = rows.pitch
    code_words = pitch // leaves.depth
    members = leaves.members[leaves.starts[leaf] :]
    count = leaves.counts[leaf]
    center = leaves.centers[leaf * pitch :]
    batch_stats = local(float64, _BATCH_STATS)
    in_order = local(int32, BATCH)
    for i in range(BATCH):
        in_order[i] = i
    for at in range(length(seen)):
        seen[at] = _EMPTY

    kept = 0
    squared_radius = 0.0
    max_squared_length = 0.0
    max_squared_error = 0.0
    overflows = False
    for top in range(0, count, rows.batch):
        size = min(rows.batch, count - top)
        if call(rows.gather, rows, members[top:], size, batch):
            return 1
        least_scale = SMALLEST_POINT_SCALE
        call(leaves.quantize, batch, in_order, size, pitch, center, least_scale, words, batch_stats)
        for i in range(size):
            ahead = top + i + 2 * rows.batch
            if ahead < count:
                fetch(rows, members[ahead])
            point = members[top + i]
            code = words[i * code_words :]
            stats = batch_stats[i * CODE_STATS :]
            squared_norm = stats[SQUARED_NORM]
            _store_code(leaves, leaf, kept, code)  # if this is a copy, the next point overwrites it

            entry = _table_entry(seen, code, stats, pitch)
            earlier = entry[_LAST_COPY]
            earlier_norm = measures[_MEASURES * max(entry[_POSITION], 0) + _POINT_NORM]
            may_be_copy = (earlier != _EMPTY) & (earlier_norm == squared_norm)
            entry[_LAST_COPY] = point
            if may_be_copy and is_copy(rows, earlier, batch[i * pitch :], spare):
                leaves.next_copy[earlier] = point
                continue

            entry[_POSITION] = kept
            members[kept] = point
            measures[_MEASURES * kept + _POINT_NORM] = squared_norm
            measures[_MEASURES * kept + _POINT_SCALE] = stats[SCALE]
            kept += 1
            squared_length = squared_norm * stats[INVERSE_SCALE] * stats[INVERSE_SCALE]
            squared_radius = max(squared_radius, squared_norm)
            max_squared_length = max(max_squared_length, squared_length)
            max_squared_error = max(max_squared_error, stats[SQUARED_ERROR])
            overflows |= not squared_norm < SAFE_HIGH

    leaves.counts[leaf] = kept
    sizes = leaves.sizes[leaf * SIZES :]
    sizes[RADIUS] = math.inf if overflows else max(math.sqrt(squared_radius), SMALLEST_RADIUS)
    sizes[MAX_LENGTH] = math.sqrt(max_squared_length)
    sizes[MAX_ERROR] = math.sqrt(max_squared_error)
    return 0


@helper
def _store_scales_and_norms(leaves: Leaves, leaf: int, measures: Float64s) -> None:
    """Store the points' `measures` in units of the leaf's radius, in which they fit float32."""
    radius = leaves.sizes[leaf * SIZES + RADIUS]
    scale_factor = 1 / radius
    norm_factor = 0.5 * (1 - NORM_SHORTFALL) / (radius * radius)
    first = leaves.positions[leaf]
    count = leaves.counts[leaf]
    for i in range(count):
        leaves.scales[first + i] = measures[_MEASURES * i + _POINT_SCALE] * scale_factor
        leaves.squared_norms[first + i] = measures[_MEASURES * i + _POINT_NORM] * norm_factor
    for padding in range(first + count, leaves.positions[leaf + 1]):
        leaves.scales[padding] = 0.0
        leaves.squared_norms[padding] = PADDING_NORM


@Kernel
def encode(
    queue: Int64s,
    leaves: Leaves,
    rows: Rows,
    batch: Float64s,
    spare: Float64s,
    words: Int32s,
    measures: Float64s,
    seen: Int32s,
) -> int:
    """Fill in one of the `Leaves` for each task. Returns whether a value is not finite.

    Each code is within the leaf's `MAX_ERROR` of its point, in units of the point's scale. A row
    that repeats an earlier one of its leaf is chained to it and gets no code, so ties cost one
    distance.

    The other arguments are scratch. `batch` and `words` have room for a batch of rows and for
    their codes, `spare` for one row, and `measures` for two values a point. `seen` is the hash
    table that finds the copies: a power of two of pairs.
    """
    for leaf in claimed(queue):
        members = leaves.members[leaves.starts[leaf] :]
        center = leaves.centers[leaf * rows.pitch :]
        _find_center(rows, members, leaves.counts[leaf], batch, center)
        if _code_points(leaves, leaf, rows, batch, spare, words, measures, seen):
            return 1
        _store_scales_and_norms(leaves, leaf, measures)
    return 0
