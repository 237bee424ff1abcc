"""The public call for the x of smallest p-norm."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from .._matrix.adapters import as_matrix, is_dask_array
from .._matrix.base import PreparedMatrix
from .._options import Options, asks_to_stop
from .._progress import Advance, progress_bar
from .._results import Result
from .._validation import Array, as_measurements, check_finite, check_number
from .codes import CONVERGED, RUNNING, STOPPED, Codes, Parts, join, split, warn_of_failures
from .constraints import Constraints
from .iterative_constraints import IterativeConstraints
from .reweighting import TOLERANCE, Reweighting
from .shortcut import shortcut

_MAX_ITER = 500
_PATH_STEPS = 20  # for each row or column, whichever are fewer


def irls(
    A: Any,
    y: Any,
    *,
    p: float = 1.0,
    max_residual: float | None = 0.0,
    max_iter: int | None = None,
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

    For ``p=1`` a quicker search is tried first: the lasso's path for real data, and OMP for an
    exact fit of complex data. Its answer stands only if it passes the same proof. A `callback` or
    ``tol=0`` leaves it out.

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
    max_iter : int or None
        The most steps of the quicker search, and then the most weighted problems to solve over all
        rounds. None allows ``20 * min(m, n)`` and 500.
    tol : float or None
        The relative distance from the optimal norm that is accepted; None is 1e-9. 0 runs exactly
        `max_iter` iterations.
    start : result of any solver, or None
        Its support is tried before any weighted problem, and for ``p < 1`` it sets the first costs.
    callback : callable or None
        Called with the `Codes` so far after each iteration. If it returns True, the solver stops.
    workers : int or None
        The most threads for the quicker search to share a batch among. The weighted problems are
        solved by SciPy's BLAS, on its own threads.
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
    limit = _MAX_ITER if max_iter is None else max_iter
    options = Options(limit, tol, start, callback, workers, progress)
    options.check((n, *given.shape[1:]), planes == 2)
    dtype = np.promote_types(matrix.dtype, np.complex64 if planes == 2 else np.float32)
    epsilon = float(max(np.finfo(dtype).eps, np.finfo(given.dtype).eps))
    signals = given.reshape(m, -1)

    def result(parts: Parts) -> Codes:
        parts = parts[0], _narrowed(parts[1], dtype), *parts[2:]
        return Codes("irls", n, parts if given.ndim == 2 else split(parts)[0], radius > 0)

    def reweighted(indices: Iterable[int]) -> list[Reweighting]:
        rows = _constraints(matrix, planes, not radius)
        return [Reweighting(rows, signals[:, k], radius, p, epsilon, options, k) for k in indices]

    count = signals.shape[1]
    has_shortcut = p == 1 and (planes == 1 or not radius) and matrix._is_local
    with progress_bar(progress, count, "signal") as advance:
        if has_shortcut and callback is None and tol != 0:
            steps = _PATH_STEPS * min(m, n) if max_iter is None else min(max_iter, 1 << 62)
            parts = shortcut(
                matrix, signals, radius, epsilon, tol or TOLERANCE, steps, workers, advance
            )
            if unproven := np.flatnonzero(parts[3] != CONVERGED).tolist():
                advance(-len(unproven))
                pieces = split(parts)
                for k, piece in zip(unproven, _finish(reweighted(unproven), advance), strict=True):
                    pieces[k] = piece
                parts = join(pieces)
        else:
            watch = None if callback is None else lambda pieces: callback(result(join(pieces)))
            parts = join(_finish(reweighted(range(count)), advance, watch))
    found = result(parts)
    warn_of_failures(found, 2)
    return found


def _finish(
    runs: list[Reweighting], advance: Advance, watch: Callable[[list[Parts]], object] | None = None
) -> list[Parts]:
    """`watch` sees all signals after each iteration."""
    for group in [runs] if watch else [[run] for run in runs]:
        while active := [run for run in group if run.outcome == RUNNING]:
            for run in active:
                run.iterate()
            if watch and asks_to_stop(watch([run.parts() for run in runs])):
                for run in active:
                    run.outcome = STOPPED if run.outcome == RUNNING else run.outcome
        advance(len(group))
    return [run.parts() for run in runs]


def _constraints(matrix: PreparedMatrix, planes: int, is_exact: bool) -> Constraints:
    def derive() -> Constraints:
        matrix._moments  # noqa: B018 - refuses NaN
        if matrix._is_explicit():
            return Constraints(matrix._dense(), planes, is_exact)
        return IterativeConstraints(matrix, planes)

    return matrix._derived(("constraints", planes, is_exact), derive)


def _narrowed(values: Array, dtype: np.dtype[Any]) -> Array:
    if not np.abs(values).max(initial=0.0) <= np.finfo(dtype).max:
        raise ValueError(f"the coefficients of y are outside the range of {dtype}")
    return values.astype(dtype, copy=False)
