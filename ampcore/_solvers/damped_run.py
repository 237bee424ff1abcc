"""One signal's run of GAMP or SwAMP: start, accept or reject each trial, and stop."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import _native
from .._matrix.border import connect
from .._matrix.centring import Centring
from .._options import Options, Start
from .._results import Status
from .._validation import Array
from .._vectors import from_planes
from .audit import AuditedRun, Cavities
from .damping import AdaptiveDamping, step_control
from .length import correct_length
from .problem import Problem, Signal
from .run import Estimate, mismatch
from .snapshot import BLEND, CAVITY, DAMPED, RECEIVED, SENT, Snapshot

# A run has diverged when its cost has risen by this many times the cost that it started with.
_BLOW_UP = 1e8
_RISES = 8  # accepted steps without a new low in the variance of Ax
_HELD_UP = 0.7  # a step
_MATERIAL = 0.1  # a change, over the uncertainty of x
_PINNED = 0.1  # a fall in the variance of Ax, in one step


class Resume(NamedTuple):
    """What a warm start needs to go on where a run ended, in the caller's units."""

    score: Array  # s on every row, the border included
    border: Array  # the two extra unknowns' planes and variances
    is_untangled: bool  # which border they belong to


class DampedRun(AuditedRun):
    _largest_step = 1.0  # under the default rule

    def __init__(
        self,
        problem: Problem,
        index: int,
        start: Start | None,
        options: Options,
        damping: AdaptiveDamping,
        centring: Centring,
        solver: str,
        threads: int = 1,
        border_in_products: bool = False,
    ) -> None:
        super().__init__(Signal(problem, index, centring, start and start.models), options)
        self.centring, self.solver = centring, solver
        models = self.signal.prior, self.signal.channel
        self.exchange = connect(
            *models, self.signal.y_planes, centring, problem.map_mode, threads, border_in_products
        )
        self.exchange.signal = self.signal
        self.inputs, self.outputs = self.exchange.inputs, self.exchange.outputs
        entries = int(centring.live_rows.sum() + centring.live_columns.sum())
        self._new_control = partial(step_control, damping, entries, self._largest_step)
        self.control = self._new_control()
        self.default_rule = damping.window is None
        is_real_mean = not (problem.is_complex or problem.map_mode)
        self._corrects_length = self.default_rule and problem.sees_only_signs and is_real_mean
        is_fixed = not (self.signal.prior.learns or self.signal.channel.learns)
        self._may_hold = self.default_rule and problem.map_mode and is_fixed
        self._is_held, self._least_z_variance, self._rises = False, math.inf, 0
        self._best: Snapshot | None = None  # None while the accepted state is the best
        self.best_cost = self._first_cost = math.inf
        self._variance = self._z_variance = 0.0
        self._start = start
        self._seed(start)
        self.exchange.begin(1.0, 1.0, 1.0, True)

    def _seed(self, start: Start | None) -> None:
        """Fill in the first estimate, for the starting pass to multiply."""
        signal, centring, state = self.signal, self.centring, self.inputs.trial
        n, planes = self.inputs.size, signal.planes
        x, var, state[BLEND, planes, :n] = signal.prior_moments()
        prior_var = var
        if start is not None:
            x, var = signal.started(start, x, var)
        if (carried := centring.carried) is not None:
            x = np.append(x, (carried * x).sum(axis=1))
            var, prior_var = (
                np.append(v, (np.abs(carried) ** 2 * v).sum(axis=1)) for v in (var, prior_var)
            )
        size = len(x)
        state[SENT, :planes, :size] = state[CAVITY, :planes, :size] = [x.real, x.imag][:planes]
        state[SENT, planes, :size] = var
        state[CAVITY, planes, :size] = np.maximum(prior_var, signal.x_power)
        state[DAMPED, planes, :size] = 1 / state[CAVITY, planes, :size]
        resume = start and start.resume
        if isinstance(resume, Resume) and resume.is_untangled == centring.is_untangled:
            shared = min(resume.score.shape[1], self.outputs.size + self.outputs.extras)
            if resume.border.shape == state[SENT, :, n:size].shape:
                state[SENT, :, n:size] = resume.border / self._units()
            if resume.score.shape == (planes, self.outputs.size + resume.border.shape[1]):
                self.outputs.now[SENT, :planes, :shared] = resume.score[:, :shared] * signal.z_unit

    def _units(self) -> Array:
        """The caller's units of the planes and the variance of x, as a column."""
        return self.signal.x_unit ** np.array([[1]] * self.signal.planes + [[2]])

    def must_start_again(self) -> bool:
        """After the starting pass. A start that is too sure of itself is given more variance."""
        if self._start is None or self._start.var is None:
            return False
        signal, state, m = self.signal, self.outputs.trial, self.outputs.size
        innovation = from_planes(state[SENT, :-1, :m] - state[DAMPED, :-1, :m])
        extra = mismatch(innovation, state[SENT, -1, :m]) * m / self.inputs.size
        if not 0 < extra < math.inf:
            return False
        self.outputs.now[:] = 0
        var = self._start.var.astype(float) + extra * signal.x_unit**2
        self._seed(self._start._replace(var=var, resume=None))
        self.exchange.begin(1.0, 1.0, 1.0, True)
        return True

    def started(self) -> None:
        """Keep the result of the starting pass."""
        self.exchange.accept()
        self._first_cost = self.outputs.cost
        # The divergence of a warm start from the prior is not known, so it never counts as best.
        if self._start is None:
            self.best_cost = self._first_cost

    def begin_trial(self) -> None:
        step = self.control.step
        if self.default_rule:
            # A vp that falls too soon causes most instabilities; vr already follows a damped vs.
            self.exchange.begin(step, 1.0, 0.0 if self._is_held else step**2)
        else:
            self.exchange.begin(step, step, step)

    def end_trial(self) -> None:
        inputs, step = self.inputs, self.control.step
        cost = inputs.cost + self.outputs.cost
        if not self.signal.problem.has_cost:
            # A flat cost has steps judged by their size. The first moves grow, so they are let by.
            cost = 0.0 if self.n_own else float(inputs.size)
        change = self._change(step)
        if not math.isfinite(change):
            cost = math.inf
        move = self._undamped(math.sqrt(inputs.change), step) if inputs.norm else change
        # Damping would hold on to the variance of a large mean that has just been pinned down.
        is_pinning = self.default_rule and self.outputs.variance < _PINNED * self._z_variance
        accepted = self.control.accepts(cost, move, is_pinning and self.n_own == 1)
        if accepted:
            self._accept(cost, self.control.credited(change, step), step)
        elif self.control.step == step:
            self.status = Status.DIVERGED
        self.record(cost, step, change, accepted)

    def _accept(self, cost: float, change: float, step: float) -> None:
        inputs, problem = self.inputs, self.signal.problem
        if cost <= self.best_cost:
            self._best, self.best_cost = None, cost
        elif self._best is None:
            self._best = Snapshot(*(part.copy() for part in self._snapshot()))
        self.exchange.accept()
        last_variance, self._variance = self._variance, inputs.variance
        # While a huge column or mean is being pinned down, only the variance of Ax shows progress.
        z_variance = self.outputs.variance
        if z_variance:
            last_variance = max(last_variance, inputs.variance * self._z_variance / z_variance)
        self._z_variance = z_variance
        if self.has_converged(change, inputs.norm, inputs.variance, last_variance, step):
            self.status = Status.CONVERGED
        elif cost - self.best_cost > _BLOW_UP * (abs(self._first_cost) + inputs.size):
            self.status = Status.DIVERGED
        elif self._may_hold:
            self._hold_if_rising(z_variance)
        elif self._corrects_length:
            correct_length(
                inputs.now,
                self.outputs.now,
                self.centring.live_columns[: inputs.size],
                self.centring.live_rows[: self.outputs.size],
                problem.channel._noise_var(self.signal.channel.values),
                step,
            )

    def _hold_if_rising(self, z_variance: float) -> None:
        """A mode does not depend on the variances, which never settle if it uses up its rows."""
        self._rises = 0 if z_variance < self._least_z_variance else self._rises + 1
        self._least_z_variance = min(self._least_z_variance, z_variance)
        if self._rises == _RISES:
            self._is_held, self._may_hold, self.control = True, False, self._new_control()

    def _undamped(self, change: float, step: float) -> float:
        """GAMP measures its change from the damped estimate, so the step is not in it."""
        return change

    def _change(self, step: float) -> float:
        inputs, outputs = self.inputs, self.outputs
        power = (inputs.norm or self.signal.x_power) + inputs.variance
        variance_change = abs(inputs.variance - self._variance) / (step * power) if power else 0.0
        # While the estimate is exactly zero only the score shows whether the run is moving.
        side = inputs if inputs.norm else outputs
        change = math.sqrt(side.change / side.norm) if side.norm else float(side.change > 0)
        return max(self._undamped(change, step), variance_change)

    def needs_untangling(self) -> bool:
        """Whether the border seems to hold the run up, while x is still far from settled."""
        if not (self.centring.is_tangled and self.default_rule):
            return False
        if self.status is not None:
            return self.status is Status.DIVERGED
        if getattr(self._start and self._start.resume, "is_untangled", False):
            return True
        if self.control.step >= _HELD_UP or not self._changes:
            return False
        change = min(self._changes[-1], self.records[-1][2])  # as last accepted, and as last tried
        is_material = change**2 * self.inputs.norm > _MATERIAL**2 * self._variance
        return is_material or self.control.is_stuck()

    def prediction_cost(self) -> float:
        signal, m = self.signal, self.outputs.size
        cavity = self.outputs.now[CAVITY, :, :m]
        runner = _native.messages.Runner(
            signal.channel, m, signal.planes, False, signal.y_planes, 1
        )
        cost = -float(runner.evaluate(from_planes(cavity[:-1]), cavity[-1], True)[3].sum())
        # Unless it has converged, GAMP's cavities know something of their own measurements.
        return cost if self.status is Status.CONVERGED else math.inf

    def cavities(self) -> Cavities:
        state = self._final()
        x = state.inputs[CAVITY, :, : self.inputs.size]
        z = state.outputs[CAVITY, :, : self.outputs.size]
        return Cavities(from_planes(x[:-1]), x[-1], from_planes(z[:-1]), z[-1])

    def _snapshot(self) -> Snapshot:
        signal = self.signal
        return Snapshot(
            self.inputs.now, self.outputs.now, signal.prior.accepted, signal.channel.accepted
        )

    def _final(self) -> Snapshot:
        return (self.has_failed() and self._best) or self._snapshot()

    def _posterior(self) -> tuple[Array, Array, Array]:
        state = self._final().inputs[:, :, : self.inputs.size]
        return from_planes(state[SENT, :-1]), state[SENT, -1], state[BLEND, -1]

    def unaudited(self) -> Estimate:
        signal, centring, state = self.signal, self.centring, self._final()
        (m, n), planes, extras = signal.problem.matrix.shape, signal.planes, self.inputs.extras
        x, var, support = self._posterior()
        border = state.inputs[SENT, :, n : n + extras]
        z = from_planes(state.outputs[RECEIVED, :planes, : m + extras])
        if centring.carried is not None and centring.border_columns is not None:
            # What the extra unknowns lack of the sums that they stand for.
            lacking = (centring.carried * x).sum(axis=1) - from_planes(border[:planes])
            z = z[:m] + (centring.border_columns * lacking[:, None]).sum(axis=0)
        return Estimate(
            x * signal.x_unit,
            var * signal.x_unit**2,
            support.copy(),
            self.status or Status.RUNNING,
            signal.residual_norm(z),
            *signal.learned_models(state.prior_values, state.channel_values),
            self.history(),
            self.solver,
            Resume(
                state.outputs[DAMPED, :planes, : m + extras] / signal.z_unit,
                border * self._units(),
                centring.is_untangled,
            ),
        )
