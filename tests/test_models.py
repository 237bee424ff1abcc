"""Every prior and channel against its definition. A new model adds a row to TABLE.

A model is a function f(t): a prior's density of x, or a channel's likelihood of y given z. All that
a formula returns follows from the integral of f(t) N(t; r, v). Quadrature of f checks it in the
bulk; mpmath differentiates its closed form in the tails, where quadrature cannot follow.
"""

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import expit, log_expit, log_ndtr

from ampcore import _native, channels, priors


@dataclass(frozen=True, eq=False)
class Row:
    """The functions take the parameters by name; `h` is 1/2 for real data and 1 for complex."""

    kind: type
    parameters: dict
    log_f: Callable  # (t, h, y), on arrays, without the atoms
    integral: Callable  # (r, v, h, y), in mpmath, with the atoms
    uses: str  # which of "real", "complex", "real-map" and "complex-map" it supports
    invalid: dict = field(default_factory=dict)  # values that each parameter must refuse
    atoms: Callable = lambda **_: {}  # place: mass
    observations: tuple = (0.7,)  # channels: values of y, as the formula reads them
    is_discrete: bool = False  # channels: `observations` are all the values of y
    is_proper: bool = True
    tables: dict = field(default_factory=dict)  # arguments that are not one number per entry
    reference: Callable | None = None  # (r, v, y): the outputs, where there is no closed form
    error: float = 0.0  # of a formula that is an approximation by design

    def build(self, **changes):
        return self.kind(**self.tables | self.parameters | changes)

    @property
    def model(self):
        return self.build()

    @property
    def has_bins(self):
        return self.kind is channels.Quantized

    @property
    def is_prior(self):
        return issubclass(self.kind, priors.Prior)

    def points(self, means, variances, is_complex):
        """Arrays r, v and y with every combination."""
        observations = (0.0,) if self.is_prior else self.observations
        r, v, y = np.array(list(product(means, variances, observations))).T
        if is_complex and self.has_bins:
            return r * (0.6 + 0.8j), v, y + 1j * ((y + 2) % len(observations))
        return (r * (0.6 + 0.8j), v, y * (0.8 - 0.6j)) if is_complex else (r, v, y)


def log_normal(error, var, h):
    return -h * (np.log(np.pi * var / h) + np.abs(error) ** 2 / var)


def normal(error, var, h):
    return (h / (mp.pi * var)) ** h * mp.exp(-h * abs(error) ** 2 / var)


def laplace_integral(r, v, h, y, scale):
    def side(r):
        return mp.exp(v / (2 * scale**2) - r / scale) * mp.ncdf((r - v / scale) / mp.sqrt(v))

    return (side(r) + side(-r)) / (2 * scale)


def cut_integral(r, v, h, y, rate, mean, var):
    kept = mp.ncdf((var * r + v * mean) / mp.sqrt(var * v * (var + v))) / mp.ncdf(mean / var**0.5)
    return rate * normal(r - mean, var + v, h) * kept + (1 - rate) * normal(r, v, h)


def mixture_row(weights, means, variances, rate=0.3):
    parts = list(zip(weights, means, variances, strict=True))
    return Row(
        priors.GaussianMixture,
        {"rate": rate},
        lambda t, h, y, rate: np.logaddexp.reduce(
            [np.log(rate * w) + log_normal(t - mean, var, h) for w, mean, var in parts]
        ),
        lambda r, v, h, y, rate: (
            rate * sum(w * normal(r - mean, var + v, h) for w, mean, var in parts)
            + (1 - rate) * normal(r, v, h)
        ),
        "real complex",
        {"rate": BAD_RATES},
        atoms=lambda rate: {0.0: 1 - rate},
        tables={"n_components": 2, "weights": weights, "means": means, "variances": variances},
    )


def discrete_row(values, probs):
    atoms = dict(zip(values, probs, strict=True))
    return Row(
        priors.Discrete,
        {},
        lambda t, h, y: np.full(t.shape, -np.inf),
        lambda r, v, h, y: sum(prob * normal(r - value, v, h) for value, prob in atoms.items()),
        "real complex",
        atoms=lambda: atoms,
        tables={"values": values, "probs": probs},
    )


