"""Dense sums as they are divided for a machine of many cores, and read without a copy."""

import numpy as np
import pytest

from fastpca.blocks import arithmetic, dense
from fastpca.blocks.affine import IDENTITY, Affine
from fastpca.blocks.scatter import Precision
from fastpca.runtime import pool
from fastpca.runtime.machine import MACHINE
from tests import references
from tests.samples import gaussian


@pytest.fixture
def tasks(monkeypatch):
    """The number of tasks in each run of the pool, on a machine of 64 cores."""
    for module in ("dense", "dense_products", "dense_sums"):
        monkeypatch.setattr(f"fastpca.blocks.{module}.MACHINE", MACHINE._replace(cores=64))
    counts = []
    run = pool.run

    def counted(worker, count, work):
        counts.append(count)
        return run(worker, count, work)

    monkeypatch.setattr(pool, "run", counted)
    return counts


def on_any_threads(call):
    """The result, which must have the same bits on one thread and on three."""
    with pool.Threads(1):
        result = call()
    with pool.Threads(3):
        np.testing.assert_array_equal(call(), result)
    return result


def assert_close(found, expected, share):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.parametrize(
    ("precision", "error"), [(Precision.COARSE, 1e-4), (Precision.DOUBLE, 1e-13)]
)
def test_a_gram_matrix_is_split_by_rows_and_patches(tasks, precision, error):
    X = gaussian(9001, 259)
    found = on_any_threads(lambda: arithmetic.scatter(X, IDENTITY, precision).matrix)
    assert_close(found, references.centered(X).T @ references.centered(X), error)
    assert max(tasks) >= 2 * 64


@pytest.mark.parametrize(
    ("precision", "error"), [(Precision.COARSE, 1e-4), (Precision.DOUBLE, 1e-13)]
)
def test_a_tall_gram_matrix_is_split_by_rows_alone(monkeypatch, precision, error):
    monkeypatch.setattr("fastpca.blocks.dense_sums.MACHINE", MACHINE._replace(cores=1))
    monkeypatch.setattr("fastpca.blocks.dense_sums._sum_by_patches", None)
    X = gaussian(17_001, 403)
    found = on_any_threads(lambda: arithmetic.scatter(X, IDENTITY, precision).matrix)
    assert_close(found, references.centered(X).T @ references.centered(X), error)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("precision", "error"), [(Precision.SINGLE, 1e-5), (Precision.DOUBLE, 1e-13)]
)
def test_a_wide_product_is_split_by_rows_and_columns(monkeypatch, tasks, order, precision, error):
    monkeypatch.setattr("fastpca.blocks.dense_products._MOST_SCORES", 600 * 17)
    X = np.asarray(gaussian(701, 5003), "f4", order)
    thin = gaussian(5003, 17, 1)
    affine = Affine(column_shift=np.full(5003, 0.1), row_scale=np.linspace(1, 2, 701))
    Z = (X - affine.column_shift) * affine.row_scale[:, None]
    found = on_any_threads(lambda: arithmetic.normal_product(X, affine, thin, precision))
    assert_close(found, Z.T @ (Z @ thin), error)
    assert tasks[1] >= 7  # the second pass has a task for each band of columns


@pytest.mark.parametrize("offset", [0, 3, 1e4])
@pytest.mark.parametrize("columns", [15, 16, 301])
def test_a_product_in_place_ignores_what_lies_between_the_rows(offset, columns):
    stored = np.full((1100, columns + 20), np.inf, "f4")
    X = stored[:, :columns]
    X[:] = gaussian(*X.shape) + offset
    shift = X[:50].mean(axis=0, dtype=float)
    thin = gaussian(columns, 5, 1)
    found = arithmetic.normal_product(X, Affine(shift), thin, Precision.SINGLE)
    assert_close(found, (X - shift).T @ ((X - shift) @ thin), 1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_finite_float16_is_read_exactly(monkeypatch, order, dtype):
    every = np.arange(1 << 16, dtype="u2").view("f2")
    X = np.asarray(np.resize(every[np.isfinite(every)], (1800, 37)), order=order)
    monkeypatch.setattr(dense, "readable", None)
    np.testing.assert_array_equal(arithmetic.materialize(X, IDENTITY, dtype=dtype), X)
