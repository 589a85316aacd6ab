"""How much index a search is worth. The choice changes the time taken, never the answer."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastpca.kernels.cpu import TARGET
from fastpca.kernels.dot import INT8, INT16, Kind
from fastpca.kernels.encode import PANEL
from fastpca.search.metrics import Metric

_GAUSSIAN_ERROR = 0.007  # of a vector rounded to int8, over its length
_MOST_PADDED_COLUMNS = 400  # beyond, a tree's part-filled int16 panels would break the size limit


class Plan(NamedTuple):
    partitioned: bool
    coded: bool
    kind: Kind
    leaf: int  # the points that a leaf should hold; at least a panel
    unsorted_leaf: int  # the same where there is no tree, and so nothing to prune


def _byte_error(points: NDArray[Any]) -> float:
    """Heavy tails and dominant features waste the range of a byte on a few coordinates."""
    with np.errstate(all="ignore"):
        sample = points[:: max(1, len(points) // 16)][:16].astype(np.float64)
        gaps = np.abs(sample[1:] - sample[:-1])
        steps = gaps.max(axis=1, keepdims=True) / 127 + 1e-300
        errors = np.minimum(gaps, steps * 12**-0.5)
        ratios = np.sqrt(np.einsum("ij,ij->i", errors, errors) / np.einsum("ij,ij->i", gaps, gaps))
    return float(np.sort(np.nan_to_num(ratios))[len(ratios) // 2])


def _code_kind(points: NDArray[Any], queries: float, k: int) -> Kind:
    """int16 doubles the scan, and pays where int8 would leave more than that to be measured."""
    count, columns = points.shape
    if not TARGET.has_byte_dot or columns <= 8:
        return INT16
    error = (
        _byte_error(points) if count > 16 and count * columns * queries > 1e8 else _GAUSSIAN_ERROR
    )
    # Distances crowd together as the root of the dimension, so an error lets more through.
    extra = min(count, k * math.expm1(min(20, 5 * error * math.sqrt(columns))))
    return INT16 if extra * (columns / 4 + 60) > count * columns / 500 else INT8


def choose(points: NDArray[Any], metric: Metric, queries: float, k: int) -> Plan:
    """`queries` is how many the index will serve, which is infinite for one that is kept."""
    count, columns = points.shape
    # Each visit to a leaf codes the query anew, so leaves grow as pruning gets less likely.
    leaf = 3 * PANEL if columns <= 4 else min(2048, 80 * columns)
    # A loose Euclidean bound on another metric rules nothing out.
    coded = metric.distortion(columns) <= 16 and queries > 2 and count > 2 * k
    kind = _code_kind(points, queries, k) if coded else INT16
    worth_a_tree = queries >= 64 and count >= 2 * leaf and count * queries * (columns + 32) > 1e8
    fits = kind is INT8 or columns <= _MOST_PADDED_COLUMNS
    return Plan(
        coded and worth_a_tree and fits,
        coded,
        kind,
        leaf,
        min(4 * leaf, max(PANEL * 24, count // 16)),
    )
