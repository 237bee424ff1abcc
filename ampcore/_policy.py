"""How `recover` chooses its solvers: the cheapest first, and a stronger one on poor results."""

from __future__ import annotations

import math

from ._memory import fits
from ._results import Status
from ._solvers.linear_step import shared_step
from ._solvers.problem import Problem
from ._solvers.propagation import PropagationRun
from ._solvers.relay import Handover, Relay
from ._solvers.relevance import is_coherent
from ._solvers.run import Run
from ._solvers.spectral_step import SpectralStep

# Sizes are m * n * min(m, n), which is about what a factorisation costs.
_TINY = 1e6  # EP takes only milliseconds, and the others' large-system assumptions do not hold
_CHEAP = 4e8  # a second opinion is worth having on any answer that is not sharp
_EP_LIMIT = 3e10  # about a second an iteration
_UNDAMPED = 0.8  # GAMP that keeps to such steps is on a matrix where nothing does better
_SHARP = 3e-3  # an answer's summed variance, over its squared norm
_NEARLY = 0.5  # a change, over the uncertainty of x
_CONFIDENT = 0.1  # the same, for an answer that would mislead if it were wrong
_OVERFIT = 5.0  # nats of evidence that learning the prior can gain even from a dense x
_CROWDED = 0.8  # non-zeros per measurement at which any data could be fitted


class Escalation:
    """The policy for one signal.

    With `may_doubt`, a confident answer that chance could have produced is replaced by that of the
    method "wary", whose prior is too dense to be fooled.
    """

    def __init__(self, problem: Problem, may_doubt: bool = False) -> None:
        matrix = problem.matrix
        short = min(matrix.shape)
        self._size = matrix._work() * short
        self._is_one_bit = problem.sees_only_signs
        # Small steps are usual there, and VAMP does no better.
        self._is_patient = self._is_one_bit or problem.is_thin
        self.order = ["gamp"]
        if fits(matrix._vamp_bytes()):
            self.order.append("vamp")
        if self._size <= _EP_LIMIT and fits(matrix._ep_bytes()):
            self.order = ["ep", "vamp"] if self._size <= _TINY else [*self.order, "ep"]
        # Each solver may spend about as much as it costs to start the next.
        self._budgets = {"gamp": 80 + short // 6, "vamp": 200, "ep": 150, "sbl": 100}
        self._finished: list[Run] = []
        self._may_doubt = may_doubt and matrix._is_decomposable() and fits(matrix._vamp_bytes())
        self._doubts: dict[Run, bool] = {}

    def __call__(self, relay: Relay) -> Handover | None:
        run, stronger = relay.run, self.order[len(self._finished) + 1 :]
        if relay.method == "wary":
            return None
        if run.status is None and not self._has_stalled(relay.method, run, bool(stronger)):
            return None
        if (
            run.status is Status.CONVERGED
            and self._is_good(relay.method, run)
            and not self._is_chance(run)
        ):
            return None
        if relay.options.tol == 0 and run.status is not Status.DIVERGED:
            return None
        is_out_of_time = len(relay.records) >= relay.options.max_iter
        run.status = run.status or Status.MAX_ITER
        self._finished.append(run)
        if relay.method == "ep" and self._suits_sbl(run):
            stronger = self.order[len(self._finished) :] = ["sbl"]
        if stronger and not is_out_of_time:
            return Handover(stronger[0])
        credible = [each for each in reversed(self._finished) if not self._is_chance(each)]
        if (
            not is_out_of_time
            and self._is_chance(min(reversed(self._finished), key=_demerit))
            and all(each.status is not Status.CONVERGED for each in credible)
        ):
            return Handover("wary")
        relay.answer = min(credible or [run], key=_demerit)
        relay.status = relay.answer.status
        return None

    def _has_stalled(self, method: str, run: Run, can_go_on: bool) -> bool:
        budget = self._budgets[method]
        if method != "gamp":
            return run.n_own >= budget * (1 if can_go_on else 2)
        # GAMP needs about 25 / step^2 iterations.
        too_slow = run.n_own >= 8 and budget * run.typical_step() ** 2 < 25
        too_slow = too_slow and not (self._is_patient or _is_nearly_there(run))
        return can_go_on and (run.n_own >= budget or too_slow)

    def _is_good(self, method: str, run: Run) -> bool:
        if _is_sharp(run):
            return True
        # Under small steps, learning can drift to a dense prior before x has shown its support.
        is_sound = self._is_one_bit and _is_sparse(run)
        if method == "gamp" and (is_sound or run.typical_step() >= _UNDAMPED):
            return self._size > _CHEAP / 30
        if method == "ep":
            return not self._suits_sbl(run)
        return method == "sbl" or (method == "vamp" and self._size > _CHEAP)

    def _suits_sbl(self, run: Run) -> bool:
        is_unsure = not _is_sharp(run) or self._is_chance(run)
        return self._may_doubt and is_unsure and is_coherent(run.signal.problem.matrix)

    def _is_chance(self, run: Run) -> bool:
        """Among all supports, some fit any data well. Their evidence is then no more than that of
        a dense x, since it includes the price of naming the support."""
        if not (self._may_doubt and type(run) is PropagationRun):
            return False
        if run not in self._doubts:
            sums, (m, n) = run.summary(), run.signal.problem.matrix.shape
            # With fewer rows than columns, "only noise" is a claim about x too.
            claimed = sums.norm + (m < n) * n * run.signal.x_power
            is_confident = sums.variance < _CONFIDENT * claimed
            self._doubts[run] = (
                is_confident and _is_sparse(run) and _evidence_over_dense(run) < _OVERFIT
            )
        return self._doubts[run]


def _is_sharp(run: Run) -> bool:
    sums, (m, n) = run.summary(), run.signal.problem.matrix.shape
    is_crowded = m <= n and sums.non_zeros > _CROWDED * m
    return sums.variance <= _SHARP * sums.norm and not is_crowded


def _is_sparse(run: Run) -> bool:
    return run.summary().non_zeros < 0.9 * run.signal.problem.matrix.shape[1]


def _is_nearly_there(run: Run) -> bool:
    """Small steps are then due to a few entries that circle well inside the error."""
    sums = run.summary()
    return _is_sharp(run) and run.recent_change() ** 2 * sums.norm < _NEARLY**2 * sums.variance


def _evidence_over_dense(run: PropagationRun) -> float:
    if run.status is Status.DIVERGED:
        return -math.inf
    spectrum = shared_step(run.signal.problem.matrix, SpectralStep)
    return run.log_evidence() - spectrum.dense_log_evidence(run.signal.y)


def _demerit(run: Run) -> tuple[bool, float]:
    may_have_drifted = run.signal.problem.sees_only_signs and not _is_sparse(run)
    return run.status is not Status.CONVERGED or may_have_drifted, run.prediction_cost()
