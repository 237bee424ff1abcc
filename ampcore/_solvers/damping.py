"""How the step size is chosen."""

import math
import os
from collections import deque
from dataclasses import dataclass
from typing import Any

from .._validation import check_integer, check_number

K = lambda k, d: float(os.environ.get(k, d))


@dataclass(frozen=True)
class AdaptiveDamping:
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


def as_damping(damping: Any) -> AdaptiveDamping:
    """A fixed step is the adaptive rule with no room to adapt."""
    if isinstance(damping, AdaptiveDamping):
        return damping
    step = check_number("damping", damping, 0, 1, "(]")
    return AdaptiveDamping(step, step, window=0)


class StepControl:
    """Lines (R13) and (R16) to (R18) of the algorithm."""

    def __init__(self, damping: AdaptiveDamping, noise: float) -> None:
        self._damping = damping
        self.auto = damping.window is None
        self._costs: deque[float] = deque(maxlen=int(K("W", 3)) if self.auto else damping.window + 1)
        self._changes = deque(maxlen=self._costs.maxlen)
        self.step = 1.0  # the first iteration has nothing to be mixed with
        self.ceiling = damping.max_step
        self.noise = noise

    def accepts(self, cost: float, change: float) -> bool:
        """Judge the step that was just tried, and choose the next."""
        damping = self._damping
        worst = max(self._costs, default=math.inf)
        passed = cost <= worst
        if self.auto and abs(cost - worst) < self.noise * K("N", 1e-6):
            passed = change <= max(self._changes)
        elif self.auto and K("R", 1.05) and self._changes:
            passed = passed or change <= K("R", 1.05) * list(self._changes)[-1]
        passed = math.isfinite(cost) and (passed or self.step <= damping.min_step)
        if passed:
            self._costs.append(cost)
            self._changes.append(change)
            self.ceiling = min(damping.max_step, self.ceiling * K("CG", 1.02))
            self.step = min(self.ceiling, self.step * damping.grow)
        else:
            if self.auto:
                self.ceiling = max(damping.min_step, self.step * K("C", .8))
            self.step = max(damping.min_step, self.step * damping.shrink)
        return passed
