import numpy as np
import pytest
import scipy.io

from fastpca.io import read_dataset, read_digits


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("faces/YaleB_32x32.mat", (2414, 1024), 38),
        ("faces/CroppedYale", (188, 192 * 168), 3),
        ("iris/dataIV.csv", (150, 4), 0),
        ("iris/expected-numbers.csv", (5, 10), 0),
        ("digits/mnist_test.npz", (10000, 784), 10),
        ("tables/letter-recognition.data", (20000, 16), 26),
        ("tables/coffee_classification.csv", (70, 601), 7),
        ("tables/smtp.mat", (95156, 3), 2),
        ("sparse/matrix.mtx.gz", (507, 1107), 0),
    ],
)
def test_loads_with_no_options(shared_data, name, shape, classes):
    data = read_dataset(shared_data / name, labelled=classes > 0)
    assert data.features.shape == shape
    assert (0 if data.labels is None else len(set(data.labels))) == classes


def test_yale_rows_go_subject_by_subject(shared_data):
    path = shared_data / "faces/Yale_data.mat"
    data, images = read_dataset(path, labelled=True), scipy.io.loadmat(path)["Images"]
    picture = data.features[2 * 64 + 5].reshape(data.image_shape)
    np.testing.assert_array_equal(picture, images[:, :, 5, 2], strict=True)
    np.testing.assert_array_equal(data.labels, np.repeat(np.arange(1, 39), 64))


def test_optdigits_test_file_is_the_shipped_digits(shared_data):
    data = read_dataset(shared_data / "digits/optdigits.tes", labelled=True, label="last")
    np.testing.assert_array_equal(data.features, read_digits().features)
    np.testing.assert_array_equal(data.labels, read_digits().labels)
