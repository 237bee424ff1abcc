"""Recognise what the user passed as A."""

from typing import Any

import numpy as np

from .._validation import as_float_array
from .base import PreparedMatrix
from .dense import DenseMatrix


def as_matrix(A: Any) -> PreparedMatrix:
    if isinstance(A, PreparedMatrix):
        return A
    return DenseMatrix(as_float_array("A", A))


def prepare(A: Any) -> PreparedMatrix:
    """Check `A` once, and keep what the solvers derive from it for later calls.

    The result is accepted wherever `A` is, and threads may share it. It holds its own copy of the
    entries, so later changes to `A` do not reach it. A read-only memory map is not copied; its
    file must not change.

    Parameters
    ----------
    A : array_like, shape (m, n)

    Returns
    -------
    PreparedMatrix
    """
    if isinstance(A, PreparedMatrix):
        return A
    array = as_float_array("A", A)
    is_read_only_file = isinstance(A, np.memmap) and A.mode == "r"
    matrix = DenseMatrix(array if is_read_only_file else array.copy(order="K"))
    matrix._moments  # noqa: B018 - refuses NaN now, not at the first solve
    return matrix
