"""Small operations on real or complex vectors."""

import numpy as np

from ._validation import Array


def squared_norm(vector: Array) -> float:
    # Not a BLAS dot product, which would wake BLAS's threads to compete with ours.
    return float(np.square(np.abs(vector)).sum())


def from_planes(planes: Array) -> Array:
    """Its first axis holds the real part, and then the imaginary one if there is one."""
    return planes[0] if len(planes) == 1 else planes[0] + 1j * planes[1]
