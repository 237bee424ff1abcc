"""The exact posterior of a small spike-and-slab problem, by listing every support."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax


class Exact(NamedTuple):
    x: np.ndarray
    var: np.ndarray
    support_prob: np.ndarray
    log_evidence: float


def enumerate_supports(A, y, noise, parts):
    """`parts` lists each slab's (probability, mean, variance), as numbers or one for each entry.

    `noise` is a variance for each row, or a covariance matrix.
    """
    (m, n), half = A.shape, 1.0 if np.iscomplexobj(A) or np.iscomplexobj(y) else 0.5
    chances, means, variances = (
        np.array([np.broadcast_to(part[k], n) for part in [(0, 0, 0), *parts]]) for k in range(3)
    )
    chances[0] = 1 - chances.sum(axis=0)
    labels = np.array(list(product(range(len(chances)), repeat=n)))
    mean, var = means[labels, np.arange(n)], variances[labels, np.arange(n)]
    covariance = (A * var[:, None]) @ A.conj().T
    covariance += noise if np.ndim(noise) == 2 else np.diag(np.broadcast_to(noise, m))
    inverse, error = np.linalg.inv(covariance), y - mean @ A.T
    score = np.einsum("sij,sj->si", inverse, error)
    logs = np.log(chances[labels, np.arange(n)] + 1e-300).sum(axis=1)
    logs -= half * (np.linalg.slogdet(covariance)[1] + (error.conj() * score).sum(axis=1).real)
    mean = mean + var * (score @ A.conj())
    var = var - var**2 * np.einsum("ij,sik,kj->sj", A.conj(), inverse, A, optimize=True).real
    return mix([Exact(*each) for each in zip(mean, var, labels > 0, logs, strict=True)])


def mix(cases):
    """By their evidence, which includes their prior probability."""
    x, var, support, logs = map(np.array, zip(*cases, strict=True))
    weights = softmax(logs)
    mean = weights @ x
    return Exact(mean, weights @ (var + abs(x - mean) ** 2), weights @ support, logsumexp(logs))


def by_weighted_draws(draws, log_likelihoods):
    """Importance sampling, from draws of the prior in the columns."""
    weights = softmax(log_likelihoods)
    mean = draws @ weights
    return Exact(mean, (draws - mean[:, None]) ** 2 @ weights, (draws != 0) @ weights, 0.0)
