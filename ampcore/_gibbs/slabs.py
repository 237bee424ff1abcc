"""From the user's models to the sampler's tables, and from its draws back to the models.

Every column of the design belongs to a class, whose learned parameters it shares: a class for each
group of entries, then one for the two extra columns and one for the outliers.
"""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np

from .._models.base import Channel, Prior
from .._solvers.problem import Signal
from .._validation import Array
from ..channels import AWGN, Outliers
from ..priors import BernoulliGaussian, Gaussian, GaussianMixture, NonNegative
from .design import EXTRAS, MEAN, OFFSET, Design

RATE, VARIANCE, WEIGHT, REAL, IMAG = range(5)  # the fields of a class's table
NEVER, ALWAYS = -1e300, 1e3  # log-odds

_MEAN_ODDS, _OFFSET_ODDS = np.log(0.1), np.log(0.01)  # before the data
_RATE_DECAY = 1.5  # k effects are about k^1.5 times less likely than one
_MANY_ROWS = 3000
_HEDGED_DECAY = 0.5
_EXTRA_VARIANCE = 4.0  # of those two columns' values, over the energy of y
# The least variance of an effect, and of an outlier, over the noise's.
_VISIBLE, _OUTLYING = 4.0, 16.0


class Allowances(NamedTuple):
    """What the sampler may add to the models that it is given."""

    dense: bool = False  # a Gaussian part of x, with a mean, beside one slab
    offset: float = 0.0  # 1 if there is one, and a half if there may be
    redundant_rows: int = 0  # directions along which y is zero by construction
    hedged: bool = False  # lean towards many small effects, which is safer for predicting labels
    is_mean_ambiguous: bool = False  # a few columns can do what a mean that all share does


def can_sample(prior: Prior) -> bool:
    kinds = BernoulliGaussian, GaussianMixture, NonNegative, Gaussian
    return isinstance(prior, kinds) and not prior._is_own()


def is_gaussian(channel: Channel) -> bool:
    """Whether the sampler knows this channel exactly, and needs no stand-ins."""
    return isinstance(channel, AWGN | Outliers) and not channel._is_own()


