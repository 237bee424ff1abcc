"""What each model's formula costs per entry, beside one call of SciPy's normal tail."""

import numpy as np
import pytest
from scipy.special import log_ndtr

from ampcore import _native, channels, priors
from ampcore._models.own import OwnPrior

SIZE = 20_000
EDGES = 0.586 * np.arange(-3, 4)
QAM = np.add.outer(np.arange(-15, 16, 2), 1j * np.arange(-15, 16, 2)).ravel() / 13


class OwnGaussian(priors.Prior):
    def posterior(self, r, var):
        return r / (1 + var), var / (1 + var)


# The model, the number of planes, and the most calls of log_ndtr that it should cost.
MODELS = {
    "BernoulliGaussian": (priors.BernoulliGaussian(0.1, 0.0, 1.0), 1, 1),
    "NonNegative": (priors.NonNegative(0.1, 0.0, 1.0), 1, 1),
    "NonNegative with a mean": (priors.NonNegative(0.1, 1.0, 1.0), 1, 1.5),
    "Discrete, 0/1": (priors.Discrete([0, 1], [9, 1]), 1, 1),
    "Discrete, 256-QAM": (priors.Discrete(QAM, np.ones(256)), 2, 4),
    "Discrete, 256-PSK": (priors.Discrete(1j ** (np.arange(256) / 64), np.ones(256)), 2, 32),
    "Gaussian in Python": (OwnGaussian(), 1, 20),
    "Probit": (channels.Probit(0.1), 1, 1),
    "Logistic": (channels.Logistic(0.3), 1, 4),
    "Quantized, 3 bits": (channels.Quantized(EDGES), 1, 1.5),
    "Quantized, 3 bits of I and Q": (channels.Quantized(EDGES), 2, 3),
}


@pytest.mark.parametrize("name", MODELS)
def test_formula(ratios, name):
    (model, planes, at_most), y = MODELS[name], None
    mean = priors.Gaussian(var=1.0).sample(SIZE, 0, complex if planes == 2 else float)
    if isinstance(model, channels.Channel):
        y = model.sample(channels.AWGN(0.1).sample(mean, 1), 2)
        y = np.array([y.real, y.imag][:planes])
    elif model._is_own():
        model = OwnPrior(model, False)
    runner = _native.messages.Runner(model._bind(model, 1.0), SIZE, planes, False, y, 1)
    formula, tail = ratios.seconds(
        lambda: runner.evaluate(mean, 0.1, True), lambda: log_ndtr(mean.real)
    )
    note = f"{1e9 * formula / SIZE:.1f} ns per entry"
    ratios.add(f"Formula, {name}", formula / tail, "log_ndtr", at_most=at_most, note=note)
