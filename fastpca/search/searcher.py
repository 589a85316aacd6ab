"""A source of points searched for a source of queries."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastpca.data import arithmetic
from fastpca.data.affine import IDENTITY, Affine
from fastpca.data.cluster import Cluster
from fastpca.data.containers import beside, cast, is_foreign, is_sparse, namespace, to_host
from fastpca.data.finite import check_finite
from fastpca.data.memory import require_memory
from fastpca.data.sources import Sliced, Source
from fastpca.kernels.descend import descend
from fastpca.search import device
from fastpca.search.index import Index
from fastpca.search.metrics import Metric
from fastpca.search.neighbours import Nearest, Within

_HELD_CELLS = 1 << 28  # mapped or sparse points up to this size get an index that is kept
_EXPANDED_CELLS = 1 << 23
Finish = Callable[[Nearest], Any]


class _ColdStart:
    """Lets tiny searches use NumPy, whose answers have the same bits, until they have cost about
    as much as compiling or loading the kernels would."""

    cells_left = 3e7

    @classmethod
    def allows(cls, points: Any, queries: int, metric: Metric) -> bool:
        if descend.is_loaded or points.size > arithmetic.TINY_CELLS or metric.name == "minkowski":
            return False  # NumPy's powers round differently
        cells = queries * points.shape[0] * (points.shape[1] + 16) + 20_000
        if cells > cls.cells_left:
            return False
        cls.cells_left -= cells
        return True


def _expanded(block: Any) -> Any:
    return block.toarray() if is_sparse(block) else block


def _search_block(
    block: Any, affine: Affine, queries: Any, metric: Metric, k: int, radius: float
) -> Any:
    """The step for points with no kept index; k = 0 asks for those within `radius`."""
    if is_sparse(block):
        dense = Sliced(block, block_rows=max(1, _EXPANDED_CELLS // block.shape[1]), expand=True)
        return dense.fold(_search_block, _merge, affine, queries, metric, k, radius)
    if not k:
        return Index(to_host(block), metric, len(queries)).within(queries, radius)
    if is_foreign(block) or _ColdStart.allows(block, len(queries), metric):
        return device.nearest(block, queries, k, metric)
    return Index(block, metric, len(queries), k).nearest(queries, k)


def _merge(first: Any, second: Any) -> Any:
    return first.merge(second)


def _checked(block: Any, affine: Affine) -> None:
    check_finite(block)


def _as_queries(block: Any, prepare: Any) -> Any:
    if prepare is not None:
        block = prepare(block)
    check_finite(block)
    return _expanded(block)


def _side_by_side(found: Nearest) -> Any:
    return np.hstack(found[:2], dtype=np.float64)


class Searcher:
    """`queries` and `k` are those expected, if known; the index is shaped to them."""

    def __init__(
        self, points: Source, metric: Metric, queries: float = math.inf, k: int = 1
    ) -> None:
        self.points, self.metric, self.expected = points, metric, (queries, k)
        self._index: Index | None = None
        array, cells = points.array, points.shape[0] * points.shape[1]
        if is_sparse(array):
            self.is_held = 4 * cells <= _HELD_CELLS
        else:
            in_memory = not isinstance(array, np.memmap) and points.shape[0] < 2**31
            self.is_held = isinstance(array, np.ndarray) and (in_memory or cells <= _HELD_CELLS)
        if self.is_held and (descend.is_loaded or cells > arithmetic.TINY_CELLS):
            self.index()
        elif queries == math.inf:
            points.fold(_checked, lambda first, second: None, IDENTITY)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_index": None}  # it holds addresses, and is laid out for this CPU

    def index(self) -> Index:
        if self._index is None:
            self._index = Index(
                np.asarray(_expanded(self.points.array)), self.metric, *self.expected
            )
        return self._index

    def _search(
        self, block: Any, affine: Affine, k: int, radius: float = 0, prepare: Any = None
    ) -> Any:
        """Search for one block of queries."""
        if self._index is not None and k and isinstance(block, np.ndarray):
            return self._index.nearest(block if prepare is None else prepare(block), k)
        queries = _as_queries(block, prepare)
        if not self.is_held:
            queries = queries if k else to_host(queries)
            return self.points.fold(
                _search_block, _merge, IDENTITY, queries, self.metric, k, radius
            )
        if not k:
            return self.index().within(queries, radius)
        if self._index is None and _ColdStart.allows(self.points.array, len(queries), self.metric):
            return device.nearest(_expanded(self.points.array), queries, k, self.metric)
        return self.index().nearest(queries, k)

    def _row_bytes(self, queries: Source, k: int) -> int:
        """The working memory of one query, which bounds a block of them."""
        array, width = queries.array, self.points.shape[1]
        is_viewed = isinstance(array, np.ndarray) and array.flags.c_contiguous
        copied = (
            queries.shape[1]
            if is_sparse(array)
            else 0
            if is_viewed and queries.shape[1] == width
            else width
        )
        return 32 * k + 32 + 8 * copied

    def map(
        self,
        queries: Source,
        k: int,
        finish: Finish,
        columns: int | None,
        dtype: Any,
        prepare: Any = None,
    ) -> Any:
        """Stack ``finish(the k nearest)`` over the blocks of queries, after `prepare`."""
        if isinstance(queries, Cluster) and isinstance(self.points, Cluster):
            fold = self.points.fold_lazily

            def answer(chunk: Any, first_row: int, lazily: Any) -> Any:
                ready = lazily(_chunk_as_queries)(chunk, first_row, prepare)
                return lazily(finish)(
                    fold(_search_block, _merge, IDENTITY, ready, self.metric, k, 0)
                )

            return queries.map_lazily(answer, columns, dtype)
        size = self._row_bytes(queries, k)
        return queries.map(
            _answer,
            IDENTITY,
            self,
            k,
            finish,
            prepare,
            columns=columns,
            dtype=dtype,
            row_bytes=size,
        )

    def _blocks(self, queries: Source, k: int, radius: float = 0) -> Iterator[Any]:
        return queries.stream(
            self._search, IDENTITY, k, radius, row_bytes=self._row_bytes(queries, k or 16)
        )

    def nearest(self, queries: Source | None, k: int, dtype: Any) -> tuple[Any, Any]:
        """Distances and indices. With no queries, each point's among the others."""
        source, extra = queries or self.points, int(queries is None)
        if isinstance(source, Cluster):
            both = self.map(source, k + extra, _side_by_side, 2 * (k + extra), np.float64)
            if extra:
                both = Cluster(both).map_lazily(
                    lambda chunk, top, lazily: lazily(_drop_own)(chunk, top), 2 * k, np.float64
                )
            return both[:, :k].astype(dtype), both[:, k:].astype(np.int64)
        count, top, parts = source.shape[0], 0, []
        size = count * k * (8 + np.dtype(dtype).itemsize)
        require_memory(
            size, "The result", "Ask for fewer neighbours, or pass fewer queries at a time."
        )
        distances, indices = np.empty((count, k), dtype), np.empty((count, k), np.int64)
        for found in self._blocks(source, k + extra):
            bottom = top + found.indices.shape[0]
            if extra:
                found = found.without(beside(np.arange(top, bottom), found.indices))
            if is_foreign(found.indices):
                parts.append((cast(found.distances, dtype), found.indices))
            else:
                with np.errstate(over="ignore"):
                    distances[top:bottom], indices[top:bottom] = found[:2]
            top = bottom
        if parts:
            distances, indices = (
                namespace(side[0]).concat(side) for side in zip(*parts, strict=True)
            )
        return distances, indices

    def within(self, queries: Source | None, radius: float) -> Within:
        parts = list(self._blocks(queries or self.points, 0, radius))
        distances, indices, counts = map(np.concatenate, list(zip(*parts, strict=True))[:3])
        found = Within(distances, indices, counts, self.points.shape[0])
        return found.keeping(found.indices != found.queries) if queries is None else found


def _answer(
    block: Any,
    affine: Affine,
    searcher: Searcher,
    k: int,
    finish: Finish,
    prepare: Any,
    *,
    dtype: Any,
    out: Any = None,
) -> Any:
    return finish(searcher._search(block, affine, k, prepare=prepare))


def _chunk_as_queries(chunk: Any, first_row: int, prepare: Any) -> Any:
    whole = Sliced(chunk, first_row, block_rows=chunk.shape[0])
    return whole.fold(lambda block, affine: _as_queries(block, prepare), _merge, IDENTITY)


def _drop_own(both: Any, first_row: int) -> Any:
    distances, indices = np.hsplit(both, 2)
    return _side_by_side(
        Nearest(distances, indices, 0, 0).without(first_row + np.arange(len(both)))
    )
