"""SwAMP: GAMP's updates, one coefficient at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from .._matrix.base import Plan
from .._matrix.centring import centre, untangle
from .._models.base import Channel, Prior
from .._options import Options, Start
from .._results import Fit, Result, Status
from .._validation import Seed, as_seed, check_flag
from .damping import DEFAULT_DAMPING, AdaptiveDamping, as_damping
from .iteration import Driver, Method, Stepper
from .outcome import conclude
from .parallel_gamp import advice, parallel_updates, unless_tangled
from .problem import Problem
from .relay import Handover, Relay, Route, relay
from .sweeper import Sweeper, sweeper_of
from .swept_run import SweptRun


def swamp(
    A: Any,
    y: Any,
    prior: Prior,
    channel: Channel,
    *,
    damping: AdaptiveDamping | float = DEFAULT_DAMPING,
    remove_mean: bool = True,
    rng: Seed = 0,
    max_iter: int = 1000,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Estimate x by swept approximate message passing (SwAMP).

    It reaches the same answer as `gamp`, but updates one entry at a time, in random order, which
    is more stable on correlated matrices. A sweep evaluates the channel once per entry of `A`, and
    the solver keeps one reordered copy of `A`. If the default damping rule cannot settle the
    sweeps, the signal is solved by `gamp`'s updates instead, and ``fit.solver`` says so. A sweep
    over a sparse matrix under a quarter full visits only its non-zeros, and leaves the mean.

    Parameters
    ----------
    A, y, prior, channel, damping, remove_mean
        As for `gamp`.
    rng : int, numpy.random.Generator or None
        The source of the sweep order.
    max_iter, tol, start, callback, workers, progress
        As for `gamp`. An iteration is one sweep. Threads share out the signals of a batch.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import ampcore
    >>> from ampcore import channels, matrices, metrics, priors
    >>> prior, channel = priors.BernoulliGaussian(rate=0.1, var=1.0), channels.AWGN(var=1e-6)
    >>> A, x = matrices.column_correlated(200, 400, rho=0.7, rng=0), prior.sample(400, rng=1)
    >>> fit = ampcore.swamp(A, channel.sample(A @ x, rng=2), prior, channel)
    >>> bool(metrics.nmse_db(fit.x, x) < -45)
    True
    """
    problem = Problem(A, y, prior, channel)
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check(problem.x_shape, problem.is_complex)
    rule, matrix = as_damping(damping), problem.matrix
    centring = centre(matrix, check_flag("remove_mean", remove_mean), rule.window is None)
    seed = as_seed(rng)
    matrix._require_columns("swamp")
    sweeper = sweeper_of(matrix, centring)

    sweeps = partial(_sweeps, problem, options, rule, seed)
    methods: dict[str, Method] = {
        "swamp": partial(sweeps, sweeper),
        "untangled": lambda: sweeps(sweeper_of(matrix, untangle(centring))),
        "gamp": lambda: parallel_updates(problem, options, rule, untangle(centring), Plan()),
    }
    driver = Driver(
        problem,
        options,
        relay(methods.__getitem__, lambda _: Route("swamp", _unless_stuck)),
        "swamp",
    )
    estimates = driver.solve(
        matrix._one_signal_per_thread(len(problem.measurements), workers, sweeper.entries)
    )
    return conclude(problem, estimates, "swamp", advice(rule, remove_mean))


def _sweeps(
    problem: Problem, options: Options, damping: AdaptiveDamping, seed: int, sweeper: Sweeper
) -> AbstractContextManager[Stepper[SweptRun]]:
    def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[SweptRun]:
        return [
            SweptRun(problem, index, start, options, damping, sweeper, seed)
            for index, start in zip(indices, starts, strict=True)
        ]

    def iterate(runs: list[SweptRun]) -> None:
        for run in runs:
            run.begin_trial()
            run.sweep()
            run.end_trial()

    return nullcontext(Stepper(begin, iterate))


def _unless_stuck(relay: Relay) -> Handover | None:
    """Some sweeps circle however they are damped, as when m = 1 and one column takes all."""
    if handover := unless_tangled(relay):
        return handover
    run = relay.run
    if not (isinstance(run, SweptRun) and run.default_rule):
        return None
    if run.status is Status.DIVERGED or (run.status is None and run.control.is_stuck()):
        return Handover("gamp")
    return None
