"""Everything about a decomposition that can be decided before the first pass over the data.

`plan_fit` is a pure function of the data's shape and type, the request, a sample and the machine.
It never depends on the thread count or on a timing, so that a fit can be repeated bit for bit.
Costs are in nanoseconds of one core. Tests force a route by replacing `choose`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpca.blocks.dense import uses_blas
from fastpca.blocks.scatter import Precision
from fastpca.kernels.tiles.dot import FLOAT32, FLOAT64, INT16, Kind
from fastpca.runtime.machine import is_small_block
from fastpca.runtime.memory import memory_limit
from fastpca.solvers import fit_costs
from fastpca.solvers.fit_costs import Problem
from fastpca.solvers.request import Request, default_tolerance

# From this tolerance up, one pass in int16 may do, and so may the moments that it sums in float32.
ONE_PASS_TOLERANCE = 1e-4
_TIGHTEST_TOLERANCE = 1e-12

# All of the variance is guessed to need one component for so many columns, up to a most.
_COLUMNS_PER_COMPONENT = 5
_MOST_GUESSED_COMPONENTS = 200

# The relative error of one pass in int16 is about this over the root of the number of rows.
_ONE_PASS_ERROR = 0.01
# A route that may have to fall back on another must be expected to cost under this share of it.
# Iteration has the wider margin, since a flat spectrum takes more steps than the model says.
_ROUNDING_MARGIN = 0.85
_ITERATION_MARGIN = 0.7
_FLAT_SPECTRUM_SLOWDOWN = 4  # of iteration on a Gram matrix
_REQUESTED_ITERATION_BUDGET = 3  # times its expected cost
_MOST_STEPS = 1e5

# Where a forecast from a sample is cheap beside the fit, and may save much of it.
_LEAST_FORECAST_SIDE = 64
_LEAST_FORECAST_ROWS_PER_COLUMN = 48
_LEAST_FORECAST_RANK_SHARE = 1 / 8  # fewer components are cheap to repair

# Arrays as large as the components that are alive at once.
_COMPONENT_COPIES = 6
_TRANSPOSED_COMPONENT_COPIES = 3


class Forecast(NamedTuple):
    """What `pilot` expects from a sample's spectrum."""

    rank: int
    precision: Precision  # the narrowest in which the Gram matrix will need no repair


class DataSummary(NamedTuple):
    """What is known about the data without reading it, and the result of a sample."""

    shape: tuple[int, int]
    dtype: np.dtype
    can_transpose: bool = True  # whether its columns can be read as rows
    stored: int | None = None  # the stored cells, if it is sparse
    pass_cost: float = 0.0  # of fetching a cell, beyond reading it from memory
    exact_kind: Kind | None = None  # the integer type that a sample of the values fits
    forecast: Forecast | None = None

    @property
    def is_transposed(self) -> bool:
        """Whether to decompose the transpose, whose Gram matrix is then the smaller."""
        rows, columns = self.shape
        return rows < columns and self.can_transpose

    @property
    def decomposed_shape(self) -> tuple[int, int]:
        rows, columns = self.shape
        return (columns, rows) if self.is_transposed else (rows, columns)


class Choice(NamedTuple):
    """The cost model's verdict, from which the rest of a plan follows."""

    iterate: bool  # on the data itself, with the Gram matrix as the fallback
    gram_precision: Precision
    budget: float  # what iteration may cost before the Gram matrix takes over


class Iteration(NamedTuple):
    """One attempt at Krylov iteration on the data."""

    precision: Precision
    step_cost: float
    budget: float


class MemoryNeed(NamedTuple):
    """The arguments of `require_memory`."""

    size: float  # in bytes
    purpose: str
    advice: str


class Plan(NamedTuple):
    problem: Problem
    is_transposed: bool
    # Of the covariance matrix that the first pass forms. None if it takes only means and variances.
    first_pass_precision: Precision | None
    # Tried in turn until one is precise enough. With none, or out of budget, a Gram matrix is used.
    iterations: tuple[Iteration, ...]
    gram_precision: Precision  # of a Gram matrix that is formed after the first pass
    memory: tuple[MemoryNeed, ...]


