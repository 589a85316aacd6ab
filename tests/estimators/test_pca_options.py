import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import fastpca
from tests import references
from tests.samples import changed, decaying, gaussian, whole


@given(
    st.integers(8, 900),
    st.integers(4, 400),
    st.booleans(),
    st.sampled_from([np.asarray, sparse.csr_array, sparse.csc_array]),
)
def test_whole_weights_equal_repeated_rows(rows, columns, standardize, container):
    X, weights = decaying(rows, columns) * (gaussian(rows, columns, 9) > 0), np.arange(rows) % 4
    weighted = fastpca.PCA(3, standardize=standardize).fit(container(X), sample_weight=weights)
    repeated = X.repeat(weights, axis=0)
    scale = (
        repeated.std(axis=0, ddof=1) * (np.ptp(repeated, axis=0) > 0)
        if standardize
        else np.ones(columns)
    )
    _, variances, components = references.pca(repeated / np.where(scale > 0, scale, 1))
    np.testing.assert_allclose(weighted.explained_variance_, variances[:3], rtol=1e-8)
    np.testing.assert_allclose(np.abs(weighted.components_), np.abs(components[:3]), atol=1e-6)


def test_weights_that_sum_to_one():
    X, weights = gaussian(50, 3), np.arange(50) / 1225
    expected = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    np.testing.assert_allclose(
        fastpca.PCA().fit(X, sample_weight=weights).explained_variance_, expected
    )


@pytest.mark.parametrize("rows", [12, 3000])
def test_standardizing_with_constant_columns(rows):
    X = changed(decaying(rows, 30) * np.logspace(-8, 8, 30), np.s_[:, 4], 0.1)
    model = fastpca.PCA(standardize=True).fit(X)
    expected = np.linalg.eigvalsh(np.corrcoef(np.delete(X, 4, axis=1).T))[::-1]
    np.testing.assert_allclose(model.explained_variance_[:10], expected[:10])
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, rtol=1e-9)
    correlations = np.corrcoef(X[:, 0], model.transform(X)[:, :3].T)[0, 1:]
    np.testing.assert_allclose(model.loadings_[0, :3], correlations)


@pytest.mark.parametrize("shape", [(400, 100), (100, 400), (200, 200)])
def test_auto_finds_a_planted_rank(shape):
    noise = gaussian(*shape)
    assert (
        fastpca.PCA("auto")
        .fit(noise + gaussian(shape[0], 7, 1) @ gaussian(7, shape[1], 2) / 2)
        .n_components_
        == 7
    )
    assert fastpca.PCA("auto").fit(noise).n_components_ == 0


def test_auto_on_the_yale_faces(yale):
    assert fastpca.PCA("auto").fit(yale(0)[0]).n_components_ == pytest.approx(560, abs=10)


@pytest.mark.parametrize("whiten", [False, True])
def test_reconstruct_at_every_rank(whiten):
    X = decaying(900, 30)
    (mean, _, components), model = references.pca(X), fastpca.PCA(4, whiten=whiten).fit(X)
    for rank in range(5):
        np.testing.assert_allclose(
            model.reconstruct(X, rank), (X - mean) @ components[:rank].T @ components[:rank] + mean
        )
    np.testing.assert_allclose(model.reconstruct(X), model.inverse_transform(model.transform(X)))


def test_no_components_is_the_mean_alone():
    X = whole(900, 30)
    model = fastpca.PCA(0).fit(X)
    assert model.transform(X).shape == (900, 0)
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(X)), np.tile(X.mean(axis=0), (900, 1))
    )


@pytest.mark.parametrize(("columns", "count"), [(6, 5), (20, 3), (150, 10)])
def test_control_limits_flag_one_new_row_in_a_hundred(columns, count):
    train, new = (
        gaussian(rows, columns, rows) / np.arange(1, columns + 1) for rows in (5000, 40_000)
    )
    model = fastpca.PCA(count, confidence=0.99).fit(train)
    mean, variances, components = references.pca(train)
    scores = (new - mean) @ components.T
    np.testing.assert_allclose(
        model.hotelling_t2(new), (scores**2 / variances)[:, :count].sum(axis=1), rtol=1e-6
    )
    np.testing.assert_allclose(
        model.squared_residuals(new), (scores[:, count:] ** 2).sum(axis=1), rtol=1e-6, atol=1e-12
    )
    assert 0.006 < (model.hotelling_t2(new) > model.t2_limit_).mean() < 0.014
    assert 0.006 < (model.squared_residuals(new) > model.residual_limit_).mean() < 0.014


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"standardize": True}])
def test_the_score_is_a_gaussian_log_density(options):
    X = decaying(300, 6) * np.arange(1, 7)
    model = fastpca.PCA(2, **options).fit(X)
    np.testing.assert_allclose(
        model.score_samples(X),
        stats.multivariate_normal(model.mean_, model.get_covariance()).logpdf(X),
    )
    np.testing.assert_allclose(
        model.get_covariance() @ model.get_precision(), np.eye(6), atol=1e-12
    )


@pytest.mark.parametrize(
    "X", [gaussian(50, 2) @ gaussian(2, 6, 1), np.vstack([np.eye(6), -np.eye(6)]), np.ones((9, 6))]
)
@pytest.mark.parametrize("rank", ["mle", "auto", 2, 4, None])
def test_deficient_rank_and_ties_give_finite_answers(X, rank):
    model = fastpca.PCA(rank, confidence=0.99).fit(X)
    assert np.isfinite(
        [
            model.score(X),
            *model.get_precision().ravel(),
            *model.hotelling_t2(X),
            model.residual_limit_,
        ]
    ).all()
