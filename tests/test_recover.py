"""recover with no settings: near the genie where that is possible, and honest where it is not."""

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, linalg

import ampcore
from ampcore import Status, _memory, channels, matrices, metrics, priors


def gaussian(m, n):
    return lambda rng: matrices.gaussian(m, n, rng)


def sparse(k, values=lambda rng, k: rng.normal(size=k)):
    return lambda rng, n: rng.permutation(np.append(values(rng, k), np.zeros(n - k)))


def compressible(rng, n):
    return rng.permutation(np.arange(1, n + 1) ** -1.5) * rng.choice([-1, 1], n)


def blur(rng):
    return linalg.toeplitz(np.exp(-(np.arange(120) ** 2) / 8))


def draw(matrix, signal, snr_db, seed):
    rng = np.random.default_rng(seed)
    A = matrix(rng)
    x = signal(rng, A.shape[1])
    noise = np.mean(np.abs(A @ x) ** 2) * 10 ** (-snr_db / 10)
    return A, x, channels.AWGN(noise).sample(A @ x, rng), noise


def honesty(fit, x):
    return fit.var.sum() / np.sum(np.abs(fit.x - x) ** 2)


FAMILIES = {
    "binary": (lambda rng: rng.random((200, 400)) < 0.5, sparse(40), 50),
    "pooling": (
        lambda rng: rng.random((200, 400)) < 0.04,
        sparse(30, lambda rng, k: rng.uniform(0.5, 1.5, k)),
        40,
    ),
    "uneven rows": (
        lambda rng: matrices.gaussian(200, 400, rng) * np.logspace(-1, 1, 200)[:, None],
        sparse(40),
        50,
    ),
    "uneven columns": (
        lambda rng: matrices.gaussian(200, 400, rng) * np.logspace(-1, 1, 400),
        sparse(40),
        70,
    ),
    "cosines": (
        lambda rng: rng.permutation(fft.dct(np.eye(400), norm="ortho"))[:200],
        sparse(60),
        60,
    ),
    "convolution": (
        lambda rng: linalg.toeplitz(rng.normal(size=200), rng.normal(size=400)),
        sparse(50),
        50,
    ),
    "blur": (blur, sparse(6), 50),
    "correlated": (lambda rng: matrices.column_correlated(150, 300, 0.95, rng), sparse(40), 60),
    "low rank": (lambda rng: matrices.low_rank(150, 300, 110, rng), sparse(40), 60),
    "complex": (lambda rng: matrices.ill_conditioned(150, 300, 100, rng, complex), sparse(40), 50),
    "tall": (gaussian(800, 200), sparse(50), 20),
    "tall and dense": (gaussian(400, 200), sparse(200), 30),
    "tiny": (gaussian(12, 20), sparse(2), 40),
    "very sparse": (gaussian(200, 1000), sparse(2), 30),
    "barely sparse": (gaussian(450, 500), sparse(300), 60),
    "80 dB": (gaussian(300, 600), sparse(100), 80),
    "equal values": (gaussian(200, 600), sparse(60, lambda rng, k: np.ones(k)), 40),
    "positive": (gaussian(250, 600), sparse(80, lambda rng, k: rng.exponential(size=k)), 50),
    "heavy tails": (gaussian(300, 600), sparse(60, lambda rng, k: rng.standard_cauchy(k)), 60),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_near_the_genie_and_knows_its_error(family):
    gaps, ratios = [], []
    # The error of two non-zeros has two degrees of freedom, so its median needs more draws.
    for seed in range(21 if family == "very sparse" else 7):
        A, x, y, noise = draw(*FAMILIES[family], seed)
        fit, genie = ampcore.recover(A, y), metrics.genie(A, y, x, noise, np.mean(x[x != 0] ** 2))
        gaps.append(metrics.nmse_db(fit.x, x) - metrics.nmse_db(genie, x))
        ratios.append(honesty(fit, x))
    assert np.median(gaps) < 2
    assert np.sum(np.array(gaps) > 6) <= 1
    assert 0.5 < np.median(ratios) < 2


@pytest.mark.parametrize("shape", [(100, 200), (300, 600)], ids=str)
def test_a_compressible_signal_is_not_overfitted(shape):
    ratios = []
    for seed in range(8):
        A, x, y, _ = draw(gaussian(*shape), compressible, 60, seed)
        fit = ampcore.recover(A, y)
        best_terms = np.sort(x**2)[: -shape[0] // 6].sum()
        assert np.sum((fit.x - x) ** 2) < 3 * best_terms
        ratios.append(honesty(fit, x))
    assert 0.5 < np.median(ratios) < 2
    assert min(ratios) > 0.2


def test_noiseless_data_are_solved_to_rounding():
    A, x, _, _ = draw(gaussian(150, 300), sparse(40), 0, 0)
    assert metrics.nmse_db(ampcore.recover(A, A @ x).x, x) < -200


def test_the_uncertainty_of_each_entry_is_calibrated():
    draws = [draw(gaussian(300, 600), sparse(60), 15, seed) for seed in range(20)]
    fits = [ampcore.recover(A, y) for A, _, y, _ in draws]
    x = np.concatenate([each[1] for each in draws])
    found, var, prob = (
        np.concatenate([getattr(fit, name) for fit in fits])
        for name in ("x", "var", "support_prob")
    )
    bins = np.digitize(prob, [0.1, 0.3, 0.7, 0.95])
    for k in range(5):
        chosen = bins == k
        assert np.mean(x[chosen] != 0) == pytest.approx(prob[chosen].mean(), abs=0.12)
        assert 0.5 < var[chosen].sum() / np.sum((found - x)[chosen] ** 2) < 2


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
@pytest.mark.parametrize(
    "family",
    [
        (gaussian(150, 600), sparse(120), 60),
        (gaussian(20, 80), sparse(20), 60),
        (lambda rng: matrices.column_correlated(50, 200, 0.9, rng), sparse(45), 60),
        (gaussian(100, 200), sparse(20), -100),
        (gaussian(20, 50), sparse(5), -100),
    ],
    ids=["too few", "too few, small", "too few, correlated", "noise", "noise, small"],
)
def test_a_hopeless_problem_gets_no_confident_answer(family):
    for seed in range(6):
        A, x, y, _ = draw(*family, seed)
        fit = ampcore.recover(A, y)
        assert fit.var.sum() > 0.1 * np.sum(fit.x**2)
        assert honesty(fit, x) > 0.15


def test_noise_on_a_tall_matrix_is_called_noise():
    A, _, y, noise = draw(gaussian(400, 100), sparse(5), -100, 0)
    fit = ampcore.recover(A, y)
    assert not fit.support.any()
    assert fit.channel.var == pytest.approx(noise, rel=0.25)


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(20, 30), (150, 300), (300, 50)], ids=str)
@pytest.mark.parametrize("value", [0.0, 3.0, 1.0, -1, True, False], ids=repr)
def test_constant_measurements_end_cleanly(shape, value):
    fit = ampcore.recover(matrices.gaussian(*shape, 0), np.full(shape[0], value))
    assert fit.status is not Status.DIVERGED
    assert np.isfinite([fit.x, fit.var, fit.support_prob]).all()
    assert type(fit.channel) is (channels.Probit if isinstance(value, bool) else channels.AWGN)
    if value == 0 and value is not False:
        assert fit.converged
        assert_array_equal(fit.x, 0)
    elif shape[0] < shape[1]:
        assert fit.var.sum() > 0.1 * np.sum(fit.x**2)


