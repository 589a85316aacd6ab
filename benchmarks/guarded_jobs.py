"""What the guard times: short jobs, each led by another kernel or entry point, with its check.

They use the public API alone, so that they run on any revision.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_array_equal

import fastpca
from benchmarks import checks
from benchmarks.datasets import clusters, decaying, gaussian, pixels, sparse_decaying

TALL = decaying(100_000, 64)
WIDE = decaying(8000, 600)
DOUBLE = WIDE.astype("f8")
GRADED = TALL[:30_000] * np.logspace(0, -6, 64)
BYTES = pixels(8000, 600)
LABELS = np.arange(8000) % 10
WEIGHTS = np.arange(len(TALL))
SPARSE = sparse_decaying(20_000, 3000, 0.005)
POINTS = gaussian(20_000, 64)
FLAT = gaussian(200_000, 3)
COPIES = FLAT[np.arange(100_000) % 2]
SOME_ZERO = FLAT[:30_000] * (FLAT[:30_000, :1] > 0)  # with zeros of both signs


class Job(NamedTuple):
    call: Callable[[], Any]
    check: Callable[[Any], None]  # of what `call` returns


def on(build, method, *arguments):
    """A call of a method, on a model that is built once and outside the timing."""
    model = functools.cache(build)
    return lambda: getattr(model(), method)(*arguments)


@functools.cache
def pca():
    return fastpca.PCA(32).fit(WIDE)


def index():
    return fastpca.NearestNeighbors(10, radius=8).fit(POINTS)


def covariance(X):
    return Job(partial(fastpca.covariance, X), partial(checks.covariance, X))


def svd(function, X, k):
    return Job(partial(function, X, k), partial(checks.svd, X))


def fit(estimator, k, X, check=checks.fit):
    return Job(lambda: estimator(k).fit(X), partial(check, X))


def pca_method(method, X, check):
    return Job(on(pca, method, X), lambda found: check(pca(), X, found))


def knn(points, queries, k, metric="euclidean"):
    arguments = points, queries, k, metric
    return Job(partial(fastpca.knn, *arguments), partial(checks.neighbors, *arguments))


def fit_and_search(points, queries):
    return Job(
        lambda: fastpca.NearestNeighbors(5).fit(points).kneighbors(queries),
        partial(checks.neighbors, points, queries, 5, "euclidean"),
    )


def search(queries, k):
    check = partial(checks.neighbors, POINTS, queries, k, "euclidean")
    return Job(on(index, "kneighbors", queries, k), check)


def vote(estimator, k, method, queries, targets):
    points = FLAT[: len(LABELS)]
    call = on(lambda: estimator(k).fit(points, LABELS), method, queries)
    return Job(call, partial(checks.neighbor_means, points, targets, queries, k))


def imputation(X):
    is_hidden = np.random.default_rng(0).random(X.shape) < 0.1
    holed = np.where(is_hidden, np.nan, X)

    def check(filled):
        assert np.linalg.norm(filled - X) < 0.6 * np.linalg.norm((X - X.mean(axis=0))[is_hidden])

    return Job(lambda: fastpca.PCA(8, missing="impute").fit(holed).impute(holed), check)


def classifier():
    """It has one neighbour, so it gives each training row its own label."""
    return fastpca.PCAClassifier(30).fit(BYTES, LABELS)


JOBS = {
    "center": Job(lambda: fastpca.center(TALL), partial(checks.centered, TALL)),
    "covariance_f32_few_columns": covariance(TALL),
    "covariance_f64": covariance(DOUBLE),
    "covariance_int8": covariance(BYTES),
    "covariance_int16": covariance(BYTES.astype("i2") * 4),
    "covariance_column_major": covariance(np.asfortranarray(TALL)),
    "covariance_many_columns": covariance(DOUBLE[:2000].T),
    "truncated_svd": svd(fastpca.truncated_svd, DOUBLE, 20),
    "randomized_svd_f32": svd(fastpca.randomized_svd, WIDE, 10),
    "randomized_svd_f64": svd(fastpca.randomized_svd, DOUBLE, 10),
    "truncated_svd_few_columns": svd(fastpca.truncated_svd, FLAT, 2),
    "PCA_tridiagonal": fit(fastpca.PCA, 40, DOUBLE[:700, :400]),
    "PCA_tiny": fit(fastpca.PCA, 2, DOUBLE[:150, :4].copy()),
    "PCA_rounded": fit(fastpca.PCA, 8, TALL),
    "PCA_wide": fit(fastpca.PCA, 20, DOUBLE.T),
    "PCA_full_with_qr": fit(fastpca.PCA, None, GRADED),
    "PCA_weighted_standardized": Job(
        lambda: fastpca.PCA(8, standardize=True).fit(TALL, sample_weight=WEIGHTS),
        partial(checks.standardized_fit, TALL, WEIGHTS.astype(float)),
    ),
    "PCA_gaps": imputation(TALL[:20_000]),
    "PCA_csr": fit(fastpca.PCA, 5, SPARSE, checks.sparse_fit),
    "PCA_csc": fit(fastpca.PCA, 5, SPARSE.tocsc(), checks.sparse_fit),
    "PCA_transform": pca_method("transform", WIDE, checks.scores),
    "PCA_inverse": pca_method("inverse_transform", WIDE[:, :32], checks.rows_from_scores),
    "PCA_score": pca_method("score", WIDE[:1000], checks.likelihood),
    "TruncatedSVD": fit(fastpca.TruncatedSVD, 20, BYTES, checks.uncentered_fit),
    "IncrementalPCA": fit(fastpca.IncrementalPCA, 8, TALL),
    "denoise": Job(lambda: fastpca.denoise(TALL), partial(checks.shrinkage, TALL)),
    "reconstruction_errors": Job(
        lambda: fastpca.reconstruction_errors(TALL[:9000], TALL[:9000]),
        partial(checks.errors_without_noise, TALL[:9000]),
    ),
    "knn_scan": knn(POINTS, POINTS[:2000], 5),
    "knn_sweep": knn(TALL[:60_000], TALL[:60_000], 5),
    "knn_direct": knn(TALL, TALL[:2], 5),
    "knn_direct_few_features": knn(FLAT, FLAT[:20], 20),
    "knn_tiny": knn(FLAT[:200], FLAT[:9], 3),
    "knn_tight_clusters": knn(*np.split(clusters(20_200, 20), [20_000]), 5),
    "knn_cosine": knn(WIDE, WIDE[:200], 5, "cosine"),
    "knn_correlation": knn(WIDE, WIDE[:200], 5, "correlation"),
    "knn_inner_product": knn(DOUBLE, DOUBLE[:500], 5, "inner_product"),
    "knn_float16": knn(POINTS.astype("f2"), POINTS[:500], 5),
    "knn_sparse": Job(
        lambda: fastpca.knn(SPARSE[:4000], SPARSE[:2000], 5, "cosine"),
        lambda found: checks.neighbors(
            SPARSE[:4000].toarray(), SPARSE[:2000].toarray(), 5, "cosine", found
        ),
    ),
    "knn_manhattan": knn(POINTS, POINTS[:100], 5, "manhattan"),
    "knn_few_features": knn(FLAT, FLAT[:20_000], 5),
    "knn_copies": knn(COPIES, COPIES, 5),
    "knn_signed_zeros": knn(SOME_ZERO, SOME_ZERO[:5000], 5),
    "knn_cosine_zeros": knn(SOME_ZERO, SOME_ZERO[:5000], 5, "cosine"),
    "NearestNeighbors_fit": fit(fastpca.NearestNeighbors, 5, TALL, checks.fitted_neighbors),
    "NearestNeighbors_tree": fit_and_search(FLAT, FLAT[:500]),
    "NearestNeighbors_codes": fit_and_search(TALL, TALL[:100]),
    "one_query": search(POINTS[:1], 10),
    "large_k": search(POINTS[:100], 500),
    "radius_manhattan": Job(
        lambda: fastpca.NearestNeighbors(radius=60, p=1).fit(POINTS).radius_neighbors(POINTS[:9]),
        partial(checks.within, POINTS, POINTS[:9], 60, "manhattan"),
    ),
    "radius_neighbors": Job(
        on(index, "radius_neighbors", POINTS[:1000]),
        partial(checks.within, POINTS, POINTS[:1000], 8, "euclidean"),
    ),
    "KNeighborsClassifier": vote(
        fastpca.KNeighborsClassifier, 20, "predict_proba", FLAT[:5000], np.eye(10)[LABELS]
    ),
    "KNeighborsRegressor": vote(fastpca.KNeighborsRegressor, 5, "predict", FLAT[:9000], LABELS),
    "KNeighborsTransformer": Job(
        lambda: fastpca.KNeighborsTransformer(n_neighbors=5).fit_transform(POINTS[:5000]),
        partial(checks.graph, POINTS[:5000], 6),  # each row is also its own neighbour
    ),
    "PCAClassifier": Job(lambda: classifier().predict(BYTES), partial(assert_array_equal, LABELS)),
    "PCAClassifier_one_row": Job(
        on(classifier, "predict", BYTES[7:8]), partial(assert_array_equal, LABELS[7:8])
    ),
    "PCAClassifierCV": Job(
        lambda: fastpca.PCAClassifierCV([16], cv=2).fit(BYTES[:2000], LABELS[:2000]),
        partial(checks.tuned, BYTES[:2000], LABELS[:2000]),
    ),
}
