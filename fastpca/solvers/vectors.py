"""What a `Spectrum` leaves out because it takes another pass: left vectors and their spread."""

from typing import Any

import numpy as np

from fastpca.data import arithmetic, pool
from fastpca.data.affine import IDENTITY, Affine
from fastpca.data.containers import beside, is_dask, is_foreign, to_host
from fastpca.data.scatter import Precision, Scatter
from fastpca.data.sources import Source
from fastpca.solvers.operator import Operator
from fastpca.solvers.orthonormal import completed, orthonormalise
from fastpca.solvers.spectrum import Spectrum


def left_vectors(source: Source, spectrum: Spectrum, dtype: Any) -> Any:
    """``X @ V / s``, made orthonormal again: dividing by a small s magnifies V's error."""
    values, count = spectrum.singular_values, len(spectrum.singular_values)
    scaled = spectrum.components[values > 0] / values[values > 0, None]
    rough = Operator(source, IDENTITY).project(scaled)
    with pool.serial_blas:
        if (is_dask(rough) or is_foreign(rough)) and len(scaled) == count:
            columns = Operator(source.holding(rough), IDENTITY)
            factor = np.linalg.cholesky(columns.scatter(Precision.DOUBLE).about_zero())
            return columns.project(np.linalg.inv(factor), dtype)
        rows = to_host(rough).T
        left = completed(orthonormalise(rows)[0] if len(rows) else rows, count).T
    return beside(np.ascontiguousarray(left, dtype), rough)


def score_deviations(source: Source, spectrum: Spectrum) -> Any:
    """For uncentred components, each score's root sum of squares about its mean.

    That is the singular value less the mean's part, unless the mean's part is most of it. Then
    the difference would cancel, and the scores are measured instead.
    """
    values = spectrum.singular_values
    units = np.where(values > 0, values, 1.0)
    mean_shares = spectrum.rows * (spectrum.components @ spectrum.mean / units) ** 2
    shares = 1 - mean_shares
    if (cancels := (mean_shares > 0.5) & (values > 0)).any():
        basis = (spectrum.components[cancels] / units[cancels, None]).T
        shares[cancels] = source.fold(
            arithmetic.score_moments, Scatter.merge, Affine(spectrum.mean), basis
        ).squares
    return values * np.sqrt(np.maximum(shares, 0))
