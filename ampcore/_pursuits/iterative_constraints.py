"""The linear algebra of `irls` from products alone, for a matrix too large to write out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from .._krylov import conjugate_gradients
from .._matrix.base import PreparedMatrix
from .._validation import Array
from .._vectors import as_planes, from_planes
from .cones import Scaling, inner
from .constraints import Columns, Constraints

_MAX_PRODUCTS = 2000  # in one solve


class IterativeColumns(Columns):
    def __init__(self, matrix: PreparedMatrix, chosen: Array, norms: Array, planes: int) -> None:
        dtype = complex if planes == 2 else float

        def times(values: Array) -> Array:
            x = np.zeros(matrix.shape[1], dtype)
            x[chosen] = values / norms
            return matrix._forward(x).astype(dtype)

        def adjoint_times(vector: Array) -> Array:
            return matrix._adjoint(vector)[chosen] / norms

        shape = (matrix.shape[0], len(norms))
        self._operator: Any = LinearOperator(shape, times, adjoint_times, dtype=dtype)
        self.tolerance = float(np.finfo(matrix.dtype).eps)

    def _least_squares(self, operator: Any, vector: Array) -> Array:
        tolerance = self.tolerance
        return lsqr(operator, vector, atol=tolerance, btol=tolerance, iter_lim=_MAX_PRODUCTS)[0]

    def times(self, values: Array) -> Array:
        return self._operator.matvec(values)

    def adjoint_times(self, vector: Array) -> Array:
        return self._operator.rmatvec(vector)

    def solve(self, vector: Array) -> Array:
        return self._least_squares(self._operator, vector)

    def solve_adjoint(self, values: Array) -> Array:
        return self._least_squares(self._operator.H, values)


class IterativeConstraints(Constraints):
    def __init__(self, matrix: PreparedMatrix, planes: int) -> None:
        energy = matrix._moments.column_energy
        self.planes, self.live, self.norms = planes, energy > 0, energy[energy > 0] ** 0.5
        self._source, self._gains = matrix, 1.0
        self._all = self.columns(np.ones(len(self.norms), bool))

    def translate(self, y: Array) -> tuple[Array, float]:
        inside = self.forward(self.least_norm(y))
        outside = self.length(y - inside)
        return (
            (inside, outside) if outside > self._all.tolerance**0.5 * self.length(y) else (y, 0.0)
        )

    def forward(self, x: Array) -> Array:
        return self._all.times(x)

    def adjoint(self, vector: Array) -> Array:
        return self._all.adjoint_times(vector)

    def least_norm(self, y: Array) -> Array:
        return self._all.solve(y)

    def columns(self, chosen: Array) -> IterativeColumns:
        numbers = np.flatnonzero(self.live)[chosen]
        return IterativeColumns(self._source, numbers, self.norms[chosen], self.planes)

    def weighted(self, entries: Scaling, residual: Scaling | None) -> Callable[[Array], Array]:
        axis, extra = entries.axis[1:], residual is not None

        def times(vector: Array) -> Array:
            pull = self.adjoint(from_planes(vector[extra:].reshape(self.planes, -1)))
            pull = as_planes(pull, self.planes)
            x = entries.size**2 * (pull + 2 * axis * inner(axis, pull))
            product = as_planes(self.forward(from_planes(x)), self.planes).ravel()
            if residual is None:
                return product
            return np.append(0.0, product) + residual(residual(vector[:, None]))[:, 0]

        tolerance = self._all.tolerance**0.6
        return lambda vector: conjugate_gradients(times, vector, tolerance, _MAX_PRODUCTS)
