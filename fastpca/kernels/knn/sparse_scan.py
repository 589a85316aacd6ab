"""Searching an inverted index, with no walk through the lists that cannot change the answer.

A query *walks* its lists tier by tier, and adds each posting to its point's sum. Most postings are
in the last tiers, where they weigh least. So before a costly tier it sifts the points for those
that could still reach its floor. If they are few, it is done. If not, it walks on.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba import float32, float64, int64

from fastpca.kernels.compiler.jit import call, family, helper
from fastpca.kernels.compiler.span import Float64s, Int32s, Int64s, length, local, prefetch, view
from fastpca.kernels.compiler.tasks import cancelled, claimed
from fastpca.kernels.knn.allowances import FLOAT32_UNDERFLOW
from fastpca.kernels.knn.candidates import Answers, clear_answer, sort_answer
from fastpca.kernels.knn.formula import Overlap
from fastpca.kernels.knn.postings import OVERLAPS, POSTING, TIERS, self_overlap
from fastpca.kernels.knn.sparse_candidates import (
    Query,
    Room,
    SparseSearch,
    consider,
    floor_of,
    nominate,
)
from fastpca.kernels.knn.sparse_sifting import EVERY_POINT, Rest, sifting
from fastpca.kernels.knn.top_k import NOBODY
from fastpca.runtime.machine import MACHINE

QUERIES_IN_TASK = 8
_TIERS_AND_END = TIERS + 1

# A score from m cells of the query is rounded under m + 8 times in float32. This allows for twice
# that, which leaves room for all that is rounded in float64.
_ROUNDING_PER_CELL = 2.0**-23
_FURTHER_ROUNDINGS = 16
# Beyond these, a query's scores are not trusted, and every point is measured.
_MOST_ROUNDING = 0.25
_LARGEST_HALF = 2.0**60

_POSTING_COST = MACHINE.search.posting
_SIFTING = MACHINE.search.sifting
_SIFTING_PER_TOUCHED = MACHINE.search.sifting_per_touched
_SIFTING_PER_POINT = MACHINE.search.sifting_per_point
_SEED_AGAIN = 4  # once so many times as much has been walked


class Tiers(NamedTuple):
    """What a query has from each tier on, with one more entry for the end."""

    firsts: Int64s  # its first in `Room.cells`
    postings: Int64s
    squared_tails: Float64s


@helper
def _sort_cells(
    search: SparseSearch, room: Room, number: int, is_minimum: bool, out: Tiers
) -> None:
    """Spread the query's weights by list, and sort its cells by tier."""
    queries = search.queries
    index = search.inverted
    for tier in range(_TIERS_AND_END):
        out.firsts[tier] = 0
        out.postings[tier] = 0
        out.squared_tails[tier] = 0.0
    for at in range(queries.starts[number], queries.starts[number + 1]):
        own = queries.lists[at]
        tier = index.tiers[own]
        room.query_weights[own] = queries.weights[at]
        out.firsts[tier] += 1
        out.postings[tier] += index.starts[own + 1] - index.starts[own]
        out.squared_tails[tier] += self_overlap(queries.weights[at], is_minimum)
        prefetch(index.postings, POSTING * index.starts[own])
    for tier in range(TIERS):
        out.firsts[tier + 1] += out.firsts[tier]
    for tier in range(TIERS - 1, -1, -1):
        out.postings[tier] += out.postings[tier + 1]
        out.squared_tails[tier] += out.squared_tails[tier + 1]
    for at in range(queries.starts[number], queries.starts[number + 1]):
        tier = index.tiers[queries.lists[at]]
        out.firsts[tier] -= 1
        room.cells[out.firsts[tier]] = at


@helper
def _clear(search: SparseSearch, room: Room, number: int, touched: int) -> None:
    queries = search.queries
    for at in range(queries.starts[number], queries.starts[number + 1]):
        room.query_weights[queries.lists[at]] = 0.0
    for i in range(touched):
        room.sums[room.touched[i]] = 0.0
    if search.empty >= 0:
        room.sums[search.empty] = 0.0
    if touched == EVERY_POINT:
        for position in range(search.inverted.pitch):
            room.sums[position] = 0.0


@helper
def _nominate_unrelated(search: SparseSearch, answers: Answers, room: Room, query: Query) -> None:
    """Once every list is walked, deal with the points that score about 0 or less. Those that share
    no column with the query are tied, so no more than the first k of them can be in its answer."""
    index = search.inverted
    queries = search.queries
    for at in range(queries.starts[query.number], queries.starts[query.number + 1]):
        own = queries.lists[at]
        for posting in range(index.starts[own], index.starts[own + 1]):
            position = int64(index.postings[POSTING * posting])
            if room.sums[position] > -math.inf:
                consider(search, answers, room, query, position, room.sums[position])
    wanted = search.k or NOBODY
    for position in range(length(index.members)):
        if not wanted:
            break
        if room.sums[position] > -math.inf:
            nominate(search, answers, room, query.number, int64(index.members[position]), math.inf)
            wanted -= 1


@helper
def _sifting_cost(search: SparseSearch, touched: int) -> float:
    if touched == EVERY_POINT:
        return _SIFTING + length(search.inverted.members) * _SIFTING_PER_POINT
    return _SIFTING + touched * _SIFTING_PER_TOUCHED


