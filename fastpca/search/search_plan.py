"""Which engine answers a search, and the shape of any index. It never changes the answer.

Every function here is pure. The costs come from `search_costs`.
"""

import enum
import functools
import math
from typing import NamedTuple

from fastpca.kernels.knn.coding import PANEL
from fastpca.kernels.tiles.dot import INT8, INT16, Kind
from fastpca.kernels.tiles.instruction_sets import TARGET
from fastpca.runtime.machine import MACHINE, is_small_job
from fastpca.search import search_costs
from fastpca.search.metrics import Metric

WITHIN_RADIUS = 0  # the k of a search for the points within a radius
GAUSSIAN_BYTE_ERROR = 0.007  # of a Gaussian vector rounded to int8, over its length

_MOST_DISTORTION = 16  # beyond it, the Euclidean bound on another metric rules nothing out
_MOST_PADDED_COLUMNS = 400  # beyond, a tree's part-filled int16 panels would break the size limit
_FEWEST_BYTE_COLUMNS = 9  # in shorter rows, int8 codes are no quicker than int16
_TIGHT_CROWDING = 0.01  # from this share of crowded pairs on, the points lie in tight clusters
_TREE_SAVING = 0.7  # the share of the scans' time that a tree is expected to save
_DENSE_SHARE = 1 / 8  # of cells stored, from which the tile is quicker than an inverted index
_DEVICE_POINTS_PER_NEIGHBOR = 4  # with fewer, a device's index would rule out too little

# How a search is counted in cells. With these weights, NumPy does a small one sooner than
# scikit-learn does, which is slowest where there are few columns.
_COLUMNS_IN_FIRST_CELL = 4  # of a pair; each further column is another cell
_CELLS_PER_NEIGHBOR = 12  # for sorting it
_CELLS_PER_POINT = 8  # the least that a point counts for, in judging whether there are few
_COLUMNS_PER_CELL = 16  # of a longer point
_NEAR_TIE = 1.25  # in a large job it goes to the index, whose tree may meet near points sooner
_FEWEST_CODED_QUERIES = 3  # fewer cannot repay the coding of the points

# The points that int8 codes let through, for each neighbour, grow as exp(this × error × √columns).
_LEAK_GROWTH = 5
_MOST_LEAK_EXPONENT = 20

# The points in a leaf. Each visit codes the query anew, so leaves grow as pruning gets less likely.
_FEW_COLUMNS = 4
_FEW_COLUMNS_LEAF = 3 * PANEL
_LEAF_PER_COLUMN = 80
_LARGEST_LEAF = 2048
# With no tree, leaves are larger still, as long as there are enough of them to share out.
_UNSORTED_GROWTH = 4
_LEAST_UNSORTED_LEAF = 24 * PANEL
_FEWEST_UNSORTED_LEAVES = 16

# The clusters of a batch that is swept. Smaller ones leave fewer pairs, but each query visits all.
_CLUSTER_PER_ROOT = 2.5  # points in one, over the root of their number
_SMALLEST_CLUSTER = 768
_LARGEST_CLUSTER = 4096
_FEWEST_CLUSTERS = 16
_CLUSTER_PER_NEIGHBOR = 4  # so that a query's own cluster gives it a pruning radius
_POINTS_PER_SWEPT_QUERY = 6  # with fewer queries, sorting a leaf for them would not pay
_FEWEST_SWEPT_COLUMNS = 12  # with fewer, the tree's boxes rule out more
_LEAST_UNSEEN_SHARE = 1e-3  # and so they do with less of the variance outside them
# Sweeps are expected to save this share of a scan of every pair, beyond what the tree would. It
# falls with more points to a query, and with the root of a smaller share unseen by the tree.
_SWEEP_SAVING = 0.25
_FULL_SAVING_POINTS_PER_QUERY = 2
_FULL_SAVING_UNSEEN_SHARE = 0.3


class EngineKind(enum.Enum):
    BRUTE_FORCE = enum.auto()
    INTEGER_INDEX = enum.auto()
    CLUSTER_INDEX = enum.auto()
    SPARSE_INDEX = enum.auto()
    ARRAY_API = enum.auto()
    DEVICE_INDEX = enum.auto()


