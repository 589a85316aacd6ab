"""`missing="impute"`. test_missing.py has the refusals of the estimators that lack it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine

import fastpca
from fastpca import PCA, PCAClassifier, PCAClassifierCV
from fastpca.blocks.containers import to_host
from fastpca.estimators import states
from fastpca.solvers import expected_scatter, missing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def table(rows, columns, rank=3, noise=0.3, seed=0):
    random = np.random.default_rng(seed)
    signal = random.normal(size=(rows, rank)) @ random.normal(size=(rank, columns))
    return signal + noise * random.normal(size=(rows, columns)) + 20


def hide(X, share, seed=0):
    return np.where(np.random.default_rng([seed, 1]).random(X.shape) < share, np.nan, X)


def error(filled, X, holed):
    return np.sqrt(np.square(filled - X)[np.isnan(holed)].mean())


def imputing(*arguments, **options):
    return PCA(*arguments, missing="impute", **options)


@pytest.mark.parametrize(
    ("count", "share", "best"), [(10, 0.1, 2.92), (10, 0.5, 3.29), (30, 0.5, 3.29)]
)
def test_errors_on_optdigits(optdigits, count, share, best):
    X = optdigits[0]
    holed = hide(X, share)
    assert error(imputing(count).fit(holed).impute(holed), X, holed) < 1.02 * best


def test_error_on_wine():
    X = load_wine().data
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    tables = [hide(X, 0.2, seed) for seed in range(3)]
    errors = [error(imputing(3).fit(holed).impute(holed), X, holed) for holed in tables]
    assert np.mean(errors) < 1.02 * 0.78


@pytest.mark.parametrize("count", [None, 0, 1, 0.9, "auto", "mle"])
@pytest.mark.parametrize(
    "X",
    [table(60, 8), table(40, 8, rank=0), load_wine().data[:, -6:]],
    ids=["few", "noise", "units"],
)
def test_never_worse_than_column_means(X, count):
    holed = hide(X, 0.4)
    model = imputing(count).fit(holed)
    assert error(model.impute(holed), X, holed) <= 1.001 * error(np.nanmean(holed, 0), X, holed)
    assert_allclose(model.components_ @ model.components_.T, np.eye(model.n_components_), atol=1e-9)


def test_exactly_low_rank_data_is_recovered():
    X = table(200, 15, noise=0)
    holed = hide(X, 0.2)
    assert_allclose(imputing(3).fit(holed).impute(holed), X, atol=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_it_is_the_pca_of_the_expected_scatter(standardize, is_weighted):
    """The reference conditions each row on the fitted model's covariance matrix."""
    holed = hide(table(300, 9), 0.2)
    weights = np.arange(300) % 3 + 1 if is_weighted else np.ones(300, int)
    model = imputing(standardize=standardize, tol=1e-9).fit(holed, sample_weight=weights)
    mean, scale, loadings = model._imputer
    signal = (loadings @ loadings.T) * np.outer(scale, scale)
    filled = holed.copy()
    uncertainty = np.zeros((9, 9))
    residuals = np.zeros(9)
    for row, weight in zip(filled, weights, strict=True):
        gap = np.isnan(row)
        gain = np.linalg.solve((signal + np.diag(scale**2))[~gap][:, ~gap], signal[~gap]).T
        expected = mean + gain @ (row - mean)[~gap]
        covariance = signal - gain @ signal[~gap]
        row[gap] = expected[gap]
        uncertainty += weight * covariance * np.outer(gap, gap)
        residuals += weight * ((row - expected) ** 2 + covariance.diagonal()) * ~gap
    gap_weights = weights @ np.isnan(holed)
    uncertainty += np.diag(gap_weights * residuals / (weights.sum() - gap_weights))
    matrix = np.cov(filled.T, fweights=weights) + uncertainty / (weights.sum() - 1)
    if standardize:
        assert_allclose(model.scale_**2, matrix.diagonal(), rtol=1e-4)
        matrix /= np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    assert_allclose(model.impute(holed), filled, rtol=1e-10)
    assert_allclose(model.mean_, np.average(filled, axis=0, weights=weights))
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(matrix)[::-1], rtol=1e-3)
    assert_allclose(model.transform(holed), model.transform(filled), atol=1e-9)


