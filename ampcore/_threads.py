"""Threads that live for one call, so that nothing is left to break after a fork."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ._validation import check_integer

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
