"""The engine that measures every pair on the kernels, for jobs that would not repay an index."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastpca.blocks.array_types import HostArray
from fastpca.kernels.knn.all_pairs import MOST_POINTS, Division, search_all_pairs
from fastpca.kernels.knn.exact_distance import SIDE_BY_SIDE_ROWS, TRANSPOSED_ROWS
from fastpca.runtime import pool
from fastpca.runtime.buffers import allocate
from fastpca.runtime.machine import MACHINE
from fastpca.search import search_costs, search_plan
from fastpca.search.engines.engine import PlannedPoints
from fastpca.search.engines.faults import raise_fault
from fastpca.search.engines.index_building import build_index
from fastpca.search.engines.integer_index import IntegerIndex
from fastpca.search.engines.row_layout import VALUE_BYTES, as_rows
from fastpca.search.metrics import Metric
from fastpca.search.results import Counts, Nearest, Question, Within, best_of_groups

_PANEL_VALUES = MACHINE.l1 * 3 // 8 // VALUE_BYTES  # two panels and a query stay in L1
_BLOCK_VALUES = MACHINE.l2 // 2 // VALUE_BYTES  # a block of queries and their answers stay in L2
_LEAST_BLOCK = 16  # queries, over which the reading of a panel is spread
_MOST_TRANSPOSED_COLUMNS = 59  # in longer rows, sums across lanes cost less than transposing
_QUERIES_HIDING_TRANSPOSE = 100  # with so many, the two ways take as long

# Each group of points ranks its own k nearest, which costs little only beside many more points.
_LEAST_GROUP_PER_NEIGHBOR = 64
_CHEAP_GROUPS_PER_NEIGHBOR = 4096
_LEAST_BLOCK_WITH_CHEAP_GROUPS = 4 * _LEAST_BLOCK
_LEAST_BLOCK_WITH_COSTLY_GROUPS = 4

_ALL_ROWS = np.empty(0, np.int32)


def _divide(points: int, queries: int, k: int, pitch: int, width: int, threads: int) -> Division:
    """Cut the queries into blocks and, if that leaves threads idle, the points into groups."""
    rows = max(queries, 1)
    block = min(rows, max(_LEAST_BLOCK, _BLOCK_VALUES // (pitch + 2 * k)))
    groups = 1
    if threads > 1:
        tasks = MACHINE.tasks_per_core * threads
        are_cheap = points > _CHEAP_GROUPS_PER_NEIGHBOR * k
        least = _LEAST_BLOCK_WITH_CHEAP_GROUPS if are_cheap else _LEAST_BLOCK_WITH_COSTLY_GROUPS
        block = min(block, max(-(-queries // tasks), least))
        blocks = -(-rows // block)
        groups = max(1, min(tasks // blocks, points // (_LEAST_GROUP_PER_NEIGHBOR * k)))
    panel = max(width, min(MOST_POINTS, _PANEL_VALUES // pitch // width * width))
    return Division(points, queries, k, block, groups, panel, _ALL_ROWS)


class BruteForce(NamedTuple):
    points: HostArray
    metric: Metric

    @classmethod
    def build(cls, planned: PlannedPoints) -> Self:
        return cls(planned.points, planned.metric)

    def nearest(self, queries: HostArray, k: int, chosen: NDArray[np.int32] = _ALL_ROWS) -> Nearest:
        """With no queries, this only checks that the points are finite. If rows are `chosen`, only
        those are read, and the indices are positions among them."""
        points, metric = self
        total = len(chosen) or len(points)
        columns = points.shape[1]
        count = len(queries)
        found = min(k, total)
        point_rows = as_rows(points, metric, in_order=True)
        query_rows = as_rows(queries, metric, in_order=True)
        pitch = point_rows.pitch
        work = search_costs.exhaustive_cost((total, columns), count, k, metric)
        # Brief searches of every length of row then share one kernel.
        is_brief = count >= _QUERIES_HIDING_TRANSPOSE and work < MACHINE.search.brief_search
        is_transposed = is_brief or columns <= _MOST_TRANSPOSED_COLUMNS
        width = TRANSPOSED_ROWS if is_transposed else SIDE_BY_SIDE_ROWS
        term, reduction, root = metric.formula
        kernel = search_all_pairs(term, reduction, width)
        division = _divide(total, count, found, pitch, width, pool.thread_count(work))
        division = division._replace(chosen=chosen)
        distances = np.empty((division.groups, count, found))
        indices = np.empty(distances.shape, np.int64)

        def worker(queue: NDArray[np.int64]) -> int:
            room = allocate((2 * division.panel + division.block) * pitch + division.block)
            operands = point_rows, query_rows, division, root.value, metric.p
            return kernel(queue, *operands, distances, indices, room)

        blocks = -(-max(count, 1) // division.block)
        if pool.run(worker, blocks * division.groups, work):
            raise_fault(queries, points)
        return Nearest(*best_of_groups(distances, indices), total, k)

    def within(self, queries: HostArray, question: Question) -> Within | Counts:
        """An index with no tree and no codes measures every pair, and is next to free to build."""
        layout = search_plan.uncoded_layout(self.points.shape)
        return IntegerIndex(build_index(self.points, self.metric, layout)).within(queries, question)
