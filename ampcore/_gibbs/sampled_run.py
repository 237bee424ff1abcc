"""One signal's run of the sampler: let some chains settle, then average them for long enough.

An iteration is one round, in which each chain makes some sweeps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from .. import _native
from .._matrix.centring import centre
from .._models.base import Channel, Prior
from .._options import Options, Start
from .._results import Status
from .._solvers.iteration import Method, Stepper
from .._solvers.problem import Problem, Signal
from .._solvers.run import Estimate, Run
from .._threads import Jobs, team_size
from .._validation import Array
from .._vectors import squared_norm
from .chain import Chain
from .design import MEAN, OFFSET, Design
from .hidden import dense_share_bound
from .pooling import Pool, likely
from .slabs import VARIANCE, Allowances, Slabs, is_gaussian
from .workspace import Workspace

_ROUND, _MOST_ROUNDS = 8, 40  # sweeps in a round, and rounds, while a chain settles
_BEHIND = 12.0  # nats of a chain's score, beyond which it is dropped
# A run spends about this many multiplications on the sweeps that it keeps, within these counts.
_WORK_PER_ENTRY, _LEAST_WORK, _MOST_WORK = 1000, 5e7, 2.6e8
_LEAST_SWEEPS, _LEAST_HEDGED, _MOST_SWEEPS = 64, 256, 2048
_PRECISE = 0.1  # the Monte Carlo error's square, over the posterior variance, that ends a run
_PATIENCE, _ROUGH = 8, 1.0  # after this many times as many sweeps, that much will do
_HIDDEN = 0.15  # the share of the residual that a dense part may hide in, if it is left out
_THREADED_ENTRIES = 1 << 13  # with fewer, a run holds the GIL for too much of its time

Moments = tuple[Array, Array, Array]  # the means, variances and support probabilities


class Sampling(NamedTuple):
    seed: int
    least_sweeps: int = 0
    allowed: Allowances = Allowances()
    # A brief run has no dense part, and gives up at this many effects.
    limit: int | None = None
    is_wary: bool = False  # and also if a dense part could hide behind those that it finds


class SampledRun(Run):
    def __init__(
        self,
        problem: Problem,
        index: int,
        start: Start | None,
        options: Options,
        design: Design,
        sampling: Sampling,
    ) -> None:
        super().__init__(Signal(problem, index, centre(problem.matrix, True, True), None), options)
        self._index, self._start, self._design, self._sampling = index, start, design, sampling
        self._slabs = Slabs(self.signal, design, sampling.allowed, sampling.limit is None)
        self._workspace: Workspace | None = None
        self._chains: list[Chain] = []
        self._pool: Pool | None = None
        self._settled_at: float | None = None  # the work done by then
        self._made, self._next_round, self._enough = 0, 2 * _ROUND, 0  # sweeps

    def iterate(self) -> None:
        if self._workspace is None:
            seed, limit = self._sampling.seed, self._sampling.limit
            self._workspace = Workspace(
                self.signal, self._index, self._design, self._slabs, seed, limit
            )
            self._chains = self._workspace.first_chains(self._start)
        self._pool, change = None, math.inf
        if self._settled_at is None:
            self._settle(self._workspace)
        else:
            change = self._sample(self._workspace, self._settled_at)
        if self._workspace.has_overflowed:
            self.status = Status.MAX_ITER
        self.record(-max(chain.score for chain in self._chains), 1.0, change, True)
        if self.status is not None:
            self._workspace = None

    def _settle(self, workspace: Workspace) -> None:
        """A chain has settled once a round no longer raises its score."""
        for chain in self._chains:
            state, before = chain.state, chain.score
            if not state.is_settling:
                continue
            chain.kept = [workspace.run(chain, _ROUND)]
            if chain.score > before + 1 and self.n_own < _MOST_ROUNDS:
                continue
            if self._slabs.noise is not None and state.most_noise > state.least_noise:
                state.noise = state.most_noise = state.least_noise  # from now on, as it was given
            else:
                state.is_settling = False
        if any(chain.state.is_settling for chain in self._chains):
            return
        self._settled_at, self._chains = workspace.work, likely(self._chains, 2 * _BEHIND)
        if self._sampling.is_wary and self._sampling.allowed.dense:
            state = self._chains[0].state
            if dense_share_bound(self._design, state.y, np.flatnonzero(state.part >= 0)) > _HIDDEN:
                self.status = Status.MAX_ITER

    def _sample(self, workspace: Workspace, settled_at: float) -> float:
        """Returns the Monte Carlo error of x over its norm, once that has been worked out."""
        least = _LEAST_HEDGED if self._slabs.is_hedged else _LEAST_SWEEPS
        least, is_first = max(least, self._sampling.least_sweeps), not self._made
        for chain in self._chains:
            sweeps = workspace.run(chain, self._next_round)
            chain.kept = [sweeps] if is_first else [*chain.kept, sweeps]
            self._made += len(sweeps.score)
            if chain.length > 2 * max(_MOST_SWEEPS, least):
                del chain.kept[0]
        self._chains = likely(self._chains, _BEHIND)
        kept = sum(chain.length for chain in self._chains)
        work = min(max(_WORK_PER_ENTRY * self._design.columns.size, _LEAST_WORK), _MOST_WORK)
        affordable = self._made * (work / (workspace.work - settled_at) - 1)
        wanted = max(min(kept + affordable, _MOST_SWEEPS), least)
        ahead = (wanted - kept if kept < wanted else kept / 2) / len(self._chains)
        self._next_round = int(min(max(ahead, _ROUND), 4 * kept, _MOST_SWEEPS)) + 1
        if kept < max(0.9 * wanted, least):
            return math.inf
        self._enough = self._enough or min(_PATIENCE * kept, max(2 * _MOST_SWEEPS, kept))
        pool, tol = self._pooled(), self.options.tol
        variance, norm = pool.var.sum(), squared_norm(pool.x)
        if tol != 0 and pool.error <= max(_PRECISE * variance, (tol or 0) ** 2 * norm):
            self.status = Status.CONVERGED
        elif tol != 0 and kept >= self._enough:
            self.status = Status.CONVERGED if pool.error <= _ROUGH * variance else Status.UNRELIABLE
        return math.sqrt(pool.error / (norm + variance + 1e-300))

    def _pooled(self) -> Pool:
        if self._pool is None:
            self._pool = Pool(self._chains, self._design, self._slabs, self.signal.chance())
        return self._pool

    def errors(self) -> Array:
        """What the answer leaves of y, each row over how much it can leave."""
        return (self.signal.y - self._pooled().fitted()) / self._pooled().leeway() ** 0.5

    def _posterior(self) -> Moments:
        pool, restored = self._pooled(), self._design.restored
        return restored(pool.x), restored(pool.var), restored(pool.support_prob)

    def estimate(self) -> Estimate:
        signal, pool, (x, var, support) = self.signal, self._pooled(), self._posterior()
        prior, channel = self._learned_models(pool)
        found = x * signal.x_unit, var * signal.x_unit**2, support
        pool.mixture.keep_candidates(self._design, pool.support_prob)
        return Estimate(
            *self._with_zero_columns(found, prior),
            self.status or Status.RUNNING,
            signal.residual_norm(pool.fitted()),
            prior,
            channel,
            self.history(),
            "gibbs",
            offset=pool.extra(OFFSET) * signal.z_unit,
            posterior=pool.mixture.times(signal.x_unit),
        )

    def _learned_models(self, pool: Pool) -> tuple[Prior, Channel]:
        signal, sweeps, weights = self.signal, pool.sweeps, pool.weights
        table = np.tensordot(weights, sweeps.tables, 1)
        # A variance has a long tail while it has no members, so take its typical value.
        table[:, VARIANCE] = np.exp(np.tensordot(weights, np.log(sweeps.tables[:, :, VARIANCE]), 1))
        is_dense = weights @ (sweeps.ratio > 0) > 0.5
        dense_var = float(weights @ (sweeps.noise * sweeps.ratio)) if is_dense else 0.0
        prior = self._slabs.learned_prior(table, dense_var, pool.extra(MEAN))
        if is_gaussian(signal.problem.channel):
            return prior, self._slabs.learned_noise(table, float(weights @ sweeps.noise))
        values = weights @ sweeps.channel_values
        return prior, signal.problem.channel._learned(values, signal.z_unit, signal.planes == 2)

    def _with_zero_columns(self, found: Moments, prior: Prior) -> Moments:
        """They are not sampled, and keep their prior."""
        is_zero = self._design.restored(self._design.energy[: self._design.n] == 0)
        if not is_zero.any():
            return found
        x, var, support = (np.where(is_zero, 0, each) for each in found)
        if self._sampling.allowed.dense:  # it has no unit, so it is taken to be like the others
            live = max(np.count_nonzero(~is_zero), 1)
            square = (squared_norm(x) + var.sum()) / live or self.signal.x_unit**2
            return x, var + is_zero * square, support + is_zero * min(support.sum() / live, 0.5)
        vague = np.full(len(x), _native.messages.VAGUE_VARIANCE * self.signal.x_unit**2)
        mean, spread, prob, _ = prior._evaluate(None, np.zeros_like(x), vague)
        return x + is_zero * mean, var + is_zero * spread, support + is_zero * prob


def _design_of(problem: Problem) -> Design:
    matrix, unit = problem.matrix, centre(problem.matrix, True, True).unit
    var = np.asarray(getattr(problem.channel, "var", 0.0))
    if is_gaussian(problem.channel) and var.ndim and var.any():
        weights = (var.mean() / np.maximum(var, 1e-12 * var.mean())) ** 0.5
        return Design(matrix, unit, problem.is_complex, weights)
    key = "design", problem.is_complex
    return matrix._derived(key, lambda: Design(matrix, unit, problem.is_complex, None))


def sampling_method(
    problem: Problem, options: Options, sampling: Sampling, workers: int | None
) -> Method:
    design = _design_of(problem)

    def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[SampledRun]:
        return [
            SampledRun(problem, index, start, options, design, sampling)
            for index, start in zip(indices, starts, strict=True)
        ]

    def iterate(runs: list[SampledRun]) -> None:
        if len(runs) == 1 or options.callback is not None:
            for run in runs:
                run.iterate()
            return
        # Signals gain nothing from keeping in step, and each would hold a workspace.
        jobs: Jobs[None] = Jobs(len(runs))

        def run_to_the_end(job: int) -> None:
            while runs[job].status is None:
                jobs.check()
                runs[job].iterate()

        shares = len(runs) if design.columns.size >= _THREADED_ENTRIES else 1
        jobs.run(lambda: run_to_the_end, team_size(workers, shares))

    return lambda: nullcontext(Stepper(begin, iterate))