def quantized_row(edges, var):
    bounds = np.array([-np.inf, *edges, np.inf])

    def planes(t, h, y):
        """For each, how far the bin's ends lie above t."""
        for part in ("real", "imag")[: int(2 * h)]:
            k = np.array(getattr(y, part), float).astype(int)
            yield bounds[k] - getattr(t, part), bounds[k + 1] - getattr(t, part)

    def log_f(t, h, y, var):
        total = 0.0
        for low, high in planes(t, h, y):
            ends = np.where(low > 0, [-high, -low], [low, high]) * (2 * h / var) ** 0.5
            lesser, greater = log_ndtr(ends)
            total = total + greater + np.log1p(-np.exp(lesser - greater))
        return total

    def integral(r, v, h, y, var):
        scale = mp.sqrt(2 * h / (var + v))
        return mp.fprod(
            mp.ncdf(-low * scale) - mp.ncdf(-high * scale)
            if low > 0
            else mp.ncdf(high * scale) - mp.ncdf(low * scale)
            for low, high in (map(mp.mpf, ends) for ends in planes(r, h, y))
        )

    return Row(
        channels.Quantized,
        {"var": var},
        log_f,
        integral,
        EVERY_USE,
        {"var": BAD_NOISE},
        observations=tuple(map(float, range(len(edges) + 1))),
        is_discrete=True,
        tables={"edges": edges},
    )


def logistic_outputs(r, v, y, scale):
    """By quadrature, on panels that crowd round the posterior's mode and round the threshold."""
    gain, deviation = y / scale, v**0.5
    reach = deviation / scale + 1
    mode = brentq(
        lambda u: u - deviation * gain * expit(-gain * (r + deviation * u)), -reach, reach
    )
    steps = np.outer([-1, 1], 1.3 ** np.arange(-10, 75) / reach).ravel()
    edges = np.unique([mode + steps, -r / deviation + steps])
    edges = edges[np.abs(edges - mode) < 14]
    nodes, weights = np.polynomial.legendre.leggauss(16)
    u = (edges[:-1, None] + np.outer(np.diff(edges), nodes + 1) / 2).ravel()
    logs = log_expit(gain * (r + deviation * u)) - u * u / 2
    masses = np.outer(np.diff(edges), weights / 2).ravel() * np.exp(logs - logs.max())
    miss = expit(-gain * (r + deviation * u))
    mean = np.average(miss, weights=masses)
    slope = np.average(miss * (1 - miss) - (miss - mean) ** 2, weights=masses)
    log = logs.max() + np.log(masses.sum() / (2 * np.pi) ** 0.5)
    if deviation < scale:
        return gain * mean, gain**2 * slope, log
    mean = np.average(u, weights=masses)  # that slope would cancel, and this one does not
    return mean / deviation, (1 - np.average((u - mean) ** 2, weights=masses)) / v, log


EVERY_USE = "real complex real-map complex-map"
BAD_RATES, BAD_VARIANCES, BAD_NOISE = [-0.1, 1.1], [0.0, -1.0], [-1e-9]

