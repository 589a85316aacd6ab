"""Eigenpairs of a dense symmetric matrix by direct methods, on the host or a device."""

import numpy as np

from fastpca.blocks.array_types import AnyMatrix, Array, Floats, Indices
from fastpca.blocks.containers import is_device_array, namespace, to_device_of, to_host
from fastpca.runtime.memory import require_memory
from fastpca.solvers import fit_costs, fit_plan
from fastpca.solvers.bisection import all_values, by_bisection
from fastpca.solvers.pooled import for_row_blocks
from fastpca.solvers.request import SPARE_VECTORS, Pairs, Wanted

_SIDES_FOR_A_DEVICE = range(256, 4097)  # the host is quicker below, and has more memory above


def require_room(side: int, *, full: bool) -> None:
    """Refuse a matrix that cannot fit in memory, with all of its eigenvectors if `full`."""
    require_memory(*fit_plan.matrix_memory(side, full=full))


def suits_device(side: int, data: AnyMatrix) -> bool:
    """Whether a Gram matrix of `data` is best solved on the device that holds the data."""
    return side in _SIDES_FOR_A_DEVICE and is_device_array(data)


def _on_device(matrix: Floats, wanted: Wanted, data: Array) -> Pairs:
    """Only the wanted pairs, and the spares, are copied back."""
    ascending, columns = namespace(data).linalg.eigh(to_device_of(matrix, data))
    first = max(0, len(matrix) - wanted.rank - SPARE_VECTORS)
    values = to_host(ascending[first:])[::-1]
    vectors = to_host(columns[:, first:]).T[::-1]
    return Pairs(values, vectors)


def _by_lapack(matrix: Floats) -> Pairs:
    require_room(len(matrix), full=True)
    ascending, columns = np.linalg.eigh(matrix)
    return Pairs(ascending[::-1], columns.T[::-1])


def on_host(matrix: Floats, wanted: Wanted) -> Pairs:
    """At least the wanted pairs of a matrix that is positive semi-definite, up to rounding."""
    fewest = 1 if wanted.is_by_energy else wanted.rank
    if fit_costs.suits_bisection(len(matrix), fewest):
        pairs = by_bisection(matrix, wanted)
        if pairs is not None:
            return pairs
    return _by_lapack(matrix)


def eigenvalues(matrix: Floats) -> Floats:
    """Those of a matrix that is positive semi-definite up to rounding, in descending order."""
    if fit_costs.suits_bisection(len(matrix), len(matrix)):
        return all_values(matrix)
    return np.asarray(np.linalg.eigvalsh(matrix)[::-1])


def _submatrix(matrix: Floats, chosen: Indices) -> Floats:
    """The chosen rows and columns."""
    result = np.empty((len(chosen), len(chosen)))

    def copy(rows: slice) -> None:
        result[rows] = matrix[chosen[rows]].take(chosen, axis=1)

    for_row_blocks(copy, result.shape)
    return result


def eigenpairs(matrix: Floats, wanted: Wanted, data: AnyMatrix = None) -> Pairs:
    """At least the wanted pairs of the Gram matrix of `data`.

    Constant columns, whose eigenvalues are known to be exactly zero, are left out.
    """
    side = len(matrix)
    varies = matrix.diagonal() > 0
    if not varies.all():
        inner = eigenpairs(_submatrix(matrix, np.flatnonzero(varies)), wanted, data)
        vectors = np.zeros((len(inner.values), side))
        vectors[:, varies] = inner.vectors
        return inner._replace(vectors=vectors)
    if suits_device(side, data):
        return _on_device(matrix, wanted, data)
    return on_host(matrix, wanted)
