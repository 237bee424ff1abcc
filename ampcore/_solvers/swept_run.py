"""One signal's run of SwAMP."""

import numpy as np

from .._options import Options, Start
from .damped_run import DampedRun
from .damping import AdaptiveDamping
from .problem import Problem
from .sweeper import Sweeper

# Channel evaluations between checks for Ctrl-C: at most about 0.05 s.
_CHUNK = 1 << 21
# The score's step is at most this many times that of x.
_SCORE_LEAD = 4.0


class SweptRun(DampedRun):
    # Undamped, the variances fall faster than the error, and the sweeps oscillate.
    _largest_step = 0.75

    def __init__(
        self,
        problem: Problem,
        index: int,
        start: Start | None,
        options: Options,
        damping: AdaptiveDamping,
        sweeper: Sweeper,
        seed: int,
    ) -> None:
        centring = sweeper.centring
        super().__init__(
            problem, index, start, options, damping, centring, "swamp", border_in_products=True
        )
        self._sweep = sweeper.new_sweep(self.exchange)
        # With few entries in a column, a variance that lags makes it jump when a neighbour does.
        self._lag = 0.5 if sweeper.is_sparse and not problem.sees_only_signs else 2.0
        # Every signal draws the same orders, so its answer does not depend on its batch.
        self._rng = np.random.default_rng(seed)
        self._order = np.arange(len(centring.live_columns))
        self._stride = max(_CHUNK * len(self._order) // sweeper.entries, 1)
        self.sweep()
        if self.must_start_again():
            self.sweep()
        self.started()

    def begin_trial(self) -> None:
        # A damped score no longer cancels the sweep's echo. But an undamped one oscillates if x
        # can hardly follow it, so it is damped in a cycle and at small steps.
        step = self.control.step
        if self.default_rule:
            self.exchange.begin(
                min(self.control.calm**0.5, _SCORE_LEAD * step), step**self._lag, 1.0
            )
        else:
            self.exchange.begin(min(1.0, _SCORE_LEAD * step), step, 1.0)

    def _undamped(self, change: float, step: float) -> float:
        return change / step

    def sweep(self) -> None:
        self._rng.shuffle(self._order)
        self._sweep.open(self.control.step)
        for first in range(0, len(self._order), self._stride):
            self._sweep.run(self._order[first : first + self._stride])
        self._sweep.close()
