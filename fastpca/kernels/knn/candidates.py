"""What happens to the points that a scan cannot rule out.

Each query has a *pruning radius*: a squared Euclidean distance beyond which no point can be in its
answer. Candidates wait with their bounds, since that radius shrinks past most of them before they
need measuring. Those that remain are measured exactly, and ranked by (distance, index).
"""

import math
from typing import NamedTuple

from numba import float64, int32, int64

from fastpca.kernels.compiler.jit import Kernel, call, helper
from fastpca.kernels.compiler.span import Bytes, Float64s, Int32s, Int64s, length, local, prefetch
from fastpca.kernels.compiler.transfer import load, store
from fastpca.kernels.compiler.vector import maximum, minimum, shifted_in, splat
from fastpca.kernels.knn.allowances import FLOAT64_UNDERFLOW
from fastpca.kernels.knn.exact_distance import LANES, Line
from fastpca.kernels.knn.rows import BATCH, Rows, fetch
from fastpca.kernels.knn.top_k import (
    LONGEST_ARRANGED,
    NOBODY,
    arrange,
    follows,
    replace_worst,
    sort,
)
from fastpca.runtime.machine import MACHINE

# A candidate's bounds on its squared Euclidean distance.
_LOW = 0
_HIGH = 1
BOUNDS = 2  # how many there are

_PREFETCHED_BYTES = MACHINE.l1 // 8  # of candidates' rows, for one query
# Inserting into a list of upper bounds this short costs less than a mispredicted test for the need.
_ALWAYS_INSERTED = 2 * LANES


class Goal(NamedTuple):
    """What to find: the k nearest, or with k = 0 all within a radius, and in which metric."""

    k: int
    tracked: int  # upper bounds kept for each query: k in whole vectors, or 0 if that is too many
    most_within: float  # a thread gives up once it has counted more, as they could not be held
    measure: int  # the address of the metric's member of the `measure` family
    p: float
    squared: bool  # whether a distance grows as the square of the Euclidean one
    # Each of these factors gives a pruning radius:
    to_pruning_radius: float  # from a distance in the metric, squared unless it is already
    stretch: float  # from an upper bound on the k-th squared Euclidean distance


class Answers(NamedTuple):
    """Query i's nearest go, sorted, to ``starts[i]:starts[i + 1]``."""

    starts: Int64s
    distances: Float64s
    indices: Int64s
    # How many lie within the radius, even if there is no room for them. If k is given, how many
    # places are yet to be filled before the answer is arranged; see `rank`.
    within: Int64s
    radii: Float64s  # one for each query, or none if k is given
    allowed: Bytes  # for each point, whether it may be in an answer; empty if all may


class Pending(NamedTuple):
    """One thread's state for a block of queries, which are numbered from 0."""

    origins: Int32s  # each query's row in the caller's matrix
    queries: Float64s  # their values, `pitch` to a query
    pruning_radii: Float64s
    least_highs: Float64s  # each query's `Goal.tracked` smallest upper bounds, in order
    counts: Int32s  # how many candidates wait for each query
    capacity: int  # how many can
    points: Int32s  # the candidates, `capacity` to a query
    bounds: Float64s  # `BOUNDS` for each candidate
    batch: Float64s  # room for the rows that are being measured
    faults: Int32s  # one flag: whether a measured point was not finite


@helper
def _pruning_radius_of(goal: Goal, distance: float) -> float:
    """The pruning radius that keeps every point within this distance, in the goal's metric."""
    squared = distance if goal.squared else distance * distance
    return squared * goal.to_pruning_radius + FLOAT64_UNDERFLOW


@helper
def _shrink_pruning_radius(pending: Pending, query: int, pruning_radius: float) -> None:
    pending.pruning_radii[query] = min(pending.pruning_radii[query], pruning_radius)


@helper
def shrink_to_kth_high(goal: Goal, pending: Pending, query: int, high: float) -> None:
    """k points are known to lie within this squared Euclidean distance."""
    _shrink_pruning_radius(pending, query, high * goal.stretch + FLOAT64_UNDERFLOW)


