"""One array of points, with its plan and the engines that the plan asks for."""

import os
import threading
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from fastpca.blocks.affine import IDENTITY
from fastpca.blocks.array_types import AnyMatrix, Array, SparseMatrix
from fastpca.blocks.containers import is_device_array, is_sparse, namespace, take_rows, to_device_of
from fastpca.blocks.cutting import slices
from fastpca.blocks.finite import check_finite
from fastpca.kernels.knn.tree_search import descend
from fastpca.runtime.machine import MACHINE
from fastpca.search import ownership, search_plan
from fastpca.search.engines.engine import Engine, PlannedPoints, plan_points
from fastpca.search.engines.engine_table import ENGINES
from fastpca.search.engines.on_host import dense_block_rows
from fastpca.search.metrics import Metric
from fastpca.search.results import Answer, Counts, Nearest, Question, Within, stack
from fastpca.search.search_plan import WITHIN_RADIUS, EngineKind, Job, choose_engine


def expanded(block: AnyMatrix) -> Array:
    """The block, made dense if it is sparse."""
    return block.toarray() if is_sparse(block) else block


def stays_sparse(points: AnyMatrix, metric: Metric, queries: float, k: int) -> bool:
    """Whether these points are searched by their stored cells."""
    return is_sparse(points) and search_plan.stays_sparse(
        points.shape, points.nnz, metric, queries, k
    )


class PointSet:
    """`queries` and `k` are those expected in all; `queries` is infinite for points that are kept.

    The plan and each engine are made once, by `build_index` or else by the first search that needs
    them. Any number of threads may search at once.
    """

    # Brute force is one kernel, and an index six. So a process may spend this many more ns on brief
    # searches before it loads those. It only steers, so an update that threads lose does no harm.
    _brief_allowance: ClassVar[float] = MACHINE.search.all_brief_searches

    def __init__(self, points: AnyMatrix, metric: Metric, queries: float, k: int) -> None:
        self.points = points
        by_cells = stays_sparse(points, metric, queries, k)
        self.job = Job(tuple(points.shape), is_device_array(points), metric, queries, k, by_cells)
        self.engines: dict[EngineKind, Engine] = {}
        self._planned: PlannedPoints | None = None
        self._locks: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[AnyMatrix, Metric, float, int]]:
        """An index holds addresses, and is laid out for this CPU, so it is built anew."""
        return self._unpickled, (self.points, self.job.metric, self.job.queries, self.job.k)

    @classmethod
    def _unpickled(cls, points: AnyMatrix, metric: Metric, queries: float, k: int) -> Self:
        point_set = cls(points, metric, queries, k)
        if point_set.job.is_kept:
            point_set.build_index()
        return point_set

    def _lock(self) -> threading.RLock:
        """Each process has its own, as a forked child could inherit one that is held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _plan(self) -> PlannedPoints:
        if self._planned is None:
            with self._lock():
                if self._planned is None:
                    points = self.points
                    if not (self.job.is_on_device or self.job.is_sparse):
                        points = np.asarray(expanded(points))
                    self._planned = plan_points(points, self.job)
        return self._planned

    def _engine(self, kind: EngineKind) -> Engine:
        if kind not in self.engines:
            with self._lock():
                if kind not in self.engines:
                    self.engines[kind] = ENGINES[kind](self._plan())
        return self.engines[kind]

    def _engine_for(self, queries: Array, k: int) -> Engine:
        kind = choose_engine(self._plan().plan, queries.shape[0], k)
        if kind is EngineKind.INTEGER_INDEX and not descend.is_loaded:
            cost = search_plan.brief_search_cost(self.job, queries.shape[0], k)
            if cost < PointSet._brief_allowance:
                PointSet._brief_allowance -= cost
                kind = EngineKind.BRUTE_FORCE
        return self._engine(kind)

    def build_index(self) -> Engine | None:
        """The index that the plan wants, if it wants one."""
        kind = self._plan().plan.index_kind
        return None if kind is None else self._engine(kind)

    def _search_nearest(self, queries: Array, k: int) -> Nearest:
        return self._engine_for(queries, k).nearest(queries, k)

    def _tied_queries(self, queries: AnyMatrix) -> NDArray[np.bool_] | None:
        """Those that tie with every point, and that the engine would measure against them all."""
        return None if self.job.is_sparse else self.job.metric.tied_queries(queries)

    def nearest(self, queries: Array, k: int) -> Nearest:
        is_tied = self._tied_queries(queries)
        if is_tied is None:
            return self._search_nearest(queries, k)
        check_finite(queries)  # while the rows still have their own numbers
        others = None
        if not is_tied.all():
            others = self._search_nearest(take_rows(queries, np.flatnonzero(~is_tied)), k)
        elif not self.job.is_kept:  # these points are checked only by being searched
            ownership.checked(self.points, IDENTITY, self.job.metric)
        return self._with_tied_queries(queries, others, is_tied, k)

    def _with_tied_queries(
        self, queries: Array, others: Nearest | None, is_tied: NDArray[np.bool_], k: int
    ) -> Nearest:
        """The neighbours of all the queries, from those of the ones that were searched for. No
        bound could rule out a point for a query that ties with all, but it gets the first k."""
        xp = namespace(queries)
        total = self.job.shape[0]
        found = min(k, total)
        distances = to_device_of(np.full((1, found), self.job.metric.tied_distance), queries)
        indices = to_device_of(np.arange(found, dtype=np.int64)[None, :], queries)
        if others is not None:
            distances = xp.concat([distances, others.distances])
            indices = xp.concat([indices, others.indices])
        rows = np.where(is_tied, 0, np.cumsum(~is_tied))
        return Nearest(take_rows(distances, rows), take_rows(indices, rows), total, k)

    def within(self, queries: Array, question: Question) -> Within | Counts:
        metric = self.job.metric
        is_tied = self._tied_queries(queries)
        if is_tied is not None and metric.tied_distance is not None:
            # Any radius under the tied distance holds nothing, and 0 shows that soonest.
            is_empty = is_tied & (question.radii > 0) & (question.radii < metric.tied_distance)
            question = question._replace(radii=np.where(is_empty, 0, question.radii))
        return self._engine_for(queries, WITHIN_RADIUS).within(queries, question)

    def answer(self, queries: AnyMatrix, question: Question) -> Answer:
        if is_sparse(queries) and not self.job.is_sparse:
            return self._answer_expanded(queries, question)
        if question.k == WITHIN_RADIUS:
            return self.within(queries, question)
        return self.nearest(queries, question.k)

    def _answer_expanded(self, queries: SparseMatrix, question: Question) -> Answer:
        """Sparse queries meet dense points a few at a time."""
        check_finite(queries)  # while the rows still have their own numbers
        by_rows = queries.tocsr()
        pieces = slices(queries.shape[0], dense_block_rows(queries.shape[1]))
        answers = [
            self.answer(by_rows[piece].toarray(), question._replace(radii=question.radii[piece]))
            for piece in pieces
        ]
        return stack(answers)
