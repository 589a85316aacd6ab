"""What each step of a decomposition costs, in nanoseconds of one core.

The rates that depend on the machine are in `MACHINE.fit`. The constants here belong to the
algorithms. Z is the centred and scaled data, and `side` is the order of its Gram matrix.
"""

import math
from typing import NamedTuple

from fastpca.blocks.dense import flops_per_nanosecond, tile_flops_per_nanosecond, uses_blas
from fastpca.blocks.scatter import Precision
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, Kind
from fastpca.runtime.machine import MACHINE

BLOCK = 16  # vectors in a Krylov step

_FLOAT64_BYTES = 8
_FLOPS_PER_PRODUCT = 2  # a multiplication and an addition
_PROJECTION_FLOPS = 4  # for each entry of a vector, to remove one direction from it: two products
_ORTHOGONALIZING_PASSES = 2  # one pass of Gram-Schmidt leaves too much rounding error
_NORMALIZING_BLOCKS = 4  # making a block orthonormal costs as much as a basis of so many blocks
_LEAST_SINGLE_TOLERANCE = 1e-5  # float32 products cannot meet a tighter one
_MOST_BISECTION_SHARE = 0.5  # of the eigenpairs; for more, it is quicker to find them all

# The Krylov basis that a decaying spectrum needs: some vectors for each wanted one, and some
# blocks however few are wanted. Both grow with the digits of accuracy.
_VECTORS_PER_WANTED = 1.4
_DIGITS_PER_EXTRA_VECTOR = 12
_STARTING_BLOCKS = 2
_BLOCKS_PER_DIGIT = 0.75
_MOST_BASIS_SHARE = 0.7  # of the whole space; with a larger basis, iteration has no advantage
_CONVERGENCE_CHECKS = 2  # together, the checks cost so many decompositions of the final basis

# The side × side matrices that a direct solver holds at once.
_MATRICES_FOR_LEADING_PAIRS = 3  # the Gram matrix, and the parts that are merged into it
_MATRICES_FOR_ALL_PAIRS = 5  # the Gram matrix, and LAPACK's copy, vectors and workspace


class Problem(NamedTuple):
    """What the costs depend on. The matrix is transposed, if it can be, to have fewer columns."""

    rows: int
    side: int  # its columns
    rank: int  # the components wanted, or a guess at their number
    tolerance: float  # on each eigenvalue, relative to itself
    itemsize: int  # bytes in a cell
    exact: Kind | None = None  # an integer type in which its cells multiply without rounding
    stored: int | None = None  # the stored cells, if it is sparse
    pass_cost: float = 0.0  # extra ns for a cell in each pass, as when it comes from disk
    forecast: Precision | None = None  # the narrowest that a sample says will need no repair


def eigh_cost(side: float) -> float:
    """The cost of all the eigenpairs of a symmetric matrix, by LAPACK."""
    rates = MACHINE.fit
    quadratic = rates.eigh_per_cell * side**2
    cubic = rates.eigh_flops * side**3 / flops_per_nanosecond(FLOAT64)
    return rates.serial_penalty * (quadratic + cubic)


def suits_bisection(side: int, count: int) -> bool:
    """Whether to find the leading `count` eigenpairs on our kernels, and not by LAPACK."""
    if count > _MOST_BISECTION_SHARE * side:
        return side > MACHINE.fit.largest_full_lapack_side
    return side > MACHINE.fit.largest_lapack_side


def direct_cost(side: int, count: int) -> float:
    """The cost of the leading `count` eigenpairs of a symmetric matrix, without Krylov steps."""
    if not suits_bisection(side, count):
        return eigh_cost(side)
    rates = MACHINE.fit
    slowdown = rates.reduction_slowdown * min(side, rates.reduction_uncached_side)
    reduction = rates.reduction_per_cell * side**2
    reduction += rates.reduction_per_cube * side**3
    reduction += slowdown * side**3

    each_vector = rates.vector_per_entry * side
    each_vector += rates.vector_per_cell * side**2
    each_vector += rates.vector_per_pair * count * side

    relative_speed = tile_flops_per_nanosecond(FLOAT64) / rates.reference_flops_per_nanosecond
    return rates.eigensolver_penalty * (reduction + count * each_vector) / relative_speed


def all_pairs_cost(side: float) -> float:
    """The cost of all the eigenpairs of a symmetric matrix."""
    return direct_cost(round(side), round(side))


def orthogonalizing_cost(side: int, basis: float) -> float:
    """The cost of making a new block orthonormal, and orthogonal to `basis` earlier vectors."""
    rates = MACHINE.fit
    directions = basis + _NORMALIZING_BLOCKS * BLOCK
    flops = _ORTHOGONALIZING_PASSES * _PROJECTION_FLOPS * BLOCK * side * directions
    projecting = rates.serial_penalty * flops / flops_per_nanosecond(FLOAT64)
    return rates.step_overhead + projecting


def expected_basis(count: int, tolerance: float) -> float:
    """How many Krylov vectors a decaying spectrum needs for its leading `count` eigenpairs."""
    digits = -math.log10(tolerance)
    vectors_per_wanted = _VECTORS_PER_WANTED + digits / _DIGITS_PER_EXTRA_VECTOR
    blocks = _STARTING_BLOCKS + digits * _BLOCKS_PER_DIGIT
    return count * vectors_per_wanted + BLOCK * blocks


