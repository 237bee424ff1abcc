"""The call that needs no settings."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._matrix.adapters import as_matrix
from ._matrix.base import in_step
from ._matrix.centring import centre, untangle
from ._models.base import Channel, Prior
from ._options import Options
from ._policy import Escalation
from ._results import Fit, Result
from ._solvers.damping import DEFAULT_DAMPING
from ._solvers.decomposed import ep_method, sbl_method, vamp_method
from ._solvers.iteration import Driver, Method
from ._solvers.outcome import conclude
from ._solvers.parallel_gamp import parallel_updates
from ._solvers.problem import Problem
from ._solvers.relay import relay
from ._validation import as_measurements
from .channels import AWGN, Probit
from .priors import GaussianMixture

_ADVICE = "Read fit.var with caution. More measurements, or a prior or channel that fits, may help."


def recover(
    A: Any,
    y: Any,
    prior: Prior | None = None,
    channel: Channel | None = None,
    *,
    max_iter: int = 2000,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Recover x from measurements y of ``A @ x``, learning what x and the noise look like.

    It tries the cheapest solver that suits the matrix, and moves to a stronger one if that stalls
    or explains the data poorly. ``fit.solver`` says which one answered. ``fit.var`` says how far
    to trust each entry; it is large if the measurements are too few or too noisy.

    Parameters
    ----------
    A : array_like, sparse matrix, operator or PreparedMatrix, shape (m, n)
        Its precision sets that of the result.
    y : array_like, shape (m,) or (m, signals)
        Each signal learns its own parameters.
    prior : ampcore.priors.Prior or None
        None is ``GaussianMixture()``.
    channel : ampcore.channels.Channel or None
        None is ``Probit()`` if `y` is boolean, or holds just -1 and +1 and both of them, and `A`
        is real. Otherwise it is ``AWGN()``.
        Signs do not show the length of x, so it is set to make ``A @ x`` of order one.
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
    >>> fit = ampcore.recover(A, ampcore.channels.AWGN(var=1e-8).sample(A @ x, rng=2))
    >>> fit.converged, bool(ampcore.metrics.nmse_db(fit.x, x) < -50)
    (True, True)
    """
    matrix = as_matrix(A)
    y = as_measurements(y, matrix.shape[0], convert=False)
    if channel is None:
        is_real = "c" not in (matrix.dtype.kind, y.dtype.kind)
        is_one_bit = is_real and (y.dtype.kind == "b" or np.array_equal(np.unique(y), [-1, 1]))
        channel = Probit() if is_one_bit else AWGN()
    problem = Problem(matrix, y, GaussianMixture() if prior is None else prior, channel)
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check(problem.x_shape, problem.is_complex)
    first = Escalation(problem).order[0]
    count = len(problem.measurements)
    plan = matrix._plan(count, workers) if first == "gamp" else in_step(matrix.shape)
    centring = untangle(centre(matrix, True, True))
    methods: dict[str, Method] = {
        "gamp": partial(parallel_updates, problem, options, DEFAULT_DAMPING, centring, plan),
        "vamp": vamp_method(problem, options, DEFAULT_DAMPING),
        "ep": ep_method(problem, options, DEFAULT_DAMPING),
        "sbl": sbl_method(problem, options),
        "wary": lambda: vamp_method(_with_dense_prior(problem), options, DEFAULT_DAMPING)(),
    }
    policy = partial(Escalation, problem, may_doubt=prior is None and type(channel) is AWGN)
    driver = Driver(problem, options, relay(methods, first, policy), first)
    return conclude(problem, driver.solve(plan), "recover", _ADVICE)


def _with_dense_prior(problem: Problem) -> Problem:
    """So many non-zeros that the measurements cannot seem to pin them down."""
    m, n = problem.matrix.shape
    twin = copy.copy(problem)
    twin.prior = GaussianMixture(1, rate=min(m / n, 0.45), means=0.0)
    return twin
