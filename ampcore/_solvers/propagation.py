"""Expectation propagation between the prior, the channel and an exact linear step.

Each model is stood in for by a Gaussian, its site. The linear step combines the sites into a cavity
for each entry: what all the other sites say of it. The model's answer to its cavity gives its next
site. EP keeps a variance per entry; VAMP pools them, which lets one decomposition serve every step.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from .. import _native
from .._matrix.base import PreparedMatrix
from .._matrix.centring import Centring, centre
from .._results import Status
from .._validation import Array
from .._vectors import squared_norm
from .damping import AdaptiveDamping
from .iteration import Estimate, Method, Options, Run, Start, Stepper, mismatch
from .length import length_factor
from .problem import Problem, Signal

T = TypeVar("T")

# A posterior variance is held between these fractions of its cavity's, so that sites are proper.
_LEAST_SHARE, _MOST_SHARE = 1e-4, 1 - 1e-4
_PATIENCE = 6  # iterations without a smaller move, after which the step shrinks
_LEAST_STEP = 0.2
_RECENT = 12  # iterates whose scatter is added to the variance of a run that failed


class Gaussian(NamedTuple):
    mean: Array
    var: Array


class LinearStep(Protocol):
    """In the solvers' units."""

    first_step: float

    def pool_entries(self, values: Array, power: int) -> Array:
        """What stands in for one value per entry of x, which goes as that power of x."""

    def pool_rows(self, values: Array, power: int) -> Array: ...

    def cavities(self, x_site: Gaussian, z_site: Gaussian) -> tuple[Gaussian, Gaussian]: ...

    def forward(self, x: Array) -> Array: ...

    def log_determinant(self, x_site: Gaussian, z_site: Gaussian) -> float:
        """Of A v A^H + w, where v and w are the sites' variances."""


class _State(NamedTuple):
    x: Array
    var: Array
    support: Array
    prior_values: Array
    channel_values: Array


