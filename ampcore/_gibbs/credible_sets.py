"""Gather similar columns that stand in for each other into one set for each effect.

The sets are those of Wang, Sarkar, Carbonetto and Stephens (2020), but come from a sampler's draws.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._validation import Array
from .design import OFFSET, Design

_PURE = 0.5  # the least correlation between two columns of a set
_LEAST = 2e-4  # a probability that is worth keeping a column for
_MOST = 1 << 22  # entries of the doubtful columns that are kept
_SURE = 1 - 1e-6


class Candidates:
    """The likeliest columns, and what is needed to tell later which belong together."""

    def __init__(self, design: Design, probabilities: Array, present: Any, weights: Array) -> None:
        """`present` has a row for each sweep, with ones at its members."""
        ranked = np.argsort(-probabilities, kind="stable")
        ranked = ranked[probabilities[ranked] > _LEAST]
        self._sure = ranked[probabilities[ranked] >= _SURE]
        ranked = ranked[len(self._sure) :]
        self._indices = ranked if design.is_sparse else ranked[: max(_MOST // design.m, 64)]
        self._probabilities, self._weights = probabilities[self._indices], weights
        single = np.complex64 if design.dtype.kind == "c" else np.float32
        columns, ones = design.columns[:, self._indices], design.dense_columns([design.n + OFFSET])
        self._present, self._columns = present, columns.astype(single)
        # A common mean does not make columns alike. One that is nothing else keeps it.
        energy, means = design.energy[self._indices], (columns.T @ ones.conj())[:, 0]
        self._means = means * (np.abs(means) ** 2 < (1 - 1e-4) * energy)
        self._norms = (energy - np.abs(self._means) ** 2) ** 0.5

    def sets(self, level: float) -> list[Array]:
        found = list(self._sure[:, None])
        present, is_free = (
            self._present.tocsc()[:, self._indices],
            np.ones(len(self._indices), bool),
        )
        seen = self._weights @ present
        for first in range(len(is_free)):
            # Even all the columns that are left, each no likelier than this one, would fall short.
            if self._probabilities[first:][is_free[first:]].sum() < level:
                break
            if not is_free[first]:
                continue
            members = self._grow(first, is_free, level, present, seen)
            if members:
                found.append(self._indices[np.sort(members)])
                is_free[members] = False
        return found

    def _is_like(self, one: int) -> Array:
        products = self._columns[:, [one]].conj().T @ self._columns
        products = products if isinstance(products, np.ndarray) else products.toarray()
        products = np.abs(products[0] - self._means[one].conj() * self._means)
        return products >= _PURE * self._norms * self._norms[one]

    def _grow(
        self, first: int, is_free: Array, level: float, present: Any, seen: Array
    ) -> list[int]:
        """The set that starts with one column, or none if it cannot reach `level`."""
        members, covered = [first], self._probabilities[first]
        if covered >= level:
            return members
        is_later = np.arange(len(seen)) > first
        others = np.flatnonzero(is_free & is_later & self._is_like(first))
        if covered + self._probabilities[others].sum() < level:
            return []
        with_others = present[:, others].toarray()
        is_hit, is_left = present[:, [first]].toarray()[:, 0] > 0, np.ones(len(others), bool)
        while covered < level:
            # A column adds only the part of its probability that comes without the members. One
            # that mostly comes with them is another effect's, and is left for its own set.
            together = (self._weights * is_hit) @ with_others / (seen[others] + 1e-300)
            gains = is_left * self._probabilities[others] * (1 - together)
            if not gains.any():
                return []
            best = int(np.argmax(gains * (1 - together)))
            members.append(int(others[best]))
            covered, is_left[best] = covered + gains[best], False
            is_left &= self._is_like(members[-1])[others]
            is_hit |= with_others[:, best] > 0
        return members
