"""A source of points searched for a source of queries."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpca.data.affine import IDENTITY, Affine
from fastpca.data.cluster import Cluster
from fastpca.data.containers import beside, is_foreign, is_sparse
from fastpca.data.memory import require_memory
from fastpca.data.sources import Source
from fastpca.search import block, device, lazy
from fastpca.search.block import Block
from fastpca.search.metrics import Metric
from fastpca.search.neighbours import Finish, Within

_HELD_CELLS = 1 << 28  # mapped or sparse points up to this size get an index that is kept


def _can_be_held(points: Source) -> bool:
    array, (rows, columns) = points.array, points.shape
    if isinstance(array, np.ndarray):
        return rows * columns <= _HELD_CELLS or (rows < 2**31 and not isinstance(array, np.memmap))
    return 4 * rows * columns <= _HELD_CELLS if is_sparse(array) else is_foreign(array)


class Searcher:
    """`queries` and `k` are those expected, if known; any index is shaped to them."""

    def __init__(
        self, points: Source, metric: Metric, queries: float = math.inf, k: int = 1
    ) -> None:
        self.points, self.metric = points, metric
        self.held = Block(points.array, metric, queries, k) if _can_be_held(points) else None
        if queries == math.inf:
            points.fold(block.checked, lambda first, second: None, IDENTITY, metric)

    def _search(
        self, rows: Any, affine: Affine, k: int, radius: float = 0, prepare: Any = None
    ) -> Any:
        """Search for one block of queries."""
        if self.held is None:
            queries = block.as_queries(rows, prepare)
            return self.points.fold(
                block.search, block.merge, IDENTITY, queries, self.metric, k, radius
            )
        queries = block.expanded(rows if prepare is None else prepare(rows))
        return self.held.nearest(queries, k) if k else self.held.within(queries, radius)

    def _row_bytes(self, queries: Source, k: int) -> int:
        """The working memory of one query, which bounds a block of them."""
        array, width, columns = queries.array, self.points.shape[1], queries.shape[1]
        is_viewed = columns == width and isinstance(array, np.ndarray) and array.flags.c_contiguous
        return 32 * k + 32 + 8 * (0 if is_viewed else columns if is_sparse(array) else width)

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
            answer = lazy.answers(self.points, self.metric, k, finish, prepare)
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
            both = self.map(source, k + extra, lazy.side_by_side, 2 * (k + extra), np.float64)
            return lazy.apart(both, k, dtype)
        count, top, parts = source.shape[0], 0, []
        dtype = np.dtype(dtype)
        size = count * k * (8 + dtype.itemsize)
        require_memory(
            size, "The result", "Ask for fewer neighbours, or pass fewer queries at a time."
        )
        for found in self._blocks(source, k + extra):
            bottom = top + found.indices.shape[0]
            if extra:
                found = found.without(beside(np.arange(top, bottom), found.indices))
            result = found.rounded_to(dtype)
            if bottom - top == count or is_foreign(found.indices):
                parts.append(result)
            else:  # joining them afterwards would take twice the memory
                parts = parts or [(np.empty((count, k), dtype), np.empty((count, k), np.int64))]
                parts[0][0][top:bottom], parts[0][1][top:bottom] = result
            top = bottom
        return parts[0] if len(parts) == 1 else device.stacked(parts)

    def within(self, queries: Source | None, radius: float) -> Within:
        parts = list(self._blocks(queries or self.points, 0, radius))
        distances, indices, counts = map(np.concatenate, list(zip(*parts, strict=True))[:3])
        found = Within(distances, indices, counts, self.points.shape[0])
        return found.keeping(found.indices != found.queries) if queries is None else found


def _answer(
    rows: Any,
    affine: Affine,
    searcher: Searcher,
    k: int,
    finish: Finish,
    prepare: Any,
    *,
    dtype: Any,
    out: Any = None,
) -> Any:
    return finish(searcher._search(rows, affine, k, prepare=prepare))
