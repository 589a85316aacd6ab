"""One thread's memory for searching blocks of queries in the integer index."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastpca.kernels.knn.candidates import BOUNDS, Goal, Pending, settle
from fastpca.kernels.knn.coding import PANEL, Leaves
from fastpca.kernels.knn.distance_bounds import TERMS
from fastpca.kernels.knn.leaf_scan import scan_codes
from fastpca.kernels.knn.quantization import CODE_STATS
from fastpca.kernels.knn.query_coding import GROUP, Search
from fastpca.kernels.knn.rows import Rows
from fastpca.kernels.knn.staircase import Staircase
from fastpca.kernels.knn.sweep import STRIP, Coded, Sweep
from fastpca.kernels.knn.tree import AXES
from fastpca.kernels.knn.tree_search import STACK_ENTRY
from fastpca.runtime.buffers import NOTHING, allocate, round_up
from fastpca.runtime.machine import MACHINE
from fastpca.search.engines.index_building import IndexedPoints, blank_leaves
from fastpca.search.engines.row_layout import room_for_batch
from fastpca.search.metrics import rounding

# Limits on one thread's block of queries, and on the blocks of all threads together.
_BLOCK_QUERIES = 512
_BLOCK_BYTES = MACHINE.l3 // 4
_ALL_BLOCKS_BYTES = 3 * MACHINE.l3 // 2
_SWEEP_BYTES = MACHINE.l3 // 2  # little of the room for candidates is ever touched

# What a query takes, in bytes.
_COLUMN_BYTES = 8 + 2  # a float64, and at most an int16 of code
_SWEPT_COLUMN_BYTES = 4 + 2  # more in a sweep: a float32, and a second code
_TRACKED_BYTES = 8  # an upper bound
_CANDIDATE_BYTES = 4 + 8 * BOUNDS  # an index and its bounds

# In a short job some thread starts late. Smaller blocks let the others take over its part.
_SHORT_JOB_QUERIES = 16 * GROUP  # for each thread
_SHORT_JOB_SPLIT = 3

# Lists of queries beyond the tree's depth: the whole block's, the root's, and one to spare.
_EXTRA_LEVELS = 3


class Workspace(NamedTuple):
    search: Search
    pending: Pending
    # The last arguments of `descend`: `places`, `lists` and `stack`.
    scratch: tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int64]]


def _capacity(goal: Goal) -> int:
    """Candidates that may wait for each query: enough that most are pruned before it fills."""
    return 4 * goal.k + 128


def _query_bytes(points: Rows, goal: Goal) -> int:
    return (
        _COLUMN_BYTES * points.pitch
        + _TRACKED_BYTES * goal.tracked
        + _CANDIDATE_BYTES * _capacity(goal)
    )


def sweep_block_size(points: Rows, goal: Goal) -> int:
    """The most queries in a block that is swept. A leaf is sorted anew for each block."""
    query_bytes = _query_bytes(points, goal) + _SWEPT_COLUMN_BYTES * points.pitch
    return max(GROUP, _SWEEP_BYTES // query_bytes)


def block_size(queries: int, points: Rows, goal: Goal, threads: int) -> int:
    """As many queries as memory allows, in blocks that divide evenly among the threads."""
    query_bytes = _query_bytes(points, goal)
    block_bytes = min(_BLOCK_BYTES, _ALL_BLOCKS_BYTES // threads)
    most = min(_BLOCK_QUERIES, max(1, block_bytes // query_bytes))
    blocks = round_up(-(-queries // most), threads)
    if threads > 1 and queries < _SHORT_JOB_QUERIES * threads:
        blocks *= _SHORT_JOB_SPLIT
    even_size = -(-queries // blocks)
    return min(most, round_up(even_size, GROUP))


def prepare(points: Rows, leaves: Leaves, goal: Goal, block: int, depth: int) -> Workspace:
    """Room for blocks of up to `block` queries, in a tree of this depth."""
    slots = round_up(block, GROUP)  # the tile reads whole groups
    capacity = _capacity(goal)
    levels = depth + _EXTRA_LEVELS
    search = Search(
        points=points,
        leaves=leaves,
        goal=goal,
        rounding=rounding(points.pitch),
        settle=settle.address,
        query_counts=NOTHING,
        origin=allocate(points.pitch, zeroed=True),
        codes=allocate(slots * points.pitch // leaves.depth, np.int32),
        code_stats=allocate(slots * CODE_STATS),
        initial_sums=allocate(slots, np.int32),
        slopes=allocate(slots, np.float32),
        thresholds=allocate(slots, np.float32),
        terms=allocate(slots * TERMS),
    )
    pending = Pending(
        origins=allocate(block, np.int32),
        queries=allocate(slots * points.pitch),
        pruning_radii=allocate(block),
        least_highs=allocate(block * goal.tracked),
        counts=allocate(block, np.int32),
        capacity=capacity,
        points=allocate(block * capacity, np.int32),
        bounds=allocate(block * capacity * BOUNDS),
        batch=room_for_batch(points),
        faults=allocate(1, np.int32),
    )
    places = allocate(slots * AXES)
    lists = allocate(block * levels, np.int32)
    stack = allocate(STACK_ENTRY * levels, np.int64)
    return Workspace(search, pending, (places, lists, stack))


def for_sweeps(index: IndexedPoints, search: Search, block: int) -> Sweep:
    """Further room for blocks of up to `block` queries, beside that in `search`."""
    leaves = index.leaves
    pitch = index.rows.pitch
    size = round_up(int(leaves.counts.max()), PANEL) + PANEL
    members = allocate(size, np.int32)
    width = index.metric.width(index.rows.columns)
    one_leaf = blank_leaves(
        members, leaves.next_copy, np.array([0, size]), index.layout, width, pitch
    )
    slots = round_up(block, STRIP) + STRIP
    # The lanes past a block's last query are computed too, and must not hold slow subnormals.
    queries = Coded(
        codes=allocate(slots * pitch // leaves.depth, np.int32),
        stats=allocate(slots * CODE_STATS),
        scales=allocate(slots, zeroed=True),
        norms=allocate(slots, zeroed=True),
        strips=allocate(slots * pitch, np.float32, zeroed=True),
        products=allocate(slots),
    )
    stairs = Staircase(
        heights=allocate(size, np.float32),
        needs=allocate(slots, np.float32),
        high_points=allocate(size, np.int32),
        near_queries=allocate(slots, np.int32),
        sorted=search._replace(leaves=one_leaf, query_counts=allocate(size // PANEL, np.int32)),
    )
    scan = scan_codes(index.layout.kind, False).address
    return Sweep(scan, queries, allocate(pitch, np.float32), stairs)
