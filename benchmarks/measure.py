"""Timing one job's contenders under the same conditions, and our peak memory."""

import time
import timeit
import tracemalloc
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks.jobs import DEFAULT, OURS

_SECONDS = 1.5  # spent on each contender, if a call is shorter
_SETTLE = 0.3  # for the last contender's idle threads to stop spinning


class Timing(NamedTuple):
    seconds: float
    error: float


def best_time(call, seconds=_SECONDS):
    """The fastest of several calls after a warm-up, with that call's result."""
    time.sleep(min(_SETTLE, seconds))
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start
    if first > 10:
        return first, result
    loops = max(1, int(1e-3 / first))
    times = timeit.repeat(call, number=loops, repeat=max(2, min(200, int(seconds / first / loops))))
    return min(times) / loops, result


def time_peer(job, name, seconds=_SECONDS):
    """A peer gets the better of all threads and one BLAS thread, as two BLAS pools can fight."""
    taken, result = best_time(job.calls[name], seconds)
    if taken < 1 and not name.startswith(OURS):
        with threadpool_limits(1, "blas"):
            taken = min(taken, best_time(job.calls[name], seconds / 3)[0])
    return Timing(taken, job.error(result))


def fastest_peer(job, timings):
    """Among those that count: all, or those about as accurate as scikit-learn's default."""
    allowed = max(job.tolerance, 2 * timings[DEFAULT].error) if job.accurate_peers_only else None
    rivals = [
        name
        for name, timing in timings.items()
        if not name.startswith(OURS) and (allowed is None or timing.error <= allowed)
    ]
    return min(rivals, key=lambda name: timings[name].seconds, default=None)


def peak_bytes(call):
    """The most that a call holds at once, its result included. Kernels allocate through NumPy."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
