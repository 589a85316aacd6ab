import math

import numpy as np
import pytest

import fastpca
from fastpca.search import search_plan
from fastpca.search.metrics import parse_metric
from fastpca.search.search_plan import EngineKind
from tests import references
from tests.samples import assert_exact, gaussian
from tests.search import soak


@pytest.mark.parametrize("seed", range(60))
def test_a_slice_of_the_soak(seed):
    soak.check(soak.draw(seed))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_graph_is_swept_and_a_few_queries_are_not(swept, metric):
    X = (soak.curved(14_000, 20, 0) + gaussian(14_000, 20) / 20).astype("f4")
    X[100:140] = X[7]
    X[200:203] = 0
    model = fastpca.NearestNeighbors(6, metric=metric).fit(X)
    engines = model._searcher.held.engines
    model.kneighbors(X[:500])
    assert EngineKind.CLUSTER_INDEX not in engines
    distances, indices = model.kneighbors(X)
    assert EngineKind.CLUSTER_INDEX in engines
    chosen = [7, 120, 201, *range(0, len(X), 500)]
    assert_exact((distances[chosen], indices[chosen]), X, X[chosen], metric)
    graph = model.radius_neighbors_graph(X, 0.05)
    every = np.array(list(references.distances(X, X[chosen], metric))).astype("f4")
    np.testing.assert_array_equal(graph[chosen].toarray(), every <= 0.05)


@pytest.fixture
def swept(monkeypatch):
    """Batches of 3,500 queries are swept, whatever the data, and those of 1,000 are not."""
    monkeypatch.setattr(search_plan, "_repays_clusters", lambda plan, queries: True)


@pytest.mark.parametrize("rows", [slice(None, None, 50), slice(1)], ids=["many", "one"])
@pytest.mark.parametrize("scale", [1e-200, 1e9, 1e60, 1e200])
def test_rows_of_another_size(swept, rows, scale):
    X = gaussian(13_000, 2) @ gaussian(2, 12, 1)
    X[rows] *= scale
    model = fastpca.NearestNeighbors(5).fit(X)
    found = model.kneighbors(X[:3500])
    assert EngineKind.CLUSTER_INDEX in model._searcher.held.engines
    np.testing.assert_array_equal(np.array(found)[:, :1000], model.kneighbors(X[:1000]))


@pytest.mark.parametrize("side", [0, 1])
def test_a_bad_cell_is_named(swept, side):
    both = [soak.curved(13_000, 12, 0), soak.curved(5000, 12, 1)]
    both[side][4321, 5] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 5"):
        fastpca.knn(*both, 3)


@pytest.mark.parametrize(
    ("count", "queries", "unseen_share", "is_swept"),
    [
        (60_000, 60_000, 0.3, True),
        (200_000, 50_000, 0.3, True),
        (24_000, 6000, 0.3, False),
        (200_000, 50_000, 0.01, False),
        (10**6, 10**6, 0.01, True),
        (10**6, 10**6, 1e-4, False),
    ],
)
def test_a_batch_is_swept_if_that_repays_grouping_it(count, queries, unseen_share, is_swept):
    job = search_plan.Job((count, 50), False, parse_metric("euclidean"), math.inf, 5)
    plan = search_plan.plan_search(job, search_plan.Statistics(unseen_share=unseen_share))
    assert (search_plan.choose_engine(plan, queries, 5) is EngineKind.CLUSTER_INDEX) == is_swept


def test_points_in_a_plane_keep_their_tree():
    X = gaussian(13_000, 2) @ gaussian(2, 12, 1)
    model = fastpca.NearestNeighbors(5).fit(X)
    model.kneighbors()
    assert list(model._searcher.held.engines) == [EngineKind.INTEGER_INDEX]


def test_inner_products_and_few_columns_are_never_swept():
    def suits(columns, metric):
        job = search_plan.Job((100_000, columns), False, parse_metric(metric), math.inf, 5)
        return search_plan.suits_clusters(job, 100_000, 5)

    assert [suits(50, "cosine"), suits(50, "inner_product"), suits(3, "cosine")] == [1, 0, 0]
