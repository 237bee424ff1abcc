"""VAMP's linear step, from one decomposition of the matrix with unit columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._matrix.base import Moments, PreparedMatrix, by_planes
from .._memory import require_memory
from .._validation import Array
from .linear_step import Pair, PooledStep, column_scales, reciprocals

if TYPE_CHECKING:
    from .._native.messages import Sites

# An eigenvalue of the Gram matrix below the first fraction of the largest is zero. If there is one
# between the two, squaring has cost too many digits, and the SVD is used.
_ZERO, _CLEAR = 2e-14, 1e-11
_MANY_ROWS, _FEW_COLUMNS = 50, 0.1


class SpectralStep(PooledStep):
    def __init__(self, matrix: PreparedMatrix, unit: float) -> None:
        require_memory(matrix._vamp_bytes(), "vamp's decomposition", "gamp")
        m, n = matrix.shape
        super().__init__(m, column_scales(matrix, unit))
        self._matrix = matrix._scaled(reciprocals(self.column_norms * unit))
        self._means: Array | None = None
        if isinstance(self._matrix, np.ndarray) and _has_local_means(matrix._moments):
            self._means = self._matrix.mean(axis=0)
            self._matrix -= self._means
        self._transpose, self._is_wide = self._matrix.T, m <= n
        short = self._matrix if self._is_wide else self._matrix.conj().T
        gram, is_dense = short @ short.conj().T, isinstance(short, np.ndarray)
        values, vectors = np.linalg.eigh(gram if is_dense else gram.toarray())
        least = _ZERO * values[-1]
        if is_dense and np.any((values > least) & (values < _CLEAR * values[-1])):
            vectors, singular, _ = np.linalg.svd(short, full_matrices=False)
            values, least = singular**2, _ZERO**2 * singular[0] ** 2
        kept = values > least
        self._values, self._counts = values[kept], np.ones(np.count_nonzero(kept))
        self._vectors = vectors if kept.all() else vectors[:, kept]
        self._unseen = vectors[:, ~kept]

    def forward(self, x: Array) -> Array:
        x = self.column_norms * x
        z = _times(x, self._transpose)
        return z if self._means is None else z + (x @ self._means)[..., None]

    def _solve(self, misfit: Array, pairs: Sequence[Pair]) -> tuple[Array, Array]:
        v, w = np.array([[x.pooled_var, z.pooled_var] for x, z in pairs]).T[:, :, None]
        if self._means is not None:
            misfit -= misfit.mean(axis=1, keepdims=True)
        solved = _times(self._components(misfit) / (v * self._values + w), self._vectors.T)
        if not self._is_wide:
            return solved, (misfit - v * _times(solved, self._transpose)) / w
        pull = _conjugate_times(solved, self._matrix)
        if self._unseen.size:
            solved += _times(_conjugate_times(misfit, self._unseen), self._unseen.T) / w
        return pull, solved

    def completed(self, x: Array, var: Array, z: Sites) -> Array:
        if self._means is None:
            return x
        row, lacking = self._means * self.column_norms, (z.mean - self.forward(x)).mean()
        pull = var * row.conj()
        return x + pull * (lacking / ((row * pull).real.sum() + z.pooled_var / z.size))

    def _components(self, z: Array) -> Array:
        """Of z, or of B^H z for a tall matrix, along the eigenvectors."""
        along = z if self._is_wide else _conjugate_times(z, self._matrix)
        return _conjugate_times(along, self._vectors)


def _has_local_means(moments: Moments) -> bool:
    """Whether a few columns, as of an image's coarsest wavelets, hold nearly all of a large mean.

    The mean of y then measures those few very precisely, and they all answer it at once, which
    no pooled variance allows for. It is better to keep that one measurement until the end,
    provided that each of them shows in the others too.
    """
    m, n = len(moments.row_sums), len(moments.column_sums)
    of_means = np.abs(moments.column_sums) ** 2 / m
    centred = moments.column_energy - of_means
    heavy = of_means > centred
    return bool(
        m >= _MANY_ROWS
        and 1 < heavy.sum() < _FEW_COLUMNS * n
        and of_means[heavy].sum() > of_means[~heavy].sum()
        and centred[heavy].min() > 0.1 * np.median(centred) > 0
    )


def _times(rows: Array, matrix: Array) -> Array:
    """rows @ matrix, without making a complex copy of a real matrix."""
    if rows.dtype is matrix.dtype:
        return rows @ matrix
    return by_planes(matrix.__rmatmul__, rows, matrix.dtype)


def _conjugate_times(rows: Array, matrix: Array) -> Array:
    return _times(rows.conj(), matrix).conj()
