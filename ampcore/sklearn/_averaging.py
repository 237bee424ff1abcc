"""A posterior averaged over priors, each weighted by how well it predicts held-out samples.

A few dozen samples say little about how many features matter, or how much. Maximum likelihood then
overfits both, and so do EP's own leave-one-out predictions.

When many features move with the class, a prior of independent weights ranks samples well but is
too timid. So a classifier's margins also get a gain, inferred from the same held-out samples.
"""

from typing import Any

import numpy as np
from scipy import sparse, special

from .._matrix.adapters import prepare
from .._solvers.decomposed import ep
from .._validation import Array
from ..priors import BernoulliGaussian
from ._base import quietly
from ._likelihoods import Likelihood, Posterior

_FOLDS = 5
_FEW_SAMPLES, _CHEAP = 300, 1e8  # either allows averaging; the second is m * n * min(m, n)
_TALL = 5  # samples per feature, from which EP's leave-one-out predictions can be trusted
_NEGLIGIBLE = 5.0  # nats of held-out loss above the best
_HOPELESS = 7.5  # the same, on the first folds alone
# EP's most iterations and least tolerance, on all samples and where it only weighs a prior.
_FINAL, _TRIAL = (50, 1e-3), (25, 2e-2)
_LOG_GAINS = np.linspace(-1.5, 1.5, 31)
_GAIN_PRIOR = special.log_softmax(-0.5 * (_LOG_GAINS / np.log(2)) ** 2)  # 1, give or take twofold

# The expected number of relevant features, and the strength. None stands for learning them.
Candidate = tuple[float, float] | None


def is_affordable(design: Any) -> bool:
    m, n = design.shape
    return not sparse.issparse(design) and (m <= _FEW_SAMPLES or m * n * min(m, n) <= _CHEAP)


def is_tall(design: Any) -> bool:
    return bool(design.shape[0] >= _TALL * design.shape[1])


def average(design: Array, y: Array, likelihood: Likelihood, with_learned: bool) -> Posterior:
    """`with_learned` adds the maximum-likelihood prior, which can follow very little noise."""
    trials, strengths = _Trials(design, y, likelihood), likelihood.strengths
    losses: dict[Candidate, float] = {None: trials.loss(None)} if with_learned else {}
    for count in _counts(len(y), design.shape[1] - likelihood.intercept):
        # The loss has one valley along the strengths, so walk outwards from the middle.
        least = losses[count, strengths[2]] = trials.loss((count, strengths[2]))
        for side in (strengths[3:], strengths[1::-1]):
            for strength in side:
                loss = losses[count, strength] = trials.loss((count, strength))
                if loss > least:
                    break
                least = loss
    least = min(losses.values())
    kept = [candidate for candidate, loss in losses.items() if loss <= least + _NEGLIGIBLE]
    shares = special.softmax([-losses[candidate] for candidate in kept])
    models = [trials.calibrated(candidate) for candidate in kept]
    weights, var, inclusion, noise, n_iter, gains = map(np.array, zip(*models, strict=True))
    gain = float(shares @ gains)
    mean = (shares * gains / gain) @ weights
    var = shares @ (var + (weights - mean) ** 2)
    inclusion = np.minimum(shares @ inclusion, 1)
    return Posterior(mean, var, inclusion, float(shares @ noise), int(n_iter.max()), gain)


def _counts(m: int, n: int) -> list[float]:
    """The likeliest first. Beyond m, all counts act like the last."""
    return [*(count for count in (8.0, 32.0, 2.0, 128.0) if count < min(m, n / 4)), max(n, 1) / 2]


class _Trials:
    def __init__(self, design: Array, y: Array, likelihood: Likelihood) -> None:
        self._design, self._y, self._likelihood = design, y, likelihood
        fold_of = np.argsort(np.argsort(y, kind="stable")) % _FOLDS  # stratified
        self._rows = [fold_of != fold for fold in range(min(_FOLDS, len(y)))]
        self._rows.append(np.ones(len(y), dtype=bool))
        self._prepared: dict[int, Any] = {}
        self._leader: list[float] = []  # the best candidate's loss after each fold
        self._calibrations: dict[Candidate, tuple[float, float]] = {}

    def solve(self, candidate: Candidate, fold: int = -1) -> tuple[Posterior, Any]:
        """On all samples, or without those of one fold."""
        rows, likelihood = self._rows[fold], self._likelihood
        if candidate is None:
            return likelihood.learn(self._design[rows], self._y[rows], BernoulliGaussian())
        if fold not in self._prepared:
            self._prepared[fold] = prepare(self._design[rows])
        # Score and noise together have unit variance, so that all priors share one scale.
        count, noise = candidate[0], 1 / (1 + candidate[1])
        n = self._design.shape[1] - likelihood.intercept
        rate, var = np.ones(self._design.shape[1]), np.full(self._design.shape[1], 4.0)
        rate[:n], var[:n] = count / max(n, 1), (1 - noise) / count
        models = BernoulliGaussian(rate, 0.0, var), likelihood.channel(noise)
        sweeps, tol = _FINAL if fold < 0 else _TRIAL
        limits = {"max_iter": min(likelihood.max_iter, sweeps), "tol": max(likelihood.tol, tol)}
        fit = quietly(ep, self._prepared[fold], self._y[rows], *models, **limits)
        return Posterior(fit.x, fit.var, fit.support_prob, noise, fit.n_iter), fit

    def loss(self, candidate: Candidate) -> float:
        """One that falls far behind the best so far is not finished, but extrapolated."""
        design, y, likelihood = self._design, self._y, self._likelihood
        if is_tall(design):
            return float(self.solve(candidate)[1].history.cost[-1])
        seen, partial = np.zeros(len(y), bool), []
        mean, var = np.empty((2, len(y)))
        for fold, rows in enumerate(self._rows[:-1]):
            model, held = self.solve(candidate, fold)[0], design[~rows]
            covariance = likelihood.covariance(model, design[rows], y[rows])
            mean[~rows] = np.einsum("ij,j", held, model.weights)
            var[~rows], seen = covariance.of_scores(held) + model.noise, seen | ~rows
            loss, gain = self._held_out(y[seen], mean[seen], var[seen])
            partial.append(loss)
            if self._leader and (behind := loss - self._leader[fold]) > _HOPELESS:
                return self._leader[-1] + behind * len(y) / seen.sum()
        if not self._leader or loss < self._leader[-1]:
            self._leader = partial
        if likelihood.is_scale_free:
            self._calibrations[candidate] = gain, float(np.median(var))
        return loss

    def _held_out(self, y: Array, mean: Array, var: Array) -> tuple[float, float]:
        """The loss of some predictions, and the gain that they call for."""
        likelihood = self._likelihood
        if not likelihood.is_scale_free:
            return float(likelihood.loss(y, mean, var)), 1.0
        logs = _GAIN_PRIOR - likelihood.loss(y, np.outer(np.exp(_LOG_GAINS), mean), var)
        total = np.logaddexp.reduce(logs)
        return -float(total), float(np.exp(np.exp(logs - total) @ _LOG_GAINS))

    def calibrated(self, candidate: Candidate) -> Posterior:
        """If the scale is free, predictive variances become about 1, so margins get averaged."""
        model = self.solve(candidate)[0]
        gain, unit = self._calibrations.get(candidate, (1.0, 1.0))
        weights, var, noise = model.weights / unit**0.5, model.var / unit, model.noise / unit
        return model._replace(weights=weights, var=var, noise=noise, gain=gain)
