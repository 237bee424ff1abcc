"""The two ways in which a target arises from a linear score plus Gaussian noise."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse, special

from .._models.base import Prior
from .._recover import recover
from .._results import Fit
from .._solvers.parallel_gamp import gamp
from .._validation import Array
from ..channels import AWGN, Probit
from ._base import is_settled, quietly
from ._covariance import Covariance

VAGUE = 1e8  # the variance of a weight that has no prior, in units of that of y
_FREE_INTERCEPT = 1e4  # the same for an intercept, which every sample measures
EXACT = 1e-24  # a noise variance that is only rounding error, in the same units


class Posterior(NamedTuple):
    weights: Array
    var: Array
    inclusion: Array
    noise: float
    n_iter: int
    gain: float = 1.0  # what the mean score is multiplied by to calibrate it


@dataclass
class Likelihood(ABC):
    """With `intercept`, the last column of a design is ones."""

    intercept: bool
    max_iter: int
    tol: float

    channel: ClassVar[type[AWGN] | type[Probit]]
    strengths: ClassVar[tuple[float, ...]]  # worth trying: the score's variance over the noise's
    is_scale_free: ClassVar[bool] = False  # whether scaling score and noise together keeps y

    def _recover(self, A: Any, y: Array, prior: Prior) -> tuple[Fit, float]:
        limits = {"max_iter": self.max_iter, "tol": self.tol}
        fit: Any = None
        if sparse.issparse(A):  # recover may ask a second opinion of a solver with dense factors
            fit = quietly(gamp, A, y, prior, self.channel(), **limits)
        if fit is None or not is_settled(fit):
            fit = quietly(recover, A, y, prior, self.channel(), **limits)
        return fit, float(fit.channel.var)

    @abstractmethod
    def learn(self, design: Any, y: Array, prior: Prior) -> tuple[Posterior, Fit]:
        """With the noise and the prior's open parameters found by maximum likelihood."""

    @abstractmethod
    def covariance(self, model: Posterior, design: Any, y: Array) -> Covariance: ...

    @abstractmethod
    def loss(self, y: Array, mean: Array, var: Array) -> Any:
        """-ln p(y) up to a constant, if score plus noise has this variance and each row's mean."""


class Values(Likelihood):
    """y is the noisy score, standardised."""

    channel = AWGN
    strengths = (1 / 64, 1 / 4, 1.0, 4.0, 16.0, 64.0)

    def learn(self, design: Any, y: Array, prior: Prior) -> tuple[Posterior, Fit]:
        if not self.intercept or sparse.issparse(design):
            fit, noise = self._recover(design, y, prior)
            return Posterior(fit.x, fit.var, fit.support_prob, max(noise, EXACT), fit.n_iter), fit
        columns = design[:, :-1]
        fit, noise = self._recover(_without_mean(columns), _without_mean(y), prior)
        noise = max(noise, EXACT)
        weights = np.append(fit.x, np.mean(y - columns @ fit.x))
        var, inclusion = np.append(fit.var, noise / len(y)), np.append(fit.support_prob, 1.0)
        return Posterior(weights, var, inclusion, noise, fit.n_iter), fit

    def covariance(self, model: Posterior, design: Any, y: Array) -> Covariance:
        reach = model.weights**2 + model.var
        if self.intercept:
            reach[-1] = _FREE_INTERCEPT
        return Covariance(design, 1 / model.noise, reach, model.var)

    def loss(self, y: Array, mean: Array, var: Array) -> Any:
        return np.sum((y - mean) ** 2 / var + np.log(var), axis=-1) / 2


def _without_mean(array: Array) -> Array:
    """Reflect the direction of the mean onto the first row, and drop that row.

    Centred data would be exactly zero in that direction, which passes for evidence of no noise.
    """
    centred = array - array.mean(axis=0)
    return centred[1:] - centred[0] / (1 + math.sqrt(len(centred)))


class Signs(Likelihood):
    """y is the sign of the noisy score."""

    channel = Probit
    strengths = (1 / 16, 1 / 2, 4.0, 32.0, 256.0)
    is_scale_free = True

    def learn(self, design: Any, y: Array, prior: Prior) -> tuple[Posterior, Fit]:
        fit, noise = self._recover(design, y, prior)
        noise = max(noise, 1e-6 * float(np.mean((design @ fit.x) ** 2)), EXACT)
        return Posterior(fit.x, fit.var, fit.support_prob, noise, fit.n_iter), fit

    def covariance(self, model: Posterior, design: Any, y: Array) -> Covariance:
        """Each label counts by the curvature of its log-likelihood at the posterior mean."""
        margin = y * (design @ model.weights) / model.noise**0.5
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))
        precision = np.clip(hazard * (hazard + margin), 0, 1) / model.noise
        return Covariance(design, precision, model.weights**2 + model.var, model.var)

    def loss(self, y: Array, mean: Array, var: Array) -> Any:
        return -special.log_ndtr(y * mean / np.sqrt(var)).sum(axis=-1)
