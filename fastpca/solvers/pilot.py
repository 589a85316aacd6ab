"""A forecast, from a sample of the rows, of the narrowest type that can give many components.

Repairing many components costs more than a float64 Gram matrix, so a narrow one pays only if it is
accepted as it stands. That depends on the spectrum. A wrong forecast loses only time.
"""

import math

import numpy as np

from fastpca.blocks import arithmetic
from fastpca.blocks.affine import IDENTITY
from fastpca.blocks.array_types import Floats, HostArray
from fastpca.blocks.finite import NonFiniteError
from fastpca.blocks.scatter import Precision, Rounding
from fastpca.runtime.machine import MACHINE
from fastpca.solvers import probed, rounded, symmetric
from fastpca.solvers.fit_plan import Forecast
from fastpca.solvers.request import EPSILON, Request, Wanted, default_tolerance

_ROWS_PER_COLUMN = 4  # in the sample
# The widest grid step in all the rows, over that in the sample's short blocks.
_STEP_GROWTH = {Precision.COARSE: 2.3, Precision.FINE: 1.15}
_LIKE_STEPS = 2  # columns whose steps are within this factor of the median count as alike
_PROBED_SHARE = 0.7  # of the tolerance, up to which a forecast of the float32 check is trusted


def _sample_rows(side: int) -> int:
    """Never so few as to make a small job, which is not rounded and so shows no grid steps."""
    return max(_ROWS_PER_COLUMN * side, MACHINE.small_job_cells // side + 1)


def _unbiased(values: Floats, side: int) -> Floats:
    """Estimate the descending eigenvalues of all the rows from the sample's.

    A sample finds the least too low by about the root of its columns over its rows. On decaying
    spectra, the shortfall of the others goes as the cube of their rank.
    """
    if not len(values):
        return values
    most_shortfall = math.sqrt(side / _sample_rows(side))
    shortfalls = most_shortfall * np.linspace(0, 1, len(values)) ** 3
    scaled = np.maximum(values, EPSILON * values[0]) / (1 - shortfalls)
    return np.sort(scaled)[::-1]


def _suits_float32(scaled_values: Floats, rows: int, tolerance: float) -> bool:
    """Columns on their own grids have like spreads, so these stand for the correlations' values."""
    relative = scaled_values / scaled_values.mean()
    correlation = np.square(relative).mean() / len(relative)
    expected = probed.expected_errors(1 / relative[::-1], correlation, rows)
    return bool(expected.min() <= _PROBED_SHARE * tolerance)


def _sample_moments(data: HostArray, request: Request) -> tuple[Floats, Rounding] | None:
    """The rounded Gram matrix of evenly spaced rows, scaled up to stand for them all."""
    rows, side = data.shape
    sample = data[:: max(1, rows // _sample_rows(side))]
    try:
        moments = arithmetic.scatter(sample, IDENTITY, Precision.FINE)
    except NonFiniteError:  # which the first pass will report, with its place
        return None
    if moments.rounding is None or not moments.squares.any():
        return None
    growth = rows / len(sample)
    rounding = moments.rounding._replace(float32_squares=moments.rounding.float32_squares * growth)
    matrix = moments.matrix * growth
    if not request.standardize:
        return matrix, rounding
    gain = 1 / np.sqrt(np.where(moments.squares > 0, moments.squares, np.inf))
    return matrix * gain * gain[:, None], rounding.scaled(gain)


def forecast(data: HostArray, request: Request) -> Forecast | None:
    """For tall float32 data. None if the sample tells nothing."""
    sampled = _sample_moments(data, request)
    if sampled is None:
        return None
    matrix, rounding = sampled
    rows, side = data.shape
    tolerance = request.tolerance or default_tolerance(data.dtype)
    values = _unbiased(symmetric.eigenvalues(matrix), side)
    count = int(np.count_nonzero(rounding.steps))
    if isinstance(request.rank, int):
        count = min(count, request.rank)
    elif isinstance(request.rank, float):
        count = Wanted(count, tolerance, request.rank * values.sum()).among(values)

    def narrowest_rounding(least_scaled: float) -> Precision | None:
        for precision, growth in _STEP_GROWTH.items():
            wider = rounding._replace(steps=rounding.steps * growth)
            if rounded.is_one_pass_enough(
                values, count, wider, rows, tolerance, least_scaled / growth**2
            ):
                return precision
        return None

    if precision := narrowest_rounding(0.0):
        return Forecast(count, precision)
    steps = rounding.steps[rounding.steps > 0]
    if steps.max() < _LIKE_STEPS * np.median(steps) < _LIKE_STEPS**2 * steps.min():
        scaled_values = values[: len(steps)] / np.mean(steps**2)  # which saves a decomposition
    else:
        scaled_values = _unbiased(rounded.scaled_values(matrix, rounding, rows), side)
    if not len(scaled_values) or not 0 < scaled_values[0] < math.inf:
        return None
    if precision := narrowest_rounding(scaled_values[-1]):
        return Forecast(count, precision)
    suits_float32 = _suits_float32(scaled_values, rows, tolerance)
    return Forecast(count, Precision.FINE_SINGLE if suits_float32 else Precision.DOUBLE)
