"""From raw features to the columns that the solvers see, and back."""

from collections.abc import Callable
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

    def design(self, columns: Any) -> Any:
        """The columns, and after them one of ones if there is an intercept."""
        ones = np.ones((columns.shape[0], 1))
        if not self.intercept:
            return columns
        if self.is_sparse:
            return sparse.hstack([columns, sparse.csr_array(ones)], format="csr")
        return np.hstack([columns, ones])

    def coefficients(self, weights: Array) -> tuple[Array, float]:
        """The coefficients and the intercept that do what `weights` do to the design."""
        coef = self.map @ weights[: self.map.shape[1]]
        return coef, float(weights[-1] - self.shift @ coef) if self.intercept else 0.0

    # Of a column's c copies, any one may be the feature that matters, and then has c times its
    # mean coefficient.

    def _copies(self) -> tuple[Array, Array, Array, Array]:
        """The features that have a column; that column, its entry of `map`, and its copies."""
        entries = self.map.tocoo()
        features, columns = entries.coords
        return features, columns, entries.data, np.bincount(columns)[columns]

    def deviations(self, weights: Array, var: Array) -> Array:
        """Of the coefficients, from the means and variances of the weights."""
        (features, columns, factors, copies), found = self._copies(), np.zeros(self.map.shape[0])
        spread = copies * var[columns] + (copies - 1) * weights[columns] ** 2
        found[features] = np.abs(factors) * np.sqrt(spread)
        return found

    def shared_out(self, probabilities: Array) -> Array:
        (features, columns, _, copies), found = self._copies(), np.zeros(self.map.shape[0])
        found[features] = probabilities[columns] / copies
        return found

    def interval(self, quantiles: Callable[[Array], Array], tail: float) -> Array:
        """Of the coefficients, from the quantiles of the weights."""
        (features, columns, factors, copies), found = (
            self._copies(),
            np.zeros((2, self.map.shape[0])),
        )
        counts, kinds = np.unique(copies, return_inverse=True)
        tails = np.minimum(tail * counts, 1)
        low, high = quantiles(np.append(tails, 1 - tails)).reshape(2, len(counts), -1)[
            :, kinds, columns
        ]
        is_open, is_shared = tails[kinds] < 1, copies > 1
        low = is_open * np.where(is_shared, np.minimum(low, 0), low)
        high = is_open * np.where(is_shared, np.maximum(high, 0), high)
        found[:, features] = np.sort(copies * factors * [low, high], axis=0)
        return found

    def sources(self, columns: Array) -> Array:
        """The features behind some columns, in their order."""
        features, of_each = self._copies()[:2]
        return np.concatenate([features[of_each == column] for column in columns]).astype(np.intp)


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