def product_cost(cells: float, itemsize: int, width: int, kind: Kind) -> float:
    """The cost of reading a matrix once, and multiplying it by `width` vectors of type `kind`."""
    multiplying = _FLOPS_PER_PRODUCT * width / flops_per_nanosecond(kind)
    reading = itemsize / MACHINE.fit.bytes_per_nanosecond
    return cells * (multiplying + reading)


def krylov_cost(side: int, count: int, tolerance: float, step_cost: float) -> float:
    """The cost of a Krylov iteration whose products cost `step_cost` each; infinite if futile."""
    basis = expected_basis(count, tolerance)
    if basis > _MOST_BASIS_SHARE * side:
        return math.inf
    steps = basis / BLOCK
    average_basis = basis / 2
    each_step = step_cost + orthogonalizing_cost(side, average_basis)
    checks = _CONVERGENCE_CHECKS * all_pairs_cost(basis)
    return steps * each_step + checks


def _fetching_per_cell(problem: Problem) -> float:
    """What a pass over dense data costs beyond the tile's own reading and packing."""
    return problem.pass_cost + (MACHINE.fit.blas_copy_per_cell if uses_blas() else 0.0)


def gram_cost(problem: Problem, kind: Kind) -> float:
    """The cost of forming the Gram matrix with products of this kind."""
    rates = MACHINE.fit
    rows = problem.rows
    side = problem.side
    each_cell = side / flops_per_nanosecond(kind) + rates.packing_per_cell
    each_cell += _fetching_per_cell(problem)
    cost = rows * side * each_cell
    if problem.stored is not None:
        expanded = cost + rates.expanding_per_cell * rows * side
        pairing = rates.sparse_gram_per_pair * problem.stored / rows
        kept_sparse = problem.stored * (rates.sparse_gram_per_cell + pairing)
        kept_sparse += rates.sparse_gram_per_entry * side * side
        cost = min(expanded, kept_sparse)
    return cost + rates.merging_per_entry * side * side


def gram_step_cost(side: int) -> float:
    """The cost of multiplying the Gram matrix by one block of vectors."""
    return product_cost(side * side, _FLOAT64_BYTES, BLOCK, FLOAT64)


def eigenpairs_cost(side: int, count: int, tolerance: float) -> float:
    """The cost of the leading eigenpairs of a Gram matrix, by whichever method is cheaper."""
    direct = direct_cost(side, count)
    iterative = krylov_cost(side, count, tolerance, gram_step_cost(side))
    return min(direct, iterative)


def deflation_cost(rows: int, side: int, known: int, count: int, tolerance: float) -> float:
    """The cost of forming the Gram matrix without `known` directions, and decomposing it."""
    rates = MACHINE.fit
    gram_flops = side  # by symmetry, a cell takes part in only side / 2 products
    projection_flops = _PROJECTION_FLOPS * known
    multiplying = (gram_flops + projection_flops) / flops_per_nanosecond(FLOAT64)
    forming = rows * side * (multiplying + rates.deflation_per_cell)
    solving = eigenpairs_cost(side, count, tolerance)
    return rates.step_overhead + forming + solving


def step_precision(problem: Problem) -> Precision:
    """The precision in which to try products with the data first."""
    is_dense = problem.stored is None
    if is_dense and problem.tolerance >= _LEAST_SINGLE_TOLERANCE:
        return Precision.SINGLE
    return Precision.DOUBLE


def step_cost(problem: Problem, precision: Precision, width: int = BLOCK) -> float:
    """The cost of one product ``Z.T @ Z @ V``, where V has `width` columns."""
    rates = MACHINE.fit
    if problem.stored is not None:
        for_cells = rates.sparse_per_stored_cell * problem.stored
        for_rows = rates.sparse_per_row * problem.rows
        return (for_cells + for_rows) * width / BLOCK
    cells = problem.rows * problem.side
    kind = FLOAT64 if precision is Precision.DOUBLE else FLOAT32
    # Each cell is read once and used twice, in Z and in Z.T.
    multiplying = product_cost(cells, problem.itemsize, 2 * width, kind)
    preparing = cells * (rates.centering_per_cell + _fetching_per_cell(problem))
    return multiplying + preparing


def direct_bytes(side: int, full: bool) -> float:
    """The memory that a direct solver needs, for all the eigenpairs if `full`."""
    matrices = _MATRICES_FOR_ALL_PAIRS if full else _MATRICES_FOR_LEADING_PAIRS
    return float(_FLOAT64_BYTES) * side * side * matrices


def iteration_cost(problem: Problem) -> float:
    """The cost of a Krylov iteration on the data itself, with no Gram matrix."""
    precision = step_precision(problem)
    each_product = step_cost(problem, precision)
    cost = krylov_cost(problem.side, problem.rank, problem.tolerance, each_product)
    if precision is Precision.SINGLE:  # what float32 finds is checked by a float64 pass
        cost += step_cost(problem, Precision.DOUBLE, problem.rank)
    return cost