@pytest.mark.parametrize("limit", ["MOST_PAIRED_COLUMNS", "_ALWAYS_FORMED"])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_shortcuts_for_many_columns_agree(monkeypatch, limit, standardize):
    holed = hide(table(120, 250), 0.3)
    holed[:10, 2:] = np.nan
    weights = np.arange(120) % 2 + 2.0
    exact = imputing(3, standardize=standardize).fit(holed, sample_weight=weights)
    monkeypatch.setattr(expected_scatter, limit, 0)
    model = imputing(3, standardize=standardize).fit(holed, sample_weight=weights)
    assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=1e-3)
    assert_allclose(model.explained_variance_ratio_, exact.explained_variance_ratio_, rtol=1e-3)
    assert_allclose(model.components_, exact.components_, atol=1e-3)


@pytest.mark.parametrize("count", [None, 0, 0.9])
def test_wide_data(count):
    X = table(20, 1100)
    holed = hide(X, 0.1)
    model = imputing(count).fit(holed)
    plain = PCA(count).fit(X)
    assert model.n_components_ == plain.n_components_
    assert_allclose(model.explained_variance_[:3], plain.explained_variance_[:3], rtol=0.02)
    assert error(model.impute(holed), X, holed) < 0.4


def test_weights_count_as_copies_and_a_weight_of_zero_hides_a_row():
    holed = hide(table(80, 3, rank=2, noise=0.02), 0.1)
    weights = np.arange(80) % 3
    copies = imputing(tol=1e-9).fit(holed.repeat(weights, axis=0))
    holed[0] = 1e300
    weighted = imputing(tol=1e-9).fit(holed, sample_weight=weights)
    assert_allclose(weighted.explained_variance_, copies.explained_variance_, rtol=1e-6)


def test_rows_with_no_values_change_nothing(shared_data):
    path = shared_data / "tables" / "penguins.csv"
    X = np.genfromtxt(path, delimiter=",", skip_header=1)[:, 2:6]
    model = imputing(standardize=True, n_components=4).fit(X)
    assert_allclose(model.explained_variance_, [2.7538, 0.7725, 0.3652, 0.1085], atol=1e-4)
    assert_allclose(model.transform(X[np.isnan(X).all(axis=1)]), 0, atol=1e-9)


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_rare_and_small_columns_keep_their_size(standardize):
    X = table(200, 7)
    X[:, 0] = 0.1
    X[:, 1] *= 1e-6
    holed = hide(X, 0.3)
    holed[:, 2] = np.nan
    holed[:3, 2] = X[:3, 2]
    model = imputing(standardize=standardize).fit(holed)
    filled = model.impute(holed)
    assert_array_equal(filled[:, 0], 0.1)
    assert np.abs(filled[:, 2] - X[:, 2]).mean() < 1.5 * X[:, 2].std()
    variances = model.get_covariance().diagonal()
    assert variances[0] < 1e-20
    assert variances[1] == pytest.approx(X[:, 1].var(), rel=0.2)


@pytest.mark.parametrize("factor", [1e-150, 1e140])
def test_extreme_units(factor):
    holed = hide(table(50, 5), 0.1)
    model = imputing(2).fit(holed)
    scaled = imputing(2).fit(holed * factor)
    assert_allclose(scaled.singular_values_ / factor, model.singular_values_, rtol=1e-4)
    assert_allclose(scaled.impute(holed * factor) / factor, model.impute(holed), rtol=1e-4)


