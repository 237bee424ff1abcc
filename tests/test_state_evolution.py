"""state_evolution, against closed forms and runs of gamp."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ampcore
from ampcore import channels, matrices, priors

SPARSE = priors.BernoulliGaussian(0.2, 0.0, 1.0)


@pytest.mark.parametrize("ratio", [0.3, 1.0, 4.0])
def test_a_gaussian_prior_follows_its_closed_form(ratio):
    found = ampcore.state_evolution(
        priors.Gaussian(1.0, 2.0), channels.AWGN(0.1), ratio, max_iter=10, tol=0
    )
    errors = [2.0]
    for _ in range(10):
        errors.append(1 / (1 / 2 + ratio / (0.1 + errors[-1])))
    assert_allclose(found.mse, errors[1:], 1e-6)
    assert_allclose(found.nmse, found.mse / 3)


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
@pytest.mark.parametrize(
    ("prior", "channel", "ratio"),
    [
        (SPARSE, channels.AWGN(1e-3), 0.7),
        (SPARSE, channels.Outliers(0.1, 1e-3, 1.0), 1.0),
        (SPARSE, channels.Probit(1e-2), 2.0),
        (SPARSE, channels.Sign(), 1.5),
        (SPARSE, channels.Logistic(0.1), 1.5),
        (priors.Laplace(1.0), channels.AWGN(0.1), 1.0),
        (priors.GaussianMixture(2, 0.3, [2, 1], [1, -1], [0.1, 1]), channels.AWGN(1e-2), 0.8),
    ],
    ids=["AWGN", "Outliers", "Probit", "Sign", "Logistic", "Laplace", "GaussianMixture"],
)
def test_it_predicts_each_iteration_of_gamp(prior, channel, ratio):
    n, signals, steps = 2000, 32, 8
    A = np.random.default_rng(0).standard_normal((int(ratio * n), n), "f") / n**0.5
    x, errors = np.column_stack([prior.sample(n, seed) for seed in range(1, signals + 1)]), []
    y = np.column_stack([channel.sample(z, 100 + k) for k, z in enumerate((A @ x).T)])
    ampcore.gamp(
        A,
        y,
        prior,
        channel,
        damping=1.0,
        remove_mean=False,
        max_iter=steps,
        tol=0,
        callback=lambda fit: errors.append(np.mean((fit.x - x) ** 2)),
    )
    predicted = ampcore.state_evolution(prior, channel, ratio, max_iter=steps, tol=0).mse
    assert_allclose(10 * np.log10(errors / predicted), 0, atol=0.5)


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
@pytest.mark.parametrize(("ratio", "is_enough"), [(0.3, False), (0.42, True)])
def test_it_says_how_many_measurements_are_enough(ratio, is_enough):
    predicted = ampcore.state_evolution(SPARSE, channels.AWGN(0.0), ratio)
    assert predicted.converged
    assert (predicted.nmse[-1] < 1e-20) == is_enough
    A, x = matrices.gaussian(int(1500 * ratio), 1500, 0), SPARSE.sample(1500, 1)
    fit = ampcore.gamp(A, A @ x, SPARSE, channels.AWGN(0.0))
    assert (ampcore.metrics.nmse(fit.x, x) < 1e-20) == is_enough


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(unit):
    expected, found = (
        ampcore.state_evolution(
            priors.BernoulliGaussian(0.2, 0.0, u**2), channels.Probit(0.01 * u**2), 2, max_iter=9
        )
        for u in (1, unit)
    )
    assert_allclose(found.mse, unit**2 * expected.mse, 1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ratio": 0}, "ratio"),
        ({"ratio": np.nan}, "ratio"),
        ({"max_iter": 0}, "max_iter"),
        ({"tol": -1}, "tol"),
        ({"prior": priors.BernoulliGaussian(var=1.0)}, "rate"),
        ({"prior": priors.Flat()}, "distribution"),
        ({"prior": priors.Gaussian(1j, 1.0)}, "real"),
        ({"channel": channels.AWGN()}, "var"),
        ({"channel": channels.AWGN(np.ones(3))}, "shared"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"prior": SPARSE, "channel": channels.AWGN(1.0), "ratio": 0.5}
    with pytest.raises(ValueError, match=message):
        ampcore.state_evolution(**arguments | change)
