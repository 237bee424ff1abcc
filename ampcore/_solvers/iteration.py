"""The loop that all message-passing solvers share, with its batches, threads and callbacks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .._matrix.base import Plan
from .._options import Options, Start, asks_to_stop, start_of
from .._progress import Advance, progress_bar, stand_still
from .._results import Status
from .._threads import Jobs
from .outcome import assemble
from .problem import Problem
from .run import Estimate, Run

RunType = TypeVar("RunType", bound=Run)


@dataclass
class Stepper(Generic[RunType]):
    """A solver at work on one group of signals."""

    begin: Callable[[Sequence[int], Sequence[Start | None]], list[RunType]]  # set up these signals
    iterate: Callable[[list[RunType]], None]  # take each run through one iteration


Method = Callable[[], AbstractContextManager[Stepper[Any]]]


@dataclass
class Driver:
    """Takes every signal of a problem to its end."""

    problem: Problem
    options: Options
    method: Method
    solver: str

    def solve(self, plan: Plan) -> list[Estimate]:
        count = len(self.problem.measurements)
        if self.options.callback is not None:
            plan = Plan(group=max(count, 1))  # the callback sees all signals at once
        n_groups = -(-count // plan.group)
        groups = [
            range(count * k // n_groups, count * (k + 1) // n_groups) for k in range(n_groups)
        ]
        jobs: Jobs[list[Estimate]] = Jobs(n_groups)
        total, unit = (count, "signal") if count > 1 else (None, "it")
        with progress_bar(self.options.progress, total, unit) as advance:

            def solve_group(job: int) -> list[Estimate]:
                with self.method() as stepper:
                    return self._solve_group(stepper, groups[job], advance, jobs.check)

            found = jobs.run(lambda: solve_group, plan.teams)
        return [estimate for group in found for estimate in group]

    def _solve_group(
        self, stepper: Stepper[Any], group: range, advance: Advance, check: Callable[[], None]
    ) -> list[Estimate]:
        alone = len(self.problem.measurements) == 1
        per_iteration, per_signal = (advance, stand_still) if alone else (stand_still, advance)
        starts = [start_of(self.options.start, index, self.problem.scales) for index in group]
        runs = stepper.begin(group, starts)
        active = [run for run in runs if run.status is None]
        while active:
            check()
            stepper.iterate(active)
            for run in active:
                if run.status is not None:
                    run.finish()
            per_iteration(1)
            callback = self.options.callback
            if callback is not None:
                answer = callback(assemble(self.problem, [r.estimate() for r in runs], self.solver))
                if asks_to_stop(answer):
                    for run in active:
                        run.status = run.status or Status.STOPPED
            going = [run for run in active if run.status is None]
            if len(going) < len(active):
                per_signal(len(active) - len(going))
            active = going
        return [run.estimate() for run in runs]
