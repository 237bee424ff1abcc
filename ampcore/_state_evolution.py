"""The error that GAMP reaches on a large i.i.d. matrix, by quadrature over the models' formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._models.base import Channel, Prior
from ._models.own import adapt_models
from ._validation import Array, check_integer, check_number

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_GROWTH = 1.4  # of a panel's width, away from a landmark
_FLOOR = 1e-30  # relative error at which the noiseless case counts as solved


@dataclass(frozen=True, eq=False, repr=False)
class Evolution:
    """What `state_evolution` predicts.

    Attributes
    ----------
    mse : ndarray
        The mean squared error per entry after the first iteration, the second, and so on.
    nmse : ndarray
        The same, over the mean square of x.
    converged : bool
        Whether ``mse[-1]`` is the final error.

    Examples
    --------
    >>> import ampcore
    >>> models = ampcore.priors.Gaussian(var=1.0), ampcore.channels.AWGN(var=1.0)
    >>> ampcore.state_evolution(*models, ratio=1.0).mse[:3].round(3)
    array([0.667, 0.625, 0.619])
    """

    mse: Array
    nmse: Array
    converged: bool

    def __repr__(self) -> str:
        with np.errstate(divide="ignore"):
            level = 10 * np.log10(self.nmse[-1])
        return f"Evolution(NMSE {level:.1f} dB after {self.mse.size} iterations)"


def state_evolution(
    prior: Prior, channel: Channel, ratio: float, *, max_iter: int = 1000, tol: float = 1e-6
) -> Evolution:
    """Predict the error of undamped `gamp` before any measurement is taken.

    It holds for real data, large n, a matrix of independent zero-mean entries of variance 1/n, and
    models that are the true ones.

    Parameters
    ----------
    prior, channel
        With every parameter given, as one number.
    ratio : float
        Measurements per entry, m / n.
    max_iter : int
    tol : float
        Stop when the error changes by less than this fraction. 0 runs exactly `max_iter` steps.

    Returns
    -------
    Evolution

    Examples
    --------
    >>> import ampcore
    >>> prior = ampcore.priors.BernoulliGaussian(rate=0.2, var=1.0)
    >>> channel = ampcore.channels.AWGN(var=1e-6)
    >>> [bool(ampcore.state_evolution(prior, channel, r).nmse[-1] < 1e-4) for r in (0.3, 0.4)]
    [False, True]
    """
    prior, channel = adapt_models(prior, channel)
    if not prior._has_cost:
        raise ValueError(f"state_evolution needs the log_evidence from the posterior of {prior}")
    ratio = check_number("ratio", ratio, 0, ends="()")
    max_iter, tol = check_integer("max_iter", max_iter, 1), check_number("tol", tol, 0)
    for model in (prior, channel):
        model._require_known()
        if model._is_complex or model._varies():
            raise ValueError(f"state_evolution needs real, shared parameters, not {model}")
    power = prior._power()
    if power is None:
        raise ValueError(f"state_evolution needs a prior that is a distribution, not {prior}")
    unit = power**0.5 or 1.0
    if unit < 1e-100:
        raise ValueError(f"the prior {prior} is too small for float64")
    x_formula, z_formula = prior._bind(prior, unit), channel._bind(channel, unit)
    vague = _native.messages.VAGUE_VARIANCE
    mean, var = _evaluate(x_formula, np.zeros(1), vague)[:2]
    error, square = float(var[0]), float(var[0] + mean[0] ** 2)
    errors: list[float] = []
    converged = False
    while len(errors) < max_iter and not converged:
        last, p_var = error, max(error, _FLOOR)
        r_var = 1 / max(ratio * _mean_slope(channel, z_formula, unit, p_var, square), 1 / vague)
        r, weights = _panels(
            np.divide(prior._landmarks(), unit), r_var**0.5, 1e6 * (1 + r_var**0.5)
        )
        # The partition function is the density of r, up to a constant.
        _, var, _, log = _evaluate(x_formula, r, r_var)
        error = float(np.average(var, weights=weights * np.exp(log - log.max())))
        errors.append(error)
        converged = tol > 0 and (abs(error - last) <= tol * error or error <= _FLOOR)
    return Evolution(np.array(errors) * unit**2, np.array(errors) / (square or 1.0), converged)


def _mean_slope(channel: Channel, formula: Any, unit: float, p_var: float, square: float) -> float:
    """The mean of -ds/dp, where z is N(p, p_var) and has a mean square of `square`."""
    outcomes = channel._outcomes()
    if outcomes is None:  # only y - p matters
        reach = 1e3 * (p_var + np.abs(formula.values).sum()) ** 0.5
        y, weights = _panels([0.0], p_var**0.5, reach)
        score, _, _, log = _evaluate(formula, np.zeros_like(y), p_var, y)
        return float(np.average(score**2, weights=weights * np.exp(log - log.max())))
    spread = max(square - p_var, 1e-12 * square, _FLOOR) ** 0.5
    marks = [0.0, *(mark / unit for mark in channel._landmarks() if abs(mark / unit) < 9 * spread)]
    p, weights = _panels(marks, min(p_var**0.5, spread), 9 * spread)
    weights *= np.exp(-0.5 * (p / spread) ** 2)
    slopes = np.zeros_like(p)
    for outcome in outcomes:
        _, slope, _, log = _evaluate(formula, p, p_var, np.full_like(p, outcome))
        slopes += np.exp(log) * slope
    return float(np.average(slopes, weights=weights))


def _evaluate(formula: Any, mean: Array, var: float, y: Array | None = None) -> tuple[Array, ...]:
    return _native.messages.Runner(formula, len(mean), 1, False, y, 1).evaluate(mean, var, True)


def _panels(marks: Sequence[float] | Array, width: float, reach: float) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights, on panels that widen away from each mark."""
    steps = int(np.log1p(reach / width) / np.log(_GROWTH)) + 2
    offsets = width * (_GROWTH ** np.arange(steps) - 1)
    edges = np.unique(np.add.outer(np.unique(marks), np.append(-offsets, offsets)))
    middles, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    return (middles[:, None] + np.outer(halves, _NODES)).ravel(), np.outer(halves, _WEIGHTS).ravel()
