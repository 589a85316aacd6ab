"""The first pass over the data: its moments, in units where float64 can hold them."""

import math
from typing import Any

import numpy as np

from fastpca.data import arithmetic
from fastpca.data.affine import IDENTITY, Affine
from fastpca.data.scatter import Precision, Scatter
from fastpca.data.sources import Source
from fastpca.solvers.operator import Operator


def survey(source: Source, precision: Precision | None, roots: Any = None) -> tuple[Scatter, float]:
    """The moments of ``X * unit`` with rows scaled by `roots`, and that unit.

    It is 1 unless the squares of the squares, which the solvers form, would leave float64's range.
    """
    moments = Operator(source, IDENTITY if roots is None else Affine(row_scale=roots)).scatter(
        precision
    )
    if 1e-100 < moments.squares.max() < 1e100:
        return moments, 1.0
    largest = source.fold(arithmetic.largest_magnitude, max, IDENTITY)
    if largest == 0 or 1e-30 < largest < 1e30:
        return moments, 1.0
    unit = 2.0 ** min(1000, -math.frexp(largest)[1])
    scaled = Affine(column_scale=np.full(source.shape[1], unit), row_scale=roots)
    return Operator(source, scaled).scatter(precision), unit


def degrees_of_freedom(total: float, weights: Any) -> float:
    """Weights count repeats, unless they sum to too little for that, as shares of 1 do."""
    if weights is None or total >= 2:
        return max(total - 1, 1.0)
    return float(total - weights @ weights / total) or total
