"""The channel of a sensor that saturates, whose formula keeps the two limits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from .._validation import Array
from .base import FIRST_NOISE, Channel, add_noise
from .parameters import NOISE, Kind, Parameter


@dataclass(frozen=True, eq=False, repr=False)
class Clipped(Channel):
    """A sensor that saturates: ``y = numpy.clip(z + noise, low, high)``, for real data.

    Parameters
    ----------
    low, high : float
        The limits. A measurement at one of them says only that z plus the noise lay beyond it.
    var : float, array or None
        The variance of the Gaussian noise.

    Examples
    --------
    >>> from ampcore import channels
    >>> channels.Clipped(-1.0, 1.0, var=0.0).sample([-5.0, 0.25, 5.0])
    array([-1.  ,  0.25,  1.  ])
    """

    low: float = -math.inf
    high: float = math.inf
    var: Parameter = None

    _formula = "Clipped"
    _kinds: ClassVar[dict[str, Kind]] = {"var": NOISE}
    _n_statistics = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("low", "high"):
            if not isinstance(value := getattr(self, name), Real):
                raise TypeError(f"{self._label(name)} must be a real number, not {value!r}")
            vars(self)[name] = float(value)
        if not self.low < self.high:
            raise ValueError(f"{self._label('low')} must be below high, not {self.low}")

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        super()._check_use(size, is_complex, map_mode)
        if is_complex:
            raise ValueError("the channel Clipped needs real A, x and y")

    def _encode(self, y: Array) -> Array:
        # In single precision, a measurement that was clipped is only near its limit.
        with np.errstate(over="ignore"):
            low, high = y.dtype.type(self.low), y.dtype.type(self.high)
        if np.any((y < low) | (y > high)):
            raise ValueError(f"for the channel Clipped, y must be in [{self.low}, {self.high}]")
        return np.where(y == low, self.low, np.where(y == high, self.high, y.astype(float)))

    def _bind(self, start: Self, unit: float, noise_floor: float = 0.0) -> Any:
        formula: Any = super()._bind(start, unit, noise_floor)
        formula.set_limits(self.low / unit, self.high / unit)
        return formula

    def _draw(self, z: Array, rng: np.random.Generator) -> Array:
        return self._noiseless(add_noise(z, self.var, rng))

    def _guess(self, power: float) -> Self:
        return self._with({"var": FIRST_NOISE * power})

    def _noiseless(self, z: Array) -> Array:
        return np.clip(z, self.low, self.high)

    def _outcomes(self) -> Array:
        raise ValueError("state_evolution does not take the channel Clipped; Quantized can clip")
