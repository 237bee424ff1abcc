"""How many features `OMPRegressor` keeps when it is given no limit, and which."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from .._matrix.base import PreparedMatrix
from .._pursuits.greedy import omp
from .._validation import Array
from ._base import EXACT

_WORK = 2e9  # multiplications for improving on the pursuit's choice
_CANDIDATES = 16


class Choice(NamedTuple):
    criterion: float
    chosen: Array
    weights: Array
    squares: float  # of the residual


def most_plausible(A: PreparedMatrix, y: Array, extra: int) -> tuple[Array, float]:
    """The weights with the least extended BIC that the search finds, and their squared residual.

    The last `extra` columns, which the pursuit takes first, always stay.
    """
    m, n = len(y) - extra, A.shape[1] - extra
    most = min(n, max(m // 2, 1))
    tried: dict[int, tuple[float, Array]] = {}

    def attempt(k: int) -> int:
        """The best count so far."""
        if k not in tried:
            limits: Any = {"n_nonzero": k + extra} if k + extra else {"max_residual": 2 * m**0.5}
            codes = omp(A, y, **limits)
            tried[k] = _criterion(float(codes.residual_norm) ** 2, k, m, n), codes.support
        return min(tried, key=lambda count: tried[count][0])

    k = best = attempt(0)
    while k < min(most, max(64, 3 * best)):
        k = min(math.ceil(1.3 * k + 0.1), most)
        best = attempt(k)
    gap = math.ceil(0.3 * best)
    while gap > 1:
        gap = math.ceil(gap / 2)
        for count in (max(best - gap, 0), min(best + gap, most)):
            best = attempt(count)
    found = _pruned(A, y, np.flatnonzero(tried[best][1]), extra)
    # Among similar features, the one that makes several useless may not have been picked yet.
    for _ in range(min(int(_WORK / (A._work() * A._density() * (len(found.chosen) + 1))), 64)):
        ranked = _promising(A, y, found)
        groups = [*ranked[:, None], *(ranked[:count] for count in (2, 4, 8, 16))]
        trials = [_pruned(A, y, np.union1d(found.chosen, each), extra) for each in groups]
        if min(each.criterion for each in trials) > found.criterion - 1e-6:
            break
        found = min(trials, key=lambda each: each.criterion)
    return found.weights, found.squares


def _promising(A: PreparedMatrix, y: Array, found: Choice) -> Array:
    """The columns that would do most in place of one that is chosen."""
    if not len(found.chosen) or found.squares <= EXACT * len(y):
        return np.empty(0, np.intp)
    basis, triangle = linalg.qr(A._columns(found.chosen), mode="economic")
    along, energy = A._mixed_rows(basis.T), A._moments.column_energy
    left = np.maximum(energy - (along**2).sum(axis=0), 1e-12 * energy)
    pull = A._adjoint(y - basis @ (basis.T @ y))
    # Each row is the direction that only one chosen column spans.
    own = linalg.solve_triangular(triangle, np.eye(len(triangle)))
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    freed, lost = own @ along, (own @ (basis.T @ y))[:, None]
    gains = (pull + freed * lost) ** 2 / (left + freed**2 + 1e-300) - lost**2
    gains = np.where(left > 2e-12 * energy, gains.max(axis=0), -np.inf)
    ranked = np.argsort(-gains, kind="stable")[:_CANDIDATES]
    return ranked[gains[ranked] > -np.inf]


def _criterion(squares: float, k: int, m: int, n: int) -> float:
    """The extended BIC (Chen and Chen), which adds the price of naming k features of n."""
    named = min(k, n // 2)  # or the price would fall again towards k = n
    naming = -float(special.betaln(named + 1, n - named + 1))
    # As in the corrected AIC, the price rises as the degrees of freedom run out.
    price = (k * math.log(m + 1) + 2 * naming) * m / max(m - k, 1)
    return m * math.log(max(squares / m, EXACT)) + price


def _pruned(A: PreparedMatrix, y: Array, chosen: Array, extra: int) -> Choice:
    """Drop the least useful feature for as long as that lowers the criterion."""
    m, n = len(y) - extra, A.shape[1] - extra
    # The triangle of [columns, y] holds all that least squares on any of them needs.
    triangle: Array = np.zeros((len(chosen) + 1,) * 2)
    upper = linalg.qr(np.column_stack([A._columns(chosen), y]), mode="r")[0][: len(triangle)]
    triangle[: len(upper)] = upper
    while True:
        k, squares = len(chosen), float(triangle[-1, -1] ** 2)
        inverse = linalg.solve_triangular(triangle[:k, :k], np.eye(k)) if k else np.zeros((0, 0))
        values, count = inverse @ triangle[:k, k], int(np.sum(chosen < n))
        losses = (values**2 / (inverse**2).sum(axis=1))[:count]
        now = _criterion(squares, count, m, n)
        if not count or _criterion(squares + losses.min(), count - 1, m, n) >= now:
            weights = np.zeros(n + extra)
            weights[chosen] = values
            return Choice(now, chosen, weights, squares)
        weakest = int(losses.argmin())
        chosen = np.delete(chosen, weakest)
        triangle = linalg.qr_delete(np.eye(k + 1), triangle, weakest, which="col")[1][:k]
