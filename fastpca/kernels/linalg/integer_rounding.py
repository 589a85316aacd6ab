"""From float32 strips to integer strips: exactly, or by random rounding.

The two routines have one signature, so that `gram_matrix` can call either by its address. Each
reads one strip, whose rows `pack` has padded with zeros, and writes one strip of words.
"""

import math
from collections.abc import Callable

from numba import float32, float64, int32

from fastpca.kernels.compiler.conversion import convert
from fastpca.kernels.compiler.jit import Kernel, family, helper
from fastpca.kernels.compiler.span import Bytes, Float32s, Float64s, Int32s, length, local
from fastpca.kernels.compiler.transfer import load, store
from fastpca.kernels.compiler.vector import (
    Vector,
    VectorValue,
    absolute,
    fma,
    largest,
    maximum,
    splat,
)
from fastpca.kernels.tiles.dot import INT8, INT16, Kind
from fastpca.kernels.tiles.instruction_sets import TARGET

LANES = INT16.lanes(TARGET)
Real = Vector(float32, LANES)
Word = Vector(int32, LANES)
Wide = Vector(float64, LANES)

# The rows in a block, whose products are summed in int32. This sets the range of the exact kinds
# and the grid of the random rounding, and so the error bound. It is the same on every machine.
INTEGER_BLOCK_ROWS = 512
# A whole number x is narrowed exactly if |x + 0.5| is within the limit: -128 to 127 for int8, and
# -2048 to 2047 for int16, of which a block's products sum to at most about 2³¹.
LIMITS = {INT8: 127.5, INT16: 2047.5}

# The grid of the random rounding keeps a column's norm under the square root of 2³¹, and its values
# under 2¹⁵. Both are in grid steps, and leave room for every value to be rounded up.
_LARGEST_NORM = 46000.0
_LARGEST_CODE = 32700.0
# float32 can sum the squares of a column whose largest magnitude lies between these.
_SMALLEST_PEAK = 1e-15
_LARGEST_PEAK = 1e15

