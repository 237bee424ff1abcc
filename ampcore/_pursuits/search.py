"""What the greedy pursuits share: their checks, and the choice of form."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _native
from .._matrix.adapters import as_matrix, is_dask_array
from .._progress import progress_bar
from .._threads import check_workers
from .._validation import (
    as_measurements,
    check_finite,
    check_flag,
    check_integer,
    check_number,
)
from .batches import convert, refuse, share_out, work_of
from .codes import NO_COLUMN_HELPS, Codes, split, warn_of_failures
from .joint import joint_search

SINGLE_EPSILON, DOUBLE_EPSILON = 2.0**-23, 2.0**-52
_UNLIMITED = 1 << 62
_FEW = 64  # a signal is expected to take at most this many atoms, whatever it may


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
        parts = pursuit.solve(y if y.dtype is y_type else convert(y, y_type)) or refuse(y, y_type)
        codes = Codes(solver, n, parts, limit > 0)
        if parts[3] >= NO_COLUMN_HELPS:
            warn_of_failures(codes, 3)
        return codes

    signals, atoms = y.reshape(m, -1), min(n_nonzero, rank)
    count = signals.shape[1]
    work = work_of(m, n, atoms)
    if kind == "joint" or work > 1000 * m * 10:
        check_finite("y", signals)  # elsewhere the kernels find it almost as soon
    with progress_bar(check_flag("progress", progress), count, "signal") as advance:
        if kind == "joint":
            span = kernels.Span(matrix._dictionary(kernels, planes, 0))
            parts = joint_search(span, convert(signals, y_type), n_nonzero, limit, epsilon)
            advance(count)
        else:
            uses_gram = kind != "Thresholding"
            dictionary = matrix._dictionary(kernels, planes, min(atoms, _FEW) * count * uses_gram)
            parts = share_out(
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
        (parts,) = split(parts)
    codes = Codes(solver, n, parts, limit > 0)
    if np.any(parts[3] >= NO_COLUMN_HELPS):
        warn_of_failures(codes, 3)
    return codes


def _form(of_matrix: str, of_y: str) -> tuple[bool, int, np.dtype[Any], float]:
    """Single precision or not, the planes, the type that y is read in, and the data's rounding."""
    is_single, y_is_complex = of_matrix in "fF", of_y in "FDG"
    y_type = np.dtype("dDfF"[2 * is_single + y_is_complex])
    epsilon = SINGLE_EPSILON if is_single or of_y in "efF" else DOUBLE_EPSILON
    return is_single, 1 + (y_is_complex or of_matrix in "FD"), y_type, epsilon


_FORMS = {(a, b): _form(a, b) for a in "fdFD" for b in "fdFD"}
