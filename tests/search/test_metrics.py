import pickle

import numpy as np
import pytest
from scipy import sparse

import fastpca
from fastpca.kernels import catalogue
from fastpca.kernels.knn.exact_distance import measure
from fastpca.kernels.knn.formula import Reduction, Root, Term, compose
from fastpca.search.engines.brute_force import BruteForce
from fastpca.search.metrics import METRICS, Metric, parse_metric
from tests import references
from tests.samples import assert_exact, gaussian

EVERY_METRIC = [*METRICS, parse_metric("minkowski", 0.5), parse_metric("minkowski", 3)]
BOUNDED = [
    each
    for each in EVERY_METRIC
    if type(each).distortion is not Metric.distortion and not each.is_product
]


def test_a_metric_equals_only_itself():
    for metric in EVERY_METRIC:
        assert [each for each in EVERY_METRIC if each == metric] == [metric]
        assert parse_metric(metric.name, metric.p) == metric
        assert pickle.loads(pickle.dumps(metric)) == metric


def test_the_catalogue_lists_each_metrics_kernel_under_a_name_of_its_own():
    names = [kernel.name for kernel, _ in catalogue.kernels([])]
    for metric in EVERY_METRIC:
        assert names.count(measure(metric.formula).name) == 1


@pytest.mark.parametrize("metric", BOUNDED, ids=repr)
def test_the_euclidean_distance_lies_within_each_metrics_bounds(metric):
    signs = np.array([1, -1, 1, 1, -1])
    a = metric.prepare(np.vstack([gaussian(200, 5), signs, np.eye(5)]))
    b = metric.prepare(np.vstack([gaussian(200, 5, 1), -signs, -np.eye(5)]))
    distances = metric.measure(a, b)
    most = distances ** (1 if metric.is_squared else 2) * metric.to_pruning_radius(5)
    squares = np.square(a - b).sum(axis=1)
    assert (squares <= most * (1 + 1e-12)).all()
    assert (squares * metric.distortion(5) >= most * (1 - 1e-12)).all()


@pytest.mark.parametrize("metric", EVERY_METRIC, ids=repr)
@pytest.mark.parametrize("shape", [(30, 4), (3000, 3), (3000, 21)], ids=["small", "index", "wide"])
def test_each_metric_equals_its_plain_formula(metric, shape):
    X = gaussian(*shape)
    queries = gaussian(40, shape[1], 1)
    model = fastpca.NearestNeighbors(4, metric=metric.name, p=metric.p).fit(X)
    distances, indices = model.kneighbors(queries)
    expected, expected_indices = references.knn(X, queries, 4, metric.name, metric.p)
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_allclose(distances, expected, rtol=1e-12)


@pytest.mark.parametrize("metric", EVERY_METRIC, ids=repr)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_each_metric_takes_zeros(metric, container):
    X = gaussian(400, 60) * (gaussian(400, 60, 1) > 1.5)
    distances, _ = fastpca.knn(container(X), container(X[:30]), 9, metric.name, p=metric.p)
    expected, _ = references.knn(X, X[:30], 9, metric.name, metric.p)
    np.testing.assert_allclose(distances, expected, rtol=1e-12)


@pytest.mark.parametrize("metric", [each for each in EVERY_METRIC if not each.is_product], ids=repr)
def test_no_metric_loses_a_point_to_overflow(metric):
    X = np.ones((50, 21))
    X[[0, 2], 0] = 1e308, -1e308
    distances, indices = fastpca.knn(X, X[:3], 50, metric.name, p=metric.p)
    assert not np.isnan(distances).any()
    assert (np.sort(indices) == np.arange(50)).all()


def test_a_root_must_undo_its_term():
    with pytest.raises(ValueError, match="needs a sum of square terms"):
        compose(Term.MAGNITUDE, Reduction.SUM, Root.SQUARE_ROOT)


@pytest.mark.parametrize("rows", [20, 3000], ids=["NumPy", "kernels"])
def test_rows_that_share_no_column_tie_at_one_under_cosine(rows):
    X = gaussian(rows, 40)
    queries = gaussian(30, 40, 1)
    X[:, :20] = queries[:, 20:] = 0
    distances, indices = fastpca.knn(X, queries, 5, "cosine")
    assert (distances == 1).all()
    assert (indices == np.arange(5)).all()


@pytest.mark.parametrize("rows", [20, 3000], ids=["NumPy", "kernels"])
def test_correlation_is_one_less_pearsons_and_one_for_a_constant_row(rows):
    X = gaussian(rows, 11) + 1e6
    X[[3, 8]] = [[0.1], [-1e300]]
    distances, indices = fastpca.knn(X, X[:9], rows, "correlation")
    with np.errstate(all="ignore"):
        expected = 1 - np.corrcoef(X)[:9]
    expected[[3, 8]] = expected[:, [3, 8]] = 1
    np.testing.assert_allclose(distances, np.take_along_axis(expected, indices, 1), atol=1e-9)
    assert (indices[[3, 8]] == np.arange(rows)).all()


@pytest.mark.parametrize("rows", [20, 3000], ids=["NumPy", "kernels"])
@pytest.mark.parametrize("side", [0, 1])
def test_an_inner_product_that_could_overflow_is_refused(rows, side):
    both = [gaussian(rows, 12), gaussian(30, 12, 1)]
    both[side][7, 3] = -1e144
    assert_exact(fastpca.knn(*both, 3, "inner_product"), *both, "inner_product")
    both[side][7, 3] = -1e145
    with pytest.raises(ValueError, match="Inner products need values under"):
        fastpca.knn(*both, 3, "inner_product")


@pytest.mark.parametrize("order", "CF")
def test_every_float16_is_read_exactly_and_never_widened(order):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = np.asarray(np.resize(every[np.isfinite(every)], (5800, 11)), order=order)
    model = fastpca.NearestNeighbors(2).fit(X)
    assert_exact(model.kneighbors(X[::150]), X, X[::150])
    assert_exact(fastpca.knn(X, np.zeros((1, 11)), len(X)), X, np.zeros((1, 11)))
    assert model._searcher.held.build_index().indexed.rows.data.dtype == np.float16
    for value, name in ((np.inf, "infinity"), (np.nan, "NaN")):
        X[4000, 10] = value
        with pytest.raises(ValueError, match=f"{name} at row 4000, column 10"):
            fastpca.knn(X, X[:30], 1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e-170, 1e-150, 1e160])
@pytest.mark.parametrize("columns", [12, 150])
def test_numpy_and_the_kernels_rescale_with_the_same_bits(metric, scale, columns):
    X = gaussian(30, columns) * scale
    chosen = parse_metric(metric)
    with np.errstate(all="ignore"):
        prepared = chosen.prepare(X)
        expected = np.sort(chosen.measure(prepared[:, None], prepared), axis=1)
    np.testing.assert_array_equal(BruteForce(X, chosen).nearest(X, 30).distances, expected)