@helper
def clear_answer(answers: Answers, origin: int, k: int) -> float:
    """Give a query an empty answer. Returns the distance beyond which no point can enter it."""
    radius = math.inf if k else answers.radii[origin]
    for at in range(answers.starts[origin], answers.starts[origin + 1]):
        answers.distances[at] = radius
        answers.indices[at] = NOBODY
    answers.within[origin] = k if k <= LONGEST_ARRANGED else 0
    return radius


@helper
def prefetch_answer(answers: Answers, origin: int, k: int) -> None:
    """Queries are taken in order of place, so their answers lie far apart."""
    prefetch(answers.starts, origin)
    prefetch(answers.within, origin)
    for at in range(origin * k, origin * k + min(k, LONGEST_ARRANGED) + LANES - 1, LANES):
        prefetch(answers.distances, at)
        prefetch(answers.indices, at)


@helper
def sort_answer(answers: Answers, origin: int, k: int) -> None:
    start = answers.starts[origin]
    unfilled = answers.within[origin] if k else 0
    if unfilled:
        first = start + unfilled
        arrange(answers.distances[first:], answers.indices[first:], k - unfilled)
    sort(answers.distances[start:], answers.indices[start:], answers.starts[origin + 1] - start)


@helper
def begin(goal: Goal, answers: Answers, pending: Pending, query: int) -> None:
    """Give a query an empty answer, no candidates, and its widest pruning radius."""
    radius = clear_answer(answers, pending.origins[query], goal.k)
    for at in range(query * goal.tracked, (query + 1) * goal.tracked):
        pending.least_highs[at] = math.inf
    pending.pruning_radii[query] = _pruning_radius_of(goal, radius)
    pending.counts[query] = 0


@helper
def admit(goal: Goal, pending: Pending, query: int, point: int, low: float, high: float) -> bool:
    """Add a candidate with bounds on its squared distance. Returns whether `settle` is due.

    At least k points lie within the k-th smallest upper bound, so that gives a pruning radius.
    """
    place = query * pending.capacity + pending.counts[query]
    pending.points[place] = point
    pending.bounds[BOUNDS * place + _LOW] = low
    pending.bounds[BOUNDS * place + _HIGH] = high
    pending.counts[query] += 1
    least_highs = pending.least_highs[query * goal.tracked :]
    if goal.tracked and (goal.tracked <= _ALWAYS_INSERTED or high < least_highs[goal.k - 1]):
        # A sorted insertion with no branch: each entry becomes the middle one of itself, the entry
        # before it and `high`.
        earlier = splat(Line, -math.inf)
        for at in range(0, goal.tracked, LANES):
            entries = load(Line, least_highs, at)
            predecessors = shifted_in(earlier, entries)
            store(minimum(entries, maximum(predecessors, high)), least_highs, at)
            earlier = entries
        shrink_to_kth_high(goal, pending, query, least_highs[goal.k - 1])
    return pending.counts[query] == pending.capacity


@helper
def is_allowed(answers: Answers, point: int) -> bool:
    return not length(answers.allowed) or answers.allowed[point] != 0


@helper
def rank(
    answers: Answers, origin: int, k: int, next_copy: Int32s, point: int, distance: float
) -> None:
    """Put a point and its copies in a query's answer, as far as they belong there.

    A short list of the k nearest is first filled from its end, in any order, and arranged once it
    is full. Until then its first place holds an infinite distance."""
    start = answers.starts[origin]
    size = answers.starts[origin + 1] - start
    distances = answers.distances[start:]  # the worst so far is first
    indices = answers.indices[start:]
    while distance <= (distances[0] if k else answers.radii[origin]):
        if is_allowed(answers, point):
            if k and answers.within[origin]:
                answers.within[origin] -= 1
                place = answers.within[origin]
                distances[place] = distance
                indices[place] = point
                if not place:
                    arrange(distances, indices, size)
            elif follows(distances[0], indices[0], distance, point):
                replace_worst(distances, indices, size, distance, point)
            elif k:
                break  # later copies have higher indices, so they would lose too
            if not k:
                answers.within[origin] += 1
        point = next_copy[point] if length(next_copy) else 0
        if not point:
            break


