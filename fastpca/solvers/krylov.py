"""Block Lanczos on any symmetric operator: when to check, restart, widen, stop and give up."""

import dataclasses

import numpy as np

from fastpca.blocks.array_types import Floats
from fastpca.runtime.buffers import round_up
from fastpca.solvers.fit_costs import BLOCK, all_pairs_cost, expected_basis, orthogonalizing_cost
from fastpca.solvers.fit_route import Route
from fastpca.solvers.lanczos_basis import SPARE_ROWS, WINDOW, LanczosBasis, Product, RitzPairs
from fastpca.solvers.request import EPSILON, Pairs, Wanted

# The basis is restarted at so many vectors for each wanted one and each row of a block.
_CAPACITY_FACTOR = 4
_LEAST_CAPACITY = 448
_CAPACITY_FOR_UNKNOWN_COUNT = 2048
_FIRST_CHECK = 1.05  # times the size at which the pairs are expected to have converged
_STEPS_PER_CHECK = 12  # an early check waits until the steps have cost so many times its own cost
_MOST_NOISE = 4  # tolerances: values with more noise from float32 could never pass their check
_TIE = 10  # tolerances within which values count as copies of one
_MOST_WIDENING = 4  # times the block, at one go


class TooCoarseError(ArithmeticError):
    """float32 products cannot give the wanted pairs, which float64 ones may."""


@dataclasses.dataclass
class _Schedule:
    """What an iteration has spent, and when it should next check for convergence.

    A check costs an eigendecomposition. It is made when the basis is likely to be large enough, or
    else when it is cheap beside the steps since the last one.
    """

    side: int
    block: int
    step_cost: float  # of a product with one block
    budget: float
    left: float  # of the budget
    check_at_size: float
    spent_since_check: float = 0.0
    overdraft: float = 0.0
    has_reached_expected_size: bool = False

    @property
    def can_continue(self) -> bool:
        return self.left + self.overdraft > 0

    def pay_for_step(self, basis_rows: int) -> None:
        orthogonalizing = orthogonalizing_cost(self.side, basis_rows) * self.block / BLOCK
        cost = self.step_cost + orthogonalizing
        self.left -= cost
        self.spent_since_check += cost

    def is_check_due(self, size: int, count: int) -> bool:
        if size >= self.check_at_size:
            return True
        is_cheap = _STEPS_PER_CHECK * all_pairs_cost(size) < self.spent_since_check
        return size >= count + self.block and is_cheap

    def pay_for_check(self, size: int) -> None:
        self.left -= all_pairs_cost(size)
        self.spent_since_check = 0.0

    def gives_up(self, size: int, count: int, unconverged: int, tolerance: float) -> bool:
        """Take note of a check that failed, and say whether to stop before the budget is spent."""
        # A flat spectrum's pairs converge late but together, so the first earn a second budget.
        self.overdraft = self.budget if unconverged < count <= size else 0.0
        if self.has_reached_expected_size or size < expected_basis(count, tolerance):
            return False
        self.has_reached_expected_size = True
        # With most pairs still to converge at the expected size, the spectrum is so flat that it
        # takes three times the usual steps, or more.
        return 2 * unconverged > count and self.left < self.budget * 2 / 3

    def set_next_check(self, size: int, unconverged: int) -> None:
        """After the vectors that are likely to be needed, or sooner if steps are the dearer."""
        likely_needed = min(size, 2 * unconverged + self.block)
        share = min(1, 2 * all_pairs_cost(size) / self.step_cost)
        self.check_at_size = size + likely_needed * share


def _capacity(free_dimensions: int, count: int, wanted: Wanted, block: int) -> int:
    """The size at which the basis is restarted. `count` is the first guess at the pairs needed."""
    room = free_dimensions // block * block - block
    if count < wanted.rank:
        return min(room, _CAPACITY_FOR_UNKNOWN_COUNT)
    return min(room, max(_CAPACITY_FACTOR * (count + block), _LEAST_CAPACITY))


