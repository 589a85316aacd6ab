"""Sorting a leaf's points by their heights, and queries by their needs, for `sweep`.

Both are dealt into the same *stairs*, from the top down. A query then needs only the points on its
own stair and above, which come first in the sorted leaf.
"""

from collections.abc import Callable
from typing import NamedTuple

from numba import float32, int32, uint32
from numba.cpython.unsafe.numbers import trailing_zeros

from fastpca.kernels.compiler.jit import helper
from fastpca.kernels.compiler.span import Float32s, Int32s, local
from fastpca.kernels.compiler.transfer import load, store
from fastpca.kernels.compiler.vector import at_least, at_most
from fastpca.kernels.knn.allowances import PADDING_NORM
from fastpca.kernels.knn.coding import PANEL, SIZES, Leaves, Word
from fastpca.kernels.knn.panels import SCORE_LANES, Scores
from fastpca.kernels.knn.query_coding import Search
from fastpca.runtime.machine import MACHINE

_STAIRS = 64
_STAIRS_AND_END = _STAIRS + 1
_LEAST_RISE = 2.0**-20  # of the whole staircase, so that it can be divided by
_SORTING_PER_POINT = MACHINE.search.sorting_in_pairs


class Staircase(NamedTuple):
    """Heights and needs are in units of the leaf's radius, and are padded to whole vectors with
    values that are never listed."""

    heights: Float32s  # upper bounds, for each point of the leaf
    needs: Float32s  # lower bounds, for each query of the block
    high_points: Int32s  # the places of those that some query needs
    near_queries: Int32s  # those that need some point
    sorted: Search  # with room for one leaf in place of the index, and for its `query_counts`


def _listing(compare: Callable[..., int]) -> Callable[..., int]:
    @helper
    def list_places(values: Float32s, size: int, limit: float, out: Int32s) -> int:
        """List the places of the values that compare so with the limit, and return their number."""
        count = 0
        for at in range(0, size, SCORE_LANES):
            lanes = compare(load(Scores, values, at), limit)
            while lanes:
                out[count] = at + trailing_zeros(lanes)
                lanes &= lanes - 1
                count += 1
        return count

    return list_places


list_at_most = _listing(at_most)
_list_at_least = _listing(at_least)


@helper
def _stair(value: float, top: float, stairs_per_unit: float) -> int:
    """The higher a value, the lower its stair, or the same. Heights and needs share this."""
    return min(int((top - value) * stairs_per_unit), _STAIRS - 1)


@helper
def _code_of(leaves: Leaves, position: int) -> Int32s:
    """A code's first word. The others follow at steps of `PANEL`."""
    lane = uint32(position) % uint32(PANEL)
    return leaves.codes[(position - lane) * leaves.steps + lane :]


@helper
def sort_leaf(
    search: Search,
    stairs: Staircase,
    leaf: int,
    near: int,
    top: float,
    least: float,
    norm_per_height: float,
    active: Int32s,
) -> bool:
    """Copy the high points to the sorted leaf, and list the near queries in `active`, the neediest
    first. Each stored norm is lowered in proportion to the point's height. Returns False, having
    done neither, if the pairs that this would save are too few to repay it."""
    leaves = search.leaves
    high = _list_at_least(stairs.heights, leaves.counts[leaf], least, stairs.high_points)
    stairs_per_unit = float32(_STAIRS / (top - least + _LEAST_RISE))
    point_ends = local(int32, _STAIRS_AND_END)  # first a count, then where the next one goes
    query_ends = local(int32, _STAIRS_AND_END)  # the same, from the last stair to the first
    for stair in range(_STAIRS_AND_END):
        point_ends[stair] = 0
        query_ends[stair] = 0
    for i in range(high):
        point_ends[_stair(stairs.heights[stairs.high_points[i]], top, stairs_per_unit) + 1] += 1
    for i in range(near):
        query_ends[
            _STAIRS - _stair(stairs.needs[stairs.near_queries[i]], top, stairs_per_unit)
        ] += 1
    for stair in range(_STAIRS):
        query_ends[stair + 1] += query_ends[stair]
    pairs = 0
    panels = 0
    for stair in range(_STAIRS):
        point_ends[stair + 1] += point_ends[stair]
        while panels * PANEL < point_ends[stair + 1]:  # this stair has the panel's highest points
            stairs.sorted.query_counts[panels] = query_ends[_STAIRS - stair]
            pairs += query_ends[_STAIRS - stair] * PANEL
            panels += 1
    if pairs + high * _SORTING_PER_POINT >= near * leaves.counts[leaf]:
        return False

    for i in range(near):
        query = stairs.near_queries[i]
        stair = _STAIRS - 1 - _stair(stairs.needs[query], top, stairs_per_unit)
        active[query_ends[stair]] = query
        query_ends[stair] += 1
    out = stairs.sorted.leaves
    first_position = leaves.positions[leaf]
    members = leaves.members[leaves.starts[leaf] :]
    for i in range(high):
        place = stairs.high_points[i]
        height = stairs.heights[place]
        stair = _stair(height, top, stairs_per_unit)
        to = point_ends[stair]
        point_ends[stair] = to + 1
        position = first_position + place
        out.members[to] = members[place]
        out.scales[to] = leaves.scales[position]
        out.squared_norms[to] = leaves.squared_norms[position] - norm_per_height * height
        source = _code_of(leaves, position)
        target = _code_of(out, to)
        for at in range(0, leaves.steps * PANEL, PANEL):
            store(load(Word, source, at), target, at)
    for padding in range(high, panels * PANEL):
        out.scales[padding] = 0.0
        out.squared_norms[padding] = PADDING_NORM
    out.counts[0] = high
    for at in range(SIZES):
        out.sizes[at] = leaves.sizes[leaf * SIZES + at]
    return True
