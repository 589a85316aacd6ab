"""Which engine a search gets, and when an index is built."""

import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from fastpca.runtime.machine import is_small_job
from fastpca.search.engines.engine_table import ENGINES
from fastpca.search.metrics import parse_metric
from fastpca.search.point_set import PointSet
from fastpca.search.search_plan import (
    EngineKind,
    Job,
    Statistics,
    brief_search_cost,
    choose_engine,
    plan_search,
)
from fastpca.search.searcher import Searcher
from fastpca.sources.cluster import Cluster
from fastpca.sources.sliced import Sliced
from tests.samples import assert_exact, gaussian

EUCLIDEAN = parse_metric("euclidean")
X = gaussian(50_000, 20)


@pytest.fixture
def built(monkeypatch):
    """The job of each integer index that is built."""
    jobs = []
    build = ENGINES[EngineKind.INTEGER_INDEX]
    monkeypatch.setitem(
        ENGINES,
        EngineKind.INTEGER_INDEX,
        lambda planned: jobs.append(planned.plan.job) or build(planned),
    )
    return jobs


@pytest.mark.parametrize(
    ("is_on_device", "metric", "expected", "queries", "k", "engine"),
    [
        (False, "euclidean", math.inf, 1, 5, "INTEGER_INDEX"),
        (False, "euclidean", math.inf, 1, 40_000, "BRUTE_FORCE"),
        (False, "euclidean", 1, 1, 5, "BRUTE_FORCE"),
        (False, "euclidean", 3000, 1, 5, "INTEGER_INDEX"),
        (False, "manhattan", math.inf, 3000, 5, "BRUTE_FORCE"),
        (True, "cosine", math.inf, 1, 5, "DEVICE_INDEX"),
        (True, "cosine", math.inf, 1, 40_000, "ARRAY_API"),
        (True, "manhattan", math.inf, 1, 5, "ARRAY_API"),
    ],
)
def test_the_engine_for_a_call(is_on_device, metric, expected, queries, k, engine):
    plan = plan_search(Job(X.shape, is_on_device, parse_metric(metric), expected, 5), Statistics())
    assert choose_engine(plan, queries, k).name == engine


def test_every_kind_of_engine_can_be_built():
    assert set(ENGINES) == set(EngineKind)


def test_no_query_builds_the_index_of_a_kept_or_unpickled_searcher(built):
    searcher = Searcher(Sliced(X), EUCLIDEAN, k=2)
    searcher.build_index()
    assert len(built) == 1
    unpickled = pickle.loads(pickle.dumps(searcher))
    assert len(built) == 2
    for each in (searcher, unpickled):
        for queries in (X[:1], X[1:2], X[:30]):
            assert_exact(each.nearest(Sliced(queries), 2, np.float64), X, queries)
        assert list(each.held.engines) == [EngineKind.INTEGER_INDEX]
    assert len(built) == 2


@pytest.mark.parametrize(("count", "builds"), [(2, 0), (300, 1)])
def test_a_worker_builds_an_index_once_and_only_if_the_batch_repays_it(built, count, builds):
    da = pytest.importorskip("dask.array")
    cloudpickle = pytest.importorskip("cloudpickle")
    searcher = Searcher(Sliced(X), EUCLIDEAN, k=2)
    searcher.build_index()
    queries = Cluster(da.from_array(X[:count], chunks=(count // 2, -1)))
    _, indices = searcher.nearest(queries, 2, np.float64)
    indices.compute(scheduler="sync")
    sent = pickle.loads(cloudpickle.dumps(indices))
    assert len(built) == 1
    assert sent.compute(scheduler="sync")[:, 0].tolist() == list(range(count))
    assert len(built) == 1 + builds


@pytest.mark.parametrize(("is_loaded", "builds"), [(False, [0, 0, 1, 2]), (True, [1, 2])])
def test_brief_searches_use_an_index_once_it_is_loaded_or_they_have_taken_long(
    is_loaded, builds, built, monkeypatch
):
    points, queries = X[:2000], X[:100]
    monkeypatch.setattr("fastpca.search.search_plan.is_small_job", is_small_job)
    monkeypatch.setattr("fastpca.search.point_set.descend", SimpleNamespace(is_loaded=is_loaded))
    cost = brief_search_cost(Job(points.shape, False, EUCLIDEAN, 100, 2), 100, 2)
    monkeypatch.setattr(PointSet, "_brief_allowance", 2.5 * cost)
    for expected in builds:
        found = PointSet(points, EUCLIDEAN, 100, 2).nearest(queries, 2)
        assert_exact((found.distances, found.indices), points, queries)
        assert len(built) == expected
