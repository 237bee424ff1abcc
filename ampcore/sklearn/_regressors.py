"""Sparse linear regression, by `recover` and by orthogonal matching pursuit."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from .._matrix.adapters import as_matrix, prepare
from .._models.base import Prior
from .._pursuits.greedy import omp
from .._recover.readings import distinct_rows
from .._validation import Array, Seed, check_integer, check_number
from ..channels import AWGN
from ._base import EXACT, LinearEstimator
from ._bayesian import BayesianEstimator, Line
from ._covariance import Covariance
from ._selection import most_plausible

_VAGUE = 1e8  # the variance of a weight that has no prior, in units of that of y


class _Regressor(RegressorMixin, LinearEstimator):  # type: ignore[misc]
    def _begin_regression(
        self, X: Any, y: Any, *, merge: bool, once_each: bool
    ) -> tuple[Any, Array, float, float]:
        """The columns, and y standardised, with its mean and its unit.

        With `once_each`, samples that only repeat others are left out.
        """
        X, y = self._validated(X, y, y_numeric=True)
        columns, y = self._begin(X, merge=merge), y.astype(float)
        if once_each and columns.shape[1]:
            # The ones tell a sample at the features' mean from an empty one.
            rows = distinct_rows(as_matrix(self._features.design(columns)), y)
            if rows is not None:
                columns, y = self._begin(X[rows], merge=merge), y[rows]
        mean = float(y[0] + np.mean(y - y[0])) if self.fit_intercept else 0.0
        unit = float(np.sqrt(np.mean((y - mean) ** 2)))
        return columns, (y - mean) / (unit or 1.0), mean, unit

    def _keep(
        self, weights: Array, covariance: Covariance, noise: float, mean: float, unit: float
    ) -> None:
        self.coef_, intercept = self._features.coefficients(unit * weights)
        self.intercept_, self.noise_var_ = mean + intercept, noise * unit**2
        self._covariance, self._unit = covariance, unit

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict the targets.

        Parameters
        ----------
        X : array_like or sparse matrix, shape (samples, features)
        return_std : bool
            Also return the standard deviation of a new observation, from the noise and from the
            uncertainty of the coefficients.

        Returns
        -------
        ndarray of shape (samples,), or two of them
        """
        X = self._checked(X)
        mean = X @ self.coef_ + self.intercept_
        if not return_std:
            return mean
        var = np.concatenate([self._covariance.of_scores(rows) for rows in self._designs(X)])
        return mean, np.sqrt(self._unit**2 * var + self.noise_var_)


