"""The charts of the benchmarks' ratios: every main case, and the README's overview."""

import statistics

from matplotlib.figure import Figure

from benchmarks.cases import MAIN_GROUPS
from fastpca.io import replacing

OVERVIEW = {
    "classify": "PCAClassifier",
    "search": "Exact search",
    "graphs": "Neighbour graphs",
    "sparse search": "Search of sparse text",
    "pca": "PCA, SVD and covariance",
    "pca as typed": "PCA calls as typed",
    "missing": "PCA with missing values",
}
_TICKS = [0.2, 0.5, 1, 2, 5, 10, 20]


def _ratio_axes(names, row_inches, font_size):
    axes = Figure(figsize=(9, row_inches * len(names) + 0.7), layout="constrained").subplots()
    axes.set(xscale="log", xlim=(0.1, 40), ylim=(len(names) - 0.4, -0.8))
    axes.set_xlabel("Fastest peer's time ÷ fastpca's")
    axes.set_xticks(_TICKS, map(str, _TICKS))
    axes.set_yticks(range(len(names)), names, fontsize=font_size)
    axes.axvline(1, color="black", linewidth=0.8)
    return axes


def _save(axes, target):
    axes.legend(loc="upper left", fontsize=8)
    with replacing(target) as path:
        axes.figure.savefig(path, dpi=100)


def every_case(rows, target):
    axes = _ratio_axes([row.name for row in rows], row_inches=0.24, font_size=8)
    for group in MAIN_GROUPS:
        places = [at for at, row in enumerate(rows) if row.group == group]
        ratios = [rows[at].ratio() for at in places]
        bars = axes.barh(places, [ratio - 1 for ratio in ratios], left=1, label=group)
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2, fontsize=8)
    _save(axes, target)


def overview(ratios_by_group, target):
    groups = [ratios_by_group[group] for group in OVERVIEW]
    means = [statistics.geometric_mean(ratios) for ratios in groups]
    titles = OVERVIEW.values()
    names = [f"{title}: {mean:.1f}×" for title, mean in zip(titles, means, strict=True)]
    axes = _ratio_axes(names, row_inches=0.3, font_size=10)
    widths = [mean - 1 for mean in means]
    axes.barh(range(len(means)), widths, left=1, color="lightsteelblue", label="Geometric mean")
    dots = [(ratio, place) for place, ratios in enumerate(groups) for ratio in ratios]
    axes.scatter(*zip(*dots, strict=True), s=12, color="navy", label="One case")
    _save(axes, target)