class PropagationRun(Run):
    def __init__(
        self,
        problem: Problem,
        index: int,
        start: Start | None,
        options: Options,
        damping: AdaptiveDamping,
        centring: Centring,
        linear: LinearStep,
        solver: str,
    ) -> None:
        signal = Signal(problem, index, centring, start and start.models)
        super().__init__(signal, options)
        self._linear, self._damping, self._solver = linear, damping, solver
        (m, n), runner = problem.matrix.shape, _native.messages.Runner
        self._prior = runner(signal.prior, n, signal.planes, False, None, 1)
        self._channel = runner(signal.channel, m, signal.planes, False, signal.y_planes, 1)
        self._live = centring.live_columns[:n]
        self._prior.leave_out(self._live)
        self.step = max(damping.min_step, min(damping.max_step, linear.first_step))
        self._least_move, self._idle, self._variance = math.inf, 0, math.inf
        self._holds_variances, self._change = False, 0.0
        self._recent: deque[Array] = deque(maxlen=_RECENT)
        x, var, support = signal.prior_moments()
        self._now = self._best = self._state(x, var, support)
        self._cost = self._least_cost = math.inf
        if start is not None:
            x = start.x.astype(x.dtype) / signal.x_unit
            var = 1e-2 * var if start.var is None else start.var.astype(float) / signal.x_unit**2
        z = linear.forward(x)
        spread = problem.matrix._moments.row_energy / (n * centring.unit**2) + 1e-30
        if start is not None:
            score, slope = self._channel.evaluate(z, spread * (var.mean() + 1e-30))[:2]
            var = var + mismatch(score, slope) * m / n
        var = np.maximum(var, _LEAST_SHARE * var.mean() + 1e-60)
        self._x_site = Gaussian(x, linear.pool_entries(var, 2))
        self._z_cavity = Gaussian(z, linear.pool_rows(spread * var.mean(), 2))
        self._z_site = self._answer_rows(False)[0]

    def _state(self, x: Array, var: Array, support: Array) -> _State:
        return _State(
            x, var, support, self.signal.prior.values.copy(), self.signal.channel.values.copy()
        )

    def _answer_rows(self, learning: bool) -> tuple[Gaussian, float]:
        """The channel's site, and how badly the cavities predicted y."""
        p, p_var = self._z_cavity
        channel, pool = self._channel, self._linear.pool_rows
        score, slope, _, log = channel.evaluate(p, p_var, True)
        cost = -float(log.sum())
        if learning and channel.formula.learns:
            channel.propose()
            channel.formula.advance(1.0)
            score, slope = channel.evaluate(p, p_var)[:2]
        if channel.formula.adds_gaussian_noise:
            noise = self.signal.noise_var()
            if np.abs((pooled := pool(noise, 2)) / noise - 1).max() < 1e-9:
                return Gaussian(self.signal.y, pooled), cost
        gained = np.clip(pool(slope * p_var, 0), 1 - _MOST_SHARE, 1 - _LEAST_SHARE)
        return Gaussian(p + score * p_var / gained, p_var * (1 / gained - 1)), cost

    def _answer_entries(self, cavity: Gaussian) -> tuple[Gaussian, _State]:
        (r, r_var), prior = cavity, self._prior
        x, var, support, _ = prior.evaluate(r, r_var)
        if prior.formula.learns:
            prior.propose()
            prior.formula.advance(1.0)
            x, var, support, _ = prior.evaluate(r, r_var)
        if self._holds_variances:
            share = self._x_site.var / (self._x_site.var + r_var)
        else:
            share = _proper(self._linear.pool_entries(var / r_var, 0), self._live)
        share = np.clip(share, _LEAST_SHARE, _MOST_SHARE)
        site = Gaussian(r + (x - r) / (1 - share), r_var * share / (1 - share))
        return site, self._state(x, var, support)

    def iterate(self) -> None:
        with np.errstate(all="ignore"):
            try:
                x_cavity, self._z_cavity = self._linear.cavities(self._x_site, self._z_site)
            except np.linalg.LinAlgError:
                self.status = Status.DIVERGED
                self.record(math.inf, self.step, math.inf, False)
                return
            z_site, cost = self._answer_rows(True)
            x_site, state = self._answer_entries(x_cavity)
            step = self.step if self.n_own else 1.0
            self._x_site = _blend(self._x_site, x_site, step)
            self._z_site = (
                z_site if z_site.mean is self.signal.y else _blend(self._z_site, z_site, step)
            )
            if self.signal.problem.channel._sees_only_signs():
                self._correct_length(x_cavity, x_site, z_site, state, step)
            move = squared_norm(self._live * (state.x - self._now.x)) ** 0.5 / self.step
            norm, variance = (
                squared_norm(self._live * state.x),
                float((self._live * state.var).sum()),
            )
        if not math.isfinite(cost + move + variance):
            self.status = Status.DIVERGED
            self.record(math.inf, step, math.inf, False)
            return
        self._now = state
        if self.n_own % (1 + self.n_own // _RECENT) == 0:  # spread over the later part of the run
            self._recent.append(state.x)
        if cost < self._least_cost:
            self._best, self._least_cost = state, cost
        self._cost = cost
        power = (norm or self.signal.x_power) + variance
        change = max(move / power**0.5, min(abs(variance - self._variance) / power, 1.0))
        # One small change may be only the turning point of an oscillation.
        envelope = max(change, self._change * (1 - step / 2 if self._holds_variances else 0.5))
        if self.has_converged(envelope, norm, variance, self._variance, step):
            self.status = Status.CONVERGED
        self._variance, self._change = variance, envelope if self._holds_variances else change
        self._adapt(move)
        self.record(cost, step, change, True)

    def _correct_length(
        self, x_cavity: Gaussian, x_site: Gaussian, z_site: Gaussian, state: _State, step: float
    ) -> None:
        """See `length`. From the sites, the slope ends at zero even if they are clipped."""
        (r, r_var), (p, p_var) = x_cavity, self._z_cavity
        (x, x_var), (z, z_var) = _product(x_cavity, x_site), _product(self._z_cavity, z_site)
        slope = (self._live * (x_var - (x.conj() * (r - x)).real) / r_var).sum()
        slope += ((z_var - (z.conj() * (p - z)).real) / p_var - 1).sum()
        noise = self.signal.problem.channel._noise_var(self.signal.channel.values)
        noisy_rows = (noise / (p_var + z_site.var) * np.ones(len(p))).sum()
        factor = length_factor(step * slope, (self._live * state.support).sum(), noisy_rows)
        self._x_site, self._z_site = (
            Gaussian(factor * mean, factor**2 * var) for mean, var in (self._x_site, self._z_site)
        )

    def _adapt(self, move: float) -> None:
        damping = self._damping
        self._idle = 0 if move < self._least_move else self._idle + 1
        self._least_move = min(self._least_move, move)
        if self._idle * self.step >= _PATIENCE:
            least = max(damping.min_step, min(damping.max_step, _LEAST_STEP))
            # A cycle that outlasts the damping is driven by the variances.
            self._holds_variances = self.step <= least < damping.max_step
            self.step = max(self.step * damping.shrink**0.5, least)
            self._idle, self._least_move = 0, math.inf

    def prediction_cost(self) -> float:
        cost = self._least_cost if self.has_failed() else self._cost
        return cost if cost == cost else math.inf

    def log_evidence(self) -> float:
        """EP's estimate of ln p(y) under Gaussian noise, without the terms in pi."""
        x_site, z_site, half = self._x_site, self._z_site, self.signal.planes / 2
        (r, r_var), (p, p_var) = self._linear.cavities(x_site, z_site)
        misfit = z_site.mean - self._linear.forward(x_site.mean)
        score = (z_site.mean - p) / (p_var + z_site.var)
        joint = self._linear.log_determinant(x_site, z_site) + (misfit.conj() * score).real.sum()
        # Each site's own partition function is replaced by the prior's.
        sites = np.log1p(x_site.var / r_var) + np.abs(r - x_site.mean) ** 2 / (r_var + x_site.var)
        exact = self._prior.evaluate(r, r_var, True)[3]
        return float((self._live * (exact + half * sites)).sum() - half * joint)

    def estimate(self) -> Estimate:
        signal, state = self.signal, self._now
        if self.has_failed():
            state = self._best
            scatter = sum(np.abs(x - state.x) ** 2 for x in self._recent) / _RECENT
            state = state._replace(var=state.var + scatter)
        return Estimate(
            state.x * signal.x_unit,
            state.var * signal.x_unit**2,
            state.support,
            self.status or Status.RUNNING,
            signal.residual_norm(self._linear.forward(state.x)),
            *signal.learned_models(state.prior_values, state.channel_values),
            self.history(),
            self._solver,
        )


def propagation(
    problem: Problem,
    options: Options,
    damping: AdaptiveDamping,
    kind: Callable[[PreparedMatrix, float], LinearStep],
    solver: str,
    run: type[PropagationRun] = PropagationRun,
) -> Method:
    """`kind` makes the linear step, which is put off until a signal needs it."""

    def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[PropagationRun]:
        centring = centre(problem.matrix, True, True)
        linear = linear_step(problem.matrix, kind)
        return [
            run(problem, index, start, options, damping, centring, linear, solver)
            for index, start in zip(indices, starts, strict=True)
        ]

    def iterate(runs: list[PropagationRun]) -> None:
        for each in runs:
            each.iterate()

    return lambda: nullcontext(Stepper(begin, iterate))


def linear_step(matrix: PreparedMatrix, kind: Callable[[PreparedMatrix, float], T]) -> T:
    return matrix._derived(kind, lambda: kind(matrix, centre(matrix, True, True).unit))


def _blend(old: Gaussian, new: Gaussian, step: float) -> Gaussian:
    """Mix the densities' logarithms."""
    kept, taken = (1 - step) / old.var, step / new.var
    return Gaussian((kept * old.mean + taken * new.mean) / (kept + taken), 1 / (kept + taken))


def _product(first: Gaussian, second: Gaussian) -> Gaussian:
    share = first.var / (first.var + second.var)
    return Gaussian(first.mean + share * (second.mean - first.mean), share * second.var)


def _proper(shares: Array, live: Array) -> Array:
    """Shares of at most one, with the same sum.

    An entry in doubt between two modes has a share above one, which no proper site gives. The sum
    counts the measurements that x uses up, so to cut it would let noise pass for signal.
    """
    if shares.max() <= 1:
        return shares
    kept = np.minimum(shares, 1 / np.maximum(shares, 1))
    excess, room = (live * (shares - kept)).sum(), (live * (1 - kept)).sum()
    return kept + (1 - kept) * (excess / room if excess < room else 1.0)
