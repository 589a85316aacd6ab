import numpy as np
import pytest
from scipy import linalg
from sklearn.datasets import load_digits

import fastpca
from fastpca.analysis import cross_validation
from fastpca.estimators.pca_classifier_cv import grid
from tests import references
from tests.samples import gaussian

X, Y = load_digits(return_X_y=True)
X = X + np.abs(gaussian(*X.shape)) / 10  # no ties


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_yale_equals_the_reference(yale, dtype):
    train, labels, test, truth = yale(0)
    predicted = (
        fastpca.PCAClassifier(100).fit(train.astype(dtype), labels).predict(test.astype(dtype))
    )
    np.testing.assert_array_equal(predicted, references.classify(train, labels, test, 100))
    assert (predicted == truth).mean() == pytest.approx(0.66, abs=0.06)


def test_optdigits_gets_the_published_result(optdigits):
    train, labels, test, truth = optdigits
    assert (fastpca.KNeighborsClassifier(1).fit(train, labels).predict(test) == truth).sum() == 1761
    assert fastpca.PCAClassifierCV().fit(train, labels).score(test, truth) >= 0.975


def test_tuning_reaches_99_percent_on_yale(yale):
    scores = [
        fastpca.PCAClassifierCV().fit(*split[:2]).score(*split[2:])
        for split in map(yale, range(10))
    ]
    assert np.mean(scores) >= 0.99


def reference_space(
    train, labels, skip_components=0, whiten=False, discriminant=False, log=False, center=True
):
    prepare = np.log1p if log else np.asarray
    mean = prepare(train).mean(axis=0) * center
    values, vectors = references.svd(prepare(train) - mean)
    matrix = (vectors.T / (values / np.sqrt(len(train) - 1) if whiten else 1))[
        :, skip_components:20
    ]
    if discriminant:
        scores = (prepare(train) - mean) @ matrix
        means = np.array([scores[labels == label].mean(axis=0) for label in range(10)])[labels]
        fisher = linalg.eigh(
            references.covariance(means, 0), references.covariance(scores - means, 0)
        )
        matrix = matrix @ fisher[1][:, -9:]
    return lambda rows: (prepare(rows) - mean) @ matrix


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"skip_components": 3},
        {"whiten": True},
        {"log": True},
        {"center": False},
        {"discriminant": True},
        {"discriminant": True, "center": False},
        {"discriminant": True, "log": True, "skip_components": 2},
    ],
    ids=str,
)
def test_each_remedy_equals_its_definition(options, metric):
    space = reference_space(X[:1000], Y[:1000], **options)
    distances, indices = references.knn(space(X[:1000]), space(X[1000:]), 1, metric)
    model = fastpca.PCAClassifier(20, metric=metric, **options).fit(X[:1000], Y[:1000])
    np.testing.assert_allclose(model.kneighbors(X[1000:])[0], distances, rtol=1e-6)
    np.testing.assert_array_equal(model.predict(X[1000:]), Y[indices[:, 0]])


def test_validation_predicts_as_separate_fits_would():
    recipes = grid([6, 24], [1, 5], can_log=True)
    for recipe, guesses in cross_validation.predictions(
        X[:500], Y[:500], X[500:800], recipes
    ).items():
        np.testing.assert_array_equal(
            guesses,
            fastpca.PCAClassifier(**recipe._asdict()).fit(X[:500], Y[:500]).predict(X[500:800]),
        )


def test_folds_are_stratified():
    folds = cross_validation.stratified_folds(np.append(Y, 10), 5, 0)
    assert folds[-1] == -1
    assert all(np.ptp(np.bincount(folds[:-1][label == Y])) <= 1 for label in range(10))


@pytest.mark.parametrize("counts", [(30, 30), (30, 30, 1), (1, 1, 1), (2, 1), (9,)])
def test_tuning_with_few_classes_or_samples(counts):
    labels = np.arange(len(counts)).repeat(counts)
    rows = gaussian(len(labels), 12) + 30 * np.eye(12)[labels]
    model = fastpca.PCAClassifierCV().fit(rows, labels)
    assert model.score(rows + 0.1, labels) == 1
    assert fastpca.PCAClassifier(discriminant=True).fit(rows, labels).score(rows, labels) == 1


