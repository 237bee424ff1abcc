"""One signal's run of the sampler: start some chains, let them settle, and average the best.

An iteration is one round, in which each chain makes some sweeps. Chains start from the last
solver's answer, from nothing, and from a dense x. One that ends up in a far less probable mode than
another is dropped. The rest are pooled, so where they disagree the variance is wide.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._matrix.centring import centre
from .._models.base import Prior
from .._options import Options, Start
from .._results import Status
from .._solvers.iteration import Method, Stepper
from .._solvers.problem import Problem, Signal
from .._solvers.run import Estimate, Run
from .._validation import Array
from .._vectors import squared_norm
from ..channels import AWGN, Outliers
from .chain import Chain, StandInChain, Sweeps, joined
from .design import EXTRAS, MEAN, OFFSET, Design
from .hidden import dense_share_bound
from .mixture import Mixture
from .slabs import ALWAYS, NEVER, RATE, VARIANCE, Allowances, Slabs

_ROUND = 8  # sweeps, while a chain settles
_MOST_ROUNDS = 40  # of settling
_BEHIND = 12.0  # nats of a chain's score, beyond which it is dropped
_EQUAL = 2.0  # and within which it is as good as the best
# A run spends about this many multiplications on sweeps that it keeps, within these counts.
_LEAST_SWEEPS, _MOST_SWEEPS = 64, 2048
_LABEL_SWEEPS = 256  # labels leave much more in doubt
_WORK_PER_ENTRY, _LEAST_WORK, _MOST_WORK = 1000, 5e7, 2.6e8
_PRECISE = 0.1  # the Monte Carlo error's square, over the posterior variance, that ends a run
_PATIENCE = 8  # times the usual number of sweeps, after which this will do:
_ROUGH = 1.0
_LEAST_NOISE = 1e-13  # of the energy of y; the factors have no digits for less
_FEW = 24  # members
_HIDDEN = 0.15  # the share of a dense part that a first look may leave out
# All columns are sampled at once while members^2 * columns is below this, and else in windows.
_WHOLE_WORK, _WINDOW = {False: 2e8, True: 4e6}, {False: 512, True: 128}  # by `is_sparse`

Moments = tuple[Array, Array, Array]  # the means, variances and support probabilities


class Sampling(NamedTuple):
    seed: int
    least_sweeps: int = 0
    allowed: Allowances = Allowances()
    is_brief: bool = False  # there is no dense part, and it gives up at more than a few effects
    is_wary: bool = False  # and also if a dense part could hide behind them


class Average(NamedTuple):
    mixture: Mixture
    sweeps: Sweeps
    weights: Array
    x: Array
    var: Array
    error: float  # the square of the Monte Carlo error of x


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
        self._centring = centre(problem.matrix, True, True)
        super().__init__(Signal(problem, index, self._centring, None), options)
        self._index, self._design, self._sampling = index, design, sampling
        self._is_exact = is_gaussian(problem.channel)
        given = getattr(problem.channel, "var", None) if self._is_exact else None
        noise = None if given is None else given / self.signal.z_unit**2
        self._y = self.signal.y * design.weights
        self._least_noise = _LEAST_NOISE * design.m
        self._noise = noise if noise is None else max(float(np.mean(noise)), self._least_noise)
        self._has_axes = sampling.allowed.dense and not sampling.is_brief
        self._has_axes &= design.is_decomposable and bool(problem.energy)
        self._is_hedged = sampling.allowed.hedged and self._has_axes
        allowed = sampling.allowed._replace(hedged=self._is_hedged)
        self._slabs = slabs = Slabs(self.signal, design, allowed, noise)
        self._kernels = _native.sampler_complex if problem.is_complex else _native.sampler_real
        self._columns = self._kernels.Columns(design.columns, design.energy, slabs.has_outliers)
        if self._has_axes:
            self._columns.set_dense_part(*design.spectrum, design.n + MEAN + 1)
        model = self._kernels.Model(
            self._columns, slabs.classes, slabs.odds, slabs.means, slabs.variances, slabs.learned,
            slabs.positive, slabs.least_ratios,
        )  # fmt: skip
        model.rate_decay, model.most_members = slabs.rate_decay, slabs.most_members(self._has_axes)
        model.discount_rows(self._redundant_rows())
        self._sampler = self._kernels.Sampler(model)
        self._seeds = np.random.SeedSequence(sampling.seed)
        self._chains = self._first_chains(start)
        self._set_windows(False)
        self._average: Average | None = None
        self._is_settled, self._next_round, self._enough = False, 2 * _ROUND, 0
        self._settling_work, self._made = 0.0, 0

    def _redundant_rows(self) -> int:
        """Regressing a few covariates out of A and y leaves directions in which both are zero."""
        known, m = self._sampling.allowed.redundant_rows, self._design.m
        if not (self._has_axes and 0 < (lacking := m - len(self._design.spectrum.gains)) <= m / 4):
            return known
        outside = squared_norm(self._y) - squared_norm(self._y.conj() @ self._design.spectrum.axes)
        is_wide = self._design.n >= m
        return max(lacking, known) if is_wide and outside < 1e-10 * m else known

    # Starting.

    def _first_chains(self, start: Start | None) -> list[Chain]:
        chains = [self._new_chain()]
        if self._has_axes:
            chains.append(self._new_chain(is_dense=True))
        if self._is_hedged:
            chains.append(self._new_chain(is_dense=True))
            chains[-1].state.is_dense_alone = True
        if start is not None and (chain := self._chain_from(start)):
            chains.append(chain)
        return chains

    def _new_chain(self, is_dense: bool = False, x: Array | None = None) -> Chain:
        design, slabs = self._design, self._slabs
        generator = np.random.PCG64(self._seeds.spawn(1)[0])
        state = self._kernels.State(slabs.size, slabs.table, self._y, generator)
        state.power, state.may_be_dense, state.is_settling = 1.0, self._has_axes, True
        # Even a noise that is given starts large, or the first sweep would fit y with anything.
        state.least_noise, state.noise = self._noise or self._least_noise, 1.0
        state.most_noise = max(1e4, state.least_noise)
        z = np.zeros(design.m, design.dtype)
        if x is not None:
            members = np.flatnonzero(x)
            state.x[members], state.part[members] = x[members], 0
            z = design.columns[:, members] @ x[members]
            self._fit_tables(state, members)
            state.noise = squared_norm(self._y - z) / design.m
        elif is_dense:
            state.noise = 0.1
            state.ratio = 10 * design.m / design.spectrum.gains.sum()
        state.noise = min(max(state.noise, state.least_noise), state.most_noise)
        if self._is_exact:
            return Chain(state, design, self._has_axes)
        signal = Signal(self.signal.problem, self._index, self._centring, None)
        chain, dense_var = StandInChain(state, design, self._has_axes, signal, slabs), state.ratio
        power = squared_norm(z) / design.m
        chain.begin(z, 0.05 * power or 1.0)
        state.ratio = 0.1 * dense_var / state.noise
        return chain

    def _fit_tables(self, state: Any, members: Array) -> None:
        """Start the learned rate and variance where these members are likely."""
        slabs, n = self._slabs, self._design.n
        entries = state.x[members[members < n]]
        learned, table = slabs.learned[:-2], state.table[:-2]
        table[learned[:, RATE], RATE] = (len(entries) + 0.5) / (n + 1)
        if len(entries):
            parts = 8.0 ** -np.arange(table.shape[2])
            table[learned[:, VARIANCE], VARIANCE] = squared_norm(entries) / len(entries) * parts

    def _chain_from(self, start: Start) -> Chain | None:
        """With the entries that stand out in an earlier answer, unless they are too many."""
        design, slabs = self._design, self._slabs
        x = design.reordered(start.x / self.signal.x_unit).astype(design.dtype)
        var = 0.0 if start.var is None else design.reordered(start.var / self.signal.x_unit**2)
        with np.errstate(over="ignore"):
            is_clear = (np.abs(x) ** 2 > 4 * var) & (slabs.odds[0, : design.n] > NEVER)
        if slabs.positive[0]:
            is_clear &= x > 0
        too_many = self._has_axes and is_clear.sum() > 0.9 * design.m
        if too_many or not 0 < np.abs(x * is_clear).max() < 1e6:
            return None
        whole = np.append(x * is_clear, np.zeros(EXTRAS))
        if slabs.odds[0, design.n + OFFSET] > NEVER:
            whole[design.n + OFFSET] = start.offset / self.signal.z_unit * design.sizes[OFFSET]
        return self._new_chain(x=whole)

    def _set_windows(self, is_narrow: bool) -> None:
        size, is_sparse = self._slabs.size, self._design.is_sparse
        capacity = max(int((_WHOLE_WORK[is_sparse] / size) ** 0.5), _FEW if is_sparse else 4 * _FEW)
        needed = max(max(chain.size for chain in self._chains), (self._slabs.odds >= ALWAYS).sum())
        if self._sampling.is_brief:
            self._sampler.set_windows(
                size, max(_FEW, needed) * (1 if self._sampling.is_wary else 3)
            )
        elif size > _WINDOW[is_sparse] and (is_narrow or needed > capacity):
            self._sampler.set_windows(_WINDOW[is_sparse], _WINDOW[is_sparse])
        else:
            self._sampler.set_windows(size, capacity if size > _WINDOW[is_sparse] else size)

    # Running.

    def iterate(self) -> None:
        self._average = None
        if self._is_settled:
            change = self._sample()
        else:
            change = math.inf
            self._settle()
        self.record(-max(map(_score, self._chains)), 1.0, change, True)

    def _round(self, chain: Chain, count: int) -> Sweeps:
        sweeps = chain.run(self._sampler, count)
        if self._sampler.is_full and self._sampling.is_brief:
            self.status = Status.MAX_ITER
        elif self._sampler.is_full:
            self._set_windows(True)
        return sweeps

    def _settle(self) -> None:
        """A chain has settled once a round brings its score no new high."""
        for chain in self._chains:
            state = chain.state
            if not state.is_settling:
                continue
            chain.kept, chain.rounds = [self._round(chain, _ROUND)], chain.rounds + 1
            has_risen, chain.best_score = _score(chain) > chain.best_score + 1, _score(chain)
            if has_risen and chain.rounds < _MOST_ROUNDS:
                continue
            if self._noise and state.most_noise > self._noise:
                state.noise = state.most_noise = self._noise
                chain.best_score = -math.inf
            else:
                state.is_settling = False
        if any(chain.state.is_settling for chain in self._chains):
            return
        self._is_settled, self._settling_work = True, self._columns.work
        self._drop_the_unlikely(2 * _BEHIND)
        if self._sampling.is_wary and self._sampling.allowed.dense:
            state = self._chains[0].state
            bound = dense_share_bound(self._design, state.y, np.flatnonzero(state.part >= 0))
            self.status = Status.MAX_ITER if bound > _HIDDEN else self.status

    def _drop_the_unlikely(self, behind: float) -> None:
        # A score also wanders, by about the root of the number of members.
        best = max(_score(c) for c in self._chains if not c.state.is_dense_alone)
        self._chains = [
            c
            for c in self._chains
            if not _score(c) < best - behind - c.size**0.5 - self._benefit(c)
        ]

    def _benefit(self, chain: Chain) -> float:
        """Of the doubt, in nats. Real data follow neither model, and the evidence for one over the
        other then varies from sample to sample by about the root of the number of rows."""
        return self._design.m**0.5 * chain.state.is_dense_alone

    def _sample(self) -> float:
        """Returns the Monte Carlo error of x over its norm, when that has been worked out."""
        least = _LABEL_SWEEPS if self._is_hedged else _LEAST_SWEEPS
        least = max(least, self._sampling.least_sweeps)
        for chain in self._chains:
            sweeps = self._round(chain, self._next_round)
            chain.kept = [*chain.kept, sweeps] if chain.is_sampling else [sweeps]
            chain.is_sampling, self._made = True, self._made + len(sweeps.score)
            if _count(chain.kept) > 2 * max(_MOST_SWEEPS, least):
                del chain.kept[0]
        self._drop_the_unlikely(_BEHIND)
        kept = sum(_count(chain.kept) for chain in self._chains)
        work = min(max(_WORK_PER_ENTRY * self._design.columns.size, _LEAST_WORK), _MOST_WORK)
        affordable = work * self._made / (self._columns.work - self._settling_work)
        wanted = max(min(affordable - self._made + kept, _MOST_SWEEPS), least)
        ahead = wanted - kept if kept < wanted else kept / 2
        self._next_round = (
            int(min(max(ahead / len(self._chains), _ROUND), 4 * kept, _MOST_SWEEPS)) + 1
        )
        if kept < max(0.9 * wanted, least):
            return math.inf
        self._enough = self._enough or min(_PATIENCE * kept, max(2 * _MOST_SWEEPS, kept))
        average, tol = self._averaged(), self.options.tol
        variance, norm = average.var.sum(), squared_norm(average.x)
        if tol != 0 and average.error <= max(_PRECISE * variance, (tol or 0) ** 2 * norm):
            self.status = Status.CONVERGED
        elif tol != 0 and kept >= self._enough:
            is_usable = average.error <= _ROUGH * variance
            self.status = Status.CONVERGED if is_usable else Status.UNRELIABLE
        return math.sqrt(average.error / (norm + variance + 1e-300))

    # The answer.

    def _averaged(self) -> Average:
        if self._average is not None:
            return self._average
        chains = [joined(chain.kept) for chain in self._chains]
        is_hedge = np.array([chain.state.is_dense_alone for chain in self._chains])
        shares = self._shares(chains, is_hedge)
        counts = [len(each.score) for each in chains]
        each_sweep = shares / shares.sum() / counts
        sweeps = joined(
            [
                c._replace(sums=c.sums * w)
                for c, w in zip(chains, ~is_hedge * shares / counts, strict=True)
            ]
        )
        weights = each_sweep.repeat(counts)
        mixture = Mixture(sweeps, weights, self._design, bool(self._slabs.positive[0]))
        x, n = mixture.mean(), self._design.n
        # A column that never came in has only its chance of doing so to give it a variance.
        var = mixture.variance(x) + (mixture.frequencies()[:n] == 0) * sweeps.sums[2, :n]
        halves = np.concatenate([np.sign(np.arange(k) - (k - 1) / 2) for k in counts])
        error = squared_norm(mixture.mean(weights * halves))
        self._average = Average(mixture, sweeps, weights, x, var, error)
        return self._average

    def _shares(self, chains: list[Sweeps], is_hedge: Array) -> Array:
        """The chains' weights, which sum to one without the hedge's."""
        scores = np.nan_to_num([each.score.mean() for each in chains], nan=NEVER, neginf=NEVER)
        best = scores[~is_hedge].max()
        # A score is only an estimate, so a chain that is a little behind counts in full.
        doubt = _EQUAL + max(np.nan_to_num(each.score.std()) for each in chains)
        doubt += np.array([self._benefit(chain) for chain in self._chains])
        shares = np.exp(np.minimum(scores - best + doubt, 0) / 2)
        shares[~is_hedge] /= shares[~is_hedge].sum()
        if is_hedge.any():  # it counts only as far as it does better than guessing
            chance = self.signal.chance()
            shares[is_hedge] *= np.clip(
                (scores[is_hedge] - chance) / max(best - chance, -chance / 3), 0, 1
            )
        return shares

    def _inclusion(self) -> Array:
        """Of each column of the design."""
        mixture, sweeps = self._averaged()[:2]
        frequencies, (places, chances, _) = mixture.frequencies(), sweeps.sums
        if self._slabs.positive[0]:  # the chances do not know that a move may be undone
            return np.minimum(frequencies, 1)
        return np.minimum(np.where(frequencies > 0, places, np.maximum(places, chances)), 1)

    def _posterior(self) -> tuple[Array, Array, Array]:
        average, design = self._averaged(), self._design
        x, var = average.x, average.var
        support = np.maximum(self._inclusion()[: design.n], average.mixture.dense_support(x, var))
        return design.restored(x), design.restored(var), design.restored(support)

    @property
    def offset(self) -> Any:
        """In the solvers' units; zero unless it is likelier than not."""
        mixture = self._averaged().mixture
        share = mixture.frequencies()[self._design.n + OFFSET]
        return mixture.extra(OFFSET) if share > 0.5 else 0.0

    def errors(self) -> Array:
        """What the answer leaves of y, each row over what a dense part lets it leave."""
        average = self._averaged()
        if not average.mixture.has_dense:
            return self.residual()
        spectrum, ratios = self._design.spectrum, average.sweeps.ratio[:, None]
        explained = average.weights @ (1 - 1 / (1 + ratios * spectrum.gains))
        return self.residual() / np.maximum(1 - np.abs(spectrum.axes) ** 2 @ explained, 1e-6) ** 0.5

    def residual(self) -> Array:
        x = self._design.reordered(self._posterior()[0])
        z = self._design.columns @ np.append(x, np.zeros(EXTRAS))
        return self.signal.y - z / self._design.weights - self.offset

    def estimate(self) -> Estimate:
        signal, design, slabs = self.signal, self._design, self._slabs
        (mixture, sweeps, weights), (x, var, support) = self._averaged()[:3], self._posterior()
        table = np.tensordot(weights, sweeps.tables, 1)
        # A variance has a long tail while it has no members, so take its typical value.
        table[:, VARIANCE] = np.exp(np.tensordot(weights, np.log(sweeps.tables[:, :, VARIANCE]), 1))
        is_dense = weights @ (sweeps.ratio > 0) > 0.5
        dense_var = float(weights @ (sweeps.noise * sweeps.ratio)) * is_dense
        has_mean = mixture.frequencies()[design.n + MEAN] > 0.5
        prior = slabs.learned_prior(table, dense_var, mixture.extra(MEAN) * has_mean)
        if self._is_exact:
            channel = slabs.learned_noise(table, float(weights @ sweeps.noise))
        else:
            values = (weights @ sweeps.channel_values)[:-1]
            channel = signal.problem.channel._learned(values, signal.z_unit, signal.planes == 2)
        x, var = x * signal.x_unit, var * signal.x_unit**2
        if (is_dead := design.restored(design.energy[: design.n] == 0)).any():
            x, var, support = self._with_prior_at(is_dead, prior, (x, var, support))
        mixture.keep_candidates(design, self._inclusion())
        return Estimate(
            x,
            var,
            support,
            self.status or Status.RUNNING,
            signal.residual_norm(signal.y - self.residual()),
            prior,
            channel,
            self.history(),
            "gibbs",
            offset=self.offset * signal.z_unit,
            posterior=mixture.times(signal.x_unit),
        )

    def _with_prior_at(self, is_dead: Array, prior: Prior, found: Moments) -> Moments:
        """A zero column is not sampled."""
        x, var, support = found
        if self._sampling.allowed.dense:  # it has no unit, so it is taken to be like the others
            live = max(np.count_nonzero(~is_dead), 1)
            x, var, support = (np.where(is_dead, 0, each) for each in found)
            square = (squared_norm(x) + var.sum()) / live or self.signal.x_unit**2
            return x, var + is_dead * square, support + is_dead * min(support.sum() / live, 0.5)
        vague = np.full(len(x), _native.messages.VAGUE_VARIANCE * self.signal.x_unit**2)
        mean, spread, prob, _ = prior._evaluate(None, np.zeros_like(x), vague)
        return (
            np.where(is_dead, mean, x),
            np.where(is_dead, spread, var),
            np.where(is_dead, prob, support),
        )


