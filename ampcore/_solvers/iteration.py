"""The loop that all message-passing solvers share: options, batches, callbacks and the result."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .._matrix.base import Plan
from .._models.base import Channel, Prior
from .._progress import Advance, progress_bar, stand_still
from .._results import ConvergenceWarning, Fit, History, Result, Status
from .._threads import Jobs, check_workers
from .._validation import Array, check_flag, check_integer, check_number
from .problem import Problem, Signal

# By default a run ends when a step is this fraction of the estimate's own uncertainty.
_OF_UNCERTAINTY = 3e-3
# The uncertainty is believed once it falls by less than this fraction in an undamped step.
_SETTLED = 0.1
# With one-bit data the error falls steadily, with no plateau that could pass for the end.
_ONE_BIT_LATITUDE = 3
# In a large, thin matrix a few entries always go on circling, by far less than the error.
_THIN_LATITUDE, _SHARP = 60, 1e-3
_SPAN = 6  # steps over which the change's decay is measured
_SLOW = 30  # a decay of less than one in this many per step tightens the tolerance
_SURPRISING = 4.0  # times the expected mean square
# The default relative change for a mode, whose `var` is no uncertainty.
_MAP_TOLERANCE = 1e-8
# No tolerance is finer than this many rounding errors.
_ROUNDING_ERRORS = 16


@dataclass(frozen=True)
class Options:
    max_iter: int
    tol: float | None
    start: Result | None
    callback: Callable[[Fit], object] | None
    workers: int | None
    progress: bool

    def check(self, problem: Problem) -> None:
        shape = (problem.matrix.shape[1], len(problem.measurements))[: 1 + problem.is_batch]
        self.check_for(shape, problem.is_complex)

    def check_for(self, shape: tuple[int, ...], is_complex: bool) -> None:
        """`shape` is that of x."""
        check_integer("max_iter", self.max_iter, 1)
        check_workers(self.workers)
        check_flag("progress", self.progress)
        if self.tol is not None:
            check_number("tol", self.tol, 0)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, not {self.callback!r}")
        if self.start is None:
            return
        if not isinstance(self.start, Result):
            raise TypeError(f"start must be an earlier result, not {type(self.start).__name__}")
        if self.start.x.shape != shape:
            raise ValueError(f"start has x of shape {self.start.x.shape}, but {shape} is needed")
        if self.start.x.dtype.kind == "c" and not is_complex:
            raise ValueError("start is complex, but this problem is real")


def asks_to_stop(answer: object) -> bool:
    """Only True does: a callback that logs may return anything."""
    return answer is True or answer is np.True_


class Start(NamedTuple):
    """One signal's part of an earlier result, in the caller's units."""

    x: Array
    var: Array | None = None
    models: tuple[Prior, Channel] | None = None
    resume: Any = None


def start_of(result: Result | None, index: int) -> Start | None:
    if result is None:
        return None
    x = result.x.reshape(len(result.x), -1)[:, index]
    if not isinstance(result, Fit):
        return Start(x)
    prior: Any
    channel: Any
    prior, channel = (
        m[index] if isinstance(m, tuple) else m for m in (result.prior, result.channel)
    )
    var = result.var.reshape(len(x), -1)[:, index]
    return Start(x, var, (prior, channel), result._resume[index])


class Estimate(NamedTuple):
    """One signal's result, in the caller's units."""

    x: Array
    var: Array
    support_prob: Array
    status: Status
    residual_norm: float
    prior: Prior
    channel: Channel
    history: History
    solver: str
    resume: Any = None


def mismatch(innovation: Array, slope: Array) -> float:
    """The variance of Ax that a warm start overlooks, from the scores that it did not expect."""
    precision = float(np.abs(slope).mean())
    surprise = float(np.square(np.abs(innovation)).mean()) / precision if precision else 0.0
    return surprise / precision if surprise > _SURPRISING else 0.0


class Run(ABC):
    """One signal's progress through a solver."""

    def __init__(self, signal: Signal, options: Options) -> None:
        self.signal, self.options = signal, options
        self.status: Status | None = None
        self.records: list[tuple[float, float, float, bool]] = []  # the fields of History
        self.n_own = 0  # the records may begin with those of an earlier run
        self._changes: deque[float] = deque(maxlen=_SPAN + 1)

    def has_converged(
        self, change: float, norm: float, variance: float, last_variance: float, step: float
    ) -> bool:
        """Judge an accepted step's relative change. `norm` and the variances are summed."""
        problem, tol, changes = self.signal.problem, self.options.tol, self._changes
        changes.append(change)
        if tol == 0:
            return False
        if change <= _ROUNDING_ERRORS * problem.epsilon:
            return True
        if (
            change <= problem.epsilon ** (2 / 3)
            and len(changes) > _SPAN
            and changes[0] <= min(changes)
        ):
            return True  # only rounding errors are left, which the matrix has amplified
        if tol is not None or problem.map_mode:
            return change <= (tol or _MAP_TOLERANCE)
        if norm and last_variance > variance * (1 + _SETTLED * step):
            return False
        tol = _OF_UNCERTAINTY * (min((variance / norm) ** 0.5, 0.3) if norm else 0.3)
        if change > _THIN_LATITUDE * tol:
            return False
        if problem.matrix._is_thin() and variance < _SHARP * norm:
            return max(changes) <= _THIN_LATITUDE * tol
        if problem.channel._sees_only_signs():
            tol *= _ONE_BIT_LATITUDE
        if change > tol:
            return False
        # A slow drift has far more still to come than one step shows.
        decay = 1 - (change / max(changes)) ** (1 / (step * len(changes)))
        return change <= tol * max(_SLOW * decay, 1e-3)

    def has_failed(self) -> bool:
        """If so, the best iterate is returned and not the last."""
        is_late = self.status is Status.MAX_ITER and self.options.tol != 0
        return is_late or self.status is Status.DIVERGED

    def record(self, cost: float, step: float, change: float, accepted: bool) -> None:
        self.n_own += 1
        self.records.append((cost, step, change, accepted))
        if self.status is None and len(self.records) >= self.options.max_iter:
            self.status = Status.MAX_ITER

    def typical_step(self) -> float:
        """Over this run's last few iterations, counting a rejected step as none."""
        recent = self.records[-min(self.n_own, 20) :]
        return sum(step * accepted for _, step, _, accepted in recent) / len(recent)

    def prediction_cost(self) -> float:
        """-ln of the probability of each measurement given the others, summed."""
        return math.inf

    def history(self) -> History:
        cost, step, change, accepted = np.array(self.records).reshape(-1, 4).T
        return History(cost, step, change, accepted != 0)

    @abstractmethod
    def estimate(self) -> Estimate: ...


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
        runs = stepper.begin(group, [start_of(self.options.start, index) for index in group])
        active = [run for run in runs if run.status is None]
        while active:
            check()
            stepper.iterate(active)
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


