"""How uncertain a linear score is, given that the weights' errors are correlated."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from .._validation import Array

_WORK = 2e10  # m * n * min(m, n), up to which the correlations are worked out: some seconds
_BLOCK = 4_000_000  # entries of a dense block of rows


class Covariance:
    """The inverse of ``design.T @ diag(precision) @ design + diag(1 / reach)``.

    `reach` is the variance of a Gaussian that stands in for each weight's prior. The posterior mean
    square is the one that maximises the evidence, as in sparse Bayesian learning. If the design is
    too large to decompose, the weights count as independent, with the variances `var`.
    """

    def __init__(self, design: Any, precision: Array | float, reach: Array, var: Array) -> None:
        self._used = np.flatnonzero(reach > 0)
        m, n = design.shape[0], self._used.size
        self._scale, self._axes = np.sqrt(var[self._used]), None
        if m * n * min(m, n) > _WORK or not n or (sparse.issparse(design) and m * n > _BLOCK):
            return
        self._scale = np.sqrt(reach[self._used])
        whitened = _dense(design[:, self._used]) * self._scale * np.sqrt(precision).reshape(-1, 1)
        _, gains, self._axes = linalg.svd(whitened, full_matrices=False, overwrite_a=True)
        self._left = 1 / (1 + gains**2)  # the share of the prior variance along each axis

    def of_scores(self, design: Any) -> Array:
        """The variance of ``design @ weights``."""
        rows = design[:, self._used] * self._scale
        if self._axes is None:
            return (rows**2).sum(axis=1)
        along = rows @ self._axes.T
        unseen = 0.0
        if len(self._axes) < self._used.size:
            unseen = np.maximum((rows**2).sum(axis=1) - (along**2).sum(axis=1), 0)
        return along**2 @ self._left + unseen


def _dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