def _rounded_cost(problem: Problem, solve_cost: float) -> float:
    """Of a Gram matrix in int16 and its solution. Infinite where rounding does not apply."""
    is_full = 2 * problem.rank > problem.side
    if is_full or problem.exact is not None or problem.stored is not None:
        return math.inf
    if uses_blas():  # whose float64 is quicker than the int16 tile
        return math.inf
    # Rounding errors average out over many rows. If they will not, a pass must repair them.
    repair_odds = min(1, _ONE_PASS_ERROR / (problem.tolerance * math.sqrt(problem.rows)))
    if problem.forecast is not None:  # `_forecast_cost` prices the route with no repair
        repair_odds = 1
    repaired_vectors = problem.rank + fit_costs.BLOCK // 2
    repair_cost = solve_cost + fit_costs.step_cost(problem, Precision.DOUBLE, repaired_vectors)
    return fit_costs.gram_cost(problem, INT16) + solve_cost + repair_cost * repair_odds


def _forecast_cost(problem: Problem, solve_cost: float) -> float:
    """Of a Gram matrix in the precision that was forecast, with its solution and any check."""
    if problem.forecast is None or problem.forecast is Precision.DOUBLE:
        return math.inf
    if problem.forecast.is_rounded:
        return fit_costs.gram_cost(problem, INT16) + solve_cost
    checking = fit_costs.step_cost(problem, Precision.DOUBLE)
    return fit_costs.gram_cost(problem, FLOAT32) + fit_costs.all_pairs_cost(problem.side) + checking


def choose(problem: Problem) -> Choice:
    """The cheapest of iteration, a Gram matrix in a narrow type, and one with no such rounding."""
    solve_cost = fit_costs.eigenpairs_cost(problem.side, problem.rank, problem.tolerance)
    precision = Precision.DOUBLE
    cost = fit_costs.gram_cost(problem, problem.exact or FLOAT64) + solve_cost
    rounded_cost = _rounded_cost(problem, solve_cost)
    if rounded_cost < _ROUNDING_MARGIN * cost:
        precision = Precision.COARSE
        cost = rounded_cost
    forecast_cost = _forecast_cost(problem, solve_cost)
    if problem.forecast is not None and forecast_cost < cost:
        precision = problem.forecast
        cost = forecast_cost
    if fit_costs.direct_bytes(problem.side, full=False) > memory_limit():
        return Choice(iterate=True, gram_precision=precision, budget=math.inf)
    iterate = fit_costs.iteration_cost(problem) < _ITERATION_MARGIN * cost
    # A spectrum that slows the iteration on the data would slow it on the Gram matrix too.
    direct_cost = fit_costs.direct_cost(problem.side, problem.rank)
    slowdown = min(direct_cost, _FLAT_SPECTRUM_SLOWDOWN * solve_cost) - solve_cost
    return Choice(iterate, precision, cost + slowdown)


def uses_sample(data: DataSummary, request: Request) -> bool:
    """Whether the plan depends on `exact_kind`, so that a sample is worth reading."""
    rows, side = data.decomposed_shape
    scales_rows = request.weights is not None or (data.is_transposed and request.standardize)
    if scales_rows or is_small_block(rows, side):
        return False  # the products are in floating point whatever the values are
    # A narrower matrix has only one route, and a sample of its transpose would be all of the data.
    return side > fit_costs.BLOCK


def uses_forecast(data: DataSummary, request: Request) -> bool:
    """Whether the plan would gain from a `Forecast`."""
    rows, columns = data.shape
    is_tall = columns >= _LEAST_FORECAST_SIDE and rows >= _LEAST_FORECAST_ROWS_PER_COLUMN * columns
    wants_few = (
        isinstance(request.rank, int) and request.rank < _LEAST_FORECAST_RANK_SHARE * columns
    )
    is_loose = (request.tolerance or ONE_PASS_TOLERANCE) >= ONE_PASS_TOLERANCE
    may_round = data.dtype == np.float32 and data.exact_kind is None and is_loose
    # Beside BLAS's float64, a forecast on the kernels costs about as much as float32 could save.
    return is_tall and may_round and not wants_few and not uses_blas()


