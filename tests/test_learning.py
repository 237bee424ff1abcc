"""Parameters left as None are learned, by every message-passing solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ampcore
from ampcore import Status, channels, matrices, metrics, priors

SPARSE = priors.BernoulliGaussian(0.15, 0.0, 4.0)


@pytest.fixture(params=["gamp", "swamp", "vamp", "ep"])
def solve(request):
    return getattr(ampcore, request.param)


def draw(prior, channel, m=240, n=300, dtype=float):
    A, x = matrices.gaussian(m, n, 0, dtype), prior.sample(n, 1)
    return A, x, channel.sample(A @ x, 2)


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_learned_parameters_are_those_of_the_sample(solve, dtype):
    A, x, y = draw(priors.BernoulliGaussian(0.15, 3.0, 1.0), channels.AWGN(1e-4), dtype=dtype)
    fit = solve(A, y, priors.BernoulliGaussian(mean=None), channels.AWGN())
    assert fit.prior.rate == pytest.approx(np.mean(x != 0), rel=0.05)
    assert fit.prior.mean == pytest.approx(x[x != 0].mean(), rel=0.05)
    assert fit.prior.var == pytest.approx(x[x != 0].var(), rel=0.15)
    assert fit.channel.var == pytest.approx(np.mean(np.abs(y - A @ x) ** 2), rel=0.15)


def test_a_given_parameter_stays(solve):
    A, x, y = draw(SPARSE, channels.AWGN(1e-4))
    fit = solve(A, y, priors.BernoulliGaussian(rate=0.3), channels.AWGN(2e-4))
    assert (fit.prior.rate, fit.prior.mean, fit.channel.var) == (0.3, 0.0, 2e-4)
    assert fit.prior.var == pytest.approx(np.mean(x[x != 0] ** 2), rel=0.2)


def test_gaussian_variances_maximise_the_exact_evidence(solve):
    A, _, y = draw(priors.Gaussian(0.0, 2.0), channels.AWGN(0.1), 400, 150)
    fit = solve(A, y, priors.Gaussian(), channels.AWGN())
    values, vectors = np.linalg.eigh(A @ A.T)
    signal, noise = np.meshgrid(np.geomspace(1, 4, 60), np.geomspace(0.05, 0.2, 60))
    total = signal[..., None] * values + noise[..., None]
    best = (np.log(total) + (vectors.T @ y) ** 2 / total).sum(axis=-1).argmin()
    assert_allclose([fit.prior.var, fit.channel.var], [signal.flat[best], noise.flat[best]], 0.05)


def test_outliers_are_learned(solve):
    A, x, y = draw(SPARSE, channels.Outliers(0.1, 1e-4, 1.0), 300, 200)
    fit, errors = solve(A, y, priors.BernoulliGaussian(), channels.Outliers()), y - A @ x
    large = np.abs(errors) > 0.04
    assert fit.channel.rate == pytest.approx(large.mean(), rel=0.2)
    assert fit.channel.var == pytest.approx(np.mean(errors[~large] ** 2), rel=0.25)
    assert fit.channel.outlier_var == pytest.approx(np.mean(errors[large] ** 2), rel=0.25)


def test_the_noise_before_a_sign_is_learned(solve):
    A, x, y = draw(SPARSE, channels.Probit(0.01), 800, 100)
    fit = solve(A, y, SPARSE, channels.Probit())
    assert 0.5 < (fit.channel.var / np.sum(fit.x**2)) / (0.01 / np.sum(x**2)) < 2


def test_a_mixture_learns_two_clusters(solve):
    A, x, y = draw(priors.GaussianMixture(2, 0.3, [2, 1], [1, -3], 0.01), channels.AWGN(1e-4))
    prior = solve(A, y, priors.GaussianMixture(), channels.AWGN()).prior
    assert prior.rate == pytest.approx(np.mean(x != 0), rel=0.1)
    assert prior.rate * prior.weights @ prior.means == pytest.approx(x.mean(), abs=0.03)
    power = prior.rate * prior.weights @ (prior.means**2 + prior.variances)
    assert power == pytest.approx(np.mean(x**2), rel=0.1)


def test_each_group_learns_its_own_rate(solve):
    groups = np.repeat(["dense", "sparse"], [100, 200])
    truth = priors.GaussianMixture(1, [0.6, 0.05], 1.0, 0.0, 1.0, groups=groups)
    A, x, y = draw(truth, channels.AWGN(1e-6))
    fit = solve(A, y, priors.GaussianMixture(groups=groups), channels.AWGN())
    assert_allclose(fit.prior.rate, [np.mean(x[:100] != 0), np.mean(x[100:] != 0)], atol=0.025)


def test_the_signals_of_a_batch_learn_their_own_parameters(solve):
    A = matrices.gaussian(160, 200, 0)
    x = np.column_stack(
        [
            priors.BernoulliGaussian(rate, 0.0, var).sample(200, 1)
            for rate, var in [(0.05, 1), (0.25, 1e4)]
        ]
    )
    noise = np.random.default_rng(2).normal(size=(160, 2)) * [1e-3, 0.2]
    fit = solve(A, A @ x + noise, priors.BernoulliGaussian(), channels.AWGN())
    assert_allclose([prior.rate for prior in fit.prior], np.mean(x != 0, axis=0), 0.1)
    assert_allclose([channel.var for channel in fit.channel], noise.var(axis=0), 0.25)


def test_a_warm_start_keeps_what_was_learned(solve):
    A, x, y = draw(SPARSE, channels.AWGN(1e-4))
    models = priors.GaussianMixture(), channels.AWGN()
    cold = solve(A, y, *models)
    warm = solve(A, y, *models, start=cold)
    assert warm.n_iter < cold.n_iter
    assert metrics.nmse_db(warm.x, x) < metrics.nmse_db(cold.x, x) + 0.5


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
@pytest.mark.parametrize(
    "prior", [priors.BernoulliGaussian(), priors.GaussianMixture()], ids=["one", "mixture"]
)
@pytest.mark.parametrize(
    ("value", "channel"),
    [(0.0, "AWGN"), (0.0, "Outliers"), (2.0, "AWGN"), (2.0, "Outliers"), (True, "Probit")],
)
def test_degenerate_data_end_cleanly(solve, prior, value, channel):
    A = matrices.gaussian(30, 40, 0)
    fit = solve(A, np.full(30, value), prior, getattr(channels, channel)(), max_iter=150)
    assert fit.status is not Status.DIVERGED
    assert np.isfinite([*fit.x, *fit.var, fit.prior.rate, fit.channel.var]).all()
    if not value:
        assert fit.converged
        assert_array_equal(fit.x, 0)