class AMPRegressor(_Regressor, BayesianEstimator):
    """Bayesian sparse linear regression that learns its own sparsity and noise level.

    Parameters
    ----------
    prior : ampcore.priors.Prior or None
        Of the coefficients of standardised features for a standardised target, with parameters
        that all features share. None is the default of `ampcore.recover`, which suits a few large
        effects, many small ones, or both.
    fit_intercept : bool
    max_iter, tol
        As for `ampcore.recover`.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed of the sampler.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (features,)
        Posterior means and standard deviations, in the units of the raw features.
    intercept_ : float
    inclusion_prob_ : ndarray of shape (features,)
        The probability that each feature has an effect of its own. Copies share one.
    support_ : ndarray of bool
        Where `inclusion_prob_` is above one half.
    noise_var_ : float
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore.sklearn import AMPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(50, 10, (60, 200))
    >>> y = 7 + 2 * X[:, 3] - X[:, 90] + rng.normal(size=60)
    >>> AMPRegressor().fit(X, y).support_.nonzero()[0]
    array([ 3, 90])
    """

    def __init__(
        self,
        prior: Prior | None = None,
        *,
        fit_intercept: bool = True,
        max_iter: int = 2000,
        tol: float | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.prior, self.fit_intercept = prior, fit_intercept
        self.max_iter, self.tol, self.random_state = max_iter, tol, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to samples `X`, of shape (samples, features), and their targets `y`."""
        self._options()
        if not isinstance(prior := self.prior, Prior | None):
            raise TypeError(f"prior must be a prior from ampcore.priors or None, not {prior!r}")
        if prior is not None and prior._varies():
            raise ValueError(f"prior must have parameters that all features share, not {prior}")
        columns, y, mean, unit = self._begin_regression(X, y, merge=True, once_each=True)
        features, design = self._features, self._features.design(columns)
        if unit and columns.shape[1]:
            # Dense columns are centred, as y is, so only sparse ones leave an intercept to find.
            has_intercept = features.intercept and features.is_sparse
            fit: Any = self._recover(columns, y, prior, AWGN(), has_intercept)
            weights, noise = self._weights(fit), max(float(fit.channel.var), EXACT)
            covariance = self._covariance_of(fit, design, 1 / noise)
        else:
            fit, weights, noise = None, np.zeros(design.shape[1]), 1.0
            covariance = Covariance(design, 1.0, weights, weights)
        self._keep(weights, covariance, noise, mean, unit)
        self._keep_lines([Line(fit, unit)])
        return self


class OMPRegressor(_Regressor):
    """Least squares on the few features that orthogonal matching pursuit picks.

    With neither limit, the features minimise the extended Bayesian information criterion, and those
    that later ones made useless are dropped. Otherwise whichever limit is reached first stops the
    search.

    Parameters
    ----------
    n_nonzero : int or None
        The most features to use. The intercept does not count.
    max_residual : float or None
        Stop once ``norm(y - predict(X))``, not squared, is at most this.
    fit_intercept : bool

    Attributes
    ----------
    coef_ : ndarray of shape (features,)
        In the units of the raw features.
    intercept_ : float
    support_ : ndarray of bool
    n_nonzero_ : int
    noise_var_ : float
        The residual sum of squares per degree of freedom.

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore.sklearn import OMPRegressor
    >>> X = np.random.default_rng(0).normal(50, 10, (60, 200))
    >>> model = OMPRegressor().fit(X, 7 + 2 * X[:, 3] - X[:, 90])
    >>> model.n_nonzero_, model.coef_[[3, 90]].round(6), round(model.intercept_, 6)
    (2, array([ 2., -1.]), 7.0)
    """

    def __init__(
        self,
        n_nonzero: int | None = None,
        *,
        max_residual: float | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.n_nonzero, self.max_residual = n_nonzero, max_residual
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to samples `X`, of shape (samples, features), and their targets `y`."""
        count, limit = self.n_nonzero, self.max_residual
        count = None if count is None else check_integer("n_nonzero", count, 1)
        limit = None if limit is None else check_number("max_residual", limit, 0)
        chooses = count is None and limit is None
        columns, y, mean, unit = self._begin_regression(X, y, merge=False, once_each=chooses)
        design = self._features.design(columns)
        m, n, extra = len(y), self._features.map.shape[1], int(self.fit_intercept)
        weights, squares = np.zeros(n + extra), float(m)
        if unit and n:
            # No other column has a cosine above 0.71 with the ones, so this much of them makes
            # the pursuit take the intercept first.
            A, lifted = prepare(design), y + 4 * extra
            if chooses:
                weights, squares = most_plausible(A, lifted, extra)
            else:
                most = min(count or n, n) + extra
                codes = omp(A, lifted, n_nonzero=most, max_residual=limit and limit / unit)
                weights, squares = codes.x.copy(), float(codes.residual_norm) ** 2
            weights[n:] -= 4
        used = np.append(weights[:n] != 0, np.ones(extra, dtype=bool))
        noise = max(squares / (m - used.sum()), EXACT) if m > used.sum() else 1.0
        covariance = Covariance(design, 1 / noise, _VAGUE * used, used * noise / m)
        self._keep(weights, covariance, float(noise), mean, unit)
        self.support_ = self.coef_ != 0
        self.n_nonzero_ = int(self.support_.sum())
        return self