TABLE = {
    "BernoulliGaussian": Row(
        priors.BernoulliGaussian,
        {"rate": 0.2, "mean": 0.5, "var": 2.0},
        lambda t, h, y, rate, mean, var: np.log(rate) + log_normal(t - mean, var, h),
        lambda r, v, h, y, rate, mean, var: (
            rate * normal(r - mean, var + v, h) + (1 - rate) * normal(r, v, h)
        ),
        "real complex",
        {"rate": BAD_RATES, "var": BAD_VARIANCES},
        atoms=lambda rate, **_: {0.0: 1 - rate},
    ),
    "Gaussian": Row(
        priors.Gaussian,
        {"mean": -0.4, "var": 1.5},
        lambda t, h, y, mean, var: log_normal(t - mean, var, h),
        lambda r, v, h, y, mean, var: normal(r - mean, var + v, h),
        EVERY_USE,
        {"var": BAD_VARIANCES},
    ),
    "Laplace": Row(
        priors.Laplace,
        {"scale": 0.7},
        lambda t, h, y, scale: (
            -np.abs(t) / scale - np.log(2 * np.pi * scale**2 if h == 1 else 2 * scale)
        ),
        laplace_integral,
        "real real-map complex-map",
        {"scale": BAD_VARIANCES},
    ),
    "Flat": Row(
        priors.Flat,
        {},
        lambda t, h, y: np.zeros(t.shape),
        lambda r, v, h, y: mp.mpf(1),
        EVERY_USE,
        is_proper=False,
    ),
    "AWGN": Row(
        channels.AWGN,
        {"var": 0.3},
        lambda t, h, y, var: log_normal(y - t, var, h),
        lambda r, v, h, y, var: normal(y - r, var + v, h),
        EVERY_USE,
        {"var": BAD_NOISE},
    ),
    "Outliers": Row(
        channels.Outliers,
        {"rate": 0.1, "var": 0.2, "outlier_var": 6.0},
        lambda t, h, y, rate, var, outlier_var: np.logaddexp(
            np.log1p(-rate) + log_normal(y - t, var, h),
            np.log(rate) + log_normal(y - t, outlier_var, h),
        ),
        lambda r, v, h, y, rate, var, outlier_var: (
            (1 - rate) * normal(y - r, var + v, h) + rate * normal(y - r, outlier_var + v, h)
        ),
        EVERY_USE,
        {"rate": BAD_RATES, "var": BAD_NOISE, "outlier_var": BAD_NOISE},
    ),
    "Clipped": Row(
        channels.Clipped,
        {"var": 0.3},
        lambda t, h, y, var: np.where(
            abs(y) < 1, log_normal(y - t, var, h), log_ndtr(y * (t - y) / var**0.5)
        ),
        lambda r, v, h, y, var: (
            normal(y - r, var + v, h) if abs(y) < 1 else mp.ncdf(y * (r - y) / mp.sqrt(var + v))
        ),
        "real real-map",
        {"var": BAD_NOISE},
        observations=(0.7, -1.0, 1.0),
        tables={"low": -1.0, "high": 1.0},
    ),
    "Probit": Row(
        channels.Probit,
        {"var": 0.3},
        lambda t, h, y, var: log_ndtr(y * t / var**0.5),
        lambda r, v, h, y, var: mp.ncdf(y * r / mp.sqrt(var + v)),
        "real real-map",
        {"var": BAD_NOISE},
        observations=(-1.0, 1.0),
        is_discrete=True,
    ),
    "Sign": Row(
        channels.Sign,
        {},
        lambda t, h, y: np.where(y * t > 0, 0.0, -np.inf),
        lambda r, v, h, y: mp.ncdf(y * r / mp.sqrt(v)),
        "real",
        observations=(-1.0, 1.0),
        is_discrete=True,
    ),
    "Logistic": Row(
        channels.Logistic,
        {"scale": 0.6},
        lambda t, h, y, scale: log_expit(y * t / scale),
        None,
        "real real-map",
        {"scale": BAD_VARIANCES},
        observations=(-1.0, 1.0),
        is_discrete=True,
        reference=logistic_outputs,
        error=1e-5,
    ),
    "Quantized": quantized_row([-0.25, 0.25, 0.3], 0.3),
    "NonNegative": Row(
        priors.NonNegative,
        {"rate": 0.2, "mean": 0.5, "var": 2.0},
        lambda t, h, y, rate, mean, var: np.where(
            t > 0, np.log(rate) + log_normal(t - mean, var, h) - log_ndtr(mean / var**0.5), -np.inf
        ),
        cut_integral,
        "real",
        {"rate": BAD_RATES, "var": BAD_VARIANCES},
        atoms=lambda rate, **_: {0.0: 1 - rate},
    ),
    "Discrete": discrete_row([-1.0, 0.0, 0.5, 3.0], [0.125, 0.5, 0.25, 0.125]),
    "GaussianMixture": mixture_row([0.25, 0.75], [-1.0, 0.5], [0.5, 2.0]),
}

