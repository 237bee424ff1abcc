"""What the estimators share: input checks, linear scores and quiet solving."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from .._results import ConvergenceWarning, Fit, Status
from .._validation import Array, check_flag
from ._features import Features

_BLOCK = 1 << 18  # entries of a dense block of rows, which stays in cache
_SETTLED = 0.5  # a last move, in posterior standard deviations, that the error bars cover


class LinearEstimator(BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _begin(self, X: Any, y: Any, *, y_numeric: bool, merge: bool) -> tuple[Any, Array]:
        """The design and the checked targets."""
        intercept = check_flag("fit_intercept", self.fit_intercept)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, y_numeric=y_numeric)
        self._features = Features(X, intercept, merge)
        return self._features.design(X), y

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "coef_")
        return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)

    def _designs(self, X: Any) -> Iterator[Any]:
        """The design of new samples, a block of rows at a time."""
        stays_sparse = self._features.is_sparse and sparse.issparse(X)
        size = X.shape[0] if stays_sparse else max(_BLOCK // X.shape[1], 64)
        return (self._features.design(X[rows]) for rows in gen_batches(X.shape[0], size))


def quietly(solver: Callable[..., Fit], *arguments: Any, **options: Any) -> Fit:
    """A solver's advice is about options that an estimator does not have."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solver(*arguments, **options)


def is_settled(fit: Any) -> bool:
    """Circling well inside the error bars is harmless, and is common with similar features."""
    if fit.status is not Status.MAX_ITER:
        return bool(fit.converged)
    move = fit.history.change[-10:].min() * np.linalg.norm(fit.x)
    return bool(move <= _SETTLED * np.sqrt(fit.var.sum()))


def warn_if_unsettled(fit: Fit, name: str) -> None:
    if not is_settled(fit):
        message = (
            f"{name} did not settle, and keeps its best iterate. Check it on held-out data; "
            "a larger max_iter or fewer near-copies among the features may help."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
