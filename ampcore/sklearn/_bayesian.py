"""What the two Bayesian estimators share: `recover` on the features' columns, and its posterior."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._models.base import Channel, Prior
from .._options import Options
from .._recover.calls import solve
from .._results import ConvergenceWarning, Fit
from .._solvers.outcome import result_of
from .._validation import Array, Seed, check_integer, check_number
from ._base import LinearEstimator
from ._covariance import Covariance

_FREE_INTERCEPT = 1e4  # the variance of one that has no prior, in units of that of y


class Line(NamedTuple):
    """One linear score. `unit` takes the fit's x to the weights that the user sees."""

    fit: Fit | None  # None if there was nothing to fit
    unit: float


class BayesianEstimator(LinearEstimator):
    max_iter: int
    tol: float | None
    random_state: Seed
    coef_: Array
    _lines: list[Line]
    _is_hedged = False  # whether the weights lean towards those of a dense prior

    def _options(self) -> Options:
        tol = None if self.tol is None else check_number("tol", self.tol, 0)
        return Options(check_integer("max_iter", self.max_iter, 1), tol, None, None, None, False)

    def _recover(
        self, columns: Any, y: Array, prior: Prior | None, channel: Channel, has_intercept: bool
    ) -> Fit:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = int(seed.randint(1 << 31))
        wishes = {"has_intercept": has_intercept, "is_hedged": self._is_hedged}
        found = solve(
            columns, y, prior, channel, self._options(), seed, is_standardised=True, **wishes
        )
        fit = result_of(*found, "recover")
        if not fit.converged:
            message = (
                f"{type(self).__name__} did not settle, and keeps its best iterate. Check it on "
                "held-out data; a larger max_iter may help."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return fit

    def _weights(self, fit: Fit) -> Array:
        """Of the design, whose last column may be the intercept's."""
        return np.append(fit.x, [fit.offset] * self._features.intercept)

    def _covariance_of(self, fit: Fit, design: Any, precision: Array | float) -> Covariance:
        extra = int(self._features.intercept)
        reach = np.append(fit.x**2 + fit.var, [_FREE_INTERCEPT] * extra)
        of_intercept = 1 / (np.mean(precision) * design.shape[0] + 1 / _FREE_INTERCEPT)
        return Covariance(design, precision, reach, np.append(fit.var, [of_intercept] * extra))

    def _keep_lines(self, lines: list[Line]) -> None:
        """Set the attributes that follow from the posteriors, once `coef_` is there."""
        features, self._lines = self._features, lines
        deviations, inclusion = np.zeros((2, len(lines), features.map.shape[0]))
        for k, (fit, unit) in enumerate(lines):
            if fit is not None:
                deviations[k] = unit * features.deviations(fit.x, fit.var)
                inclusion[k] = features.shared_out(fit.support_prob)
        self.coef_std_ = deviations.reshape(self.coef_.shape)
        self.inclusion_prob_ = inclusion.reshape(self.coef_.shape)
        self.support_ = self.inclusion_prob_ > 0.5
        self.n_iter_ = max(0 if fit is None else int(fit.n_iter) for fit, _ in lines)

    def coef_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of a central posterior interval, each shaped like `coef_`."""
        check_is_fitted(self, "coef_")
        tail = (1 - check_number("level", level, 0, 1, "()")) / 2
        ends = np.zeros((2, len(self._lines), self._features.map.shape[0]))
        for k, (fit, unit) in enumerate(self._lines):
            if fit is not None:
                (posterior,) = fit._each_posterior()
                ends[:, k] = unit * self._features.interval(posterior.quantiles, tail)
        return ends[0].reshape(self.coef_.shape), ends[1].reshape(self.coef_.shape)

    def credible_sets(self, level: float = 0.95) -> list[Any]:
        """One array of feature numbers for each effect that was found, the likeliest first.

        A set holds similar features, of which one matters with a probability of at least `level`.
        With more than two classes there is one such list for each.
        """
        check_is_fitted(self, "coef_")
        check_number("level", level, 0, 1, "()")
        sets = [
            [self._features.sources(each) for each in fit.credible_sets(level)] if fit else []
            for fit, _ in self._lines
        ]
        return sets if len(sets) > 1 else sets[0]
