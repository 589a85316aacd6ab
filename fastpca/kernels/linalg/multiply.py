"""The matrix product on packed strips.

A packed matrix is cut into *strips*, each of as many columns as a vector has lanes. A strip is
stored as one *line* after another, where a line is one vector: a row of floats, or two or four rows
of integers interleaved into words. A row-major matrix whose rows are padded to whole vectors is the
special case whose strips are one vector apart.
"""

from collections.abc import Callable
from typing import NamedTuple

from fastpca.kernels.compiler.jit import family
from fastpca.kernels.compiler.span import Bytes, Float64s
from fastpca.kernels.tiles.dot import Kind
from fastpca.kernels.tiles.generator import Walk, accumulating, widest
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.machine import MACHINE

VECTOR_BYTES = TARGET.vector_bytes
TILE_ROWS = TARGET.tile_rows
FLOAT64_BYTES = 8

_CACHE_LINE = MACHINE.cache_line
_TILE_COLUMNS = 48  # a whole number of vectors, and of tiles three vectors wide, on every target
_OPERANDS_SHARE_OF_L2 = 0.75  # the rest is left for the results


def columns_in_l2(column_bytes: int) -> int:
    """How many columns of this size to work on at a time, so that they stay in L2."""
    fitting = int(_OPERANDS_SHARE_OF_L2 * MACHINE.l2) // column_bytes
    return max(1, fitting // _TILE_COLUMNS) * _TILE_COLUMNS


class Strips(NamedTuple):
    """A packed matrix."""

    data: Bytes
    strip: int  # bytes from one strip to the next
    line: int  # bytes from one line of a strip to the next
    scales: Float64s  # each column's unit for an integer kind; float kinds do not read it


class Coming(NamedTuple):
    """Input that will be read next. Prefetching it during a product keeps memory busy meanwhile."""

    data: Bytes
    size: int  # in bytes; 0 for none


@family
def multiply(kind: Kind, transposes: bool) -> Callable[..., int]:
    """``left.T @ right`` if it `transposes`, and otherwise ``left @ right``. Each has its own
    constant strides, which leaves the tile's loop little else to do."""
    lanes = kind.lanes(TARGET)
    word_bytes = kind.word_bytes
    full_width = widest(kind)
    single_tile = accumulating(kind, 1)
    double_tile = accumulating(kind, 2)
    full_tile = accumulating(kind, full_width)

    def multiply(
        left: Strips,
        right: Strips,
        out: Float64s,
        pitch: int,
        rows: int,
        columns: int,
        steps: int,
        is_triangle: bool,
        coming: Coming,
    ) -> int:
        """Add the product to `out`. Each sum runs over `steps` words. If it `is_triangle`, the
        strips to the left of the diagonal are left out.

        Layout: `out` is row-major. It and the operands must have room for `rows` rounded up to
        whole tiles, and for `columns` rounded up to whole strips.

        Error: a float sum is off by at most `steps` roundings of the sum of its terms' magnitudes.
        An integer sum is exact if it fits int32, and has the kind's bias added to the right
        operand.
        """
        if transposes:  # a row of the tile is a lane of `left`, read down one strip
            walk = Walk(steps, steps, word_bytes, left.line, 0, right.strip, right.line)
        else:  # a row of the tile is a line of `left`, read across its strips
            walk = Walk(steps, lanes, left.line, word_bytes, left.strip, right.strip, right.line)
        strips = (columns + lanes - 1) // lanes
        pitch_bytes = FLOAT64_BYTES * pitch
        # The prefetching is spread over all the steps, at no more than a line to each.
        tiles = (rows + TILE_ROWS - 1) // TILE_ROWS * ((strips + full_width - 1) // full_width)
        all_steps = max(1, (tiles + 1) // 2 * steps if is_triangle else tiles * steps)
        pace = min(_CACHE_LINE, (coming.size + all_steps - 1) // all_steps)
        fetched = 0
        for row in range(0, rows, TILE_ROWS):
            lane_start = row // lanes * left.strip + row % lanes * word_bytes
            start = lane_start if transposes else row * left.line
            strip = row // lanes if is_triangle else 0
            while strip < strips:
                spans = (
                    left.data[start:],
                    right.data[strip * right.strip :],
                    out[row * pitch + strip * lanes :],
                    left.scales[row:],
                    right.scales[strip * lanes :],
                    coming.data[min(fetched, coming.size) :],
                )
                fetched += steps * pace
                remaining = strips - strip
                if remaining == 1:
                    single_tile(walk, spans, pitch_bytes, pace)
                    strip += 1
                elif remaining == 2 or remaining == 4:  # two pairs beat a triple and a single
                    double_tile(walk, spans, pitch_bytes, pace)
                    strip += 2
                else:
                    full_tile(walk, spans, pitch_bytes, pace)
                    strip += full_width
        return 0

    return multiply