QAM = np.add.outer(np.arange(-15, 16, 2), 1j * np.arange(-15, 16, 2)).ravel() / 8

# Parameters at the edge of their range, or complex, which only the closed forms are asked about.
EDGES = [
    ("BernoulliGaussian", "real", {"rate": 0.0}),
    ("BernoulliGaussian", "real", {"rate": 1.0}),
    ("BernoulliGaussian", "real", {"rate": 1e-12}),
    ("BernoulliGaussian", "complex", {"mean": 0.3 - 2j}),
    ("Gaussian", "complex", {"mean": 0.3 - 2j}),
    ("Laplace", "real", {"scale": 1e-3}),
    ("Laplace", "real", {"scale": 1e4}),
    ("AWGN", "real", {"var": 0.0}),
    ("Outliers", "real", {"rate": 0.0}),
    ("Outliers", "complex", {"rate": 1.0}),
    ("Outliers", "real", {"var": 0.0}),
    ("Logistic", "real", {"scale": 1e-3}),
    ("Logistic", "real", {"scale": 1e3}),
    ("Quantized", "real", {"var": 0.0}),
    ("NonNegative", "real", {"mean": 0.0}),
    ("NonNegative", "real", {"mean": -60.0}),
    ("NonNegative", "real", {"rate": 0.0}),
    ("NonNegative", "real", {"rate": 1.0}),
    ("GaussianMixture", "real", {"rate": 1.0}),
]

BULK = (-2.5, -0.3, 0.0, 0.9, 3.0), (0.15, 1.3)
TAILS = (-1e4, -1000.0, -37.0, -8.0, -1.1, 0.0, 1e-3, 2.3, 6.0, 40.0, 1e4), (1e-8, 1e-2, 1.0, 1e6)


def cases(*uses):
    return [(name, use) for name, row in TABLE.items() for use in uses if use in row.uses.split()]


def half(use):
    return 1.0 if use.startswith("complex") else 0.5


def evaluate(model, use, r, v, y):
    planes = int(2 * half(use))
    observed = None if isinstance(model, priors.Prior) else np.array([y.real, y.imag][:planes])
    formula = model._bind(model, 1.0)
    runner = _native.messages.Runner(formula, len(r), planes, use.endswith("map"), observed, 1)
    return runner.evaluate(r, v, True)


def as_outputs(row, h, r, v, mean, var, log_integral):
    """What a formula returns, given the posterior's moments."""
    if row.is_prior:
        return mean, var, log_integral + h * mp.log(mp.pi * v / h)
    return (mean - r) / v, (1 - var / v) / v, log_integral


def as_arrays(outputs):
    first, second, third = np.array([[complex(value) for value in o] for o in outputs]).T
    return first, second.real, third.real


@cache
def grid(is_complex):
    """Gauss-Legendre nodes and weights, with panels that meet at zero."""
    nodes, weights = np.polynomial.legendre.leggauss(16)
    starts = np.arange(0 if is_complex else -20, 20, 0.5)
    t, weights = (starts[:, None] + (nodes + 1) / 4).ravel(), np.tile(weights / 4, len(starts))
    if not is_complex:
        return t, weights
    turns = np.exp(2j * np.pi * np.arange(128) / 128)
    return np.outer(t, turns).ravel(), np.repeat(t * weights * 2 * np.pi / 128, 128)


def measure(row, h, y):
    """f as places and masses."""
    t, weights = grid(h == 1)
    atoms = row.atoms(**row.parameters)
    masses = weights * np.exp(row.log_f(t, h, y, **row.parameters))
    return np.append(t, list(atoms)), np.append(masses, list(atoms.values()))


