"""Rounding vectors to integer codes about a centre: ``x ≈ center + scale * code``."""

import math
from collections.abc import Callable

import numba
from numba import float64, int32

from fastpca.kernels.compiler.conversion import convert
from fastpca.kernels.compiler.jit import family, helper
from fastpca.kernels.compiler.span import Float64s, Int32s
from fastpca.kernels.compiler.transfer import load, store
from fastpca.kernels.compiler.vector import (
    Vector,
    absolute,
    fma,
    largest,
    maximum,
    nearest,
    splat,
    total,
)
from fastpca.kernels.knn.allowances import LONGEST_CODE
from fastpca.kernels.knn.exact_distance import LANES
from fastpca.kernels.tiles.dot import Kind
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.machine import MACHINE

# What is recorded of each vector.
SQUARED_NORM = 0  # ‖x − center‖²
SCALE = 1
INVERSE_SCALE = 2
SQUARED_ERROR = 3  # ‖(x − center) / scale − code‖²
CODE_SUM = 4  # the sum of the code's integers
CODE_STATS = 5  # how many there are

# Most of a row is read this many lanes at a time, which is enough to hide an addition's latency.
# The rest is read `LANES` at a time.
_WIDE_LANES = 32 if TARGET.register_bytes == 64 else 16
# Rows get their scales a group at a time, and then their codes, so that the work on short rows
# overlaps in the pipeline. Longer rows go singly, as a group of them would not stay in L1.
_GROUP_ROWS = 16
_LONGEST_GROUPED = MACHINE.l1 // (_GROUP_ROWS * float64.bitwidth // 8)
# In a row this short, the largest coordinate bounds the length well enough, with no square root.
_SHORT_ROW = 16


def _measuring(lanes: int) -> Callable[..., tuple[float, float]]:
    Reals = Vector(float64, lanes)

    @helper
    def measure(row: Float64s, center: Float64s, start: int, end: int) -> tuple[float, float]:
        """The largest offset from the centre in these columns, and the sum of their squares."""
        peak = splat(Reals, 0)
        squares = splat(Reals, 0)
        for at in range(start, end, lanes):
            offset = load(Reals, row, at) - load(Reals, center, at)
            peak = maximum(absolute(offset), peak)
            squares = fma(offset, offset, squares)
        return largest(peak), total(squares)

    return measure


def _rounding(lanes: int, kind: Kind) -> Callable[..., tuple[float, int]]:
    Reals = Vector(float64, lanes)
    Words = Vector(int32, lanes)
    Codes = Vector(getattr(numba, kind.name), lanes)

    @helper
    def round_off(
        row: Float64s, center: Float64s, start: int, end: int, inverse_scale: float, out: Int32s
    ) -> tuple[float, int]:
        """Store these columns of the code. Returns their squared error, and their sum."""
        squared_errors = splat(Reals, 0)
        sums = splat(Words, 0)
        for at in range(start, end, lanes):
            exact = (load(Reals, row, at) - load(Reals, center, at)) * inverse_scale
            rounded = nearest(exact)
            error = exact - rounded
            squared_errors = fma(error, error, squared_errors)
            integers = convert(Words, rounded)
            sums += integers
            store(convert(Codes, integers), out, at)
        return total(squared_errors), total(sums)

    return round_off


_measure_wide = _measuring(_WIDE_LANES)
_measure_rest = _measuring(LANES)


@helper
def _measure_row(row: Float64s, center: Float64s, pitch: int) -> tuple[float, float]:
    """A row's largest offset from the centre, and its squared norm about it."""
    split = pitch - pitch % _WIDE_LANES
    peak = 0.0
    squared_norm = 0.0
    if split:
        peak, squared_norm = _measure_wide(row, center, 0, split)
    if split < pitch:
        rest_peak, rest_norm = _measure_rest(row, center, split, pitch)
        peak = max(peak, rest_peak)
        squared_norm += rest_norm
    return peak, squared_norm


@family
def quantize(kind: Kind) -> Callable[..., int]:
    round_wide = _rounding(_WIDE_LANES, kind)
    round_rest = _rounding(LANES, kind)
    depth = kind.depth
    bits = 8 * kind.word_bytes // depth
    per_largest_integer = 1 / (2 ** (bits - 1) - 1)

    @helper
    def round_row(
        row: Float64s, center: Float64s, pitch: int, stats: Float64s, out: Int32s
    ) -> None:
        """Store a row's code at the scale in its `stats`, and complete those."""
        split = pitch - pitch % _WIDE_LANES
        inverse_scale = stats[INVERSE_SCALE]
        squared_error = 0.0
        code_sum = 0
        if split:
            squared_error, code_sum = round_wide(row, center, 0, split, inverse_scale, out)
        if split < pitch:
            rest_error, rest_sum = round_rest(row, center, split, pitch, inverse_scale, out)
            squared_error += rest_error
            code_sum += rest_sum
        stats[SQUARED_ERROR] = squared_error
        stats[CODE_SUM] = code_sum

    def quantize(
        rows: Float64s,
        chosen: Int32s,
        count: int,
        pitch: int,
        center: Float64s,
        least_scale: float,
        words: Int32s,
        code_stats: Float64s,
    ) -> int:
        """Store the chosen rows' codes, `pitch` integers to a row, and their `CODE_STATS`.

        Each row gets the finest scale, from `least_scale` up, at which its coordinates fit the
        integer type and its length is within `LONGEST_CODE`. Each integer is then off by at most a
        half, and the whole code's error is measured and recorded.
        """
        # No row is longer than √pitch times its largest offset. Where a scale from that alone
        # would be needlessly coarse, the true length is used.
        safe_per_peak = math.sqrt(pitch) / LONGEST_CODE
        uses_length = safe_per_peak > per_largest_integer and pitch > _SHORT_ROW
        per_peak = per_largest_integer if uses_length else max(per_largest_integer, safe_per_peak)
        group = _GROUP_ROWS if pitch <= _LONGEST_GROUPED else 1
        for top in range(0, count, group):
            end = min(top + group, count)
            for i in range(top, end):
                peak, squared_norm = _measure_row(rows[chosen[i] * pitch :], center, pitch)
                scale = max(peak * per_peak, least_scale)
                if uses_length:
                    scale = max(scale, math.sqrt(squared_norm) * (1 / LONGEST_CODE))
                stats = code_stats[i * CODE_STATS :]
                stats[SQUARED_NORM] = squared_norm
                stats[SCALE] = scale
                stats[INVERSE_SCALE] = 1 / scale
            for i in range(top, end):
                row = rows[chosen[i] * pitch :]
                code = words[i * pitch // depth :]
                round_row(row, center, pitch, code_stats[i * CODE_STATS :], code)
        return 0

    return quantize
