"""The one table of what depends on the machine: cores, cache sizes, rates and thresholds.

Block sizes and plans follow from it. Nothing in it is measured at run time, so that one machine
always makes the same plan and gives the same bits.

Times are in nanoseconds (ns) of one core, and a cell is one entry of a matrix. The rates choose
between routes that all give a right answer, so on a CPU that they suit badly only time is lost.
``python -m benchmarks.fit_costs`` measures most of them, and prints each beside its value here.
"""

import math
import os
import platform
import sys
from typing import NamedTuple

import numpy as np

_KB = 1 << 10
_MB = 1 << 20
_BLOCK_CELLS_PER_CELL = 4
_LONGEST_COMPACT_SIDE = 2048


class FitRates(NamedTuple):
    """The rates from which solvers/fit_costs.py prices the steps of a decomposition."""

    # A step that gets one thread counts this many times over, as the others get at least two.
    serial_penalty: float = 2.0
    eigensolver_penalty: float = 1.3  # the same for our eigensolver, whose threads often wait
    step_overhead: float = 200_000.0  # ns of Python and small arrays, in each step of a solver

    # Passes over the data, apart from their multiplications.
    bytes_per_nanosecond: float = 16.0  # read from memory
    centering_per_cell: float = 0.1  # ns to centre, scale and pack a cell for a product
    blas_copy_per_cell: float = 0.5  # ns more, if BLAS multiplies and so NumPy adjusts the cell
    deflation_per_cell: float = 3.0  # ns to write a cell's residual out and read it back

    # Forming a Gram matrix, apart from its multiplications.
    packing_per_cell: float = 0.3  # ns
    merging_per_entry: float = 3.0  # ns for each entry of the Gram matrix
    expanding_per_cell: float = 2.0  # ns to make a sparse block dense
    sparse_gram_per_cell: float = 80.0  # ns for each stored cell of a block that stays sparse
    sparse_gram_per_pair: float = 8.0  # ns for each pair of stored cells in one of its rows
    sparse_gram_per_entry: float = 30.0  # ns for each entry of its Gram matrix
    qr_products_per_nanosecond: float = 10.0  # in a QR factorisation, which takes its place

    # One Krylov step on a sparse matrix, with a full block of vectors.
    sparse_per_stored_cell: float = 3.0  # ns
    sparse_per_row: float = 60.0  # ns

    # LAPACK's solver for all the eigenpairs of an n × n matrix.
    eigh_per_cell: float = 40.0  # ns, times n²
    eigh_flops: float = 8.0  # times n³: it takes as long as the float64 tile does for so many

    # Our solver for the leading k eigenpairs of an n × n matrix. Its times hold for a core with
    # the float64 rate below, and are scaled to the one in use.
    reference_flops_per_nanosecond: float = 96.0
    largest_lapack_side: int = 32  # up to this n, LAPACK is nearly as quick, with no compiling
    largest_full_lapack_side: int = 160  # the same, if most of the eigenpairs are wanted
    # First it reduces the matrix to tridiagonal form, which slows as n outgrows the caches.
    reduction_per_cell: float = 1.5  # ns, times n²
    reduction_per_cube: float = 0.014  # ns, times n³
    reduction_slowdown: float = 1 / 300_000  # ns, times n⁴
    reduction_uncached_side: int = 4000  # past this n the caches are no help, and it slows no more
    # Then it finds each eigenvector.
    vector_per_entry: float = 16.0  # ns, times k·n: bisection and inverse iteration
    vector_per_cell: float = 0.028  # ns, times k·n²: undoing the reduction
    vector_per_pair: float = 0.03  # ns, times k²·n: making the vectors orthogonal


