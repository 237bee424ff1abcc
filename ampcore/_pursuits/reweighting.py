"""One signal's iteratively reweighted least squares, in rounds of new costs for p < 1."""

from collections.abc import Generator

import numpy as np

from .._options import Options, start_of
from .._validation import Array, unit_of
from . import codes
from .basis_pursuit import BasisPursuit
from .codes import Parts
from .constraints import Constraints

TOLERANCE = 1e-9
# Rounding can end the iteration early. Its answer then stands if it is within this of the optimum.
_LAST_RESORT = 1e-6
_MAX_ROUNDS = 8  # of new costs, for p < 1


class Reweighting:
    """One signal, with y scaled to unit norm and x to unit columns."""

    def __init__(
        self,
        rows: Constraints,
        y: Array,
        radius: float,
        p: float,
        epsilon: float,
        options: Options,
        index: int,
    ) -> None:
        self._rows, self._p, self._options = rows, p, options
        y = y.astype(complex if rows.planes == 2 else float)
        largest = unit_of("y", y)
        size = largest * float(np.linalg.norm(y / largest)) or 1.0
        self._noise = epsilon * (4 + 2 * len(y) ** 0.5)
        self._y, outside = rows.translate(y / size) if rows.live.any() else (0 * y, float(y.any()))
        self._size, self._outside = size, outside
        radius = min(radius / size, 2.0)  # from 1 on, x = 0 will do
        self._x = np.zeros(len(rows.norms), y.dtype)
        self.n_iter, self.outcome = 0, codes.RUNNING
        # The part of the radius that is left for the rows. Below the rounding error it means none.
        self._radius = max(radius**2 - outside**2, 0.0) ** 0.5
        self._radius *= self._radius > self._noise
        self._success = (
            codes.CONVERGED if outside <= max(radius, self._noise) else codes.NO_COLUMN_HELPS
        )
        start = start_of(options.start, index)
        self._start = None if start is None else start.x[rows.live] * rows.norms / size
        self._steps = self._rounds()
        self._is_zero = not rows.live.any() or rows.residual_norm(self._x, self._y) <= max(
            self._radius, self._noise
        )
        if self._is_zero and options.tol != 0:
            self.outcome = self._success

    def iterate(self) -> None:
        self.n_iter += 1
        solved = self._is_zero or next(self._steps, True)
        if solved and self._options.tol != 0:
            self.outcome = self._success
        elif self.n_iter >= self._options.max_iter:
            self.outcome = codes.MAX_ITER

    def _rounds(self) -> Generator[bool, None, None]:
        """Yield after each iteration but the last."""
        norms, p = self._rows.norms, self._p
        last, best, least = self._start, self._x, np.inf
        for round_ in range(1 if p == 1 else _MAX_ROUNDS):
            if round_:
                yield False
            cost = 1 / norms
            if p < 1 and last is not None and last.any():
                # The tangent of (|x| + floor)^p. The floor lets small entries come back.
                sizes = np.abs(last) / norms
                floor = max(
                    np.sort(sizes)[-min(len(self._y) // 4 + 1, len(sizes))], 1e-2 * sizes.max()
                )
                cost = cost * (sizes + floor) ** (p - 1)
            yield from self._minimise(cost / cost.mean(), last)
            if self._success == codes.STALLED:
                return
            if (total := np.sum(np.abs(self._x / norms) ** p)) < least:
                best, least = self._x, total
            if round_ and last is not None and np.array_equal(self._x != 0, last != 0):
                break
            last = self._x
        self._x = best

    def _minimise(self, cost: Array, guess: Array | None) -> Generator[bool, None, None]:
        size = float(np.linalg.norm(self._y))
        problem = BasisPursuit(self._rows, self._y / size, self._radius / size, cost, self._noise)
        tolerance = self._options.tol or TOLERANCE
        found = None
        if guess is not None and np.count_nonzero(guess) <= len(self._y):
            found = problem.finish(guess != 0, guess.astype(self._x.dtype) / size, tolerance)
        while found is None:
            moved = problem.step() and problem.gap > 1e-15
            found = problem.finish_if_due(tolerance if moved else max(tolerance, _LAST_RESORT))
            self._x = size * problem.x
            if found is None and not moved:
                found = self._salvage(problem, max(tolerance, _LAST_RESORT))
            if found is None:
                yield False
        self._x = size * found

    def _salvage(self, problem: BasisPursuit, tolerance: float) -> Array:
        """Entries too small to have been told from zero may be missing from the support."""
        x = problem.x
        if (found := problem.finish(problem.completed_support(), x, tolerance)) is not None:
            return found
        for fraction in 10.0 ** -np.arange(4, 17, 2):
            found = problem.finish(np.abs(x) > fraction * np.abs(x).max(), x, tolerance)
            if found is not None:
                return found
        self._success = codes.STALLED
        return x

    def parts(self) -> Parts:
        rows, kept = self._rows, self._x != 0
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._x[kept] / rows.norms[kept] * self._size
        inside = rows.residual_norm(self._x, self._y) if rows.live.any() else 0.0
        columns = np.flatnonzero(rows.live)[kept].astype(np.int32)
        norm = self._size * float(np.hypot(inside, self._outside))
        return columns, values, len(columns), self.outcome, self.n_iter, norm
