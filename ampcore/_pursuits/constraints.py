"""The linear algebra of `irls`, in double precision and on SciPy's BLAS alone.

NumPy bundles another BLAS, and a loop that alternates between the two has their threads compete.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from .._validation import Array
from .._vectors import from_planes
from .cones import Scaling, inner

_WELL_CONDITIONED = 1e-6  # the reciprocal condition number of A A^H that needs no SVD
_PARALLEL = 8 * 2.0**-52  # the distance between unit columns that is only rounding


def _product(matrix: Array, vector: Array, adjoint: bool = False) -> Array:
    gemv: Any = linalg.blas.zgemv if matrix.dtype.kind == "c" else linalg.blas.dgemv
    return gemv(1.0, matrix, vector, trans=2 * adjoint)


def _worth_using(units: Array, norms: Array) -> Array:
    """Leave out zero columns, and all but the longest, so cheapest, of parallel ones."""
    live = norms > 0
    probe = np.random.default_rng(0).standard_normal(len(units))
    keys = np.abs(_product(units, (probe / linalg.norm(probe)).astype(units.dtype), True))
    order = np.flatnonzero(live)[np.argsort(keys[live])]
    for place in np.flatnonzero(np.diff(keys[order]) <= _PARALLEL):
        first, second = sorted(order[place : place + 2])
        phase = np.sign((units[:, first].conj() * units[:, second]).sum())
        if linalg.norm(units[:, second] - phase * units[:, first]) <= _PARALLEL:
            is_longer = norms[second] > norms[first] * (1 + _PARALLEL)
            order[place + 1], spare = (second, first) if is_longer else (first, second)
            live[spare] = False
    return live


class Columns:
    """Some columns, and least-norm least squares with them, each row weighted by its gain."""

    def __init__(self, matrix: Array, gains: Array | float) -> None:
        self._matrix = np.asfortranarray(matrix)
        inverse = linalg.pinv((matrix.T * gains).T, check_finite=False)
        self._inverse = np.asfortranarray(inverse * gains)

    def times(self, values: Array) -> Array:
        return _product(self._matrix, values)

    def adjoint_times(self, vector: Array) -> Array:
        return _product(self._matrix, vector, True)

    def solve(self, vector: Array) -> Array:
        return _product(self._inverse, vector)

    def solve_adjoint(self, values: Array) -> Array:
        return _product(self._inverse, values, True)


class Constraints:
    """Independent rows that say what those of A say, over A's distinct columns at unit norm.

    With `exact` the rows may be mixed freely; otherwise distances must be kept.
    """

    def __init__(self, array: Array, planes: int, exact: bool) -> None:
        self.planes = planes
        matrix = array.astype(complex if planes == 2 else float, order="F")
        norms = np.linalg.norm(matrix, axis=0)
        matrix /= np.where(norms > 0, norms, 1.0)
        self.live = _worth_using(matrix, norms)
        self.norms, self._matrix = norms[self.live], np.asfortranarray(matrix[:, self.live])
        self._range: Array | None = None  # an orthonormal basis, if the rows are not A's own
        self._gains: Array | float = 1.0
        self._factor = self._gram_factor()
        if self._factor is None and self.live.any():
            left, singular, right = linalg.svd(
                self._matrix, full_matrices=False, check_finite=False
            )
            kept = singular > singular[0] * np.finfo(array.dtype).eps * 4 * max(array.shape) ** 0.5
            self._range, self._gains = (
                np.asfortranarray(left[:, kept]),
                singular[kept] if exact else 1.0,
            )
            weights = singular[kept] / self._gains
            self._matrix = np.asfortranarray(weights[:, None] * right[kept])
            self._factor = np.diag(weights)

    def _gram_factor(self) -> Array | None:
        if len(self._matrix) > self._matrix.shape[1]:
            return None
        rank_update: Any = linalg.blas.zherk if self.planes == 2 else linalg.blas.dsyrk
        cholesky: Any = linalg.get_lapack_funcs("potrf", [self._matrix])
        condition: Any = linalg.get_lapack_funcs("pocon", [self._matrix])
        gram = rank_update(1.0, self._matrix)
        factor, failed = cholesky(gram)
        if failed or condition(factor, np.abs(gram).sum(axis=0).max())[0] < _WELL_CONDITIONED:
            return None
        return factor

    def translate(self, y: Array) -> tuple[Array, float]:
        """The right-hand side for these rows, and the norm of the part that no x can explain."""
        if self._range is None:
            return y, 0.0
        inside = _product(self._range, y, True)
        return inside / self._gains, float(linalg.norm(y - _product(self._range, inside)))

    def residual_norm(self, x: Array, y: Array) -> float:
        """In A's own rows, for a translated y and without the part that no x can explain."""
        return self.length(y - self.forward(x))

    def length(self, vector: Array) -> float:
        """The norm in A's own rows. Mixing them magnifies rounding errors, and this undoes it."""
        return float(linalg.norm(self._gains * vector, check_finite=False))

    def rounding_scale(self, x: Array, y: Array) -> float:
        """What the rounding error of `residual_norm` is proportional to."""
        return max(self.length(y), float(np.max(self._gains) * linalg.norm(x, check_finite=False)))

    def forward(self, x: Array) -> Array:
        return _product(self._matrix, x)

    def adjoint(self, vector: Array) -> Array:
        return _product(self._matrix, vector, True)

    def least_norm(self, y: Array) -> Array:
        assert self._factor is not None
        return self.adjoint(linalg.cho_solve((self._factor, False), y, check_finite=False))

    def columns(self, chosen: Array) -> Columns:
        return Columns(self._matrix[:, chosen], self._gains)

    def weighted(self, entries: Scaling, residual: Scaling | None) -> Callable[[Array], Array]:
        """A solver for A W^2 A^T, the matrix of one weighted least-squares problem."""
        # On x, W^2 is size^2 (I + 2 axis axis^T).
        axis = entries.axis[1:]
        stretch = entries.size * np.sqrt(1 + 2 * inner(axis, axis))
        if self.planes == 1:
            scaled = self._matrix * stretch
        else:
            phase = np.exp(1j * np.angle(from_planes(axis)))
            both = np.hstack(
                [self._matrix * (stretch * phase), self._matrix * (1j * entries.size * phase)]
            )
            scaled = np.vstack([both.real, both.imag])
        normal = linalg.blas.dsyrk(1.0, scaled)
        if residual is not None:
            signature = np.append(-1.0, np.ones(len(normal)))
            block = 2 * np.outer(residual.axis, residual.axis) + np.diag(signature)
            normal = np.pad(normal, (1, 0)) + residual.size**2 * block
        normal[np.diag_indices_from(normal)] *= 1 + 1e-14
        factor, failed = linalg.lapack.dpotrf(normal, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError
        return lambda vector: linalg.lapack.dpotrs(factor, vector)[0]
