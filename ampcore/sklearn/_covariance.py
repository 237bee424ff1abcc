"""How uncertain a linear score is, given that the weights' errors are correlated."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack
from sklearn.utils.extmath import row_norms

from .._validation import Array

_WORK = 2e10  # m * n * min(m, n), up to which the correlations are worked out: some seconds
_BLOCK = 4_000_000  # entries, up to which a sparse design is made dense
_SQUARABLE = 1e10  # the trace of a Gram matrix beside which the identity keeps six digits


class Covariance:
    """The inverse of ``design.T @ diag(precision) @ design + diag(1 / reach)``.

    `reach` is the variance of a Gaussian that stands in for each weight's prior. The posterior mean
    square is the one that maximises the evidence, as in sparse Bayesian learning. If the design is
    too large to decompose, the weights count as independent, with the variances `var`.
    """

    def __init__(self, design: Any, precision: Array | float, reach: Array, var: Array) -> None:
        self._used = np.flatnonzero(reach > 0)
        m, n = design.shape[0], self._used.size
        # A whitened row r has the variance |kept r|^2 + (|r|^2 - |removed r|^2), or one of the two.
        self._kept: Array | None = None
        self._removed: Array | None = np.zeros((0, n))
        self._scale = np.sqrt(var[self._used])
        if m * n * min(m, n) > _WORK or not n or (sparse.issparse(design) and m * n > _BLOCK):
            return
        self._scale = np.sqrt(reach[self._used])
        whitened = _dense(self._whitened(design)) * np.sqrt(precision).reshape(-1, 1)
        self._kept, self._removed = _factors(whitened)

    def _whitened(self, design: Any) -> Any:
        return (
            design if self._used.size == design.shape[1] else design[:, self._used]
        ) * self._scale

    def of_scores(self, design: Any) -> Array:
        """The variance of ``design @ weights``."""
        rows = self._whitened(design)
        var = 0.0 if self._kept is None else _squares(rows, self._kept)
        if self._removed is None:
            return np.asarray(var)
        return var + np.maximum(row_norms(rows, squared=True) - _squares(rows, self._removed), 0)


class Draws:
    """The same from draws of the weights' errors, the intercept's left out."""

    def __init__(self, errors: Array, samples: int) -> None:
        self._axes, self._samples = errors.T / errors.shape[1] ** 0.5, samples

    def of_scores(self, design: Any) -> Array:
        n = self._axes.shape[1]
        # Scores are of order one, and an intercept is about as well known as their mean.
        return _squares(design[:, :n], self._axes) + (design.shape[1] - n) / self._samples


def _factors(whitened: Array) -> tuple[Array | None, Array | None]:
    """`kept` and `removed`, for the inverse of I + W^T W."""
    m, n = whitened.shape
    if not row_norms(whitened, squared=True).sum() < _SQUARABLE:
        _, gains, axes = linalg.svd(whitened, full_matrices=False, overwrite_a=True)
        return axes / np.hypot(1, gains)[:, None], axes if m < n else None
    gram = blas.dsyrk(1.0, whitened.T, trans=m < n, lower=True) + np.eye(min(m, n))
    inverse = lapack.dtrtri(linalg.cholesky(gram, lower=True, check_finite=False), lower=True)[0]
    if m >= n:
        return inverse, None
    return None, blas.dtrmm(1.0, inverse, whitened.T, side=1, lower=True, trans_a=True).T


def _squares(rows: Any, axes: Array) -> Array:
    """On SciPy's BLAS, like the solves between which it runs."""
    if not axes.size:
        return np.zeros(rows.shape[0])
    along = rows @ axes.T if sparse.issparse(rows) else blas.dgemm(1.0, axes, rows.T).T
    return row_norms(along, squared=True)


def _dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
