"""Small operations on real or complex vectors."""

import numpy as np

from . import _native
from ._validation import Array


def real_inner(left: Array, right: Array) -> float:
    """Re(left^H right), summed in double precision."""
    # Not a BLAS dot product, which would wake BLAS's threads to compete with ours.
    return _native.messages.real_inner(left, right)


def squared_norm(vector: Array) -> float:
    return real_inner(vector, vector)


def norm(vector: Array) -> float:
    return squared_norm(vector) ** 0.5


def as_planes(vector: Array, planes: int) -> Array:
    """The inverse of `from_planes`."""
    return vector[None] if planes == 1 else np.array([vector.real, vector.imag])


def from_planes(planes: Array) -> Array:
    """Its first axis holds the real part, and then the imaginary one if there is one."""
    return planes[0] if len(planes) == 1 else planes[0] + 1j * planes[1]
