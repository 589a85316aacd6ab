"""For each kind of job: our call, the peers' calls, and the error of an answer."""

import functools
import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
from sklearn import decomposition, model_selection, neighbors, pipeline, preprocessing
from sklearn.metrics import pairwise_distances
from sklearn.utils.extmath import randomized_svd

import fastpca
from benchmarks import peers
from tests import references

OURS, DEFAULT = "fastpca", "scikit-learn"
_MODULES = {
    "oneDAL": "sklearnex",
    "faiss": "faiss",
    "pykdtree": "pykdtree",
    "fbpca": "fbpca",
    "dask-ml": "dask_ml",
    "sp_matmul_rs": "sp_matmul_rs",
    "sparse_dot_topn": "sparse_dot_topn",
}
_CHECKED_QUERIES = 40
_MOST_SKLEARN_PAIRS = 3e8  # of sparse rows; with more, it takes several seconds


class Job(NamedTuple):
    calls: dict[str, Callable[[], Any]]
    error: Callable[[Any], float]
    tolerance: float  # on our error
    accurate_peers_only: bool = False  # count a peer only if it is as accurate as the default

    def installed(self):
        modules = {name: _MODULES.get(name.split()[-1], "numpy") for name in self.calls}
        return [name for name in self.calls if importlib.util.find_spec(modules[name])]


def _promise(X):
    return 1e-4 if X.dtype == np.float32 else 1e-8


def _relative_error(reference):
    reference = functools.cache(reference)

    def error(values):
        count = min(len(values), int((reference() > 1e-6 * reference()[0]).sum()))
        return float(np.abs(values[:count] / reference()[:count] - 1).max())

    return error


def _spectrum(X, center=True):
    """Squared singular values, in float64 through the Gram matrix; an SVD would take minutes."""
    if scipy.sparse.issparse(X):
        X = X.astype("f8")
        mean = np.asarray(X.mean(axis=0)).ravel()
        dense = (X[top : top + 4096].toarray() - mean for top in range(0, X.shape[0], 4096))
        return np.linalg.eigvalsh(sum(block.T @ block for block in dense))[::-1]
    Z = X - X.mean(axis=0, dtype="f8") if center else X.astype("f8")
    return np.linalg.eigvalsh(Z.T @ Z if len(Z) >= Z.shape[1] else Z @ Z.T)[::-1]


