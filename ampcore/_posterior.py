"""What a `Fit` can say beyond its summary: draws, quantiles and credible sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._models.base import standard_normal
from ._validation import Array

if TYPE_CHECKING:
    from ._models.base import Prior


class Posterior(ABC):
    """Of one signal."""

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator) -> Array:
        """One draw of x in each row."""

    @abstractmethod
    def quantiles(self, shares: Array) -> Array:
        """A row for each share; of the real and imaginary parts apart."""

    @abstractmethod
    def credible_sets(self, level: float) -> list[Array]: ...

    @abstractmethod
    def times(self, factors: Any) -> Self:
        """The posterior of x * factors."""


@dataclass(frozen=True)
class Marginals(Posterior):
    """Independent entries, each zero or else Gaussian, with the moments that were reported.

    That is what message passing itself believes under a Bernoulli-Gaussian prior.
    """

    x: Array
    var: Array
    support_prob: Array
    prior: Prior

    def _slab(self) -> tuple[Array, Array, Array]:
        """The probability, mean and standard deviation of each entry's part that is not zero."""
        x, var = self.x.astype(np.result_type(self.x, float)), self.var.astype(float)
        squares = np.abs(x) ** 2
        # No less than this can give the entry its mean and its variance.
        prob = np.maximum(self.support_prob, squares / (squares + var + 1e-300)) + 1e-300
        mean = x / prob
        return prob, mean, np.sqrt(np.maximum(var / prob - (1 - prob) * np.abs(mean) ** 2, 0))

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        (prob, mean, deviation), shape = self._slab(), (size, len(self.x))
        slab = mean + deviation * standard_normal(shape, rng, np.iscomplexobj(mean))
        return self.prior._nearest_possible(np.where(rng.random(shape) < prob, slab, 0))

    def quantiles(self, shares: Array) -> Array:
        from scipy.special import ndtr, ndtri

        prob, mean, deviation = self._slab()

        def of_part(centre: Array, spread: Array) -> Array:
            with np.errstate(all="ignore"):
                negative = prob * np.where(spread > 0, ndtr(-centre / spread), centre < 0)
            # The spike at zero takes up the shares from `negative` to `negative + 1 - prob`.
            is_below, beyond = shares[:, None] < negative, shares[:, None] - (1 - prob)
            within = np.where(is_below, shares[:, None], beyond) / prob
            value = centre + spread * ndtri(np.clip(within, 1e-300, 1 - 1e-16))
            return np.where(is_below | (beyond > negative), value, 0)

        if not np.iscomplexobj(mean):
            return self.prior._nearest_possible(of_part(mean, deviation))
        real, imag = (of_part(part, deviation / 2**0.5) for part in (mean.real, mean.imag))
        return real + 1j * imag

    def credible_sets(self, level: float) -> list[Array]:
        return list(np.flatnonzero(self.support_prob >= level)[:, None])

    def times(self, factors: Any) -> Self:
        return replace(self, x=self.x * factors, var=self.var * factors**2)
