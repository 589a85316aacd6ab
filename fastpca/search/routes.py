"""How much index a search is worth. The choice changes the time taken, never the answer."""

from typing import NamedTuple

from fastpca.kernels.encode import PANEL
from fastpca.search.metrics import Metric


class Plan(NamedTuple):
    partitioned: bool
    coded: bool
    leaf: int  # the points that a leaf should hold
    unsorted_leaf: int  # the same where there is no tree, and so nothing to prune


def choose(points: int, columns: int, metric: Metric, queries: float) -> Plan:
    """`queries` is how many the index will serve, which is infinite for one that is kept."""
    # Each visit to a leaf codes the query anew, so leaves grow as pruning gets less likely.
    leaf = 3 * PANEL if columns <= 4 else min(2048, 80 * columns)
    # A loose Euclidean bound on another metric rules nothing out.
    bounded = metric.distortion(columns) <= 16
    coded = bounded and queries > 2
    worth_a_tree = queries >= 64 and points >= 2 * leaf and points * queries * (columns + 32) > 1e8
    return Plan(coded and worth_a_tree, coded, leaf, min(4 * leaf, max(PANEL * 16, points // 16)))
