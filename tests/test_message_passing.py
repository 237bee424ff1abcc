"""What gamp and swamp share: their fixed points, their robustness and their options."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import TABLE_3, draw

import ampcore
from ampcore import ConvergenceWarning, Status, channels, matrices, metrics, priors

SOLVERS = [ampcore.gamp, ampcore.swamp]

# GAMPmatlab's answers, with the channel and the mean removal that it was given.
FIXED_POINTS = dict(np.load(Path(__file__).with_name("fixed_points.npz")))
CASES = {
    "awgn": (channels.AWGN(1e-3), False),
    "mean": (channels.AWGN(1e-3), True),
    "outliers": (channels.Outliers(0.1, 1e-3, 0.2), False),
    "probit": (channels.Probit(1e-2), False),
    "complex": (channels.AWGN(1e-3), False),
}
SPARSE = priors.BernoulliGaussian(0.15, 0.0, 1.0)


@pytest.fixture(params=SOLVERS, ids=lambda solver: solver.__name__)
def solve(request):
    return request.param


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def small(task="awgn", dtype=float):
    return draw(task, "mean", 0.05, seed=3, n=200, dtype=dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("case", CASES)
def test_reaches_the_fixed_points_of_gampmatlab(solve, case, order, instruction_set):
    A, y, x, var = (FIXED_POINTS[f"{case}_{key}"] for key in ("A", "y", "x", "var"))
    channel, remove_mean = CASES[case]
    A = np.asarray(A, order=order)
    fit = solve(A, y.ravel(), SPARSE, channel, remove_mean=remove_mean, tol=1e-10)
    assert fit.converged
    assert distance(fit.x, x.ravel()) < 1e-6
    assert distance(fit.var, var.ravel()) < 1e-6


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("case", CASES)
def test_single_precision_comes_close_to_them(solve, case, order, instruction_set):
    A, y, x = (FIXED_POINTS[f"{case}_{key}"] for key in "Ayx")
    channel, remove_mean = CASES[case]
    A = np.asarray(A, "F" if case == "complex" else "f", order)
    fit = solve(A, y.ravel(), SPARSE, channel, remove_mean=remove_mean, tol=1e-5)
    assert distance(fit.x, x.ravel()) < 1e-3


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("matrix_type", "signal_type"), [(float, float), (float, complex), (complex, complex)]
)
def test_a_gaussian_prior_gives_ridge(solve, matrix_type, signal_type, order, instruction_set):
    A = np.asarray(matrices.nonzero_mean(45, 67, 0.2, 0, matrix_type), order=order)
    mean, var, noise = np.linspace(-1, 1, 67), np.linspace(0.5, 2, 67), np.linspace(0.1, 0.3, 45)
    prior, channel = priors.Gaussian(mean, var), channels.AWGN(noise)
    y = channel.sample(A @ prior.sample(67, 1, signal_type), 2)
    weighted = A.conj().T / noise
    ridge = np.linalg.solve(weighted @ A + np.diag(1 / var), weighted @ y + mean / var)
    fit = solve(A, y, prior, channel, tol=1e-10)
    assert distance(fit.x, ridge) < 1e-7
    assert fit.residual_norm == pytest.approx(np.linalg.norm(y - A @ fit.x), rel=1e-9)


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_flat_prior_gives_least_squares(solve, dtype):
    A, y = matrices.nonzero_mean(120, 30, 0.1, 0, dtype), matrices.gaussian(120, 1, 1, dtype)[:, 0]
    fit = solve(A, y, priors.Flat(), channels.AWGN(1.0), tol=1e-10)
    assert distance(fit.x, np.linalg.lstsq(A, y)[0]) < 1e-7


@cache
def table_3_errors(task, family):
    """Per draw, in dB: gamp, swamp, and the genie if there is one."""
    errors = []
    for seed in range(3):
        d = draw(task, family, TABLE_3[family], seed)
        fits = [solve(*d.arguments) for solve in SOLVERS]
        if task == "1-bit":
            errors.append([d.direction_db(fit.x) for fit in fits])
        else:
            errors.append([*(d.nmse_db(fit.x) for fit in fits), d.genie_db()])
    return np.array(errors)


@pytest.mark.parametrize("family", TABLE_3)
@pytest.mark.parametrize("task", ["awgn", "robust"])
def test_the_defaults_come_close_to_the_genie(task, family):
    errors = table_3_errors(task, family)
    assert np.all(np.median(errors[:, :2] - errors[:, 2:], axis=0) < 1.5), errors


@pytest.mark.parametrize("family", TABLE_3)
def test_the_defaults_agree_on_one_bit(family):
    errors = table_3_errors("1-bit", family)
    assert abs(np.median(errors[:, 0] - errors[:, 1])) < 1, errors
    assert np.median(errors, axis=0).max() < -10


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_large_mean_is_no_obstacle(solve, dtype):
    d = draw("awgn", "mean", 1.0, n=500, dtype=dtype)
    assert d.nmse_db(solve(*d.arguments).x) < d.genie_db() + 3


def test_complex_outliers_are_set_aside(solve):
    d = draw("robust", n=400, dtype=complex)
    assert d.nmse_db(solve(*d.arguments).x) < d.genie_db() + 1.5


def test_the_posterior_describes_the_error(solve):
    A, channel = matrices.gaussian(300, 500, 0), channels.AWGN(5e-3)
    x = SPARSE.sample((500, 8), 1)
    fit = solve(A, channel.sample(A @ x, 2), SPARSE, channel)
    assert fit.var.mean() == pytest.approx(np.mean((fit.x - x) ** 2), rel=0.2)
    wrong = np.minimum(fit.support_prob, 1 - fit.support_prob).sum()
    assert np.sum(fit.support != (x != 0)) == pytest.approx(wrong, rel=0.25)


def test_every_encoding_of_signs_gives_one_answer(solve):
    A, y, prior, channel = draw("1-bit", n=60).arguments
    expected = solve(A, y, prior, channel)
    for encoded in (y > 0, (y > 0).astype(int)):
        assert_array_equal(solve(A, encoded, prior, channel).x, expected.x)
    with pytest.raises(ValueError, match="y must be"):
        solve(A, 2 * y, prior, channel)
    with pytest.raises(ValueError, match="real"):
        solve(A * 1j, y, prior, channel)


@pytest.mark.parametrize("task", ["awgn", "robust", "1-bit"])
def test_a_warm_start_goes_on_from_the_answer(solve, task):
    arguments = small(task).arguments
    first = solve(*arguments, tol=1e-6)
    again = solve(*arguments, tol=1e-5, start=pickle.loads(pickle.dumps(first)))
    assert again.n_iter <= first.n_iter / 4
    assert distance(again.x, first.x) < 1e-4


def test_the_callback_sees_each_iterate(solve):
    arguments, seen = small().arguments, []
    fit = solve(*arguments, callback=seen.append)
    assert [each.n_iter for each in seen] == list(range(1, fit.n_iter + 1))
    assert {each.status for each in seen[:-1]} == {Status.RUNNING}
    assert_array_equal(seen[-1].x, fit.x)
    assert_array_equal(solve(*arguments).x, fit.x)

    stopped = solve(*arguments, callback=lambda fit: fit.n_iter == 4)
    assert (stopped.status, stopped.n_iter, stopped.converged) == (Status.STOPPED, 4, False)
    assert_array_equal(stopped.x, seen[3].x)
    assert not np.array_equal(seen[0].x, fit.x)


def test_a_fixed_step_is_kept(solve):
    history = solve(*small().arguments, damping=0.7).history
    assert_array_equal(history.step[1:], 0.7)
    assert history.accepted.all()


def test_a_tiny_step_is_not_taken_for_convergence(solve):
    with pytest.warns(ConvergenceWarning):
        fit = solve(*small().arguments, damping=1e-7, tol=1e-4, max_iter=40)
    assert fit.status is Status.MAX_ITER


@pytest.mark.parametrize("signals", [3, 13])  # gamp multiplies a large batch all at once
@pytest.mark.parametrize(
    ("task", "matrix_type", "signal_type"),
    [
        ("awgn", float, float),
        ("awgn", float, complex),
        ("awgn", complex, complex),
        ("robust", float, float),
        ("1-bit", float, float),
    ],
)
def test_a_batch_equals_its_signals(solve, task, matrix_type, signal_type, signals):
    A, _, _, channel = draw(task, "mean", 0.05, n=100, dtype=matrix_type).arguments
    prior = priors.BernoulliGaussian(0.1, 0.0, 1.0)
    y = channel.sample(A @ prior.sample((100, signals), 1, signal_type), 2)
    batch = solve(A, y, prior, channel)
    for k in (0, 1, signals - 1):
        alone = solve(A, y[:, k], prior, channel)
        assert distance(batch.x[:, k], alone.x) < 1e-8
        assert distance(batch.var[:, k], alone.var) < 1e-6
        assert batch.n_iter[k] == alone.n_iter == batch.history[k].cost.size


def test_the_warning_counts_the_signals_that_failed(solve):
    A, y, prior, channel = small().arguments
    start = solve(A, np.column_stack([y, y, y]), prior, channel, tol=1e-7)
    with pytest.warns(ConvergenceWarning, match="2 of 3"):
        fit = solve(A, np.column_stack([-y, y, -y]), prior, channel, max_iter=5, start=start)
    assert fit.converged.tolist() == [False, True, False]


def test_noiseless_data_is_recovered_exactly(solve):
    A, x = matrices.gaussian(100, 200, 0), SPARSE.sample(200, 1)
    fit = solve(A, A @ x, SPARSE, channels.AWGN(0.0))
    assert metrics.nmse_db(fit.x, x) < -200
    assert_array_equal(fit.support, x != 0)
    assert_allclose(fit.support_prob, x != 0, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("damping", 0.0, ValueError),
        ("damping", 1.5, ValueError),
        ("damping", np.nan, ValueError),
        ("damping", "adaptive", TypeError),
        ("remove_mean", "no", TypeError),
    ],
)
def test_bad_options_are_refused(solve, name, value, error):
    with pytest.raises(error, match=name):
        solve(*small().arguments, **{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("min_step", -0.1),
        ("min_step", 2),
        ("max_step", 0),
        ("grow", 0.9),
        ("shrink", 1),
        ("window", -1),
    ],
)
def test_bad_damping_rules_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        ampcore.AdaptiveDamping(**{name: value})


def test_a_start_that_is_too_sure_of_itself_follows_changed_data(solve):
    A, x = matrices.gaussian(150, 250, 0), SPARSE.sample(250, 1)
    old = solve(A, A @ x, SPARSE, channels.AWGN(0.0))
    warm = solve(A, 1.01 * A @ x, SPARSE, channels.AWGN(0.0), start=old)
    assert warm.converged
    assert max(metrics.nmse_db(old.x, x), metrics.nmse_db(warm.x, 1.01 * x)) < -200


@pytest.mark.parametrize(("mean", "level"), [(100, -180), (1e5, -120)])
def test_noiseless_data_converge_under_a_large_mean(solve, mean, level):
    A, x = matrices.gaussian(150, 250, 0) + mean, SPARSE.sample(250, 1)
    fit = solve(A, A @ x, SPARSE, channels.AWGN(0.0))
    assert fit.converged
    assert metrics.nmse_db(fit.x, x) < level


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
@pytest.mark.parametrize("flaw", ["duplicate columns", "huge column"])
@pytest.mark.parametrize("seed", range(3))
def test_convergence_is_claimed_only_at_the_answer(solve, flaw, seed):
    rng = np.random.default_rng(seed)
    A = matrices.gaussian(60, 40, rng)
    if flaw == "huge column":
        A[:, 0] *= 1e8
    else:
        A[:, 20:] = A[:, :20]
    y = channels.AWGN(1e-4).sample(A @ rng.normal(size=40), rng)
    fit = solve(A, y, priors.Gaussian(0.0, 1.0), channels.AWGN(1e-4))
    system = np.vstack([A, 1e-2 * np.eye(40)])
    norms = np.linalg.norm(system, axis=0)
    ridge = np.linalg.lstsq(system / norms, np.append(y, np.zeros(40)))[0] / norms
    assert not fit.converged or metrics.nmse_db(fit.x, ridge) < -25
