"""A message-passing answer that is called converged can be trusted, and any other says how far."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import ampcore
from ampcore import ConvergenceWarning, Status, _memory, channels, matrices, priors

SPARSE = priors.BernoulliGaussian(0.1, 0.0, 1.0)
every_solver = pytest.mark.parametrize("name", ["gamp", "swamp", "vamp", "ep"])


def solve(name, *arguments, **options):
    """It warns just if it has not converged."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = getattr(ampcore, name)(*arguments, **options)
    assert [each.category for each in caught] == [ConvergenceWarning] * (not fit.converged)
    return fit


def overconfidence(fit, x):
    return np.sum(abs(fit.x - x) ** 2) / fit.var.sum()


@every_solver
@pytest.mark.parametrize("dtype", "dDf")
def test_good_answers_pass(name, dtype):
    for seed in range(4):
        A, x = matrices.gaussian(100, 200, seed, dtype), SPARSE.sample(200, seed + 10, dtype)
        y = channels.AWGN(10.0 ** -(2 + seed)).sample(A @ x, seed)
        assert solve(name, A, y, priors.BernoulliGaussian(), channels.AWGN()).converged


@pytest.mark.parametrize("name", ["gamp", "swamp"])
@pytest.mark.parametrize("rho", [0.9, 0.95])
def test_a_wrong_support_among_similar_columns_is_not_called_converged(name, rho):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        A, x = matrices.column_correlated(200, 400, rho, rng), np.zeros(400)
        x[rng.choice(400, 40, replace=False)] = rng.choice([-1.5, 1.5], 40)
        y = channels.AWGN(1e-4).sample(A @ x, rng)
        fit = solve(name, A, y, priors.GaussianMixture(), channels.AWGN(), max_iter=500)
        assert overconfidence(fit, x) < 10


@every_solver
@pytest.mark.parametrize("factor", [1, -1])
def test_one_copied_column_among_many_gets_a_wide_variance(name, factor):
    A, x = matrices.gaussian(200, 400, 0), SPARSE.sample(400, 1)
    x[[0, 399]], A[:, 399] = (1, 0), factor * A[:, 0]
    fit = solve(name, A, channels.AWGN(1e-6).sample(A @ x, 2), SPARSE, channels.AWGN(1e-6))
    assert fit.var[[0, 399]].min() > 0.03
    assert np.median(fit.var[1:399][x[1:399] != 0]) < 1e-3


def test_a_copy_that_the_prior_rules_out_is_no_rival():
    A, x, rate = matrices.gaussian(100, 200, 0), SPARSE.sample(200, 1), np.full(200, 0.1)
    x[[0, 199]], A[:, 199], rate[199] = (1, 0), A[:, 0], 0
    models = priors.BernoulliGaussian(rate, 0, 1), channels.AWGN(1e-6)
    assert solve("gamp", A, models[1].sample(A @ x, 2), *models).converged


@pytest.mark.parametrize("name", ["gamp", "vamp"])
def test_variances_allow_for_dependent_columns(name):
    """One-hot groups, whose Gaussian posterior is known exactly."""
    rng = np.random.default_rng(0)
    A = np.hstack([np.eye(5)[rng.integers(5, size=300)] for _ in range(4)])
    y = A @ rng.normal(size=20) + 0.1 * rng.normal(size=300)
    fit = solve(name, A, y, priors.Gaussian(var=1.0), channels.AWGN(0.01))
    exact = np.trace(np.linalg.inv(A.T @ A / 0.01 + np.eye(20)))
    assert 1 / 4 < fit.var.sum() / exact < 4


@every_solver
def test_noise_far_above_what_was_given_is_noticed(name):
    A, x = matrices.gaussian(300, 100, 0), SPARSE.sample(100, 1)
    y = channels.AWGN(1e-2).sample(A @ x, 2)
    fit = solve(name, A, y, priors.Gaussian(var=0.1), channels.AWGN(1e-8))
    assert fit.status is Status.UNRELIABLE
    assert overconfidence(fit, x) < 4


@every_solver
def test_a_learned_prior_cannot_claim_that_hopeless_data_are_noise(name):
    for seed in range(5):
        A, x = matrices.gaussian(20, 80, seed), np.random.default_rng(seed + 9).normal(size=80)
        fit = solve(name, A, A @ x, priors.BernoulliGaussian(), channels.AWGN())
        assert overconfidence(fit, x) < 10


@pytest.mark.parametrize("kind", [sparse.csr_array, aslinearoperator, np.asarray])
def test_the_audit_needs_neither_entries_nor_memory(kind, monkeypatch):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(800, 1400)) * (rng.random((800, 1400)) < 0.05)
    x = SPARSE.sample(1400, rng)
    x[[0, 1399]], A[:, 1399] = (2, 0), A[:, 0]
    y = channels.AWGN(1e-6).sample(A @ x, rng)
    monkeypatch.setattr(_memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(_memory, "memory_limit", lambda: 1e5)
    fit = solve("recover", kind(A), y, max_iter=300)
    assert overconfidence(fit, x) < 10


def test_a_run_without_a_tolerance_returns_the_bare_iterate():
    A = matrices.gaussian(30, 40, 0)
    A[:, 1] = A[:, 0]
    arguments = A, A[:, 0], SPARSE, channels.AWGN(1e-8)
    audited = solve("gamp", *arguments)
    bare = solve("gamp", *arguments, tol=0, max_iter=audited.n_iter)
    assert_allclose(bare.x, audited.x)
    assert bare.var[0] < 1e-6 < 0.1 < audited.var[0]
