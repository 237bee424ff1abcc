"""The posterior that the chains' sweeps describe: a weighted mixture, with a part for each sweep.

Given a sweep's members and their values, the dense part is Gaussian. With V = axes^H A, e the
residual along the axes and f = ratio / (1 + ratio * gains), its mean is V^H (f e) and its
covariance is noise * ratio * (I - V^H diag(f) V). It is never drawn until a user asks for draws.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._models.base import standard_normal
from .._posterior import Posterior
from .._validation import Array
from .chain import Sweeps
from .credible_sets import Candidates
from .design import EXTRAS, MEAN, Design

_BLOCK = 1 << 17  # entries of the sweeps' x that are written out at once
_QUANTILE_DRAWS = 1000


class Mixture(Posterior):
    """Its own arrays are in the solvers' units and the design's order; `Posterior`'s methods give
    the caller's. It keeps no more of the design than it needs, since a `Fit` holds on to it."""

    def __init__(self, sweeps: Sweeps, weights: Array, design: Design, is_cut: bool) -> None:
        """`weights` sum to one. With `is_cut` the members are positive, and not Gaussian."""
        self._sweeps, self._weights, self._is_cut = sweeps, weights, is_cut
        self._n, self._sizes, self._order = design.n, design.sizes, design.order
        self._owners = np.repeat(np.arange(len(weights)), sweeps.counts)
        self._factors: Any = 1.0
        self._candidates: Candidates | None = None
        self.has_dense = bool(sweeps.ratio.any())
        self._is_plain = sweeps.ratio == 0  # whether a sweep's x is zero outside its members
        self._is_plain[self._owners[sweeps.indices == design.n + MEAN]] = False
        if self.has_dense:
            spectrum = design.spectrum
            self._rotated = spectrum.rotated[:, : design.n]
            self._gains = sweeps.ratio[:, None] / (1 + sweeps.ratio[:, None] * spectrum.gains)
            members, places = np.unique(sweeps.indices, return_inverse=True)
            own = members < design.n + EXTRAS
            outliers = spectrum.axes[members[~own] - design.n - EXTRAS].conj()
            images = np.vstack([spectrum.rotated[:, members[own]].T, outliers])
            self._dense_centres, self._dense_draws = (
                self._gains * (sweeps.targets - self._rows(values, places, len(members)) @ images)
                for values in (sweeps.centres, sweeps.draws)
            )

    def _rows(self, values: Array, places: Array, width: int) -> Any:
        starts = np.append(0, np.cumsum(self._sweeps.counts))
        return sparse.csr_array((values, places, starts), (len(self._weights), width))

    def _summed(self, values: Array, weights: Array | None = None) -> Array:
        """Over the sweeps, for each column of the design."""
        values = values * (self._weights if weights is None else weights)[self._owners]
        total = np.zeros(self._sweeps.sums.shape[-1], values.dtype)
        np.add.at(total, self._sweeps.indices, values)
        return total

    def frequencies(self) -> Array:
        """How often each column of the design was a member."""
        return self._summed(np.ones(len(self._owners)))

    def extra(self, which: int) -> Any:
        """The mean of x's common part, or of y's offset."""
        return self._summed(self._sweeps.centres)[self._n + which] / self._sizes[which]

    def mean(self, weights: Array | None = None) -> Array:
        weights = self._weights if weights is None else weights
        sums = self._summed(self._sweeps.centres, weights)
        x = sums[: self._n] + sums[self._n + MEAN] / self._sizes[MEAN]
        return x + self._dense_x(weights @ self._dense_centres) if self.has_dense else x

    def _dense_x(self, along: Array) -> Array:
        return (along.conj() @ self._rotated).conj()

    def _x_of(self, chosen: Array, values: Array) -> Array:
        """x for some sweeps, one in each row, with the dense part at its mean."""
        n, size = self._n, self._sweeps.sums.shape[-1]
        rows = self._rows(values, self._sweeps.indices, size)[chosen][:, : n + EXTRAS].toarray()
        x = rows[:, :n] + rows[:, n + MEAN, None] / self._sizes[MEAN]
        return x + self._dense_x(self._dense_draws[chosen]) if self.has_dense else x

    def _pieces(self, chosen: Array) -> Iterator[Array]:
        step = max(_BLOCK // self._n, 16)
        return (chosen[first : first + step] for first in range(0, len(chosen), step))

    def variance(self, mean: Array) -> Array:
        sweeps, n, plain = self._sweeps, self._n, self._weights * self._is_plain
        padded = np.append(mean, np.zeros(sweeps.sums.shape[-1] - n))
        squares = np.abs(sweeps.centres - padded[sweeps.indices]) ** 2
        inside = self._summed(squares if self._is_cut else squares + sweeps.spreads, plain)[:n]
        outside = plain.sum() - self._summed(np.ones(len(squares)), plain)[:n]
        var = inside + np.where(outside > 1e-12, outside, 0) * np.abs(mean) ** 2
        for some in self._pieces(np.flatnonzero(~self._is_plain)):
            var += self._weights[some] @ np.abs(self._x_of(some, sweeps.draws) - mean) ** 2
        return var + self._dense_variance() if self.has_dense else var

    def _dense_variance(self) -> Array:
        """Of each entry's dense part: its variance before the data, less what they teach."""
        before = self._weights * self._sweeps.noise * self._sweeps.ratio
        learned = (before @ self._gains) @ np.abs(self._rotated) ** 2
        return np.maximum(before.sum() - learned, 1e-16 * before.sum())

    def dense_support(self, mean: Array, var: Array) -> Array:
        """How clearly the data show that an entry's dense part is not zero.

        That is one less Savage and Dickey's ratio, of its density at zero after the data to that
        before them. It is near zero for an entry that is not measured, though the entry is not.
        """
        share = float(self._weights @ ~self._is_plain)
        if not share:
            return np.zeros(self._n)
        dense = mean - self._summed(self._sweeps.centres)[: self._n]
        before = self._weights @ (self._sweeps.noise * self._sweeps.ratio)
        before += abs(self.extra(MEAN)) ** 2
        squares, var = np.minimum(np.abs(dense), np.abs(mean)) ** 2, var + 1e-300
        logs = np.log(np.maximum(before / var, 1)) - squares / var
        return share * -np.expm1(np.minimum(logs, 0) * (1.0 if np.iscomplexobj(mean) else 0.5))

    def keep_candidates(self, design: Design, probabilities: Array) -> None:
        present = self._rows(
            np.ones(len(self._owners)), self._sweeps.indices, self._sweeps.sums.shape[-1]
        )
        self._candidates = Candidates(design, probabilities, present, self._weights)

    def times(self, factors: Any) -> Self:
        scaled = copy.copy(self)
        scaled._factors = self._factors * factors
        return scaled

    def _for_caller(self, rows: Array) -> Array:
        return (rows if self._order is None else rows[:, np.argsort(self._order)]) * self._factors

    def _pick(self, size: int, rng: np.random.Generator) -> Array:
        """Sweeps by their weights, with as few repeats as can be."""
        marks = (rng.permutation(size) + rng.random()) / max(size, 1)
        return np.searchsorted(self._weights.cumsum()[:-1], marks, "right")

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        chosen = self._pick(size, rng)
        x = self._x_of(chosen, self._sweeps.draws)
        if self.has_dense:
            # Matheron's rule: a draw from the prior, less what noisy data from it would show.
            sweeps, is_complex = self._sweeps, np.iscomplexobj(x)
            deviation = sweeps.noise[chosen, None] ** 0.5
            prior = deviation * sweeps.ratio[chosen, None] ** 0.5
            prior = prior * standard_normal(x.shape, rng, is_complex)
            noise = deviation * standard_normal((size, len(self._rotated)), rng, is_complex)
            x += prior - self._dense_x(self._gains[chosen] * (prior @ self._rotated.T + noise))
        return self._for_caller(x)

    def quantiles(self, shares: Array) -> Array:
        rng, sweeps = np.random.default_rng(0), self._sweeps
        if not self._is_plain.all():
            return _quantiles(self.sample(_QUANTILE_DRAWS, rng), shares)
        # Each pick draws its members' values afresh, which fills in the tails.
        chosen, size = self._pick(_QUANTILE_DRAWS, rng), sweeps.sums.shape[-1]
        numbers = self._rows(np.arange(1, len(self._owners) + 1), sweeps.indices, size)
        numbers, ends = (
            numbers[chosen].tocsc(),
            np.zeros((len(shares), self._n), sweeps.draws.dtype),
        )
        at = numbers.data - 1
        fresh = sweeps.spreads[at] ** 0.5 * standard_normal(at.shape, rng, ends.dtype.kind == "c")
        values = sweeps.centres[at] + (0 if self._is_cut else fresh)
        draws = sparse.csc_array((values, numbers.indices, numbers.indptr), numbers.shape)
        seen = np.flatnonzero(np.diff(draws.indptr[: self._n + 1]))
        for some in np.array_split(seen, len(seen) // 256 + 1):
            ends[:, some] = _quantiles(draws[:, some].toarray(), shares)
        return self._for_caller(ends)

    def credible_sets(self, level: float) -> list[Array]:
        assert self._candidates is not None
        sets = self._candidates.sets(level)
        return sets if self._order is None else [self._order[each].astype(np.intp) for each in sets]


def _quantiles(draws: Array, shares: Array) -> Array:
    if np.iscomplexobj(draws):
        return _quantiles(draws.real, shares) + 1j * _quantiles(draws.imag, shares)
    return np.quantile(draws, shares, axis=0)
