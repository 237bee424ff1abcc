"""With the paper's settings, gamp is the paper's algorithm, iterate for iterate."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import TABLE_3, draw, paper_options
from reference_gamp import reference_gamp

import ampcore
from ampcore import channels, priors

# With tol=0 every run ends at max_iter.
pytestmark = pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")

# Each variant's (adaptive damping, mean removal), and a matrix that gives it something to do.
VARIANTS = {
    "GAMP": (False, False, "mean", 0.0),
    "M-GAMP": (False, True, "mean", 0.1),
    "AD-GAMP": (True, False, "rho", 0.8),
    "MAD-GAMP": (True, True, "mean", 0.1),
}


def assert_same_iterates(arguments, options, n_iter=25):
    options = {**options, "tol": 0, "max_iter": n_iter}
    expected = reference_gamp(*arguments, **options)
    fit = ampcore.gamp(*arguments, **options)
    assert fit.n_iter == expected.n_iter == n_iter
    assert_allclose(fit.history.step, expected.steps, rtol=1e-12)
    assert np.linalg.norm(fit.x - expected.x) < 1e-8 * np.linalg.norm(expected.x)
    assert np.linalg.norm(fit.var - expected.var) < 1e-8 * np.linalg.norm(expected.var)
    if expected.costs.any():
        costs = fit.history.cost
        assert_allclose(costs - costs[0], expected.costs - expected.costs[0], 1e-7, 1e-6)
    return fit


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("task", ["awgn", "robust", "1-bit", "probit"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_iterates_equal_the_transcription(variant, task, order):
    adaptive, remove_mean, family, level = VARIANTS[variant]
    base = "1-bit" if task == "probit" else task
    A, y, prior, channel = draw(base, family, level, seed=1, n=150).arguments
    if task == "probit":
        channel = channels.Probit(0.01)
        y = channel.sample(A @ prior.sample(150, 2), 3)
    options = paper_options(base, remove_mean)
    if not adaptive:
        options["damping"] = 1.0
    assert_same_iterates((np.asarray(A, order=order), y, prior, channel), options)


@pytest.mark.parametrize("window", [0, 3])
def test_rejected_steps_equal_the_transcription(window):
    options = paper_options("awgn")
    options["damping"] = replace(options["damping"], window=window)
    fit = assert_same_iterates(draw("awgn", "rho", 0.9, n=150).arguments, options, 40)
    assert not fit.history.accepted.all()


@pytest.mark.parametrize("damping", [0.6, paper_options("awgn")["damping"]], ids=["fixed", "AD"])
@pytest.mark.parametrize("remove_mean", [False, True])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_prior_with_a_mean_starts_as_in_the_transcription(dtype, remove_mean, damping):
    A = ampcore.matrices.nonzero_mean(90, 130, 0.1 * remove_mean, 0, dtype)
    prior = priors.BernoulliGaussian(0.2, 0.5 - 1j if dtype is complex else 0.5, 2.0)
    channel = channels.AWGN(np.geomspace(1e-4, 1e-2, 90))
    y = channel.sample(A @ prior.sample(130, 1), 2)
    options = {"damping": damping, "remove_mean": remove_mean}
    assert_same_iterates((A, y, prior, channel), options, 15)


def test_mad_gamp_needs_about_as_many_iterations_as_in_table_3():
    draws = [draw("awgn", "mean", TABLE_3["mean"], seed) for seed in range(8)]
    counts = [ampcore.gamp(*d.arguments, **paper_options("awgn")).n_iter for d in draws]
    assert np.mean(counts) == pytest.approx(42.9, rel=0.2)
