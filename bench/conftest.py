"""Ratios measured within one run, and printed at the end beside their targets.

A benchmark asks for the `ratios` fixture and makes one call::

    ratios.cost("GAMP iteration", ratios.per_iteration(solve, 5, 30), ratios.gemv(A), at_most=2.5)

Nothing here asserts a time: a missed target is printed, and the run still passes.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
from ranking import Ranking
from threadpoolctl import threadpool_limits

import ampcore

TABLES = pytest.StashKey[dict[str, list[dict[str, str]]]]()
RANKING = pytest.StashKey[Ranking]()


def pytest_addoption(parser):
    parser.addoption("--draws", type=int, default=5, help="random problems per cell of a table")
    parser.addoption("--rounds", type=int, default=7, help="timings of each side of a ratio")
    parser.addoption("--seed", type=int, default=0, help="of the survey's problems")


def pytest_configure(config):
    config.stash[TABLES] = defaultdict(list)
    config.stash[RANKING] = Ranking(config.getoption("rounds"))
    # Runs of a fixed length end unconverged by design, and the tables show the errors.
    config.addinivalue_line("filterwarnings", "ignore::ampcore.ConvergenceWarning")


def pytest_terminal_summary(terminalreporter, config):
    config.stash[TABLES] |= config.stash[RANKING].tables()
    for title, rows in config.stash[TABLES].items():
        terminalreporter.section(title)
        lines = [list(rows[0]), *(row.values() for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            terminalreporter.line("   ".join(map(str.ljust, line, widths)).rstrip())
    if config.stash[TABLES]:
        terminalreporter.section("Configuration")
        ampcore.show_config()


@dataclass(frozen=True)
class Job:
    """One unit of work takes (the time of `run` - the time of `overhead`) / `units`."""

    run: Callable[[], object]
    units: float = 1
    overhead: Callable[[], object] = lambda: None
    unit: str = ""


class Ratios:
    """Each side of a ratio is a function without arguments, or a Job."""

    def __init__(self, benchmark, config):
        self._benchmark, self._config = benchmark, config

    @staticmethod
    def repeated(run, times=1, unit=""):
        """A call that is too short to time alone. `times` may be fractional, to scale it."""
        calls = math.ceil(times)
        return Job(lambda: [run() for _ in range(calls)], times, unit=unit)

    @classmethod
    def gemv(cls, A):
        x = A[0].copy()
        return cls.repeated(lambda: A @ x, max(2, 50_000_000 // A.size), "gemv")

    @staticmethod
    def per_iteration(solve, few, many):
        """The difference between two runs of fixed length, which cancels the set-up."""

        def run(max_iter):
            fit = solve(tol=0, max_iter=max_iter)
            assert fit.n_iter == max_iter, f"the run ended early: {fit.status}"

        return Job(partial(run, many), many - few, partial(run, few))

    def seconds(self, *sides, budget=math.inf):
        """The best time of each side. They take turns, so a slow spell falls on all of them.

        A later side drops out once it has used `budget` seconds. pytest-benchmark records the
        first side, so a test can call this only once.
        """
        jobs = [side if isinstance(side, Job) else Job(side) for side in sides]
        calls = [call for job in jobs for call in (job.run, job.overhead)]
        times = [[] for _ in calls]

        def clock(*indices):
            for index in indices:
                if index == 0 or sum(times[index]) < budget:
                    began = time.perf_counter()
                    calls[index]()
                    times[index].append(time.perf_counter() - began)

        self._benchmark.pedantic(
            partial(clock, 0),
            setup=partial(clock, *range(1, len(calls))),
            rounds=self._config.getoption("rounds"),
        )
        best = list(map(min, times))
        return [(best[2 * k] - best[2 * k + 1]) / job.units for k, job in enumerate(jobs)]

    def cost(self, label, ours, yardstick, *, at_most):
        """How many of the yardstick `ours` takes."""
        mine, theirs = self.seconds(ours, yardstick)
        unit = getattr(yardstick, "unit", "") or "x"
        self.add(label, mine / theirs, unit, at_most=at_most, note=_times(mine, theirs))

    def speedup(self, label, ours, yardstick, *, at_least):
        """How many times faster than the yardstick `ours` is."""
        mine, theirs = self.seconds(ours, yardstick)
        self.add(label, theirs / mine, "x", at_least=at_least, note=_times(mine, theirs))

    def add(self, label, value, unit, *, at_most=None, at_least=None, provided=True, note=""):
        """Report a figure that was measured some other way. It counts only if `provided`."""
        if at_most is None:
            target, met = f">= {at_least:g}", value >= at_least
        else:
            target, met = f"<= {at_most:g}", value <= at_most
        self._benchmark.extra_info[label] = value
        row = {
            "": label,
            "measured": f"{value:.2f} {unit}",
            "target": target,
            "met": "yes" if met and provided else "NO",
            "from": note,
        }
        self.tabulate("Ratios, on one thread unless stated", row)

    def tabulate(self, title, row):
        """Add a row, as {heading: text}, to a table that is printed at the end."""
        self._config.stash[TABLES][title].append(row)


def _times(mine, theirs):
    return f"{1e3 * mine:.4g} ms against {1e3 * theirs:.4g} ms"


@pytest.fixture
def ratios(benchmark, pytestconfig):
    """BLAS is held to one thread meanwhile. Pass workers=1 to the solvers."""
    with threadpool_limits(1):
        yield Ratios(benchmark, pytestconfig)


@pytest.fixture
def ranking(pytestconfig):
    """BLAS is held to one thread meanwhile."""
    with threadpool_limits(1):
        yield pytestconfig.stash[RANKING]