def _score(chain: Chain) -> float:
    return float(np.concatenate([each.score for each in chain.kept]).mean())


def _count(kept: Sequence[Sweeps]) -> int:
    return sum(len(each.score) for each in kept)


def is_gaussian(channel: Any) -> bool:
    """Whether the sampler knows this channel exactly, and needs no stand-ins."""
    return isinstance(channel, AWGN | Outliers) and not channel._is_own()


def design_of(problem: Problem) -> Design:
    matrix, var = problem.matrix, getattr(problem.channel, "var", None)
    unit = centre(matrix, True, True).unit
    if is_gaussian(problem.channel) and np.ndim(var) and np.any(var):
        weights = (np.mean(var) / np.maximum(var, 1e-12 * np.mean(var))) ** 0.5
        return Design(matrix, unit, problem.is_complex, weights)
    key = "design", problem.is_complex
    return matrix._derived(key, lambda: Design(matrix, unit, problem.is_complex, None))


def sampling_method(problem: Problem, options: Options, sampling: Sampling) -> Method:
    design = design_of(problem)

    def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[SampledRun]:
        return [
            SampledRun(problem, index, start, options, design, sampling)
            for index, start in zip(indices, starts, strict=True)
        ]

    def iterate(runs: list[SampledRun]) -> None:
        for run in runs:
            run.iterate()

    return lambda: nullcontext(Stepper(begin, iterate))