# A word holds two int16 codes. Before it is rounded, a value fills a whole word as a fixed-point
# number, with its code in the high half and its fraction in the low half.
_HALF_BITS = 16
_FIXED_POINT_ONE = 1 << _HALF_BITS
_LOW_HALF = _FIXED_POINT_ONE - 1
_HIGH_HALF = ~_LOW_HALF
_SIGN_BITS = 0x80008000  # flipping these adds 2¹⁵ to each half, which makes it unsigned
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@family
def narrow_exactly(kind: Kind) -> Callable[..., int]:
    depth = kind.depth
    term_bits = 8 * kind.word_bytes // depth
    term_mask = (1 << term_bits) - 1
    limit = LIMITS[kind]

    def narrow_exactly(
        strip: Bytes,
        rows: int,
        out: Bytes,
        scales: Float64s,
        seed: int,
        weights: Float64s,
        totals: Float64s,
    ) -> int:
        """Narrow a strip of whole numbers. Returns whether one was beyond the kind's limit.

        Layout: each word of `out` has `depth` consecutive rows, the first in its lowest bits.
        `scales` is set to ones, and the last three arguments are not used.

        Error: none.
        """
        peak = splat(Real, 0)
        for step in range((rows + depth - 1) // depth):
            word = splat(Word, 0)
            for term in range(depth):
                value = load(Real, strip, (step * depth + term) * LANES)
                peak = maximum(absolute(value + 0.5), peak)
                word |= (convert(Word, value) & term_mask) << (term_bits * term)
            store(word, out, step * LANES)
        store(splat(Wide, 1), scales, 0)
        return int(largest(peak) > limit)

    return narrow_exactly


@helper
def _measure_columns(strip: Bytes, pairs: int, squared_norms: Float32s, peaks: Float32s) -> None:
    """Store each column's squared norm and largest magnitude, over `pairs` pairs of rows."""
    even_squares = splat(Real, 0)
    odd_squares = splat(Real, 0)
    peak = splat(Real, 0)
    for step in range(pairs):
        even = load(Real, strip, 2 * step * LANES)
        odd = load(Real, strip, (2 * step + 1) * LANES)
        even_squares = fma(even, even, even_squares)
        odd_squares = fma(odd, odd, odd_squares)
        peak = maximum(maximum(absolute(even), absolute(odd)), peak)
    store(even_squares + odd_squares, squared_norms, 0)
    store(peak, peaks, 0)


@helper
def _choose_grids(
    squared_norms: Float32s, peaks: Float32s, gains: Float32s, grid_steps: Float64s
) -> bool:
    """Store each column's grid step, and the gain that takes its values to fixed point.

    Returns whether float32 could measure every column.
    """
    for lane in range(LANES):
        peak = peaks[lane]
        if peak != 0 and not _SMALLEST_PEAK < peak < _LARGEST_PEAK:
            return False
        finest = max(math.sqrt(squared_norms[lane]) / _LARGEST_NORM, peak / _LARGEST_CODE)
        gains[lane] = _FIXED_POINT_ONE / finest if peak else 0.0
        # The step follows from the gain as it was rounded to float32, so that the two agree.
        grid_steps[lane] = _FIXED_POINT_ONE / float64(gains[lane]) if peak else 0.0
    return True


@helper
def _seed_lanes(seed: int, states: Int32s) -> None:
    """Hash the seed into a state for each lane's generator. A state must not be zero."""
    for lane in range(LANES):
        mixed = (seed * LANES + lane + 1) * _HASH_MULTIPLIER
        mixed = (mixed ^ (mixed >> 29)) * _HASH_MULTIPLIER
        states[lane] = (mixed >> 32) | 1


@helper
def _round_randomly(strip: Bytes, pairs: int, gains: Float32s, states: Int32s, out: Bytes) -> None:
    """Add a uniform random fraction to each fixed-point value, and keep its whole part."""
    gain = load(Real, gains, 0)
    noise = load(Word, states, 0)
    for step in range(pairs):
        # Marsaglia's xorshift. Each half of the result serves one row.
        noise ^= noise << 13
        noise ^= noise >> 17
        noise ^= noise << 5
        even = convert(Word, load(Real, strip, 2 * step * LANES) * gain)
        even += noise & _LOW_HALF
        odd = convert(Word, load(Real, strip, (2 * step + 1) * LANES) * gain)
        odd += noise >> _HALF_BITS
        store((even >> _HALF_BITS) | (odd & _HIGH_HALF), out, step * LANES)


@helper
def _sum_codes(words: Bytes, rows: int, weights: Float64s) -> VectorValue:
    """Each column's sum of int16 codes, times the rows' weights if there are any."""
    pairs = (rows + 1) // 2
    if length(weights) <= 0:
        sums = splat(Word, -_FIXED_POINT_ONE * pairs)  # takes off what the flipped signs will add
        for step in range(pairs):
            unsigned = load(Word, words, step * LANES) ^ _SIGN_BITS
            sums += (unsigned & _LOW_HALF) + (unsigned >> _HALF_BITS)
        return convert(Wide, sums)
    weighted = splat(Wide, 0)
    for step in range(pairs):  # each code is read in the high half, where it keeps its sign
        word = load(Word, words, step * LANES)
        even = convert(Wide, word << _HALF_BITS) * weights[2 * step]
        odd = convert(Wide, word & _HIGH_HALF)  # zero past the last row
        weighted += fma(odd, weights[min(2 * step + 1, rows - 1)], even)
    return weighted / _FIXED_POINT_ONE


@Kernel
def narrow_randomly(
    strip: Bytes,
    rows: int,
    out: Bytes,
    scales: Float64s,
    seed: int,
    weights: Float64s,
    totals: Float64s,
) -> int:
    """Round a strip to int16, each column on the finest grid whose products cannot overflow.

    Returns whether the values were too large or too small for float32 to measure.

    Layout: each word of `out` has two consecutive rows, the first in its low half. The columns'
    grid steps go to `scales`. The sums of their rounded values, times any `weights`, are added to
    `totals`.

    Error: below one grid step, besides two float32 roundings on the way to the grid. A value goes
    up or down with the odds that make its error's mean zero, independently of the others.
    """
    pairs = (rows + 1) // 2
    squared_norms = local(float32, LANES)
    peaks = local(float32, LANES)
    gains = local(float32, LANES)
    states = local(int32, LANES)
    _measure_columns(strip, pairs, squared_norms, peaks)
    if not _choose_grids(squared_norms, peaks, gains, scales):
        return 1
    _seed_lanes(seed, states)
    _round_randomly(strip, pairs, gains, states, out)
    code_sums = _sum_codes(out, rows, weights)
    store(fma(code_sums, load(Wide, scales, 0), load(Wide, totals, 0)), totals, 0)
    return 0
