"""Threads that live for one call, so that nothing is left to break after a fork."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from ._validation import check_integer

T = TypeVar("T")

# Calls task(0), ..., task(size - 1) at once, and returns when all have.
RunAll = Callable[[Callable[[int], object]], None]


def default_workers() -> int:
    """The cores that this process may use, capped by OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores or 1, int(limit) if limit.isdecimal() and int(limit) else cores or 1)


def check_workers(workers: int | None) -> None:
    if workers is not None and workers != -1:
        check_integer("workers", workers, 1)


def team_size(workers: int | None, shares: int) -> int:
    """How many threads to use for work that is worth splitting into at most `shares`."""
    if shares < 2:
        return 1
    return min(shares, default_workers() if workers in (None, -1) else workers)


@contextmanager
def team(size: int) -> Iterator[RunAll]:
    """The calling thread is worker 0, so it is the one that sees Ctrl-C."""
    if size == 1:

        def run_alone(task: Callable[[int], object]) -> None:
            task(0)

        yield run_alone
        return

    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(size - 1, thread_name_prefix="ampcore") as pool:

        def run_all(task: Callable[[int], object]) -> None:
            others = [pool.submit(task, worker) for worker in range(1, size)]
            task(0)
            for future in others:
                future.result()

        yield run_all


class _Cancelled(Exception):
    """Another thread has failed, and its error is the one to report."""


class Jobs(Generic[T]):
    """Numbered jobs that threads take in turn. One failure, or Ctrl-C, ends them all."""

    def __init__(self, count: int) -> None:
        self._count, self._cancelled = count, False

    def check(self) -> None:
        """A long job calls this now and then."""
        if self._cancelled:
            raise _Cancelled

    def run(self, new_worker: Callable[[], Callable[[int], T]], threads: int) -> list[T]:
        """Each thread makes itself a worker, which takes a job's number and does it."""
        if threads == 1 or self._count < 2:
            return list(map(new_worker(), range(self._count)))
        waiting, results = deque(range(self._count)), {}

        def work(_thread: int) -> None:
            try:
                worker = new_worker()
                while not self._cancelled:
                    try:
                        job = waiting.popleft()
                    except IndexError:
                        return
                    results[job] = worker(job)
            except _Cancelled:
                return
            except BaseException:
                self._cancelled = True
                raise

        with team(min(threads, self._count)) as run_all:
            try:
                run_all(work)
            finally:
                self._cancelled = True
        return [results[job] for job in range(self._count)]
