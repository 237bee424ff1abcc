"""What `recover` makes of ordinary data when it is told nothing, and what a `Fit` can then say."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator

import ampcore
from ampcore import channels, matrices, metrics, priors

LAGS = np.subtract.outer(np.arange(200), np.arange(200))


def planted(m=150, n=200, k=8, seed=0, noise=0.01, dtype=float):
    rng = np.random.default_rng(seed)
    A, x = matrices.gaussian(m, n, rng, dtype) * n**0.5, np.zeros(n)
    x[rng.choice(n, k, replace=False)] = rng.choice([-1, 1], k) * rng.uniform(1, 2, k)
    return A, x, channels.AWGN(noise**2).sample(A @ x, rng)


def assert_near_the_oracle(fit, A, x, noise=0.01):
    """Least squares on the support has an expected squared error of about k noise^2 / m."""
    error = np.sum(abs(fit.x - x) ** 2)
    assert error < 8 * np.count_nonzero(x) * noise**2 / len(A)
    assert 0.02 < error / fit.var.sum() < 5


# Units.

KINDS = {
    "C": np.asarray,
    "F": np.asfortranarray,
    "sparse": sparse.csr_array,
    "operator": aslinearoperator,
    "dask": lambda A: da.from_array(A, (40, -1)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_the_units_of_each_column_do_not_matter(kind, dtype):
    A, x, y = planted(110, 131, dtype=dtype)
    A, y = A + 0.3, y + 0.3 * x.sum()
    units = 10 ** np.random.default_rng(1).uniform(-6, 6, 131)
    plain, fit = ampcore.recover(A, y), ampcore.recover(KINDS[kind](A * units), y)
    assert fit.solver == plain.solver == "gamp"
    assert_allclose(fit.x * units, plain.x, atol=1e-8)
    assert_allclose(fit.var * units**2, plain.var, rtol=1e-4, atol=1e-14)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("signals", [1, 9])
def test_every_kernel_scales_the_columns(order, dtype, signals, instruction_set):
    A, x, _ = planted(110, 131, dtype=dtype)
    X = np.column_stack([np.roll(x, k) for k in range(signals)])
    units = 10 ** np.random.default_rng(1).uniform(-4, 4, 131)
    fit = ampcore.recover(np.asarray(A * units, dtype, order), A @ X)
    assert fit.solver == "gamp"
    assert_allclose(fit.x * units[:, None], X, atol=1e-3)


def test_the_samplers_answer_scales_with_the_columns_too():
    A, _, y = planted(25, 40, 3, noise=1.0)
    units = 10 ** np.random.default_rng(1).uniform(-6, 6, 40)
    plain, fit = ampcore.recover(A, y), ampcore.recover(A * units, y)
    assert fit.solver == "gibbs"
    assert_allclose(fit.x * units, plain.x, atol=1e-8)
    assert_allclose(fit.sample(5) * units[:, None], plain.sample(5), atol=1e-6)


def test_the_learned_prior_carries_the_units_to_a_later_call():
    A, x, y = planted()
    units = 10 ** np.random.default_rng(1).uniform(-3, 3, 200)
    fit = ampcore.recover(A * units, y)
    assert metrics.nmse_db(ampcore.gamp(A * units, y, fit.prior, fit.channel).x * units, x) < -55


def test_a_mixture_with_scales_is_one_with_scaled_parameters():
    scales, r = np.array([0.1, 1.0, 30.0]), np.array([0.2, -0.5, 40.0])
    prior = priors.GaussianMixture(1, 0.3, 1.0, 0.5, 2.0, scales=scales)
    same = priors.BernoulliGaussian(0.3, 0.5 * scales, 2 * scales**2)
    assert_allclose(prior.posterior(r, 0.4), same.posterior(r, 0.4))
    assert_allclose(prior.support_prob(r, 0.4), same.support_prob(r, 0.4))
    assert_allclose(prior.sample((3, 40_000), 0).mean(axis=1), 0.15 * scales, rtol=0.1)
    with pytest.raises(ValueError, match="scales has 3 values for 2"):
        ampcore.gamp(np.eye(2), [1, 1], prior, channels.AWGN())


# What y is.


@pytest.mark.parametrize("shape", [(40, 30, 3), (150, 200, 8), (400, 900, 40)], ids=str)
@pytest.mark.parametrize("offset", [0.5, -300.0, 2 + 1j])
def test_an_offset_is_found(shape, offset):
    A, x, y = planted(*shape, dtype=type(offset))
    fit = ampcore.recover(A, y + offset)
    assert_near_the_oracle(fit, A, x)
    assert fit.offset == pytest.approx(offset, abs=0.01)
    assert fit.residual_norm == pytest.approx(np.linalg.norm(y + offset - A @ fit.x - fit.offset))


def test_there_is_no_offset_unless_one_is_needed_and_allowed():
    A, x, y = planted()
    assert ampcore.recover(A, y).offset == 0
    assert ampcore.recover(A, y + 5, channel=channels.AWGN()).offset == 0
    A[:, 0], x[0] = 1, 5
    fit = ampcore.recover(A, channels.AWGN(1e-4).sample(A @ x, 0))
    assert (fit.offset, fit.x[0]) == (0, pytest.approx(5, abs=0.01))


def test_an_offset_beside_a_given_prior():
    A, x, _ = planted()
    fit = ampcore.recover(A, channels.AWGN(1e-4).sample(A @ abs(x), 0) - 4, priors.NonNegative())
    assert_near_the_oracle(fit, A, abs(x))


@pytest.mark.parametrize("seed", range(3))
def test_outliers_are_found_even_with_an_offset(seed):
    A, x, y = planted(seed=seed)
    y[::20] += np.random.default_rng(seed).normal(0, 30, 8)
    for offset in 0, 20:
        fit = ampcore.recover(A, y + offset)
        assert type(fit.channel) is channels.Outliers
        assert_near_the_oracle(fit, A, x)


@pytest.mark.parametrize("limits", [(-4.0, 4.0), (0.0, np.inf), (-np.inf, 3.0)], ids=str)
def test_clipping_is_found(limits):
    A, x, y = planted(200, 200)
    fit = ampcore.recover(A, np.clip(y, *limits))
    assert (fit.channel.low, fit.channel.high) == limits
    assert_near_the_oracle(fit, A[:80], x)


def test_limits_hold_in_single_precision_and_are_checked():
    A, x, y = planted()
    clipped = np.clip(y.astype("f"), -4.1, 4.1)
    assert_near_the_oracle(
        ampcore.recover(A, clipped, channel=channels.Clipped(-4.1, 4.1)), A[:80], x
    )
    with pytest.raises(ValueError, match="y must be in"):
        ampcore.recover(A, y, channel=channels.Clipped(-4.1, 4.1))
    with pytest.raises(ValueError, match="below high"):
        channels.Clipped(1, 1)


def test_ties_that_the_matrix_explains_are_values():
    rng = np.random.default_rng(0)
    signs, pools = rng.choice([-1.0, 1.0], (100, 200)), 1.0 * (rng.random((100, 200)) < 0.03)
    for A, x in (
        (signs, np.eye(200)[0]),
        (pools, np.eye(200)[3]),
        (pools, np.eye(200)[:12].T @ rng.random(12)),
    ):
        fit = ampcore.recover(A, A @ x)
        assert type(fit.channel) is channels.AWGN
        assert_allclose(fit.x, x, atol=1e-3)


def test_each_signal_of_a_batch_is_read_on_its_own():
    A, _, y = planted(200, 100, 5)
    signals = np.column_stack([y, y > 0, np.sign(y), np.clip(y, -3, 3), y + 7])
    batch = ampcore.recover(A, signals)
    kinds = ["AWGN", "Probit", "Probit", "Clipped", "AWGN"]
    assert [type(channel).__name__ for channel in batch.channel] == kinds
    assert_allclose(batch.offset, [0, 0, 0, 0, 7], atol=0.01)
    for k, column in enumerate(signals.T):
        assert_allclose(batch.x[:, k], ampcore.recover(A, column).x, atol=1e-6)


def test_unbalanced_labels_get_a_threshold():
    A, x, y = planted(500, 60, 4)
    fit = ampcore.recover(A, (y > 3).astype(int))
    length = np.linalg.norm(x) / np.linalg.norm(fit.x)
    assert metrics.nmse_db(length * fit.x, x) < -20
    assert length * fit.offset == pytest.approx(-3, rel=0.15)


def test_repeated_rows_are_no_evidence():
    A, _, y = planted(40, 80, 4, noise=1.0)
    rows = np.random.default_rng(0).permutation(np.tile(np.arange(40), 3))
    fit = ampcore.recover(A[rows], y[rows])
    assert 0.4 < fit.channel.var < 2.5
    assert fit.var.sum() == pytest.approx(ampcore.recover(A, y).var.sum(), rel=0.5)
    assert fit.residual_norm == pytest.approx(np.linalg.norm((y - A @ fit.x - fit.offset)[rows]))


def test_replicates_that_agree_by_chance_all_count():
    rng = np.random.default_rng(0)
    A = np.eye(4)[rng.integers(4, size=2000)]
    y = rng.poisson(A @ [1.0, 2.0, 3.0, 4.0]).astype(float)
    fit = ampcore.recover(A, y, channel=channels.AWGN())
    assert_allclose(fit.x, np.linalg.lstsq(A, y)[0], atol=0.03)
    assert_allclose(fit.var, 2.5 / 500, rtol=0.3)


@pytest.mark.parametrize("covariates", [0, 3])
def test_centred_rows_are_no_evidence(covariates):
    noises = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        A = rng.normal(size=(50, 4)) @ rng.normal(size=(4, 400)) + rng.normal(size=(50, 400))
        y = A[:, :100].sum(axis=1) / 20 + rng.normal(size=50)
        basis = np.linalg.qr(np.column_stack([np.ones(50), rng.normal(size=(50, covariates))]))[0]
        A, y = (each - basis @ (basis.T @ each) for each in (A, y))
        noises.append(ampcore.recover(A, y).channel.var)
    assert 0.2 < np.median(noises) < 2


# Matrices whose columns are alike.


@pytest.mark.parametrize("kernel", [1.0, 0.9], ids=["steps", "decays"])
def test_noise_is_not_fitted_with_spikes(kernel):
    A, rng, x = (LAGS >= 0) * kernel ** abs(LAGS), np.random.default_rng(0), np.zeros(200)
    for spikes in [], [60, 130]:
        x[spikes] = 3
        fit = ampcore.recover(A, (A @ x)[:, None] + rng.normal(size=(200, 5)))
        assert np.median(np.mean((A @ (fit.x - x[:, None])) ** 2, axis=0)) < 0.06
        assert np.median([len(sets) for sets in fit.credible_sets()]) == len(spikes)


def test_neighbouring_spikes_under_a_blur():
    A, rng = np.exp(-(LAGS**2) / 32), np.random.default_rng(0)
    x = 1e4 * rng.uniform(1, 2, (200, 5)) * (rng.random((200, 5)) < 0.1)
    fit = ampcore.recover(A, A @ x + rng.normal(size=x.shape))
    assert np.median(metrics.nmse_db(fit.x, x)) < -50
    assert np.all(((fit.x - x) ** 2).sum(axis=0) < 10 * fit.var.sum(axis=0))


def test_copies_share_one_probability_and_one_set():
    A, x, y = planted()
    first, *others = np.flatnonzero(x)
    copies = [first, *np.flatnonzero(x == 0)[:2]]
    A[:, copies] = A[:, [first]] * [1, -1, 1e3]
    fit = ampcore.recover(A, y)
    assert_allclose(fit.support_prob[copies], 1 / 3, atol=0.02)
    assert {frozenset(each) for each in fit.credible_sets()} == {
        frozenset(copies),
        *(frozenset([j]) for j in others),
    }


# Draws and intervals.


@pytest.mark.parametrize("solver", ["gamp", "gibbs"])
def test_intervals_and_draws_of_a_gaussian_posterior(solver):
    A, _, y = planted(400, 20, 20, noise=1.0)
    fit = getattr(ampcore, solver)(A, y, priors.Gaussian(var=1.0), channels.AWGN(1.0))
    covariance = np.linalg.inv(A.T @ A + np.eye(20))
    mean, deviation = covariance @ A.T @ y, np.diag(covariance) ** 0.5
    assert_allclose(fit.interval(0.9), stats.norm.interval(0.9, mean, deviation), atol=0.012)
    draws = fit.sample(4000)
    assert_allclose(draws.mean(axis=1), mean, atol=0.01)
    assert_allclose(draws.std(axis=1), deviation, rtol=0.15)


@pytest.mark.parametrize("dtype", [float, complex])
def test_message_passings_interval_is_the_quantile_of_its_draws(dtype):
    A, _, y = planted(60, 30, 10, noise=3.0, dtype=dtype)
    fit = ampcore.ep(A, y, priors.BernoulliGaussian(0.3, 0, 2), channels.AWGN(9.0))
    draws = fit.sample(100_000)
    for part in np.real, np.imag:
        assert_allclose(
            part(fit.interval(0.8)), np.quantile(part(draws), [0.1, 0.9], axis=1), atol=0.06
        )
    assert_allclose(np.mean(draws != 0, axis=1), fit.support_prob, atol=0.01)
    assert_allclose(draws.var(axis=1), fit.var, rtol=0.1)


@pytest.mark.parametrize("solver", ["recover", "gibbs"])
def test_shapes_types_seeds_and_pickles(solver):
    A, _, y = planted(30, 40, 3, dtype=np.float32)
    fit = getattr(ampcore, solver)(A, np.column_stack([y, -y]))
    assert (fit.sample(7).shape, fit.sample(0).shape, fit.sample(1).dtype) == (
        (40, 7, 2),
        (40, 0, 2),
        "f",
    )
    assert [end.shape for end in fit.interval()] == [(40, 2)] * 2
    assert [len(sets) for sets in fit.credible_sets()] == [3, 3]
    assert_array_equal(pickle.loads(pickle.dumps(fit)).sample(3), fit.sample(3))
    assert not np.array_equal(fit.sample(3, rng=1), fit.sample(3))
    for call, name in (
        (lambda: fit.sample(-1), "size"),
        (lambda: fit.interval(1), "level"),
        (lambda: fit.credible_sets(0), "level"),
    ):
        with pytest.raises(ValueError, match=name):
            call()


def test_an_offset_that_dwarfs_the_signal_in_single_precision():
    A, x, y = planted(noise=0.1)
    fit = ampcore.recover(A.astype("f4"), (y + 1e5).astype("f4"))
    assert fit.offset == pytest.approx(1e5, abs=0.05)
    assert_near_the_oracle(fit, A, x, 0.1)


def test_codes_for_missing_values_are_outliers_and_not_a_limit():
    A, x, y = planted()
    y[::15] = -999
    fit = ampcore.recover(A, y)
    assert isinstance(fit.channel, channels.Outliers)
    assert_near_the_oracle(fit, A, x)


def test_an_outlier_among_clipped_values():
    A, x, y = planted()
    y = np.clip(y, -4, 4)
    inside = np.flatnonzero(abs(y) > 2.5)
    inside = inside[abs(y[inside]) < 4][0]
    y[inside] *= -1
    assert metrics.nmse_db(ampcore.recover(A, y).x, x) < -45


def test_counts_that_are_mostly_zero_are_not_all_outliers():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(400, 20))
    fit = ampcore.recover(A, rng.poisson(np.exp(A[:, 3] - 1.2)).astype(float))
    assert np.argmax(fit.x) == 3
    assert fit.support_prob[3] > 0.99


def test_an_offset_that_a_few_columns_could_make_leaves_them_in_doubt():
    rng = np.random.default_rng(0)
    A = np.hstack([np.eye(3)[rng.integers(3, size=200)], rng.normal(size=(200, 40))])
    x = np.r_[5.0, 5, 7, 1, np.zeros(39)]
    y = A @ x + 0.05 * rng.normal(size=200)
    fit = ampcore.recover(A, y)
    assert np.std(y - A @ fit.x - fit.offset) < 0.06
    assert np.sum((fit.x - x) ** 2) < 10 * fit.var.sum()


def test_a_set_holds_only_columns_that_are_all_alike():
    rng = np.random.default_rng(0)
    A = 10 + matrices.column_correlated(200, 60, 0.98, rng) * 60**0.5
    y = A[:, [10, 45]] @ [1.0, -1.0] + rng.normal(size=200)
    sets = ampcore.gibbs(A, y).credible_sets()
    assert sorted(j for each in sets for j in each if j in (10, 45)) == [10, 45]
    assert min(abs(np.corrcoef(A.T)[np.ix_(each, each)]).min() for each in sets) > 0.5
