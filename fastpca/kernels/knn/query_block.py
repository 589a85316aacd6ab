"""The start and the end of the search for one block of queries."""

from fastpca.kernels.compiler.jit import call, helper
from fastpca.kernels.compiler.span import Int32s
from fastpca.kernels.knn.candidates import (
    Answers,
    Pending,
    begin,
    prefetch_answer,
    prefetch_candidates,
)
from fastpca.kernels.knn.query_coding import Search
from fastpca.kernels.knn.rows import Rows, fetch

_QUERIES_AHEAD = 3  # while a query is settled, rows are prefetched for the one this much later


@helper
def begin_block(
    search: Search,
    rows: Rows,
    answers: Answers,
    pending: Pending,
    origins: Int32s,
    size: int,
    active: Int32s,
) -> int:
    """Read the queries in these rows, reset their state, and list them all in `active`. Returns
    whether a value is not finite."""
    for query in range(size):
        active[query] = query
        pending.origins[query] = origins[query]
        fetch(rows, origins[query])
        prefetch_answer(answers, origins[query], search.goal.k)
    for query in range(size):
        begin(search.goal, answers, pending, query)
    return call(rows.gather, rows, pending.origins, size, pending.queries)


@helper
def finish_block(search: Search, answers: Answers, pending: Pending, size: int) -> int:
    """Measure the last candidates and sort the answers. Returns the sum of their `within`."""
    rows = search.points
    next_copy = search.leaves.next_copy
    counted = 0
    for query in range(size):
        coming = min(query + _QUERIES_AHEAD, size - 1)
        prefetch_candidates(pending, coming, rows)
        prefetch_answer(answers, pending.origins[coming], search.goal.k)
        call(search.settle, search.goal, answers, pending, query, rows, next_copy, 1)
        if not search.goal.k:
            counted += answers.within[pending.origins[query]]
    return counted