@pytest.mark.parametrize(
    "counts", [[3] * 20_000, [1] * 30_000, [40] * 2000, [50_000, 25_000] + [5] * 5000]
)
def test_the_sample_keeps_to_its_cap_and_to_the_proportions(counts):
    counts = np.array(counts)
    codes = np.arange(len(counts)).repeat(counts)
    taken = np.bincount(
        codes[cross_validation.stratified_sample(codes, 12_000, 0)], minlength=len(counts)
    )
    assert 11_990 <= taken.sum() <= 12_000
    assert (taken >= np.minimum(counts, 10))[taken > 0].all()
    for size in set(counts):
        share = counts[counts == size].sum() / len(codes)
        assert taken[counts == size].sum() / taken.sum() == pytest.approx(share, abs=0.01)


def test_tuning_with_more_classes_than_its_cap_on_rows(monkeypatch):
    monkeypatch.setattr("fastpca.estimators.pca_classifier_cv._MOST_ROWS", 300)
    labels, sizes, predictions = np.arange(2000).repeat(3), [], cross_validation.predictions
    rows = gaussian(2000, 6)[labels] + gaussian(6000, 6, 1) / 1000

    def spy(train, codes, test, *rest):
        sizes.append((len(train) + len(test), codes.max() + 1))
        return predictions(train, codes, test, *rest)

    monkeypatch.setattr(cross_validation, "predictions", spy)
    model = fastpca.PCAClassifierCV([6], cv=3).fit(rows, labels)
    assert sizes == [(300, 100)] * 3
    assert model.best_score_ == model.score(rows + 1e-4, labels) == 1


@pytest.mark.parametrize("is_own", [False, True])
def test_wide_predictions_in_several_blocks(monkeypatch, is_own):
    monkeypatch.setattr("fastpca.sources.sliced._COPIED_BYTES", 100_000)
    monkeypatch.setattr("fastpca.search.voting._GATHERED_TARGETS", 5000)
    rows, values, labels = gaussian(400, 3), gaussian(400, 90, 1), np.arange(400) % 70
    nearest = references.knn(rows, rows, 6 + is_own)[1][:, int(is_own) :]
    queries = None if is_own else rows
    np.testing.assert_allclose(
        fastpca.KNeighborsRegressor(6).fit(rows, values).predict(queries),
        values[nearest].mean(axis=1),
        atol=1e-14,
    )
    np.testing.assert_allclose(
        fastpca.KNeighborsClassifier(6).fit(rows, labels).predict_proba(queries),
        np.eye(70)[labels[nearest]].mean(axis=1),
    )


def test_tuning_a_million_rows():
    rows = gaussian(1_001_000, 6).astype("f4")
    labels = rows[:, 0] * rows[:, 1] > 0
    assert (
        fastpca.PCAClassifierCV().fit(rows[1000:], labels[1000:]).score(rows[:1000], labels[:1000])
        > 0.93
    )


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "c"],
        [0.5, -1.5, 2.25],
        [True, False, True],
        [b"x", b"y", b"z"],
        [1, "1", 2.5],
        np.array(["2020", "2021", "1999"], "datetime64[Y]"),
    ],
)
def test_labels_of_any_type(labels):
    model = fastpca.PCAClassifier().fit(np.eye(3), labels)
    assert list(model.predict(np.eye(3))) == list(labels)
    assert list(model.classes_[model.predict_proba(np.eye(3)).argmax(axis=1)]) == list(labels)


def test_one_long_label_in_a_list_pads_no_other():
    labels = ["a", "b", "x" * 1000]
    predicted = fastpca.PCAClassifier().fit(np.eye(3), labels).predict(np.eye(3))
    assert predicted.tolist() == labels
    assert predicted.nbytes < 1000


def test_a_tied_vote_goes_to_the_first_class():
    assert fastpca.KNeighborsClassifier(2).fit([[0], [3]], ["z", "a"]).predict([[0]]) == ["a"]


def test_queries_pass_in_bounded_blocks(monkeypatch):
    model, sizes = fastpca.PCAClassifier(40, 9).fit(X, Y), []
    nearest = model._searcher.held.nearest
    monkeypatch.setattr(
        model._searcher.held,
        "nearest",
        lambda block, k: sizes.append(block.nbytes) or nearest(block, k),
    )
    assert (model.predict(np.broadcast_to(X[0], (300_000, 64))) == Y[0]).all()
    assert max(sizes) <= 32 << 20


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i4", "i8", "u8"])
@pytest.mark.parametrize("values", [[0, 1], [1], [0, 5, 127], [-1, 0, 3]])
def test_whole_labels_keep_their_values_and_their_type(dtype, values):
    labels = np.resize(values, 200).astype(dtype)
    X = np.arange(200.0)[:, None]
    model = fastpca.KNeighborsClassifier(1).fit(X, labels)
    np.testing.assert_array_equal(model.classes_, np.unique(labels), strict=True)
    np.testing.assert_array_equal(model.predict(X), labels)
