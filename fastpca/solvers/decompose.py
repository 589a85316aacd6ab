"""From a source and a request to a `Spectrum`, by the cheapest route that keeps the promise."""

import math
from typing import Any

import numpy as np

from fastpca.data import arithmetic, pool
from fastpca.data.affine import IDENTITY, Affine
from fastpca.data.containers import is_sparse, to_host
from fastpca.data.memory import require_memory
from fastpca.data.scatter import Precision, Scatter
from fastpca.data.sources import Source
from fastpca.solvers import gram, routes, symmetric, tail
from fastpca.solvers.krylov import krylov
from fastpca.solvers.moments import degrees_of_freedom, survey
from fastpca.solvers.operator import Operator
from fastpca.solvers.orthonormal import completed, orthonormalise
from fastpca.solvers.request import Pairs, Request, Wanted
from fastpca.solvers.spectrum import Spectrum, with_signs

_TIGHTEST = 1e-12


def default_tolerance(dtype: np.dtype) -> float:
    return 1e-4 if dtype.char == "f" else 1e-8


def decompose(source: Source, request: Request) -> Spectrum:
    if source.shape[0] * source.shape[1] <= arithmetic.TINY_CELLS // 8:
        return _Decomposition(source, request).spectrum()  # too small for BLAS to use threads
    with pool.serial_blas:
        return _Decomposition(source, request).spectrum()