@pytest.mark.parametrize("X", [[[1, np.nan], [np.nan, 2]], [[1], [np.nan]], [[3, 4], [3, np.nan]]])
def test_tiny_tables_get_their_means(X):
    assert_array_equal(imputing().fit(X).impute(X), np.where(np.isnan(X), np.nanmean(X, 0), X))


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_no_gaps_give_the_same_bits(dtype):
    X = table(900, 40).astype(dtype)
    plain = PCA(3).fit(X)
    model = imputing(3).fit(X)
    assert model.route_ == plain.route_
    assert_array_equal(model.components_, plain.components_)
    assert_array_equal(model.transform(X), plain.transform(X))
    assert_array_equal(model.impute(X), X)
    assert_array_equal(fastpca.denoise(X, missing="impute"), fastpca.denoise(X))


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        imputing(standardize=True, confidence=0.9),
        PCAClassifier(3, missing="impute", log=True, discriminant=True),
        PCAClassifier(4, missing="impute", center=False, standardize=True),
        PCAClassifierCV([3], [1], cv=2, missing="impute"),
    ],
    ids=repr,
)
def test_later_rows_may_have_gaps_even_after_saving(model, has_gaps, tmp_path):
    X = table(160, 10)
    y = X[:, 0] > 20
    holed = hide(X, 0.15)
    kept = holed.copy()
    model.fit((holed if has_gaps else X)[:120], y[:120])
    filled = model.impute(holed[120:])
    assert error(filled, X[120:], holed[120:]) < 0.6
    assert_array_equal(filled[~np.isnan(holed[120:])], holed[120:][~np.isnan(holed[120:])])
    assert_allclose(model.transform(holed[120:]), model.transform(filled), atol=1e-8)
    fastpca.save(model, tmp_path / "model.npz")
    for copy in fastpca.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.impute(holed[120:]), filled)
        assert_allclose(copy.transform(holed), model.transform(holed), atol=1e-12)
    if not isinstance(model, PCA):
        assert model.score(holed[120:], y[120:]) > 0.75
    assert_array_equal(holed, kept)


@pytest.mark.parametrize("estimator", [PCA, PCAClassifier, PCAClassifierCV])
def test_scikit_learn_is_told_that_gaps_are_allowed(estimator):
    pytest.importorskip("sklearn", minversion="1.6")
    from sklearn.utils import get_tags

    assert get_tags(estimator(missing="impute")).input_tags.allow_nan
    assert not get_tags(estimator()).input_tags.allow_nan


def test_every_container(hold):
    holed = hide(table(1501, 40), 0.1)
    holed[5] = np.nan
    weights = np.arange(1501) % 4
    expected = imputing(3).fit(holed, sample_weight=weights)
    held = hold(holed)
    model = imputing(3).fit(held, sample_weight=weights)
    assert_allclose(to_host(model.explained_variance_), expected.explained_variance_, rtol=1e-6)
    assert_allclose(to_host(model.impute(held)), expected.impute(holed), rtol=1e-6)
    assert_allclose(to_host(model.transform(held)), expected.transform(holed), atol=1e-5)
    holed[1400, 7] = np.inf
    for method in imputing(3).fit, model.transform, model.impute:
        with pytest.raises(
            ValueError, match=r"infinity at row 1400, column 7 \(counting from 0\).$"
        ):
            to_host(method(hold(holed)))


def test_large_data_is_filled_as_it_is_read(monkeypatch):
    holed = hide(table(900, 40), 0.1)
    expected = imputing(3).fit_transform(holed)
    monkeypatch.setattr("fastpca.sources.gaps._COPIED_CELLS", 0)
    model = imputing(3).fit(holed)
    assert_allclose(model.transform(holed), expected, atol=1e-9)
    with pytest.raises(ValueError, match="share memory"):
        model.transform(holed, out=holed[:, :3])


@pytest.mark.parametrize("kind", ["masked", "rows", "pandas", "polars", "dask", "netCDF"])
def test_masks_and_nulls_are_gaps(kind, tmp_path):
    holed = hide(table(60, 5).round(), 0.1)
    held = masked = np.ma.array(np.nan_to_num(holed, nan=-999).astype(int), mask=np.isnan(holed))
    if kind == "rows":
        held = list(masked)
    elif kind == "pandas":
        held = pytest.importorskip("pandas").DataFrame(holed).astype("Int64")
    elif kind == "polars":
        held = pytest.importorskip("polars").DataFrame(holed).fill_nan(None)
    elif kind == "dask":
        held = pytest.importorskip("dask.array").from_array(masked, chunks=(30, 3))
    elif kind == "netCDF":
        file = pytest.importorskip("netCDF4").Dataset(tmp_path / "table.nc", "w")
        file.createDimension("row", 60)
        file.createDimension("column", 5)
        held = file.createVariable("X", "i4", ("row", "column"))
        held[:] = masked
    expected = imputing(2).fit(holed)
    model = imputing(2).fit(held)
    assert_allclose(model.impute(held), expected.impute(holed), rtol=1e-6)
    assert_allclose(model.transform(held), expected.transform(holed), atol=1e-5)
    classifier = PCAClassifier(2, missing="impute").fit(held, np.arange(60) % 2)
    assert_allclose(classifier.transform(held), expected.transform(holed), atol=1e-5)
    assert masked.data.min() == -999
    with pytest.raises(ValueError, match='missing="impute"'):
        PCA(2).fit(held)