@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_signs_give_the_direction_as_well_as_the_true_models_do(rho):
    def direction_db(found, x):
        return metrics.nmse_db(found / np.linalg.norm(found), x / np.linalg.norm(x))

    prior, gaps = priors.BernoulliGaussian(0.1, 0.0, 1.0), []
    for seed in range(5):
        A, x = matrices.column_correlated(900, 300, rho, seed), prior.sample(300, seed + 10)
        fit, told = (
            ampcore.recover(A, A @ x > 0),
            ampcore.gamp(A, A @ x > 0, prior, channels.Sign()),
        )
        gaps.append(direction_db(fit.x, x) - direction_db(told.x, x))
    assert np.median(gaps) < 1
    assert_array_equal(ampcore.recover(A, np.sign(A @ x)).x, fit.x)


def test_outliers_are_set_aside():
    A, x, y, noise = draw(*FAMILIES["correlated"], 0)
    spoiled = np.arange(len(y)) % 15 == 0
    y += spoiled * np.random.default_rng(1).normal(0, y.std(), len(y))
    fit = ampcore.recover(A, y, channel=channels.Outliers())
    genie = metrics.genie(A, y, x, np.where(spoiled, y.var(), noise))
    assert metrics.nmse_db(fit.x, x) < metrics.nmse_db(genie, x) + 3


@pytest.mark.parametrize(
    ("family", "solver"),
    [("80 dB", "gamp"), ("complex", "vamp"), ("blur", "gibbs"), ("tiny", "ep")],
)
def test_the_cheapest_sufficient_solver_answers(family, solver):
    A, _, y, _ = draw(*FAMILIES[family], 0)
    assert ampcore.recover(A, y).solver == solver


