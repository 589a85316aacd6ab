"""Figures for PCA and nearest neighbours.

Each function draws on `ax` and returns it. Without `ax` it makes a figure, `ax.figure`, that
pyplot does not know of, so no window opens and no global setting changes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError(
        "figures need matplotlib; install fastpca with its 'plot' or 'cli' extra"
    ) from error

BLUE, RED = "#1f6fb2", "#c0392b"
CHART_INCHES = (7.0, 4.0)
PAIRS_IN_A_ROW = 4
LEGEND_CLASSES = 20


def mean_face(mean: ArrayLike, image_shape: Sequence[int], ax: Axes | None = None) -> Axes:
    """Show the mean sample as a picture."""
    ax = _axes(ax, (2.6, 3.0))
    _picture(ax, mean, image_shape)
    ax.set_title("Mean")
    return ax


def eigenfaces(
    components: ArrayLike, image_shape: Sequence[int], count: int = 5, ax: Axes | None = None
) -> Axes:
    """Show the first `count` rows of `components` as pictures."""
    leading = np.asarray(components)[:count]
    columns = min(max(len(leading), 1), 5)
    rows = max(-(-len(leading) // columns), 1)
    ax = _axes(ax, (1.7 * columns, 2.3 * rows))
    ax.set_axis_off()
    for index, component in enumerate(leading):
        row, column = divmod(index, columns)
        panel = ax.inset_axes(
            ((column + 0.03) / columns, 1 - (row + 1) / rows, 0.94 / columns, 0.86 / rows)
        )
        _picture(panel, component, image_shape)
        panel.set_title(f"Component {index + 1}", fontsize=10)
    return ax


def singular_values(
    values: ArrayLike, significant: int | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the spectrum on a log scale, and mark the `significant` leading values."""
    spectrum = np.asarray(values, dtype=float)
    ax = _chart(ax, "Component", "Singular value")
    # Rounding errors in place of zeros would stretch the scale over a dozen empty decades.
    shown = spectrum[spectrum > 1e-7 * spectrum.max(initial=0)]
    ax.plot(np.arange(1, len(shown) + 1), shown, color=BLUE, marker="o" if len(shown) < 70 else "")
    if len(shown):
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if significant is not None:
        ax.axvspan(0.5, significant + 0.5, color=BLUE, alpha=0.08, linewidth=0)
        ax.axvline(significant + 0.5, color=RED, linestyle="--", label=f"{significant} significant")
        ax.legend(frameon=False, loc="upper right")
    return ax


def accuracy_by_rank(
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]], ax: Axes | None = None
) -> Axes:
    """Plot named curves, each a pair of ranks and accuracies between 0 and 1."""
    ax = _chart(ax, "Components", "Accuracy (%)")
    lines = [
        ax.plot(ranks, 100 * np.asarray(accuracies), marker="o", markersize=4, clip_on=False)[0]
        for ranks, accuracies in curves.values()
    ]
    ax.set_ylim(top=min(ax.get_ylim()[1], 100))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(ax, lines, list(curves), loc="lower right")
    return ax


def mistakes(
    images: ArrayLike,
    neighbours: ArrayLike,
    true_labels: ArrayLike,
    predicted_labels: ArrayLike,
    image_shape: Sequence[int],
    limit: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Show the first `limit` misclassified rows, each beside its nearest training row."""
    true, predicted = np.asarray(true_labels), np.asarray(predicted_labels)
    shown = min(len(true), limit)
    columns = min(max(shown, 2), PAIRS_IN_A_ROW)
    rows = -(-shown // columns)
    ax = _axes(ax, (2.3 * columns, 0.6 + 1.6 * rows))
    ax.set_axis_off()
    title = {0: "No mistakes", 1: "1 mistake"}.get(len(true), f"{len(true):,} mistakes")
    title += f", the first {shown} shown" if shown < len(true) else ""
    ax.set_title(title + ("\nleft: test image, right: nearest neighbour" if shown else ""), size=11)
    sides = [(np.asarray(images), true, "true", "black")]
    sides.append((np.asarray(neighbours), predicted, "predicted", RED))
    for index in range(shown):
        row, column = divmod(index, columns)
        for side, (pictures, labels, word, colour) in enumerate(sides):
            left = (column + 0.05 + 0.46 * side) / columns
            panel = ax.inset_axes((left, 1 - (row + 0.98) / rows, 0.44 / columns, 0.74 / rows))
            _picture(panel, pictures[index], image_shape)
            caption = f"{word}\n{_shortened(labels[index], 14)}"
            panel.set_title(caption, fontsize=8, color=colour, pad=3, parse_math=False)
    return ax


def scores(
    projected: ArrayLike,
    labels: ArrayLike | None = None,
    max_points: int = 20_000,
    ax: Axes | None = None,
) -> Axes:
    """Scatter the first two components by label, or a single one against the row number."""
    points = np.asarray(projected)
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"a scores plot needs rows of one component or more, not {points.shape}")
    ax = _chart(ax, "Component 1", "Component 2" if points.shape[1] > 1 else "Row")
    # A random order also keeps the last class from hiding the others.
    rows = np.random.default_rng(0).choice(len(points), min(len(points), max_points), replace=False)
    if len(rows) < len(points):
        ax.set_title(f"{len(rows):,} of {len(points):,} rows, drawn at random", fontsize=10)
    groups = np.zeros(len(rows)) if labels is None else np.asarray(labels)[rows]
    classes, codes = np.unique(groups, return_inverse=True)
    if len(classes) <= LEGEND_CLASSES:
        colours = colormaps["tab10" if len(classes) <= 10 else "tab20"](np.arange(len(classes)))
    else:
        colours = colormaps["turbo"](np.linspace(0, 1, len(classes)))
        ax.set_title(f"{len(classes):,} classes", loc="right", fontsize=10)
    y = points[rows, 1] if points.shape[1] > 1 else rows + 1
    size = np.clip(20_000 / max(len(rows), 1), 3, 24)
    ax.scatter(points[rows, 0], y, s=size, c=colours[codes], alpha=0.8, linewidths=0)
    if labels is not None and len(classes) <= LEGEND_CLASSES:
        keys = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
        columns = 1 + (len(classes) > 12)
        _legend(ax, keys, list(classes), loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
    return ax


def _axes(ax: Axes | None, inches: tuple[float, float]) -> Axes:
    return Figure(figsize=inches, layout="constrained").add_subplot() if ax is None else ax


def _chart(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    ax = _axes(ax, CHART_INCHES)
    ax.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    return ax


def _picture(ax: Axes, row: ArrayLike, image_shape: Sequence[int]) -> None:
    pixels = np.asarray(row, dtype=float).reshape(image_shape)
    pixels = pixels[..., :3] if pixels.ndim == 3 else pixels
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    ax.imshow(pixels, cmap="gray", vmin=0, vmax=1, origin="upper")
    ax.set_axis_off()


def _shortened(label: object, length: int) -> str:
    text = str(label)
    return text if len(text) <= length else f"{text[: length - 5]}…{text[-4:]}"


def _legend(ax: Axes, keys: Sequence[Line2D], names: Sequence[object], **placing: Any) -> None:
    """Names are set afterwards, as matplotlib gives "_" and "$" in them a meaning."""
    legend = ax.legend(keys, ["-"] * len(keys), frameon=False, **placing)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=_shortened(name, 60), parse_math=False)
