"""GAMP with adaptive damping and mean removal."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from .._matrix.centring import centre
from .._models.base import Channel, Prior
from .._results import Fit, Result
from .._validation import check_flag
from .damped_run import DampedRun
from .damping import AdaptiveDamping, as_damping
from .iteration import Driver, Estimate, Options, conclude
from .problem import Problem

_ADVICE = (
    "Try the default damping and remove_mean=True, a larger max_iter, or models that are closer "
    "to the data."
)


def gamp(
    A: Any,
    y: Any,
    prior: Prior,
    channel: Channel,
    *,
    damping: AdaptiveDamping | float = AdaptiveDamping(),
    remove_mean: bool = True,
    mode: Literal["mmse", "map"] = "mmse",
    max_iter: int = 1000,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Estimate x by generalised approximate message passing."""
    if mode not in ("mmse", "map"):
        raise ValueError(f'mode must be "mmse" or "map", not {mode!r}')
    problem = Problem(A, y, prior, channel, mode == "map")
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check(problem)
    estimates = run_gamp(problem, options, as_damping(damping), check_flag("remove_mean", remove_mean))
    return conclude(problem, estimates, "gamp", _ADVICE)


def run_gamp(
    problem: Problem, options: Options, damping: AdaptiveDamping, remove_mean: bool
) -> list[Estimate]:
    centring = centre(problem.matrix, remove_mean, unless_harmful=damping.window is None)
    plan = problem.matrix._plan(len(problem.measurements), options.workers)
    with problem.matrix._passes(centring, problem.dtype, plan) as run_pass:

        def begin(indices: Sequence[int]) -> list[DampedRun]:
            runs = [
                DampedRun(problem, index, options, damping, centring, "gamp", plan.threads)
                for index in indices
            ]
            run_pass([run.exchange for run in runs])
            for run in runs:
                run.started()
            return runs

        def iterate(runs: list[DampedRun]) -> None:
            for run in runs:
                run.begin_trial()
            run_pass([run.exchange for run in runs])
            for run in runs:
                run.end_trial()

        return Driver(problem, options, begin, iterate, "gamp").solve(plan)
