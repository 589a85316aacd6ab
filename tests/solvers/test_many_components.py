"""Many components in a narrow type: the forecast, the bound for unlike columns, and the probes."""

import numpy as np
import pytest

import fastpca
from fastpca.blocks.affine import IDENTITY, Affine
from fastpca.blocks.scatter import Precision
from fastpca.solvers import pilot, probed, rounded
from fastpca.solvers.operator import Operator
from fastpca.solvers.request import Request, Wanted
from fastpca.sources.sliced import Sliced
from tests import references
from tests.samples import assert_accurate, assert_components, gaussian, with_spectrum
from tests.solvers.soak import CHOICES, force

ROWS, COLUMNS = 20_000, 64
RANKS = np.arange(1, COLUMNS + 1)


def mixed(values):
    return with_spectrum(ROWS, COLUMNS, values).astype("f4")


def unlike_columns():
    return (gaussian(3 * ROWS, COLUMNS) / RANKS**2).astype("f4")


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr("fastpca.solvers.gram.unrounded", None)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (unlike_columns, {Precision.COARSE, Precision.FINE}),
        (lambda: mixed(RANKS**-0.7), {Precision.FINE_SINGLE}),
        (lambda: mixed(RANKS**-3.0), {Precision.DOUBLE}),
    ],
)
def test_the_forecast_follows_the_spectrum(make, expected):
    assert pilot.forecast(make(), Request()).precision in expected


def test_a_bad_cell_in_the_sample_is_reported_in_its_own_place():
    X = gaussian(ROWS, COLUMNS).astype("f4")
    X[7800:8000, 5] = np.inf
    with pytest.raises(ValueError, match="row 7800"):
        fastpca.PCA().fit(X)


def test_unlike_columns_take_one_pass_in_int16(monkeypatch, no_fallback):
    force(monkeypatch, CHOICES["finely rounded"])
    X = unlike_columns()
    assert_accurate(fastpca.PCA().fit(X), X)


@pytest.mark.parametrize("precision", [Precision.COARSE, Precision.FINE])
def test_the_bound_for_unlike_columns_holds_and_is_not_idle(precision):
    X = (mixed(RANKS**-0.5) / RANKS).astype("f4")
    moments = Operator(Sliced(X), IDENTITY).scatter(precision)
    found = np.linalg.eigvalsh(moments.matrix)[::-1]
    errors = np.abs(found / np.linalg.svd(references.centered(X), compute_uv=False) ** 2 - 1)
    least = rounded.scaled_values(moments.matrix, moments.rounding, ROWS)[-1]
    bounds = rounded.one_pass_errors(found, COLUMNS, moments.rounding, ROWS, 1e-4, least)
    assert (errors < bounds).all()
    assert errors.max() > bounds.max() / 100


@pytest.mark.parametrize("last", [[], [0, 0, 0], [3e-3, 1e-3], [1e-3, 1e-5, 0]])
@pytest.mark.parametrize("n_components", [None, 40, 0.9])
def test_float32_is_accepted_beside_weak_directions(monkeypatch, no_fallback, last, n_components):
    force(monkeypatch, CHOICES["probed"])
    X = mixed(np.append(RANKS[: COLUMNS - len(last)] ** -0.6, last))
    model = fastpca.PCA(n_components).fit(X)
    assert_accurate(model, X)
    if n_components is None:
        assert np.count_nonzero(model.singular_values_) <= COLUMNS - last.count(0)


@pytest.mark.parametrize("values", [np.ones(COLUMNS), RANKS**-0.5])
@pytest.mark.parametrize(("first", "second"), [(0, 0), (63, 63), (30, 31)])
@pytest.mark.parametrize("error", [0, 1e-6, 2e-4, 1e-2])
def test_the_probes_pass_no_matrix_that_is_wrong_in_one_place(values, first, second, error):
    Z = with_spectrum(500, COLUMNS, values)
    _, singular_values, vectors = np.linalg.svd(Z, full_matrices=False)
    scaled = singular_values[:, None] * vectors
    fault = error / 2 * np.outer(scaled[first], scaled[second])
    operator = Operator(Sliced(Z), Affine())
    pairs = probed.eigenpairs(Z.T @ Z + fault + fault.T, operator, Wanted(COLUMNS, 1e-4), COLUMNS)
    if error <= 1e-6 or pairs is not None:
        assert_components(np.sqrt(pairs.values), pairs.vectors, Z, np.dtype("f4"))


@pytest.mark.parametrize("route", ["rounded", "krylov"])
def test_values_beside_a_large_mean_are_refined_within_their_span(monkeypatch, no_fallback, route):
    force(monkeypatch, CHOICES[route])
    X = gaussian(6000, 300) / np.arange(1, 301) + 20
    model = fastpca.TruncatedSVD(12).fit(X)
    assert model.route_ == "qr"
    assert_components(model.singular_values_, model.components_, X, X.dtype)


@pytest.mark.parametrize("route", ["rounded", "finely rounded", "probed"])
@pytest.mark.parametrize("n_components", [1, 10, 60, 0.999999])
def test_what_is_left_out_is_not_the_error_of_a_large_column(monkeypatch, route, n_components):
    force(monkeypatch, CHOICES[route])
    X = np.sign(gaussian(3 * ROWS, COLUMNS)) * np.linspace(0.1, 0.06, COLUMNS)
    X[:, 0] *= 3000
    X = X.astype("f4")
    _, variances, _ = references.pca(X)
    count = n_components
    if isinstance(count, float):
        count = np.searchsorted(variances.cumsum() / variances.sum(), count, "right") + 1
    model = fastpca.PCA(n_components).fit(X)
    assert model.n_components_ == count
    assert model.noise_variance_ == pytest.approx(variances[count:].mean(), rel=1e-3)
