"""What VAMP and EP need of the matrix: the cavities that follow from the sites."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from .. import _native
from .._matrix.base import PreparedMatrix
from .._matrix.centring import centre
from .._validation import Array

if TYPE_CHECKING:
    from .._native.messages import Sites

T = TypeVar("T")

Pair = tuple["Sites", "Sites"]  # one signal's sites for x, and for z


class LinearStep(ABC):
    """In the solvers' units."""

    first_step: float
    column_norms: Array | None = None  # what the sites pool their variances by, if they do
    row_norms: Array | None = None

    @abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abstractmethod
    def exchange(self, pairs: Sequence[Pair]) -> list[bool]:
        """Write the cavities of each pair, and say whether that worked."""

    def completed(self, x: Array, var: Array, z: Sites) -> Array:
        """The estimate, moved by any measurement that the iteration has left out."""
        return x


def shared_step(matrix: PreparedMatrix, kind: Callable[[PreparedMatrix, float], T]) -> T:
    """The matrix keeps its step of each kind, for all signals and calls."""
    return matrix._derived(kind, lambda: kind(matrix, centre(matrix, True, True).unit))


class PooledStep(LinearStep):
    """VAMP's step. With B = A / column_norms and pooled variances it needs only v B B^H + w I.

    Its methods take one signal's vector in each row.
    """

    first_step = 0.8
    column_norms: Array
    _values: Array  # the eigenvalues of B's Gram matrix that are not zero,
    _counts: Array  # and how often each occurs

    def __init__(self, m: int, column_norms: Array) -> None:
        self.row_norms, self.column_norms = np.ones(m), column_norms

    @abstractmethod
    def _solve(self, misfit: Array, pairs: Sequence[Pair]) -> tuple[Array, Array]:
        """B^H score and score, where score = (v B B^H + w I)^-1 misfit."""

    def exchange(self, pairs: Sequence[Pair]) -> list[bool]:
        x, z = (
            side[0].mean[None] if len(side) == 1 else np.array([sites.mean for sites in side])
            for side in zip(*pairs, strict=True)
        )
        pulls, scores = self._solve(z - self.forward(x), pairs)
        for k, pair in enumerate(pairs):
            _native.messages.pooled_cavities(*pair, self._values, self._counts, pulls[k], scores[k])
        return [True] * len(pairs)


def column_scales(matrix: PreparedMatrix, unit: float) -> Array:
    """The columns' norms; about the mean, if that is most of a column.

    The means make one singular direction, which the linear step deals with whatever its size.
    """
    moments = matrix._moments
    energy = moments.column_energy
    centred = energy - np.abs(moments.column_sums) ** 2 / matrix.shape[0]
    varies = centred > 1e-12 * energy
    if not varies.all():
        typical = np.median(centred[varies]) if varies.any() else np.inf
        centred = np.where(varies, centred, np.minimum(energy, typical))
    return np.where(2 * centred < energy, centred, energy) ** 0.5 / unit


def reciprocals(norms: Array) -> Array:
    """Zero for a zero column."""
    return 1 / np.where(norms > 0, norms, np.inf)