@cache
def by_quadrature(name, use):
    row, h, outputs, support = TABLE[name], half(use), [], []
    for r, v, y in zip(*row.points(*BULK, h == 1), strict=True):
        t, masses = measure(row, h, y)
        masses *= np.exp(log_normal(t - r, v, h))
        mean = np.average(t, weights=masses)
        var = np.average(np.abs(t - mean) ** 2, weights=masses)
        outputs.append(as_outputs(row, h, r, v, mean, var, np.log(masses.sum())))
        support.append(np.average(t != 0, weights=masses))
    return *as_arrays(outputs), np.array(support)


def by_mpmath(row, h, r, v, y):
    """The posterior's moments are derivatives of the integral's logarithm."""
    if row.reference:
        return row.reference(r, v, y, **row.parameters)
    with mp.workdps(120):
        r, v, y, h = (mp.mpmathify(np.asarray(value).item()) for value in (r, v, y, h))
        parameters = {name: mp.mpmathify(value) for name, value in row.parameters.items()}
        centre, delta = mp.log(row.integral(r, v, h, y, **parameters)), mp.sqrt(v) / 10**30
        mean, var, along = r, v, v / (2 * h)
        for direction in (1, 1j)[: int(2 * h)]:
            up, down = (
                mp.log(row.integral(r + sign * direction * delta, v, h, y, **parameters))
                for sign in (1, -1)
            )
            mean += along * direction * (up - down) / (2 * delta)
            var += along**2 * (up - 2 * centre + down) / delta**2
        return as_outputs(row, h, r, v, mean, var, centre)


@cache
def in_the_tails(name, use, changes=()):
    row, h = replace(TABLE[name], parameters=TABLE[name].parameters | dict(changes)), half(use)
    points = row.points(*TAILS, h == 1)
    return row, points, as_arrays(by_mpmath(row, h, *p) for p in zip(*points, strict=True))


def assert_accurate(found, expected, error=0.0, v=None, scale=None):
    (mean, var, _, log_partition), (true_mean, true_var, true_log) = found, expected
    if error:  # of the size that a score has near the threshold, or of its own if that is larger
        size = (v + scale**2) ** -0.5
        np.testing.assert_array_less(abs(mean - true_mean), error * (size + abs(true_mean)))
        np.testing.assert_array_less(abs(var - true_var), error * size**2 + 1e-13 / scale**2)
        assert_allclose(log_partition, true_log, rtol=1e-11, atol=error)
        return
    # A mean may pass through zero, where only its error against the spread has a meaning.
    allowed = 1e-10 * np.abs(true_mean) + 1e-13 * np.abs(true_var) ** 0.5 + 1e-30
    np.testing.assert_array_less(np.abs(mean - true_mean), allowed)
    assert_allclose(var, true_var, rtol=1e-9, atol=1e-30, equal_nan=False)
    assert_allclose(log_partition, true_log, rtol=1e-11, atol=1e-11, equal_nan=False)


def test_the_table_has_every_public_model():
    public = {getattr(module, name) for module in (priors, channels) for name in module.__all__}
    assert {row.kind for row in TABLE.values()} == public - {priors.Prior, channels.Channel}


@pytest.mark.parametrize(("name", "use"), cases("real", "complex"))
def test_moments_equal_quadrature(name, use, instruction_set):
    row = TABLE[name]
    mean, var, support, log = evaluate(row.model, use, *row.points(*BULK, use == "complex"))
    *expected, true_support = by_quadrature(name, use)
    assert_allclose([mean, var, log], expected, rtol=1e-9, atol=1e-10 + row.error)
    if row.is_prior:
        assert_allclose(support, true_support, rtol=1e-9)


@pytest.mark.parametrize(("name", "use"), cases("real", "complex"))
def test_moments_equal_mpmath_in_the_far_tails(name, use, instruction_set):
    row, points, expected = in_the_tails(name, use)
    found = evaluate(row.model, use, *points)
    assert_accurate(found, expected, row.error, points[1], row.parameters.get("scale"))