def search(points, queries, k, metric="euclidean", against=None, estimator=False):
    """The error is the share of a sample of queries whose neighbours are not the exact ones."""
    chosen = slice(None, None, max(1, len(queries) // _CHECKED_QUERIES))
    reference = functools.cache(lambda: references.knn(points, queries[chosen], k, metric)[1])
    others = {DEFAULT: peers.sklearn_knn, "oneDAL": peers.onedal_knn, "faiss": peers.faiss_knn}
    if 32 <= points.shape[1] < len(points):  # its rotation needs more rows than columns
        others["Panorama faiss"] = peers.panorama_knn
    if points.shape[1] <= 12:
        others |= {"cKDTree": peers.scipy_knn, "pykdtree": peers.pykdtree_knn}
    if points.shape[1] <= 4 and len(points) * len(queries) > 1e9:
        del others["faiss"]

    def ours():
        if estimator:
            return fastpca.NearestNeighbors(k, metric=metric).fit(points).kneighbors(queries)[1]
        return fastpca.knn(points, queries, k, metric)[1]

    calls = {
        name: partial(call, points, queries, k, metric)
        for name, call in others.items()
        if name in (against or others)
    }
    return Job(
        {OURS: ours, **calls},
        lambda found: float((found[chosen] != reference()).any(axis=1).mean()),
        0,
    )


def sparse_search(points, queries, k, metric="cosine"):
    """The error is the share of a sample of queries whose distances are not those of the nearest.
    The rows are too wide to make dense, which alone would show the order of near ties."""
    chosen = slice(None, None, max(1, queries.shape[0] // _CHECKED_QUERIES))

    @functools.cache
    def reference():
        every = pairwise_distances(queries[chosen].astype("f8"), points.astype("f8"), metric)
        return every, np.sort(every, axis=1)[:, :k]

    def error(found):
        every, nearest = reference()
        if scipy.sparse.issparse(found):  # it leaves out the points that share no column
            distances = np.ones_like(nearest)
            for row, (start, end) in enumerate(itertools.pairwise(found[chosen].indptr)):
                distances[row, : end - start] = np.sort(
                    every[row, found[chosen].indices[start:end]]
                )
        else:
            distances = np.take_along_axis(every, found[chosen], axis=1)
        return float((np.abs(distances**2 - nearest**2) > 1e-12).any(axis=1).mean())

    calls = {OURS: lambda: fastpca.knn(points, queries, k, metric)[1]}
    if metric == "cosine":
        for module in ("sp_matmul_rs", "sparse_dot_topn"):
            calls[module] = partial(peers.top_products, module, points, queries, k)
    if points.shape[0] * queries.shape[0] <= _MOST_SKLEARN_PAIRS:
        calls[DEFAULT] = partial(peers.sklearn_knn, points, queries, k, metric)
    return Job(calls, error, 0)


def built_search(points, queries, k):
    ours, theirs = (
        fastpca.NearestNeighbors(k).fit(points),
        neighbors.NearestNeighbors(n_neighbors=k).fit(points),
    )
    index = functools.cache(lambda: peers.faiss_index(points))
    calls = {
        OURS: lambda: ours.kneighbors(queries)[1],
        DEFAULT: lambda: theirs.kneighbors(queries)[1],
        "faiss": lambda: index().search(queries, k)[1],
    }
    return search(points, queries, k)._replace(calls=calls)


def pca(X, k):
    """The error is the worst relative one among the variances."""
    (rows, columns), is_count = X.shape, isinstance(k, int)
    others = {DEFAULT: peers.sklearn_pca}
    if columns <= min(rows, 5000):
        others["scikit-learn eigh"] = partial(peers.sklearn_pca, solver="covariance_eigh")
    if scipy.sparse.issparse(X):
        others = {DEFAULT: peers.sklearn_pca, "fbpca": peers.fbpca_pca}
    elif columns <= min(rows, 5000):
        others["oneDAL"] = peers.onedal_pca
    if is_count and not scipy.sparse.issparse(X):
        others |= {"NumPy": peers.numpy_pca} | (
            {"faiss": peers.faiss_pca} if min(X.shape) < 1000 else {}
        )
        if 5 * k < min(X.shape) and rows < 20 * columns:  # else they take ten times as long
            others |= {"fbpca": peers.fbpca_pca, "PROPACK": peers.propack_pca}
            others["scikit-learn randomized"] = partial(peers.sklearn_pca, solver="randomized")
    calls = {name: partial(call, X, k) for name, call in others.items()}
    error = _relative_error(lambda: _spectrum(X) / (rows - 1))
    return Job(
        {OURS: lambda: fastpca.PCA(k).fit(X).explained_variance_, **calls}, error, _promise(X), True
    )


def as_typed(X, estimator, k, method="fit"):
    """One call with default settings, against the same call in scikit-learn, however inexact."""

    def run(library):
        model = getattr(library, estimator)(k)
        getattr(model, method)(X)
        return model.singular_values_.astype("f8") ** 2

    def reference():
        if not scipy.sparse.issparse(X):
            return _spectrum(X, center=estimator == "PCA")
        return np.sort(scipy.sparse.linalg.svds(X, k, return_singular_vectors=False))[::-1] ** 2

    calls = {OURS: partial(run, fastpca), DEFAULT: partial(run, decomposition)}
    return Job(calls, _relative_error(reference), _promise(X))


def svd(X, k, function):
    calls = {
        OURS: lambda: function(X, k)[1],
        DEFAULT: lambda: randomized_svd(X, k, random_state=0)[1],
        "PROPACK": partial(peers.propack_svd, X, k),
        "NumPy": partial(peers.numpy_svd, X, k),
    }
    return Job(
        calls,
        _relative_error(lambda: np.sqrt(np.abs(_spectrum(X, center=False)))),
        _promise(X),
        True,
    )


def _against(calls, reference, tolerance):
    """The error is the largest difference over the largest value."""
    reference = functools.cache(reference)
    return Job(
        calls,
        lambda found: float(np.abs(found - reference()).max() / np.abs(reference()).max()),
        tolerance,
    )


def covariance(X):
    def plain():
        centered = X - X.mean(axis=0)
        return centered.T @ centered / (len(X) - 1)

    calls = {OURS: partial(fastpca.covariance, X), "np.cov": partial(np.cov, X.T), "NumPy": plain}
    return _against(calls, partial(references.covariance, X), _promise(X) / 10)


def center(X):
    calls = {OURS: lambda: fastpca.center(X)[0], "NumPy": lambda: X - X.mean(axis=0)}
    return _against(calls, lambda: X - X.mean(axis=0, dtype="f8"), _promise(X) / 100)


def _fitted(X, k):
    """Both libraries' models, with scikit-learn's set to the same components as ours."""
    ours, theirs = fastpca.PCA(k).fit(X), decomposition.PCA(k).fit(X[: 2 * k])
    theirs.components_, theirs.mean_ = ours.components_, ours.mean_
    return {OURS: ours, DEFAULT: theirs}, ours.components_.astype("f8"), ours.mean_.astype("f8")


def transform(X, k):
    models, basis, mean = _fitted(X, k)
    calls = {name: partial(model.transform, X) for name, model in models.items()}
    return _against(calls, lambda: (X - mean) @ basis.T, _promise(X) / 10)


def inverse_transform(X, k):
    models, basis, mean = _fitted(X, k)
    scores = models[OURS].transform(X)
    calls = {name: partial(model.inverse_transform, scores) for name, model in models.items()}
    return _against(calls, lambda: scores @ basis + mean, _promise(X) / 10)


def denoise(X, k):
    """The error is that of the variance which is kept, since components that nearly tie may mix."""

    def theirs():
        model = decomposition.PCA(k)
        return model.inverse_transform(model.fit_transform(X))

    reference = functools.cache(lambda: _spectrum(X)[:k].sum() / len(X))
    return Job(
        {OURS: partial(fastpca.denoise, X, k), DEFAULT: theirs},
        lambda found: abs(float(found.var(axis=0, dtype="f8").sum() / reference()) - 1),
        _promise(X),
    )


def round_trip(X, k):
    ours, theirs = fastpca.PCA(k).fit(X), decomposition.PCA(k, svd_solver="covariance_eigh").fit(X)
    calls = {
        name: lambda model=model: model.inverse_transform(model.transform(X))
        for name, model in ((OURS, ours), (DEFAULT, theirs))
    }
    basis = ours.components_.astype("f8")
    return _against(
        calls,
        lambda: (X.astype("f8") - ours.mean_) @ basis.T @ basis + ours.mean_,
        _promise(X) / 10,
    )


def weighted_pca(X, k):
    """scikit-learn takes no weights, so it gets the rows repeated. A plain fit is timed too."""
    weights = np.random.default_rng(0).integers(1, 4, len(X))
    calls = {
        OURS: lambda: fastpca.PCA(k).fit(X, sample_weight=weights).explained_variance_,
        "fastpca plain": lambda: fastpca.PCA(k).fit(X).explained_variance_,
        DEFAULT: lambda: peers.sklearn_pca(X.repeat(weights, axis=0), k),
        "NumPy": partial(peers.numpy_weighted_pca, X, k, weights),
    }
    error = _relative_error(lambda: _spectrum(X.repeat(weights, axis=0)) / (weights.sum() - 1))
    return Job(calls, error, _promise(X), True)


def standardized_pca(X, k):
    """A plain fit is timed too."""

    def reference():
        return _spectrum(X / X.std(axis=0, ddof=1, dtype="f8")) / (len(X) - 1)

    calls = {
        OURS: lambda: fastpca.PCA(k, standardize=True).fit(X).explained_variance_,
        "fastpca plain": lambda: fastpca.PCA(k).fit(X).explained_variance_,
        DEFAULT: lambda: peers.sklearn_pca(preprocessing.StandardScaler().fit_transform(X), k),
        "NumPy": partial(peers.numpy_standardized_pca, X, k),
    }
    return Job(calls, _relative_error(reference), _promise(X), True)


def incremental(X, k):
    def run(library):
        model = library.IncrementalPCA(k)
        for top in range(0, len(X), 5 * X.shape[1]):  # scikit-learn's own batch size
            model.partial_fit(X[top : top + 5 * X.shape[1]])
        return model.explained_variance_

    calls = {OURS: partial(run, fastpca), DEFAULT: partial(run, decomposition)}
    return pca(X, k)._replace(calls=calls, accurate_peers_only=False)


def dask_pca(X, k):
    import dask.array as da

    chunked = da.from_array(X, chunks=(len(X) // 10, -1), name=False).persist()

    def theirs():
        from dask_ml.decomposition import PCA

        return PCA(k).fit(chunked).explained_variance_

    calls = {OURS: lambda: fastpca.PCA(k).fit(chunked).explained_variance_, "dask-ml": theirs}
    return pca(X, k)._replace(calls=calls, accurate_peers_only=False)


def classify(train, labels, test, k):
    """The error is the share of a sample of predictions that are not the label of the nearest
    neighbour under a float64 reference, or of one that ties with it to the type's precision."""
    chosen = slice(None, None, max(1, len(test) // (228 if len(train) < 10**5 else 40)))

    @functools.cache
    def allowed():
        centered = train - (mean := train.mean(axis=0, dtype="f8"))
        is_tall = len(train) > train.shape[1]
        basis = (
            np.linalg.eigh(centered.T @ centered)[1][:, -k:]
            if is_tall
            else references.svd(centered)[1][:k].T
        )
        points = centered @ basis
        tie = 10 * _promise(train) * np.median(np.linalg.norm(points, axis=1))
        return [
            set(labels[row <= row.min() + tie])
            for row in references.distances(points, (test[chosen] - mean) @ basis)
        ]

    others = {
        DEFAULT: peers.sklearn_classify,
        "scikit-learn + faiss": peers.faiss_classify,
        "oneDAL": peers.onedal_classify,
    }
    calls = {name: partial(call, train, labels, test, k) for name, call in others.items()}
    calls = {OURS: lambda: fastpca.PCAClassifier(k).fit(train, labels).predict(test), **calls}
    return Job(
        calls,
        lambda found: float(
            np.mean([a not in b for a, b in zip(found[chosen], allowed(), strict=True)])
        ),
        0,
    )


def classify_one(train, labels, test, k):
    theirs = pipeline.make_pipeline(
        decomposition.PCA(k, random_state=0), neighbors.KNeighborsClassifier(1)
    )
    models = {OURS: fastpca.PCAClassifier(k), DEFAULT: theirs}
    calls = {
        name: partial(model.fit(train, labels).predict, test[:1]) for name, model in models.items()
    }
    return classify(train, labels, test[:1], k)._replace(calls=calls)


def tuning(train, labels, test, truth, ranks):
    """The same recipes under scikit-learn's `GridSearchCV`. The error is on held-out rows."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    transform = preprocessing.FunctionTransformer
    steps = [
        ("log", "passthrough"),
        ("pca", None),
        ("remedy", "passthrough"),
        ("knn", neighbors.KNeighborsClassifier()),
    ]
    shared = {
        "pca__n_components": ranks,
        "knn__n_neighbors": [1, 3],
        "knn__metric": ["euclidean", "cosine"],
    }
    logs = {"log": ["passthrough", transform(lambda X: np.log1p(X, dtype="f8"))]}
    remedies = ["passthrough", transform(lambda X: X[:, 3:]), LinearDiscriminantAnalysis()]
    grid = [
        {**shared, **logs, "pca": [decomposition.PCA(random_state=0)], "remedy": remedies},
        {**shared, **logs, "pca": [decomposition.PCA(whiten=True, random_state=0)]},
        {**shared, "pca": [decomposition.TruncatedSVD(random_state=0)]},
    ]
    models = {
        OURS: fastpca.PCAClassifierCV(ranks, (1, 3), cv=3, standardize=False),
        DEFAULT: model_selection.GridSearchCV(pipeline.Pipeline(steps), grid, cv=3, n_jobs=-1),
    }
    calls = {
        name: lambda model=model: model.fit(train, labels).predict(test)
        for name, model in models.items()
    }
    return Job(calls, lambda found: float((found != truth).mean()), 0.05)
