"""One array of points, searched in whichever way is cheapest for the queries at hand."""

import functools
import math
import os
import threading
from typing import Any

import numpy as np

from fastpca.data import arithmetic
from fastpca.data.affine import Affine
from fastpca.data.containers import is_foreign, is_sparse, to_host
from fastpca.data.finite import check_finite
from fastpca.data.sources import Sliced
from fastpca.search import device, exhaustive, routes
from fastpca.search.index import Index
from fastpca.search.metrics import Metric
from fastpca.search.neighbours import Nearest, Within
from fastpca.search.screen import Screen

_EXPANDED_CELLS = 1 << 23
_CHECKED_BY_NUMPY = 1 << 20  # cells


class _ColdStart:
    """Lets tiny searches use NumPy, whose answers have the same bits, rather than wait for the
    compiler, until they have done so much that more are likely to follow."""

    cells_left = 4e6

    @classmethod
    def allows(cls, points: Any, queries: int, metric: Metric) -> bool:
        if points.size > arithmetic.TINY_CELLS or not exhaustive.needs_compiling(points, metric):
            return False
        cells = queries * points.shape[0] * (points.shape[1] + 16) + 20_000
        if cells > cls.cells_left or metric.name == "minkowski":  # NumPy's powers round differently
            return False
        cls.cells_left -= cells
        return True


def expanded(block: Any) -> Any:
    return block.toarray() if is_sparse(block) else block


def checked(block: Any, affine: Affine, metric: Metric) -> None:
    """The step that refuses points which are not finite."""
    if isinstance(block, np.ndarray) and block.dtype.kind != "f":
        return
    if isinstance(block, np.ndarray) and block.size > _CHECKED_BY_NUMPY:
        exhaustive.nearest(block, block[:0], 1, metric)
    else:
        check_finite(block)


class Block:
    """`queries` and `k` are those expected in all, if known. An index is built, and kept, for a
    search that would repay it, or else for the second of an unknown number."""

    def __init__(self, points: Any, metric: Metric, queries: float, k: int) -> None:
        self.given, self.metric, self.expected = points, metric, (queries, k)
        self._index: Any = None
        self._was_searched = False
        self._locks: dict[int, threading.Lock] = {}  # a forked child must not inherit a held one

    def __reduce__(self) -> tuple[Any, ...]:
        """An index holds addresses, and is laid out for this CPU."""
        return Block, (self.given, self.metric, *self.expected)

    @functools.cached_property
    def _dense(self) -> Any:
        return self.given if is_foreign(self.given) else np.asarray(expanded(self.given))

    @functools.cached_property
    def _plan(self) -> routes.Plan:
        return routes.choose(self._dense, self.metric, *self.expected)

    def index(self) -> Any:
        if self._index is None:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if self._index is None and is_foreign(self.given):
                    self._index = Screen(self.given, self.metric)
                elif self._index is None:
                    self._index = Index(self._dense, self.metric, self._plan)
        return self._index

    def nearest(self, queries: Any, k: int) -> Nearest:
        points = self.given if type(self.given) is np.ndarray else self._dense
        count, metric, total = queries.shape[0], self.metric, self.expected[0]
        if isinstance(points, np.ndarray):
            is_settled, self._was_searched = self._was_searched and total == math.inf, True
            count = count if total == math.inf else max(count, total)
            if self._index is None and _ColdStart.allows(points, len(queries), metric):
                check_finite(queries)
                return device.nearest(points, queries, k, metric)
            may_repay = routes.may_repay_an_index(points.shape, count, k, metric, is_settled)
            if not (may_repay and self._plan.coded):
                return exhaustive.nearest(points, queries, k, metric)
        else:
            check_finite(queries)
            if metric.p != 2 or points.shape[0] < 4 * k:
                return device.nearest(points, queries, k, metric)
        found: Nearest = self.index().nearest(queries, k)
        return found

    def within(self, queries: Any, radius: float) -> Within:
        if is_foreign(self.given):
            check_finite(queries)
            blocks = Sliced(self.given, block_rows=max(1, _EXPANDED_CELLS // self.given.shape[1]))
            return blocks.fold(
                _within_on_host, merge, Affine(), to_host(queries), self.metric, radius
            )
        found: Within = self.index().within(queries, radius)
        return found


def _within_on_host(block: Any, affine: Affine, queries: Any, metric: Metric, radius: float) -> Any:
    return search(to_host(block), affine, queries, metric, 0, radius)


def search(block: Any, affine: Affine, queries: Any, metric: Metric, k: int, radius: float) -> Any:
    """The step for points that are not kept in memory; k = 0 asks for those within `radius`."""
    if is_sparse(block):
        dense = Sliced(block, block_rows=max(1, _EXPANDED_CELLS // block.shape[1]), expand=True)
        return dense.fold(search, merge, affine, queries, metric, k, radius)
    points = Block(block, metric, len(queries), k or 1)
    return points.nearest(queries, k) if k else points.within(queries, radius)


def merge(first: Any, second: Any) -> Any:
    return first.merge(second)


def as_queries(block: Any, prepare: Any) -> Any:
    """Checked first, so that a bad cell is not taken for one of the points'."""
    if prepare is not None:
        block = prepare(block)
    check_finite(block)
    return expanded(block)
