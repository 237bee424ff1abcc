"""Gather similar columns that stand in for each other into one set for each effect.

The sets are those of Wang, Sarkar, Carbonetto and Stephens (2020), but come from a sampler's draws.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._validation import Array
from .design import Design

_PURE = 0.5  # the least cosine between a set's first column and another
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
        self._present, self._norms = present, design.energy[self._indices] ** 0.5
        single = np.complex64 if design.dtype.kind == "c" else np.float32
        self._columns = design.columns[:, self._indices].astype(single)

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
                found.append(self._indices[members])
                is_free[members] = False
        return found

    def _grow(
        self, first: int, is_free: Array, level: float, present: Any, seen: Array
    ) -> list[int]:
        """The set that starts with one column, or none if it cannot reach `level`."""
        members, covered = [first], self._probabilities[first]
        if covered >= level:
            return members
        products = self._columns[:, [first]].conj().T @ self._columns
        products = products if isinstance(products, np.ndarray) else products.toarray()
        cosines = np.abs(products[0]) / (self._norms * self._norms[first])
        others = np.flatnonzero(is_free & (cosines >= _PURE) & (np.arange(len(seen)) != first))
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
            is_hit |= with_others[:, best] > 0
        return members
