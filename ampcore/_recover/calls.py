"""The calls that need no settings: `recover`, and `gibbs`, which always ends with the sampler."""

from collections.abc import Callable
from typing import Any

from .._gibbs.slabs import can_sample
from .._matrix.adapters import as_matrix
from .._matrix.derived import evening_factors
from .._models.base import Channel, Prior
from .._options import Options
from .._results import Fit, Result
from .._solvers.iteration import Driver
from .._solvers.outcome import conclude
from .._solvers.problem import Problem
from .._solvers.relay import relay
from .._solvers.run import Estimate
from .._validation import Seed, as_measurements, as_seed, check_integer
from ..channels import AWGN
from ..priors import BernoulliGaussian, GaussianMixture
from .course import Course, Request
from .guide import Guide

_ADVICE = "Read fit.var with caution. More measurements, or a prior or channel that fits, may help."


def recover(
    A: Any,
    y: Any,
    prior: Prior | None = None,
    channel: Channel | None = None,
    *,
    rng: Seed = 0,
    max_iter: int = 2000,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Recover x from measurements y of ``A @ x``, learning what x and the noise look like.

    It tries the cheapest solver that suits the matrix, checks the answer against the data, and
    goes on to a stronger solver if there is reason to doubt it. The last is the sampler, `gibbs`.
    ``fit.solver`` says which one answered. ``fit.var`` says how far to trust each entry; it is
    large if the measurements are too few or too noisy, or cannot tell two columns apart.

    Parameters
    ----------
    A : array_like, sparse matrix, operator or PreparedMatrix, shape (m, n)
        Its precision sets that of the result.
    y : array_like, shape (m,) or (m, signals)
        Each signal learns its own parameters.
    prior : ampcore.priors.Prior or None
        None suits sparse and dense x and all between, whatever the units of each column.
    channel : ampcore.channels.Channel or None
        None is Gaussian noise, unless a signal shows otherwise: labels (booleans, 0 and 1, or
        -1 and 1), clipping, or outliers. It also looks for a constant in `y`, ``fit.offset``.
        Labels do not show the length of x, so it is set to make ``A @ x`` of order one.
    rng : int, numpy.random.Generator or None
        The seed of the sampler.
    max_iter : int
        For all solvers together.
    tol, start, callback, workers, progress
        As for `gamp`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import ampcore
    >>> A = ampcore.matrices.column_correlated(200, 400, rho=0.9, rng=0)
    >>> x = ampcore.priors.BernoulliGaussian(rate=0.1, var=1.0).sample(400, rng=1)
    >>> fit = ampcore.recover(A, 5 + ampcore.channels.AWGN(var=1e-8).sample(A @ x, rng=2))
    >>> fit.converged, bool(ampcore.metrics.nmse_db(fit.x, x) < -50), round(fit.offset, 3)
    (True, True, 5.0)
    """
    options = Options(max_iter, tol, start, callback, workers, progress)
    return conclude(*solve(A, y, prior, channel, options, rng), "recover", _ADVICE)


def gibbs(
    A: Any,
    y: Any,
    prior: Prior | None = None,
    channel: Channel | None = None,
    *,
    rng: Seed = 0,
    sweeps: int | None = None,
    max_iter: int = 2000,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Find the posterior of x by Gibbs sampling over its supports.

    It averages over whatever the models leave as None, and can say "this column or that one",
    so its probabilities hold on any matrix. Unless `start` is given, it first runs message passing
    as `recover` does, to start one of its chains.

    Parameters
    ----------
    A : array_like, sparse matrix or PreparedMatrix, shape (m, n)
    y : array_like, shape (m,) or (m, signals)
    prior : BernoulliGaussian, GaussianMixture, NonNegative, Gaussian or None
        None is a spike and a slab, on top of a dense Gaussian part if the data call for one.
    channel : ampcore.channels.Channel or None
        As for `recover`. `AWGN` and `Outliers` are sampled exactly, and the others through
        Gaussians that stand in for them.
    rng : int, numpy.random.Generator or None
    sweeps : int or None
        The least number of sweeps to average, each of which reconsiders every entry. None is 64 to
        2048, the more the cheaper they are.
    max_iter : int
        Iterations of message passing and rounds of sweeps, together.
    tol : float or None
        It stops once the sampling error of x is under a third of its posterior standard deviation,
        or under this fraction of its norm. 0 runs exactly `max_iter` rounds.
    start, callback, workers, progress
        As for `gamp`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import ampcore
    >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
    >>> A[:, 9] = A[:, 7]
    >>> fit = ampcore.gibbs(A, ampcore.channels.AWGN(1e-4).sample(2 * A[:, 7], rng=1))
    >>> fit.support_prob[[7, 9]].round(1), fit.var[[7, 9]].round(1)
    (array([0.5, 0.5]), array([1., 1.]))
    """
    least = 0 if sweeps is None else check_integer("sweeps", sweeps, 1)
    if isinstance(prior, Prior) and not can_sample(prior):
        raise ValueError(
            "gibbs needs the prior BernoulliGaussian, GaussianMixture, NonNegative, Gaussian or "
            f"None, not {prior}; use recover"
        )
    matrix, options = as_matrix(A), Options(max_iter, tol, start, callback, workers, progress)
    if not matrix._has_entries():
        raise TypeError("gibbs needs the entries of A in memory; use recover, gamp or vamp")
    return conclude(
        *solve(matrix, y, prior, channel, options, rng, least_sweeps=least), "gibbs", _ADVICE
    )


def solve(
    A: Any,
    y: Any,
    prior: Prior | None,
    channel: Channel | None,
    options: Options,
    rng: Seed,
    **wishes: Any,
) -> tuple[Problem, list[Estimate]]:
    """What `recover` does, short of making a `Fit` and warning of failures.

    `wishes` are fields of `Request`.
    """
    matrix = as_matrix(A)
    y = as_measurements(y, matrix.shape[0], convert=False)
    given = prior is not None, channel is not None
    request = Request(as_seed(rng), *given, y.dtype.kind == "b", **wishes)
    if prior is None and request.is_standardised:
        prior = BernoulliGaussian()  # few features matter, which is too few to learn a mixture from
    elif prior is None:
        prior = GaussianMixture()._with({"scales": evening_factors(matrix)})
    problem = Problem(matrix, y, prior, AWGN() if channel is None else channel)
    options.check(problem.x_shape, problem.is_complex)
    name = "recover" if request.least_sweeps is None else "gibbs"
    course = Course(problem, options, request)
    method = relay(course.method, lambda index: Guide(course, index).route())
    return problem, Driver(problem, options, method, name).solve(course.plan)
