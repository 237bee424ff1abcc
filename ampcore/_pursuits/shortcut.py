"""`irls` for p = 1 by a compiled greedy search, whose answer stands if it is proven optimal."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._matrix.base import PreparedMatrix
from .._progress import Advance
from .._validation import Array
from .batches import share_out, work_of
from .codes import CONVERGED, EXACT_FIT, Parts

if TYPE_CHECKING:
    from .._native.pursuit import Search

# Without the entries, a search gives up before its QR factors cost this many multiplications.
_QR_WORK = 4e9
_FEW = 64  # atoms that a signal is expected to take


def shortcut(
    matrix: PreparedMatrix,
    signals: Array,
    radius: float,
    epsilon: float,
    tolerance: float,
    max_steps: int,
    workers: int | None,
    advance: Advance,
) -> Parts:
    """In double precision. Only the signals whose outcome is CONVERGED have been solved."""
    (m, n), kernels = matrix.shape, _native.pursuit_double
    planes = 1 + ("c" in (matrix.dtype.kind, signals.dtype.kind))
    # An exact fit with more than half as many atoms as rows is seldom OMP's to find.
    atoms = min(m if planes == 1 else m // 2 + 1, n)
    if not matrix._is_explicit():
        atoms = min(atoms, int((_QR_WORK / m) ** 0.5) // planes + 1)
    expected = min(atoms // 2, _FEW)
    dictionary = matrix._dictionary(kernels, planes, expected * signals.shape[1], False)
    kind = kernels.Homotopy if planes == 1 else kernels.ProvenFit

    def new_search(check: Callable[[], None]) -> Search:
        return kind(dictionary, atoms, radius, max_steps, epsilon, tolerance, check)

    y_type = np.dtype(complex if signals.dtype.kind == "c" else float)
    workers = workers if matrix._allows_threads() else 1
    parts = share_out(new_search, signals, y_type, work_of(m, n, expected), workers, advance)
    parts[3][parts[3] == EXACT_FIT] = CONVERGED  # a zero y, which never reaches the search
    return parts
