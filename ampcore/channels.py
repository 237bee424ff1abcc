"""Channels: how the measurements y arise from z = Ax.

A parameter is a number or has one value per measurement. One that is left as None is learned from
the data. With complex data the noise is circular, and `var` is the mean of its squared modulus.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ._models.base import FIRST_NOISE, Channel, add_noise
from ._models.clipped import Clipped
from ._models.parameters import NOISE, RATE, SCALE, Parameter
from ._models.quantized import Quantized
from ._validation import Array

__all__ = ["AWGN", "Channel", "Clipped", "Logistic", "Outliers", "Probit", "Quantized", "Sign"]

_LOGISTIC_VARIANCE = np.pi**2 / 3  # at scale 1


@dataclass(frozen=True, eq=False, repr=False)
class AWGN(Channel):
    """Additive white Gaussian noise.

    Parameters
    ----------
    var : float, array or None
        The noise variance; 0 is the noiseless case.

    Examples
    --------
    >>> from ampcore import channels
    >>> channels.AWGN(var=1.0).posterior(y=[4.0], p=0.0, var=3.0)[:2]
    (array([3.]), array([0.75]))
    """

    var: Parameter = None

    _formula = "AWGN"
    _kinds = {"var": NOISE}
    _n_statistics = 2

    def _draw(self, z: Array, rng: np.random.Generator) -> Array:
        return add_noise(z, self.var, rng)

    def _guess(self, power: float) -> Self:
        return self._with({"var": FIRST_NOISE * power})


@dataclass(frozen=True, eq=False, repr=False)
class Outliers(Channel):
    """Gaussian noise that is now and then much larger.

    Parameters
    ----------
    rate : float in [0, 1], array or None
        The expected fraction of outliers.
    var, outlier_var : float, array or None
        The noise variance of an ordinary measurement, and of an outlier.

    Examples
    --------
    >>> from ampcore import channels
    >>> channel = channels.Outliers(rate=0.1, var=0.01, outlier_var=1e4)
    >>> channel.posterior(y=[1.0, 50.0], p=0.0, var=1.0)[0].round(1)
    array([1., 0.])
    """

    rate: Parameter = None
    var: Parameter = None
    outlier_var: Parameter = None

    _formula = "Outliers"
    _kinds = {"rate": RATE, "var": NOISE, "outlier_var": NOISE}
    _n_statistics = 5

    def _draw(self, z: Array, rng: np.random.Generator) -> Array:
        is_outlier = rng.random(z.shape) < self.rate
        return add_noise(z, np.where(is_outlier, self.outlier_var, self.var), rng)

    def _guess(self, power: float) -> Self:
        return self._with({"rate": 0.1, "var": FIRST_NOISE * power, "outlier_var": 2 * power})


class _OneBit(Channel):
    _measures_values = False

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        super()._check_use(size, is_complex, map_mode)
        if is_complex:
            raise ValueError(f"the channel {type(self).__name__} needs real A, x and y")

    def _encode(self, y: Array) -> Array:
        others = y[y != 1]
        if others.size and not (others[0] in (0, -1) and np.all(others == others[0])):
            raise ValueError(
                f"for the channel {type(self).__name__}, y must be -1 and 1, 0 and 1, or boolean; "
                f"it holds {np.unique(y)[:5]}"
            )
        return self._noiseless(y)

    def _outcomes(self) -> Array:
        return np.array([-1.0, 1.0])

    def _sees_only_signs(self) -> bool:
        return True

    def _fixes_scale(self) -> bool:
        return not self._unknown and any(np.any(value) for value in vars(self).values())

    def _noiseless(self, z: Array) -> Array:
        return np.where(z > 0, 1.0, -1.0)


@dataclass(frozen=True, eq=False, repr=False)
class Probit(_OneBit):
    """The sign of z plus Gaussian noise. `y` is ±1, 0/1 or boolean.

    Parameters
    ----------
    var : float, array or None
        The variance of the noise.

    Examples
    --------
    >>> from ampcore import channels
    >>> channels.Probit(var=1.0).posterior(y=[-1, 1], p=0.0, var=1.0)[0].round(3)
    array([-0.564,  0.564])
    """

    var: Parameter = None

    _formula = "Probit"
    _kinds = {"var": NOISE}
    _n_statistics = 2

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        super()._check_use(size, is_complex, map_mode)
        if map_mode and self.var is not None and np.any(self.var == 0):
            raise ValueError(
                'with mode="map" a noiseless one-bit channel gives x = 0; use Probit with var > 0'
            )

    def _draw(self, z: Array, rng: np.random.Generator) -> Array:
        return self._noiseless(add_noise(z, self.var, rng))

    def _guess(self, power: float) -> Self:
        return self._with({"var": FIRST_NOISE * power})


class Sign(Probit):
    """The sign of z, without noise. `y` is ±1, 0/1 or boolean.

    Signs say nothing about the length of x, so the estimate takes it from the prior.

    Examples
    --------
    >>> from ampcore import channels
    >>> channels.Sign().sample([-0.2, 3.0])
    array([-1.,  1.])
    """

    def __init__(self) -> None:
        super().__init__(0.0)

    def __repr__(self) -> str:
        return "Sign()"


@dataclass(frozen=True, eq=False, repr=False)
class Logistic(_OneBit):
    """Logistic regression: y is 1 with probability ``1 / (1 + exp(-z / scale))``.

    `y` is ±1, 0/1 or boolean.

    Parameters
    ----------
    scale : float, array or None
        Only the ratio of x to `scale` shows in y. Give 1 for coefficients that are log-odds.

    Examples
    --------
    >>> from ampcore import channels
    >>> channels.Logistic(scale=1.0).posterior(y=[0, 1], p=0.0, var=1.0)[0].round(2)
    array([-0.41,  0.41])
    """

    scale: Parameter = None

    _formula = "Logistic"
    _kinds = {"scale": SCALE}
    _n_statistics = 2

    def _draw(self, z: Array, rng: np.random.Generator) -> Array:
        return self._noiseless(z + rng.logistic(0, self.scale, z.shape))

    def _guess(self, power: float) -> Self:
        return self._with({"scale": (FIRST_NOISE * power / _LOGISTIC_VARIANCE) ** 0.5})

    def _noise_var(self, values: Array) -> float:
        return _LOGISTIC_VARIANCE * float(values[0]) ** 2

    def _size_of_z(self, y: Array) -> float:
        return 0.0 if self.scale is None else float(np.mean(self.scale)) * _LOGISTIC_VARIANCE**0.5
