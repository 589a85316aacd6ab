"""Copies and zero vectors, which tie with each other in great numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastpca
from fastpca.blocks.containers import to_host
from fastpca.kernels.tiles.dot import INT16
from fastpca.search import search_plan
from fastpca.search.engines import duplicates
from fastpca.search.engines.array_api_search import ArrayApiSearch
from fastpca.search.engines.index_building import build_index
from fastpca.search.engines.integer_index import IntegerIndex
from fastpca.search.metrics import parse_metric
from fastpca.search.point_set import PointSet
from tests import references
from tests.samples import assert_exact, gaussian, whole

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev"]


def repeated(rows, columns, distinct, seed=0):
    """Copies of a few rows, some doubled or halved, and a fifth zeroed with either sign."""
    random = np.random.default_rng(seed)
    X = gaussian(distinct, columns)[random.integers(distinct, size=rows)]
    return X * random.choice([0, 0.5, 1, 1, 2], (rows, 1))


@given(
    st.integers(1, 1500),
    st.integers(1, 20),
    st.integers(1, 400),
    st.sampled_from(METRICS),
    st.booleans(),
    st.booleans(),
)
def test_an_index_of_the_distinct_points(rows, columns, distinct, metric, has_tree, is_coded):
    X, queries = repeated(rows, columns, distinct), repeated(20, columns, 2 * distinct, 1)
    queries = queries[queries.any(axis=1)]
    parsed = parse_metric(metric)
    layout = search_plan.IndexLayout(has_tree and is_coded, is_coded, INT16, 48, 100)
    index = IntegerIndex(build_index(X, parsed, layout, duplicates._link(X, parsed)))
    for k in {1, min(rows, 7), min(rows, 300)}:
        assert_exact(index.nearest(queries, k), X, queries, metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("order", "CF")
def test_each_copy_is_chained_to_the_next(metric, order):
    X = np.asarray(repeated(3000, 11, 200), order=order)
    found = duplicates.find_copies(X, parse_metric(metric)) or duplicates._link(
        X, parse_metric(metric)
    )
    values = references._unit(np.ascontiguousarray(X)) if metric == "cosine" else X
    groups = {}
    for number, row in enumerate(values.tolist()):
        groups.setdefault(tuple(row), []).append(number)
    assert found.firsts.tolist() == [group[0] for group in groups.values()]
    for group in groups.values():
        assert found.next_copy[group].tolist() == [*group[1:], 0]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("columns", "distinct"), [(2, 2), (40, 2), (40, 150)])
def test_heavy_copies_are_indexed_once(metric, columns, distinct):
    X = repeated(9000, columns, distinct)
    model = fastpca.NearestNeighbors(4, metric=metric).fit(X)
    distances, indices = model.kneighbors(X)
    assert_exact((distances[:40], indices[:40]), X, X[:40], metric)
    (engine,) = model._searcher.held.engines.values()
    per_value = 1 if metric == "cosine" else 3
    assert engine.indexed.leaves.counts.sum() == per_value * distinct + 1


def test_distinct_points_are_only_sampled():
    assert duplicates.find_copies(gaussian(20_000, 3), parse_metric("euclidean")) is None


def test_the_two_zeros_share_a_code_in_a_leaf():
    X = gaussian(200, 9) * 0
    index = build_index(
        X, parse_metric("euclidean"), search_plan.IndexLayout(False, True, INT16, 48, 500)
    )
    assert index.leaves.counts.tolist() == [1]


@pytest.mark.parametrize("k", [1, 5, 130])
def test_zero_vectors_under_cosine_in_every_container(hold, k):
    X, queries = repeated(700, 6, 500), repeated(30, 6, 30, 1)
    for asked in (queries, queries[:3] * 0):
        found = fastpca.knn(hold(X), hold(asked), k, "cosine")
        assert_exact([*map(to_host, found)], X, asked, "cosine")


def test_a_zero_vector_is_one_from_everything_as_in_scikit_learn():
    from sklearn.metrics.pairwise import cosine_distances

    X = whole(40, 3, -1, 2) * (np.arange(40) % 3 > 0)[:, None]
    expected = cosine_distances(X, X.copy())
    np.testing.assert_allclose(list(references.distances(X, X, "cosine")), expected, atol=1e-15)
    assert_exact(ArrayApiSearch(X, parse_metric("cosine")).nearest(X, 40), X, X, "cosine")
    distances, indices = fastpca.NearestNeighbors(3, metric="cosine").fit(X).kneighbors()
    assert distances[[0, 3]].tolist() == [[1, 1, 1]] * 2
    assert indices[[0, 3]].tolist() == [[1, 2, 3], [0, 1, 2]]


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("queries", [np.zeros((1, 3)), np.diag([0.0, 1, 0])])
def test_zero_queries_among_sparse_points(layout, queries):
    X = np.tri(3)
    assert_exact(fastpca.knn(layout(X), queries, 2, "cosine"), X, queries, "cosine")
    model = fastpca.NearestNeighbors(2, metric="cosine").fit(layout(X))
    assert_exact(model.kneighbors(layout(queries)), X, queries, "cosine")


def test_zero_queries_are_not_searched_for(monkeypatch):
    X = repeated(500, 4, 500)
    searched = []
    search = PointSet._search_nearest
    monkeypatch.setattr(
        PointSet,
        "_search_nearest",
        lambda self, queries, k: searched.append(len(queries)) or search(self, queries, k),
    )
    fastpca.knn(X, X, 2, "cosine")
    assert searched == [X.any(axis=1).sum()]


def test_zero_queries_hide_no_bad_cell():
    X, queries = gaussian(50, 2), np.zeros((3, 2))
    with pytest.raises(ValueError, match="NaN at row 2, column 1"):
        fastpca.knn(X, [[0, 0], [1, 1], [0, np.nan]], 1, "cosine")
    X[7, 0] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 0"):
        fastpca.knn(X, queries, 1, "cosine")


@pytest.mark.parametrize("k", [1, 3, 4, 8, 9, 32, 33, 64, 65, 128, 129])
@pytest.mark.parametrize("queries", [2, 40])
def test_an_answer_is_in_order_whether_or_not_a_share_of_the_leaves_fills_it(k, queries):
    X = whole(150, 6, 0, 3).astype("f8")
    layout = search_plan.IndexLayout(False, True, INT16, 48, 48)
    index = IntegerIndex(build_index(X, parse_metric("euclidean"), layout))
    index._is_quick = False  # so that a few queries have the leaves shared among the threads
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastpca.runtime.pool.thread_count", lambda work: 3)
        found = index.nearest(X[:queries] + 0.5, k)
    assert_exact((found.distances, found.indices), X, X[:queries] + 0.5)
