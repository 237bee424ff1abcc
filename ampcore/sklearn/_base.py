"""What the estimators share: input checks and linear scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from .._validation import Array, check_flag
from ._features import Features

_BLOCK = 1 << 18  # entries of a dense block of rows, which stays in cache
EXACT = 1e-24  # a noise variance that is only rounding error, in units of that of y


class LinearEstimator(BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, X: Any, y: Any, *, y_numeric: bool) -> tuple[Any, Array]:
        check_flag("fit_intercept", self.fit_intercept)
        return validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, y_numeric=y_numeric)

    def _begin(self, X: Any, *, merge: bool) -> Any:
        """The columns that the solvers see."""
        self._features = Features(X, bool(self.fit_intercept), merge)
        return self._features.columns(X)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "coef_")
        return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)

    def _designs(self, X: Any) -> Iterator[Any]:
        """The design of new samples, a block of rows at a time."""
        stays_sparse = self._features.is_sparse and sparse.issparse(X)
        size = X.shape[0] if stays_sparse else max(_BLOCK // X.shape[1], 64)
        return (
            self._features.design(self._features.columns(X[rows]))
            for rows in gen_batches(X.shape[0], size)
        )