@helper
def offer(
    goal: Goal,
    answers: Answers,
    pending: Pending,
    query: int,
    rows: Rows,
    next_copy: Int32s,
    points: Int32s,
    count: int,
) -> None:
    """Measure the points whose rows are in the batch, and keep the best with their copies."""
    measured = local(float64, BATCH)
    row = pending.queries[query * rows.pitch :]
    call(goal.measure, row, pending.batch, count, rows.pitch, rows.order, goal.p, measured)
    origin = pending.origins[query]
    for i in range(count):
        rank(answers, origin, goal.k, next_copy, int64(points[i]), measured[i])
    if goal.k:
        worst = answers.distances[answers.starts[origin]]
        _shrink_pruning_radius(pending, query, _pruning_radius_of(goal, worst))


@helper
def _drop_pruned(pending: Pending, query: int) -> int:
    """Drop the candidates that are now beyond the pruning radius. Returns how many are left."""
    points = pending.points[query * pending.capacity :]
    bounds = pending.bounds[BOUNDS * query * pending.capacity :]
    pruning_radius = pending.pruning_radii[query]
    kept = 0
    for i in range(pending.counts[query]):  # all are copied, so that there is no branch
        point = points[i]
        low = bounds[BOUNDS * i + _LOW]
        high = bounds[BOUNDS * i + _HIGH]
        points[kept] = point
        bounds[BOUNDS * kept + _LOW] = low
        bounds[BOUNDS * kept + _HIGH] = high
        kept += low <= pruning_radius
    pending.counts[query] = kept
    return kept


@helper
def prefetch_candidates(pending: Pending, query: int, rows: Rows) -> None:
    """Start to fetch the rows that settling this query will need first."""
    count = _drop_pruned(pending, query)
    for i in range(min(count, _PREFETCHED_BYTES // rows.row_bytes, BATCH)):
        fetch(rows, pending.points[query * pending.capacity + i])


@helper
def _measure_candidates(
    goal: Goal, answers: Answers, pending: Pending, query: int, rows: Rows, next_copy: Int32s
) -> None:
    """Offer a query's candidates to its answer, a batch at a time, until none is waiting.

    The first pass takes those whose upper bounds are within the pruning radius. Their exact
    distances shrink it, and so rule out most of the doubtful ones, which the second pass takes.
    """
    count = pending.counts[query]
    points = pending.points[query * pending.capacity :]
    bounds = pending.bounds[BOUNDS * query * pending.capacity :]
    first_radius = pending.pruning_radii[query]
    chosen = local(int32, BATCH)
    for takes_doubtful in range(2):
        i = 0
        while i < count:
            size = 0
            while i < count and size < rows.batch:
                is_doubtful = bounds[BOUNDS * i + _HIGH] * goal.stretch > first_radius
                may_be_within = bounds[BOUNDS * i + _LOW] <= pending.pruning_radii[query]
                chosen[size] = points[i]
                size += (is_doubtful == takes_doubtful) & may_be_within
                i += 1
            for j in range(size):
                fetch(rows, chosen[j])
            pending.faults[0] |= call(rows.gather, rows, chosen, size, pending.batch)
            offer(goal, answers, pending, query, rows, next_copy, chosen, size)
    pending.counts[query] = 0


@Kernel
def settle(
    goal: Goal,
    answers: Answers,
    pending: Pending,
    query: int,
    rows: Rows,
    next_copy: Int32s,
    last: int,
) -> int:
    """Make room among a query's candidates or, the `last` time, finish and sort its answer.

    The candidates are laid out as `Pending` says. Their bounds only choose which to measure: every
    distance in the answer comes from `exact_distance`, and has its error bound.
    """
    count = _drop_pruned(pending, query)
    if not last and 2 * count <= pending.capacity:
        return 0  # half of the room is free, so measuring can wait
    _measure_candidates(goal, answers, pending, query, rows, next_copy)
    if last:
        sort_answer(answers, pending.origins[query], goal.k)
    return 0
