"""Timing one job's contenders under the same conditions, and our peak memory."""

import math
import time
import timeit
import tracemalloc
from typing import NamedTuple

from numpy.linalg import LinAlgError
from threadpoolctl import threadpool_limits

from benchmarks.jobs import DEFAULT, OURS


class Timing(NamedTuple):
    seconds: float
    error: float


def settle():
    """Wait for the last contender's idle threads to stop spinning."""
    time.sleep(0.2)


def repetitions(once, seconds):
    """Calls in a round, and rounds, to spend about `seconds` on a call that takes `once`."""
    loops = max(1, int(1e-3 / once))
    return loops, max(3 if once < 1 else 1, min(200, int(seconds / once / loops)))


def best_time(call, seconds):
    """The fastest of several calls, and the result."""
    settle()
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start
    if first > 5:
        return first, result
    loops, rounds = repetitions(first if first > 0.1 else timeit.timeit(call, number=1), seconds)
    return min(first, min(timeit.repeat(call, number=loops, repeat=rounds)) / loops), result


def time_peer(job, name, seconds):
    """A peer gets the better of all threads and one BLAS thread, as two BLAS pools can fight."""
    try:
        taken, result = best_time(job.calls[name], seconds / 2)
    except LinAlgError:  # PROPACK gives up on some spectra
        return Timing(math.inf, math.inf)
    if taken < 1 and not name.startswith(OURS):
        with threadpool_limits(1, "blas"):
            taken = min(taken, best_time(job.calls[name], seconds / 4)[0])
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
