"""What the signals of one call share: its request, the facts of its matrix, and the solvers."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from .._gibbs.design import design_bytes, stays_sparse
from .._gibbs.sampled_run import Sampling, sampling_method
from .._gibbs.slabs import Allowances, can_sample
from .._matrix.base import Plan, PreparedMatrix, in_step
from .._matrix.centring import centre, untangle
from .._matrix.derived import with_constant_column, with_rows
from .._matrix.likeness import share_with_twins, spread
from .._memory import fits
from .._models.base import recoverable_rate
from .._options import Options
from .._solvers.damping import DEFAULT_DAMPING
from .._solvers.decomposed import ep_method, vamp_method
from .._solvers.iteration import Method
from .._solvers.parallel_gamp import parallel_updates
from .._solvers.problem import Problem
from ..priors import Gaussian
from . import policy
from .policy import SAMPLERS, Facts
from .readings import Reading

PATCHY = 0.4  # of the rows; a Gaussian column fills 2 / pi of them


class Request(NamedTuple):
    """What the caller left open."""

    seed: int
    has_prior: bool
    has_channel: bool
    is_boolean: bool = False  # y was
    has_intercept: bool = False  # y has an offset for sure
    least_sweeps: int | None = None  # the answer must be the sampler's
    is_standardised: bool = False  # the columns are features, in the units that they should keep
    is_hedged: bool = False  # see `Allowances`


class Step(NamedTuple):
    """A stage, for one reading. Signals that come to the same step share its set-up."""

    stage: str
    reading: Reading
    allowed: Allowances | None = None


class Course:
    """The steps of one call."""

    def __init__(self, problem: Problem, options: Options, request: Request) -> None:
        self.problem, self.options, self.request = problem, options, request
        self._problems: dict[Reading, Problem] = {}
        matrix, count = problem.matrix, len(problem.measurements)
        self.plan = matrix._plan(count, options.workers)
        if policy.next_stage(self.facts(problem), []) != "gamp":
            self.plan = in_step(matrix.shape)

    def facts(self, problem: Problem) -> Facts:
        matrix, (m, n) = problem.matrix, problem.matrix.shape
        short = min(m, n)
        size, must_sample = matrix._work() * short, self.request.least_sweeps is not None
        has_room = must_sample or fits(design_bytes(matrix, problem.is_complex))
        # Without a spike there are no supports to choose among, and `ep` is exact.
        may_sample = (
            has_room
            and can_sample(problem.prior)
            and (must_sample or not isinstance(problem.prior, Gaussian))
        )
        return Facts(
            size,
            matrix._work() * matrix._density(),
            short,
            n * recoverable_rate(m / n),
            is_sparse=matrix._density() < 1 and stays_sparse(matrix),
            has_twins=may_sample and share_with_twins(matrix) > policy.TWINNED,
            is_patchy=may_sample and size <= policy.SMALL and spread(matrix) < PATCHY,
            has_labels=problem.sees_only_signs,
            learns=bool(problem.prior._unknown or problem.channel._unknown),
            can_decompose=fits(matrix._vamp_bytes()),
            can_factorise=fits(matrix._ep_bytes()),
            can_sample=may_sample,
            must_sample=must_sample,
        )

    def problem_for(self, reading: Reading) -> Problem:
        if reading not in self._problems:
            rows = None if reading.rows is None else np.frombuffer(reading.rows, np.intp)
            matrix = self.problem.matrix if rows is None else with_rows(self.problem.matrix, rows)
            if reading.has_offset:
                matrix = with_constant_column(matrix, offset_entry(self.problem.matrix))
            self._problems.setdefault(
                reading,
                self.problem.read_as(
                    reading.channel or self.problem.channel, matrix, rows, reading.shift
                ),
            )
        return self._problems[reading]

    def method(self, step: Step) -> Method:
        problem, options = self.problem_for(step.reading), self.options
        if step.allowed is not None:
            seed, least = self.request.seed, self.request.least_sweeps or 0
            sampling = Sampling(
                seed, least, step.allowed, SAMPLERS[step.stage], step.stage == "first look"
            )
            return sampling_method(
                problem, options, sampling, 1 if self.plan.teams > 1 else options.workers
            )
        if step.stage == "gamp":
            centring = untangle(centre(problem.matrix, True, True))
            plan = self.plan if problem.matrix is self.problem.matrix else Plan()
            return partial(parallel_updates, problem, options, DEFAULT_DAMPING, centring, plan)
        return (ep_method if step.stage == "ep" else vamp_method)(problem, options, DEFAULT_DAMPING)


def offset_entry(matrix: PreparedMatrix) -> float:
    """Of the column that carries an offset. That is several entries' worth, so it is large."""
    return 3 * centre(matrix, True, True).unit / matrix.shape[0] ** 0.5
