"""The direct eigensolver on the kernels, against LAPACK, on matrices that trouble such solvers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from fastpca.kernels.linalg import tridiagonal_pairs
from fastpca.runtime import pool
from fastpca.solvers import symmetric
from fastpca.solvers.bisection import all_values, by_bisection
from fastpca.solvers.request import EPSILON, SPARE_VECTORS, Wanted
from tests.samples import gaussian


def rotated(values):
    basis = np.linalg.qr(gaussian(len(values), len(values)))[0]
    matrix = (basis * values) @ basis.T
    return (matrix + matrix.T) / 2


def glued(side):
    """Copies of Wilkinson's matrix, barely joined: clusters of values that nearly coincide."""
    off_diagonal = np.where(np.arange(1, side) % 21, 1.0, 1e-14)
    return (
        np.diag(np.abs(np.arange(side) % 21 - 10) + 2.0)
        + np.diag(off_diagonal, 1)
        + np.diag(off_diagonal, -1)
    )


MATRICES = {
    "decaying": lambda side: rotated(1 / np.arange(1, side + 1)),
    "steep": lambda side: rotated(0.1 ** np.arange(side)),
    "repeated": lambda side: rotated(1 / (1 + np.arange(side) // 7)),
    "nearly repeated": lambda side: rotated(1 + 1e-14 * np.arange(side)),
    "identity": np.eye,
    "diagonal": lambda side: np.diag(1.0 + np.arange(side) % 5),
    "rank one": lambda side: np.ones((side, side)),
    "graded": lambda side: (
        rotated(np.linspace(1, 2, side)) * np.outer(*[np.logspace(-80, 0, side)] * 2)
    ),
    "twin blocks": lambda side: block_diag(*[rotated(np.arange(1.0, 5))] * side)[:side, :side],
    "glued": glued,
}


def assert_solved(matrix, pairs, count):
    expected = np.linalg.eigvalsh(matrix)[::-1]
    values = pairs.values[:count]
    vectors = pairs.vectors[:count]
    rounding = EPSILON * expected[0]
    np.testing.assert_allclose(values, expected[:count], rtol=0, atol=24 * rounding)
    assert (
        np.linalg.norm(vectors @ matrix - values[:, None] * vectors, axis=1).max() < 64 * rounding
    )
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(count), rtol=0, atol=32 * EPSILON)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("side", [33, 39, 40, 41, 64, 150])
def test_hard_matrices(name, side):
    matrix = MATRICES[name](side)
    assert not len(symmetric.eigenpairs(matrix, Wanted(0, 0)).values)
    for count in (1, side // 2):
        assert_solved(matrix, symmetric.eigenpairs(matrix, Wanted(count, 0)), count)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("side", [167, 264])
def test_full_spectra_of_hard_matrices(name, side):
    matrix = MATRICES[name](side)
    assert_solved(matrix, symmetric.eigenpairs(matrix, Wanted(side, 0)), side)


@pytest.mark.parametrize("power", [0.5, 3, 4.5])
@pytest.mark.parametrize("side", [255, 256, 257, 519])
def test_full_spectra_need_no_fallback_and_do_not_depend_on_threads(monkeypatch, power, side):
    monkeypatch.setattr(pool, "usable_cores", lambda: 4)
    matrix = rotated(np.arange(1.0, side + 1) ** -power)
    results = []
    for threads in (1, 4):
        with pool.Threads(threads):
            results.append(by_bisection(matrix, Wanted(side, 0)))
    assert_solved(matrix, results[0], side)
    np.testing.assert_array_equal(results[0].values, results[1].values)
    np.testing.assert_array_equal(results[0].vectors, results[1].vectors)


@pytest.mark.parametrize("matrix", [np.zeros((200, 200)), np.diag(np.arange(200.0) - 1e-9)])
def test_no_pair_is_left_out_on_the_host(matrix):
    pairs = symmetric.on_host(matrix, Wanted(200, 0))
    assert_solved(matrix + np.eye(200), pairs._replace(values=pairs.values + 1), 200)


@given(st.integers(2, 90), st.integers(1, 120), st.floats(0, 4), st.integers(-99, 99), st.data())
def test_gram_matrices_need_no_fallback(side, rows, steepness, power, data):
    X = gaussian(rows, side) / np.arange(1, side + 1) ** steepness
    matrix = X.T @ X * 10.0**power
    count = data.draw(st.integers(1, side // 2))
    assert_solved(matrix, by_bisection(matrix, Wanted(count, 0)), count)


@pytest.mark.parametrize("count", [40, 125, 128, 129, 199])
def test_only_enough_for_the_energy_are_found(count):
    values = 1 / np.arange(1, 201)
    pairs = symmetric.eigenpairs(rotated(values), Wanted(200, 0, values[:count].sum() - 1e-6))
    assert len(pairs.values) == min(200, count + SPARE_VECTORS)
    assert_solved(rotated(values), pairs, len(pairs.values))


def test_lapack_takes_over_from_a_vector_that_does_not_converge(monkeypatch):
    def wrong(queue, form, bound, first, values):
        values[:] = 0.123
        return 0

    monkeypatch.setattr(tridiagonal_pairs, "bisect", wrong)
    matrix = MATRICES["decaying"](50)
    assert_solved(matrix, symmetric.eigenpairs(matrix, Wanted(3, 0)), 3)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("scale", [0, 1e-120, 1, 1e120])
def test_the_values_alone_are_within_a_few_roundings_of_the_largest(name, scale):
    matrix = MATRICES[name](173) * scale
    expected = np.linalg.eigvalsh(matrix)[::-1]
    np.testing.assert_allclose(all_values(matrix), expected, 0, 64 * EPSILON * expected[0])
