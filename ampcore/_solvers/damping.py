"""How the step size is chosen."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

from .._validation import check_integer, check_number

# The default rule's constants, chosen by iteration counts on the problems of tests/problems.py.
_WINDOW = 3  # accepted steps that a trial is compared with
_FLAT_COST = 1e-6  # per entry of x and y: a smaller difference in cost says nothing about a step
_STEADY = 1.05  # a move that grows by less than this is no instability, even if it is uphill
_DRIFT = 0.1  # where the cost is flat, a heavily damped move may grow by this fraction
_BELOW_FAILURE = 0.8  # the step stays under this fraction of one that failed,
_FORGIVE = 1.02  # and that ceiling rises by this factor with each success
_STREAK = 2  # further failures in a row are due to the present point, not to the step size
_PATIENCE = 15  # undamped iterations without a new low in cost or move that show a cycle;
_CALM = 0.7  # each time, the largest step shrinks by this for good,
_CALMEST = 0.2  # down to this
# The paper stops on the damped change. A step counts as at least this, or it could fake the end.
_LEAST_CREDIT = 0.1


@dataclass(frozen=True)
class AdaptiveDamping:
    """Shrink the step when it makes matters worse, and grow it again when it does not.

    Parameters
    ----------
    min_step, max_step : float
        The range of the step, where 1 is undamped. A step of `min_step` is always accepted.
    grow, shrink : float
        The step is multiplied by one of these after it is accepted or rejected.
    window : int or None
        An integer gives the rule of Vila et al.: a step is accepted if its cost is no higher than
        the highest of the last ``window + 1``. With 0 that rule stalls near a fixed point, where
        the cost no longer falls steadily. None gives ampcore's rule. It also accepts an uphill
        step if the iteration is not speeding up, judges by the size of the move where the cost is
        flat, stays below a step size that has failed, and damps the variances more than the means.
        With one-bit data it corrects the length of x directly, which would otherwise drift for
        hundreds of iterations. Both rules have the same fixed points.

    Examples
    --------
    >>> import ampcore
    >>> paper = ampcore.AdaptiveDamping(max_step=0.5, window=0)
    >>> models = ampcore.priors.Gaussian(var=1.0), ampcore.channels.AWGN(var=4.0)
    >>> ampcore.gamp([[2.0]], [4.0], *models, damping=paper).history.step[:3]
    array([1. , 0.5, 0.5])
    """

    min_step: float = 0.01
    max_step: float = 1.0
    grow: float = 1.1
    shrink: float = 0.5
    window: int | None = None

    def __post_init__(self) -> None:
        check_number("max_step", self.max_step, 0, 1, "(]")
        check_number("min_step", self.min_step, 0, self.max_step)
        check_number("grow", self.grow, 1)
        check_number("shrink", self.shrink, 0, 1, "()")
        if self.window is not None:
            check_integer("window", self.window, 0)


DEFAULT_DAMPING = AdaptiveDamping()


def as_damping(damping: Any) -> AdaptiveDamping:
    """A fixed step is the adaptive rule with no room to adapt."""
    if isinstance(damping, AdaptiveDamping):
        return damping
    step = check_number("damping", damping, 0, 1, "(]")
    return AdaptiveDamping(step, step, window=0)


class StepControl:
    """Lines (R13) and (R16) to (R18) of the algorithm."""

    def __init__(self, damping: AdaptiveDamping, memory: int, costs: list[float]) -> None:
        self._damping = damping
        self._costs: deque[float] = deque(costs, maxlen=min(memory, 1 << 30))
        self._ceiling = damping.max_step
        self.step = 1.0  # the first iteration has nothing to be mixed with
        self.calm = 1.0  # falls when the run is caught in a cycle

    def accepts(self, cost: float, move: float, is_forced: bool) -> bool:
        """Judge the step that was just tried, and choose the next. `move` is undamped."""
        damping = self._damping
        is_forced = is_forced or not self._costs or self.step <= damping.min_step
        passed = math.isfinite(cost) and (is_forced or self._improves(cost, move))
        self._remember(passed, cost, move)
        if passed:
            self.step = min(self._ceiling, self.step * damping.grow)
        else:
            self.step = max(damping.min_step, self.step * damping.shrink)
        return passed

    def credited(self, change: float, step: float) -> float:
        """The change that is compared with the tolerance: line (R14)."""
        adapts = self._damping.min_step < self._damping.max_step
        return change * max(step, _LEAST_CREDIT) if adapts else change

    def is_stuck(self) -> bool:
        """Whether the rule has run out of remedies."""
        return False

    def _improves(self, cost: float, move: float) -> bool:
        return cost <= max(self._costs)

    def _remember(self, passed: bool, cost: float, move: float) -> None:
        if passed:
            self._costs.append(cost)


class DefaultStepControl(StepControl):
    def __init__(self, damping: AdaptiveDamping, entries: int, largest: float) -> None:
        super().__init__(damping, _WINDOW, [])
        self._moves: deque[float] = deque(maxlen=_WINDOW)
        self._flat = _FLAT_COST * entries
        self._failures = self._at_least_step = 0
        self._largest = self._ceiling = max(min(largest, damping.max_step), damping.min_step)
        self._least_cost = self._least_move = math.inf
        self._idle = 0.0

    def credited(self, change: float, step: float) -> float:
        return change

    def is_stuck(self) -> bool:
        return self.calm <= _CALMEST or self._at_least_step > _PATIENCE

    def _improves(self, cost: float, move: float) -> bool:
        rise = cost - max(self._costs)
        if abs(rise) < self._flat:
            return move <= max(self._moves) * (1 + _DRIFT * (1 - self.step))
        return rise < 0 or move <= _STEADY * self._moves[-1]

    def _remember(self, passed: bool, cost: float, move: float) -> None:
        if passed:
            self._costs.append(cost)
            self._moves.append(move)
            largest = max(self._largest * self.calm, self._damping.min_step)
            self._ceiling = min(largest, self._ceiling * _FORGIVE)
            self._break_cycles(cost, move)
        elif self._failures < _STREAK:
            self._ceiling = max(self._damping.min_step, self.step * _BELOW_FAILURE)
        self._at_least_step += self.step <= self._damping.min_step < self._largest
        self._failures = 0 if passed else self._failures + 1

    def _break_cycles(self, cost: float, move: float) -> None:
        """An oscillation that grows slowly, or not at all, passes every test of one step."""
        self._idle += self.step
        if cost < self._least_cost - self._flat:
            self._least_cost, self._idle = cost, 0.0
        if move < self._least_move / _STEADY:
            self._least_move, self._idle = move, 0.0
        if self._idle > _PATIENCE:
            self.calm, self._idle = max(self.calm * _CALM, _CALMEST), 0.0
            self._least_cost, self._least_move = cost, move


def step_control(damping: AdaptiveDamping, entries: int, largest: float) -> StepControl:
    """`largest` is the most that the solver takes under the default rule."""
    if damping.window is None:
        return DefaultStepControl(damping, entries, largest)
    return StepControl(damping, damping.window + 1, [math.inf])  # line (I3)
