"""SciPy's sparse arrays and matrices, held by columns."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from .. import _native
from .._validation import Array, check_finite, native_type
from .base import (
    SMALL_ENTRIES,
    Moments,
    Pass,
    Plan,
    PreparedMatrix,
    by_planes,
    check_entry_size,
    kernel_type,
)
from .centring import Centring

if TYPE_CHECKING:
    from .._native.messages import Exchange, SparseColumns
    from .._native.pursuit import Dictionary

_CHUNK = 1 << 22  # non-zeros and columns between checks for Ctrl-C
_DECOMPOSABLE = 3000  # on the short side; beyond it, conjugate gradients are quicker


def checked_columns(A: Any, copy: bool) -> Any:
    """`A` as a canonical CSC array of a native type. SciPy's own conversions trust the indices."""
    if A.ndim != 2:
        raise ValueError(f"A must be a 2-D matrix, not of shape {A.shape}")
    if A.dtype.kind not in "biufc":
        raise TypeError(f"A must hold numbers, not {A.dtype}")
    if A.shape[0] >= 1 << 31:
        raise ValueError(f"a sparse A must have fewer than 2^31 rows, not {A.shape[0]}")
    try:
        if A.format == "lil":
            if list(map(len, A.rows)) != list(map(len, A.data)) or len(A.rows) != A.shape[0]:
                raise ValueError("each row needs as many values as indices")
            A = A.tocsr()
        # A new object over the same arrays, because checking may rebind them.
        if A.format in ("csr", "csc", "bsr"):
            A = type(A)((A.data, A.indices, A.indptr), shape=A.shape)
            A.check_format(full_check=True)
            if np.any(A.indptr[1:] < A.indptr[:-1]):
                raise ValueError("the index pointer must not fall")
        elif A.format == "dia":
            A = type(A)((A.data, A.offsets), shape=A.shape)
        elif A.format == "coo":
            A = type(A)((A.data, A.coords), shape=A.shape)
    except ValueError as error:
        raise ValueError(f"A is not a well-formed sparse matrix: {error}") from error
    columns = sparse.csc_array(A.astype(native_type(A.dtype), copy=False))
    if A.format == "csc" and (copy or not columns.has_canonical_format):
        columns = columns.copy()
    columns.sum_duplicates()
    return columns


class SparseMatrix(PreparedMatrix):
    def __init__(self, columns: Any) -> None:
        super().__init__(columns.shape, columns.dtype)
        self._array = columns

    def _dense(self) -> Array:
        return self._array.toarray()

    def _entries(self) -> Any:
        return self._array

    def _columns(self, indices: Array) -> Array:
        return self._array[:, indices].toarray()

    def _mixed_rows(self, weights: Array) -> Array:
        return weights.astype(self.dtype) @ self._array

    def _distances(self, centres: Array) -> Array:
        array, (m, n) = self._array, self.shape
        counts = np.diff(array.indptr)
        stored = np.abs(array.data - centres.repeat(counts))
        stored = sparse.csr_array((stored, array.indices, array.indptr), shape=(n, m))
        return stored @ np.ones(m) + (m - counts) * np.abs(centres)

    def _with_column_factors(self, factors: Array) -> PreparedMatrix:
        array = self._array
        values = array.data * factors.astype(array.data.real.dtype).repeat(np.diff(array.indptr))
        return SparseMatrix(sparse.csc_array((values, array.indices, array.indptr), self.shape))

    def _density(self) -> float:
        return self._array.nnz / self._work()

    def _is_explicit(self) -> bool:
        return self._work() <= 16 * SMALL_ENTRIES

    def _is_decomposable(self) -> bool:
        return min(self.shape) <= _DECOMPOSABLE

    def _vamp_bytes(self) -> int:
        return 16 * (2 * self._array.nnz + 4 * min(self.shape) ** 2 * self._is_decomposable())

    def _scaled(self, factors: Array) -> Any:
        return self._array @ sparse.diags_array(factors)

    def _forward(self, x: Array) -> Array:
        return by_planes(self._array.__matmul__, x, self.dtype)

    def _adjoint(self, s: Array) -> Array:
        return by_planes(self._array.T.__matmul__, s.conj(), self.dtype).conj()

    def _sum_entries(self) -> Moments:
        array, (m, n) = self._array, self.shape
        check_finite("A", array.data)
        if array.nnz:
            check_entry_size(float(np.abs(array.data).max()), self.dtype)
        values = array.data.astype(np.promote_types(self.dtype, float), copy=False)
        sums = []
        for data in (values, np.square(np.abs(values))):
            table = sparse.csc_array((data, array.indices, array.indptr), shape=self.shape)
            sums += [table @ np.ones(n), table.T @ np.ones(m)]
        return Moments(*sums)

    def _sparse_columns(self, unit: float) -> SparseColumns:
        return _native.messages.SparseColumns(*_parts(self._array, self.dtype), unit)

    def _cuts(self) -> list[int]:
        """Column numbers that part the matrix into pieces of bounded work."""
        work = self._array.indptr + 8 * np.arange(self.shape[1] + 1)
        return [*np.searchsorted(work, np.arange(0, work[-1], _CHUNK)).tolist(), self.shape[1]]

    def _plan(self, signals: int, workers: int | None) -> Plan:
        return self._one_signal_per_thread(signals, workers, self._array.nnz)

    @contextmanager
    def _passes(self, centring: Centring, dtype: np.dtype[Any], plan: Plan) -> Iterator[Pass]:
        unit, cuts = centring.unit, self._derived("cuts", self._cuts)
        offsets = centring.row_offsets / unit, centring.column_offsets / unit
        planes = 1 + (dtype.kind == "c")
        fused = _native.messages.SparsePass(self._sparse_columns(unit), *offsets, planes)

        def run(exchanges: list[Exchange]) -> None:
            for exchange in exchanges:
                fused.open(exchange)
                for first, last in pairwise(cuts):
                    fused.run(first, last)
                fused.close()

        yield run

    def _dictionary(
        self, kernels: Any, planes: int, atoms: int, exact_norms: bool = True
    ) -> Dictionary:
        def build() -> Dictionary:
            norms, dtype = self._moments.column_energy**0.5, kernel_type(kernels, self.dtype)
            columns, rows = (_parts(array, dtype) for array in (self._array, self._array.tocsr()))
            return kernels.SparseDictionary(columns, rows, norms, planes)

        return self._derived((kernels, planes), build)


def _parts(array: Any, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
    """A compressed matrix's values, places and starts, as the kernels read them."""
    parts = ((array.data, dtype), (array.indices, np.int32), (array.indptr, np.intp))
    values, places, starts = (np.require(part, kind, ["C", "A"]) for part, kind in parts)
    return values, places, starts
