"""What the greedy pursuits share: checks, the choice of form, and the split of a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .. import _native
from .._matrix.adapters import as_matrix, is_dask_array
from .._progress import progress_bar
from .._threads import Jobs, check_workers, team_size
from .._validation import (
    Array,
    as_measurements,
    check_finite,
    check_flag,
    check_integer,
    check_number,
)
from .codes import NO_COLUMN_HELPS, Codes, Parts, join, warn_of_failures
from .joint import joint_search

if TYPE_CHECKING:
    from .._native.pursuit import Search

SINGLE_EPSILON, DOUBLE_EPSILON = 2.0**-23, 2.0**-52
_UNLIMITED = 1 << 62
_FEW = 64  # a signal is expected to take at most this many atoms, whatever it may
# Multiplications, at about 20 per nanosecond, that pay for a thread or fill one piece of a batch.
_WORK_PER_THREAD = 1 << 23
_WORK_PER_PIECE = 1 << 27


def search(
    solver: str,
    kind: str,
    A: Any,
    y: Any,
    n_nonzero: int | None,
    max_residual: float | None,
    workers: int | None,
    progress: bool,
    max_iter: int | None = None,
    setting: float = 0.0,
) -> Codes:
    """`kind` names a compiled Search. Usual values skip their checks, to save microseconds."""
    if type(y) is not np.ndarray and is_dask_array(y) and y.ndim == 2:
        from .lazy import lazy_codes

        if kind == "joint":
            raise ValueError("joint=True needs all signals at once; pass y.compute()")
        # Dask has threads of its own.
        options = (n_nonzero, max_residual, workers or 1, False, max_iter, setting)
        return lazy_codes(lambda A, y: search(solver, kind, A, y, *options), A, y)
    matrix = as_matrix(A)
    m, n = matrix.shape
    y = as_measurements(y, m, convert=False)
    rank = m if m < n else n
    if n_nonzero is None:
        n_nonzero = _UNLIMITED
    elif type(n_nonzero) is not int or not 0 <= n_nonzero < _UNLIMITED:
        n_nonzero = min(check_integer("n_nonzero", n_nonzero, 0), _UNLIMITED)
    limit = 0.0 if max_residual is None else check_number("max_residual", max_residual, 0)
    if max_iter is None:
        max_iter = 200 * rank if rank > 500 else 100_000
    else:
        max_iter = min(check_integer("max_iter", max_iter, 1), _UNLIMITED)
    if workers is not None:
        check_workers(workers)

    types = matrix.dtype.char, y.dtype.char
    is_single, planes, y_type, epsilon = _FORMS.get(types) or _form(*types)
    if planes == 2 and kind == "NonNegative":
        raise ValueError("nonnegative=True needs real A and y")
    kernels = _native.pursuit_single if is_single else _native.pursuit_double
    if y.ndim == 1 and progress is False and kind != "joint":
        dictionary = matrix._dictionary(kernels, planes, n_nonzero if n_nonzero < _FEW else _FEW)
        pursuit = getattr(kernels, kind)(
            dictionary, n_nonzero, limit, max_iter, epsilon, setting, None
        )
        parts = pursuit.solve(y if y.dtype is y_type else _convert(y, y_type)) or _refuse(y, y_type)
        codes = Codes(solver, n, parts, limit > 0)
        if parts[3] >= NO_COLUMN_HELPS:
            warn_of_failures(codes, 3)
        return codes

    signals, atoms = y.reshape(m, -1), min(n_nonzero, rank)
    count = signals.shape[1]
    work = m * n + atoms * (atoms + 20) * (m + n) // 2 + 20_000  # for each signal
    if kind == "joint" or work > 1000 * m * 10:
        check_finite("y", signals)  # elsewhere the kernels find it almost as soon
    with progress_bar(check_flag("progress", progress), count, "signal") as advance:
        if kind == "joint":
            span = kernels.Span(matrix._dictionary(kernels, planes, 0))
            parts = joint_search(span, _convert(signals, y_type), n_nonzero, limit, epsilon)
            advance(count)
        else:
            uses_gram = kind != "Thresholding"
            dictionary = matrix._dictionary(kernels, planes, min(atoms, _FEW) * count * uses_gram)
            parts = _share_out(
                lambda check: getattr(kernels, kind)(
                    dictionary, n_nonzero, limit, max_iter, epsilon, setting, check
                ),
                signals,
                y_type,
                work,
                workers if matrix._allows_threads() else 1,
                advance,
            )
    if y.ndim == 1:
        used, outcome, n_iter, norm = (part.item() for part in parts[2:])
        parts = parts[0], parts[1], used, outcome, n_iter, norm
    codes = Codes(solver, n, parts, limit > 0)
    if np.any(parts[3] >= NO_COLUMN_HELPS):
        warn_of_failures(codes, 3)
    return codes


def _share_out(
    new_search: Callable[[Callable[[], None]], Search],
    signals: Array,
    y_type: np.dtype[Any],
    work: int,
    workers: int | None,
    advance: Callable[[int], object],
) -> Parts:
    count = signals.shape[1]
    threads = team_size(workers, min(count, count * work // _WORK_PER_THREAD))
    size = max(
        1, min(max(_WORK_PER_PIECE // work, 24), -(-count // (1 if threads == 1 else 4 * threads)))
    )
    jobs: Jobs[Parts] = Jobs(max(-(-count // size), 1))

    def new_worker() -> Callable[[int], Parts]:
        pursuit = new_search(jobs.check)

        def solve(piece: int) -> Parts:
            some = signals[:, piece * size : (piece + 1) * size]
            parts = pursuit.solve(_convert(some, y_type)) or _refuse(some, y_type)
            advance(some.shape[1])
            return parts

        return solve

    return join(jobs.run(new_worker, threads))


def _form(of_matrix: str, of_y: str) -> tuple[bool, int, np.dtype[Any], float]:
    """Single precision or not, the planes, the type that y is read in, and the data's rounding."""
    is_single, y_is_complex = of_matrix in "fF", of_y in "FDG"
    y_type = np.dtype("dDfF"[2 * is_single + y_is_complex])
    epsilon = SINGLE_EPSILON if is_single or of_y in "efF" else DOUBLE_EPSILON
    return is_single, 1 + (y_is_complex or of_matrix in "FD"), y_type, epsilon


_FORMS = {(a, b): _form(a, b) for a in "fdFD" for b in "fdFD"}


def _convert(y: Array, y_type: np.dtype[Any]) -> Array:
    if y.dtype == y_type:
        return y
    try:
        with np.errstate(over="raise", under="ignore"):
            converted = y.astype(y_type)
    except FloatingPointError:
        _refuse(y, y_type)
    if y_type.itemsize < y.itemsize and not converted.any() and y.any():
        _refuse(y, y_type)
    return converted


def _refuse(y: Array, y_type: np.dtype[Any]) -> NoReturn:
    check_finite("y", y)
    raise ValueError(f"y or its coefficients are outside the range of {y_type}")
