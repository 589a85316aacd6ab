"""Every kernel that some input types can need, for compiling ahead of time."""

from collections.abc import Iterable, Iterator
from itertools import product, starmap

import numpy as np

from fastpca.kernels.compiler.jit import Kernel
from fastpca.kernels.knn import postings, tree
from fastpca.kernels.knn.all_pairs import search_all_pairs
from fastpca.kernels.knn.candidates import settle
from fastpca.kernels.knn.cluster_search import visit_leaves
from fastpca.kernels.knn.coding import encode
from fastpca.kernels.knn.exact_distance import SIDE_BY_SIDE_ROWS, TRANSPOSED_ROWS, measure
from fastpca.kernels.knn.formula import Overlap, composed_formulas
from fastpca.kernels.knn.leaf_scan import scan_codes, scan_directly
from fastpca.kernels.knn.preparation import Preparation, prepare
from fastpca.kernels.knn.quantization import quantize
from fastpca.kernels.knn.row_hashing import link_copies
from fastpca.kernels.knn.rows import copy_rows, gather
from fastpca.kernels.knn.sparse_candidates import settle_sparse
from fastpca.kernels.knn.sparse_distance import list_paths, measure_sparse
from fastpca.kernels.knn.sparse_scan import search_postings
from fastpca.kernels.knn.sweep import sweep_leaf
from fastpca.kernels.knn.tree_search import descend
from fastpca.kernels.knn.vote import vote
from fastpca.kernels.linalg import (
    conditioning,
    few_columns,
    gram_matrix,
    gram_schmidt,
    integer_rounding,
    merging,
    products,
    small_systems,
    sparse_products,
    tridiagonal,
    tridiagonal_pairs,
)
from fastpca.kernels.linalg.multiply import multiply
from fastpca.kernels.linalg.packing import pack
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, INT8, INT16
from fastpca.kernels.tiles.instruction_sets import TARGET

_FLOATS = FLOAT32, FLOAT64
_INTEGERS = (INT16, INT8) if TARGET.has_byte_dot else (INT16,)
_SCORE_TYPES = np.dtype(np.float32), np.dtype(np.float64)  # needed whatever the input's type
_HALF = np.dtype(np.float16)  # which only `pack` and `gather` read
_SPARSE_INDEX_TYPES = np.dtype(np.int32), np.dtype(np.int64)
_EITHER = False, True


def _linalg_routines(types: list[np.dtype]) -> Iterator[Kernel]:
    yield integer_rounding.narrow_randomly
    yield from map(integer_rounding.narrow_exactly, _INTEGERS)
    yield from starmap(multiply, product(_FLOATS, _EITHER))
    yield from (multiply(kind, True) for kind in _INTEGERS)
    yield from starmap(pack, product([*types, _HALF], _FLOATS, _EITHER))
    yield from starmap(few_columns.read_window, product(types, _EITHER))


def _linalg_loops(types: list[np.dtype]) -> Iterator[Kernel]:
    yield gram_matrix.sum_parts
    yield gram_matrix.pack_blocks
    yield gram_matrix.multiply_patches
    yield gram_matrix.complete
    yield merging.add_parts
    yield few_columns.sum_windows
    yield small_systems.solve_packed
    yield from map(conditioning.condition, _SCORE_TYPES)
    yield gram_schmidt.sweep_twice
    yield tridiagonal.reduce
    yield tridiagonal_pairs.bisect
    yield tridiagonal_pairs.find_vectors
    yield tridiagonal_pairs.reflect_back
    for kind in _FLOATS:
        yield products.project(kind)
        yield products.normal_product(kind)
        yield products.back_product(kind)
        yield products.copy_out(kind)
        yield few_columns.project_windows(kind)
    for variant in product(types, _SPARSE_INDEX_TYPES, _EITHER):
        yield sparse_products.sparse_product(*variant)
        yield sparse_products.sparse_sums(*variant)


def _search_routines(types: list[np.dtype]) -> Iterator[Kernel]:
    yield scan_directly
    yield settle
    yield from starmap(scan_codes, product(_INTEGERS, _EITHER))
    yield from map(sweep_leaf, _INTEGERS)
    yield from map(quantize, _INTEGERS)
    yield from starmap(gather, product(types, _EITHER))
    yield gather(_HALF, False)
    yield from map(prepare, Preparation)
    yield from map(measure, composed_formulas())
    yield settle_sparse
    yield from map(measure_sparse, composed_formulas())


def _search_loops() -> Iterator[Kernel]:
    yield from (tree.grow, tree.route, tree.group, tree.rank_cells, tree.enclose)
    yield from (encode, descend, visit_leaves, link_copies, vote)
    yield from map(copy_rows, _SCORE_TYPES)
    yield from (list_paths, postings.weigh, postings.link_sparse_copies)
    yield from (postings.count_postings, postings.place_lists, postings.fill_postings)
    yield from map(search_postings, Overlap)
    for term, reduction in dict.fromkeys(formula[:2] for formula in composed_formulas()):
        yield search_all_pairs(term, reduction, TRANSPOSED_ROWS)
        yield search_all_pairs(term, reduction, SIDE_BY_SIDE_ROWS)


def kernels(dtypes: Iterable[np.dtype]) -> list[tuple[Kernel, bool]]:
    """Each with whether it is called from Python, as `Kernel.load` asks. Loops are; routines are
    only called by other kernels."""
    types = sorted({*dtypes, *_SCORE_TYPES}, key=str)
    routines = [*_linalg_routines(types), *_search_routines(types)]
    loops = [*_linalg_loops(types), *_search_loops()]
    return [(kernel, False) for kernel in routines] + [(kernel, True) for kernel in loops]
