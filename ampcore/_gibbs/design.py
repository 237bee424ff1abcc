"""The columns that the sampler chooses among, and what its dense part needs of them."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._matrix.base import SMALL_ENTRIES, PreparedMatrix
from .._memory import fits, require_memory
from .._validation import Array

# After the n columns of A come two more. The sum of them all gives x a common mean, and a constant
# gives y an offset. If there are outliers, the kernels add a column of the identity for each row.
MEAN, OFFSET, EXTRAS = 0, 1, 2

_SPARSE = 0.1  # the share of non-zeros up to which a large sparse matrix stays sparse
_DECOMPOSABLE = 3000  # on the short side: a few seconds


class Spectrum(NamedTuple):
    """A A^H = axes @ diag(gains) @ axes^H, without the directions that A does not reach."""

    axes: Array
    gains: Array
    rotated: Array  # axes^H times each column
    loadings: Array  # its squared moduli


def stays_sparse(matrix: PreparedMatrix) -> bool:
    is_thin = matrix._density() < _SPARSE and matrix._work() > SMALL_ENTRIES
    return is_thin or not matrix._is_explicit()


def design_bytes(matrix: PreparedMatrix, is_complex: bool) -> float:
    """Infinite if the entries are not at hand."""
    if not matrix._has_entries():
        return np.inf
    entries = matrix._work() * (4 * matrix._density() if stays_sparse(matrix) else 1)
    # A chain's own arrays come to some hundreds of numbers for each column, up to a bound.
    return (16 if is_complex else 8) * (entries + min(400 * sum(matrix.shape), 1 << 25))


class Design:
    """A / unit in double precision, with each row times its weight. Signals and threads share it.

    Attributes
    ----------
    columns : ndarray or compressed columns, shape (m, n + EXTRAS)
    order : ndarray or None
        The column of A that each of the first n is. A sparse matrix is reordered so that columns
        which share rows are near each other, since the sampler works through it in windows.
    sizes : ndarray
        What the two extra columns were divided by, to give them unit norm.
    """

    def __init__(
        self, matrix: PreparedMatrix, unit: float, is_complex: bool, weights: Array | None
    ) -> None:
        require_memory(design_bytes(matrix, is_complex), "the sampler", "gamp")
        self.m, self.n = m, n = matrix.shape
        self.dtype = np.dtype(complex if is_complex else float)
        self.weights = np.ones(m) if weights is None else weights
        self.order: Array | None = None
        entries, self.is_sparse = matrix._scaled(np.full(n, 1 / unit)), stays_sparse(matrix)
        extras = self.weights[:, None] * np.column_stack([entries.sum(axis=1), np.ones(m)])
        # Columns that cancel leave only rounding errors in their sum.
        extras[:, MEAN] *= np.linalg.norm(extras[:, MEAN]) > 1e-6
        norms = np.linalg.norm(extras, axis=0)
        self.sizes = np.where(norms > 0, norms, 1)
        extras = extras / self.sizes
        self.columns: Any
        if self.is_sparse:
            self._hold_sparse(entries, extras)
            return
        self.columns = _aligned_rows(m, n + EXTRAS, self.dtype)
        self.columns[:, :n] = entries if isinstance(entries, np.ndarray) else entries.toarray()
        self.columns[:, n:] = extras
        if weights is not None:
            self.columns[:, :n] *= weights[:, None]
        planes = self.columns.view(float)
        self.energy = np.einsum("ij,ij->j", planes, planes).reshape(n + EXTRAS, -1).sum(axis=1)

    def _hold_sparse(self, entries: Any, extras: Array) -> None:
        from scipy import sparse
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        links = sparse.csr_array(entries != 0)
        graph = sparse.block_array([[None, links.T], [links, None]], format="csr")
        nodes = reverse_cuthill_mckee(graph, symmetric_mode=True)
        self.order = nodes[nodes < self.n]
        entries = sparse.csc_array(sparse.diags_array(self.weights) @ entries)[:, self.order]
        self.columns = sparse.hstack([entries, sparse.csc_array(extras)], "csc", self.dtype)
        self.energy = abs(self.columns).power(2).sum(axis=0)

    def reordered(self, values: Array) -> Array:
        """From the order of A's columns to this one's, along the last axis."""
        return values if self.order is None else values[..., self.order]

    def restored(self, values: Array) -> Array:
        return values if self.order is None else values[..., np.argsort(self.order)]

    @property
    def has_full_rank(self) -> bool:
        """Whether no two x give the same A @ x, the columns of zeros apart."""
        return len(self.spectrum.gains) >= int(np.count_nonzero(self.energy[: self.n]))

    def dense_columns(self, indices: list[int]) -> Array:
        return self.columns[:, indices].toarray() if self.is_sparse else self.columns[:, indices]

    @property
    def is_decomposable(self) -> bool:
        short = min(self.m, self.n)
        size = self.dtype.itemsize * (4 * self.m * self.n + 4 * short**2)
        return not self.is_sparse and short <= _DECOMPOSABLE and fits(size)

    @cached_property
    def spectrum(self) -> Spectrum:
        A = self.columns[:, : self.n]
        if self.m <= self.n:
            axes = np.linalg.eigh(A @ A.conj().T)[1]
        else:
            axes = np.linalg.svd(A, full_matrices=False)[0]
        rotated = _aligned_rows(axes.shape[1], self.n + EXTRAS, self.dtype)
        np.matmul(axes.conj().T, self.columns, out=rotated)
        loadings = np.abs(rotated) ** 2
        gains = loadings[:, : self.n].sum(axis=1)
        kept = gains > 1e-15 * gains.max()
        if kept.all():
            return Spectrum(np.ascontiguousarray(axes), gains, rotated, loadings)
        return Spectrum(
            np.ascontiguousarray(axes[:, kept]), gains[kept], rotated[kept], loadings[kept]
        )


def _aligned_rows(rows: int, columns: int, dtype: np.dtype[Any]) -> Array:
    """An empty matrix in which each row starts on a cache line."""
    line = 64 // dtype.itemsize
    stride = -(-columns // line) * line
    memory = np.empty(rows * stride + line, dtype)
    skip = -memory.ctypes.data % 64 // dtype.itemsize
    return memory[skip : skip + rows * stride].reshape(rows, stride)[:, :columns]