class _Decomposition:
    """One run, which works on the shorter side: on Z, or on its transpose if Z is wide."""

    def __init__(self, source: Source, request: Request) -> None:
        self.source, self.request = source, request
        rows, columns = source.shape
        self.roots = None if request.weights is None else np.sqrt(request.weights)
        self.turned = source.transposed() if rows < columns else None
        self.tolerance = max(request.tolerance or default_tolerance(source.dtype), _TIGHTEST)
        self.problem = self._describe()
        self.plan = routes.choose(self.problem)
        self.iterate = self.plan.iterate or request.iterate
        if not self.iterate or 2 * self.problem.rank > self.problem.side:
            symmetric.require_room(
                self.problem.side, full=2 * self.problem.rank > self.problem.side
            )
        size = 8.0 * columns * self.problem.rank * (3 if self.turned else 6)
        require_memory(size, "Finding that many components", "Ask for fewer.")
        with_matrix = not (self.iterate or self.turned or request.rank == 0)
        self._survey(self.plan.precision if with_matrix else None)

    def _describe(self) -> routes.Problem:
        source, rank = self.source, self.request.rank
        rows, side = (self.turned or source).shape
        count = rank if isinstance(rank, int) else min(source.shape)
        if isinstance(rank, float):
            count = min(count, math.ceil(min(side / 5, 200) * rank))
        is_plain = self.roots is None and not (self.turned and self.request.standardize)
        has_choices = rows * side > arithmetic.TINY_CELLS and side > routes.BLOCK
        exact = source.exact_kind() if is_plain and has_choices else None
        stored = source.array.nnz if is_sparse(source.array) else None
        size = source.dtype.itemsize
        return routes.Problem(
            rows, side, count, self.tolerance, size, exact, stored, source.pass_cost
        )

    def _survey(self, precision: Precision | None) -> None:
        """Take the moments, and from them settle what Z is."""
        request = self.request
        self.moments, self.unit = moments, unit = survey(self.source, precision, self.roots)
        self.freedom = degrees_of_freedom(moments.weight, request.weights)
        self.mean, self.gain, squares = moments.mean / unit, None, moments.squares
        if not request.centre:
            squares = squares + moments.weight * moments.mean**2
        scale = None if unit == 1 else np.full(len(squares), unit)
        if request.standardize:
            varies = moments.squares > 0
            self.gain = np.sqrt(
                self.freedom / np.where(varies, moments.squares, self.freedom * unit * unit)
            )
            scale, squares = self.gain * unit, squares * self.gain**2
        self.trace, self.live = float(squares.sum()), int(np.count_nonzero(squares))
        affine = Affine(self.mean if request.centre else None, scale, None, self.roots)
        self.operator = Operator(self.source, affine)
        if self.turned:
            self.operator = Operator(self.turned, affine.transposed())

    def _covariance_matrix(self, precision: Precision) -> tuple[Any, Any, float]:
        if self.moments.matrix is None:
            self._survey(precision)
        moments, self.moments = self.moments, self.moments._replace(matrix=None)
        matrix, grid = moments.matrix if self.request.centre else moments.about_zero(), moments.grid
        if self.gain is not None:
            matrix *= self.gain
            matrix *= self.gain[:, None]
            grid = None if grid is None else grid * self.gain
        return matrix, grid, gram.noise(self.trace, moments.exact)

    def _row_matrix(self, precision: Precision) -> tuple[Any, Any, float]:
        """Whole numbers stay whole, and exact, if they are centred only after multiplying."""
        offset = (
            self.moments.weight * float(self.mean @ self.mean) if self.problem.exact else math.inf
        )
        if not self.request.centre or self.unit != 1 or offset > 100 * self.trace:
            moments: Scatter = self.operator.scatter(precision)
            return moments.about_zero(), moments.grid, gram.noise(self.trace)
        moments = Operator(self.operator.source, IDENTITY).scatter(precision)
        matrix = moments.about_zero()
        matrix -= matrix.mean(axis=0)
        matrix -= matrix.mean(axis=1, keepdims=True)
        return matrix, moments.grid, gram.noise(self.trace + offset)

    def _from_gram_matrix(self, wanted: Wanted, precision: Precision) -> Pairs:
        symmetric.require_room(self.problem.side, full=False)
        form = self._row_matrix if self.turned else self._covariance_matrix
        matrix, grid, noise = form(precision)
        if grid is None:
            pairs: Pairs | None = gram.unrounded(matrix, wanted, noise, self.source.array)
        else:
            pairs = gram.certified(matrix, grid, self.operator, wanted, noise / self.tolerance)
        if pairs is None:
            del matrix
            return self._from_gram_matrix(wanted, Precision.DOUBLE)
        varying = len(matrix) if self.turned else self.live
        self.is_complete = grid is None and len(pairs.values) >= varying
        route = ("gram" if self.turned else "covariance") + pairs.route
        return Pairs(pairs.values, pairs.vectors, route, noise)

    def _from_data(self, wanted: Wanted, precision: Precision) -> Pairs | None:
        step, noise = routes.step_cost(self.problem, precision), gram.noise(self.trace)
        budget = self.plan.cost
        if self.request.iterate:
            budget = max(
                budget,
                3 * routes.krylov_cost(self.problem.side, wanted.rank, self.tolerance, step),
            )
        single = precision is Precision.SINGLE
        if single and not 1e-20 < self.trace < 1e30:
            return self._from_data(wanted, Precision.DOUBLE)
        pairs = krylov(
            lambda vectors: self.operator.normal_product(vectors, precision),
            self.problem.side,
            wanted,
            step_cost=step,
            budget=min(budget, 1e5 * step),
            floor=noise / self.tolerance,
            rounds=single,
        )
        if pairs is not None and (4 * pairs.noise > self.tolerance * np.abs(pairs.values)).any():
            return self._from_data(wanted, Precision.DOUBLE)
        return None if pairs is None else pairs._replace(noise=noise)

    def _eigenpairs(self, wanted: Wanted) -> Pairs:
        pairs, self.is_complete = None, False
        if not wanted.rank:
            return Pairs(np.empty(0), np.empty((0, self.problem.side)), "moments")
        if self.iterate:
            pairs = self._from_data(wanted, routes.step_precision(self.problem))
        if pairs is None:
            pairs = self._from_gram_matrix(wanted, self.plan.precision)
        values = pairs.values[: wanted.among(pairs.values)]
        if values[-1] * self.tolerance >= pairs.noise:
            return pairs
        known = tail.resolved_count(values, pairs.noise, self.tolerance)
        step = routes.step_cost(self.problem, Precision.DOUBLE)
        return tail.resolve(self.operator, pairs, known, wanted, step, self.is_complete)

    def spectrum(self) -> Spectrum:
        request, rank, (rows, columns) = self.request, self.request.rank, self.source.shape
        count = rank if isinstance(rank, int) else min(rows, columns)
        if request.weights is not None:
            rows = int(np.count_nonzero(request.weights))
            count = (
                rank
                if isinstance(rank, int)
                else min(max(rows, round(self.moments.weight)), columns)
            )
        # A share that is met only to rounding is not exceeded.
        energy = rank * self.trace * (1 + 1e-13) if isinstance(rank, float) else math.inf
        # Beyond this many, the values are exactly zero.
        wanted = Wanted(
            min(count, rows - request.centre, self.live), self.tolerance, energy, request.seed
        )
        pairs = self._eigenpairs(wanted)
        values = pairs.values[: wanted.among(pairs.values)]
        if isinstance(rank, float):
            count = max(1, len(values))
        unit = 1.0 if request.standardize else self.unit
        singular = np.zeros(count)
        nonzero = int(np.count_nonzero(values > pairs.noise))
        singular[:nonzero] = np.sqrt(values[:nonzero]) / unit
        spectrum = Spectrum(
            singular,
            None,
            math.sqrt(self.trace) / unit,
            self.mean,
            np.sqrt(self.moments.squares) / self.unit,
            None if self.gain is None else 1 / (self.gain * self.unit),
            self.moments.weight,
            self.freedom,
            pairs.route,
        )
        if callable(rank):
            count = rank(spectrum)
        vectors = pairs.vectors[: min(count, nonzero)]
        if self.turned:
            vectors = self._other_side(vectors / np.sqrt(values[: len(vectors), None]))
        return Spectrum(singular[:count], with_signs(completed(vectors, count)), *spectrum[2:])

    def _other_side(self, vectors: Any) -> Any:
        if not len(vectors):
            return np.empty((0, self.source.shape[1]))
        return orthonormalise(to_host(self.operator.project(vectors)).T)[0]
