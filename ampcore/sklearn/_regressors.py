"""Sparse linear regression, by message passing and by orthogonal matching pursuit."""

import math
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin

from .._matrix.adapters import prepare
from .._models.base import Prior
from .._pursuits.codes import Codes
from .._pursuits.greedy import omp
from .._validation import Array, check_integer, check_number
from ..priors import BernoulliGaussian
from ._averaging import average, is_affordable, is_tall
from ._base import LinearEstimator, warn_if_unsettled
from ._covariance import Covariance
from ._likelihoods import EXACT, VAGUE, Posterior, Values


class _Regressor(RegressorMixin, LinearEstimator):  # type: ignore[misc]
    def _begin_regression(self, X: Any, y: Any, merge: bool) -> tuple[Any, Array, float, float]:
        """The design, and y standardised, with its mean and its unit."""
        design, y = self._begin(X, y, y_numeric=True, merge=merge)
        y = y.astype(float)
        mean = float(y[0] + np.mean(y - y[0])) if self.fit_intercept else 0.0
        unit = float(np.sqrt(np.mean((y - mean) ** 2)))
        return design, (y - mean) / (unit or 1.0), mean, unit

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


class AMPRegressor(_Regressor):
    """Bayesian sparse linear regression that learns its own sparsity and noise level.

    Parameters
    ----------
    prior : ampcore.priors.Prior or None
        Of the coefficients of standardised features for a standardised target, with parameters
        that all features share. None is spike and slab, averaged over several sparsities and
        noise levels if the samples are few.
    fit_intercept : bool
    max_iter : int
        As for `ampcore.recover`.
    tol : float
        The relative change of the coefficients at which to stop.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (features,)
        Posterior means and standard deviations, in the units of the raw features.
    intercept_ : float
    inclusion_prob_ : ndarray of shape (features,)
        The probability that each coefficient is not zero.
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
        tol: float = 1e-4,
    ) -> None:
        self.prior, self.fit_intercept = prior, fit_intercept
        self.max_iter, self.tol = max_iter, tol

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to samples `X`, of shape (samples, features), and their targets `y`."""
        limits = check_integer("max_iter", self.max_iter, 1), check_number("tol", self.tol, 0)
        prior = BernoulliGaussian() if self.prior is None else self.prior
        if not isinstance(prior, Prior):
            raise TypeError(f"prior must be a prior from ampcore.priors or None, not {prior!r}")
        if prior._varies():
            raise ValueError(f"prior must have parameters that all features share, not {prior}")
        design, y, mean, unit = self._begin_regression(X, y, merge=True)
        features, likelihood = self._features, Values(self.fit_intercept, *limits)
        if not (unit and features.map.shape[1]):
            zeros = np.zeros(design.shape[1])
            model = Posterior(zeros, zeros, zeros, 1.0, 0)
        elif self.prior is None and len(y) > 2 and is_affordable(design) and not is_tall(design):
            model = average(design, y, likelihood, with_learned=True)
        else:
            model, fit = likelihood.learn(design, y, prior)
            warn_if_unsettled(fit, "AMPRegressor")
        self._keep(model.weights, likelihood.covariance(model, design, y), model.noise, mean, unit)
        self.coef_std_ = unit * features.deviations(model.var)
        self.inclusion_prob_ = features.per_feature(model.inclusion)
        self.support_, self.n_iter_ = self.inclusion_prob_ > 0.5, int(model.n_iter)
        return self


class OMPRegressor(_Regressor):
    """Least squares on the few features that orthogonal matching pursuit picks.

    With neither limit, the number of features minimises the extended Bayesian information
    criterion. Otherwise whichever limit is reached first stops the search.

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
        design, y, mean, unit = self._begin_regression(X, y, merge=False)
        m, n, extra = len(y), self._features.map.shape[1], int(self.fit_intercept)
        weights, squares = np.zeros(n + extra), float(m)
        if unit and n:
            # No other column has a cosine above 0.71 with the ones, so this much of them makes
            # the pursuit take the intercept first.
            A, lifted = prepare(design), y + 4 * extra
            if count is None and limit is None:
                codes = _most_plausible(A, lifted, n, extra)
            else:
                most = min(count or n, n) + extra
                codes = omp(A, lifted, n_nonzero=most, max_residual=limit and limit / unit)
            weights, squares = codes.x.copy(), float(codes.residual_norm) ** 2
            weights[n:] -= 4
        used = np.append(weights[:n] != 0, np.ones(extra, dtype=bool))
        noise = max(squares / (m - used.sum()), EXACT) if m > used.sum() else 1.0
        covariance = Covariance(design, 1 / noise, VAGUE * used, used * noise / m)
        self._keep(weights, covariance, float(noise), mean, unit)
        self.support_ = self.coef_ != 0
        self.n_nonzero_ = int(self.support_.sum())
        return self


def _most_plausible(A: Any, y: Array, n: int, extra: int) -> Codes:
    """The pursuit with the least extended BIC, which adds the price of naming k features of n."""
    m = len(y) - extra
    most = min(n, max(m // 2, 1))
    tried: dict[int, tuple[float, Codes]] = {}

    def attempt(k: int) -> int:
        """The best count so far."""
        if k not in tried:
            limits: Any = {"n_nonzero": k + extra} if k + extra else {"max_residual": 2 * m**0.5}
            codes = omp(A, y, **limits)
            misfit = m * math.log(max(float(codes.residual_norm) ** 2 / m, EXACT))
            named = min(k, n // 2)  # or the price would fall again towards k = n
            naming = -float(special.betaln(named + 1, n - named + 1))
            # As in the corrected AIC, the price rises as the degrees of freedom run out.
            price = (k * math.log(m + 1) + 2 * naming) * m / max(m - k, 1)
            tried[k] = misfit + price, codes
        return min(tried, key=lambda count: tried[count][0])

    k = best = attempt(0)
    while k < min(most, max(64, 3 * best)):
        k = min(math.ceil(1.3 * k + 0.1), most)
        best = attempt(k)
    gap = math.ceil(0.3 * best)
    while gap > 1:
        gap = math.ceil(gap / 2)
        for k in (max(best - gap, 0), min(best + gap, most)):
            best = attempt(k)
    return tried[best][1]
