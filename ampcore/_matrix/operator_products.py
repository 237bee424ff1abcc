"""GAMP's four products with a centred matrix, from those of an operator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._validation import Array
from .._vectors import real_inner, squared_norm
from .base import PreparedMatrix
from .centring import Centring

Squares = Callable[[Array, bool], Array]  # a vector's product with |A|^2, or with its transpose


class OperatorProducts:
    """Without the operator's own |A|^2, the centred one is taken to be of rank one."""

    def __init__(
        self,
        matrix: PreparedMatrix,
        squares: Squares | None,
        centring: Centring,
        dtype: np.dtype[Any],
    ) -> None:
        self._matrix, self._unit, self._dtype = matrix, centring.unit, dtype
        self._squares = squares
        self._offsets = gamma, c = centring.row_offsets, centring.column_offsets
        self._is_centred = bool(centring.corner)
        moments = matrix._moments
        self._energy = [
            np.maximum(energy - offset_energy(own, other), 1e-12 * energy) / self._unit**2
            for energy, own, other in (
                (moments.row_energy, gamma, c),
                (moments.column_energy, c, gamma),
            )
        ]
        self._total = float(self._energy[1].sum()) or 1.0

    def forward(self, mean: Array, var: Array) -> tuple[Array, Array]:
        return self._multiply(mean, var, 0)

    def adjoint(self, mean: Array, var: Array) -> tuple[Array, Array]:
        return self._multiply(mean, var, 1)

    def _multiply(self, mean: Array, var: Array, side: int) -> tuple[Array, Array]:
        out_mean = np.empty((len(mean), self._matrix.shape[side]), self._dtype)
        out_var = np.empty(out_mean.shape, var.dtype)
        for k in range(len(mean)):
            out_mean[k], out_var[k] = self._means(mean[k], side), self._variances(var[k], side)
        return out_mean, out_var

    def _plain(self, vector: Array, side: int) -> Array:
        return self._matrix._adjoint(vector) if side else self._matrix._forward(vector)

    def _own_and_other(self, side: int) -> tuple[Array, Array]:
        gamma, c = self._offsets
        return (c.conj(), gamma.conj()) if side else (gamma, c)

    def _means(self, vector: Array, side: int) -> Array:
        product = self._plain(vector, side)
        if self._is_centred:
            own, other = self._own_and_other(side)
            product = product - own * vector.sum() - (other * vector).sum()
        return product / self._unit

    def _variances(self, var: Array, side: int) -> Array:
        own_energy, other_energy = self._energy[side], self._energy[1 - side]
        if self._squares is None:
            return own_energy * (real_inner(other_energy, var) / self._total)
        squares = self._squares(var, side == 1)
        if self._is_centred:
            # |a - o|^2 = |a|^2 - 2 Re(a conj(o)) + |o|^2, with o = own + other.
            own, other = self._own_and_other(side)
            cross = own.conj() * (self._plain(var, side) - (other * var).sum())
            cross = cross + self._plain(other.conj() * var, side)
            squares = (
                squares - 2 * cross.real + abs(own) ** 2 * var.sum() + (abs(other) ** 2 * var).sum()
            )
        return np.maximum(squares, 0) / self._unit**2


def offset_energy(own: Array, other: Array) -> Array:
    """The sum over j of |own[i] + other[j]|^2."""
    cross = 2 * (own.conj() * other.sum()).real
    return len(other) * np.abs(own) ** 2 + cross + squared_norm(other)
