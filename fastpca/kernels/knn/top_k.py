"""A query's best points so far, by (distance, index), with the worst of them first.

Lists of middling length are kept in descending order by a vector insertion, which has no branch to
mispredict and leaves nothing to sort. The others are binary heaps.
"""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import float64, int64
from numba.core import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from fastpca.kernels.compiler.jit import helper
from fastpca.kernels.compiler.span import I64, Float64s, Int64s, local
from fastpca.kernels.compiler.transfer import load, load_first, store, store_first
from fastpca.kernels.compiler.vector import Vector, repeat, shuffle, splat
from fastpca.kernels.knn.exact_distance import LANES, Line
from fastpca.kernels.tiles.instruction_sets import TARGET

NOBODY = 2**62  # the index of an unfilled place; it sorts after every point
# The lengths that are kept in order. With narrower registers, every list is a heap.
_SHORTEST_SORTED = 4
_LONGEST_SORTED = 128 if TARGET.register_bytes == 64 else 0
LONGEST_ARRANGED = 2 * TARGET.register_bytes  # for more, counting is slower than a heap
Indices = Vector(int64, LANES)
_Entries = Sequence[ir.Value]  # a vector of distances and one of indices, as LLVM values


@helper
def follows(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    """Whether the first entry ranks after the other. It has no branch."""
    loses_tie = (distance == other_distance) & (index > other_index)
    return (distance > other_distance) | loses_tie


def _emit_follows(builder: ir.IRBuilder, entries: _Entries, others: _Entries) -> ir.Value:
    """`follows`, for each lane."""
    distances, indices = entries
    other_distances, other_indices = others
    is_tied = builder.fcmp_ordered("==", distances, other_distances)
    loses_tie = builder.and_(is_tied, builder.icmp_signed(">", indices, other_indices))
    return builder.or_(builder.fcmp_ordered(">", distances, other_distances), loses_tie)


def _emit_select(builder: ir.IRBuilder, mask: ir.Value, yes: _Entries, no: _Entries) -> _Entries:
    return [builder.select(mask, *pair) for pair in zip(yes, no, strict=True)]


@intrinsic
def _inserted(
    typing_context: Context,
    own: types.Type,
    later: types.Type,
    distance: types.Type,
    index: types.Type,
    remaining: types.Type,
) -> tuple[Signature, Callable[..., ir.Value]]:
    """One vector of a descending list, as (distances, indices), once its head has left and a
    new entry has come in. `later` is the next vector, and the list has `remaining` entries from
    this one on."""

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        current = [builder.extract_value(values[0], field) for field in range(2)]
        next_vector = [builder.extract_value(values[1], field) for field in range(2)]
        new = [repeat(builder, scalar, LANES) for scalar in values[2:4]]
        successors = [
            shuffle(builder, first, second, range(1, LANES + 1))
            for first, second in zip(current, next_vector, strict=True)
        ]
        # Entries that are worse than the new one move up a lane, and it takes the lane that the
        # last of them leaves. The better ones stay.
        unless_moved = _emit_select(builder, _emit_follows(builder, current, new), new, current)
        places = ir.VectorType(I64, LANES)(list(range(1, LANES + 1)))
        has_successor = builder.icmp_signed("<", places, repeat(builder, values[4], LANES))
        moves_up = builder.and_(_emit_follows(builder, successors, new), has_successor)
        result = _emit_select(builder, moves_up, successors, unless_moved)
        return context.make_tuple(builder, own, result)

    return own(own, later, types.float64, types.int64, types.int64), emit


@intrinsic
def _count_worse(
    typing_context: Context, entries: types.Type, distance: types.Type, index: types.Type
) -> tuple[Signature, Callable[..., ir.Value]]:
    """How many of one vector's entries, as (distances, indices), rank after this one."""

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        others = [builder.extract_value(values[0], field) for field in range(2)]
        own = [repeat(builder, scalar, LANES) for scalar in values[1:]]
        lanes = builder.bitcast(_emit_follows(builder, others, own), ir.IntType(LANES))
        return builder.ctpop(builder.zext(lanes, I64))

    return types.int64(entries, types.float64, types.int64), emit


@helper
def arrange(distances: Float64s, indices: Int64s, size: int) -> None:
    """Put up to `LONGEST_ARRANGED` distinct entries in descending order, which is also a heap's.
    Each goes after as many others as are worse, so no branch depends on them."""
    given_distances = local(float64, LONGEST_ARRANGED)
    given_indices = local(int64, LONGEST_ARRANGED)
    store(splat(Line, -math.inf), given_distances, max(size - 1, 0) // LANES * LANES)
    store(splat(Indices, 0), given_indices, max(size - 1, 0) // LANES * LANES)
    for i in range(size):
        given_distances[i] = distances[i]
        given_indices[i] = indices[i]
    for i in range(size):
        place = 0
        for at in range(0, size, LANES):
            entries = (load(Line, given_distances, at), load(Indices, given_indices, at))
            place += _count_worse(entries, given_distances[i], given_indices[i])
        distances[place] = given_distances[i]
        indices[place] = given_indices[i]


@helper
def _sift(distances: Float64s, indices: Int64s, size: int, distance: float, index: int) -> None:
    """Put an entry in place of a heap's root, and let it sink below all that are worse."""
    at = 0
    child = 1
    while child < size:
        sibling = min(child + 1, size - 1)
        child += follows(distances[sibling], indices[sibling], distances[child], indices[child])
        if not follows(distances[child], indices[child], distance, index):
            break
        distances[at] = distances[child]
        indices[at] = indices[child]
        at = child
        child = 2 * child + 1
    distances[at] = distance
    indices[at] = index


@helper
def replace_worst(
    distances: Float64s, indices: Int64s, size: int, distance: float, index: int
) -> None:
    """Drop the worst entry and add a new one, which must be better."""
    if not _SHORTEST_SORTED <= size <= _LONGEST_SORTED:
        _sift(distances, indices, size, distance, index)
        return
    own = (load_first(Line, distances, 0, size), load_first(Indices, indices, 0, size))
    for at in range(0, size, LANES):
        later_start = at + LANES
        later_distances = load_first(Line, distances, later_start, size - later_start)
        later_indices = load_first(Indices, indices, later_start, size - later_start)
        later = (later_distances, later_indices)
        new_distances, new_indices = _inserted(own, later, distance, index, size - at)
        store_first(new_distances, distances, at, size - at)
        store_first(new_indices, indices, at, size - at)
        own = later


@helper
def sort(distances: Float64s, indices: Int64s, size: int) -> None:
    """Put the best first, after which nothing may be added."""
    if _SHORTEST_SORTED <= size <= _LONGEST_SORTED:  # it only needs reversing
        for first in range(size // 2):
            last = size - 1 - first
            distances[first], distances[last] = distances[last], distances[first]
            indices[first], indices[last] = indices[last], indices[first]
        return
    for last in range(size - 1, 0, -1):  # heapsort
        distance = distances[last]
        index = indices[last]
        distances[last] = distances[0]
        indices[last] = indices[0]
        _sift(distances, indices, last, distance, index)
