"""What only gamp has: the MAP form, and passes over the matrix that are split up."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import draw
from scipy.optimize import minimize
from scipy.special import log_ndtr
from sklearn.linear_model import Lasso

import ampcore
from ampcore import Status, channels, matrices, priors


@pytest.mark.parametrize("weight", [0.02, 0.2, 100.0])
@pytest.mark.parametrize(("family", "level"), [("mean", 0.0), ("mean", 0.2), ("rho", 0.6)])
def test_map_with_laplace_is_the_lasso(family, level, weight):
    d = draw("awgn", family, level, n=160)
    lasso = Lasso(weight / len(d.y), fit_intercept=False, tol=1e-13, max_iter=100_000)
    expected = lasso.fit(d.A, d.y).coef_
    fit = ampcore.gamp(d.A, d.y, priors.Laplace(0.01 / weight), channels.AWGN(0.01), mode="map")
    assert_allclose(fit.x, expected, atol=1e-5)
    assert_array_equal(fit.support, expected != 0)


def test_the_complex_lasso_meets_its_optimality_conditions():
    d, scale, var = draw("awgn", n=160, dtype=complex), 0.1, 0.01
    x = ampcore.gamp(d.A, d.y, priors.Laplace(scale), channels.AWGN(var), mode="map").x
    pull, kept = 2 * scale / var * d.A.conj().T @ (d.y - d.A @ x), x != 0
    assert 0 < kept.sum() < len(x)
    assert_allclose(pull[kept], x[kept] / np.abs(x[kept]), atol=1e-5)
    assert np.abs(pull[~kept]).max() <= 1


def test_map_with_probit_is_penalised_probit_regression():
    A, prior, channel = (
        matrices.gaussian(120, 15, 0),
        priors.Gaussian(0, 2.0),
        channels.Probit(0.25),
    )
    y = channel.sample(A @ prior.sample(15, 1), 2)
    expected = minimize(lambda x: x @ x / 4 - log_ndtr(2 * y * (A @ x)).sum(), np.zeros(15)).x
    assert_allclose(ampcore.gamp(A, y, prior, channel, mode="map").x, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("prior", "channel", "mode", "message"),
    [
        (priors.BernoulliGaussian(0.1, 0, 1), channels.AWGN(1), "map", "BernoulliGaussian"),
        (priors.Laplace(1), channels.Sign(), "map", "one-bit"),
        (priors.Laplace(1), channels.AWGN(1), "mean", "mode"),
    ],
)
def test_a_mode_that_the_models_lack_is_refused(prior, channel, mode, message):
    with pytest.raises(ValueError, match=message):
        ampcore.gamp(np.eye(3), np.ones(3), prior, channel, mode=mode)


@pytest.mark.parametrize("dtype", ["d", "f", "D"])
def test_plain_gamp_diverges_on_a_mean_and_says_so(dtype):
    d = draw("awgn", "mean", 0.1, n=300, dtype=dtype)
    with pytest.warns(ampcore.ConvergenceWarning, match="diverged.*remove_mean") as caught:
        fit = ampcore.gamp(*d.arguments, damping=1.0, remove_mean=False)
    assert len(caught) == 1
    assert (fit.status, fit.converged) == (Status.DIVERGED, False)
    assert np.isfinite([fit.x, fit.var, fit.support_prob]).all()
    assert d.nmse_db(fit.x) < 1  # no worse than the start
    assert d.nmse_db(ampcore.gamp(*d.arguments, damping=1.0).x) < d.genie_db() + 3


@pytest.mark.parametrize("seed", [0, 27, 137])
def test_default_damping_gets_out_of_a_slow_oscillation(seed):
    """A small single-pixel camera, whose wavelet levels are less sparse than the prior says.

    On these seeds nearly every step of the oscillation is accepted, so a rule that judges one step
    at a time runs to max_iter.
    """
    rng, level = np.random.default_rng(seed), np.repeat(range(4), [4, 12, 48, 192])
    A = rng.choice([-0.5, 0.5], (102, 256))
    x = rng.laplace(size=256) * np.take([1, 0.3, 0.1, 0.03], level)
    rate, var = np.take([1, 0.6, 0.35, 0.15], level), np.take([2, 0.4, 0.1, 0.03], level)
    arguments = A, A @ x, priors.BernoulliGaussian(rate, 0.0, var), channels.AWGN(0.01)
    fit = ampcore.gamp(*arguments, max_iter=400)
    assert fit.converged
    settled = ampcore.gamp(*arguments, damping=0.3, tol=1e-6, max_iter=3000)
    assert ampcore.metrics.nmse_db(fit.x, settled.x) < -40


@pytest.mark.parametrize("order", "CF")
def test_a_matrix_split_between_threads_or_patches_gives_the_same_answer(order):
    A = np.asarray(matrices.nonzero_mean(1101, 2003, 0.02, 0), order=order)
    prior, channel = priors.BernoulliGaussian(0.05, 0.0, 1.0), channels.AWGN(1e-4)
    x = prior.sample((2003, 12), 1)
    y = channel.sample(A @ x, 2)
    alone = ampcore.gamp(A, y[:, 0], prior, channel, workers=1)
    assert ampcore.metrics.nmse_db(alone.x, x[:, 0]) < -30
    assert_allclose(ampcore.gamp(A, y[:, 0], prior, channel, workers=2).x, alone.x, atol=1e-10)
    assert_allclose(ampcore.gamp(A, y, prior, channel).x[:, 0], alone.x, atol=1e-10)


@pytest.mark.parametrize("n", [2, 20, 100])
@pytest.mark.parametrize("is_identity", [True, False])
def test_the_lasso_with_orthonormal_columns_is_soft_thresholding(n, is_identity):
    rng = np.random.default_rng(n)
    A = np.eye(n) if is_identity else np.linalg.qr(rng.normal(size=(n, n)))[0]
    values = 3 * rng.normal(size=n)
    fit = ampcore.gamp(A, A @ values, priors.Laplace(1.0), channels.AWGN(1.0), mode="map")
    np.testing.assert_allclose(fit.x, values - np.clip(values, -1, 1), atol=1e-5)