@pytest.mark.parametrize(("name", "use", "changes"), EDGES, ids=str)
def test_moments_equal_mpmath_at_extreme_parameters(name, use, changes, instruction_set):
    row, points, expected = in_the_tails(name, use, tuple(changes.items()))
    found = evaluate(row.model, use, *points)
    assert_accurate(found, expected, row.error, points[1], row.parameters.get("scale"))


@pytest.mark.parametrize(("name", "use"), cases("real", "complex"))
def test_each_entry_takes_its_own_parameters(name, use, instruction_set):
    row, size, rng = TABLE[name], 531, np.random.default_rng(0)  # two blocks and a ragged end
    r, v, y = (np.resize(values, size) for values in row.points(*BULK, use == "complex"))
    each = {key: value * rng.uniform(0.5, 1, size) for key, value in row.parameters.items()}
    chosen = [0, 1, 255, 256, 511, 512, 530]
    rows = [replace(row, parameters={key: float(each[key][k]) for key in each}) for k in chosen]
    expected = [
        by_mpmath(one, half(use), r[k], v[k], y[k]) for one, k in zip(rows, chosen, strict=True)
    ]
    found = evaluate(row.build(**each), use, r, v, y)
    found, scale = [values[chosen] for values in found], each.get("scale", v)[chosen]
    assert_accurate(found, as_arrays(expected), row.error, v[chosen], scale)


def assert_rows_take_turns(model, rows, use):
    """Entry k of `model` follows rows[k % len(rows)]."""
    r, v, y = (np.resize(each, 531) for each in rows[0].points(*TAILS, use == "complex"))
    chosen = [*range(20), *range(250, 260), 530]
    expected = [by_mpmath(rows[k % len(rows)], half(use), r[k], v[k], y[k]) for k in chosen]
    assert_accurate([each[chosen] for each in evaluate(model, use, r, v, y)], as_arrays(expected))


@pytest.mark.parametrize("use", ["real", "complex"])
def test_each_group_of_a_mixture_takes_its_own_parameters(use, instruction_set):
    rates, weights = [0.3, 1.0, 0.01], [[0.25, 0.75], [0.5, 0.5], [0.875, 0.125]]
    means, variances = [[-1, 0.5], [0, 0], [2, 3]], [[0.5, 2], [0.01, 1], [1, 30]]
    model = priors.GaussianMixture(
        2, rates, weights, means, variances, groups=np.resize(["a", "b", "c"], 531)
    )
    assert_rows_take_turns(model, list(map(mixture_row, weights, means, variances, rates)), use)


def test_each_entry_takes_its_own_probabilities(instruction_set):
    values, probs = [-1.0, 0.0, 2.0], [[0.25, 0.5, 0.25], [0.0, 0.875, 0.125], [1.0, 0.0, 0.0]]
    model = priors.Discrete(values, np.resize(probs, (531, 3)))
    assert_rows_take_turns(model, [discrete_row(values, each) for each in probs], "real")
    counts = (model.sample((531, 200), 0)[:, :, None] == values).reshape(-1, 3, 200, 3)
    assert_allclose(counts.mean(axis=(0, 2)), probs, atol=0.01)


@pytest.mark.parametrize("power", [2, 1], ids=["independent parts", "dependent parts"])
def test_a_constellation_may_have_256_points(power, instruction_set):
    values = QAM + (1 + 3j) / 8  # one of them is zero
    probs = np.exp(-(np.abs(values) ** power))
    row = discrete_row(list(values), list(probs / probs.sum()))
    terms = probs * np.exp(-(np.abs(values - 0.1j) ** 2) / 0.03)
    assert_allclose(row.model.support_prob(0.1j, 0.03), np.average(values != 0, weights=terms))
    points = row.points((0.3, -1.7), (1e-3, 0.5), True)
    expected = as_arrays(by_mpmath(row, 1.0, *p) for p in zip(*points, strict=True))
    assert_accurate(evaluate(row.model, "complex", *points), expected)


