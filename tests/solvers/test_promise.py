import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import decomposition

import fastpca
from fastpca.blocks import arithmetic
from fastpca.blocks.scatter import Precision
from fastpca.runtime import memory
from fastpca.solvers import fit_costs, fit_plan
from fastpca.solvers.operator import Operator
from tests import references
from tests.samples import HARD_FOR_PCA, assert_accurate, decaying, gaussian, whole, with_spectrum
from tests.solvers import soak
from tests.solvers.soak import CHOICES, force


@pytest.fixture(params=CHOICES)
def plan(request, monkeypatch):
    force(monkeypatch, CHOICES[request.param])


@pytest.mark.parametrize("seed", range(250))
def test_a_slice_of_the_soak(seed):
    soak.check(soak.draw(seed))


@pytest.mark.parametrize("name", HARD_FOR_PCA)
@pytest.mark.parametrize("shape", [(1500, 420), (200, 900)], ids=["tall", "wide"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_hard_data_on_every_route(plan, name, shape, dtype):
    X = HARD_FOR_PCA[name](*shape).astype(dtype)
    with np.errstate(over="ignore", under="ignore"):
        model = fastpca.PCA(22).fit(X)
    if dtype == "f4" and name in ("huge", "minute"):  # float32 holds the singular values alone
        model.explained_variance_ = model.singular_values_.astype(float) ** 2 / (len(X) - 1)
    assert_accurate(model, X)


@pytest.mark.parametrize("name", HARD_FOR_PCA)
@pytest.mark.parametrize("shape", [(600, 60), (60, 600), (45, 45)])
def test_hard_data_in_full(name, shape):
    X = HARD_FOR_PCA[name](*shape)
    assert_accurate(fastpca.PCA().fit(X), X)


@given(st.integers(2, 400), st.integers(1, 90), st.floats(0, 3), st.integers(0, 99), st.data())
def test_each_component_has_the_most_variance_left(rows, columns, steepness, seed, data):
    X = (
        gaussian(rows, columns, seed)
        * np.arange(1, columns + 1) ** -steepness
        @ gaussian(columns, columns, seed + 1)
    )
    count = data.draw(st.integers(1, min(rows, columns)))
    model = fastpca.PCA(count).fit(X)
    covariance = references.covariance(X)
    eigenvalues = np.linalg.eigvalsh(covariance)[::-1]
    slack = 1e-12 * eigenvalues[0]
    np.testing.assert_allclose(
        model.transform(X).var(axis=0, ddof=1), eigenvalues[:count], rtol=1e-8, atol=slack
    )
    for j in range(count):
        rest = np.eye(columns) - model.components_[:j].T @ model.components_[:j]
        most = np.linalg.eigvalsh(rest @ covariance @ rest)[-1]  # over all such unit vectors
        assert most <= model.explained_variance_[j] * (1 + 1e-8) + slack


@pytest.mark.parametrize("shape", [(30_000, 500), (4000, 100), (400, 300), (100, 450)])
def test_components_agree_with_the_direct_solvers_of_scikit_learn(plan, shape):
    X = decaying(*shape)
    ours = fastpca.PCA(12).fit(X)
    theirs = decomposition.PCA(12).fit(X)
    assert np.allclose(ours.components_, theirs.components_)
    assert np.allclose(ours.noise_variance_, theirs.noise_variance_)


def test_rounding_has_no_bias_on_two_valued_data(plan):
    X = (whole(60_000, 40, 0, 2) * np.linspace(0.3, 0.7, 40)).astype("f4")
    assert_accurate(fastpca.PCA(5).fit(X), X)


@pytest.mark.parametrize(
    ("X", "count", "route"),
    [
        (lambda: gaussian(900, 30), 3, "covariance"),
        (lambda: gaussian(30, 900), 3, "gram"),
        (lambda: decaying(2000, 1100), 5, "covariance+krylov"),
        (
            lambda: sparse.random(9000, 5000, 0.002, "csr", rng=np.random.default_rng(0)),
            2,
            "krylov",
        ),
        (lambda: HARD_FOR_PCA["steep"](900, 50), None, "qr"),
        (lambda: HARD_FOR_PCA["steep"](2000, 1200), 20, "+deflation"),
    ],
)
def test_the_route_is_shown(X, count, route):
    assert fastpca.PCA(count).fit(X()).route_.endswith(route)


@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
@pytest.mark.parametrize("floor", [1e-6, 0], ids=["noise", "nothing"])
def test_a_floor_far_below_the_signal_by_a_second_gram_matrix(monkeypatch, shape, floor):
    monkeypatch.setattr(fit_costs, "deflation_cost", lambda *_: 0)
    X = gaussian(shape[0], 5) @ gaussian(5, shape[1], 1) + floor * gaussian(*shape, 2) * 20
    model = fastpca.PCA(12).fit(X)
    assert_accurate(model, X)
    assert model.route_.endswith("+deflation") or not floor


def test_float32_iteration_gives_up_early_on_too_wide_a_spectrum(monkeypatch):
    force(monkeypatch, fit_plan.Choice(True, Precision.DOUBLE, budget=1e12))
    passes = []
    product = arithmetic.normal_product
    monkeypatch.setattr(
        arithmetic, "normal_product", lambda *given: passes.append(given[3]) or product(*given)
    )
    X = (gaussian(900, 5) @ gaussian(5, 700, 1) * 100 + gaussian(900, 700, 2)).astype("f4")
    assert_accurate(fastpca.PCA(12).fit(X), X)
    assert 0 < passes.count(Precision.SINGLE) <= 8


def test_a_stalled_iteration_takes_a_direct_route(monkeypatch):
    force(monkeypatch, fit_plan.Choice(True, Precision.DOUBLE, budget=1.0))
    X = gaussian(900, 400)
    model = fastpca.PCA(10).fit(X)
    assert model.route_.startswith("covariance")
    assert_accurate(model, X)


def test_a_long_iteration_restarts(monkeypatch):
    force(monkeypatch, fit_plan.Choice(True, Precision.DOUBLE, budget=1e12))
    values = np.sqrt(np.linspace(2, 1, 3000))
    singular = fastpca.randomized_svd(sparse.diags(values).tocsr(), 5)[1]
    np.testing.assert_allclose(singular, values[:5], rtol=1e-8)


@pytest.mark.parametrize("share", [0.3, 0.9, 0.999])
def test_a_share_of_the_variance(plan, share):
    X = decaying(1500, 500)
    variances = references.pca(X)[1]
    model = fastpca.PCA(share).fit(X)
    assert model.n_components_ == np.searchsorted(variances.cumsum() / variances.sum(), share) + 1
    assert_accurate(model, X)


def test_a_looser_tolerance_takes_fewer_passes(monkeypatch):
    X = decaying(1500, 900)
    passes = []
    product = Operator.normal_product
    monkeypatch.setattr(
        Operator, "normal_product", lambda *given: passes.append(1) or product(*given)
    )
    loose = fastpca.randomized_svd(X, 30, tol=1e-2)[1]
    few = len(passes)
    np.testing.assert_allclose(loose**2, fastpca.randomized_svd(X, 30)[1] ** 2, rtol=1e-2)
    assert 0 < few < len(passes) - few


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize("shape", [(9000, 90), (3000, 400)])
def test_the_same_bits_on_any_number_of_threads(plan, dtype, shape):
    X = np.abs(decaying(*shape) * 30).astype(dtype)
    state = np.random.get_state()  # noqa: NPY002
    first, *others = (fastpca.PCA(6, n_jobs=n_jobs).fit_transform(X) for n_jobs in (1, 1, 2, 7))
    for other in others:
        np.testing.assert_array_equal(first, other)
    np.testing.assert_equal(state, np.random.get_state())  # noqa: NPY002
    assert first.flags.c_contiguous


@pytest.mark.parametrize("copies", [10, 10_000])
def test_float32_far_from_zero(copies):
    X = np.tile(np.array([[10001, 10000], [10000, 10001]], "f4"), (copies, 1))
    model = fastpca.PCA(1).fit(X)
    assert model.explained_variance_[0] == pytest.approx(copies / (2 * copies - 1), rel=1e-6)
    np.testing.assert_allclose(np.abs(model.transform(X)), 0.5**0.5, rtol=1e-6)


def test_the_mean_of_twenty_million_ones():
    assert fastpca.PCA(0).fit(np.ones((20_000_000, 1), "f4")).mean_[0] == 1


@pytest.mark.parametrize("unit", [1e-200, 1e-90, 1e90, 1e200])
def test_the_far_ends_of_float64(plan, unit):
    X = decaying(700, 130)
    values, vectors = references.svd(X)
    _, found, components = fastpca.truncated_svd(X * unit, 4)
    np.testing.assert_allclose(found / unit, values[:4], rtol=1e-8)
    np.testing.assert_allclose(components, vectors[:4], atol=1e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(500, 40), (20, 900), (9, 9)])
def test_whitening_leaves_null_directions_small(dtype, shape):
    X = (with_spectrum(*shape, [900.0, 80, 7]) + 100).astype(dtype)
    model = fastpca.PCA(whiten=True).fit(X)
    scores = model.transform(X)
    np.testing.assert_allclose(scores[:, :3].std(axis=0, ddof=1), 1, rtol=1e-3)
    assert np.abs(scores[:, 3:]).max() < 1e-4
    np.testing.assert_allclose(model.inverse_transform(scores), X, rtol=1e-5)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("shape", [(2000, 300), (200, 2000)])
@pytest.mark.parametrize("density", [0.01, 0.2])
def test_sparse_and_dense_agree_even_with_a_full_column_far_from_zero(plan, layout, shape, density):
    X = sparse.random(*shape, density, rng=np.random.default_rng(0)).toarray()
    X[:, 5] = gaussian(len(X), 1)[:, 0] + 1e9
    matrix = sparse.csr_array(X).asformat(layout)
    model = fastpca.PCA(6).fit(matrix)
    assert_accurate(model, X)
    np.testing.assert_allclose(model.transform(matrix), fastpca.PCA(6).fit_transform(X), atol=1e-5)


@pytest.mark.parametrize("shape", [(3000, 200), (200, 3000)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}])
def test_very_sparse_data_in_full(shape, options):
    matrix = sparse.random(*shape, 0.01, "csr", rng=np.random.default_rng(0))
    weights = np.arange(shape[0]) % 3
    found, expected = (
        fastpca.PCA(120, **options).fit(X, sample_weight=weights)
        for X in (matrix, matrix.toarray())
    )
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-8)


def test_what_cannot_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 8e9)
    with pytest.raises(MemoryError, match=r"needs 400\.0 GB .* 8\.0 GB\. Ask for fewer components"):
        fastpca.PCA().fit(sparse.eye(100_000, format="csr"))