@pytest.mark.parametrize("family", ["80 dB", "correlated", "blur"])
def test_a_warm_start_is_as_good_as_a_cold_one_on_changed_data(family):
    A, x, y, _ = draw(*FAMILIES[family], 0)
    cold = ampcore.recover(A, y)
    warm = ampcore.recover(A, 1.01 * y, start=cold)
    assert metrics.nmse_db(warm.x, 1.01 * x) < metrics.nmse_db(cold.x, x) + 2


def test_each_signal_of_a_batch_finds_its_own_solver():
    A, _, y, _ = draw(*FAMILIES["correlated"], 0)
    ys = np.column_stack([y, 0 * y, 1e3 * A[:, 7]])
    batch = ampcore.recover(A, ys)
    for k, column in enumerate(ys.T):
        assert_allclose(batch.x[:, k], ampcore.recover(A, column).x, atol=1e-6)


@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
def test_no_decomposition_is_started_without_the_memory_for_it(monkeypatch):
    monkeypatch.setattr(_memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(_memory, "memory_limit", lambda: 1.5e6)
    A, _, y, _ = draw(*FAMILIES["correlated"], 0)
    assert ampcore.recover(A, y, max_iter=300).solver == "gamp"
    for solve in (ampcore.vamp, ampcore.ep):
        with pytest.raises(MemoryError, match="gamp"):
            solve(A, y, priors.Gaussian(), channels.AWGN())


@pytest.mark.parametrize("solve", [ampcore.gamp, ampcore.vamp])
def test_a_mean_that_lies_in_a_few_columns_does_no_harm(solve):
    """As 0/1 masks give in a wavelet basis, where those columns also have the largest values."""
    rng = np.random.default_rng(0)
    A, x = rng.standard_normal((300, 600)), priors.BernoulliGaussian(0.1, 0, 1).sample(600, rng)
    A[:, :9] += 15
    x[:9] = rng.uniform(5, 10, 9)
    y = channels.AWGN(1e-4).sample(A @ x, rng)
    fit = solve(A, y, priors.GaussianMixture(), channels.AWGN())
    assert metrics.nmse_db(fit.x, x) < metrics.nmse_db(metrics.genie(A, y, x, 1e-4, 100), x) + 3
    assert fit.residual_norm == pytest.approx(np.linalg.norm(y - A @ fit.x))


def test_ep_takes_a_zero_row_of_signs():
    A, prior = matrices.gaussian(200, 60, 0), priors.BernoulliGaussian(0.1, 0, 1)
    A[0] = 0
    y = channels.Sign().sample(A @ prior.sample(60, 1))
    fit, expected = (ampcore.ep(A[k:], y[k:], prior, channels.Sign()) for k in (0, 1))
    assert metrics.nmse_db(fit.x, expected.x) < -30


def test_echoes_between_grid_points_beat_omp_told_its_best_atom_count():
    rng, tones = np.random.default_rng(0), np.arange(-28, 28)

    def responses(delays):
        return np.exp(-2j * np.pi * np.outer(tones, delays) / 64)

    grid = responses(np.arange(-8, 24, 0.25))
    truth = np.column_stack(
        [responses(rng.uniform(0, 12, 4)) @ rng.normal(size=4) for _ in range(6)]
    )
    y = channels.AWGN(1e-2).sample(truth[::2], rng)
    estimates = [ampcore.omp(grid[::2], y, n_nonzero=k).x for k in (4, 6, 8)]
    best = min(metrics.nmse_db(grid @ x, truth).mean() for x in estimates)
    assert metrics.nmse_db(grid @ ampcore.recover(grid[::2], y).x, truth).mean() < best


@pytest.mark.parametrize("seed", range(3))
def test_too_few_measurements_of_near_twin_columns_get_a_wide_variance(seed):
    rng = np.random.default_rng(seed)
    A = matrices.column_correlated(40, 160, 0.97, rng)
    x = priors.BernoulliGaussian(0.25, 0, 1).sample(160, rng)
    fit = ampcore.recover(A, A @ x)
    assert fit.var.sum() > 0.3 * np.sum((fit.x - x) ** 2)


def test_the_matrix_is_decomposed_once(monkeypatch):
    calls, eigh = [], np.linalg.eigh
    A = matrices.ill_conditioned(150, 300, 100, 0)
    monkeypatch.setattr(np.linalg, "eigh", lambda gram: calls.append(1) or eigh(gram))
    x = priors.BernoulliGaussian(0.1, 0, 1).sample(300, 1)
    assert ampcore.recover(A, channels.AWGN(1e-7).sample(A @ x, 2)).solver == "vamp"
    assert len(calls) == 1


@pytest.mark.parametrize("seed", [4, 5])
def test_signs_of_a_hard_matrix_do_not_end_on_a_dense_prior(seed):
    problem = problems.draw("1-bit", "kappa", 100.0, seed, n=300)
    assert problem.direction_db(ampcore.recover(problem.A, problem.y).x) < -10