def assemble(problem: Problem, estimates: list[Estimate], solver: str) -> Fit:
    real = np.finfo(problem.dtype)

    def stack(field: str, dtype: Any) -> Array:
        rows = np.empty((len(estimates), problem.matrix.shape[1]), dtype)
        with np.errstate(over="ignore", under="ignore"):
            for row, estimate in zip(rows, estimates, strict=True):
                row[:] = getattr(estimate, field)
        np.clip(planes := rows.view(real.dtype), -real.max, real.max, out=planes)
        return rows.T if problem.is_batch else rows[0]

    def each(values: list[Any], dtype: Any = None) -> Any:
        if not problem.is_batch:
            return values[0]
        return tuple(values) if dtype is None else np.array(values, dtype)

    support_prob = stack("support_prob", real.dtype)
    return Fit(
        x=stack("x", problem.dtype),
        var=stack("var", real.dtype),
        support_prob=support_prob,
        support=support_prob > 0.5,
        converged=each([e.status is Status.CONVERGED for e in estimates], bool),
        status=each([e.status for e in estimates], object),
        n_iter=each([e.history.cost.size for e in estimates], np.intp),
        residual_norm=each([e.residual_norm for e in estimates], float),
        prior=each([e.prior for e in estimates]),
        channel=each([e.channel for e in estimates]),
        solver=", ".join(sorted({e.solver for e in estimates})) or solver,
        history=each([e.history for e in estimates]),
        _resume=tuple(e.resume for e in estimates),
    )


def _check_range(problem: Problem, estimates: list[Estimate]) -> None:
    """A runaway iterate may be clipped to single precision's range, but an answer may not."""
    largest = float(np.finfo(problem.dtype).max)
    for estimate, y in zip(estimates, problem.measurements, strict=True):
        if np.abs(estimate.x).max() <= largest:
            continue
        size = float(np.abs(y).max())
        explains_y = estimate.residual_norm <= 2 * len(y) ** 0.5 * size
        if estimate.status is Status.CONVERGED or explains_y or size > largest:
            raise ValueError(f"x is outside the range of {problem.dtype}; rescale y or widen A")


def conclude(problem: Problem, estimates: list[Estimate], solver: str, advice: str) -> Fit:
    """The result, with one warning if any signal failed. Call it from the public function."""
    if problem.dtype.char in "fF":
        _check_range(problem, estimates)
    statuses = [estimate.status for estimate in estimates]
    failures = [
        what + (f" on {count} of {len(statuses)} signals" if problem.is_batch else "")
        for status, what in ((Status.DIVERGED, "diverged"), (Status.MAX_ITER, "reached max_iter"))
        if (count := statuses.count(status))
    ]
    if failures:
        message = f"{solver} {' and '.join(failures)}, and returns its best iterate. {advice}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return assemble(problem, estimates, solver)
