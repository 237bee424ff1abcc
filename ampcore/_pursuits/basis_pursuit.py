"""Minimise sum(cost * |x|) subject to ||y - Ax|| <= radius, by weighted least squares.

Plain IRLS takes its weights from x alone, and crawls. Here they come from x and the dual variable
together, with a smoothing term that shrinks as fast as Mehrotra's rule allows. The dual variable
also bounds the optimum, which is how a least-squares finish on the support is verified.
"""

import numpy as np

from .._validation import Array
from .._vectors import as_planes, from_planes, norm
from .cones import Scaling, inner
from .constraints import Columns, Constraints

_TO_BOUNDARY = 0.99
_NEAR_THE_END = 1e-7  # from this relative gap on, every support is worth a finish


class BasisPursuit:
    """y has unit norm, and so have the columns, roughly. Complex vectors are held as planes."""

    def __init__(
        self, rows: Constraints, y: Array, radius: float, cost: Array, noise: float
    ) -> None:
        self._rows, self._y, self._radius, self._noise = rows, y, radius, noise
        self._planes, self._cost = rows.planes, cost
        x = as_planes(rows.least_norm(y), rows.planes)
        sizes = np.sqrt(inner(x, x))
        slack = (cost * sizes).mean() / cost
        self._primal = [np.vstack([sizes + slack, x])]
        self._dual = [np.vstack([cost, np.zeros_like(x)])]
        self._target = as_planes(y, rows.planes).ravel()
        if radius:
            # One more cone holds (radius, residual), and one more equation fixes its first entry.
            self._target = np.append(radius, self._target)
            first = np.eye(len(self._target), 1)
            self._primal.append(radius * first)
            self._dual.append((cost * sizes).mean() / radius * first)
        self._multiplier = np.zeros_like(self._target)
        self._last_support = self._tried_support = np.zeros(0, bool)
        self.gap = 1.0  # relative

    @property
    def x(self) -> Array:
        return from_planes(self._primal[0][1:])

    def _forward(self, cones: list[Array]) -> Array:
        product = as_planes(self._rows.forward(from_planes(cones[0][1:])), self._planes).ravel()
        return np.append(0.0, product) + cones[1][:, 0] if self._radius else product

    def _in_rows(self, multiplier: Array) -> Array:
        return from_planes(multiplier[bool(self._radius) :].reshape(self._planes, -1))

    def _adjoint(self, multiplier: Array) -> list[Array]:
        first = np.zeros_like(self._primal[0])
        first[1:] = as_planes(self._rows.adjoint(self._in_rows(multiplier)), self._planes)
        return [first, multiplier[:, None]][: len(self._primal)]

    def step(self) -> bool:
        """One predictor and corrector. Returns False if rounding errors leave no room for it."""
        try:
            with np.errstate(all="raise", under="ignore"):
                return self._step()
        except (FloatingPointError, np.linalg.LinAlgError):
            return False

    def _step(self) -> bool:
        scalings = [Scaling(*pair) for pair in zip(self._primal, self._dual, strict=True)]
        solve = self._rows.weighted(scalings[0], scalings[1] if self._radius else None)
        shortfall = self._target - self._forward(self._primal)

        def direction(targets: list[Array]) -> tuple[Array, list[Array], list[Array], float]:
            change = solve(
                shortfall - self._forward([w(q) for w, q in zip(scalings, targets, strict=True)])
            )
            pulls = self._adjoint(change)
            scaled = [w(pull) for w, pull in zip(scalings, pulls, strict=True)]
            overshoot = max(
                max(w.overshoot(q + pull), w.overshoot(-pull))
                for w, q, pull in zip(scalings, targets, scaled, strict=True)
            )
            return change, pulls, scaled, overshoot

        gap = sum(float(np.square(w.point).sum()) for w in scalings)
        _, _, scaled, overshoot = direction([-w.point for w in scalings])
        level = (1 - 1 / max(overshoot, 1.0)) ** 3 * gap / (len(self._cost) + len(scalings) - 1)
        targets = [
            w.target(level, pull - w.point, -pull) for w, pull in zip(scalings, scaled, strict=True)
        ]
        change, pulls, scaled, overshoot = direction(targets)
        length = min(1.0, _TO_BOUNDARY / max(overshoot, 1e-9))
        moves = [w(q + pull) for w, q, pull in zip(scalings, targets, scaled, strict=True)]
        if not (length > 1e-6 and np.isfinite(moves[0]).all()):
            return False
        self._primal = [now + length * move for now, move in zip(self._primal, moves, strict=True)]
        self._dual = [now - length * pull for now, pull in zip(self._dual, pulls, strict=True)]
        self._multiplier += length * change
        gap = sum(float((a * b).sum()) for a, b in zip(self._primal, self._dual, strict=True))
        self.gap = gap / float((self._cost * self._primal[0][0]).sum())
        return True

    def support(self) -> Array:
        """In the limit each entry is zero or has a tight dual constraint, and never both."""
        sizes = np.abs(self.x)
        slack = 1 - np.abs(from_planes(self._dual[0][1:])) / self._cost
        return sizes > slack * np.sqrt(np.square(sizes).mean())

    def finish_if_due(self, tolerance: float) -> Array | None:
        support = self.support()
        is_steady = np.array_equal(support, self._last_support)
        is_new = not np.array_equal(support, self._tried_support)
        self._last_support = support
        if self.gap < max(_NEAR_THE_END, tolerance) or (is_steady and is_new):
            self._tried_support = support
            return self.finish(support, self.x, tolerance)
        return None

    def finish(self, support: Array, x: Array, tolerance: float) -> Array | None:
        """The optimum with exact zeros off the support, if it is provably within `tolerance`."""
        if not support.any():
            return None
        columns, cost = self._rows.columns(support), self._cost[support]
        values, residual, rounding = self._refit(columns, x[support])
        misfit = self._rows.length(residual)
        if misfit > max(self._radius, rounding):
            return None
        guess = self._in_rows(self._multiplier)
        signs = np.sign(x[support])
        if self._radius:
            pull = columns.solve_adjoint(cost * signs)
            share = max(self._radius**2 - misfit**2, 0.0) ** 0.5 * (1 - 1e-12) / norm(pull)
            values = values - share * columns.solve(pull)
            corrected = pull + residual / share if share else guess
        else:
            values[np.abs(values) <= rounding] = 0
            signs = np.where(values != 0, np.sign(values), columns.adjoint_times(guess) / cost)
            corrected = guess + columns.solve_adjoint(cost * signs - columns.adjoint_times(guess))
        total = float((cost * np.abs(values)).sum())
        # An exact fit is judged on the y that it explains, which differs only by rounding.
        y = self._y if self._radius else self._y - residual
        bound = max(self._bound(corrected, y), self._bound(guess, y))
        if total - bound > (tolerance + rounding) * total:
            return None
        result = np.zeros_like(x)
        result[support] = values
        return result

    def completed_support(self) -> Array:
        """The support, grown greedily by entries too small for the iteration to tell from zero."""
        support, x = self.support(), self.x
        while 0 < support.sum() < len(self._y):
            _, residual, rounding = self._refit(self._rows.columns(support), x[support])
            if self._rows.length(residual) <= max(self._radius, rounding):
                break
            support[np.where(support, -1, np.abs(self._rows.adjoint(residual))).argmax()] = True
        return support

    def _refit(self, columns: Columns, values: Array) -> tuple[Array, Array, float]:
        """The nearest least-squares values, their residual, and its rounding error."""
        for _ in range(2):  # the second round removes the first one's rounding errors
            values = values + columns.solve(self._y - columns.times(values))
        rounding = self._noise * self._rows.rounding_scale(values, self._y)
        return values, self._y - columns.times(values), rounding

    def _bound(self, dual: Array, y: Array) -> float:
        """Any dual vector, scaled to be feasible, bounds the optimum from below."""
        excess = float((np.abs(self._rows.adjoint(dual)) / self._cost).max())
        value = float((y.conj() * dual).real.sum()) - self._radius * norm(dual)
        return value / excess if excess else 0.0
