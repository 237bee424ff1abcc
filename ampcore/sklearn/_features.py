"""From raw features to the columns that the solvers see, and back."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms
from sklearn.utils.sparsefuncs import mean_variance_axis

from .._validation import Array

_SMALL = 2e6  # entries, up to which a sparse matrix is treated as a dense one
_CONSTANT = 1e-13  # a spread, relative to the mean, that is only rounding error
_SAME = 1e-9  # root mean square difference of standardised columns that are copies


class Features:
    """Standardises the features, leaves out constant ones and, with `merge`, joins copies.

    A large sparse matrix is centred only in the columns that are mostly filled. The means of the
    others are below their spread, and the intercept makes up for them.

    Attributes
    ----------
    shift : ndarray
    map : sparse array, shape (features, columns)
        The columns are ``(X - shift) @ map``, so their weights w are coefficients ``map @ w``.
    """

    def __init__(self, X: Any, intercept: bool, merge: bool) -> None:
        m, n = X.shape
        self.intercept = intercept
        self.is_sparse = sparse.issparse(X) and m * n > _SMALL
        X = self._stored(X)
        mean, var = mean_variance_axis(X, 0) if self.is_sparse else (X.mean(0), X.var(0))
        self.shift = mean if intercept else np.zeros(n)
        spread = np.sqrt(var + (mean - self.shift) ** 2)
        live = np.flatnonzero(spread > max(_CONSTANT, m * 2e-16) * np.abs(mean))
        if self.is_sparse:
            self.shift = self.shift * (np.bincount(X.indices, minlength=n) > m / 2)
        self.map = sparse.csr_array(
            (1 / spread[live], (live, np.arange(live.size))), shape=(n, live.size)
        )
        # With nothing left out or joined, `map` is diagonal.
        self._scales = 1 / spread if live.size == n else None
        if merge and live.size:
            self.map = self.map @ _average_copies(self.columns(X))
            self._scales = self._scales if self.map.shape[1] == n else None

    def _stored(self, X: Any) -> Any:
        if not self.is_sparse:
            return X if isinstance(X, np.ndarray) else X.toarray()
        X = sparse.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X

    def columns(self, X: Any) -> Any:
        X = self._stored(X)
        if not self.is_sparse:
            centred = X - self.shift
            if self._scales is None:
                return centred @ self.map
            return np.multiply(centred, self._scales, out=centred)
        ones = sparse.csr_array(np.ones((X.shape[0], 1)))
        return (X - ones @ sparse.csr_array(self.shift[None])) @ self.map

    def design(self, X: Any) -> Any:
        """The columns, and after them one of ones if there is an intercept."""
        columns, ones = self.columns(X), np.ones((X.shape[0], 1))
        if not self.intercept:
            return columns
        if self.is_sparse:
            return sparse.hstack([columns, sparse.csr_array(ones)], format="csr")
        return np.hstack([columns, ones])

    def coefficients(self, weights: Array) -> tuple[Array, float]:
        """The coefficients and the intercept that do what `weights` do to the design."""
        coef = self.map @ weights[: self.map.shape[1]]
        return coef, float(weights[-1] - self.shift @ coef) if self.intercept else 0.0

    def deviations(self, var: Array) -> Array:
        """Of the coefficients, from the variances of the weights."""
        return abs(self.map) @ np.sqrt(var[: self.map.shape[1]])

    def per_feature(self, values: Array) -> Array:
        """Each feature gets the value of its column, or zero if it has none."""
        return self.map.astype(bool) @ values[: self.map.shape[1]]


def _average_copies(columns: Any) -> Any:
    """The matrix that averages each set of columns that are equal up to sign.

    Copies are neighbours once the columns are sorted by a random projection.
    """
    m, n = columns.shape
    probes = np.random.default_rng(0).standard_normal((m, 3))
    marks = columns.T @ probes / row_norms(columns.T)[:, None]
    signs = np.where(marks[:, 0] < 0, -1.0, 1.0)
    marks *= signs[:, None]
    order = np.argsort(marks[:, 0], kind="stable")
    is_new = np.append(True, np.abs(np.diff(marks[order], axis=0)).max(axis=1) > _SAME)
    # Each set takes the place and the sign of its first member.
    first = np.empty(n, dtype=int)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    _, sets, sizes = np.unique(first, return_inverse=True, return_counts=True)
    return sparse.csr_array((signs * signs[first] / sizes[sets], (np.arange(n), sets)))
