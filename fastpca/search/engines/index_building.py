"""Building an integer index: the points are grouped into leaves, and rounded to integer codes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastpca.blocks.array_types import Floats, HostArray
from fastpca.blocks.cutting import rows_within, slices
from fastpca.kernels.knn import coding
from fastpca.kernels.knn.coding import PANEL, RADIUS, SIZES, Leaves
from fastpca.kernels.knn.quantization import quantize
from fastpca.kernels.knn.rows import BATCH, Rows
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime import pool
from fastpca.runtime.buffers import NOTHING, allocate
from fastpca.runtime.machine import MACHINE
from fastpca.search.engines.duplicates import Copies
from fastpca.search.engines.faults import raise_fault
from fastpca.search.engines.partition import WHOLE, Cells, Partition, grouped, grow
from fastpca.search.engines.row_layout import as_rows, pass_cost, room_for_batch
from fastpca.search.metrics import Metric, rounding
from fastpca.search.search_plan import IndexLayout

_KEYS_PER_OCTAVE = 16  # of a squared norm; all of float64's range then fits an int16
_CELLS_IN_TASK = 1 << 20
_LARGEST_KEY = np.iinfo(np.int16).max


class IndexedPoints(NamedTuple):
    """All that a search of the index reads. It refers to `points`, where their layout allows."""

    points: HostArray
    metric: Metric
    layout: IndexLayout
    rows: Rows
    partition: Partition
    leaves: Leaves
    first_leaves: NDArray[np.int64]  # of each cell by its rank, and then the number of leaves

    @property
    def nbytes(self) -> int:
        """The memory taken beyond the points."""
        arrays = (*self.leaves, *self.partition.tree, self.partition.rank, self.first_leaves)
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


def running_totals(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each of some runs starts if they are laid end to end, and where the last ends."""
    return np.concatenate([[0], counts.cumsum()])