class Slabs:
    """The arguments of the kernels' `Model`, and a chain's first table. In the solvers' units."""

    def __init__(self, signal: Signal, design: Design, allowed: Allowances, is_full: bool) -> None:
        """Only a run that `is_full` decomposes A, which the dense part needs."""
        problem, (m, n) = signal.problem, (design.m, design.n)
        self._signal, self._design, self.allowed = signal, design, allowed
        self.prior = cast("Any", BernoulliGaussian() if allowed.dense else problem.prior)
        self.has_dense_part = allowed.dense and is_full and design.is_decomposable
        self.has_dense_part &= bool(problem.energy)
        # Each outlier would cost a product with all the axes.
        self.has_dense_part &= not (isinstance(problem.channel, Outliers) and m > _MANY_ROWS)
        self.is_hedged = allowed.hedged and self.has_dense_part
        self.is_positive = isinstance(self.prior, NonNegative)
        self.has_outliers = is_gaussian(problem.channel) and isinstance(problem.channel, Outliers)
        given = getattr(problem.channel, "var", None) if is_gaussian(problem.channel) else None
        self.noise = None if given is None else given / signal.z_unit**2  # of each row
        self.rate_decay = _HEDGED_DECAY if self.is_hedged else _RATE_DECAY
        # About as many as the rows can tell from a dense part, which is left to take the rest.
        resolvable = m / (2 * np.log(max(n / m, 1)) + 1.2) * (3 if self.is_hedged else 1)
        self.most_members = resolvable if self.has_dense_part else np.inf
        self.size = n + EXTRAS + design.m * self.has_outliers
        is_mixture = isinstance(self.prior, GaussianMixture)
        groups, count = self.prior._members() if is_mixture else (None, 1)
        self._n_groups: int = count
        parts = self.prior.n_components if is_mixture else 1
        self.classes = np.full(self.size, self._n_groups + 1)
        self.classes[:n] = 0 if groups is None else design.reordered(groups)
        self.classes[n : n + EXTRAS] = self._n_groups
        shape, count = (parts, self.size), self._n_groups + 2
        self.odds, self.means = np.full(shape, NEVER), np.zeros(shape, design.dtype)
        self.variances, self.learned = np.ones(shape), np.zeros((count, 5), bool)
        self.table = np.zeros((count, 5, parts))
        self.table[:, RATE], self.table[:, VARIANCE], self.table[:, WEIGHT] = 0.5, 1, 1
        self.positive = np.arange(count) < self._n_groups * self.is_positive
        # A learned slab is for effects that can be found: noise alone gives one column in n a
        # squared score of 2 ln n. With smaller ones the rate could be anything.
        visible = _VISIBLE if self.is_hedged else max(2 * np.log(n), _VISIBLE)
        self.least_ratios = np.append(np.full(count - 1, visible), _OUTLYING)
        self._add_entries(groups)
        self._add_extras()
        if self.has_outliers:
            self._add_outliers(problem.channel)

    def _given(self, groups: Array | None) -> dict[int, Any]:
        """Each field's values, with a row for each part; None if it is learned."""
        prior = self.prior
        if not isinstance(prior, GaussianMixture):
            rate = getattr(prior, "rate", 1.0)
            return {RATE: rate, WEIGHT: 1.0, REAL: prior.mean, VARIANCE: prior.var}
        rows, shape = [0] if groups is None else groups, (self._n_groups, prior.n_components)
        tables = {WEIGHT: prior.weights, REAL: prior.means, VARIANCE: prior.variances}
        given = {
            k: v if v is None else np.broadcast_to(v, shape)[rows].T for k, v in tables.items()
        }
        is_per_group = groups is not None and np.ndim(prior.rate)
        return given | {RATE: prior.rate[groups] if is_per_group else prior.rate}

    def _add_entries(self, groups: Array | None) -> None:
        design, n, unit = self._design, self._design.n, self._signal.x_unit
        given, table, parts = self._given(groups), self.table[: self._n_groups], len(self.odds)

        def each(field: int, otherwise: float) -> Array:
            values = otherwise if given[field] is None else given[field]
            return design.reordered(np.broadcast_to(values, (parts, n)))

        for field, values in given.items():
            self.learned[: self._n_groups, field] = values is None
        with np.errstate(divide="ignore"):
            odds = _log_odds(each(RATE, 0.5)) + np.log(each(WEIGHT, 1.0))
        self.odds[:, :n] = np.where(design.energy[:n] > 0, np.maximum(odds, NEVER), NEVER)
        self.means[:, :n] = each(REAL, 0.0) / unit
        self.variances[:, :n] = each(VARIANCE, unit**2) / unit**2
        if given[RATE] is None:
            table[:, RATE] = 1 / (n + 1)
        if given[WEIGHT] is None:
            table[:, WEIGHT] = 1 / parts
        if given[VARIANCE] is None:
            table[:, VARIANCE] = design.m / 4 * 8.0 ** -np.arange(parts)

    def _add_extras(self) -> None:
        n, allowed = self._design.n, self.allowed
        self.variances[:, n : n + EXTRAS] = _EXTRA_VARIANCE * self._design.m
        if allowed.dense and self._design.energy[n + MEAN]:
            self.odds[0, n + MEAN] = _MEAN_ODDS
        if allowed.offset:
            self.odds[0, n + OFFSET] = ALWAYS if allowed.offset == 1 else _OFFSET_ODDS

    def _add_outliers(self, channel: Any) -> None:
        design, rows = self._design, slice(self._design.n + EXTRAS, None)
        self.learned[-1, [RATE, VARIANCE]] = channel.rate is None, channel.outlier_var is None
        self.odds[0, rows] = 0.0 if channel.rate is None else _log_odds(channel.rate)
        self.table[-1, RATE] = 1 / (design.m + 1) if channel.rate is None else 0.5
        self.variances[:, rows] = design.weights**2
        if channel.outlier_var is not None:
            extra = channel.outlier_var / self._signal.z_unit**2 - (
                0 if self.noise is None else self.noise
            )
            self.variances[:, rows] *= np.maximum(extra, 1e-30)

    def learned_prior(self, table: Array, dense_var: float, mean: complex) -> Prior:
        """With the averages of the tables in the places that were None."""
        unit, groups = self._signal.x_unit, table[: self._n_groups]
        means = unit * (groups[:, REAL] + 1j * groups[:, IMAG])
        means = means if self._signal.planes == 2 else means.real
        rate, variances = groups[:, RATE, 0], unit**2 * groups[:, VARIANCE]
        prior: Any = self._signal.problem.prior
        if self.allowed.dense:
            # A spike, and a part each for the effects, for the effects on a dense x, and for that.
            prior = GaussianMixture()
            share, common = float(rate[0]), unit**2 * dense_var
            is_dense = bool(dense_var or mean)
            found = {
                "rate": 1.0 if is_dense else share,
                "weights": np.array([0, share, 1 - share] if is_dense else [1.0, 0, 0]),
                "means": np.full(3, unit * mean),
                "variances": variances[0, 0] * np.array([1, 1, 1e-12]) + [0, common, common],
            }
        elif isinstance(prior, GaussianMixture):
            found = {"rate": rate, "weights": groups[:, WEIGHT], "means": means}
            found["variances"] = variances
            if prior.groups is None:
                found = {name: rows[0] for name, rows in found.items()} | {"rate": float(rate[0])}
        else:
            found = {"rate": rate.item(), "mean": means.item(), "var": variances.item()}
        return prior._with({name: found[name] for name in prior._unknown})

    def learned_noise(self, table: Array, noise: float) -> Channel:
        """For a channel that the sampler knows exactly."""
        channel, square = self._signal.problem.channel, self._signal.z_unit**2
        found = {"var": square * noise, "rate": float(table[-1, RATE, 0])}
        found["outlier_var"] = square * (noise + float(table[-1, VARIANCE, 0]))
        return channel._with({name: found[name] for name in channel._unknown})


def _log_odds(rate: Any) -> Array:
    with np.errstate(divide="ignore"):
        return np.clip(np.log(rate) - np.log1p(-np.asarray(rate)), NEVER, ALWAYS)
