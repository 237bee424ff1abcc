"""Priors: what the entries of x look like.

A parameter is a number or has one value per entry. One that is left as None is learned from the
data. With complex data the Gaussian parts are circular, and `var` is the mean of ``|x - mean|**2``.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ._models.base import Prior, first_rate, standard_normal
from ._models.discrete import Discrete
from ._models.mixture import GaussianMixture
from ._models.parameters import MEAN, RATE, REAL_MEAN, SCALE, VARIANCE, Parameter
from ._validation import Array

__all__ = [
    "BernoulliGaussian",
    "Discrete",
    "Flat",
    "Gaussian",
    "GaussianMixture",
    "Laplace",
    "NonNegative",
    "Prior",
]


@dataclass(frozen=True, eq=False, repr=False)
class BernoulliGaussian(Prior):
    """Spike and slab: an entry is Gaussian with probability `rate`, and zero otherwise.

    Parameters
    ----------
    rate : float in [0, 1], array or None
        The expected fraction of non-zeros.
    mean, var : float, array or None
        The mean and variance of the non-zeros.

    Examples
    --------
    >>> from ampcore import priors
    >>> priors.BernoulliGaussian(rate=0.1, var=1.0).support_prob([0.0, 0.3, 1.0], 0.01).round(2)
    array([0.01, 0.49, 1.  ])
    """

    rate: Parameter = None
    mean: Parameter = 0.0
    var: Parameter = None

    _formula = "BernoulliGaussian"
    _kinds = {"rate": RATE, "mean": MEAN, "var": VARIANCE}
    _n_statistics = 4

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        super()._check_use(size, is_complex, map_mode)
        if map_mode:
            raise ValueError(
                'the prior BernoulliGaussian has no mode="map": its spike always wins. Use Laplace'
            )

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        slab = self.mean + np.sqrt(self.var) * standard_normal(shape, rng, is_complex)
        return np.where(rng.random(shape) < self.rate, slab, 0)

    def _guess(self, power: float, ratio: float) -> Self:
        rate = first_rate(self.rate, ratio)
        return self._with({"rate": rate, "mean": 0.0, "var": power / rate})

    def _power(self) -> float | None:
        if self.var is None:
            return None
        rate = 0.1 if self.rate is None else self.rate
        return float(np.mean(rate * _second_moment(self.mean, self.var)))

    def _landmarks(self) -> list[float]:
        return [0.0, self.mean]


@dataclass(frozen=True, eq=False, repr=False)
class NonNegative(Prior):
    """Zero with probability ``1 - rate``, and otherwise a Gaussian cut to positive values.

    Parameters
    ----------
    rate : float in [0, 1], array or None
        The expected fraction of non-zeros.
    mean, var : float, array or None
        Of the Gaussian before it is cut. With ``mean=0``, `var` is the non-zeros' mean square.

    Examples
    --------
    >>> from ampcore import priors
    >>> priors.NonNegative(rate=0.5, var=1.0).posterior([-1.0, 1.0], 0.01)[0].round(2)
    array([0.  , 0.99])
    """

    rate: Parameter = None
    mean: Parameter = 0.0
    var: Parameter = None

    _formula = "NonNegative"
    _kinds = {"rate": RATE, "mean": REAL_MEAN, "var": VARIANCE}
    _n_statistics = 4

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        super()._check_use(size, is_complex, map_mode)
        if is_complex:
            raise ValueError(
                "the prior NonNegative needs real A, x and y. For real x and complex A, "
                "stack the real and imaginary parts of A and of y as rows"
            )
        if map_mode:
            raise ValueError('the prior NonNegative has no mode="map": its spike always wins')

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        from scipy.special import log_ndtr, ndtri_exp

        if is_complex:
            raise ValueError("the prior NonNegative is real")
        deviation = np.sqrt(self.var)
        tail = log_ndtr(self.mean / deviation) - rng.standard_exponential(shape)
        slab = np.maximum(self.mean - deviation * ndtri_exp(tail), 0)
        return np.where(rng.random(shape) < self.rate, slab, 0)

    def _guess(self, power: float, ratio: float) -> Self:
        rate = first_rate(self.rate, ratio)
        return self._with({"rate": rate, "mean": 0.0, "var": power / rate})

    def _power(self) -> float | None:
        from scipy.special import erfcx

        if self.var is None and (self.mean is None or not np.any(self.mean > 0)):
            return None
        mean = 0.0 if self.mean is None else self.mean
        if self.var is None:
            square = np.maximum(mean, 0) ** 2
        else:
            c = mean / np.sqrt(self.var)
            hazard = (2 / np.pi) ** 0.5 / erfcx(-c / 2**0.5)
            # Far below zero the sum cancels, and the slab is an exponential distribution.
            square = self.var * np.where(c > -100, 1 + c * (c + hazard), 2 / np.maximum(c * c, 1))
        return float(np.mean((0.1 if self.rate is None else self.rate) * square))

    def _landmarks(self) -> list[float]:
        return [0.0, max(self.mean, 0.0)]

    def _nearest_possible(self, x: Array) -> Array:
        return np.maximum(x, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Prior):
    """A dense signal; with Gaussian noise this is ridge regression.

    Parameters
    ----------
    mean, var : float, array or None

    Examples
    --------
    >>> from ampcore import priors
    >>> priors.Gaussian(var=3.0).posterior([4.0], 1.0)[:2]
    (array([3.]), array([0.75]))
    """

    mean: Parameter = 0.0
    var: Parameter = None

    _formula = "Gaussian"
    _kinds = {"mean": MEAN, "var": VARIANCE}
    _n_statistics = 3

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        return self.mean + np.sqrt(self.var) * standard_normal(shape, rng, is_complex)

    def _guess(self, power: float, ratio: float) -> Self:
        return self._with({"mean": 0.0, "var": power})

    def _power(self) -> float | None:
        return None if self.var is None else float(np.mean(_second_moment(self.mean, self.var)))

    def _landmarks(self) -> list[float]:
        return [self.mean]


@dataclass(frozen=True, eq=False, repr=False)
class Laplace(Prior):
    """Density proportional to ``exp(-abs(x) / scale)``.

    With ``mode="map"`` and ``AWGN(var)`` this is the lasso, which minimises
    ``||y - Ax||^2 / 2 + (var / scale) * ||x||_1``. Complex data needs ``mode="map"`` and a given
    `scale`, and the first term then has no factor of one half.

    Parameters
    ----------
    scale : float, array or None

    Examples
    --------
    >>> import ampcore
    >>> models = ampcore.priors.Laplace(scale=1.0), ampcore.channels.AWGN(var=1.0)
    >>> ampcore.gamp([[1, 0], [0, 1]], [3.0, 0.5], *models, mode="map").x.round(4) + 0
    array([2., 0.])
    """

    scale: Parameter = None

    _formula = "Laplace"
    _kinds = {"scale": SCALE}
    _n_statistics = 1

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        super()._check_use(size, is_complex, map_mode)
        if is_complex and (not map_mode or self.scale is None):
            raise ValueError('with complex data the prior Laplace needs mode="map" and a scale')

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        if is_complex:
            return rng.gamma(2, self.scale, shape) * np.exp(2j * np.pi * rng.random(shape))
        return rng.laplace(0, self.scale, shape)

    def _guess(self, power: float, ratio: float) -> Self:
        return self._with({"scale": (power / 2) ** 0.5})

    def _power(self) -> float | None:
        return None if self.scale is None else float(np.mean(2 * self.scale**2))


@dataclass(frozen=True, eq=False, repr=False)
class Flat(Prior):
    """No preference for any value; with Gaussian noise this is least squares. Needs m >= n.

    Examples
    --------
    >>> import ampcore
    >>> models = ampcore.priors.Flat(), ampcore.channels.AWGN(var=1.0)
    >>> ampcore.ep([[1], [1], [1]], [1.0, 2.0, 6.0], *models).x.round(2)
    array([3.])
    """

    _formula = "Flat"

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        raise ValueError("the prior Flat is not a distribution, so it cannot be sampled")

    def _guess(self, power: float, ratio: float) -> Self:
        return self

    def _power(self) -> None:
        return None


def _second_moment(mean: Parameter, var: Parameter) -> Parameter:
    return var if mean is None else var + abs(mean) ** 2
