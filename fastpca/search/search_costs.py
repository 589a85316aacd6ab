"""What each step of a search costs, in nanoseconds of one core.

The rates are in `MACHINE.search`. A `shape` is that of the points searched: their number, and
their columns.
"""

import functools
import math

from fastpca.kernels.tiles.dot import INT8, Kind
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.machine import MACHINE
from fastpca.search.metrics import Metric


def ranking_cost(count: int, k: int) -> float:
    """The cost of keeping one query's k nearest while `count` points go by in random order."""
    rates = MACHINE.search
    # The first k points all go in. After those, the i-th does with probability k / i.
    insertions = min(k, count) * (1 + math.log(max(1, count / k)))
    making_room = rates.insertion_per_neighbor * min(k, rates.insertion_most_neighbors)
    return insertions * (rates.insertion + making_room)


def coding_cost(shape: tuple[int, ...]) -> float:
    """The cost of rounding every point to the integer codes of an index."""
    rates = MACHINE.search
    count, columns = shape
    coordinates = rates.coding_per_cell * columns
    return count * (rates.coding_per_point + coordinates)


def tree_cost(shape: tuple[int, ...]) -> float:
    """The cost of building the tree that groups an index's points."""
    rates = MACHINE.search
    return rates.tree_overhead + rates.tree_per_coding * coding_cost(shape)


def clustering_cost(shape: tuple[int, ...], queries: float) -> float:
    """The cost of grouping the points and the queries by k-means."""
    rates = MACHINE.search
    count, columns = shape
    each_row = rates.grouping_per_row + rates.grouping_per_cell * columns
    return rates.clustering_overhead + (count + queries) * each_row


def candidate_cost(columns: int) -> float:
    """The cost of measuring in float64 one stray point that the codes could not rule out."""
    rates = MACHINE.search
    return rates.candidate + rates.candidate_per_cell * columns


def crowd_cost(columns: int) -> float:
    """The same for one of the many points in the query's own tight cluster, which are in cache."""
    rates = MACHINE.search
    return rates.crowded_candidate + rates.candidate_per_cell * columns


def byte_saving(shape: tuple[int, ...]) -> float:
    """What int8 codes save one query's scan, against int16 ones."""
    count, columns = shape
    return count * columns * MACHINE.search.byte_saving_per_cell


def indexed_cost(shape: tuple[int, ...], queries: float, k: int, is_built: bool) -> float:
    """The cost of a search through int8 codes, if they rule out all but the k nearest."""
    rates = MACHINE.search
    count, columns = shape
    reading = rates.query_overhead + rates.reading_per_query_cell * columns
    measuring = k * (rates.neighbor + rates.neighbor_per_cell * columns)
    each_query = reading + measuring + ranking_cost(count, k)
    scans = max(queries, rates.fewest_scanned_queries) * scan_cost(shape, INT8)
    cost = rates.search_overhead + scans + queries * each_query
    if not is_built:
        cost += rates.index_overhead + coding_cost(shape)
    return cost


def scan_cost(shape: tuple[int, ...], kind: Kind) -> float:
    """The cost of comparing one query with every point's codes, of type `kind`, on the tile."""
    rates = MACHINE.search
    count, columns = shape
    each_cell = rates.scan_per_word / kind.depth if kind.has_dot(TARGET) else rates.scan_per_cell
    return count * (columns + rates.scan_extra_columns) * each_cell


@functools.lru_cache
def exhaustive_cost(shape: tuple[int, ...], queries: float, k: int, metric: Metric) -> float:
    """The cost of a brute-force search, which measures every pair of a query and a point."""
    rates = MACHINE.search
    count, columns = shape
    each_point = rates.reading_per_point
    each_point += rates.reading_per_point_cell * columns

    each_cell = rates.distance_per_cell / TARGET.register_bytes
    each_pair = (columns + rates.distance_extra_columns) * each_cell * metric.relative_cost

    each_query = count * each_pair
    each_query += rates.reading_per_query_cell * columns
    each_query += ranking_cost(count, k)
    return count * each_point + queries * each_query