def test_results_do_not_depend_on_threads():
    holed = hide(table(4000, 60), 0.2).astype(np.float32)
    one, three = (imputing(3, n_jobs=count).fit(holed) for count in (1, 3))
    assert_array_equal(one.components_, three.components_)
    assert_array_equal(one.impute(holed), three.impute(holed))
    assert one.impute(holed).dtype == one.components_.dtype == np.float32


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, **options: PCA(**options).fit(X),
        lambda X, **options: PCAClassifier(**options).fit(X, np.arange(20) % 2),
        lambda X, **options: PCAClassifierCV([1], [1], cv=2, **options).fit(X, np.arange(20) % 2),
        fastpca.denoise,
    ],
)
def test_errors_name_the_column(fit):
    frame = pytest.importorskip("pandas").DataFrame(table(20, 3), columns=["age", "mass", "size"])
    frame.loc[4, "mass"] = np.nan
    with pytest.raises(ValueError, match=r"NaN at row 4, column 1 .*'mass'.*missing=\"impute\""):
        fit(frame)
    frame["size"] = np.nan
    with pytest.raises(ValueError, match="Column 'size' has no values"):
        fit(frame, missing="impute")
    with pytest.raises(ValueError, match=r"Column 2 \(counting from 0\) has no values"):
        fit(frame.to_numpy(), missing="impute")
    with pytest.raises(ValueError, match="missing must be one of"):
        fit(frame, missing="drop")


def test_the_default_refuses_gaps_in_later_rows():
    X = table(20, 3)
    model = imputing().fit(X).set_params(missing="error").fit(X)
    for method in model.transform, model.impute:
        with pytest.raises(ValueError, match='missing="impute"'):
            method(hide(X, 0.2))


def test_scores_may_have_no_gaps():
    with pytest.raises(ValueError, match=r"NaN at row 0, column 1 \(counting from 0\).$"):
        imputing(2).fit(table(20, 3)).inverse_transform([[0, np.nan]])


def test_sparse_dask_chunks_and_wide_dask_arrays():
    da = pytest.importorskip("dask.array")
    holed = hide(table(24, 1100), 0.1)
    expected = imputing(2).fit_transform(holed)
    dense = da.from_array(holed, chunks=(12, -1))
    for held in dense, dense.map_blocks(sparse.csr_array):
        assert_allclose(imputing(2).fit_transform(held), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "value"),
    [("mean", np.zeros(2)), ("scale", np.zeros(3)), ("loadings", np.ones((2, 1))), ("scale", None)],
)
def test_a_damaged_imputer_does_not_load(name, value):
    kind, params, state = states.export(imputing(1).fit(table(20, 3)))
    with pytest.raises(ValueError, match=f"imputer.{name}"):
        states.restore(kind, params, state | {f"imputer.{name}": value})


def test_an_unconverged_fit_warns(monkeypatch):
    monkeypatch.setattr(missing, "MOST_STEPS", 2)
    with pytest.warns(RuntimeWarning, match="did not converge in 2 steps"):
        imputing(3, tol=1e-9).fit(hide(table(50, 8), 0.4))


@pytest.mark.parametrize("count", ["auto", 3])
@pytest.mark.parametrize("has_reference", [False, True])
def test_denoising(count, has_reference):
    clean = table(300, 30, noise=0)
    noisy = table(300, 30, noise=0.5)
    reference = clean[::2] if has_reference else None
    whole = fastpca.denoise(noisy, count, reference)
    rebuilt = fastpca.denoise(hide(noisy, 0.3), count, reference, missing="impute")
    # Seven cells in ten leave about 1 / √0.7 times the error.
    assert np.linalg.norm(rebuilt - clean) < 1.35 * np.linalg.norm(whole - clean)
