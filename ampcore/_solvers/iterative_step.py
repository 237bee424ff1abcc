"""VAMP's linear step for a matrix that cannot be decomposed."""

from collections.abc import Callable

import numpy as np

from .._matrix.base import PreparedMatrix
from .._validation import Array
from .propagation import Gaussian, LinearStep, linear_step
from .spectral_step import SpectralStep, column_scales

_TOLERANCE = 1e-5
_MAX_PRODUCTS = 500  # in one solve


def vamp_step(matrix: PreparedMatrix, unit: float) -> LinearStep:
    if matrix._is_decomposable():
        return linear_step(matrix, SpectralStep)  # the same one that `recover` weighs evidence by
    gain = matrix._row_gain()
    return IterativeStep(matrix, unit) if gain is None else OrthogonalStep(matrix, unit, gain)


class _Pooled:
    first_step = 0.8

    def __init__(self, matrix: PreparedMatrix, unit: float) -> None:
        self._matrix, self._scale = matrix, 1 / unit

    def pool_entries(self, values: Array, power: int) -> Array:
        return np.asarray(values.mean())

    def pool_rows(self, values: Array, power: int) -> Array:
        return np.asarray(values.mean())

    def forward(self, x: Array) -> Array:
        return np.multiply(self._matrix._forward(x), np.float64(self._scale))

    def log_determinant(self, x_site: Gaussian, z_site: Gaussian) -> float:
        raise NotImplementedError("a determinant needs a decomposition")


class OrthogonalStep(_Pooled):
    """A A^H is a multiple of the identity, so a step is one product each way."""

    def __init__(self, matrix: PreparedMatrix, unit: float, gain: float) -> None:
        super().__init__(matrix, unit)
        self._gain = gain / unit**2

    def cavities(self, x_site: Gaussian, z_site: Gaussian) -> tuple[Gaussian, Gaussian]:
        (m, n), v, w = self._matrix.shape, x_site.var, z_site.var
        z = self.forward(x_site.mean)
        pull = self._matrix._adjoint((z_site.mean - z) * (self._scale * n / (m * self._gain)))
        r_var = (w * n / self._gain + v * (n - m)) / m
        return Gaussian(x_site.mean + pull, r_var), Gaussian(z, v * self._gain)


class IterativeStep(_Pooled):
    """Conjugate gradients on the short side, with unit columns; one probe estimates the traces."""

    def __init__(self, matrix: PreparedMatrix, unit: float) -> None:
        super().__init__(matrix, unit)
        self._live, self._norms = column_scales(matrix, unit)
        self._probe = np.random.default_rng(0).choice([-1.0, 1.0], min(matrix.shape))

    def pool_entries(self, values: Array, power: int) -> Array:
        scales = self._norms**power
        return (values * scales)[self._live].mean() / scales + 1e-300

    def _times(self, x: Array) -> Array:
        return self.forward(x / self._norms)

    def _adjoint_times(self, s: Array) -> Array:
        return self._matrix._adjoint(s) * (self._scale / self._norms)

    def cavities(self, x_site: Gaussian, z_site: Gaussian) -> tuple[Gaussian, Gaussian]:
        (m, n), n_live = self._matrix.shape, int(self._live.sum())
        v, w = float(self.pool_entries(x_site.var, 2)[0] * self._norms[0] ** 2), float(z_site.var)
        out, back = (self._adjoint_times, self._times)[:: 1 if m <= n else -1]

        def solve(vector: Array) -> Array:
            vector = vector.astype(np.result_type(vector, self._matrix.dtype))
            return conjugate_gradients(lambda u: v * back(out(u)) + w * u, vector, _TOLERANCE)

        misfit, answer = z_site.mean - self.forward(x_site.mean), solve(self._probe)
        trace = float((self._probe * answer).real.sum())
        gain = float((out(self._probe).conj() * out(answer)).real.sum())
        if m <= n:
            score = solve(misfit)
            pull, slope = self._adjoint_times(score), trace
            kept = max(n_live - v * gain, w * trace)
        else:
            pull = solve(self._adjoint_times(misfit))
            score, slope = (misfit - v * self._times(pull)) / w, max((m - v * gain) / w, trace)
            kept = max(w * trace - (n - n_live), 1e-3 * w * trace)
        r_var = np.where(self._live, kept / gain, 1e24) / self._norms**2
        return (
            Gaussian(x_site.mean + pull * (n_live / gain) / self._norms, r_var),
            Gaussian(z_site.mean - score * (m / slope), np.asarray(v * gain / slope)),
        )


def conjugate_gradients(
    times: Callable[[Array], Array], vector: Array, tolerance: float, limit: int = _MAX_PRODUCTS
) -> Array:
    from scipy.sparse.linalg import LinearOperator, cg

    system = LinearOperator((len(vector),) * 2, times, dtype=vector.dtype)
    return cg(system, vector, rtol=tolerance, maxiter=limit)[0]
