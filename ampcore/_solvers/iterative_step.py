"""VAMP's linear step for a matrix that cannot be decomposed."""

from collections.abc import Callable, Sequence

import numpy as np

from .._krylov import conjugate_gradients, lanczos
from .._matrix.base import PreparedMatrix
from .._validation import Array
from .linear_step import Pair, PooledStep, column_scales, reciprocals
from .spectral_step import SpectralStep

_TOLERANCE = 1e-5
_GAIN = 0.1  # a solve that starts within the tolerance still cuts its residual to this fraction
_MAX_PRODUCTS = 500  # in one solve


def vamp_step(matrix: PreparedMatrix, unit: float) -> PooledStep:
    if matrix._is_decomposable():
        return SpectralStep(matrix, unit)
    gain = matrix._row_gain()
    return IterativeStep(matrix, unit) if gain is None else OrthogonalStep(matrix, unit, gain)


class _ProductStep(PooledStep):
    def __init__(self, matrix: PreparedMatrix, unit: float, column_norms: Array) -> None:
        super().__init__(matrix.shape[0], column_norms)
        self._matrix, self._scale = matrix, np.float64(1 / unit)

    def forward(self, x: Array) -> Array:
        return _each_row(self._matrix._forward, x) * self._scale


class OrthogonalStep(_ProductStep):
    """A A^H is a multiple of the identity, so a step is one product each way."""

    def __init__(self, matrix: PreparedMatrix, unit: float, gain: float) -> None:
        m, n = matrix.shape
        super().__init__(matrix, unit, np.ones(n))
        self._values, self._counts = np.array([gain / unit**2]), np.array([float(m)])

    def _solve(self, misfit: Array, pairs: Sequence[Pair]) -> tuple[Array, Array]:
        for row, (x, z) in zip(misfit, pairs, strict=True):
            row /= x.pooled_var * self._values[0] + z.pooled_var
        return _each_row(self._matrix._adjoint, misfit * self._scale), misfit


class IterativeStep(_ProductStep):
    """Conjugate gradients on the short side. One probe's Lanczos quadrature gives the spectrum."""

    def __init__(self, matrix: PreparedMatrix, unit: float) -> None:
        super().__init__(matrix, unit, column_scales(matrix, unit))
        self._factors, live = reciprocals(self.column_norms * unit), self.column_norms > 0
        self._is_wide = matrix.shape[0] <= live.sum()
        size = matrix.shape[not self._is_wide]
        probe = np.random.default_rng(0).choice([-1.0, 1.0], size) * (self._is_wide or live)
        self._values, self._counts = lanczos(self._gram_times, probe, _TOLERANCE, _MAX_PRODUCTS)

    def _times(self, x: Array) -> Array:
        return self._matrix._forward(x * self._factors)

    def _adjoint_times(self, s: Array) -> Array:
        return self._matrix._adjoint(s) * self._factors

    def _gram_times(self, vector: Array) -> Array:
        if self._is_wide:
            return self._times(self._adjoint_times(vector))
        return self._adjoint_times(self._times(vector))

    def _solve(self, misfit: Array, pairs: Sequence[Pair]) -> tuple[Array, Array]:
        pulls, scores = zip(*map(self._solve_one, misfit, pairs), strict=True)
        return np.array(pulls), np.array(scores)

    def _solve_one(self, misfit: Array, pair: Pair) -> tuple[Array, Array]:
        x, z = pair
        v, w = x.pooled_var, z.pooled_var

        def solve(vector: Array, guess: Array) -> Array:
            def times(u: Array) -> Array:
                return v * self._gram_times(u) + w * u

            return conjugate_gradients(times, vector, _TOLERANCE, _MAX_PRODUCTS, guess, _GAIN)

        # At a fixed point the answer follows from the last cavities.
        if self._is_wide:
            score = solve(misfit, (z.mean - z.cavity_mean) / (z.var + z.cavity_var))
            return self._adjoint_times(score), score
        guess = (x.cavity_mean - x.mean) / (x.var + x.cavity_var) * reciprocals(self.column_norms)
        pull = solve(self._adjoint_times(misfit), guess)
        return pull, (misfit - v * self._times(pull)) / w


def _each_row(product: Callable[[Array], Array], rows: Array) -> Array:
    if rows.ndim == 1:
        return product(rows)
    return product(rows[0])[None] if len(rows) == 1 else np.array([product(row) for row in rows])
