"""Priors and channels written in Python, against the compiled ones that they imitate."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import ampcore
from ampcore import channels, matrices, metrics, priors

SOLVERS = [ampcore.gamp, ampcore.swamp, ampcore.vamp, ampcore.ep, ampcore.recover]


def log_normal(error, var):
    half = 1.0 if np.iscomplexobj(error) else 0.5
    return -half * (np.log(np.pi * var / half) + np.abs(error) ** 2 / var)


@dataclass
class SpikeAndSlab(priors.Prior):
    slab: float = 1.0
    outputs: int = 3

    def _logs(self, r, var):
        return np.log(0.1) + log_normal(r, var + self.slab), np.log(0.9) + log_normal(r, var)

    def support_prob(self, r, var):
        return expit(np.subtract(*self._logs(r, var)))

    def posterior(self, r, var):
        share, gain = self.support_prob(r, var), self.slab / (self.slab + var)
        spread = share * (gain * var + (1 - share) * np.abs(gain * r) ** 2)
        return (share * gain * r, spread, np.logaddexp(*self._logs(r, var)))[: self.outputs]


@dataclass
class Noise(channels.Channel):
    noise: float = 1e-3
    outputs: int = 3

    def posterior(self, y, p, var):
        gain = var / (var + self.noise)
        found = p + gain * (y - p), gain * self.noise, log_normal(y - p, var + self.noise)
        return found[: self.outputs]


class Threshold(channels.Channel):
    def posterior(self, y, p, var):
        return channels.Sign().posterior(y, p, var)


BUILT_IN = priors.BernoulliGaussian(0.1, 0.0, 1.0), channels.AWGN(1e-3)


def draw(dtype=float, m=50, n=80):
    A, x = matrices.gaussian(m, n, rng=0, dtype=dtype), BUILT_IN[0].sample(n, 1, dtype)
    return A, x, BUILT_IN[1].sample(A @ x, 2)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "outputs"), [(float, 3), (float, 2), (complex, 3)])
def test_they_give_the_answer_of_the_compiled_models(solver, dtype, outputs):
    A, _, y = draw(dtype)
    models = SpikeAndSlab(outputs=outputs), Noise(outputs=outputs)
    fit, expected = solver(A, y, *models, tol=1e-5), solver(A, y, *BUILT_IN, tol=1e-5)
    assert fit.converged
    assert (fit.prior, fit.channel) == models
    for name in ("x", "var", "support_prob"):
        assert_allclose(getattr(fit, name), getattr(expected, name), atol=1e-3)


@pytest.mark.parametrize("outputs", [2, 3])
def test_damping_copes_with_a_hard_matrix(outputs):
    A, x = matrices.ill_conditioned(200, 400, 10, rng=0), BUILT_IN[0].sample(400, 1)
    y = channels.AWGN(1e-6).sample(A @ x, 2)
    fit = ampcore.gamp(A, y, SpikeAndSlab(outputs=outputs), Noise(1e-6, outputs))
    assert metrics.nmse_db(fit.x, x) < -45


def test_a_channel_may_have_hard_walls():
    A, x, _ = draw(m=300)
    y = np.sign(A @ x)
    fit, expected = (ampcore.gamp(A, y, BUILT_IN[0], c) for c in (Threshold(), channels.Sign()))
    assert metrics.nmse_db(fit.x, expected.x) < -25


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_they_work_in_the_callers_units(unit):
    A, _, y = draw()
    fit = ampcore.gamp(A / unit, y * unit, SpikeAndSlab(unit**4), Noise(1e-3 * unit**2), tol=1e-8)
    assert_allclose(fit.x / unit**2, ampcore.gamp(A, y, *BUILT_IN, tol=1e-8).x, atol=1e-6)


def test_batches_warm_starts_and_pickles():
    A, _, y = draw()
    fit = ampcore.gamp(A, np.tile(y[:, None], 8), SpikeAndSlab(), Noise(), workers=2)
    one = pickle.loads(pickle.dumps(ampcore.gamp(A, y, SpikeAndSlab(), Noise())))
    assert_allclose(fit.x[:, 5], one.x, atol=1e-6)
    assert ampcore.gamp(A, y, one.prior, one.channel, start=one).n_iter < one.n_iter


def test_state_evolution_takes_a_prior_with_its_evidence():
    found = ampcore.state_evolution(SpikeAndSlab(), BUILT_IN[1], 0.5).mse[-1]
    assert_allclose(found, ampcore.state_evolution(*BUILT_IN, 0.5).mse[-1], rtol=1e-5)
    with pytest.raises(ValueError, match="log_evidence"):
        ampcore.state_evolution(SpikeAndSlab(outputs=2), BUILT_IN[1], 0.5)
    with pytest.raises(ValueError, match="built-in channel"):
        ampcore.state_evolution(BUILT_IN[0], Noise(), 0.5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("side", [0, 1])
def test_an_exception_reaches_the_caller(solver, side):
    base, calls = (SpikeAndSlab, Noise)[side], iter(range(5))

    class Failing(base):
        def posterior(self, *arguments):
            if next(calls, None) is None:
                raise KeyError("mine")
            return super().posterior(*arguments)

    models = list(BUILT_IN)
    models[side] = Failing()
    with pytest.raises(KeyError, match="mine"):
        solver(*draw()[::2], *models)


@pytest.mark.parametrize(
    ("answer", "error", "match"),
    [
        (lambda r, var: r, TypeError, "must return"),
        (lambda r, var: (r[1:], var), ValueError, "mean .* shape"),
        (lambda r, var: (r, var[:, None]), ValueError, "var .* shape"),
        (lambda r, var: (1j * r, var), TypeError, "real numbers"),
        (lambda r, var: (r * np.nan, var), ValueError, "mean nan at r="),
        (lambda r, var: (r, -var), ValueError, "returned the var -"),
        (lambda r, var: (r, var, np.log(0 * var)), ValueError, "log_evidence -inf"),
    ],
)
def test_a_wrong_answer_is_reported(answer, error, match):
    class Wrong(priors.Prior):
        def posterior(self, r, var):
            return answer(r, var)

    with pytest.raises(error, match=match):
        ampcore.gamp(*draw()[::2], Wrong(), BUILT_IN[1])


def test_what_is_missing_is_named():
    A, _, y = draw()
    with pytest.raises(TypeError, match="must define the method posterior"):
        ampcore.gamp(A, y, type("Empty", (priors.Prior,), {})(), BUILT_IN[1])
    with pytest.raises(ValueError, match="map"):
        ampcore.gamp(A, y, priors.Laplace(1.0), Noise(), mode="map")
    with pytest.raises(NotImplementedError, match="sample"):
        SpikeAndSlab().sample(3)
