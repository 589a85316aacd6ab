"""Write a table of numbers as a one-page PDF."""

import os
from collections.abc import Sequence

import numpy as np

from fastpca.io.atomic import replacing
from fastpca.io.optional import require

CHARACTER_INCHES = 0.085  # of the monospaced font at 10 points
ROW_INCHES = 0.3
MARGIN_INCHES = 0.5


def write_pdf_table(
    path: str | os.PathLike[str],
    header: Sequence[str],
    values: np.ndarray,
    row_names: Sequence[str] | None = None,
) -> None:
    """Write `values` to six significant digits, on a page sized to fit them."""
    if np.ndim(values) != 2 or np.shape(values)[1] != len(header):
        raise ValueError(f"{path}: {len(header)} columns do not fit the shape {np.shape(values)}")
    rows = [list(header), *([f"{value:.6g}" for value in row] for row in values)]
    if row_names is not None:
        rows = [[name, *row] for name, row in zip(["", *row_names], rows, strict=True)]
    widths = [max(map(len, column)) + 3 for column in zip(*rows, strict=True)]
    right_edges = MARGIN_INCHES + CHARACTER_INCHES * np.cumsum(widths)
    width = right_edges[-1] + MARGIN_INCHES
    height = ROW_INCHES * len(rows) + 2 * MARGIN_INCHES
    figure = require("matplotlib.figure").Figure(figsize=(width, height))
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    page.set_axis_off()
    font = {"family": "monospace", "size": 10, "ha": "right", "va": "center", "parse_math": False}
    for index, row in enumerate(rows):
        y = MARGIN_INCHES + ROW_INCHES * (index + 0.5)
        for x, cell in zip(right_edges, row, strict=True):
            page.text(x, y, cell, weight="normal" if index else "bold", **font)
    rules = MARGIN_INCHES + ROW_INCHES * np.array([0, 1, len(rows)])
    page.hlines(rules, MARGIN_INCHES, right_edges[-1], color="black", linewidth=0.7)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="pdf")
