"""The first and second moments of some rows, and how two sets of them combine."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_BAND_CELLS = 1 << 13


class Precision(enum.Enum):
    """The least accuracy that a product may have. Small whole numbers are exact under any."""

    COARSE = "random rounding to int16"
    SINGLE = "float32"
    DOUBLE = "float64"


def add_outer(matrix: Any, left: Any, right: Any) -> Any:
    """In place, by bands whose products stay in cache."""
    step = _BAND_CELLS // len(right) + 1
    for top in range(0, len(left), step):
        matrix[top : top + step] += left[top : top + step, None] * right
    return matrix


class Scatter(NamedTuple):
    """Weighted sums of products of the rows' deviations from their mean, in float64.

    The mean is kept in two parts, so that merging loses nothing to a large offset.
    """

    weight: float
    origin: Any
    offset: Any
    squares: Any  # the matrix's diagonal, free of random rounding
    matrix: Any = None  # None if only the diagonal was asked for
    grid: Any = None  # for each column, the widest step of any random rounding
    exact: bool = False  # whether the products were summed with no rounding at all

    @property
    def mean(self) -> Any:
        return self.origin + self.offset

    def merge(self, other: "Scatter") -> "Scatter":
        """The pairwise update of Chan, Golub and LeVeque."""
        if not self.weight or not other.weight:
            return self if self.weight else other
        weight = self.weight + other.weight
        gap = (other.origin - self.origin) + (other.offset - self.offset)
        spread = gap * np.sqrt(self.weight * (other.weight / weight))
        matrix = None
        if self.matrix is not None:
            matrix = add_outer(self.matrix + other.matrix, spread, spread)
        grids = [grid for grid in (self.grid, other.grid) if grid is not None]
        return Scatter(
            weight,
            self.origin,
            self.offset + gap * (other.weight / weight),
            self.squares + other.squares + spread * spread,
            matrix,
            np.max(grids, axis=0) if grids else None,
        )

    def about_zero(self) -> Any:
        """The matrix of uncentred products. Reuses this one's memory."""
        root = self.mean * np.sqrt(self.weight)
        return add_outer(self.matrix, root, root)


def about_a_guess(measure: Callable[[Any], Scatter], guess: Any, scale: Any) -> Scatter:
    """``measure(shift)`` about a guess at the mean, and again in the rare case that the guess was
    so far off that the sums cancel. `scale` is the columns', if they have one."""
    result = measure(guess)
    if (result.weight * result.offset**2 > 8 * result.squares).any():
        return measure(result.mean if scale is None else result.mean / scale)
    return result


def from_sums(weight: float, shift: Any, scale: Any, linear: Any, centred: Any) -> Scatter:
    """From the sums of the rows about `shift`, and their centred products or only the squares."""
    matrix = centred if centred.ndim == 2 else None
    squares = np.maximum(centred if matrix is None else matrix.diagonal(), 0)
    origin = shift if scale is None else shift * scale
    return Scatter(weight, origin, linear / (weight or 1.0), squares, matrix)
