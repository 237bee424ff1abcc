"""Expectation propagation between the prior, the channel and an exact linear step.

Each model is stood in for by a Gaussian, its site. The linear step combines the sites into a cavity
for each entry: what all the other sites say of it. The model's answer to its cavity gives its next
site. EP keeps a variance per entry; VAMP pools them, which lets one decomposition serve every step.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import _native
from .._matrix.centring import Centring, centre
from .._options import Options, Start
from .._results import Status
from .._validation import Array
from .._vectors import real_inner
from .audit import AuditedRun, Cavities
from .damping import AdaptiveDamping
from .iteration import Method, Stepper
from .length import length_factor
from .linear_step import LinearStep
from .problem import Problem, Signal
from .run import Estimate, mismatch

_LEAST_START = 1e-4  # of the mean variance: what any entry starts with
_PATIENCE = 6  # iterations without a smaller move, after which the step shrinks
_LEAST_STEP = 0.2
_RECENT = 12  # iterates whose scatter is added to the variance of a run that failed


class State(NamedTuple):
    x: Array
    var: Array
    support: Array
    prior_values: Array
    channel_values: Array


class PropagationRun(AuditedRun):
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
        self.step = max(damping.min_step, min(damping.max_step, linear.first_step))
        self._least_move, self._idle, self._variance = math.inf, 0, math.inf
        self._holds_variances, self._change = False, 0.0
        self._recent: deque[Array] = deque(maxlen=_RECENT)
        self._cost = self._least_cost = math.inf
        self._now = self._best = self._state(*signal.prior_moments())
        self._live, messages = centring.live_columns[: len(self._now.x)], _native.messages
        self._x = messages.PriorSites(signal.prior, self._now.x, self._live, linear.column_norms)
        self._z = messages.ChannelSites(signal.channel, signal.y_planes, linear.row_norms)
        self.pair = self._x, self._z
        self._seed(start, centring.unit)

    def _seed(self, start: Start | None, unit: float) -> None:
        signal, (x, z) = self.signal, self.pair
        mean, var = self._now[:2] if start is None else signal.started(start, *self._now[:2])
        x.mean[:] = mean
        z.cavity_mean[:] = self._linear.forward(x.mean)
        spread = signal.problem.matrix._moments.row_energy / (x.size * unit**2) + 1e-30
        typical = float(var.sum()) / x.size
        if start is not None:
            score, slope = z.evaluate(z.cavity_mean, spread * (typical + 1e-30))[:2]
            extra = mismatch(score, slope) * z.size / x.size
            var, typical = var + extra, typical + extra
        np.maximum(var, _LEAST_START * typical + 1e-60, out=x.var)
        np.multiply(spread, float(x.var.sum()) / x.size, out=z.cavity_var)
        x.pool(x.var)
        z.pool(z.cavity_var)
        z.update(1.0, False)

    def _state(self, x: Array, var: Array, support: Array) -> State:
        return State(
            x, var, support, self.signal.prior.values.copy(), self.signal.channel.values.copy()
        )

    def diverge(self) -> None:
        self.status = Status.DIVERGED
        self.record(math.inf, self.step, math.inf, False)

    def answer(self) -> None:
        """The rest of an iteration, once the linear step has written the cavities."""
        x, z, step = self._x, self._z, self.step if self.n_own else 1.0
        z.update(step, True)
        x.update(step, self._holds_variances)
        if self.signal.problem.sees_only_signs:
            self._correct_length(step)
        cost, move, variance = z.cost, x.change**0.5 / self.step, x.variance
        if not math.isfinite(cost + move + variance):
            self.diverge()
            return
        self._now, self._cost = self._state(x.answer, x.answer_var, x.support), cost
        if self.n_own % (1 + self.n_own // _RECENT) == 0:  # spread over the later part of the run
            self._recent.append(x.answer)
        if cost < self._least_cost:
            self._best, self._least_cost = self._now, cost
        power = (x.norm or self.signal.x_power) + variance
        change = max(move / power**0.5, min(abs(variance - self._variance) / power, 1.0))
        # One small change may be only the turning point of an oscillation.
        envelope = max(change, self._change * (1 - step / 2 if self._holds_variances else 0.5))
        if self.has_converged(envelope, x.norm, variance, self._variance, step):
            self.status = Status.CONVERGED
        self._variance, self._change = variance, envelope if self._holds_variances else change
        self._adapt(move)
        self.record(cost, step, change, True)

    def _correct_length(self, step: float) -> None:
        x, z = self.pair
        noise = self.signal.problem.channel._noise_var(self.signal.channel.values)
        noisy_rows = noise and noise * float((1 / (z.cavity_var + z.var)).sum())
        slope = x.length_slope() + z.length_slope()
        factor = length_factor(step * slope, real_inner(self._live, x.support), noisy_rows)
        x.rescale(factor)
        z.rescale(factor)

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

    def cavities(self) -> Cavities:
        return Cavities(*(each for end in self.pair for each in (end.cavity_mean, end.cavity_var)))

    def _posterior(self) -> tuple[Array, Array, Array]:
        if not self.has_failed():
            return self._now[:3]
        x, var, support = self._best[:3]
        return x, var + sum(np.abs(other - x) ** 2 for other in self._recent) / _RECENT, support

    def unaudited(self) -> Estimate:
        signal, state = self.signal, self._best if self.has_failed() else self._now
        x, var, support = self._posterior()
        if self.status is not Status.DIVERGED:
            x = self._linear.completed(x, var, self._z)
        return Estimate(
            x * signal.x_unit,
            var * signal.x_unit**2,
            support,
            self.status or Status.RUNNING,
            signal.residual_norm(self._linear.forward(x)),
            *signal.learned_models(state.prior_values, state.channel_values),
            self.history(),
            self._solver,
        )


def propagation(
    problem: Problem,
    options: Options,
    damping: AdaptiveDamping,
    new_step: Callable[[], LinearStep],
    solver: str,
) -> Method:
    """`new_step` is put off until a signal needs it."""

    @contextmanager
    def method() -> Iterator[Stepper[PropagationRun]]:
        centring, linear = centre(problem.matrix, True, True), new_step()
        new_run = partial(
            PropagationRun,
            problem,
            options=options,
            damping=damping,
            centring=centring,
            linear=linear,
        )

        def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[PropagationRun]:
            return [new_run(*each, solver=solver) for each in zip(indices, starts, strict=True)]

        def iterate(runs: list[PropagationRun]) -> None:
            with np.errstate(all="ignore"):
                worked = linear.exchange([each.pair for each in runs])
                for each, has_cavities in zip(runs, worked, strict=True):
                    each.answer() if has_cavities else each.diverge()

        yield Stepper(begin, iterate)

    return method
