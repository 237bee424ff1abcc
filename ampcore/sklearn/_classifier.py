"""Sparse linear classification with calibrated probabilities."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .._results import Fit
from .._validation import Array, Seed
from ..channels import Probit
from ._base import EXACT
from ._bayesian import BayesianEstimator, Line
from ._covariance import Covariance, Draws

_DRAWS = 128


class AMPClassifier(ClassifierMixin, BayesianEstimator):  # type: ignore[misc]
    """Bayesian sparse probit classification that finds its own sparsity and noise level.

    More than two classes are fitted one against the rest.

    Parameters
    ----------
    fit_intercept : bool
    max_iter, tol
        As for `ampcore.recover`, for each class.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        The seed of the sampler.

    Attributes
    ----------
    classes_ : ndarray
    coef_, coef_std_ : ndarray of shape (1, features) for two classes, else (classes, features)
        Posterior means and standard deviations, in the units of the raw features, for noise of
        unit variance.
    intercept_ : ndarray of shape (1,) or (classes,)
    inclusion_prob_ : ndarray, shaped like `coef_`
        The probability that each feature has an effect of its own. Copies share one.
    support_ : ndarray of bool
        Where `inclusion_prob_` is above one half.
    n_iter_ : int
        Of the class that took longest.

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore.sklearn import AMPClassifier
    >>> X = np.random.default_rng(0).normal(50, 10, (80, 200))
    >>> model = AMPClassifier().fit(X, np.where(X[:, 3] > X[:, 90], "ill", "well"))
    >>> model.support_[0].nonzero()[0]
    array([ 3, 90])
    """

    # Labels hold so little that a feature or two can separate them by luck.
    _is_hedged = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        max_iter: int = 2000,
        tol: float | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.fit_intercept, self.random_state = fit_intercept, random_state
        self.max_iter, self.tol = max_iter, tol

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to samples `X`, of shape (samples, features), and their classes `y`."""
        self._options()
        X, y = self._validated(X, y, y_numeric=False)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must hold at least two classes, but has one class: {classes[0]}")
        columns = self._begin(X, merge=True)
        features, design = self._features, self._features.design(columns)
        if not design.shape[1]:
            raise ValueError("X is all zeros and fit_intercept is False, so nothing can be fitted")
        lines, self._models = [], []
        for label in range(len(classes)) if len(classes) > 2 else [1]:
            signs = np.where(labels == label, 1.0, -1.0)
            if columns.shape[1]:
                fit = self._recover(columns, signs, None, Probit(), features.intercept)
                self._models.append(self._model_of(fit, design, signs))
            else:
                fit, weights = None, special.ndtri([np.mean(signs > 0)])
                self._models.append(
                    (weights, 1.0, Covariance(design, 1.0, np.zeros(1), np.zeros(1)))
                )
            lines.append(Line(fit, self._models[-1][1] ** -0.5))
        found = [features.coefficients(weights / noise**0.5) for weights, noise, _ in self._models]
        self.classes_ = classes
        self.coef_, self.intercept_ = map(np.array, zip(*found, strict=True))
        self._keep_lines(lines)
        return self

    def _model_of(
        self, fit: Fit, design: Any, signs: Array
    ) -> tuple[Array, float, Covariance | Draws]:
        """The weights, the noise and the weights' covariance."""
        weights, channel = self._weights(fit), fit.channel
        assert isinstance(channel, Probit)
        scores = design @ weights
        noise = max(float(channel.var), 1e-6 * float(np.mean(scores**2)), EXACT)
        if fit.solver == "gibbs":
            return weights, noise, Draws(fit.sample(_DRAWS) - fit.x[:, None], len(signs))
        # Each label counts by the curvature of its log-likelihood at the posterior mean.
        margin = signs * scores / noise**0.5
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))
        precision = np.clip(hazard * (hazard + margin), 0, 1) / noise
        return weights, noise, self._covariance_of(fit, design, precision)

    def _margins(self, X: Any) -> Array:
        """Each score over its predictive standard deviation; shape (samples, models)."""
        blocks = [
            [
                design @ weights / np.sqrt(noise + covariance.of_scores(design))
                for weights, noise, covariance in self._models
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