def _unconverged_count(ritz: RitzPairs, count: int, tolerance: float, floor: float) -> int:
    """How many of the first `count` pairs have too large a residual, or are not there yet."""
    residuals = np.linalg.norm(ritz.residuals, axis=0)[:count]
    allowed = tolerance / 2 * np.maximum(ritz.values[:count], floor)
    return count - int(np.count_nonzero(residuals / allowed <= 1))


def _may_hide_copies(values: Floats, block: int, tolerance: float, floor: float) -> bool:
    """Whether a repeated value, with smaller ones after it, may have copies that were not found.

    A block finds no more copies than it has rows, and is slow to find the last of those.
    """
    copies = block - SPARE_ROWS
    # The two ends of every run of that many values.
    first = values[: max(0, len(values) - copies + 1)]
    last = values[copies - 1 :]
    is_tied = (first - last <= _TIE * tolerance * first) & (last > floor)
    is_above_the_least = first - values[-1] > WINDOW * tolerance * first
    return bool((is_tied & is_above_the_least).any())


def _require_little_noise(
    basis: LanczosBasis, values: Floats, coordinates: Floats, tolerance: float
) -> None:
    noise = basis.rounding_noise(values, coordinates)
    if (noise > _MOST_NOISE * tolerance * values).any():
        raise TooCoarseError


def krylov(
    product: Product,
    side: int,
    wanted: Wanted,
    *,
    step_cost: float,
    budget: float,
    floor: float,
    locked: Floats | None = None,
    is_float32: bool = False,
    block: int = BLOCK,
) -> Pairs | None:
    """The wanted eigenpairs orthogonal to the rows of `locked`, or None if they cost too much.

    A pair has converged when its residual is within half the tolerance of its value, or of `floor`:
    smaller values are beyond this operator. The iteration ends when all have converged and none can
    have been missed. `step_cost` is that of a product with `BLOCK` rows.

    If the product `is_float32`, the caller must check the result. `TooCoarseError` is raised as
    soon as it is clear that no result could pass.
    """
    tolerance = wanted.tolerance
    locked = np.empty((0, side)) if locked is None else locked
    count = min(wanted.rank, BLOCK) if wanted.is_by_energy else wanted.rank
    capacity = _capacity(side - len(locked), count, wanted, block)
    if capacity < count + block:
        return None
    basis = LanczosBasis.from_random_block(locked, block, capacity, wanted.seed)
    schedule = _Schedule(
        side=side,
        block=block,
        step_cost=step_cost * block / BLOCK,
        budget=budget,
        left=budget,
        check_at_size=_FIRST_CHECK * expected_basis(count, tolerance),
    )
    while schedule.can_continue:
        if not basis.advance(product):
            return None
        schedule.pay_for_step(basis.end)
        is_full = basis.size + block > capacity
        if not (is_full or schedule.is_check_due(basis.size, count)):
            continue

        ritz, coordinates = basis.ritz()
        schedule.pay_for_check(basis.size)
        count = wanted.among(ritz.values)
        values = ritz.values[:count]
        lowest = max(floor, 2 * EPSILON * values[0] / tolerance)
        unconverged = _unconverged_count(ritz, count, tolerance, lowest)
        if is_float32:
            _require_little_noise(basis, values, coordinates[:, :count], tolerance)

        if not unconverged and _may_hide_copies(values, block, tolerance, lowest):
            wider = min(_MOST_WIDENING * block, round_up(count + SPARE_ROWS + 1, BLOCK))
            del basis  # or each restart would keep its own
            return krylov(
                product,
                side,
                wanted,
                step_cost=step_cost,
                budget=schedule.left,
                floor=floor,
                locked=locked,
                is_float32=is_float32,
                block=wider,
            )
        if not unconverged and basis.misses_nothing(ritz, count, tolerance, lowest):
            return Pairs(values, basis.vectors(coordinates[:, :count]), Route.KRYLOV)
        if schedule.gives_up(basis.size, count, unconverged, tolerance):
            return None

        if is_full:
            keep = count + max(block, count // 2)
            if keep + 2 * block > capacity:
                return None
            basis.restart(ritz, coordinates, keep)
        schedule.set_next_check(basis.size, unconverged)
    return None
