"""The kinds of model parameter: their range, their units and their place in a formula."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._validation import Array, as_float_array, check_finite

Value = float | complex | Array
Parameter = Any  # a number, one number per entry, or None to learn it


@dataclass(frozen=True)
class Kind:
    power: int  # the parameter scales as this power of the variable that the model describes
    low: float
    high: float
    open_below: bool
    learned_range: tuple[float, float]  # in the solvers' units
    may_be_complex: bool = False
    is_noise: bool = False  # held above the rounding error of Ax

    def check(self, name: str, value: Any) -> Value:
        array = as_float_array(name, value)
        if array.ndim > 1:
            raise ValueError(f"{name} must be a number or one value per entry, not {array.shape}")
        check_finite(name, array)
        if array.dtype.kind == "c":
            if not self.may_be_complex:
                raise TypeError(f"{name} must be real")
        elif np.any((array < self.low) | (array > self.high)) or (
            self.open_below and np.any(array == self.low)
        ):
            interval = f"{'(' if self.open_below else '['}{self.low:g}, {self.high:g}]"
            raise ValueError(f"{name} must be in {interval}, not {value}")
        if array.ndim == 0:
            return array.item()
        array = array.astype(np.promote_types(array.dtype, float))
        array.flags.writeable = False
        return array


RATE = Kind(0, 0.0, 1.0, False, (1e-9, 1.0))
MEAN = Kind(1, -math.inf, math.inf, False, (-1e12, 1e12), may_be_complex=True)
REAL_MEAN = Kind(1, -math.inf, math.inf, False, (-1e12, 1e12))
SCALE = Kind(1, 0.0, math.inf, True, (1e-15, 1e12))
VARIANCE = Kind(2, 0.0, math.inf, True, (1e-30, 1e20))
NOISE = Kind(2, 0.0, math.inf, False, (0.0, 1e20), is_noise=True)