@cache
def in_one_bin(width):
    row = replace(quantized_row([0.0, width], 0.0), observations=(1.0,))
    points = row.points((-300.0, -30.0, -3.0, -0.4, 0.0, 0.1, 1.0, 9.0, 1e5), (1.0,), False)
    return row, points, as_arrays(by_mpmath(row, 0.5, *p) for p in zip(*points, strict=True))


@pytest.mark.parametrize("width", [1e-14, 1e-7, 1e-3, 0.02, 0.07, 0.099, 0.11, 3.0, 1e9])
def test_a_bin_may_have_any_width(width, instruction_set):
    row, points, expected = in_one_bin(width)
    assert_accurate(evaluate(row.model, "real", *points), expected)


@pytest.mark.parametrize(("name", "use"), cases("real", "complex"))
def test_posterior_is_the_formula_in_the_callers_terms(name, use):
    row, h = TABLE[name], half(use)
    r, v, y = row.points(*BULK, use == "complex")
    first, second, third, support = by_quadrature(name, use)
    if row.is_prior:
        expected = first, second, third - h * np.log(np.pi * v / h)
        assert_allclose(row.model.support_prob(r, v), support, rtol=1e-9)
    else:
        expected = r + v * first, v * (1 - v * second), third
    found = row.model.posterior(*([] if row.is_prior else [y]), r, v)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-9 + row.error)


def search_mode(row, h, r, v, y):
    """The place and height of the maximum, on ever finer grids."""
    best, width = 0.0, 8.0
    for count in (81, *[9] * 15):
        steps = np.linspace(-width, width, count)
        t = best + (np.add.outer(steps, 1j * steps).ravel() if h == 1 else steps)
        heights = row.log_f(t, h, y, **row.parameters) - h * np.abs(t - r) ** 2 / v
        best, width = t[heights.argmax()], 1.3 * (steps[1] - steps[0])
    return best, heights.max()


@cache
def by_search(name, use):
    row, h, delta, found = TABLE[name], half(use), 1e-3, []
    for r, v, y in zip(*row.points(*BULK, h == 1), strict=True):
        slopes = [
            (search_mode(row, h, r + d, v, y)[0] - search_mode(row, h, r - d, v, y)[0]) / (2 * d)
            for d in (delta, 1j * delta)[: int(2 * h)]
        ]
        found.append((*search_mode(row, h, r, v, y), np.mean(slopes)))
    return as_arrays(found)


@pytest.mark.parametrize(("name", "use"), cases("real-map", "complex-map"))
def test_the_mode_is_the_maximum(name, use, instruction_set):
    row = TABLE[name]
    r, v, y = row.points(*BULK, half(use) == 1)
    mode, height, _ = by_search(name, use)
    first, _, support, log_partition = evaluate(row.model, use, r, v, y)
    assert_allclose(first if row.is_prior else r + v * first, mode, atol=1e-6)
    if row.is_prior:
        assert_allclose(log_partition, height, atol=1e-6)
        assert_array_equal(support[r != 0], np.abs(mode[r != 0]) > 1e-6)


@pytest.mark.parametrize(("name", "use"), cases("real-map", "complex-map"))
def test_the_variance_of_a_mode_is_its_slope(name, use, instruction_set):
    row = TABLE[name]
    r, v, y = row.points(*BULK, half(use) == 1)
    second = evaluate(row.model, use, r, v, y)[1]
    assert_allclose(
        second / v if row.is_prior else 1 - v * second, by_search(name, use)[2], 0, 2e-4
    )


def assert_mean(samples, expected):
    assert abs(samples.mean() - expected) <= 4.5 * samples.std() / samples.size**0.5 + 1e-12