def _expected_rank(request: Request, rows: int, side: int) -> int:
    most = min(rows, side)
    if isinstance(request.rank, int):
        return min(most, request.rank)
    if isinstance(request.rank, float):
        for_all_variance = min(side / _COLUMNS_PER_COMPONENT, _MOST_GUESSED_COMPONENTS)
        return min(most, math.ceil(for_all_variance * request.rank))
    return most


def _problem(data: DataSummary, request: Request) -> Problem:
    rows, side = data.decomposed_shape
    tolerance = request.tolerance or default_tolerance(data.dtype)
    return Problem(
        rows=rows,
        side=side,
        rank=data.forecast.rank if data.forecast else _expected_rank(request, rows, side),
        tolerance=max(tolerance, _TIGHTEST_TOLERANCE),
        itemsize=data.dtype.itemsize,
        exact=data.exact_kind if uses_sample(data, request) else None,
        stored=data.stored,
        pass_cost=data.pass_cost,
        forecast=data.forecast.precision if data.forecast else None,
    )


def _first_pass_precision(
    data: DataSummary, request: Request, problem: Problem, choice: Choice
) -> Precision | None:
    if choice.iterate or data.is_transposed or request.rank == 0:
        return None
    # On the way to a narrow type, one that fits float32 has its mean and variances summed in that.
    is_narrow = choice.gram_precision is not Precision.DOUBLE
    sums_in_float32 = is_narrow and np.can_cast(data.dtype, np.float32)
    if sums_in_float32 and problem.tolerance < ONE_PASS_TOLERANCE:
        return None
    return choice.gram_precision


def _iterations(problem: Problem, choice: Choice) -> tuple[Iteration, ...]:
    if not choice.iterate:
        return ()
    precisions = [Precision.DOUBLE]
    if fit_costs.step_precision(problem) is Precision.SINGLE:
        precisions = [Precision.SINGLE, Precision.DOUBLE]
    iterations = []
    for precision in precisions:
        step_cost = fit_costs.step_cost(problem, precision)
        budget = min(choice.budget, _MOST_STEPS * step_cost)
        iterations.append(Iteration(precision, step_cost, budget))
    return tuple(iterations)


def matrix_memory(side: int, *, full: bool) -> MemoryNeed:
    """What a Gram matrix needs, with all of its eigenvectors if `full`."""
    advice = "Ask for fewer components, as a count." if full else "Use fewer features or rows."
    size = fit_costs.direct_bytes(side, full)
    return MemoryNeed(size, f"Decomposing {side:,} dimensions", advice)


def _memory(
    data: DataSummary, request: Request, problem: Problem, choice: Choice
) -> tuple[MemoryNeed, ...]:
    needs = []
    is_full = 2 * problem.rank > problem.side
    if is_full or not choice.iterate:
        needs.append(matrix_memory(problem.side, full=is_full))
    count = request.rank if isinstance(request.rank, int) else problem.rank
    copies = _TRANSPOSED_COMPONENT_COPIES if data.is_transposed else _COMPONENT_COPIES
    size = 8.0 * data.shape[1] * count * copies
    needs.append(MemoryNeed(size, "Finding that many components", "Ask for fewer."))
    return tuple(needs)


def plan_fit(data: DataSummary, request: Request) -> Plan:
    """The plan that `decompose` runs."""
    problem = _problem(data, request)
    choice = choose(problem)
    if request.iterate:
        budget = _REQUESTED_ITERATION_BUDGET * fit_costs.iteration_cost(problem)
        choice = choice._replace(iterate=True, budget=max(choice.budget, budget))
    return Plan(
        problem=problem,
        is_transposed=data.is_transposed,
        first_pass_precision=_first_pass_precision(data, request, problem, choice),
        iterations=_iterations(problem, choice),
        gram_precision=choice.gram_precision,
        memory=_memory(data, request, problem, choice),
    )
