"""A source of points searched for a source of queries."""

import copy
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastpca.blocks.affine import IDENTITY, Affine
from fastpca.blocks.array_types import AnyMatrix, Array, Floats
from fastpca.blocks.containers import (
    cast,
    is_device_array,
    is_sparse,
    namespace,
    take_rows,
    to_device_of,
)
from fastpca.runtime import forks
from fastpca.runtime.memory import require_memory
from fastpca.search import block_steps, lazy, ownership, radius
from fastpca.search.block_steps import Prepare
from fastpca.search.durable import Durable, futures_of
from fastpca.search.engines.row_layout import VALUE_BYTES
from fastpca.search.metrics import Metric
from fastpca.search.point_set import PointSet, stays_sparse
from fastpca.search.results import Finish, Nearest, Question, Within, merge
from fastpca.search.search_plan import WITHIN_RADIUS, has_few_points, suits_clusters
from fastpca.sources.cluster import Cluster
from fastpca.sources.source import Source

_HELD_CELLS = 1 << 28  # mapped or sparse points up to this size get an index that is kept
_PROBES = 32, 256, 2048  # queries whose neighbours are counted in turn, to foresee a result's size
_NEIGHBOR_BYTES = 32  # a distance and an index, and a copy of them
_VALUES_PER_STORED_CELL = 3  # its value and column, and the kernels' copies of them
_CLUSTERED_BLOCK_GROWTH = 20  # a cluster index gains from having many queries at once
_TYPICAL_WITHIN = 16  # neighbours inside a radius, for the size of a block of queries


def _can_be_held(points: Source, metric: Metric, queries: float, k: int) -> bool:
    """Whether the points can be searched as one array, and not a block at a time."""
    array = points.array
    rows, columns = points.shape
    if isinstance(array, np.ndarray):
        is_in_memory = not isinstance(array, np.memmap)
        return rows * columns <= _HELD_CELLS or (
            is_in_memory and rows <= ownership.MOST_KERNEL_ROWS
        )
    if stays_sparse(array, metric, queries, k):
        return rows <= ownership.MOST_KERNEL_ROWS
    if is_sparse(array):  # it is made dense, and so gets less room
        return rows * columns <= _HELD_CELLS // 4
    return is_device_array(array)


def require_result(size: float) -> None:
    require_memory(size, "The result", "Ask for fewer neighbours, or pass fewer queries at a time.")


def _stacked(parts: Iterable[tuple[Array, ...]], count: int) -> tuple[Array, ...]:
    """Tuples of arrays joined end to end, into arrays of `count` rows."""
    pieces: list[tuple[Array, ...]] = []
    top = 0
    for part in parts:
        bottom = top + part[0].shape[0]
        if bottom - top == count or is_device_array(part[0]):
            pieces.append(part)
        else:  # joining them afterwards would take twice the memory
            if not pieces:
                pieces.append(tuple(np.empty((count, each.shape[1]), each.dtype) for each in part))
            for out, each in zip(pieces[0], part, strict=True):
                out[top:bottom] = each
        top = bottom
    if len(pieces) == 1:
        return pieces[0]
    xp = namespace(pieces[0][0])
    return tuple(xp.concat(arrays) for arrays in zip(*pieces, strict=True))


def _joined(parts: list[AnyMatrix]) -> AnyMatrix:
    if any(map(is_sparse, parts)):
        sparse = forks.late_import("scipy.sparse")
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return namespace(parts[0]).concat(parts)


