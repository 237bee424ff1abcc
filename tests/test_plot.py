import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import ampcore
from ampcore import channels, matrices, plot, priors

PRIOR, CHANNEL = priors.BernoulliGaussian(0.1, 0.0, 1.0), channels.AWGN(1e-3)
A = matrices.gaussian(60, 100, rng=0)
X = PRIOR.sample((100, 2), rng=1)
Y = CHANNEL.sample(A @ X, rng=2)


@pytest.fixture
def ax():
    figure = Figure((4, 3))
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="raw")


@pytest.fixture(scope="module")
def batch():
    return ampcore.gamp(A, Y, PRIOR, CHANNEL)


def test_error_bars_are_the_normal_interval(ax, batch):
    assert plot.estimate(batch, X, signal=1, ax=ax) is ax
    ends = np.array(ax.collections[0].get_segments())[:, :, 1]
    half = 1.959964 * np.sqrt(batch.var[:, 1:])
    np.testing.assert_allclose(ends, batch.x[:, 1:] + half * [-1, 1], atol=1e-6)
    np.testing.assert_array_equal(ax.lines[-1].get_xdata(), np.flatnonzero(X[:, 1]))


def test_complex_pursuit_shows_moduli_without_bars(ax):
    plot.estimate(ampcore.omp(A, (3 + 4j) * A[:, 7]), ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[7, 5]])
    assert not ax.collections


@pytest.mark.parametrize("quantity", ["change", "cost", "step"])
def test_convergence_draws_the_history(ax, batch, quantity):
    assert plot.convergence(batch, quantity, signal=1, ax=ax) is ax
    history = batch.history[1]
    expected = getattr(history, quantity)[history.accepted]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)


def test_without_axes_a_figure_is_made():
    pyplot.switch_backend("agg")
    ax = plot.convergence(ampcore.gamp(A, 0 * Y[:, 0], PRIOR, CHANNEL))
    ax.figure.canvas.draw()
    pyplot.close(ax.figure)


def test_the_phase_line_separates_what_gamp_recovers(ax):
    success = [[1.0, 1.0], [0.0, np.nan]]
    assert plot.phase_diagram([0.3, 0.6], [0.2, 0.8], success, ax=ax) is ax
    np.testing.assert_array_equal(ax.collections[0].get_array().filled(np.nan), success)
    wide = matrices.gaussian(600, 1000, rng=0)
    for offset in (-0.1, 0.1):
        count = int(600 * (ax.lines[0].get_ydata()[1] + offset))
        x = np.random.default_rng(0).normal(size=1000) * (np.arange(1000) < count)
        prior = priors.BernoulliGaussian(count / 1000, 0.0, 1.0)
        fit = ampcore.gamp(wide, wide @ x, prior, channels.AWGN(1e-10))
        assert (ampcore.metrics.nmse(fit.x, x) < 1e-4) == (offset < 0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda fit: plot.estimate(fit), ValueError, "signal="),
        (lambda fit: plot.estimate(fit, signal=2), ValueError, "below 2"),
        (lambda fit: plot.estimate(fit.x), TypeError, "result"),
        (lambda fit: plot.estimate(fit, [1.0], signal=0), ValueError, "truth"),
        (lambda fit: plot.estimate(fit, level=95), ValueError, "level"),
        (lambda fit: plot.estimate(fit, signal=0, ax=Figure()), TypeError, "Axes"),
        (lambda fit: plot.convergence(fit, "error"), ValueError, "quantity"),
        (lambda fit: plot.convergence(ampcore.omp(A, Y)), TypeError, "history"),
        (lambda fit: plot.phase_diagram([0.5, 0.2]), ValueError, "increasing"),
        (lambda fit: plot.phase_diagram([0.5], [0.2]), ValueError, "all of"),
        (lambda fit: plot.phase_diagram([0.5], [0.2], [1, 1]), ValueError, "shape"),
        (lambda fit: plot.phase_diagram([0.5], [0.2], [[50]]), ValueError, "fractions"),
        (lambda fit: plot.phase_diagram(prior=PRIOR), TypeError, "function"),
    ],
)
def test_bad_input(batch, call, error, words):
    with pytest.raises(error, match=words):
        call(batch)