def cut_evenly(
    cell_starts: NDArray[np.int64], most_points: int, multiple: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Cut the cells that are too full into pieces, all but the last a `multiple` in size. Returns
    each cell's first piece, and each piece's first member."""
    sizes = cell_starts[1:] - cell_starts[:-1]
    pieces = -(-sizes // most_points)
    first_leaves = running_totals(pieces)
    cell = np.arange(len(sizes)).repeat(pieces)  # of each leaf
    piece = np.arange(len(cell)) - first_leaves[cell]
    offsets = piece * sizes[cell] // pieces[cell]
    offsets -= offsets % multiple
    return first_leaves, np.concatenate([cell_starts[cell] + offsets, cell_starts[-1:]])


@np.errstate(all="ignore")
def _by_length(points: HostArray, size: int) -> Cells:
    """Cells of this size, in rough order of their points' length. The longest have the largest
    inner products, and so rule out whole cells of short ones."""
    dtype = np.float32 if points.dtype.char in "ef" else np.float64
    squared_norms = np.empty(len(points), dtype)
    blocks = slices(len(points), rows_within(_CELLS_IN_TASK, points.shape[1]))

    def measure(task: int) -> None:
        block = points[blocks[task]]
        squares = np.einsum("ij,ij->i", block, block, dtype=dtype, casting="unsafe")
        squared_norms[blocks[task]] = squares

    pool.for_each(measure, len(blocks), points.nbytes / MACHINE.fit.bytes_per_nanosecond)
    keys = np.clip(np.log2(squared_norms) * -_KEYS_PER_OCTAVE, -_LARGEST_KEY, _LARGEST_KEY)
    keys = keys.astype(np.int16)  # which NumPy sorts by radix
    homes = np.empty(len(points), np.int32)
    homes[np.argsort(keys, kind="stable")] = np.arange(len(points)) // size
    return grouped(homes, np.arange(-(-len(points) // size), dtype=np.int32))


def blank_leaves(
    members: NDArray[np.int32],
    next_copy: NDArray[np.int32],
    starts: NDArray[np.int64],
    layout: IndexLayout,
    width: int,
    pitch: int,
) -> Leaves:
    """Leaves with room for any codes. Their radii are infinite until they are coded."""
    counts = starts[1:] - starts[:-1]
    positions = running_totals(-(-counts // PANEL) * PANEL)
    coded_points = int(positions[-1]) if layout.coded else 0
    kind = layout.kind
    steps = -(-width // kind.depth)
    return Leaves(
        members=members,
        next_copy=next_copy,
        starts=starts,
        counts=counts,
        positions=positions,
        centers=allocate(len(counts) * pitch if layout.coded else 0),
        sizes=np.full(len(counts) * SIZES, np.inf),
        codes=allocate(coded_points * steps, np.int32),
        scales=allocate(coded_points, np.float32),
        squared_norms=allocate(coded_points, np.float32),
        steps=steps,
        depth=kind.depth,
        bias=kind.bias(TARGET),
        quantize=quantize(kind).address if layout.coded else 0,
    )


def _encode(index: IndexedPoints) -> None:
    leaves = index.leaves
    rows = index.rows
    largest_leaf = int(leaves.counts.max())

    def worker(queue: NDArray[np.int64]) -> int:
        batch = room_for_batch(rows)
        spare_row = allocate(rows.pitch)
        words = allocate(BATCH * rows.pitch // leaves.depth, np.int32)
        measures = allocate(2 * largest_leaf)
        hash_table = allocate(2 << largest_leaf.bit_length(), np.int32)
        return coding.encode(queue, leaves, rows, batch, spare_row, words, measures, hash_table)

    if pool.run(worker, len(leaves.counts), pass_cost(rows, len(leaves.members))):
        raise_fault(index.points)


@np.errstate(over="ignore", invalid="ignore")
def _box_margins(index: IndexedPoints) -> Floats:
    """For each cell, the most by which projecting onto the tree's axes can misplace a point or a
    query near it. That is in proportion to the point's length."""
    margins = np.zeros(index.partition.cells)
    if index.partition.tree.directions.size:  # if not, the axes are the columns themselves
        centers = index.leaves.centers.reshape(-1, index.rows.pitch)
        center_lengths = np.sqrt(np.einsum("ij,ij->i", centers, centers))
        longest_points = center_lengths + index.leaves.sizes[RADIUS::SIZES]
        cell = np.arange(len(margins)).repeat(np.diff(index.first_leaves))
        np.maximum.at(margins, cell, longest_points * rounding(index.rows.pitch))
    return margins


def index_cells(
    points: HostArray,
    rows: Rows,
    metric: Metric,
    layout: IndexLayout,
    cells: Cells,
    copies: Copies | None,
) -> IndexedPoints:
    """Code points that are grouped already. Of their `copies`, only the first is held."""
    members, cell_starts = cells
    if copies:
        places = np.flatnonzero(np.isin(members, copies.firsts, kind="table"))
        members = members[places]
        cell_starts = np.searchsorted(places, cell_starts)
    next_copy = copies.next_copy if copies else allocate(len(points), np.int32, zeroed=True)
    most_points = 2 * layout.leaf if len(cell_starts) > 2 else layout.unsorted_leaf
    first_leaves, starts = cut_evenly(cell_starts, most_points, PANEL)  # a panel needs no padding
    width = metric.width(rows.columns)
    leaves = blank_leaves(members, next_copy, starts, layout, width, rows.pitch)
    index = IndexedPoints(points, metric, layout, rows, WHOLE, leaves, first_leaves)
    if layout.coded:
        _encode(index)
    if metric.is_product:  # a point's norm is no part of it; the padding's is far above 1
        leaves.squared_norms[leaves.squared_norms < 1] = 0
    if not copies and leaves.counts.sum() == len(points):  # so a search need not look for any
        return index._replace(leaves=leaves._replace(next_copy=NOTHING))
    return index


def build_index(
    points: HostArray, metric: Metric, layout: IndexLayout, copies: Copies | None = None
) -> IndexedPoints:
    """Group the points as the layout says, and code them."""
    rows = as_rows(points, metric)
    if layout.partitioned and metric.is_product:
        index = index_cells(points, rows, metric, layout, _by_length(points, layout.leaf), copies)
        return index._replace(first_leaves=index.first_leaves[[0, -1]])  # all scanned in order
    partition = WHOLE
    if layout.partitioned:
        partition = grow(points, copies.firsts if copies else None, rows, metric, layout.leaf)
    _, cells = partition.sort(points, rows, stretch=True)
    index = index_cells(points, rows, metric, layout, cells, copies)._replace(partition=partition)
    if partition.cells > 1:
        partition.close_boxes(_box_margins(index))
    return index