class Job(NamedTuple):
    """The searches that one array of points is expected to serve."""

    shape: tuple[int, int]
    is_on_device: bool
    metric: Metric
    queries: float  # in all; infinite for points that are kept
    k: int  # or WITHIN_RADIUS
    is_sparse: bool = False  # whether the points are searched by their stored cells

    @property
    def is_kept(self) -> bool:
        return self.queries == math.inf

    @property
    def neighbors(self) -> int:
        """The k that costs are worked out for."""
        return max(self.k, 1)


class Statistics(NamedTuple):
    """What a sample of the points showed. The defaults stand for no sample."""

    distinct: int | None = None  # the number of distinct points, if many are copies
    byte_error: float = GAUSSIAN_BYTE_ERROR
    # The share of pairs that codes about a single centre could not tell apart:
    int8_crowding: float = 0.0
    int16_crowding: float = 0.0
    unseen_share: float = 1.0  # of the variance, beyond the directions that a tree sees


class IndexLayout(NamedTuple):
    """The shape of an integer index."""

    partitioned: bool  # whether a tree groups the points
    coded: bool  # if not, every distinct point is measured
    kind: Kind  # of the codes
    leaf: int  # the points that a leaf should hold; at least a panel
    unsorted_leaf: int  # the same where there is no tree, and so nothing to prune


class Plan(NamedTuple):
    job: Job
    index_kind: EngineKind | None  # the index that is worth building, if any
    layout: IndexLayout  # of an integer index
    is_mostly_copies: bool = False
    sweep_saving: float = 0.0  # the most of a whole scan that clusters would save on that index


def is_small_search(shape: tuple[int, ...], queries: float, k: int) -> bool:
    """Whether NumPy should do the job, so that nothing is compiled. Kept points are judged by a
    search of them against themselves."""
    count, columns = shape
    rows = count if queries == math.inf else int(queries)
    pair_cells = 1 + max(0, columns - _COLUMNS_IN_FIRST_CELL)
    return is_small_job(rows * (count * pair_cells + k * _CELLS_PER_NEIGHBOR))


