import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

from fastpca import plot

ROWS = np.random.default_rng(0).random((40, 6))
NOT_MATHS = r"_$\bad{$"


def drawn(ax):
    ax.figure.draw_without_rendering()
    return ax


def legend_texts(ax):
    return [text.get_text() for text in drawn(ax).get_legend().get_texts()]


def test_mean_face_is_upright_on_the_given_axes():
    ax, settings = Figure().add_subplot(), mpl.rcParams.copy()
    assert plot.mean_face(np.arange(6), (2, 3), ax=ax) is ax
    np.testing.assert_allclose(ax.images[0].get_array(), np.arange(6).reshape(2, 3) / 5)
    assert dict.__eq__(settings, mpl.rcParams)


@pytest.mark.parametrize(("available", "shown"), [(40, 5), (2, 2), (0, 0)])
def test_eigenfaces_shows_up_to_five(available, shown):
    assert len(drawn(plot.eigenfaces(ROWS[:available], (1, 2, 3))).child_axes) == shown


def test_singular_values_marks_the_count_and_omits_zeros():
    ax = plot.singular_values([9, 4, 1, 1e-15], significant=2)
    assert ax.lines[0].get_ydata().tolist() == [9, 4, 1]
    assert legend_texts(ax) == ["2 significant"]


def test_accuracy_is_in_percent():
    ax = plot.accuracy_by_rank({NOT_MATHS: ([1, 2], [0.5, 1.0])})
    assert ax.lines[0].get_ydata().tolist() == [50, 100]
    assert legend_texts(ax) == [NOT_MATHS]


@pytest.mark.parametrize(("count", "panels", "title"), [(0, 0, "No"), (40, 24, "first 12")])
def test_mistakes(count, panels, title):
    labels = [NOT_MATHS] * count
    ax = drawn(plot.mistakes(ROWS[:count], ROWS[:count], labels, labels, (2, 3)))
    assert len(ax.child_axes) == panels
    assert title in ax.get_title()


def test_scores_of_one_component():
    assert legend_texts(plot.scores(ROWS[:, :1], [NOT_MATHS, "b"] * 20)) == [NOT_MATHS, "b"]


def test_scores_samples_a_million_rows():
    ax = plot.scores(np.zeros((10**6, 2)), np.arange(10**6) % 100)
    assert len(ax.collections[0].get_offsets()) == 20_000
    assert ax.get_title(loc="right") == "100 classes"
