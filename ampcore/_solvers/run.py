"""One signal's progress through any message-passing solver, and when it has converged."""

import math
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from .._models.base import Channel, Prior
from .._options import Options
from .._posterior import Posterior
from .._results import History, Status
from .._validation import Array
from .._vectors import squared_norm
from .problem import Signal

# By default a run ends when a step is this fraction of the estimate's own uncertainty.
_OF_UNCERTAINTY = 3e-3
# The uncertainty is believed once it falls by less than this fraction in an undamped step.
_SETTLED = 0.1
# With one-bit data the error falls steadily, with no plateau that could pass for the end.
_ONE_BIT_LATITUDE = 3
# In a large, thin matrix a few entries always go on circling, by far less than the error.
_THIN_LATITUDE, _SHARP = 60, 1e-3
_SPAN = 6  # steps over which the change's decay is measured
_SLOW = 30  # a decay of less than one in this many per step tightens the tolerance
_SURPRISING = 4.0  # times the expected mean square
# The default relative change for a mode, whose `var` is no uncertainty.
_MAP_TOLERANCE = 1e-8


class Estimate(NamedTuple):
    """One signal's result, in the caller's units."""

    x: Array
    var: Array
    support_prob: Array
    status: Status
    residual_norm: float
    prior: Prior
    channel: Channel
    history: History
    solver: str
    resume: Any = None
    offset: complex = 0.0
    posterior: Posterior | None = None  # None if the entries are taken to be independent


def mismatch(innovation: Array, slope: Array) -> float:
    """The variance of Ax that a warm start overlooks, from the scores that it did not expect."""
    precision = float(np.abs(slope).mean())
    surprise = float(np.square(np.abs(innovation)).mean()) / precision if precision else 0.0
    return surprise / precision if surprise > _SURPRISING else 0.0


class Summary(NamedTuple):
    """Sums over the entries of an estimate, in the solvers' units."""

    norm: float  # squared
    variance: float
    non_zeros: float


class Run(ABC):
    """One signal's progress through a solver."""

    def __init__(self, signal: Signal, options: Options) -> None:
        self.signal, self.options = signal, options
        self.status: Status | None = None
        self.records: list[tuple[float, float, float, bool]] = []  # the fields of History
        self.n_own = 0  # the records may begin with those of an earlier run
        self._changes: deque[float] = deque(maxlen=_SPAN + 1)

    def has_converged(
        self, change: float, norm: float, variance: float, last_variance: float, step: float
    ) -> bool:
        """Judge an accepted step's relative change. `norm` and the variances are summed."""
        problem, tol, changes = self.signal.problem, self.options.tol, self._changes
        changes.append(change)
        if tol == 0:
            return False
        if change <= self.signal.resolution:
            return True
        if (
            change <= problem.epsilon ** (2 / 3)
            and len(changes) > _SPAN
            and changes[0] <= min(changes)
        ):
            return True  # only rounding errors are left, which the matrix has amplified
        if tol is not None or problem.map_mode:
            return change <= (tol or _MAP_TOLERANCE)
        if norm and last_variance > variance * (1 + _SETTLED * step):
            return False
        tol = _OF_UNCERTAINTY * (min((variance / norm) ** 0.5, 0.3) if norm else 0.3)
        if change > _THIN_LATITUDE * tol:
            return False
        if problem.is_thin and variance < _SHARP * norm:
            return max(changes) <= _THIN_LATITUDE * tol
        if problem.sees_only_signs:
            tol *= _ONE_BIT_LATITUDE
        if change > tol:
            return False
        # A slow drift has far more still to come than one step shows.
        decay = 1 - (change / max(changes)) ** (1 / (step * len(changes)))
        return change <= tol * max(_SLOW * decay, 1e-3)

    def has_failed(self) -> bool:
        """If so, the best iterate is returned and not the last."""
        is_late = self.status is Status.MAX_ITER and self.options.tol != 0
        return is_late or self.status is Status.DIVERGED

    def record(self, cost: float, step: float, change: float, accepted: bool) -> None:
        self.n_own += 1
        self.records.append((cost, step, change, accepted))
        if self.status is None and len(self.records) >= self.options.max_iter:
            self.status = Status.MAX_ITER

    def finish(self) -> None:  # noqa: B027
        """Called once the status is set, and the answer will be used."""

    def recent_change(self) -> float:
        """The largest of the last few accepted steps' relative changes."""
        return max(self._changes, default=math.inf)

    def typical_step(self) -> float:
        """Over this run's last few iterations, counting a rejected step as none."""
        recent = self.records[-min(self.n_own, 20) :]
        return sum(step * accepted for _, step, _, accepted in recent) / len(recent)

    def prediction_cost(self) -> float:
        """-ln of the probability of each measurement given the others, summed."""
        return math.inf

    def history(self) -> History:
        cost, step, change, accepted = np.array(self.records).reshape(-1, 4).T
        return History(cost, step, change, accepted != 0)

    def summary(self) -> Summary:
        """Of what `estimate` would return, without the product with A that it may need."""
        x, var, support_prob = self._posterior()
        return Summary(squared_norm(x), float(var.sum()), float(support_prob.sum()))

    @abstractmethod
    def _posterior(self) -> tuple[Array, Array, Array]:
        """The mean, variance and support probability of x, in the solvers' units."""

    @abstractmethod
    def estimate(self) -> Estimate: ...
