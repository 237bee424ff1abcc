"""What the pursuits return."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._results import ConvergenceWarning, Result, Status
from .._validation import Array

if TYPE_CHECKING:
    from scipy.sparse import csc_array

# The chosen columns and their values, signal after signal; then each signal's number of columns,
# outcome, iterations and residual norm. Those four are arrays for a batch, and else numbers.
Parts = tuple[Array, Array, Any, Any, Any, Any]

# An outcome is a position here. The compiled pursuits use the first six.
OUTCOMES = (
    Status.EXACT_FIT,
    Status.MAX_RESIDUAL,
    Status.N_NONZERO,
    Status.NO_COLUMN_HELPS,
    Status.MAX_ITER,
    Status.CONVERGED,
    Status.STOPPED,
    Status.RUNNING,
    Status.STALLED,
)
EXACT_FIT, MAX_RESIDUAL, N_NONZERO, NO_COLUMN_HELPS, MAX_ITER, CONVERGED = range(6)
STOPPED, RUNNING, STALLED = range(6, 9)


class Codes(Result):
    """The result of a pursuit.

    For `b` signals the arrays have shape (n, b), and the scalars become arrays of length `b`.

    Attributes
    ----------
    x : ndarray
        The coefficients, in the scale of `A`'s own columns. It is built when first read.
    x_sparse : scipy.sparse.csc_array
        The same, of shape (n, b), or (n, 1) for one signal.
    support : ndarray of bool
        Where `x` is not zero.
    converged : bool
        False if the iterations ran out, or if a positive `max_residual` cannot be reached.
    status : Status
    n_iter : int
        How many times a column was chosen, or for `irls` how many steps gave the answer.
    residual_norm : float
        The norm of ``y - A @ x``.

    Examples
    --------
    >>> import ampcore
    >>> codes = ampcore.omp([[1, 0, 1], [0, 1, 1]], [[2, 3], [0, 3]])
    >>> codes.x.T.round(9)
    array([[2., 0., 0.],
           [0., 0., 3.]])
    >>> codes.x_sparse.nnz, codes.converged
    (2, array([ True,  True]))
    """

    _solver: str
    _n: int
    _parts: Parts
    _wants_residual: bool

    def __init__(self, solver: str, n: int, parts: Parts, wants_residual: bool) -> None:
        fields = self.__dict__
        fields["_solver"], fields["_n"], fields["_parts"] = solver, n, parts
        fields["_wants_residual"] = wants_residual
        fields["n_iter"], fields["residual_norm"] = parts[4], parts[5]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a result is frozen: cannot set {name}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a result is frozen: cannot delete {name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Codes, (self._solver, self._n, self._parts, self._wants_residual)

    def __repr__(self) -> str:
        shape = (self._n, *np.shape(self.n_iter))
        return "\n".join(self._summary(f"Codes by {self._solver}", shape, len(self._parts[0])))

    def _scatter(self, values: Array | bool, dtype: Any) -> Array:
        columns, _, counts = self._parts[:3]
        if isinstance(counts, int):
            dense = np.zeros(self._n, dtype)
            dense.put(columns, values)
            return dense
        dense = np.zeros((len(counts), self._n), dtype)
        dense[np.repeat(np.arange(len(counts)), counts), columns] = values
        return dense.T

    @cached_property
    def x(self) -> Array:  # type: ignore[override]
        return self._scatter(self._parts[1], self._parts[1].dtype)

    @cached_property
    def support(self) -> Array:  # type: ignore[override]
        return self._scatter(self._parts[1] != 0, bool)

    @cached_property
    def x_sparse(self) -> csc_array[Any]:
        from scipy.sparse import csc_array

        columns, values, counts = self._parts[:3]
        index_type = np.int32 if len(columns) < 1 << 31 else np.int64
        starts: Array = np.zeros(np.size(counts) + 1, index_type)
        np.cumsum(np.atleast_1d(counts), out=starts[1:])
        return csc_array((values, columns, starts), shape=(self._n, len(starts) - 1), copy=True)

    @cached_property
    def status(self) -> Any:
        return np.array(OUTCOMES)[self._parts[3]]

    @cached_property
    def converged(self) -> Any:
        failures = [MAX_ITER, STOPPED, RUNNING, STALLED] + [NO_COLUMN_HELPS] * self._wants_residual
        outcomes = self._parts[3]
        return (
            outcomes not in failures if isinstance(outcomes, int) else ~np.isin(outcomes, failures)
        )


def join(pieces: Sequence[Parts]) -> Parts:
    """The batch made of these batches or single signals."""
    if not pieces:
        none = np.zeros(0, int)
        return np.zeros(0, np.int32), np.zeros(0), none, none, none, np.zeros(0)
    if len(pieces) == 1 and not isinstance(pieces[0][2], int):
        return pieces[0]
    columns, values, counts, outcomes, n_iter, norms = map(np.hstack, zip(*pieces, strict=True))
    return columns, values, counts, outcomes, n_iter, norms


def split(parts: Parts) -> list[Parts]:
    """The single signals of a batch."""
    ends = np.cumsum(parts[2]).tolist()
    numbers = zip(ends, *(part.tolist() for part in parts[2:]), strict=True)
    return [
        (parts[0][end - count : end], parts[1][end - count : end], count, outcome, n_iter, norm)
        for end, count, outcome, n_iter, norm in numbers
    ]


def warn_of_failures(codes: Codes, stacklevel: int) -> None:
    outcomes = np.atleast_1d(codes._parts[3])
    kinds = {
        MAX_ITER: "reached max_iter{}; try a larger one",
        STALLED: "could not prove its answer{} for rounding errors; try a larger tol",
    }
    if codes._wants_residual:
        kinds[NO_COLUMN_HELPS] = "cannot reach max_residual{}, as no column helps; try a larger one"
    failures = [
        text.format(f" on {count} of {outcomes.size} signals" if outcomes.size > 1 else "")
        for outcome, text in kinds.items()
        if (count := np.count_nonzero(outcomes == outcome))
    ]
    if failures:
        message = f"{codes._solver} {', and '.join(failures)}. It returns its best fit."
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)
