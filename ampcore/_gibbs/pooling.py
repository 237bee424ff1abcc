"""From several chains to one posterior.

A chain that has ended up in a far less probable mode than another is dropped. The rest are pooled,
so where they disagree the variance is wide.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .._validation import Array
from .._vectors import squared_norm
from .chain import Chain, joined
from .design import MEAN, OFFSET, Design
from .mixture import Mixture
from .slabs import NEVER, Slabs

_EQUAL = 2.0  # nats of a chain's score within which it is as good as the best
_MOST_HEDGED = 3.0  # times the weight of all the other chains
_PLAUSIBLE = 0.2  # a posterior probability


def likely(chains: list[Chain], behind: float) -> list[Chain]:
    """Those within so many nats of the best. A score also wanders, by the root of the members."""
    least = max(chain.score for chain in chains if not chain.state.is_dense_alone) - behind
    found = [each for each in chains if not each.score < least - each.size**0.5 - _grace(each)]
    # So many members are a slow imitation of a dense x, of no use if the real one does better.
    rivals = [each for each in found if each.state.ratio > 0 and not each.state.is_dense_alone]
    dense = max((each.score for each in rivals), default=-np.inf)
    return [each for each in found if not (_is_crowded(each) and each.score < dense)]


def _is_crowded(chain: Chain) -> bool:
    """With more members than half the rows, another support as small may fit y just as well."""
    return 2 * chain.size > len(chain.state.y)


def _grace(chain: Chain) -> float:
    """For the chain that hedges with a dense x. Real data follow neither model, so the evidence
    for one over the other varies between samples by about the root of the number of rows."""
    return len(chain.state.y) ** 0.5 * chain.state.is_dense_alone


class Pool:
    """In the solvers' units and the design's order.

    Attributes
    ----------
    weights : ndarray
        Of the sweeps.
    error : float
        The square of the Monte Carlo error of x, from the two halves of each chain.
    """

    def __init__(self, chains: list[Chain], design: Design, slabs: Slabs, chance: float) -> None:
        """`chance` is the score of a model that ignores A."""
        self._design, self._slabs = design, slabs
        records = [joined(chain.kept) for chain in chains]
        counts = np.array([len(each.score) for each in records])
        is_hedge = np.array([chain.state.is_dense_alone for chain in chains])
        scores = np.nan_to_num([chain.score for chain in chains], nan=NEVER, neginf=NEVER)
        best = scores[~is_hedge].max()
        # A score is only an estimate, so a chain that is a little behind counts in full.
        doubt = _EQUAL + max(np.nan_to_num(each.score.std()) for each in records)
        shares = np.exp(np.minimum(scores - best + doubt + list(map(_grace, chains)), 0) / 2)
        shares[~is_hedge] /= shares[~is_hedge].sum()
        # The hedge counts by how far it beats guessing, over how far the others do. It has no say
        # in the support.
        gain = (scores[is_hedge] - chance) / max(best - chance, 1.0)
        shares[is_hedge] *= np.clip(gain, 0, _MOST_HEDGED)
        for k, share in enumerate(~is_hedge * shares / counts):
            records[k] = records[k]._replace(sums=share * records[k].sums)
        self.sweeps, self.weights = joined(records), (shares / shares.sum() / counts).repeat(counts)

        self.mixture = mixture = Mixture(self.sweeps, self.weights, design, slabs.is_positive)
        self.x, self.frequencies = mixture.mean(), mixture.frequencies()
        # A column that never came in has only its chance of doing so to give it a variance.
        unseen = (self.frequencies == 0) * self.sweeps.sums[0, 2]
        self.var = mixture.variance(self.x) + unseen[: design.n]
        if slabs.allowed.is_mean_ambiguous and not (slabs.has_dense_part and design.has_full_rank):
            # Where there are effects, others like them may be what passes for the mean.
            effects = squared_norm(self.x - mixture.extra(MEAN)) / design.n
            self.var += min(abs(mixture.extra(MEAN)) ** 2, effects) * (
                1 - self.frequencies[: design.n]
            )
        halves = np.concatenate([np.sign(np.arange(k) - (k - 1) / 2) for k in counts])
        self.error = squared_norm(mixture.mean(self.weights * halves))

    @cached_property
    def support_prob(self) -> Array:
        n = self._design.n
        if self._slabs.is_positive:  # the chances do not know that a move may be undone
            return np.minimum(self.frequencies[:n], 1)
        places, chances = self.sweeps.sums[:, 0, :n], self.sweeps.sums[:, 1, :n]
        plain, beside_dense = np.where(
            self.frequencies[:n] > 0, places, np.maximum(places, chances)
        )
        found = plain + np.maximum(beside_dense, self.mixture.dense_support(self.x, self.var))
        # With a dense part no entry is zero, so an entry is at least as likely not to be as it is
        # without one. That counts in full unless the data all but call for a dense part.
        if_plain = plain / max(float(self.weights @ (self.sweeps.ratio == 0)), _PLAUSIBLE)
        return np.minimum(np.maximum(found, if_plain * (not self._slabs.is_hedged)), 1)

    def extra(self, which: int) -> complex:
        """The common mean of x or the offset of y; zero unless it is likelier than not."""
        return self.mixture.extra(which) if self.frequencies[self._design.n + which] > 0.5 else 0.0

    def fitted(self) -> Array:
        """A @ x + offset."""
        design = self._design
        z = design.columns @ np.append(self.x, [0, self.extra(OFFSET) * design.sizes[OFFSET]])
        return z / design.weights

    def leeway(self) -> Array | float:
        """The share of each row's noise that is left once the dense part has been fitted."""
        if not self.mixture.has_dense:
            return 1.0
        spectrum, ratios = self._design.spectrum, self.sweeps.ratio[:, None]
        explained = self.weights @ (1 - 1 / (1 + ratios * spectrum.gains))
        return np.maximum(1 - np.abs(spectrum.axes) ** 2 @ explained, 1e-6)
