"""The models in the solvers: the error that they reach, what they learn, and what they refuse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import ampcore
from ampcore import channels, matrices, metrics, priors

SPARSE = priors.BernoulliGaussian(0.1, 0.0, 1.0)
EDGES = 0.18 * np.arange(-3, 4)
QAM = np.add.outer(np.arange(-15, 16, 2), 1j * np.arange(-15, 16, 2)).ravel()
SOLVERS = [ampcore.gamp, ampcore.swamp, ampcore.vamp, ampcore.ep, ampcore.recover]
CASES = {
    "logistic": (SPARSE, channels.Logistic(0.08), 3.0),
    "quantized": (SPARSE, channels.Quantized(EDGES, 0.002), 1.2),
    "non-negative": (priors.NonNegative(0.2, 0.5, 1.0), channels.AWGN(1e-3), 0.6),
    "discrete": (priors.Discrete([-1, 0, 2], [0.1, 0.7, 0.2]), channels.AWGN(0.4), 2.0),
}


def draw(prior, channel, ratio, n, dtype=float):
    A, x = matrices.gaussian(int(ratio * n), n, rng=0, dtype=dtype), prior.sample(n, 1, dtype)
    return A, x, channel.sample(A @ x, 2)


@pytest.mark.parametrize("name", CASES)
def test_gamp_reaches_the_predicted_error(name):
    prior, channel, ratio = CASES[name]
    A, x = matrices.gaussian(int(ratio * 800), 800, rng=0), prior.sample((800, 8), 1)
    fit = ampcore.gamp(A, channel.sample(A @ x, 2), prior, channel)
    predicted = ampcore.state_evolution(prior, channel, ratio).mse[-1]
    assert_allclose([np.mean((fit.x - x) ** 2), fit.var.mean()], predicted, rtol=0.2)


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize("name", CASES)
def test_the_solvers_agree(name, solver):
    prior, channel, ratio = CASES[name]
    A, x, y = draw(prior, channel, ratio, 200)
    fit, other = solver(A, y, prior, channel), ampcore.gamp(A, y, prior, channel)
    assert fit.converged
    assert abs(metrics.nmse_db(fit.x, x) - metrics.nmse_db(other.x, x)) < 1


def test_parameters_are_learned():
    def learn(truth, models, ratio, dtype=float):
        A, _, y = draw(*truth, ratio, 1000, dtype)
        return ampcore.gamp(A, y, *models)

    fit = learn((SPARSE, channels.Logistic(0.1)), (SPARSE, channels.Logistic()), 3)
    assert_allclose(fit.channel.scale, 0.1, rtol=0.25)
    for dtype in (float, complex):
        models = priors.BernoulliGaussian(), channels.Quantized(EDGES, None)
        fit = learn((SPARSE, channels.Quantized(EDGES, 0.005)), models, 1.5, dtype)
        assert_allclose([fit.channel.var, fit.prior.var], [0.005, 1], rtol=0.25)
    truth = priors.NonNegative(0.3, 1.5, 1.0), channels.AWGN(1e-3)
    prior = learn(truth, (priors.NonNegative(mean=None), channels.AWGN()), 0.7).prior
    assert_allclose([prior.rate, prior.mean, prior.var], [0.3, 1.5, 1], rtol=0.25)
    truth = priors.Discrete([-1, 0, 2], [1, 7, 2]), channels.AWGN(0.05)
    prior = learn(truth, (priors.Discrete([-1, 0, 2]), channels.AWGN()), 1).prior
    assert_allclose(prior.probs, [0.1, 0.7, 0.2], atol=0.03)


@pytest.mark.parametrize("values", [QAM, np.arange(100.0)], ids=["256-QAM", "100 levels"])
def test_a_large_alphabet_is_decoded_and_its_shaping_learned(values):
    truth = priors.Discrete(values, np.exp(-4 * np.abs(values / np.abs(values).max()) ** 2))
    A, x, y = draw(truth, channels.AWGN(1e-3), 2, 300, values.dtype)
    fit = ampcore.gamp(A, y, priors.Discrete(values), channels.AWGN())
    assert_allclose(fit.x, x, atol=1e-6)
    assert_allclose(fit.prior.probs @ np.abs(values) ** 2, np.mean(np.abs(x) ** 2), rtol=0.02)


def test_logistic_map_is_ridge_logistic_regression():
    A, _, y = draw(SPARSE, channels.Logistic(0.2), 3, 60)

    def objective(x):
        margins = y * (A @ x) / 0.2
        return x @ x / 2 - log_expit(margins).sum(), x - A.T @ (y * expit(-margins)) / 0.2

    best = minimize(objective, np.zeros(60), jac=True, tol=1e-10).x
    fit = ampcore.gamp(A, y > 0, priors.Gaussian(var=1.0), channels.Logistic(0.2), mode="map")
    assert_allclose(fit.x, best, atol=1e-4)


def test_complex_bins_are_two_real_problems():
    A, _, y = draw(SPARSE, channels.Quantized(EDGES, 0.01), 2, 60, complex)
    fit = ampcore.gamp(A, y, priors.Gaussian(var=0.2), channels.Quantized(EDGES, 0.01), mode="map")
    stacked, labels = np.block([[A.real, -A.imag], [A.imag, A.real]]), np.append(y.real, y.imag)
    halves = priors.Gaussian(var=0.1), channels.Quantized(EDGES, 0.005)
    real = ampcore.gamp(stacked, labels, *halves, mode="map")
    assert_allclose(np.append(fit.x.real, fit.x.imag), real.x, atol=1e-4)


def test_one_edge_at_zero_is_the_sign():
    A, _, y = draw(SPARSE, channels.Sign(), 3, 200)
    expected = ampcore.gamp(A, y, SPARSE, channels.Sign()).x
    for edges, shift in (([0], 0), ([-np.inf, 0, np.inf], 1)):
        fit = ampcore.gamp(A, (y > 0) + shift, SPARSE, channels.Quantized(edges))
        assert_allclose(fit.x, expected, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(unit):
    def solve(unit):
        yield ampcore.gamp(A, y, priors.NonNegative(), channels.Quantized(unit * EDGES, None)).x
        yield ampcore.gamp(A, y > 3, priors.NonNegative(), channels.Logistic(unit * 0.05)).x
        yield ampcore.gamp(A, unit * A @ x, priors.Discrete([0, unit]), channels.AWGN()).x

    A, x, y = draw(priors.Discrete([0, 1], [9, 1]), channels.Quantized(EDGES, 0.01), 2, 100)
    for scaled, plain in zip(solve(unit), solve(1.0), strict=True):
        assert_allclose(scaled / unit, plain, atol=1e-6)


@pytest.mark.parametrize("edges", [[], [1, 0], [0, 0], [0, np.nan], [[0, 1]], [np.inf]], ids=str)
def test_bad_edges_are_refused(edges):
    with pytest.raises(ValueError, match="edges"):
        channels.Quantized(edges)


@pytest.mark.parametrize("label", [-1, 3, 0.5, 3j])
def test_labels_outside_the_bins_are_refused(label):
    with pytest.raises(ValueError, match="bin numbers from 0 to 2"):
        ampcore.recover(np.eye(2), [1, label], channel=channels.Quantized([0, 1]))


def test_uses_that_a_model_cannot_describe_are_refused():
    A, y, noise = np.eye(2), [0, 1], channels.AWGN()
    for match, arguments, mode in [
        ("complex y", (1j * A, y, SPARSE, channels.Quantized([0])), "mmse"),
        ("from 1 to 2", (A, y, SPARSE, channels.Quantized([-np.inf, 0])), "mmse"),
        ("var > 0", (A, y, priors.Laplace(1), channels.Quantized([0])), "map"),
        ("-1 and 1", (A, [1, 2], SPARSE, channels.Logistic()), "mmse"),
        ("real", (1j * A, y, priors.NonNegative(), noise), "mmse"),
        ("map", (A, y, priors.NonNegative(), noise), "map"),
        ("map", (A, y, priors.Discrete([0, 1]), noise), "map"),
        ("3 rows for 2", (A, y, priors.Discrete([0, 1], np.ones((3, 2))), noise), "mmse"),
    ]:
        with pytest.raises(ValueError, match=match):
            ampcore.gamp(*arguments, mode=mode)


def test_bad_tables_of_values_are_refused():
    for values in ([], [1, 1], [[0, 1]], [0, np.inf]):
        with pytest.raises(ValueError, match="values"):
            priors.Discrete(values)
    for probs in (0.5, [1], [0, 0], [-1, 2], [1, np.nan]):
        with pytest.raises(ValueError, match="probs"):
            priors.Discrete([0, 1], probs)


def test_samples_are_what_digitize_gives():
    z = np.append(EDGES, [-9, 0.1, 9])
    assert_array_equal(channels.Quantized(EDGES).sample(z), np.digitize(z, EDGES))


@pytest.mark.parametrize("solver", [ampcore.gamp, ampcore.vamp, ampcore.ep])
def test_one_bit_of_i_and_q_settles(solver):
    channel = channels.Quantized([0])
    A, x, y = draw(SPARSE, channel, 1.5, 200, complex)
    fit = solver(A, y, SPARSE, channel)
    assert fit.converged
    assert metrics.nmse_db(fit.x, x) < -15
