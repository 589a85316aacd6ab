"""Grouping points, and then queries, by a k-d tree on their leading principal coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastpca.blocks.array_types import Floats, HostArray
from fastpca.kernels.knn import tree as kernels
from fastpca.kernels.knn.rows import Rows
from fastpca.kernels.knn.tree import AXES, BOX, Tree
from fastpca.runtime import pool
from fastpca.runtime.buffers import NOTHING, allocate
from fastpca.runtime.machine import MACHINE
from fastpca.search.engines.faults import raise_fault
from fastpca.search.engines.row_layout import pass_cost, room_for_batch
from fastpca.search.metrics import Metric

# The sample that chooses the axes.
_AXES_SAMPLE_CELLS = 1 << 18
_LEAST_AXES_SAMPLE = 32
_MOST_AXES_SAMPLE = 512
_CENTER_ROWS = 15  # whose median centres it
_POWER_STEPS = 2
_USEFUL_SHARE = 0.15  # of the variance: on less, the boxes would rule nothing out

# The sample that chooses the cuts.
_SAMPLED_PER_LEAF = 12
_CELLS_AT_A_TIME = 1 << 20
_SPLIT_ABOVE = 1.45  # times the size wanted, so that the cells left are about that size on average

_GROUPING_COST = 2  # nanoseconds for each row, in each pass
_LEAST_PART = 1 << 16  # of the rows that are grouped, as each part counts every cell

_EVERYWHERE = np.repeat([-np.inf, np.inf], AXES)  # a box: its low corner, and then its high one


class Cells(NamedTuple):
    members: NDArray[np.int32]  # the rows in order of cell, and then of index
    starts: NDArray[np.int64]  # where each cell's begin, and the last one's end


def grouped(homes: NDArray[np.int32], rank: NDArray[np.int32]) -> Cells:
    """The rows in order of their homes' rank."""
    work = len(homes) * _GROUPING_COST
    parts = max(1, min(MACHINE.tasks, len(homes) // _LEAST_PART))
    counts = np.zeros((parts, int(rank.max()) + 1), np.int64)
    pool.run(lambda queue: kernels.group(queue, homes, rank, parts, counts, NOTHING), parts, work)
    starts = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    places = counts.cumsum(axis=0) - counts + starts[:-1]
    members = allocate(len(homes), np.int32)
    pool.run(lambda queue: kernels.group(queue, homes, rank, parts, places, members), parts, work)
    return Cells(members, starts)


class Partition(NamedTuple):
    tree: Tree
    rank: NDArray[np.int32]  # each cell's place from left to right
    cells: int
    depth: int

    def sort(
        self, matrix: HostArray, rows: Rows, *, stretch: bool = False
    ) -> tuple[NDArray[np.int32], Cells]:
        """Each row's cell, and each cell's rows. With `stretch`, the boxes grow to hold them."""
        count = len(matrix)
        homes = allocate(count, np.int32, zeroed=True)
        if self.cells == 1:
            return homes, Cells(np.arange(count, dtype=np.int32), np.array([0, count]))
        boxes = self.tree.boxes.reshape(-1, BOX)
        stretched = []  # each thread's own copy of the boxes

        def worker(queue: NDArray[np.int64]) -> int:
            own = NOTHING
            if stretch:
                own = boxes.copy()
                stretched.append(own)
            return kernels.route(queue, self.tree, rows, homes, own, room_for_batch(rows))

        if pool.run(worker, -(-count // kernels.ROUTE_ROWS), pass_cost(rows, count)):
            raise_fault(matrix)
        for own in stretched:
            np.minimum(boxes[:, :AXES], own[:, :AXES], out=boxes[:, :AXES])
            np.maximum(boxes[:, AXES:], own[:, AXES:], out=boxes[:, AXES:])
        return homes, grouped(homes, self.rank)

    def close_boxes(self, margins: Floats) -> None:
        """Widen each cell's box by its margin for rounding, and fit the inner nodes' boxes."""
        boxes = self.tree.boxes.reshape(-1, BOX)
        margins = margins[self.rank]
        with np.errstate(invalid="ignore"):
            boxes += margins[:, None] * np.sign(_EVERYWHERE)
        boxes[~np.isfinite(margins)] = _EVERYWHERE
        kernels.enclose(self.tree)


_ROOT = np.zeros(1, np.int32)
# The partition into one cell.
WHOLE = Partition(Tree(NOTHING, _ROOT, _ROOT, np.array([np.inf]), _EVERYWHERE), _ROOT, 1, 0)


def _tempered(sample: Floats) -> NDArray[np.float32]:
    """The sample, centred and scaled, with its outliers drawn in so that they do not steer."""
    sample -= np.sort(sample[:_CENTER_ROWS], axis=0)[_CENTER_ROWS // 2]
    lengths = np.sqrt(np.vecdot(sample, sample))
    gains = 1 / np.maximum(lengths, 2 * np.median(lengths))
    tempered = np.multiply(sample, gains[:, None], out=np.empty(sample.shape, np.float32))
    tempered[~np.isfinite(lengths * gains)] = 0
    tempered -= tempered.mean(axis=0)
    return tempered


def _leading_directions(rows: Floats, random: np.random.Generator) -> tuple[Floats, float]:
    """Rough principal axes, and their share of the variance of rows that did not choose them.

    Any orthonormal axes are correct; good ones prune more.
    """
    held_out, sample = np.split(_tempered(rows), [len(rows) // 8])
    columns = sample.shape[1]
    directions = random.random((columns, min(2 * AXES, columns))) - 0.5
    for _ in range(_POWER_STEPS):
        images = sample.T @ (sample @ directions.astype(np.float32))
        directions = np.linalg.qr(images.astype(np.float64)).Q
    scores = (sample @ directions.astype(np.float32)).astype(np.float64)
    rotation = np.linalg.eigh(scores.T @ scores).eigenvectors[:, ::-1]
    directions = directions @ rotation[:, :AXES]
    return directions, np.square(held_out @ directions).sum() / np.square(held_out).sum()


def _sampled_coordinates(
    draw: Callable[[int], Floats], size: int, columns: int, directions: Floats
) -> Floats:
    """Where `size` random points lie along the tree's axes."""
    coordinates = allocate(size * AXES, zeroed=True).reshape(size, AXES)
    step = max(1, _CELLS_AT_A_TIME // columns)
    for top in range(0, size, step):
        sample = draw(min(step, size - top))
        if directions.size:
            sample = sample @ directions[:columns]
        coordinates[top : top + step, :columns] = sample
    return coordinates


def _split(
    coordinates: Floats, directions: Floats, most_in_cell: int, most_nodes: int
) -> Partition:
    """Grow a tree on the sample's coordinates."""
    children = allocate(most_nodes, np.int32)
    axes = allocate(most_nodes, np.int32)
    cuts = allocate(most_nodes)
    roomy = Tree(directions, children, axes, cuts, NOTHING)
    nodes = kernels.grow(roomy, coordinates, most_in_cell, allocate(2 * most_nodes, np.int64))
    empty_boxes = np.tile(-_EVERYWHERE, nodes)
    tree = Tree(
        directions, children[:nodes].copy(), axes[:nodes].copy(), cuts[:nodes].copy(), empty_boxes
    )
    rank = allocate(nodes, np.int32)
    depths = allocate(nodes, np.int32)
    cells = kernels.rank_cells(tree, rank, allocate(nodes, np.int32), depths)
    return Partition(tree, rank, cells, int(depths.max())) if cells > 1 else WHOLE


def grow(
    points: HostArray, members: NDArray[np.int32] | None, rows: Rows, metric: Metric, leaf: int
) -> Partition:
    """A tree whose cells will hold about `leaf` points each, with empty boxes. `members` are the
    points that count, if not all."""
    random = np.random.default_rng(0)
    count = len(points if members is None else members)
    columns = points.shape[1]

    def draw(size: int) -> Floats:
        chosen = np.sort(random.integers(count, size=size))
        sample = points.take(chosen if members is None else members[chosen], axis=0)
        return metric.prepare_sample(sample.astype(np.float64))

    size = max(count * _SAMPLED_PER_LEAF // leaf, min(count // 8, 512), 2 * _SAMPLED_PER_LEAF)
    directions = NOTHING  # few columns are the axes themselves
    with np.errstate(all="ignore"), pool.serial_blas:
        if columns > AXES:
            few = max(_LEAST_AXES_SAMPLE, min(_MOST_AXES_SAMPLE, _AXES_SAMPLE_CELLS // columns))
            leading, share = _leading_directions(draw(few), random)
            if share < _USEFUL_SHARE:
                return WHOLE
            directions = allocate(rows.pitch * AXES, zeroed=True).reshape(-1, AXES)
            directions[:columns] = leading
        coordinates = _sampled_coordinates(draw, size, columns, directions)
    most_in_cell = int(_SPLIT_ABOVE * size * leaf / count)
    return _split(coordinates, directions, most_in_cell, most_nodes=8 * count // leaf + 64)
