"""The metrics on cases worked by hand, and the genie against linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ampcore import matrices, metrics


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200, 1j])
def test_nmse(unit):
    estimate, truth = unit * np.array([3.0, 3.5]), unit * np.array([3.0, 4.0])
    assert metrics.nmse(estimate, truth) == pytest.approx(0.01)
    assert metrics.nmse_db(estimate, truth) == pytest.approx(-20)


def test_nmse_has_one_value_per_signal_and_is_defined_at_zero():
    estimate, truth = [[1, 0, 0, 1], [2, 0, 0, 0]], [[1, 1, 0, 0], [2, 2, 0, 0]]
    assert_array_equal(metrics.nmse(estimate, truth), [0, 1, 0, np.inf])
    assert_array_equal(metrics.nmse_db(estimate, truth), [-np.inf, 0, -np.inf, np.inf])


def test_nmse_does_not_hide_nan():
    assert np.isnan(metrics.nmse([np.nan, 1], [1, 1]))


def test_support_distance():
    estimates = np.array([[2, -1, 0, 0], [0, 0, 1, 1], [1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]]).T
    truth = np.tile([[True], [True], [False], [False]], 5)
    assert_allclose(metrics.support_distance(estimates, truth), [0, 1, 1 / 3, 1 / 2, 1])
    assert metrics.support_distance([0, 0], [0, 0]) == 0


@pytest.mark.parametrize("metric", [metrics.nmse, metrics.nmse_db, metrics.support_distance])
def test_shapes_are_not_broadcast(metric):
    with pytest.raises(ValueError, match="same shape"):
        metric(np.ones((3, 1)), np.ones(3))


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_genie_is_the_posterior_mean_on_the_support(dtype):
    A, y = matrices.gaussian(12, 20, 0, dtype), matrices.gaussian(12, 3, 1, dtype)
    support = np.random.default_rng(2).random((20, 3)) < [0.3, 0.9, 0.0]
    noise, signal = np.geomspace(1e-3, 1, 12), np.linspace(0.5, 2, 20)
    found = metrics.genie(A, y, support, noise, signal)
    for k in range(3):
        gain = (signal * support[:, k])[:, None] * A.conj().T
        expected = gain @ np.linalg.solve(A @ gain + np.diag(noise), y[:, k])
        assert_allclose(found[:, k], expected, atol=1e-10)


def test_the_noiseless_genie_is_least_squares():
    A, y = matrices.gaussian(12, 20, 0), matrices.gaussian(12, 2, 1, complex)
    x = np.arange(20.0) * (np.arange(20) % 4 == 1)
    assert_allclose(metrics.genie(A, A @ x, x), x)
    assert_allclose(metrics.genie(A, y, x), np.linalg.pinv(A * (x != 0)) @ y, atol=1e-12)


def test_the_genie_trusts_exact_measurements_over_noisy_ones():
    assert_allclose(metrics.genie([[1.0], [1.0]], [2.0, 5.0], [True], [0.0, 1.0]), [2])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("A", np.ones(3)),
        ("A", np.full((3, 4), np.nan)),
        ("y", np.ones(4)),
        ("support", np.ones(3)),
        ("noise_var", -1.0),
        ("noise_var", np.ones(2)),
        ("signal_var", 0.0),
        ("signal_var", np.ones(2)),
    ],
)
def test_the_genie_refuses_bad_input_by_name(name, value):
    arguments = {"A": np.ones((3, 4)), "y": np.ones(3), "support": np.ones(4), name: value}
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        metrics.genie(**arguments)
