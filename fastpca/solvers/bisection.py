"""The direct eigensolver on our kernels, every stage of which is shared among the threads.

The matrix is reduced to a tridiagonal T. Bisection finds T's eigenvalues, and inverse iteration
their vectors. Those are made orthogonal, and the reduction is undone.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastpca.blocks.array_types import Floats
from fastpca.kernels.linalg import tridiagonal, tridiagonal_pairs
from fastpca.kernels.linalg.gram_schmidt import GROUP
from fastpca.kernels.linalg.tridiagonal import LANES, Tridiagonal
from fastpca.kernels.linalg.tridiagonal_pairs import BATCH
from fastpca.runtime import pool
from fastpca.runtime.buffers import allocate, ceil_divide, round_up
from fastpca.runtime.machine import MACHINE
from fastpca.solvers import pooled
from fastpca.solvers.orthonormal import polished
from fastpca.solvers.request import EPSILON, SPARE_VECTORS, Pairs, Wanted

_ROWS_FOR_A_PART = (
    128  # of a step of the reduction; smaller parts cost more to merge than they save
)
_MOST_PARTS = 32
_FIRST_VALUES = 4 * BATCH  # sought before asking whether they hold the wanted energy

# Values with a smaller gap are in one cluster. Gaps are in roundings of the matrix's norm.
_CLOSE_GAP = 1e6
# A long cluster is still cut about once in so many values, where a gap is at least this.
_CLUSTER_LENGTH = 32
_LEAST_GAP = 1e3
# A cluster is one thread's task, so LAPACK is quicker if it has more than this share of all values.
_MOST_CLUSTER_SHARE = 0.5


def _padded_copy(matrix: Floats, unit: float) -> Tridiagonal:
    """As much of ``matrix / unit`` as the reduction reads."""
    side = len(matrix)
    padded_side = round_up(side + 1, LANES)
    pitch = padded_side | LANES  # an odd number of cache lines spreads rows over the cache's sets
    rows = allocate(padded_side * pitch).reshape(-1, pitch)
    rows[side:] = 0

    def copy(block: slice) -> None:
        width = min(side, round_up(block.stop, LANES))
        np.multiply(matrix[block, :width], 1 / unit, out=rows[block, :width])
        rows[block, width : width + LANES] = 0

    pooled.for_row_blocks(copy, matrix.shape)
    return Tridiagonal(side, pitch, rows, allocate(side), allocate(side + 2, zeroed=True))


def _reduce_rows(form: Tridiagonal, size: int, parts: int, room: Floats) -> int:
    """Reduce a leading block for as long as it is worth so many parts. Returns the size left."""
    left = parts * _ROWS_FOR_A_PART - 1 if parts > 1 else 0
    pool.run_rounds(
        lambda queue, finished: tridiagonal.reduce(queue, finished, form, size, parts, room),
        rounds=size - left,
        width=parts,
        work=MACHINE.fit.reduction_per_cube * (size**3 - left**3),
    )
    return left


def _reduce(form: Tridiagonal) -> None:
    room = allocate((2 + _MOST_PARTS) * form.pitch, zeroed=True)
    size = form.side
    parts = _MOST_PARTS
    while size:
        if parts == 1 or size >= parts * _ROWS_FOR_A_PART:
            size = _reduce_rows(form, size, parts, room)
        parts //= 2


def _norm_bound(form: Tridiagonal) -> float:
    """Gershgorin's bound on the magnitude of T's eigenvalues."""
    couplings = np.abs(form.off_diagonal)
    return float((np.abs(form.diagonal) + couplings[:-2] + couplings[1:-1]).max())


def _values(form: Tridiagonal, bound: float, wanted: Wanted) -> Floats:
    """The wanted eigenvalues of T, and spares if the energy decides their number."""
    count = min(wanted.rank, form.side)
    values = allocate(round_up(count, BATCH))
    found = 0

    def worker(queue: pool.Queue) -> int:
        return tridiagonal_pairs.bisect(queue, form, bound, found, values)

    while found < count:
        sought = min(count - found, max(found, _FIRST_VALUES) if wanted.is_by_energy else count)
        batches = ceil_divide(sought, BATCH)
        pool.run(worker, batches, MACHINE.fit.vector_per_entry / 2 * sought * form.side)
        found = min(count, found + batches * BATCH)
        needed = wanted.among(values[:found])
        if needed <= found:
            count = min(count, needed + SPARE_VECTORS)
    return values[:count]


def _clusters(values: Floats, bound: float) -> NDArray[np.int64]:
    """Where each run of close values starts, and where the last one ends."""
    rounding = EPSILON * bound
    gaps = -np.diff(values, prepend=math.inf, append=-math.inf)
    is_cut = gaps >= _CLOSE_GAP * rounding
    for start in range(0, len(values), _CLUSTER_LENGTH):
        widest = start + gaps[start : start + _CLUSTER_LENGTH].argmax()
        is_cut[widest] = gaps[widest] >= _LEAST_GAP * rounding
    return np.flatnonzero(is_cut).astype(np.int64)


def _vectors_of_t(form: Tridiagonal, bound: float, values: Floats) -> Floats | None:
    """Orthonormal padded rows, or None."""
    count = len(values)
    clusters = _clusters(values, bound)
    if np.diff(clusters).max(initial=0) > _MOST_CLUSTER_SHARE * form.side + SPARE_VECTORS:
        return None
    tasks = ceil_divide(len(clusters) - 1, LANES)
    clusters = np.append(clusters, np.full(LANES, count))
    noise = np.random.default_rng(0).standard_normal(count + form.pitch)
    vectors = allocate(count * form.pitch).reshape(count, form.pitch)

    def worker(queue: pool.Queue) -> int:
        room = allocate(3 * LANES * form.pitch, zeroed=True)
        operands = (form, bound, values, clusters, noise)
        return tridiagonal_pairs.find_vectors(queue, *operands, vectors, room)

    work = MACHINE.fit.vector_per_entry / 2 * count * form.side
    has_failed = pool.run(worker, tasks, work)
    return None if has_failed else polished(vectors)


def _reduced(matrix: Floats) -> tuple[Tridiagonal, float, float]:
    """T, the unit in which it holds the matrix, and the bound on its eigenvalues."""
    _, exponent = math.frexp(np.abs(matrix.diagonal()).max())
    unit = 2.0**exponent  # dividing by this is exact, and leaves no entry above 1
    form = _padded_copy(matrix, unit)
    _reduce(form)
    return form, unit, _norm_bound(form)


def all_values(matrix: Floats) -> Floats:
    """The eigenvalues alone, in descending order."""
    form, unit, bound = _reduced(matrix)
    return _values(form, bound, Wanted(form.side, tolerance=0)) * unit


def by_bisection(matrix: Floats, wanted: Wanted) -> Pairs | None:
    """The wanted pairs. None if most of the values are equal, or if a vector did not converge."""
    form, unit, bound = _reduced(matrix)
    if not math.isfinite(bound):
        return None
    values = _values(form, bound, wanted._replace(energy=wanted.energy / unit))
    vectors = _vectors_of_t(form, bound, values)
    if vectors is None:
        return None
    count = len(values)

    def worker(queue: pool.Queue) -> int:
        group = allocate(GROUP * form.pitch)
        return tridiagonal_pairs.reflect_back(queue, form, bound, values, count, vectors, group)

    work = MACHINE.fit.vector_per_cell * count * form.side**2
    has_failed = pool.run(worker, ceil_divide(count, GROUP), work)
    return None if has_failed else Pairs(values * unit, vectors[:, : form.side])
