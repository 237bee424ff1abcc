"""The compiled sampler for one signal, and the places where its chains start."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._matrix.centring import centre
from .._options import Start
from .._solvers.problem import Signal
from .._validation import Array
from .._vectors import squared_norm
from .chain import Chain, StandInChain, Sweeps
from .design import EXTRAS, MEAN, OFFSET, Design
from .slabs import ALWAYS, NEVER, RATE, VARIANCE, Slabs, is_gaussian

if TYPE_CHECKING:
    from .._native.sampler import State

_LEAST_NOISE = 1e-13  # of the energy of y; the factors have no digits for less
# All columns are sampled at once while members^2 * columns is below this, and else in windows.
_WHOLE_WORK, _WINDOW = {False: 2e8, True: 4e6}, {False: 512, True: 128}  # by `is_sparse`


class Workspace:
    """It holds much memory, so it lives only while its chains run."""

    def __init__(
        self, signal: Signal, index: int, design: Design, slabs: Slabs, seed: int, limit: int | None
    ) -> None:
        """With a `limit` on the members, a chain that reaches it makes `has_overflowed` true."""
        self._signal, self._index, self._design, self._slabs = signal, index, design, slabs
        self._y, self._seeds = signal.y * design.weights, np.random.SeedSequence(seed)
        self._limit, self.has_overflowed = limit, False
        least = _LEAST_NOISE * design.m
        self._least_noise = max(0.0 if slabs.noise is None else np.mean(slabs.noise), least)
        self._kernels = _native.sampler_complex if signal.planes == 2 else _native.sampler_real
        self._columns = self._kernels.Columns(design.columns, design.energy, slabs.has_outliers)
        if slabs.has_dense_part:
            self._columns.set_dense_part(*design.spectrum, design.n + MEAN + 1)
        model = self._kernels.Model(
            self._columns, slabs.classes, slabs.odds, slabs.means, slabs.variances, slabs.learned,
            slabs.positive, slabs.least_ratios,
        )  # fmt: skip
        model.rate_decay, model.most_members = slabs.rate_decay, slabs.most_members
        model.discount_rows(self._redundant_rows())
        self._sampler = self._kernels.Sampler(model)

    @property
    def work(self) -> float:
        """About how many multiplications it has made. Unlike time, that is the same in each run."""
        return self._columns.work

    def _redundant_rows(self) -> int:
        """Regressing a few covariates out of A and y leaves directions in which both are zero."""
        design, known = self._design, self._slabs.allowed.redundant_rows
        if not self._slabs.has_dense_part or design.n < design.m:
            return known
        lacking = design.m - len(design.spectrum.gains)
        outside = squared_norm(self._y) - squared_norm(self._y.conj() @ design.spectrum.axes)
        is_redundant = lacking <= design.m / 4 and outside < 1e-10 * design.m
        return max(lacking * is_redundant, known)

    def first_chains(self, start: Start | None) -> list[Chain]:
        """From nothing, from a dense x, and from an earlier answer."""
        chains = [self._new_chain()]
        if self._slabs.has_dense_part:
            chains.append(self._new_chain(is_dense=True))
        if self._slabs.is_hedged:
            chains.append(self._new_chain(is_dense=True))
            chains[-1].state.is_dense_alone = True
        if start is not None and (x := self._clear_entries(start)) is not None:
            chains.append(self._new_chain(x=x))
        size, is_sparse = self._slabs.size, self._design.is_sparse
        needed = max(*(chain.size for chain in chains), int(np.sum(self._slabs.odds >= ALWAYS)))
        if self._limit is not None:
            self._sampler.set_windows(size, self._limit + needed)
        elif size > _WINDOW[is_sparse] and needed <= (most := _whole_capacity(size, is_sparse)):
            self._sampler.set_windows(size, most)
        else:
            self._narrow()
        return chains

    def _narrow(self) -> None:
        width = _WINDOW[self._design.is_sparse]
        self._sampler.set_windows(width, width)

    def run(self, chain: Chain, count: int) -> Sweeps:
        sweeps = chain.run(self._sampler, count)
        if self._sampler.is_full and self._limit is None:
            self._narrow()
        elif self._sampler.is_full:
            self.has_overflowed = True
        return sweeps

    def _clear_entries(self, start: Start) -> Array | None:
        """Those that stand out in an earlier answer, unless a dense part would do better."""
        design, slabs, unit = self._design, self._slabs, self._signal.x_unit
        x = design.reordered(start.x / unit).astype(design.dtype)
        var = 0.0 if start.var is None else design.reordered(start.var / unit**2)
        with np.errstate(over="ignore"):
            is_clear = (np.abs(x) ** 2 > 4 * var) & (slabs.odds[0, : design.n] > NEVER)
        if slabs.is_positive:
            is_clear &= x > 0
        too_many = slabs.has_dense_part and is_clear.sum() > 0.9 * design.m
        if too_many or not 0 < np.abs(x[is_clear]).max(initial=0) < 1e6:
            return None
        x = np.append(np.where(is_clear, x, 0), np.zeros(EXTRAS))
        if slabs.odds[0, design.n + OFFSET] > NEVER:
            x[design.n + OFFSET] = start.offset / self._signal.z_unit * design.sizes[OFFSET]
        return x

    def _new_chain(self, is_dense: bool = False, x: Array | None = None) -> Chain:
        design, slabs, problem = self._design, self._slabs, self._signal.problem
        generator = np.random.PCG64(self._seeds.spawn(1)[0])
        state = self._kernels.State(slabs.size, slabs.table, self._y, generator)
        state.may_be_dense, state.is_settling = slabs.has_dense_part, True
        # Even a noise that is given starts large, or the first sweep would fit y with anything.
        state.least_noise, state.most_noise = self._least_noise, max(1e4, self._least_noise)
        z, noise, dense_var = np.zeros(design.m, design.dtype), 1.0, 0.0
        if x is not None:
            members = np.flatnonzero(x)
            state.x[members], state.part[members] = x[members], 0
            self._fit_tables(state, x[members[members < design.n]])
            z = design.columns[:, members] @ x[members]
            noise = squared_norm(self._y - z) / design.m
        elif is_dense:
            noise, dense_var = 0.1, design.m / design.spectrum.gains.sum()
        state.noise = min(max(noise, state.least_noise), state.most_noise)
        if is_gaussian(problem.channel):
            chain = Chain(state, design, slabs)
        else:  # each chain learns the channel's parameters for itself
            signal = Signal(problem, self._index, centre(problem.matrix, True, True), None)
            chain = StandInChain(state, design, slabs, signal, z)
        state.ratio = dense_var / state.noise
        return chain

    def _fit_tables(self, state: State, entries: Array) -> None:
        """Start the learned rate and variance where these members are likely."""
        learned, table = self._slabs.learned[:-2], state.table[:-2]
        table[learned[:, RATE], RATE] = (len(entries) + 0.5) / (self._design.n + 1)
        parts = 8.0 ** -np.arange(table.shape[2])
        table[learned[:, VARIANCE], VARIANCE] = squared_norm(entries) / len(entries) * parts


def _whole_capacity(size: int, is_sparse: bool) -> int:
    return max(int((_WHOLE_WORK[is_sparse] / size) ** 0.5), 24 if is_sparse else 96)
