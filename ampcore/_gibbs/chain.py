"""One chain: its state, the sweeps that it keeps, and its stand-ins for other channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import _native
from .._solvers.problem import Signal
from .._validation import Array
from .._vectors import squared_norm
from .design import Design
from .slabs import IMAG, REAL, VARIANCE, Slabs

if TYPE_CHECKING:
    from .._native.sampler import Sampler, State

_STEP = 0.7  # of the stand-ins towards their new values


class Sweeps(NamedTuple):
    """What some sweeps left, in the solvers' units."""

    counts: Array  # of each sweep's members, which the next four fields list one after another
    indices: Array
    draws: Array
    centres: Array  # the means and variances that they were drawn with
    spreads: Array
    noise: Array  # from here on, a value for each sweep
    ratio: Array  # the dense part's variance over the noise's
    score: Array  # an estimate of ln p(y), had the posterior no mode but this chain's
    tables: Array
    # Summed over the sweeps without a dense part, and over those with one, for each column: its
    # share of the members' places; and while it was out, its chance of coming in and mean square.
    sums: Array
    targets: Array  # y along the dense part's axes, for each sweep
    channel_values: Array  # of the formula behind the stand-ins


def joined(pieces: Sequence[Sweeps]) -> Sweeps:
    if len(pieces) == 1:
        return pieces[0]
    fields = dict(zip(Sweeps._fields, zip(*pieces, strict=True), strict=True))
    sums = np.sum(fields.pop("sums"), axis=0)
    return Sweeps(sums=sums, **{name: np.concatenate(each) for name, each in fields.items()})


class Chain:
    """For Gaussian noise, with or without outliers."""

    def __init__(self, state: State, design: Design, slabs: Slabs) -> None:
        self.state, self._design, self._slabs = state, design, slabs
        self._axes = design.spectrum.axes if slabs.has_dense_part else np.empty((design.m, 0))
        self.kept: list[Sweeps] = []  # since it settled; until then, its last round

    @property
    def score(self) -> float:
        return (
            float(sum(each.score.sum() for each in self.kept) / self.length)
            if self.kept
            else -math.inf
        )

    @property
    def length(self) -> int:
        return sum(len(each.score) for each in self.kept)

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.state.part >= 0))

    def run(self, sampler: Sampler, count: int) -> Sweeps:
        return self._sweeps(sampler, count, None)

    def _sweeps(self, sampler: Sampler, count: int, channel_values: Array | None) -> Sweeps:
        """With `channel_values`, y has changed since the last call."""
        fields = sampler.run(self.state, count, channel_values is not None)
        channel_values = np.empty(0) if channel_values is None else channel_values
        target, done = (self.state.y.conj() @ self._axes).conj(), len(fields[0])
        return Sweeps(*fields, np.tile(target, (done, 1)), np.tile(channel_values, (done, 1)))


class StandInChain(Chain):
    """For any other channel. After each sweep, a step of expectation propagation fits a Gaussian
    of one common variance to each measurement, given the support. The next sweep takes those
    Gaussians for the data. That is an approximation, of the same kind as VAMP's."""

    def __init__(
        self, state: State, design: Design, slabs: Slabs, signal: Signal, z: Array
    ) -> None:
        """`z` is a first guess, or zeros."""
        super().__init__(state, design, slabs)
        self._signal = signal
        self._sites = _native.messages.ChannelSites(signal.channel, signal.y_planes, design.weights)
        self._unexplained = 0.0  # the variance of z that the present support leaves out
        problem = signal.problem
        self._is_scale_free = not problem.channel._fixes_scale() and slabs.prior._power() is None
        self._refit(z, 0.05 * squared_norm(z) / design.m or 1.0, 1.0, False)

    def run(self, sampler: Sampler, count: int) -> Sweeps:
        pieces: list[Sweeps] = []
        while len(pieces) < count and not (pieces and sampler.is_full):
            sweep = self._sweeps(sampler, 1, self._signal.channel.values)
            mean, var = self._cavity(sweep)
            noise, misfit = self.state.noise, squared_norm(self.state.y - mean)
            self._refit(mean, var, _STEP, True)
            # The evidence for the stand-ins, corrected to that for the channel.
            half, spread = self._signal.planes / 2, var + noise
            stand_ins = -half * (len(mean) * math.log(spread) + misfit / spread)
            pieces.append(sweep._replace(score=sweep.score - self._sites.cost - stand_ins))
            if self._is_scale_free:
                self._hold_scale(squared_norm(mean) / len(mean) + var)
        return joined(pieces)

    def _cavity(self, sweep: Sweeps) -> tuple[Array, float]:
        """What the other measurements say of each z."""
        design, state, noise = self._design, self.state, float(sweep.noise[0])
        error = state.y - design.columns[:, sweep.indices] @ sweep.centres
        at = state.part[sweep.indices], sweep.indices
        slab = (
            self._slabs.variances[at] * sweep.tables[0, self._slabs.classes[at[1]], VARIANCE, at[0]]
        )
        # The share of the rows' degrees of freedom that the fit leaves.
        free = 1 - float((1 - sweep.spreads / slab).sum()) / design.m
        if ratio := float(sweep.ratio[0]):
            explained = 1 - 1 / (1 + ratio * design.spectrum.gains)
            error -= self._axes @ (explained * (error.conj() @ self._axes).conj())
            free *= 1 - explained.sum() / design.m
        free = min(max(free, 1e-6), 1 - 1e-3)  # a site needs a cavity of some width
        return state.y - error / free, noise * (1 / free - 1)

    def _refit(self, mean: Array, var: float, step: float, learning: bool) -> None:
        sites, state = self._sites, self.state
        if state.is_settling:  # a channel without noise would take a poor fit for impossible
            score, slope = sites.evaluate(mean, var + self._unexplained)[:2]
            surprise = squared_norm(score) / max(float(slope.sum()), 1e-300)
            self._unexplained = min(max((var + self._unexplained) * surprise - var, 0.0), 1.0)
        elif self._unexplained:
            self._unexplained /= 2
        sites.cavity_mean[:], sites.cavity_var[:] = mean, var + self._unexplained
        sites.update(step, learning)
        if math.isfinite(sites.pooled_var + squared_norm(sites.mean)):
            self._observe()

    def _observe(self) -> None:
        state, sites = self.state, self._sites
        noise = max(sites.pooled_var + self._unexplained, 1e-13 * len(sites.mean))
        state.y[:], state.ratio = sites.mean, state.ratio * state.noise / noise
        state.noise = state.least_noise = state.most_noise = noise

    def _hold_scale(self, power: float) -> None:
        """Neither model fixes the length of x, so keep z plus the channel's noise of order one."""
        formula, channel, state = self._signal.channel, self._signal.problem.channel, self.state
        factor = (power + channel._noise_var(formula.values)) ** -0.5
        factor = min(max(factor, 0.5), 2.0)
        formula.values[:] *= factor ** np.array(channel._powers())
        self._sites.rescale(factor)
        self._unexplained *= factor**2
        state.x[:] *= factor
        state.noise *= factor**2
        state.table[:-2, VARIANCE] *= factor**2
        state.table[:-2, REAL : IMAG + 1] *= factor
        self._observe()