class SearchRates(NamedTuple):
    """The rates from which search/search_costs.py prices the steps of a search."""

    # Putting one more point among a query's k nearest so far.
    insertion: float = 13.0  # ns
    insertion_per_neighbor: float = 1 / 7  # ns, times k
    insertion_most_neighbors: int = 128  # past this k, the cost is taken to grow no more

    # Building an index.
    coding_per_point: float = 19.0  # ns to round a point to integer codes, whatever its length
    coding_per_cell: float = 0.45  # ns more for each of its coordinates
    tree_overhead: float = 500_000.0  # ns to build a tree, before its cost for each point
    tree_per_coding: float = 1.2  # that cost, over the cost of coding the points
    index_overhead: float = 45_000.0  # ns for any index, however small

    # Searching an index, apart from the scan.
    search_overhead: float = 12_000.0  # ns for each call
    query_overhead: float = 100.0  # ns
    neighbor: float = 20.0  # ns to measure one of the k nearest in float64
    neighbor_per_cell: float = 1 / 7  # ns more for each of its coordinates
    candidate: float = 60.0  # ns to admit and measure a point that the codes let through
    crowded_candidate: float = 25.0  # ns for one of many such in a tight cluster
    candidate_per_cell: float = 0.25  # ns more for each coordinate of either

    # Comparing one query with one point's codes, on the integer tile.
    scan_per_word: float = 0.02  # ns for four bytes of codes, if the CPU has a byte dot product
    scan_per_cell: float = 0.016  # ns for one coordinate, if it has none
    scan_extra_columns: int = 5  # testing the pair's bound costs as much as so many coordinates
    byte_saving_per_cell: float = 1 / 500  # ns that int8 saves against int16
    fewest_scanned_queries: int = 4  # fewer take as long, as the codes must still be read
    sorting_in_pairs: int = 50  # moving a point into a sorted leaf costs as much as so many pairs

    # Grouping a large batch by k-means, so that it can be swept.
    clustering_overhead: float = 5e6  # ns to find the centres
    grouping_per_row: float = 250.0  # ns to find the nearest centre of a point or a query
    grouping_per_cell: float = 3.0  # ns more for each of its coordinates

    # Brute force, which measures every pair in float64.
    distance_per_cell: float = 2.4  # ns for a pair's coordinate, times the bytes in a register
    distance_extra_columns: int = 3  # finishing a pair costs as much as so many coordinates
    reading_per_point: float = 1.0  # ns, once in a search
    reading_per_point_cell: float = 1 / 6  # ns, once in a search
    reading_per_query_cell: float = 0.5  # ns
    brief_search: float = 3e6  # ns of it, up to which one search does not compile an index
    all_brief_searches: float = 5e9  # ns that a process spends on those: as long as compiling takes

    # The inverted index of sparse points.
    posting: float = 0.5  # ns to add one to its point's sum
    sifting: float = 750.0  # ns to try to stop walking, before its cost for each point
    sifting_per_touched: float = 1.0  # ns for each point on the list of those touched
    sifting_per_point: float = 0.05  # ns for each point, if all are tested in order
    finishing: float = 100.0  # ns to fetch a point that passes
    finishing_per_cell: float = 1.5  # ns more for each cell that is read


def _has_matrix_unit() -> bool:
    """Whether NumPy's BLAS is Accelerate on Apple silicon, and so reaches the matrix unit."""
    if (sys.platform, platform.machine()) != ("darwin", "arm64"):
        return False
    libraries = np.show_config(mode="dicts").get("Build Dependencies", {})
    return "accelerate" in libraries.get("blas", {}).get("name", "").lower()


class Machine(NamedTuple):
    cores: int = os.cpu_count() or 1  # all that the machine has, whatever `n_jobs` is
    tasks_per_core: int = 4  # enough to even out the load

    # Caches, in bytes. These are the smallest that current cores have, and so suit them all.
    cache_line: int = 64
    l1: int = 32 * _KB  # for data, in each core
    l2: int = 512 * _KB  # in each core
    l3: int = 32 * _MB  # shared by the cores

    # Up to this many cells, NumPy finishes a job sooner than a kernel could be loaded for it.
    small_job_cells: int = 1 << 15

    # The rate of a tile, the innermost loop of every product: flops per ns in one vector lane.
    flops_per_lane: float = 12.0

    # The instruction sets on which BLAS beats the float tiles, and so takes their products.
    blas_targets: tuple[str, ...] = (
        ("portable", "neon-dot") if _has_matrix_unit() else ("portable",)
    )
    blas_flops_per_nanosecond: float = 96.0  # there, in float64; float32 is twice as fast

    fit: FitRates = FitRates()
    search: SearchRates = SearchRates()

    @property
    def tasks(self) -> int:
        """How many parts a large job is cut into."""
        return self.cores * self.tasks_per_core


MACHINE = Machine()


def is_small_job(cells: int) -> bool:
    """The one rule for small jobs: they run in NumPy, and compile nothing."""
    return cells <= MACHINE.small_job_cells


def is_small_block(rows: int, columns: int) -> bool:
    """That rule for a block of a decomposition. NumPy hands its products to BLAS, and so keeps up
    with the kernels for longer, unless the block is long and thin."""
    is_compact = max(rows, columns) <= _LONGEST_COMPACT_SIDE
    return is_small_job(math.ceil(rows * columns / (_BLOCK_CELLS_PER_CELL if is_compact else 1)))
