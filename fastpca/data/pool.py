"""The one thread pool, and the hold on BLAS's threads while it works.

Every thread runs the same kernel once, and the kernel claims numbered tasks from a shared counter.
So tasks can be small without meeting the GIL, and which thread ran one never shows in a result.
"""

import contextlib
import functools
import math
import numbers
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fastpca.data.memory import read_cgroup

# Work is counted in nanoseconds of one core, roughly.
_THREAD_START = 20_000  # threads start one after another, so they pay up to the root of the work
_NOTICEABLE_WAIT = 50_000_000
_SIGNAL_SECONDS = 0.1

_requested: ContextVar[int | None] = ContextVar("n_jobs", default=None)


@functools.cache
def _container_cores() -> float:
    words = read_cgroup("cpu.max") or (
        read_cgroup("cpu/cpu.cfs_quota_us") + read_cgroup("cpu/cpu.cfs_period_us")
    )
    limited = len(words) == 2 and words[0].isdigit()
    return math.ceil(int(words[0]) / int(words[1])) if limited else math.inf


def usable_cores() -> int:
    """The cores that affinity, a container's quota and the usual variables leave this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, _container_cores()]
    for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        setting = os.environ.get(variable, "").partition(",")[0].strip()
        if setting.isdigit() and int(setting) > 0:
            limits.append(int(setting))
    return int(min(limits))


def thread_count(work: float = math.inf) -> int:
    """How many threads to give a job, under the current `Threads`."""
    if work < 4 * _THREAD_START:
        return 1
    n_jobs = _requested.get() or -1
    count = n_jobs if n_jobs > 0 else max(1, usable_cores() + 1 + n_jobs)
    return int(min(count, math.sqrt(work / _THREAD_START)))


class Threads:
    """``with Threads(n_jobs):`` sets the thread count. None keeps it; -1 is all, -2 all but one."""

    def __init__(self, n_jobs: int | None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
        self.n_jobs = n_jobs

    def __enter__(self) -> None:
        self.token = _requested.set(self.n_jobs or _requested.get())

    def __exit__(self, *error: object) -> None:
        _requested.reset(self.token)


@functools.cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(32, os.cpu_count() or 1), thread_name_prefix="fastpca")


def run(worker: Callable[[Any], int], tasks: int, work: float) -> int:
    """Call ``worker(queue)`` on several threads, and return the largest of their results."""
    queue = np.array([0, tasks], np.int64)
    threads = min(tasks, thread_count(work))
    # A kernel cannot be interrupted, so for a long job this thread only waits for Ctrl-C.
    joins_in = work < _NOTICEABLE_WAIT * threads
    if threads <= 1 and (joins_in or not tasks):
        return worker(queue)
    futures = []
    try:
        for _ in range(threads - joins_in):
            futures.append(_executor().submit(worker, queue))
        own = worker(queue) if joins_in else 0
        while not joins_in and wait(futures, _SIGNAL_SECONDS).not_done:
            pass  # a signal that another thread received is only seen between waits
        return max([own] + [each.result() for each in futures if not (joins_in and each.cancel())])
    except BaseException:
        queue[1] = 0
        wait([each for each in futures if not each.cancel()])
        raise


@functools.cache
def _blas_libraries(with_scipy: bool) -> list[Any]:
    """SciPy has a BLAS of its own, which can only be found once it is loaded."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _SerialBlas:
    """Holds BLAS to one thread: idle BLAS threads spin against ours, and change its rounding.

    The setting is the process's, so the first call in saves it and the last one out restores it.
    """

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.saved: dict[str, tuple[Any, int]] = {}

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.saved = {}
            self.holders += 1
            for library in _blas_libraries("scipy.linalg" in sys.modules):
                if library.filepath not in self.saved:
                    self.saved[library.filepath] = library, library.num_threads
                    library.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.set_threads(math.inf)

    def set_threads(self, most: float) -> None:
        for library, users_count in self.saved.values():
            library.set_num_threads(min(most, users_count))

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Give BLAS our threads, for one factorisation large enough to gain by them."""
        with self.lock:
            self.set_threads(thread_count() if self.holders == 1 else 1)
        try:
            yield
        finally:
            with self.lock:
                self.set_threads(1 if self.holders else math.inf)

    def forget_other_threads(self) -> None:
        if self.holders:
            self.set_threads(math.inf)
        self.lock, self.holders = threading.Lock(), 0


serial_blas = _SerialBlas()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)
    os.register_at_fork(after_in_child=serial_blas.forget_other_threads)
