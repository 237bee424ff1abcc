"""Take one signal through the stages: gather what the policy asks, and do what it decides."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._gibbs.sampled_run import SampledRun
from .._gibbs.slabs import Allowances, is_gaussian
from .._matrix.likeness import spread
from .._options import Start, start_of
from .._results import Status
from .._solvers.audit import AuditedRun
from .._solvers.relay import Handover, Relay, Route
from .._solvers.run import Estimate, Run
from .._validation import Array
from .._vectors import norm, squared_norm
from ..channels import AWGN, Clipped, Outliers
from ..priors import BernoulliGaussian, Gaussian, GaussianMixture, Laplace
from . import policy, readings
from .course import PATCHY, Course, Step, offset_entry
from .policy import SAMPLERS, Action, Diagnosis, Progress
from .readings import Reading

_NEARLY = 0.5  # a change, over the uncertainty of x
_SURE = 0.99  # a support probability
_DWARFED = 1e3  # the mean of y over its standard deviation
_FAR_OUT = 5.5  # standard deviations
_VISIBLE = 2.0  # a part's mean square, over the variance with which an entry is measured
_EXACT = 1e-10  # of the power of y; what is left below this has the shape of rounding errors


class Guide:
    """One signal's way through the steps."""

    def __init__(self, course: Course, index: int) -> None:
        self._course, self._index, self._request = course, index, course.request
        problem, request = course.problem, course.request
        self._y = y = problem.measurements[index].astype(complex if problem.is_complex else float)
        channel, rows = problem.channel, None
        if not (request.has_channel or problem.is_complex):
            channel = readings.first_channel(problem.given_matrix, y, request.is_boolean)
        learns_noise = is_gaussian(channel) and "var" in channel._unknown
        if learns_noise and not channel._varies() and y.any():
            rows = readings.distinct_rows(problem.matrix, y)
        self._is_centred = learns_noise and readings.is_centred(problem.matrix, y)
        m, n = problem.matrix.shape
        if self._is_centred and m <= n + 1:
            facts = course.facts(problem)
            if facts.can_factorise and not facts.can_sample:
                # Message passing would fit the other rows, and take the last for proof of no noise.
                rows = (np.arange(m) if rows is None else rows)[:-1]
        # Message passing takes the offset for one more entry of x, if the prior can spare one.
        kinds = BernoulliGaussian, Gaussian, GaussianMixture, Laplace
        self._can_extend = isinstance(problem.prior, kinds) and not problem.prior._varies()
        # An offset that dwarfs the rest would use up the solvers' digits.
        is_dwarfed = type(channel) is AWGN and abs(y.mean()) > _DWARFED * y.std() > 0
        shift = y.mean().item() if is_dwarfed and self._may_offset else 0.0
        self._is_offset_sure = request.has_intercept or bool(shift)
        has_offset = self._is_offset_sure and self._can_extend
        self._begin(
            Reading(
                None if channel is problem.channel else channel,
                None if rows is None else rows.tobytes(),
                has_offset,
                shift,
            )
        )
        self._readings: dict[Run, Reading] = {}

    @property
    def _may_offset(self) -> bool:
        if self._request.has_channel:
            return self._request.has_intercept
        return not readings.can_make_a_constant(self._course.problem.given_matrix)

    def _begin(self, reading: Reading) -> None:
        self._reading = reading
        self._facts = self._course.facts(
            self._course.problem_for(reading._replace(has_offset=False))
        )
        self._done: list[Diagnosis] = []
        self._runs: dict[str, Run] = {}

    def route(self) -> Route:
        options = self._course.options
        is_direct = self._facts.must_sample and (options.tol == 0 or options.start is not None)
        stages = [stage.name for stage in policy.STAGES if stage.applies(self._facts, [])]
        if options.tol == 0 and stages[0] == "first look":  # it could not give up
            del stages[0]
        first = "gibbs" if is_direct else stages[0]
        self._step = self._step_for(first)
        return Route(self._step, self, self._present)

    def _step_for(self, stage: str) -> Step:
        self._is_last = policy.next_stage(self._facts, [Diagnosis(stage, False)]) is None
        if stage not in SAMPLERS:
            return Step(stage, self._reading)
        reading = self._reading._replace(has_offset=False)
        offset = 1.0 if self._is_offset_sure else 0.5 * self._may_offset
        is_dense, matrix = not self._request.has_prior, self._course.problem.given_matrix
        return Step(
            stage,
            reading,
            Allowances(
                is_dense,
                offset * (not self._is_centred),
                int(self._is_centred),
                self._request.is_hedged,
                is_dense and readings.can_make_a_constant(matrix),
            ),
        )

    def __call__(self, each: Relay) -> Handover | None:
        run, stage, options = each.run, self._step.stage, each.options
        if run.status is None and not self._has_stalled(run):
            return None
        if options.tol == 0 and run.status is not Status.DIVERGED:
            return None
        run.status = run.status or Status.MAX_ITER
        run.finish()
        self._runs[stage], self._readings[run] = run, self._step.reading
        self._done.append(self._diagnose(run))
        has_time = len(each.records) < options.max_iter
        action, stage = policy.decide(self._facts, self._done)
        if has_time and (reading := self._better_reading(run, action is Action.ANSWER)):
            self._begin(reading)
            return self._hand_over(str(policy.next_stage(self._facts, [])))
        if action is Action.SWITCH and has_time:
            return self._hand_over(stage)
        each.answer = self._runs[
            policy.best(self._facts, self._done) if action is Action.SWITCH else stage
        ]
        # An answer that was to get a second opinion, and had no time for one, has not converged.
        each.status = Status.MAX_ITER if action is Action.SWITCH else each.answer.status
        return None

    def _has_stalled(self, run: Run) -> bool:
        def is_nearly_there() -> bool:
            """Small steps are then due to a few entries that circle well inside the error."""
            sums = run.summary()
            is_sharp = sums.variance <= policy.SHARP * sums.norm
            return is_sharp and run.recent_change() ** 2 * sums.norm < _NEARLY**2 * sums.variance

        if run.n_own < 8:
            return False
        progress = Progress(run.n_own, run.typical_step(), is_nearly_there)
        return policy.has_stalled(self._facts, self._step.stage, progress, self._is_last)

    def _diagnose(self, run: Run) -> Diagnosis:
        stage, is_settled = self._step.stage, run.status in (Status.CONVERGED, Status.UNRELIABLE)
        if not isinstance(run, AuditedRun):
            return Diagnosis(stage, is_settled, run.status is Status.CONVERGED, cost=math.inf)
        if not run.signal.y.any():  # nothing is more certain
            return Diagnosis(stage, is_settled)
        sums, audit = run.summary(), run.audit()
        support = audit.answer.support_prob
        return Diagnosis(
            stage,
            is_settled,
            is_settled and audit.passed,
            sums.variance / (sums.norm or 1e-300),
            audit.evidence,
            audit.spare_rows,
            run.typical_step(),
            audit.twins,
            sums.non_zeros < 0.9 * run.signal.problem.matrix.shape[1],
            # EP's variances allow for related columns, so those show no inflation there.
            max(audit.inflation, audit.dependence()) if stage == "ep" else audit.inflation,
            int(np.sum(support > _SURE)),
            float(support[support <= _SURE].sum()) * run.signal.prior.learns,
            run.prediction_cost(),
        )

    def _better_reading(self, run: Run, is_last: bool) -> Reading | None:
        """If what the answer leaves unexplained does not look like the noise that it assumed."""
        reading, matrix = self._reading, self._course.problem.matrix
        if self._request.has_channel or run.status is Status.DIVERGED or not self._y.any():
            return None
        if isinstance(run, SampledRun):
            if run.status is Status.MAX_ITER:
                return None
            errors = run.errors()
            noise = squared_norm(errors) / len(errors)
        else:
            assert isinstance(run, AuditedRun)
            score, slope = run.audit().score, run.audit().slope
            is_open = self._can_extend and not reading.has_offset
            if is_open and readings.shows_offset(score, slope) and self._may_offset:
                return reading._replace(has_offset=True)
            errors, noise = score / np.sqrt(np.abs(slope) + 1e-300), 1 / np.abs(slope).mean()
            if type(reading.channel) is Clipped and reading.rows is None:
                # No channel both clips and has outliers, so rows that stand far out are left out.
                is_kept = np.abs(errors) < _FAR_OUT * max(errors.std(), 1)
                if not is_kept.all():
                    return reading._replace(rows=np.flatnonzero(is_kept).tobytes())
        is_open = type(run.signal.problem.channel) is AWGN and noise > _EXACT
        if not (
            is_open
            and readings.shows_outliers(errors)
            and readings.may_have_outliers(matrix, self._y)
        ):
            return None
        # Where a row sums few entries, a wrong x has heavy tails too, so let all stages try first.
        is_telling = is_last or spread(matrix) >= PATCHY
        return reading._replace(channel=Outliers()) if is_telling else None

    def _hand_over(self, stage: str) -> Handover:
        self._step, problem = self._step_for(stage), self._course.problem
        if stage not in SAMPLERS:
            return Handover(self._step)
        earlier = [each for each in self._done if each.stage not in SAMPLERS]
        if not earlier:
            return Handover(
                self._step, start_of(self._course.options.start, self._index, problem.scales)
            )
        # An answer that failed its audit still knows where to look.
        run = self._runs[min(reversed(earlier), key=lambda each: each.uncertainty).stage]
        assert isinstance(run, AuditedRun)
        guess = self._without_offset(run, run.audit().answer)
        return Handover(self._step, Start(guess.x, guess.var, offset=guess.offset))

    def _without_offset(self, run: Run, estimate: Estimate) -> Estimate:
        if not self._readings.get(run, self._step.reading).has_offset:
            return estimate
        x, var, support_prob = estimate[:3]
        offset = x[-1] * offset_entry(self._course.problem.matrix)
        return estimate._replace(
            x=x[:-1], var=var[:-1], support_prob=support_prob[:-1], offset=offset, resume=None
        )

    def _present(self, run: Run, estimate: Estimate) -> Estimate:
        """For the caller's matrix, and not the one that the run had."""
        reading = self._readings.get(run, self._step.reading)
        if (
            isinstance(run, AuditedRun)
            and run.status is Status.CONVERGED
            and not self._request.has_prior
        ):
            estimate = estimate._replace(support_prob=_visible_support(run, estimate))
        estimate = self._without_offset(run, estimate)
        estimate = estimate._replace(offset=estimate.offset + reading.shift)
        if reading.rows is None:
            return estimate
        z = self._course.problem.matrix._forward(estimate.x) + estimate.offset
        residual = self._y - estimate.channel._noiseless(z)
        return estimate._replace(residual_norm=norm(residual), resume=None)


def _visible_support(run: AuditedRun, estimate: Estimate) -> Array:
    """A learned mixture can have a part that is too narrow to tell from the spike, and whose weight
    is then arbitrary. It does not count as support."""
    prior: Any = estimate.prior
    if not isinstance(prior, GaussianMixture):
        return estimate.support_prob
    (r, r_var, *_), unit = run.cavities(), run.signal.x_unit
    squares = prior.variances + np.abs(prior.means) ** 2
    weights = prior.weights * (squares >= _VISIBLE * np.median(r_var) * unit**2)
    if not 1e-3 < weights.sum() < 1 - 1e-6:
        return estimate.support_prob
    visible = prior._with({"rate": prior.rate * weights.sum(), "weights": weights / weights.sum()})
    return np.minimum(estimate.support_prob, visible.support_prob(r * unit, r_var * unit**2))
