"""Recognise what the user passed as A."""

import sys
from typing import Any

import numpy as np

from .._memory import copy_of
from .._validation import as_float_array
from .base import PreparedMatrix
from .dense import DenseMatrix


def as_matrix(A: Any) -> PreparedMatrix:
    if type(A) is np.ndarray:
        return DenseMatrix(as_float_array("A", A))
    return _special(A, False) or DenseMatrix(as_float_array("A", A))


def _special(A: Any, copy: bool) -> PreparedMatrix | None:
    """A matrix that is not a dense array. Its library is already imported, or it is none."""
    if isinstance(A, PreparedMatrix):
        return A
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(A):
        from .sparse import SparseMatrix, checked_columns

        return SparseMatrix(checked_columns(A, copy))
    if is_dask_array(A):
        from .distributed import DaskMatrix

        return DaskMatrix(A)
    if hasattr(type(A), "matvec") or "matvec" in getattr(A, "__dict__", ()):
        from .operator import OperatorMatrix

        return OperatorMatrix(A)
    return None


def is_dask_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def prepare(A: Any) -> PreparedMatrix:
    """Check `A` once, and keep what the solvers derive from it for later calls.

    The result is accepted wherever `A` is, and threads may share it. It holds its own copy of the
    entries, so later changes to `A` do not reach it. A read-only memory map or an operator is not
    copied, and must not change.

    Parameters
    ----------
    A : array_like, sparse matrix or operator, shape (m, n)

    Returns
    -------
    PreparedMatrix

    Examples
    --------
    >>> import ampcore
    >>> prepared = ampcore.prepare([[1, 0, 1], [0, 1, 1]])
    >>> [ampcore.omp(prepared, y).support.nonzero()[0] for y in ([2, 0], [3, 3])]
    [array([0]), array([2])]
    """
    matrix = _special(A, True)
    if matrix is None:
        array = as_float_array("A", A)
        is_read_only_file = isinstance(A, np.memmap) and A.mode == "r"
        matrix = DenseMatrix(array if is_read_only_file else copy_of(array))
    matrix._moments  # noqa: B018 - refuses NaN now, not at the first solve
    return matrix
