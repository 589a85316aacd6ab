"""Rules that read a number of components, or how far to trust each, from a whole spectrum."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastpca.solvers.spectrum import Spectrum

_FEW_VALUES = 16


def _marchenko_pastur_median(aspect: float) -> float:
    angles = (np.arange(4096) + 0.5) * (np.pi / 4096)
    places = 1 + aspect - 2 * math.sqrt(aspect) * np.cos(angles)
    density = np.sin(angles) ** 2 / places
    mass = density.cumsum() - density / 2
    return float(np.interp(density.sum() / 2, mass, places))


def noise_level(spectrum: Spectrum) -> tuple[float, float]:
    """The noise's deviation times the root of the longer side, and the matrix's aspect ratio.

    Constant columns, and the row that centring uses up, are not counted.
    """
    sides = max(1, round(spectrum.rows) - 1), max(1, int(np.count_nonzero(spectrum.deviations)))
    values, aspect = spectrum.singular_values[: min(sides)], min(sides) / max(sides)
    level = float(np.median(values)) / math.sqrt(_marchenko_pastur_median(aspect))
    if len(values) <= _FEW_VALUES and aspect < 0.25 and values[-1] > 1e-6 * values[0]:
        # Among so few, the median may well be signal. The least value caps the noise regardless.
        level = min(level, values[-1] / (1 - math.sqrt(aspect) / 2))
    return level, aspect


def significant_count(spectrum: Spectrum) -> int:
    """The optimal hard threshold of Gavish and Donoho (2014), for an unknown noise level."""
    level, aspect = noise_level(spectrum)
    root = math.sqrt(aspect * aspect + 14 * aspect + 1)
    threshold = level * math.sqrt(2 * (aspect + 1) + 8 * aspect / (aspect + 1 + root))
    return int(np.count_nonzero(spectrum.singular_values > threshold))


def shrinkage(spectrum: Spectrum) -> NDArray[np.float64]:
    """The factor on each singular value that minimises squared error (Gavish and Donoho 2017)."""
    level, aspect = noise_level(spectrum)
    factors, values = np.zeros(len(spectrum.singular_values)), spectrum.singular_values
    signal = values > level * (1 + math.sqrt(aspect))
    ratios = (level / values[signal]) ** 2
    factors[signal] = np.sqrt(
        np.maximum((1 - (aspect + 1) * ratios) ** 2 - 4 * aspect * ratios**2, 0)
    )
    return factors


def _log(values: Any) -> Any:
    return np.log(np.maximum(values, 1e-300))  # tied eigenvalues leave the evidence finite


def most_likely_count(spectrum: Spectrum) -> int:
    """The rank with the most evidence under probabilistic PCA (Minka 2000), from 1 to d - 1."""
    values, rows, columns = spectrum.ratios, spectrum.rows, len(spectrum.mean)
    floor, best, best_evidence = 1e-15 * values[0], 1, -math.inf
    fixed = 0.0  # the terms that a rank shares with all higher ones
    for rank in range(1, min(columns - 1, int(np.count_nonzero(values > floor))) + 1):
        value, spare = values[rank - 1], columns - rank
        fixed += math.lgamma((spare + 1) / 2) - math.log(math.pi) * (spare + 1) / 2 - math.log(2)
        fixed -= rows / 2 * math.log(value)
        fixed -= (
            _log(value - values[rank:]).sum() + _log(1 / value - 1 / values[: rank - 1]).sum()
        ) / 2
        noise, freedom = max(floor, values[rank:].mean()), columns * rank - rank * (rank + 1) / 2
        evidence = fixed - spare / 2 * (
            rows * math.log(noise) + _log(1 / noise - 1 / values[:rank]).sum()
        )
        evidence += (freedom + rank) / 2 * math.log(2 * math.pi / rows)
        if evidence > best_evidence:
            best, best_evidence = rank, evidence
    return best
