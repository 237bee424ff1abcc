"""A shortcut to the length of x, which one-bit data hardly constrain.

Multiplying every message by one factor is the slowest mode of the iteration. The cost's slope along
it is known in closed form, and is zero at a fixed point, so a Newton step can be taken directly.
"""

import math

import numpy as np

from .._validation import Array
from .snapshot import BLEND, CAVITY, SENT

_LARGEST_STEP = 0.05  # in the logarithm of the factor
# The power of the factor that each field's mean and real row take.
_INPUT_POWERS = np.array([[-1, -2], [1, 2], [-1, -2], [1, 2], [1, 0]])[:, :, None]
_OUTPUT_POWERS = np.array([[1, 2], [-1, -2], [-1, 0], [1, 2], [0, 0]])[:, :, None]


def correct_length(
    inputs: Array, outputs: Array, live_columns: Array, live_rows: Array, noise: float, step: float
) -> None:
    """Rescale two real snapshots in place. `noise` is the variance added before the threshold."""
    n, m = len(live_columns), len(live_rows)
    (x, x_var), (r, r_var) = inputs[SENT, :, :n], inputs[CAVITY, :, :n]
    (s, s_var), (p, p_var) = outputs[SENT, :, :m], outputs[CAVITY, :, :m]
    slope = (live_columns * (x_var - x * (r - x)) / r_var).sum()
    slope += (live_rows * (p * s + p_var * (s * s - s_var))).sum()
    non_zeros = (live_columns * inputs[BLEND, 1, :n]).sum()
    factor = length_factor(step * slope, non_zeros, noise * (live_rows * s_var).sum())
    inputs *= factor**_INPUT_POWERS
    outputs *= factor**_OUTPUT_POWERS


def length_factor(slope: float, non_zeros: float, noisy_rows: float) -> float:
    # Each non-zero resists like one Gaussian observation of the scale, and so does the noise.
    curvature = 1 + 2 * (non_zeros + noisy_rows)
    return math.exp(max(-_LARGEST_STEP, min(_LARGEST_STEP, slope / curvature)))