class Searcher:
    """`queries` and `k` are those expected, if known; any index is shaped to them.

    With no number of queries the searcher is one to keep, and checks its points at once. It then
    takes a `copy` of them if asked. `origin` is the lazy array that points on a cluster came from.
    """

    def __init__(
        self,
        points: Source,
        metric: Metric,
        queries: float = math.inf,
        k: int = 1,
        *,
        copy: bool = False,
        origin: Source | None = None,
    ) -> None:
        is_kept = queries == math.inf
        if is_kept:
            points = ownership.kept(points, metric, copy=copy)
        self.metric = metric
        self.shape = points.shape
        can_be_held = _can_be_held(points, metric, queries, k)
        self.held = PointSet(points.array, metric, queries, k) if can_be_held else None
        self._points: Source | Durable = points
        if is_kept and futures_of(points):
            self._points = Durable(points, origin, may_gather=copy or origin is not None)

    @property
    def points(self) -> Source:
        return self._points.points if isinstance(self._points, Durable) else self._points

    def build_index(self) -> None:
        """Build any index now, so that every query takes the same time. Unpickling a searcher
        that is kept does the same. A few points get theirs when a search first needs it."""
        if self.held is not None and not has_few_points(self.held.job):
            self.held.build_index()

    def _for_one_batch(self, queries: int, k: int) -> "Searcher":
        """A searcher of the same points, which builds an index only if this batch repays it."""
        searcher = copy.copy(self)
        if self.held is not None:
            searcher.held = PointSet(self.held.points, self.metric, queries, k)
        return searcher

    def _search(
        self, rows: AnyMatrix, affine: Affine, question: Question, prepare: Prepare | None = None
    ) -> Any:
        """Search for one block of queries. The type of the answer follows from the question."""
        if self.held is None:
            queries = block_steps.as_queries(rows, prepare)
            step = block_steps.search
            return self.points.fold(step, merge, IDENTITY, queries, self.metric, question)
        queries = rows if prepare is None else prepare(rows)
        return self.held.answer(queries, question)

    def _row_bytes(self, queries: Source, k: int) -> int:
        """The working memory of one query, which bounds a block of them."""
        array = queries.array
        columns = queries.shape[1]
        width = self.shape[1]
        is_viewed = columns == width and isinstance(array, np.ndarray) and array.flags.c_contiguous
        if is_viewed and self.metric.tied_distance is None:  # tied queries have the others copied
            copied_values = 0
        elif is_sparse(array) and columns == width:  # they are expanded in pieces, if at all
            copied_values = _VALUES_PER_STORED_CELL * array.nnz // queries.shape[0]
        else:
            copied_values = columns if is_sparse(array) else width
        size = _NEIGHBOR_BYTES * (k + 1) + VALUE_BYTES * copied_values
        if self.held is not None and suits_clusters(self.held.job, queries.shape[0], k):
            return size // _CLUSTERED_BLOCK_GROWTH
        return size

    def _nearest_blocks(
        self, queries: Source | None, k: int, result_bytes: int = 0
    ) -> Iterator[Nearest]:
        """With no queries, each point's nearest among the others."""
        source = queries or self.points
        question = Question(k + (queries is None))
        row_bytes = self._row_bytes(source, question.k) + result_bytes
        top = 0
        for found in source.stream(self._search, IDENTITY, question, row_bytes=row_bytes):
            bottom = top + found.indices.shape[0]
            if queries is None:
                found = found.without(to_device_of(np.arange(top, bottom), found.indices))
            yield found
            top = bottom

    def map(
        self,
        queries: Source | None,
        k: int,
        finish: Finish,
        columns: int,
        dtype: DTypeLike,
        prepare: Prepare | None = None,
    ) -> AnyMatrix:
        """Stack ``finish(the k nearest)`` over the blocks of queries, after `prepare`. With no
        queries, each point's nearest among the others are taken."""
        finish = functools.partial(_finish_as, finish, dtype)
        count = (queries or self).shape[0]
        if not isinstance(queries, Cluster):
            size = count * columns * np.dtype(dtype).itemsize
            require_memory(size, "The result", "Pass fewer queries at a time.")
        result_bytes = VALUE_BYTES * columns  # before it is rounded to `dtype`
        if queries is None:
            blocks = self._nearest_blocks(None, k, result_bytes)
            return _stacked(((finish(found),) for found in blocks), count)[0]
        if isinstance(queries, Cluster) and isinstance(self.points, Cluster):
            answer = lazy.answers(self.points, self.metric, k, finish, prepare)
            return queries.map_lazily(answer, columns, dtype)
        return queries.map(
            _answer,
            IDENTITY,
            _TaskSearcher(self, count, k),
            finish,
            prepare,
            columns=columns,
            dtype=dtype,
            row_bytes=self._row_bytes(queries, k) + result_bytes,
        )

    def nearest(self, queries: Source | None, k: int, dtype: DTypeLike) -> tuple[AnyMatrix, ...]:
        """Distances and indices. With no queries, each point's among the others."""
        source = queries or self.points
        if isinstance(source, Cluster):
            wanted = k + (queries is None)
            both = self.map(source, wanted, lazy.side_by_side, 2 * wanted, np.float64)
            return lazy.apart(both, k, dtype)
        count = source.shape[0]
        dtype = np.dtype(dtype)
        require_result(count * k * (8 + dtype.itemsize))
        blocks = self._nearest_blocks(queries, k)
        return _stacked((found.rounded_to(dtype) for found in blocks), count)

    def _query_blocks(self, queries: Source) -> Iterator[tuple[Array, slice]]:
        """Blocks of checked queries, each with the rows that it holds."""
        top = 0
        row_bytes = self._row_bytes(queries, _TYPICAL_WITHIN)
        for rows in queries.stream(_read_queries, IDENTITY, row_bytes=row_bytes):
            yield rows, slice(top, top + rows.shape[0])
            top += rows.shape[0]

    def _refuse_a_huge_result(self, queries: Source, radii: Floats) -> None:
        """Counting all of a result that is far too large would take long, so count a sample."""
        count = len(radii)
        if count * self.shape[0] <= radius.most_pairs():
            return
        for size in _PROBES:
            random = np.random.default_rng(size)
            chosen = np.sort(random.choice(count, min(size, count), replace=False))
            parts = []
            for rows, held in self._query_blocks(queries):
                is_in_block = (chosen >= held.start) & (chosen < held.stop)
                parts.append(take_rows(rows, chosen[is_in_block] - held.start))
            sample = _joined(parts)
            question = Question(WITHIN_RADIUS, radii[chosen], counts_only=True)
            counts = self._search(sample, IDENTITY, question).counts
            radius.require_room(max(counts.sum(), count * radius.least_mean(counts)))
            if count * counts.mean() < radius.most_pairs() / 2:
                return

    def within(self, queries: Source | None, radii: Floats, dtype: np.dtype) -> Within:
        """The points whose distance, rounded to `dtype`, is at most each query's radius. With no
        queries, each point's among the others."""
        source = queries or self.points
        radii = np.broadcast_to(radius.before_rounding(radii, dtype), source.shape[0])
        self._refuse_a_huge_result(source, radii)
        parts = []
        pairs = 0
        for rows, held in self._query_blocks(source):
            question = Question(WITHIN_RADIUS, radii[held], pairs_held=pairs)
            found = self._search(rows, IDENTITY, question)
            if queries is None:
                found = found.keeping(found.indices != found.queries + held.start)
            pairs += len(found.indices)
            radius.require_room(pairs)
            with np.errstate(over="ignore"):
                parts.append((cast(found.distances, dtype), found.indices, found.counts))
        distances, indices, counts = map(np.concatenate, zip(*parts, strict=True))
        return Within(distances, indices, counts, self.shape[0])


@dataclasses.dataclass(frozen=True)
class _TaskSearcher:
    """A searcher as the tasks of one batch of queries get it.

    Threads share its index. If Dask pickles it, it arrives as a searcher for that batch alone. The
    scheduler then builds no index, and a worker builds one only if the batch repays it.
    """

    searcher: Searcher
    queries: int
    k: int

    def __reduce__(self) -> tuple[type["_TaskSearcher"], tuple[Searcher, int, int]]:
        searcher = self.searcher._for_one_batch(self.queries, self.k)
        return _TaskSearcher, (searcher, self.queries, self.k)


def _read_queries(rows: AnyMatrix, affine: Affine) -> Array:
    return block_steps.as_queries(rows, None)


def _finish_as(finish: Finish, dtype: DTypeLike, found: Nearest) -> Array:
    return cast(finish(found), dtype)


def _answer(
    rows: AnyMatrix,
    affine: Affine,
    task: _TaskSearcher,
    finish: Finish,
    prepare: Prepare | None,
    *,
    dtype: DTypeLike,
    out: Array | None = None,
) -> Array:
    return finish(task.searcher._search(rows, affine, Question(task.k), prepare))
