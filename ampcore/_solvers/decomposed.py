"""The public calls of VAMP and EP."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._matrix.base import in_step
from .._matrix.centring import centre
from .._models.base import Channel, Prior
from .._options import Options
from .._results import Fit, Result
from .damping import DEFAULT_DAMPING, AdaptiveDamping, as_damping
from .exact_step import ExactStep
from .iteration import Driver, Method
from .iterative_step import vamp_step
from .linear_step import shared_step
from .outcome import conclude
from .problem import Problem
from .propagation import propagation


def vamp(
    A: Any,
    y: Any,
    prior: Prior,
    channel: Channel,
    *,
    damping: AdaptiveDamping | float = DEFAULT_DAMPING,
    max_iter: int = 500,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Estimate x by vector approximate message passing (VAMP).

    One decomposition of `A`, which `prepare` keeps, makes it immune to ill-conditioning, low rank
    and means. It then takes a few dozen iterations of two to four products each. It can fail if
    neighbouring columns are very alike, which `ep` handles.

    Parameters
    ----------
    A, y, prior, channel
        As for `gamp`. `A` may have any shape and rank.
    damping : AdaptiveDamping or float in (0, 1]
        A number is a fixed step. An adaptive step starts below 1, within the given range, and
        shrinks while the estimate circles; if that is not enough, the variances are held while the
        means settle. `grow` and `window` are not used.
    max_iter, tol, start, callback, workers, progress
        As for `gamp`. The work is done by NumPy's BLAS, on its own threads.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import ampcore
    >>> from ampcore import channels, matrices, metrics, priors
    >>> A = matrices.ill_conditioned(200, 400, kappa=100, rng=0)
    >>> x = priors.BernoulliGaussian(rate=0.1, var=1.0).sample(400, rng=1)
    >>> y = channels.AWGN(var=1e-8).sample(A @ x, rng=2)
    >>> fit = ampcore.vamp(A, y, priors.BernoulliGaussian(), channels.AWGN())
    >>> bool(metrics.nmse_db(fit.x, x) < -50)
    True
    """
    problem = Problem(A, y, prior, channel)
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check(problem.x_shape, problem.is_complex)
    driver = Driver(problem, options, vamp_method(problem, options, as_damping(damping)), "vamp")
    estimates = driver.solve(in_step(problem.matrix.shape))
    return conclude(problem, estimates, "vamp", "Try a larger max_iter, ep or recover.")


def ep(
    A: Any,
    y: Any,
    prior: Prior,
    channel: Channel,
    *,
    damping: AdaptiveDamping | float = DEFAULT_DAMPING,
    max_iter: int = 200,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Estimate x by expectation propagation, with one variance per entry.

    It assumes nothing about `A`, so it is the most reliable solver, on small problems too. It is
    also the slowest: each of a few dozen iterations costs about ``2 * m * n * min(m, n)``.

    Parameters
    ----------
    A, y, prior, channel, damping, max_iter, tol, start, callback, workers, progress
        As for `vamp`. The work is done by SciPy's BLAS, on its own threads.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import ampcore
    >>> from ampcore import channels, matrices, metrics, priors
    >>> A = matrices.column_correlated(100, 200, rho=0.95, rng=0)
    >>> x = priors.BernoulliGaussian(rate=0.1, var=1.0).sample(200, rng=1)
    >>> y = channels.AWGN(var=1e-8).sample(A @ x, rng=2)
    >>> fit = ampcore.ep(A, y, priors.BernoulliGaussian(), channels.AWGN())
    >>> bool(metrics.nmse_db(fit.x, x) < -50)
    True
    """
    problem = Problem(A, y, prior, channel)
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check(problem.x_shape, problem.is_complex)
    problem.matrix._require_columns("ep")
    driver = Driver(problem, options, ep_method(problem, options, as_damping(damping)), "ep")
    advice = "Try a larger max_iter, a smaller step, or models that are closer to the data."
    return conclude(problem, driver.solve(in_step(problem.matrix.shape)), "ep", advice)


def vamp_method(problem: Problem, options: Options, damping: AdaptiveDamping) -> Method:
    new_step = partial(shared_step, problem.matrix, vamp_step)
    return propagation(problem, options, damping, new_step, "vamp")


def ep_method(problem: Problem, options: Options, damping: AdaptiveDamping) -> Method:
    return propagation(problem, options, damping, partial(_exact_step, problem), "ep")


def _exact_step(problem: Problem) -> ExactStep:
    unit = centre(problem.matrix, True, True).unit
    return ExactStep(problem.matrix, unit, 1 + problem.is_complex)