def has_few_points(job: Job) -> bool:
    """Whether the points are so few that their integer index can wait until it is needed."""
    count, columns = job.shape
    is_few = is_small_job(count * max(_CELLS_PER_POINT, columns // _COLUMNS_PER_CELL))
    return is_few and not (job.is_on_device or job.is_sparse)


def brief_search_cost(job: Job, queries: int, k: int) -> float:
    """The cost of brute force, if it is too brief to repay compiling an index. Else infinite."""
    if k == WITHIN_RADIUS or not has_few_points(job):
        return math.inf
    batch = queries if job.is_kept else max(queries, job.queries)
    cost = search_costs.exhaustive_cost(job.shape, batch, k, job.metric)
    return cost if cost < MACHINE.search.brief_search else math.inf


def stays_sparse(
    shape: tuple[int, ...], stored: int, metric: Metric, queries: float, k: int
) -> bool:
    """Whether a sparse matrix with so many stored cells is searched without being made dense."""
    is_thin = stored < _DENSE_SHARE * math.prod(shape)
    return metric.keeps_zeros and is_thin and not is_small_search(shape, queries, k)


def can_rule_out(shape: tuple[int, ...], k: int, metric: Metric) -> bool:
    """Whether bounds could spare the measuring of most points."""
    return metric.distortion(shape[1]) <= _MOST_DISTORTION and shape[0] > 2 * k


def is_mostly_copies(count: int, distinct: int | None) -> bool:
    return distinct is not None and 2 * distinct <= count


@functools.lru_cache
def may_repay_an_index(
    shape: tuple[int, ...], queries: float, k: int, metric: Metric, is_built: bool
) -> bool:
    """Whether an index, built or not, answers these queries sooner if the data is kind to it."""
    cost = search_costs.indexed_cost(shape, queries, k, is_built)
    direct = search_costs.exhaustive_cost(shape, queries, k, metric)
    allowed = max(direct, _NEAR_TIE * direct - MACHINE.search.tree_overhead)
    return can_rule_out(shape, k, metric) and cost < allowed


def may_want_an_index(job: Job, distinct: int | None) -> bool:
    """Whether an integer index is worth considering, and so the points worth sampling."""
    if job.is_on_device or is_small_search(job.shape, job.queries, job.k):
        return False
    return (
        job.is_kept
        or job.k == WITHIN_RADIUS
        or is_mostly_copies(job.shape[0], distinct)
        or may_repay_an_index(job.shape, job.queries, job.k, job.metric, False)
    )


def uncoded_layout(shape: tuple[int, ...]) -> IndexLayout:
    """No tree and no codes, with the usual sizes of leaf."""
    count, columns = shape
    leaf = min(_LARGEST_LEAF, _LEAF_PER_COLUMN * columns)
    if columns <= _FEW_COLUMNS:
        leaf = _FEW_COLUMNS_LEAF
    even_share = max(_LEAST_UNSORTED_LEAF, count // _FEWEST_UNSORTED_LEAVES)
    unsorted_leaf = min(_UNSORTED_GROWTH * leaf, even_share)
    return IndexLayout(False, False, INT16, leaf, unsorted_leaf)


def _code_kind(shape: tuple[int, int], k: int, byte_error: float) -> Kind:
    """int8, unless measuring the extra points that it lets through costs more than it saves."""
    count, columns = shape
    # Distances crowd together as the root of the dimension, so an error lets more through.
    exponent = min(_MOST_LEAK_EXPONENT, _LEAK_GROWTH * byte_error * math.sqrt(columns))
    extra_points = min(count, k * math.expm1(exponent))
    extra_cost = extra_points * search_costs.candidate_cost(columns)
    saving = search_costs.byte_saving(shape)
    can_use_bytes = TARGET.has_byte_dot and columns >= _FEWEST_BYTE_COLUMNS
    return INT8 if can_use_bytes and extra_cost < saving else INT16


def choose_layout(job: Job, statistics: Statistics) -> IndexLayout:
    count = statistics.distinct or job.shape[0]
    columns = job.shape[1]
    shape = count, columns
    layout = uncoded_layout(shape)
    if job.queries < _FEWEST_CODED_QUERIES or not can_rule_out(shape, job.neighbors, job.metric):
        return layout
    kind = _code_kind(shape, job.neighbors, statistics.byte_error)
    crowding = statistics.int8_crowding if kind is INT8 else statistics.int16_crowding
    is_clustered = crowding > _TIGHT_CROWDING
    if is_clustered and not job.is_kept:  # a leaf should lie inside one cluster
        layout = layout._replace(leaf=min(layout.leaf, max(PANEL, int(crowding * count / 2))))

    direct = search_costs.exhaustive_cost(shape, job.queries, job.neighbors, job.metric)
    measuring_crowd = crowding * count * search_costs.crowd_cost(columns)
    scans = job.queries * (search_costs.scan_cost(shape, kind) + measuring_crowd)
    coding = search_costs.coding_cost(shape)
    tree = search_costs.tree_cost(shape)
    repays_tree = count >= 2 * layout.leaf and _TREE_SAVING * scans > tree
    repays_tree = repays_tree and direct > tree + coding

    is_too_long = columns > _MOST_PADDED_COLUMNS
    # About a centre in their own cluster, the points need no finer codes than bytes.
    tree_kind = INT8 if is_too_long and is_clustered and TARGET.has_byte_dot else kind
    if repays_tree and (tree_kind is INT8 or not is_too_long):
        return layout._replace(partitioned=True, coded=True, kind=tree_kind)
    return layout._replace(coded=not crowding or scans <= direct, kind=kind)


def _suits_device_index(job: Job, k: int) -> bool:
    has_enough_points = job.shape[0] >= _DEVICE_POINTS_PER_NEIGHBOR * k
    return k != WITHIN_RADIUS and job.metric.ranks_as_euclidean and has_enough_points


def plan_search(job: Job, statistics: Statistics) -> Plan:
    """The index that a job is worth."""
    if job.is_sparse:
        return Plan(job, EngineKind.SPARSE_INDEX, uncoded_layout(job.shape))
    if job.is_on_device and _suits_device_index(job, job.k):
        return Plan(job, EngineKind.DEVICE_INDEX, uncoded_layout(job.shape))
    if not may_want_an_index(job, statistics.distinct):
        return Plan(job, None, uncoded_layout(job.shape))
    layout = choose_layout(job, statistics)
    # Even an index that rules nothing out measures each point's copies only once.
    is_useful = layout.coded or statistics.distinct is not None
    index_kind = EngineKind.INTEGER_INDEX if is_useful else None
    has_many_copies = is_mostly_copies(job.shape[0], statistics.distinct)
    saving = _sweep_saving(layout, statistics) if layout.coded and not has_many_copies else 0.0
    return Plan(job, index_kind, layout, has_many_copies, saving)


def _sweep_saving(layout: IndexLayout, statistics: Statistics) -> float:
    unseen = statistics.unseen_share if layout.partitioned else 1.0
    if not unseen >= _LEAST_UNSEEN_SHARE:
        return 0.0
    return _SWEEP_SAVING * math.sqrt(min(1, unseen / _FULL_SAVING_UNSEEN_SHARE))


def _cluster_size(count: int) -> int:
    size = int(_CLUSTER_PER_ROOT * math.sqrt(count))
    return min(_LARGEST_CLUSTER, max(_SMALLEST_CLUSTER, size))


def suits_clusters(job: Job, queries: float, k: int) -> bool:
    """Whether one batch has enough queries near each other to be swept."""
    count, columns = job.shape
    if job.is_on_device or job.is_sparse or job.metric.is_product:
        return False
    is_large = count >= _FEWEST_CLUSTERS * _cluster_size(count) and columns >= _FEWEST_SWEPT_COLUMNS
    is_crowded = queries * _POINTS_PER_SWEPT_QUERY >= count
    return is_large and is_crowded and k * _CLUSTER_PER_NEIGHBOR <= _cluster_size(count)


def _repays_clusters(plan: Plan, queries: int) -> bool:
    shape = plan.job.shape
    crowding = min(1, _FULL_SAVING_POINTS_PER_QUERY * queries / shape[0])
    scans = queries * search_costs.scan_cost(shape, plan.layout.kind)
    return plan.sweep_saving * crowding * scans > search_costs.clustering_cost(shape, queries)


def cluster_layout(plan: Plan, distinct: int) -> IndexLayout:
    """Codes about the centres of round clusters are never coarser than the plan's own."""
    return plan.layout._replace(leaf=_cluster_size(distinct))


def choose_engine(plan: Plan, queries: int, k: int) -> EngineKind:
    """The engine for one call. The plan's index may not suit it, as when k is near the number of
    points."""
    job = plan.job
    if job.is_sparse:
        return EngineKind.SPARSE_INDEX
    if job.is_on_device:
        uses_index = plan.index_kind is not None and _suits_device_index(job, k)
        return EngineKind.DEVICE_INDEX if uses_index else EngineKind.ARRAY_API
    if suits_clusters(job, queries, k) and _repays_clusters(plan, queries):
        return EngineKind.CLUSTER_INDEX
    if k == WITHIN_RADIUS:
        return plan.index_kind or EngineKind.BRUTE_FORCE
    # An index that is not kept must repay its building, over all the queries of its job.
    batch = queries if job.is_kept else max(queries, job.queries)
    if plan.index_kind is None:
        is_for_numpy = job.metric.has_same_bits_in_numpy and is_small_search(job.shape, batch, k)
        return EngineKind.ARRAY_API if is_for_numpy else EngineKind.BRUTE_FORCE
    repays = plan.layout.coded and may_repay_an_index(job.shape, batch, k, job.metric, job.is_kept)
    return plan.index_kind if repays or plan.is_mostly_copies else EngineKind.BRUTE_FORCE
