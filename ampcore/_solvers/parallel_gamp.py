"""GAMP with adaptive damping and mean removal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, Literal

from .._matrix.base import Plan
from .._matrix.centring import Centring, centre, untangle
from .._models.base import Channel, Prior
from .._options import Options, Start
from .._results import Fit, Result, Status
from .._validation import check_flag
from .damped_run import DampedRun
from .damping import DEFAULT_DAMPING, AdaptiveDamping, as_damping
from .iteration import Driver, Method, Stepper
from .outcome import conclude
from .problem import Problem
from .relay import Handover, Relay, Route, relay


def gamp(
    A: Any,
    y: Any,
    prior: Prior,
    channel: Channel,
    *,
    damping: AdaptiveDamping | float = DEFAULT_DAMPING,
    remove_mean: bool = True,
    mode: Literal["mmse", "map"] = "mmse",
    max_iter: int = 1000,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Estimate x by generalised approximate message passing (GAMP).

    With the default options this is MAD-GAMP: mean removal and adaptive damping. An iteration
    reads `A` once.

    Parameters
    ----------
    A : array_like, sparse matrix, operator or PreparedMatrix, shape (m, n)
        Its precision sets that of the result.
    y : array_like, shape (m,) or (m, signals)
    prior : ampcore.priors.Prior
        What the entries of x look like.
    channel : ampcore.channels.Channel
        How `y` arises from ``A @ x``.
    damping : AdaptiveDamping or float in (0, 1]
        A number is a fixed step; 1 is no damping.
    remove_mean : bool
        Treat the row and column means of `A` separately, without which the iteration diverges
        unless they are zero. The default damping rule skips this if the means are no more than
        chance and the rows or columns are so uneven in size that centring would do harm.
    mode : {"mmse", "map"}
        Seek the posterior mean, which has the least squared error, or the posterior mode.
    max_iter : int
        Rejected steps count.
    tol : float or None
        Stop when an undamped step would change x by less than this fraction of its norm. None
        stops when the change is 0.3% of the estimate's own uncertainty, or at 1e-8 for a mode.
        0 runs exactly `max_iter` iterations.
    start : result of any solver, or None
        Go on from an earlier result.
    callback : callable or None
        Called with the `Fit` so far after each iteration. If it returns True, the solver stops.
    workers : int or None
        The most threads to use. None or -1 is every core, capped by ``OMP_NUM_THREADS``.
    progress : bool
        Show a progress bar, with tqdm.

    Returns
    -------
    Fit

    Warns
    -----
    ConvergenceWarning
        If a signal diverges or reaches `max_iter`. Its best iterate is returned.

    Examples
    --------
    >>> import ampcore
    >>> from ampcore import channels, matrices, metrics, priors
    >>> prior, channel = priors.BernoulliGaussian(rate=0.1, var=1.0), channels.AWGN(var=1e-6)
    >>> A, x = matrices.nonzero_mean(200, 400, mean=0.1, rng=0), prior.sample(400, rng=1)
    >>> fit = ampcore.gamp(A, channel.sample(A @ x, rng=2), prior, channel)
    >>> fit.converged, bool(metrics.nmse_db(fit.x, x) < -45)
    (True, True)
    """
    if mode not in ("mmse", "map"):
        raise ValueError(f'mode must be "mmse" or "map", not {mode!r}')
    problem = Problem(A, y, prior, channel, mode == "map")
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check(problem.x_shape, problem.is_complex)
    rule = as_damping(damping)
    centring = centre(problem.matrix, check_flag("remove_mean", remove_mean), rule.window is None)
    plan = problem.matrix._plan(len(problem.measurements), workers)
    method: Method = partial(parallel_updates, problem, options, rule, centring, plan)
    if centring.is_tangled and rule.window is None:
        methods = {
            "gamp": method,
            "untangled": lambda: parallel_updates(problem, options, rule, untangle(centring), plan),
        }
        method = relay(methods.__getitem__, lambda _: Route("gamp", unless_tangled))
    return conclude(
        problem,
        Driver(problem, options, method, "gamp").solve(plan),
        "gamp",
        advice(rule, remove_mean),
    )


@contextmanager
def parallel_updates(
    problem: Problem, options: Options, damping: AdaptiveDamping, centring: Centring, plan: Plan
) -> Iterator[Stepper[DampedRun]]:
    with problem.matrix._passes(centring, problem.dtype, plan) as run_pass:

        def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[DampedRun]:
            runs = [
                DampedRun(problem, index, start, options, damping, centring, "gamp", plan.threads)
                for index, start in zip(indices, starts, strict=True)
            ]
            run_pass([run.exchange for run in runs])
            if again := [run.exchange for run in runs if run.must_start_again()]:
                run_pass(again)
            for run in runs:
                run.started()
            return runs

        def iterate(runs: list[DampedRun]) -> None:
            for run in runs:
                run.begin_trial()
            run_pass([run.exchange for run in runs])
            for run in runs:
                run.end_trial()

        yield Stepper(begin, iterate)


def unless_tangled(each: Relay) -> Handover | None:
    """Until a later run converges, the answer is that of least cost."""
    runs = [run for run in (each.run, *each.earlier) if isinstance(run, DampedRun)]
    if each.earlier and each.status is not Status.CONVERGED:
        each.answer = min(runs, key=attrgetter("best_cost"))
    return Handover("untangled", each.start) if runs[0].needs_untangling() else None


def advice(damping: AdaptiveDamping, remove_mean: bool) -> str:
    untried = "" if damping == DEFAULT_DAMPING else "the default damping, "
    untried += "" if remove_mean else "remove_mean=True, "
    return f"Try {untried}a larger max_iter, or models that are closer to the data."
