"""EP's linear step: a Cholesky factorisation each time, on SciPy's BLAS alone."""

from typing import Any

import numpy as np
from scipy import linalg

from .._matrix.base import PreparedMatrix
from .._memory import require_memory
from .._validation import Array
from .propagation import Gaussian

_VAGUE = 1e24
_RIDGES = (1e-14, 1e-11, 1e-8)  # relative to the diagonal; the first that works is used
_LEAST = 1e-9  # what may be left of a difference that gives a cavity's variance


class ExactStep:
    first_step = 0.85

    def __init__(self, matrix: PreparedMatrix, unit: float) -> None:
        if not matrix._is_explicit():
            raise ValueError("ep would have to make this large A dense; use recover, gamp or vamp")
        require_memory(matrix._ep_bytes(), "ep's factorisation", "gamp")
        self._is_dead = matrix._moments.row_energy == 0
        self._is_wide = matrix.shape[0] <= matrix.shape[1]
        array = np.multiply(matrix._dense(), np.float64(1 / unit))
        self._short = np.asfortranarray(array if self._is_wide else array.conj().T)

    def pool_entries(self, values: Array, power: int) -> Array:
        return values

    pool_rows = pool_entries

    def _times(self, vector: Array, adjoint: bool) -> Array:
        if vector.dtype.kind == "c" and self._short.dtype.kind != "c":
            return self._times(vector.real, adjoint) + 1j * self._times(vector.imag, adjoint)
        gemv: Any = linalg.get_blas_funcs("gemv", [self._short])
        return gemv(1.0, self._short, vector, trans=2 * (adjoint == self._is_wide))

    def forward(self, x: Array) -> Array:
        return self._times(x, False)

    def _factor(self, long: Array, diagonal: Array) -> Array:
        """The lower Cholesky factor of S = B long B^H + diagonal; B is A or A^H, the wide one."""
        name = "herk" if self._short.dtype.kind == "c" else "syrk"
        rank_update: Any = linalg.get_blas_funcs(name, [self._short])
        cholesky: Any = linalg.get_lapack_funcs("potrf", [self._short])
        system = rank_update(1.0, self._short * np.sqrt(long), lower=True)
        sums = system.diagonal() + diagonal
        for ridge in _RIDGES:
            np.fill_diagonal(system, sums * (1 + ridge))
            factor, failed = cholesky(system, lower=True)
            if not failed:
                return factor
        raise np.linalg.LinAlgError

    def log_determinant(self, x_site: Gaussian, z_site: Gaussian) -> float:
        v, w = x_site.var, z_site.var
        factor = self._factor(v, w) if self._is_wide else self._factor(1 / w, 1 / v)
        outer = 0.0 if self._is_wide else np.log(v).sum() + np.log(w).sum()
        return float(2 * np.log(factor.diagonal().real).sum() + outer)

    def _invert(self, long: Array, diagonal: Array, vector: Array) -> tuple[Array, Array, Array]:
        """S^-1 vector, diag(S^-1) and diag(B^H S^-1 B)."""
        multiply: Any = linalg.get_blas_funcs("trmm", [self._short])
        invert: Any = linalg.get_lapack_funcs("trtri", [self._short])
        factor = self._factor(long, diagonal)
        solution = linalg.cho_solve((factor, True), vector, check_finite=False)
        inverse = invert(factor, lower=True, overwrite_c=True)[0]
        return (
            solution,
            _squares(inverse),
            _squares(multiply(1.0, inverse, self._short, lower=True)),
        )

    def cavities(self, x_site: Gaussian, z_site: Gaussian) -> tuple[Gaussian, Gaussian]:
        v, w = x_site.var, z_site.var
        misfit = z_site.mean - self.forward(x_site.mean)
        if self._is_wide:
            score, slope, gain = self._invert(v, w, misfit)
            pull = self._times(score, True)
            x_share, z_share = np.maximum(1 - v * gain, _LEAST), np.maximum(1 - w * slope, _LEAST)
        else:
            move, x_var, z_var = self._invert(1 / w, 1 / v, self._times(misfit / w, True))
            x_share, z_share = x_var / v, z_var / w
            pull, gain = move / v, np.maximum(1 - x_share, _LEAST) / v
            score, slope = (misfit - self.forward(move)) / w, np.maximum(1 - z_share, _LEAST) / w
            x_share, z_share = np.maximum(x_share, 1e-60), np.maximum(z_share, 1e-60)
        gain = np.maximum(gain, 1 / _VAGUE)
        return (
            Gaussian(x_site.mean + pull / gain, x_share / gain),
            # A zero row's z is known exactly, which no site can express.
            Gaussian(
                np.where(self._is_dead, 0, z_site.mean - score / slope),
                np.where(self._is_dead, w, z_share / slope),
            ),
        )


def _squares(columns: Array) -> Array:
    return np.einsum("ij,ij->j", columns, columns.conj()).real
