"""The sampler against exact posteriors, and for calibration on draws from its own prior."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_posterior import by_weighted_draws, enumerate_supports, mix
from scipy import sparse, special
from scipy.sparse.linalg import aslinearoperator

import ampcore
from ampcore import channels, matrices, metrics, priors
from ampcore._gibbs import design, workspace


def small(m=8, n=10, dtype=float, noise=0.05, seed=0):
    """Two pairs of columns are much alike, and x has one of each."""
    rng = np.random.default_rng(seed)
    A = matrices.gaussian(m, n, rng, dtype) * (n / m) ** 0.5
    A[:, [1, 3]] = A[:, [0, 2]] + 0.2 * A[:, [1, 3]]
    return A, channels.AWGN(noise).sample(A[:, 0] - 0.7 * A[:, 2], rng)


def assert_matches(fit, exact, tolerance=0.02):
    assert fit.converged
    assert fit.solver == "gibbs"
    assert_allclose(fit.support_prob, exact.support_prob, atol=tolerance)
    assert_allclose(fit.x, exact.x, atol=1.5 * tolerance * exact.var.max() ** 0.5)
    assert_allclose(fit.var, exact.var, atol=3 * tolerance * exact.var.max())


@pytest.mark.parametrize("dtype", "dDfF")
def test_it_matches_enumeration(dtype, instruction_set):
    A, y = small(9, 12, dtype)
    fit = ampcore.gibbs(
        A, y, priors.BernoulliGaussian(0.2, 0.3, 2.0), channels.AWGN(0.05), sweeps=20_000
    )
    assert fit.x.dtype == dtype
    assert_matches(
        fit, enumerate_supports(A.astype(np.result_type(A, float)), y, 0.05, [(0.2, 0.3, 2.0)])
    )


def test_a_real_matrix_with_complex_measurements():
    A, y = small()
    y = y * np.exp(0.5j)
    fit = ampcore.gibbs(
        A, y, priors.BernoulliGaussian(0.2, 0, 1), channels.AWGN(0.1), sweeps=20_000
    )
    assert_matches(fit, enumerate_supports(A, y, 0.1, [(0.2, 0, 1)]))


def test_parameters_for_each_entry_and_each_row():
    (A, y), rng = small(), np.random.default_rng(1)
    parts, noise = (rng.random(10) / 2, rng.normal(size=10), 1 + rng.random(10)), rng.random(8) / 4
    parts[0][[4, 5]] = 0, 1
    fit = ampcore.gibbs(A, y, priors.BernoulliGaussian(*parts), channels.AWGN(noise), sweeps=20_000)
    assert_matches(fit, enumerate_supports(A, y, noise, [parts]))


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_mixture_of_slabs(dtype):
    A, y = small(6, 7, dtype)
    prior = priors.GaussianMixture(2, 0.3, [2, 1], [1.0, -0.5], [0.1, 2.0])
    fit = ampcore.gibbs(A, y, prior, channels.AWGN(0.05), sweeps=20_000)
    assert_matches(fit, enumerate_supports(A, y, 0.05, [(0.2, 1.0, 0.1), (0.1, -0.5, 2.0)]))


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_sharp_posterior_under_a_blur(dtype):
    """Here the move that regroups neighbours takes part."""
    A = np.exp(-(np.subtract.outer(np.arange(14), np.arange(1, 13)) ** 2) / 18).astype(dtype)
    y = channels.AWGN(2e-4).sample(A[:, [3, 5, 8]] @ [1.0, 0.7, 1.2], 0)
    fit = ampcore.gibbs(
        A, y, priors.BernoulliGaussian(0.2, 0, 1), channels.AWGN(2e-4), sweeps=30_000
    )
    assert_matches(fit, enumerate_supports(A, y, 2e-4, [(0.2, 0, 1)]), 0.03)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_windows_of_columns_give_the_same_posterior(is_sparse, monkeypatch):
    monkeypatch.setattr(workspace, "_WINDOW", {False: 4, True: 4})
    monkeypatch.setattr(workspace, "_whole_capacity", lambda *_: 0)
    monkeypatch.setattr(design, "stays_sparse", lambda _: is_sparse)
    A = np.triu(np.tril(np.random.default_rng(0).uniform(0.5, 1, (11, 11)), 1), -1)
    A = A[:, np.random.default_rng(1).permutation(11)]
    y = channels.AWGN(0.1).sample(A[:, 2] - A[:, 7], 2)
    models = priors.BernoulliGaussian(0.2, 0, 1), channels.AWGN(0.1)
    fit = ampcore.gibbs(sparse.csr_array(A) if is_sparse else A, y, *models, sweeps=30_000)
    assert_matches(fit, enumerate_supports(A, y, 0.1, [(0.2, 0, 1)]))
    assert_allclose(fit.sample(4000).mean(axis=1), fit.x, atol=0.04)


def test_outliers_match_enumeration():
    A, y = small(6, 5)
    y[2] += 3
    cases = []
    for is_outlier in map(np.array, product([False, True], repeat=6)):
        case = enumerate_supports(A, y, np.where(is_outlier, 4.0, 0.05), [(0.3, 0, 1)])
        chance = np.log(np.where(is_outlier, 0.1, 0.9)).sum()
        cases.append(case._replace(log_evidence=case.log_evidence + chance))
    models = priors.BernoulliGaussian(0.3, 0, 1), channels.Outliers(0.1, 0.05, 4.0)
    assert_matches(ampcore.gibbs(A, y, *models, sweeps=30_000), mix(cases))


def test_the_noise_and_the_rate_are_averaged_over():
    """By quadrature over the priors that the manual gives for them."""
    (A, y), cases = small(8, 6), []
    for noise, rate in product(np.geomspace(1e-3, 1e2, 24), special.expit(np.linspace(-8, 6, 20))):
        case = enumerate_supports(A, y, noise * np.mean(y**2), [(rate, 0, 1)])
        chance = min(noise**0.5, noise**-1.5) * rate * (1 - rate) * (rate + 1 / 6) ** -1.5
        cases.append(case._replace(log_evidence=case.log_evidence + np.log(chance)))
    fit = ampcore.gibbs(A, y, priors.BernoulliGaussian(var=1.0), channels.AWGN(), sweeps=40_000)
    assert_matches(fit, mix(cases), 0.03)


@pytest.mark.parametrize("mean", [0.0, 0.7])
def test_a_non_negative_prior_matches_importance_sampling(mean):
    (A, y), prior = small(6, 6, noise=0.3), priors.NonNegative(0.4, mean, 1.0)
    draws = prior.sample((6, 600_000), 0)
    exact = by_weighted_draws(draws, -((y[:, None] - A @ draws) ** 2).sum(axis=0) / 0.6)
    fit = ampcore.gibbs(A, y, prior, channels.AWGN(0.3), sweeps=40_000)
    assert_matches(fit, exact, 0.03)
    assert fit.sample(500).min() >= 0


@pytest.mark.parametrize(
    "channel",
    [
        channels.Probit(0.3),
        channels.Logistic(0.3),
        channels.Clipped(-0.6, 0.6, 0.3),
        channels.Quantized([-0.5, 0.0, 0.5], 0.3),
    ],
    ids=repr,
)
def test_stand_ins_come_near_the_posterior(channel):
    rng, prior = np.random.default_rng(0), priors.BernoulliGaussian(0.3, 0, 1)
    A = 0.5 * rng.normal(size=(40, 5))
    y, draws = channel.sample(A @ [1.0, 0, 0, -0.6, 0], rng), prior.sample((5, 60_000), rng)
    logs = channel.posterior(y[:, None], A @ draws, 1e-12)[2].sum(axis=0)
    fit, exact = ampcore.gibbs(A, y, prior, channel, sweeps=1500), by_weighted_draws(draws, logs)
    assert_allclose(fit.support_prob, exact.support_prob, atol=0.1)
    assert np.sum((fit.x - exact.x) ** 2) < 0.1 * exact.var.sum()
    assert fit.var.sum() == pytest.approx(exact.var.sum(), rel=0.4)


def test_the_dense_part_is_ridge_regression():
    rng = np.random.default_rng(0)
    A = rng.choice([-1.0, 1.0], (120, 160))
    x = rng.normal(size=160)
    y = A @ x + rng.normal(size=120)
    covariance = np.linalg.inv(A.T @ A + np.eye(160))
    fit = ampcore.gibbs(A, y, channel=channels.AWGN(1.0))
    assert metrics.nmse_db(fit.x, covariance @ A.T @ y) < -20
    assert fit.var.sum() == pytest.approx(np.trace(covariance), rel=0.3)
    draws = fit.sample(2000)
    assert_allclose(draws.var(axis=1), fit.var, rtol=0.25)
    assert np.mean((y[:, None] - A @ draws) ** 2) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("dtype", [float, complex])
def test_effects_stand_out_from_a_dense_part(dtype):
    rng = np.random.default_rng(0)
    A = matrices.column_correlated(150, 100, 0.5, rng, dtype)
    x = priors.Gaussian(0, 0.01).sample(100, rng, dtype)
    x[[10, 60]] = 3, -4
    fit = ampcore.gibbs(A, channels.AWGN(1e-3).sample(A @ x, rng))
    sets = [each.tolist() for each in fit.credible_sets()]
    assert [10] in sets
    assert [60] in sets
    assert_allclose(fit.x[[10, 60]], [3, -4], atol=0.15)
    assert 0.5 < np.sum(abs(fit.x - x) ** 2) / fit.var.sum() < 2


@pytest.mark.parametrize("is_told", [True, False])
def test_it_is_calibrated_on_draws_from_its_prior(is_told):
    rng, models = (
        np.random.default_rng(0),
        (priors.BernoulliGaussian(0.08, 0, 1), channels.AWGN(0.01)),
    )
    A = matrices.column_correlated(30, 50, 0.97, rng)
    x = models[0].sample((50, 120), rng)
    fit = ampcore.gibbs(A, models[1].sample(A @ x, rng), *(models if is_told else ()))
    bins = np.digitize(fit.support_prob, [0.02, 0.1, 0.3, 0.6, 0.9])
    # A learned slab has no effects too faint to find, so a few hide among the least likely entries.
    assert np.mean(x[bins == 0] != 0) < 0.06
    for k in range(not is_told, 6):
        prob = fit.support_prob[bins == k]
        slack = 4 * np.sqrt(np.sum(prob * (1 - prob))) + 1
        assert abs(np.count_nonzero(x[bins == k]) - prob.sum()) < slack
    assert np.sum((fit.x - x) ** 2) == pytest.approx(fit.var.sum(), rel=0.2 if is_told else 0.5)
    low, high = fit.interval(0.9)
    assert np.mean((low <= x) & (x <= high)) > 0.9
    sets = [x[each, k].any() for k, found in enumerate(fit.credible_sets(0.9)) for each in found]
    assert len(sets) > 120
    assert np.mean(sets) > 0.87


def test_a_long_sparse_blur_is_sampled_locally_in_any_order():
    rng, lags, n = np.random.default_rng(1), np.arange(-5, 6), 3000
    A = sparse.diags_array(list(np.exp(-(lags**2) / 4)), offsets=lags, shape=(n, n)).tocsc()
    A, x = A[:, rng.permutation(n)], priors.BernoulliGaussian(0.05, 0, 1).sample(n, rng)
    fit = ampcore.gibbs(A, channels.AWGN(1e-4).sample(A @ x, rng))
    assert metrics.nmse_db(fit.x, x) < -28
    assert fit.channel.var == pytest.approx(1e-4, rel=0.1)
    assert np.mean([x[each].any() for each in fit.credible_sets()]) > 0.95


def test_groups_learn_their_own_rates():
    groups = np.repeat([0, 1], [30, 90])
    truth = priors.GaussianMixture(1, [0.6, 0.03], 1.0, 0.0, 1.0, groups=groups)
    A, x = matrices.gaussian(100, 120, 0), truth.sample(120, 1)
    y = channels.AWGN(1e-5).sample(A @ x, 2)
    fit = ampcore.gibbs(A, y, priors.GaussianMixture(1, means=0.0, groups=groups), channels.AWGN())
    assert_allclose(fit.prior.rate, [np.mean(x[:30] != 0), np.mean(x[30:] != 0)], atol=0.06)


def test_a_slab_mean_is_learned():
    A, x = matrices.gaussian(80, 120, 0), priors.BernoulliGaussian(0.15, 3, 0.25).sample(120, 1)
    fit = ampcore.gibbs(
        A, channels.AWGN(1e-3).sample(A @ x, 2), priors.BernoulliGaussian(mean=None)
    )
    assert fit.prior.mean == pytest.approx(x[x != 0].mean(), abs=0.15)


def test_the_seed_decides_the_draws_and_hardly_the_answer():
    A, y = small(20, 30)
    first, again, other = (ampcore.gibbs(A, y, rng=rng) for rng in (1, 1, np.random.default_rng(2)))
    assert_array_equal(again.x, first.x)
    assert 0 < np.sum((other.x - first.x) ** 2) < 0.2 * first.var.sum()


def test_a_zero_column_keeps_its_prior():
    A, y = small()
    A[:, -1] = 0
    fit = ampcore.gibbs(A, y, priors.BernoulliGaussian(0.1, 0.5, 2.0), channels.AWGN(0.05))
    assert_allclose([fit.x[-1], fit.var[-1], fit.support_prob[-1]], [0.05, 0.2225, 0.1])


def test_what_it_cannot_sample_is_refused():
    A, y = small()
    for prior in priors.Laplace(), priors.Flat(), priors.Discrete([0, 1]):
        with pytest.raises(ValueError, match="gibbs needs the prior"):
            ampcore.gibbs(A, y, prior)
    with pytest.raises(TypeError, match="entries of A"):
        ampcore.gibbs(aslinearoperator(sparse.eye_array(2000)), np.ones(2000))
    for option in {"sweeps": 0}, {"sweeps": 1.5}, {"rng": -1}, {"rng": "seed"}:
        with pytest.raises((TypeError, ValueError), match=next(iter(option))):
            ampcore.gibbs(A, y, **option)
