"""Iteratively reweighted least squares for the smallest p-norm."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np

from .._matrix.adapters import as_matrix, is_dask_array
from .._options import Options, asks_to_stop, start_of
from .._progress import progress_bar
from .._results import Result
from .._validation import Array, as_measurements, check_finite, check_number, unit_of
from . import codes
from .basis_pursuit import BasisPursuit
from .codes import Codes, Parts, join, warn_of_failures
from .constraints import Constraints
from .iterative_constraints import IterativeConstraints

_TOLERANCE = 1e-9
# Rounding can end the iteration early. Its answer then stands if it is within this of the optimum.
_LAST_RESORT = 1e-6
_MAX_ROUNDS = 8  # of new costs, for p < 1


def irls(
    A: Any,
    y: Any,
    *,
    p: float = 1.0,
    max_residual: float | None = 0.0,
    max_iter: int = 500,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Codes], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Codes:
    """Find the x of smallest p-norm that explains y, by iteratively reweighted least squares.

    With ``p=1`` this is basis pursuit, solved to a proven optimum. Entries off the support are
    exactly zero. The norm is that of x itself, so a longer column is cheaper to use. If no x
    explains `y`, it chooses among the least-squares solutions.

    Parameters
    ----------
    A : array_like, sparse matrix, operator or PreparedMatrix, shape (m, n)
        Its precision sets that of the result; the work is done in double precision.
    y : array_like, shape (m,) or (m, signals)
    p : float in (0, 1]
        Below 1 the problem is not convex. The answer for 1 is then improved in rounds, each with
        costs from the last, which recovers more non-zeros from the same measurements.
    max_residual : float
        The most that ``norm(y - A @ x)`` may be.
    max_iter : int
        The most weighted problems to solve, over all rounds.
    tol : float or None
        The relative distance from the optimal norm that is accepted; None is 1e-9. 0 runs exactly
        `max_iter` iterations.
    start : result of any solver, or None
        Its support is tried first, and for ``p < 1`` it sets the first costs.
    callback : callable or None
        Called with the `Codes` so far after each iteration. If it returns True, the solver stops.
    workers : int or None
        Not used: the work is done by SciPy's BLAS, on its own threads.
    progress : bool
        Show a progress bar over the signals, with tqdm.

    Returns
    -------
    Codes

    Examples
    --------
    >>> import ampcore
    >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
    >>> codes = ampcore.irls(A, 2 * A[:, 7] - A[:, 20])
    >>> codes.support.nonzero()[0], codes.x[[7, 20]]
    (array([ 7, 20]), array([ 2., -1.]))
    """
    if is_dask_array(y) and y.ndim == 2:
        from .lazy import lazy_codes

        if start is not None or callback is not None:
            raise ValueError("start and callback need all signals at once; pass y.compute()")
        solve = partial(irls, p=p, max_residual=max_residual, max_iter=max_iter, tol=tol)
        return lazy_codes(solve, A, y)
    matrix = as_matrix(A)
    (m, n), given = matrix.shape, as_measurements(y, matrix.shape[0])
    check_finite("y", given)
    p = check_number("p", p, 0, 1, "(]")
    radius = 0.0 if max_residual is None else check_number("max_residual", max_residual, 0)
    planes = 1 + ("c" in (matrix.dtype.kind, given.dtype.kind))
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check((n, *given.shape[1:]), planes == 2)
    matrix._moments  # noqa: B018 - refuses NaN
    rows = matrix._derived(
        ("constraints", planes, not radius),
        lambda: (
            Constraints(matrix._dense(), planes, not radius)
            if matrix._is_explicit()
            else IterativeConstraints(matrix, planes)
        ),
    )
    dtype = np.result_type(matrix.dtype, np.complex64 if planes == 2 else np.float32)
    epsilon = float(max(np.finfo(dtype).eps, np.finfo(given.dtype).eps))
    signals = given.reshape(m, -1).T
    runs = [_Run(rows, y, radius, p, epsilon, options, k, dtype) for k, y in enumerate(signals)]

    def result() -> Codes:
        none = np.zeros(0, int)
        nothing = (np.zeros(0, np.int32), np.zeros(0, dtype), none, none, none, np.zeros(0))
        pieces = [run.parts() for run in runs]
        return Codes(
            "irls", n, join([nothing, *pieces]) if given.ndim == 2 else pieces[0], radius > 0
        )

    with progress_bar(progress, len(runs), "signal") as advance:
        # A callback sees all signals at once.
        for group in [runs] if callback else [[run] for run in runs]:
            while active := [run for run in group if run.outcome == codes.RUNNING]:
                for run in active:
                    run.iterate()
                if callback and asks_to_stop(callback(result())):
                    for run in active:
                        run.outcome = codes.STOPPED if run.outcome == codes.RUNNING else run.outcome
            advance(len(group))
    found = result()
    warn_of_failures(found, 2)
    return found


class _Run:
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
        dtype: np.dtype[Any],
    ) -> None:
        self._rows, self._p, self._options, self._dtype = rows, p, options, dtype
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
            if self._success == codes.MAX_ITER:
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
        tolerance = self._options.tol or _TOLERANCE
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
        self._success = codes.MAX_ITER
        return x

    def parts(self) -> Parts:
        rows, kept = self._rows, self._x != 0
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._x[kept] / rows.norms[kept] * self._size
            largest = np.abs(values).max(initial=0.0)
        if not largest <= np.finfo(self._dtype).max:
            raise ValueError(f"the coefficients of y are outside the range of {self._dtype}")
        inside = rows.residual_norm(self._x, self._y) if rows.live.any() else 0.0
        columns = np.flatnonzero(rows.live)[kept].astype(np.int32)
        norm = self._size * float(np.hypot(inside, self._outside))
        return columns, values.astype(self._dtype), len(columns), self.outcome, self.n_iter, norm