@pytest.mark.parametrize(
    ("name", "is_complex"),
    [
        (name, is_complex)
        for name, row in TABLE.items()
        for is_complex in (False, True)
        if row.is_proper and ("complex" in row.uses or not is_complex)
    ],
)
def test_samples_follow_the_definition(name, is_complex):
    row, h, size = TABLE[name], 0.5 + is_complex / 2, 50_000
    z = 0.4 - 0.2j if is_complex else 0.4
    if row.is_prior:
        samples = row.model.sample(size, 0, type(z))
        t, masses = measure(row, h, None)
    else:
        samples = row.model.sample(np.full(size, z), 0)
        t, weights = (np.array(row.observations), 1.0) if row.is_discrete else grid(is_complex)
        t = np.add.outer(t, 1j * t).ravel() if is_complex and row.has_bins else t
        if row.kind is channels.Clipped:  # a density between the limits, and an atom at each
            t, weights = np.polynomial.legendre.leggauss(40)
            t, weights = np.append(t, [-1, 1]), np.append(weights, [1, 1])
        masses = weights * np.exp(row.log_f(np.array(z), h, t, **row.parameters))
    assert samples.dtype == type(z)
    for statistic in (np.positive, np.square, np.abs, lambda t: np.abs(t) ** 4, lambda t: t == 0):
        assert_mean(statistic(samples), masses @ statistic(t))


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.is_proper])
def test_samples_keep_shape_and_type_and_follow_the_seed(name):
    model, z = TABLE[name].model, np.linspace(-1, 1, 120, dtype="f").reshape(40, 3)

    def sample(rng):
        return model.sample(z.shape, rng, "f") if TABLE[name].is_prior else model.sample(z, rng)

    assert (sample(5).shape, sample(5).dtype) == (z.shape, z.dtype)
    assert_array_equal(sample(5), sample(np.random.default_rng(5)))


def test_samples_take_parameters_along_the_first_axis():
    var = np.array([1.0, 4.0, 9.0])
    assert_allclose(priors.Gaussian(var=var).sample((3, 20_000), 0).var(axis=1), var, rtol=0.05)
    assert_allclose(channels.AWGN(var).sample(np.ones((3, 20_000)), 0).var(axis=1), var, rtol=0.05)


def test_sampling_needs_a_distribution():
    with pytest.raises(ValueError, match="Flat"):
        priors.Flat().sample(3)
    with pytest.raises(ValueError, match="rate"):
        priors.BernoulliGaussian(var=1.0).sample(3)
    with pytest.raises(ValueError, match="var"):
        channels.AWGN().sample([1.0])
    with pytest.raises(ValueError, match="2 values for 3"):
        priors.Laplace([1.0, 2.0]).sample(3)


PARAMETERS = [(name, key) for name, row in TABLE.items() for key in row.parameters]


@pytest.mark.parametrize(("name", "key"), PARAMETERS)
def test_bad_parameters_are_refused_by_name(name, key):
    row = TABLE[name]
    out_of_range = [*row.invalid.get(key, []), np.nan, np.inf]
    for value in (*out_of_range, *([0.5, bad] for bad in out_of_range), np.full((2, 2, 2), 0.5)):
        with pytest.raises(ValueError, match=key):
            row.build(**{key: value})
    for value in ("0.5", object(), *[0.5j] * (key in row.invalid)):
        with pytest.raises(TypeError, match=key):
            row.build(**{key: value})


@pytest.mark.parametrize(("name", "key"), PARAMETERS)
def test_parameters_cannot_be_changed(name, key):
    row = TABLE[name]
    given = np.full(3, row.parameters[key])
    model = row.build(**{key: given})
    given[0] *= 0.5
    assert_array_equal(getattr(model, key), row.parameters[key])
    assert model != row.model
    with pytest.raises(AttributeError):
        setattr(model, key, 0.5)
    with pytest.raises(ValueError, match="read-only"):
        getattr(model, key)[0] = 0.5


def test_parameters_stay_read_only_in_copies():
    model = priors.Laplace([1.0, 2.0])
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin == model
        assert not twin.scale.flags.writeable


@pytest.mark.parametrize("name", TABLE)
def test_models_are_values(name):
    model = TABLE[name].model
    rebuilt = eval(repr(model), {type(model).__name__: type(model)})
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), rebuilt):
        assert twin == model
        assert hash(twin) == hash(model)
    assert [other for other, row in TABLE.items() if row.model == model] == [name]
