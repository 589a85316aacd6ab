"""Each estimator's fitted state as named host arrays and plain values, and back again.

The names are the saved format's. Indexes are rebuilt, since their layout depends on the CPU.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastpca.data.containers import is_sparse, to_host
from fastpca.data.scatter import Scatter
from fastpca.estimators.incremental_pca import IncrementalPCA
from fastpca.estimators.inputs import as_input
from fastpca.estimators.neighbors import KNeighborsTransformer, NearestNeighbors, Neighbors
from fastpca.estimators.pca import PCA
from fastpca.estimators.pca_classifier import PCAClassifier, Recipe, RecipeClassifier
from fastpca.estimators.pca_classifier_cv import PCAClassifierCV
from fastpca.estimators.supervised import KNeighborsClassifier, KNeighborsRegressor, Voting
from fastpca.estimators.targets import Labels
from fastpca.estimators.truncated_svd import TruncatedSVD
from fastpca.search.metrics import parse_metric
from fastpca.search.searcher import Searcher
from fastpca.solvers.embedding import Embedding
from fastpca.solvers.incremental import Accumulator
from fastpca.solvers.spectrum import Spectrum

_DECOMPOSITIONS = PCA, TruncatedSVD, PCAClassifier, PCAClassifierCV
_SEARCHES = NearestNeighbors, KNeighborsTransformer, KNeighborsClassifier, KNeighborsRegressor
_CLASSES = {kind.__name__: kind for kind in (*_DECOMPOSITIONS, *_SEARCHES, IncrementalPCA)}
# Attributes that are stored as they stand, by their names in the format.
_ATTRIBUTES = {
    "n_features": "n_features_in_",
    "n_samples": "n_samples_",
    "n_samples_seen": "n_samples_seen_",
    "batch_size": "batch_size_",
    "t2_limit": "t2_limit_",
    "residual_limit": "residual_limit_",
    "best_params": "best_params_",
    "best_score": "best_score_",
    "cv_results": "cv_results_",
    "targets": "_targets",
    "output": "_sklearn_output_config",
}
State = Mapping[str, Any]


def _flat(prefix: str, record: Any, *left_out: str) -> dict[str, Any]:
    return {
        f"{prefix}.{name}": value
        for name, value in record._asdict().items()
        if name not in left_out
    }


def _fields(state: State, prefix: str) -> dict[str, Any]:
    return {
        key.removeprefix(f"{prefix}."): value
        for key, value in state.items()
        if key.startswith(f"{prefix}.")
    }


def _export_points(searcher: Searcher) -> dict[str, Any]:
    points, state = searcher.points.array, _flat("metric", searcher.metric)
    if not is_sparse(points):
        return {**state, "points": to_host(points)}
    points = points.tocsr()
    return state | {
        f"sparse.{name}": getattr(points, name) for name in ("data", "indices", "indptr", "shape")
    }


def _restore_points(state: State) -> Any:
    if "points" in state:
        return state["points"]
    from scipy import sparse

    parts = _fields(state, "sparse")
    points = sparse.csr_array((parts["data"], parts["indices"], parts["indptr"]), parts["shape"])
    points.check_format()
    return points


def export(model: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The class's name, its parameters and its state."""
    if type(model) not in _CLASSES.values():
        raise TypeError(f"Only fastpca's own estimators can be saved, not {type(model).__name__}.")
    model._check_fitted()
    params = model.get_params()
    if isinstance(params.get("random_state"), np.random.RandomState | np.random.Generator):
        params["random_state"] = None  # it has no bearing on a fitted model
    state = {key: vars(model)[name] for key, name in _ATTRIBUTES.items() if name in vars(model)}
    state["feature_names"] = vars(model).get("feature_names_in_")
    if isinstance(model, _DECOMPOSITIONS):
        state |= _flat("spectrum", model._spectrum)
    if isinstance(model, PCA | TruncatedSVD | IncrementalPCA):
        state["dtype"] = model._dtype.name
    if isinstance(model, TruncatedSVD):
        state["score_deviations"] = model._score_deviations
    if isinstance(model, IncrementalPCA):
        merged = model._state.merged()
        state |= _flat("batches", merged, "moments", "waiting", "waiting_bytes") | _flat(
            "moments", merged.moments
        )
    if isinstance(model, RecipeClassifier):
        state |= _flat("recipe", model._recipe) | _flat("embedding", model._embedding, "dtype")
        state["dtype"] = model._embedding.dtype.name
    if isinstance(model, RecipeClassifier | Neighbors):
        state |= _export_points(model._searcher)
    if isinstance(model, Voting):
        state["codes"] = model._labels.codes
        state |= {f"classes.{output}": each for output, each in enumerate(model._labels.classes)}
    return type(model).__name__, params, state


def _restore_labels(state: State, points: int) -> Labels:
    codes = state["codes"].astype(np.int64)
    classes = [state[f"classes.{output}"] for output in range(codes.shape[1])]
    classes = [np.fromiter(each, object) if isinstance(each, list) else each for each in classes]
    if (
        len(codes) != points
        or codes.min() < 0
        or (codes.max(axis=0) >= list(map(len, classes))).any()
    ):
        raise ValueError("the labels do not match the points")
    return Labels(classes, codes)


def restore(name: str, params: State, state: State) -> Any:
    model = _CLASSES[name](**params)
    dtype = np.dtype(state.get("dtype", "float64"))
    spectrum: Any = (
        Spectrum(**_fields(state, "spectrum")) if isinstance(model, _DECOMPOSITIONS) else None
    )
    if isinstance(model, PCA):
        model._adopt(spectrum, dtype)
    elif isinstance(model, TruncatedSVD):
        model._adopt(spectrum, state["score_deviations"], dtype)
    elif isinstance(model, IncrementalPCA):
        moments = Scatter(**_fields(state, "moments"))
        model._state, model._dtype = (
            Accumulator(**_fields(state, "batches"), moments=moments),
            dtype,
        )
    else:
        points, metric = as_input(_restore_points(state)), parse_metric(**_fields(state, "metric"))
        if isinstance(model, RecipeClassifier):
            embedding = Embedding(**_fields(state, "embedding"), dtype=dtype)
            if embedding.matrix.shape[1] != points.source.shape[1]:
                raise ValueError("the components do not match the points")
            model._adopt(
                Recipe(**_fields(state, "recipe")),
                spectrum,
                embedding,
                Searcher(points.source, metric),
            )
        else:
            model._build(points, metric)
        if isinstance(model, Voting):
            model._adopt_labels(_restore_labels(state, points.source.shape[0]))
    vars(model).update(
        {name: state[key] for key, name in _ATTRIBUTES.items() if key in state}, _device="cpu"
    )
    if isinstance(model, PCAClassifierCV):
        model.cv_results_["mean_test_score"] = np.array(model.cv_results_["mean_test_score"])
    if state["feature_names"] is not None:
        model.feature_names_in_ = np.array(state["feature_names"], object)
    return model
