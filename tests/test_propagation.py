"""vamp and ep, against closed forms, enumeration and gamp."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ampcore
from ampcore import ConvergenceWarning, channels, matrices, metrics, priors

SPARSE = priors.BernoulliGaussian(0.1, 0.0, 1.0)


@pytest.fixture(params=["vamp", "ep"])
def solve(request):
    return getattr(ampcore, request.param)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "shape", [(30, 50, 30), (50, 30, 30), (40, 40, 40), (30, 50, 9), (50, 30, 9)], ids=str
)
def test_a_gaussian_prior_gives_ridge_regression(solve, shape, dtype):
    n = shape[1]
    A = matrices.low_rank(*shape, 0, dtype)
    A /= np.linalg.norm(A, axis=0)
    y = A @ np.random.default_rng(1).normal(size=n)
    fit = solve(A, y, priors.Gaussian(0.5, 2.0), channels.AWGN(0.1), tol=1e-10)
    covariance = np.linalg.inv(A.conj().T @ A / 0.1 + np.eye(n) / 2)
    assert_allclose(fit.x, covariance @ (A.conj().T @ y / 0.1 + 0.5 / 2), atol=1e-7)
    var = covariance.diagonal().real
    assert_allclose(fit.var, var if solve is ampcore.ep else var.mean(), 1e-6)


def test_a_variance_per_entry_gives_weighted_ridge_regression(solve):
    rng = np.random.default_rng(0)
    A, y = matrices.gaussian(30, 40, rng), rng.normal(size=30)
    signal, noise = rng.uniform(0.5, 2, 40), rng.uniform(0.05, 0.5, 30)
    fit = solve(A, y, priors.Gaussian(0.0, signal), channels.AWGN(noise), tol=1e-10)
    expected = signal * (A.T @ np.linalg.solve(A * signal @ A.T + np.diag(noise), y))
    assert_allclose(fit.x, expected, atol=1e-7)


def test_ep_is_near_the_posterior_summed_over_all_supports():
    A = matrices.gaussian(12, 8, 0)
    y = channels.AWGN(0.02).sample(A[:, 1] - 0.5 * A[:, 4], 1)
    supports, logs, means = np.array(list(itertools.product([0, 1], repeat=8))), [], []
    for support in supports:
        covariance = A * support @ A.T + 0.02 * np.eye(12)
        logs.append(stats.multivariate_normal.logpdf(y, cov=covariance) - np.log(9) * support.sum())
        means.append(support * (A.T @ np.linalg.solve(covariance, y)))
    fit, weights = ampcore.ep(A, y, SPARSE, channels.AWGN(0.02)), special.softmax(logs)
    assert_allclose(fit.x, weights @ means, atol=0.03)
    assert_allclose(fit.support_prob, weights @ supports, atol=0.05)


@pytest.mark.parametrize(
    "channel",
    [
        channels.AWGN(1e-3),
        channels.Outliers(0.1, 1e-3, 1.0),
        channels.Probit(1e-3),
        channels.Sign(),
    ],
    ids=lambda channel: type(channel).__name__,
)
def test_on_an_iid_matrix_it_agrees_with_gamp(solve, channel):
    A, x = matrices.gaussian(450, 250, 0), SPARSE.sample(250, 1)
    y = channel.sample(A @ x, 2)
    fit, expected = solve(A, y, SPARSE, channel), ampcore.gamp(A, y, SPARSE, channel)
    assert np.sum((fit.x - expected.x) ** 2) < 0.25 * np.sum((expected.x - x) ** 2)
    assert fit.var.sum() == pytest.approx(expected.var.sum(), rel=0.25)


@pytest.mark.parametrize(
    ("matrix", "level"),
    [
        ("ill_conditioned", 1000),
        ("column_correlated", 0.95),
        ("low_rank", 90),
        ("nonzero_mean", 10),
    ],
)
def test_a_hard_matrix_is_solved_near_the_genie(solve, matrix, level):
    A, x = getattr(matrices, matrix)(150, 250, level, 0), SPARSE.sample(250, 1)
    y = channels.AWGN(1e-9).sample(A @ x, 2)
    fit = solve(A, y, SPARSE, channels.AWGN(1e-9))
    assert metrics.nmse_db(fit.x, x) < metrics.nmse_db(metrics.genie(A, y, x, 1e-9), x) + 2


def test_the_length_of_x_settles_on_few_signs(solve):
    A, x = matrices.gaussian(128, 64, 0), np.zeros(64)
    x[:4] = 1, -1, 1, -1
    fit = solve(A, A @ x > 0, SPARSE, channels.Sign(), max_iter=100)
    assert np.linalg.norm(fit.x) == pytest.approx(2, rel=0.3)


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")  # var must be honest either way
@pytest.mark.parametrize("seed", range(6))
def test_learning_does_not_take_a_compressible_tail_for_exact_structure(solve, seed):
    rng = np.random.default_rng(seed)
    A = matrices.gaussian(100, 200, rng)
    x = rng.permutation(np.arange(1, 201) ** -1.5) * rng.choice([-1, 1], 200)
    fit = solve(A, A @ x, priors.GaussianMixture(), channels.AWGN())
    assert fit.var.sum() > 0.2 * np.sum((fit.x - x) ** 2)


def test_a_run_that_is_cut_short_does_not_claim_precision(solve):
    A, x = matrices.column_correlated(100, 200, 0.95, 0), SPARSE.sample(200, 1)
    with pytest.warns(ConvergenceWarning):
        fit = solve(A, A @ x, SPARSE, channels.AWGN(0.0), max_iter=4)
    assert fit.var.sum() > 0.5 * np.sum((fit.x - x) ** 2)


def test_a_prepared_matrix_is_decomposed_once(monkeypatch):
    A, x = matrices.gaussian(40, 60, 0), SPARSE.sample(60, 1)
    arguments = ampcore.prepare(A), A @ x, SPARSE, channels.AWGN(1e-6)
    first = ampcore.vamp(*arguments)
    monkeypatch.delattr(np.linalg, "eigh")
    monkeypatch.delattr(np.linalg, "svd")
    assert_allclose(ampcore.vamp(*arguments).x, first.x)
