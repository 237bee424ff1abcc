"""Sparse linear classification with calibrated probabilities."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .._validation import Array, check_integer, check_number
from ..priors import BernoulliGaussian
from ._averaging import average, is_affordable
from ._base import LinearEstimator, warn_if_unsettled
from ._likelihoods import Signs


class AMPClassifier(ClassifierMixin, LinearEstimator):  # type: ignore[misc]
    """Bayesian sparse probit classification that finds its own sparsity and noise level.

    More than two classes are fitted one against the rest.

    Parameters
    ----------
    fit_intercept : bool
    max_iter : int
        The most iterations of any one solve.
    tol : float
        The relative change of the coefficients at which a solve stops.

    Attributes
    ----------
    classes_ : ndarray
    coef_, coef_std_ : ndarray of shape (1, features) for two classes, else (classes, features)
        Posterior means and standard deviations, in the units of the raw features, for noise of
        unit variance.
    intercept_ : ndarray of shape (1,) or (classes,)
    inclusion_prob_ : ndarray, shaped like `coef_`
        The probability that each coefficient is not zero.
    support_ : ndarray of bool
        Where `inclusion_prob_` is above one half.
    n_iter_ : int
        Of the longest solve that is part of the answer.

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore.sklearn import AMPClassifier
    >>> X = np.random.default_rng(0).normal(50, 10, (80, 200))
    >>> model = AMPClassifier().fit(X, np.where(X[:, 3] > X[:, 90], "ill", "well"))
    >>> model.support_[0].nonzero()[0]
    array([ 3, 90])
    """

    def __init__(
        self, *, fit_intercept: bool = True, max_iter: int = 2000, tol: float = 1e-3
    ) -> None:
        self.fit_intercept, self.max_iter, self.tol = fit_intercept, max_iter, tol

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to samples `X`, of shape (samples, features), and their classes `y`."""
        limits = check_integer("max_iter", self.max_iter, 1), check_number("tol", self.tol, 0)
        design, y = self._begin(X, y, y_numeric=False, merge=True)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must hold at least two classes, but has one class: {classes[0]}")
        if not design.shape[1]:
            raise ValueError("X is all zeros and fit_intercept is False, so nothing can be fitted")
        features, self._models = self._features, []
        likelihood = Signs(features.intercept, *limits)
        for label in range(len(classes)) if len(classes) > 2 else [1]:
            signs = np.where(labels == label, 1.0, -1.0)
            if is_affordable(design):
                model = average(design, signs, likelihood, with_learned=False)
            else:
                model, fit = likelihood.learn(design, signs, BernoulliGaussian())
                warn_if_unsettled(fit, "AMPClassifier")
            covariance = likelihood.covariance(model, design, signs)
            self._models.append((model._replace(weights=model.gain * model.weights), covariance))
        models = [model for model, _ in self._models]
        lines = [features.coefficients(each.weights / each.noise**0.5) for each in models]
        self.classes_ = classes
        self.coef_, self.intercept_ = map(np.array, zip(*lines, strict=True))
        variances = [each.var * each.gain**2 / each.noise for each in models]
        self.coef_std_ = np.array([features.deviations(var) for var in variances])
        self.inclusion_prob_ = np.array([features.per_feature(each.inclusion) for each in models])
        self.support_ = self.inclusion_prob_ > 0.5
        self.n_iter_ = max(each.n_iter for each in models)
        return self

    def _margins(self, X: Any) -> Array:
        """Each score over its predictive standard deviation; shape (samples, models)."""
        blocks = [
            [
                design @ model.weights / np.sqrt(model.noise + covariance.of_scores(design))
                for model, covariance in self._models
            ]
            for design in self._designs(self._checked(X))
        ]
        return np.concatenate(blocks, axis=1).T

    def decision_function(self, X: Any) -> Array:
        """The log-odds of each class against the rest; for two classes, of the second only.

        They allow for the uncertainty of the coefficients, so they are not linear in `X`.
        """
        margins = self._margins(X)
        odds = special.log_ndtr(margins) - special.log_ndtr(-margins)
        return odds[:, 0] if len(self.classes_) == 2 else odds

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, accurate far into the tails."""
        margins = self._margins(X)
        if len(self.classes_) == 2:
            margins = np.hstack([-margins, margins])
        return special.log_softmax(special.log_ndtr(margins), axis=1)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, averaged over the coefficients' posterior."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        check_is_fitted(self, "coef_")
        if len(self.classes_) > 2:
            return self.classes_[self._margins(X).argmax(axis=1)]
        scores = self._checked(X) @ self.coef_[0] + self.intercept_[0]
        return self.classes_[(scores > 0).astype(int)]