@helper
def _begin(search: SparseSearch, answers: Answers, room: Room, number: int) -> Query:
    """Give a query an empty answer and its lowest floor. Its margin is infinite if it has no
    bounds."""
    clear_answer(answers, number, search.k)
    for at in range(length(room.lows)):
        room.lows[at] = math.inf if search.k else -search.floors[number]
        room.low_points[at] = NOBODY
    cells = search.queries.starts[number + 1] - search.queries.starts[number]
    rounding = (cells + _FURTHER_ROUNDINGS) * _ROUNDING_PER_CELL
    half = search.queries.halves[number]
    norm = math.sqrt(2 * half)
    size = half if search.counts_norms else norm * search.longest_tails[0]
    margin = rounding * size + (1 + norm) * FLOAT32_UNDERFLOW + search.underflow
    is_trusted = rounding < _MOST_ROUNDING and half < _LARGEST_HALF
    return Query(number, rounding, margin if is_trusted else math.inf)


@family
def search_postings(kind: Overlap) -> Callable[..., int]:
    overlap = OVERLAPS[kind]
    is_minimum = kind is Overlap.MINIMUM
    seed, sift = sifting(kind)

    @helper
    def walk(search: SparseSearch, room: Room, first: int, end: int, touched: int) -> int:
        """Add up the lists of these sorted cells. Returns the new count of touched points."""
        index = search.inverted
        weights = view(index.postings, float32)
        sums = room.sums
        for i in range(first, end):
            own = search.queries.lists[room.cells[i]]
            weight = search.queries.weights[room.cells[i]]
            if touched == EVERY_POINT:
                for posting in range(index.starts[own], index.starts[own + 1]):
                    position = index.postings[POSTING * posting]
                    sums[position] += overlap(weight, weights[POSTING * posting + 1])
                continue
            for posting in range(index.starts[own], index.starts[own + 1]):
                position = index.postings[POSTING * posting]
                before = sums[position]
                sums[position] = before + overlap(weight, weights[POSTING * posting + 1])
                room.touched[touched] = position
                touched += before == 0
        return touched

    @helper
    def conclude(
        search: SparseSearch,
        answers: Answers,
        room: Room,
        query: Query,
        rest: Rest,
        touched: int,
        budget: float,
    ) -> tuple[bool, int]:
        """Try to find the remaining candidates with no more walking. Returns whether that was
        done, and the new count of touched points."""
        has_ties = not (rest.tail or search.counts_norms)
        least = FLOAT32_UNDERFLOW if has_ties else -math.inf
        best_untouched = (
            rest.tail * search.longest_tails[rest.tier] - rest.slope * search.least_half
        )
        while sift(search, answers, room, query, rest, touched, least, budget):
            is_enough = best_untouched + 2 * query.margin < floor_of(room)
            if has_ties and not is_enough:
                _nominate_unrelated(search, answers, room, query)
            if has_ties or is_enough or touched == EVERY_POINT:
                return True, touched
            touched = EVERY_POINT
        return False, touched

    @helper
    def find_candidates(search: SparseSearch, answers: Answers, room: Room, query: Query) -> None:
        index = search.inverted
        firsts = local(int64, _TIERS_AND_END)
        postings = local(int64, _TIERS_AND_END)
        tiers = Tiers(firsts, postings, local(float64, _TIERS_AND_END))
        _sort_cells(search, room, query.number, is_minimum, tiers)
        if search.empty >= 0:
            consider(search, answers, room, query, search.empty, 0.0)
        touched = 0
        seeded = 0
        for tier in range(_TIERS_AND_END):
            walked = postings[0] - postings[tier]
            coming = 0
            saving = math.inf
            rest = Rest(0, 0.0, index.tails, 1 - query.rounding)
            if postings[tier]:
                coming = postings[tier] - postings[tier + 1]
                saving = coming * _POSTING_COST
                tail = math.sqrt(tiers.squared_tails[tier]) + FLOAT32_UNDERFLOW
                rest = Rest(tier, tail, index.tails[tier * index.pitch :], rest.slope)
            can_have_floor = walked or not coming or not search.k
            if can_have_floor and saving > _sifting_cost(search, touched):
                if search.k and coming and walked > _SEED_AGAIN * seeded:
                    seed(search, answers, room, query, rest, touched)
                    seeded = walked
                is_done, touched = conclude(search, answers, room, query, rest, touched, saving)
                if is_done:
                    break
            if touched + coming > length(room.touched):
                touched = EVERY_POINT
            touched = walk(search, room, firsts[tier], firsts[tier + 1], touched)
        _clear(search, room, query.number, touched)

    def search_postings(
        queue: Int64s, search: SparseSearch, answers: Answers, room: Room, chosen: Int32s
    ) -> int:
        """Answer `QUERIES_IN_TASK` of the chosen queries for each task.

        A point goes unmeasured only if its score, with every rounding in its favour, is under the
        floor, or if it ties with k earlier ones."""
        members = search.inverted.members
        counted = 0
        for task in claimed(queue):
            end = min((task + 1) * QUERIES_IN_TASK, length(chosen))
            for i in range(task * QUERIES_IN_TASK, end):
                number = int64(chosen[i])
                query = _begin(search, answers, room, number)
                if query.margin < math.inf:
                    find_candidates(search, answers, room, query)
                else:
                    for position in range(length(members)):
                        nominate(search, answers, room, number, int64(members[position]), math.inf)
                call(search.settle, search, answers, room, number, 1)
                sort_answer(answers, number, search.k)
                counted += answers.within[number]
                if counted > search.most_within or cancelled(queue):
                    return 0
        return 0

    return search_postings
