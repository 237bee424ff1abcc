"""Dense matrices, used where they lie in either order."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._memory import copy_of
from .._threads import team, team_size
from .._validation import Array, non_finite_error
from .base import (
    THREADED_ENTRIES,
    Moments,
    Pass,
    Plan,
    PreparedMatrix,
    by_planes,
    check_entry_size,
    in_step,
    kernel_type,
    separate_pass,
)
from .centring import Centring

if TYPE_CHECKING:
    from .._native.messages import Exchange
    from .._native.pursuit import Dictionary

# Entries that a thread reads between checks for Ctrl-C: at most about 0.05 s from memory.
_CHUNK = 1 << 25
# A second thread pays once each gets this many bytes; waking it takes about 0.1 ms.
_BYTES_PER_THREAD = 1 << 23
# Matrix products beat a fused pass for each signal from this many signals on.
_MANY_SIGNALS = 8
_FEW_SIGNALS = 6  # and they go on until fewer than this many are left
# The whole Gram matrix pays once about half of its columns are wanted, and this many more to cover
# the set-up. With very long rows it is slower to read a Gram column than to compute it.
_GRAM_ATOMS = 200
_GRAM_BYTES = 1 << 29
_GRAM_ASPECT = 64


class DenseMatrix(PreparedMatrix):
    _factors: Array | None = None  # what the kernels multiply each column by

    def __init__(self, array: Array) -> None:
        if array.ndim != 2:
            raise ValueError(f"A must be a 2-D matrix, not of shape {array.shape}")
        super().__init__(array.shape, array.dtype)
        flags = array.flags
        self._array = array if flags.forc and flags.aligned else copy_of(array)

    def __setstate__(self, state: dict[str, Any]) -> None:
        DenseMatrix.__init__(self, state["_array"])  # a received buffer may start anywhere

    @property
    def _by_columns(self) -> bool:
        """Whether columns are contiguous. A single line counts as the long way."""
        flags = self._array.flags
        return flags.f_contiguous and not (flags.c_contiguous and self.shape[0] == 1)

    @property
    def _lines(self) -> Array:
        """The columns or the rows, whichever are contiguous, as the rows of a C-ordered array."""
        return self._array.T if self._by_columns else self._array

    def _dense(self) -> Array:
        return self._array

    def _dictionary(
        self, kernels: Any, planes: int, atoms: int, exact_norms: bool = True
    ) -> Dictionary:
        key = kernels, planes
        # Atoms are counted over all calls. Each costs a Gram column, until all have been computed.
        dictionary, wanted = self._cache.get(key) or (None, 0)
        if dictionary is None:
            array, dtype = self._array, kernel_type(kernels, self.dtype)
            array = array if array.dtype == dtype else copy_of(array, dtype)
            dictionary = kernels.DenseDictionary(array, planes)
            if not dictionary.in_range:
                self._moments  # noqa: B018 - says what is wrong, unless A is zero
        n = self.shape[1]
        if wanted < _GRAM_ATOMS + n // 2 <= wanted + atoms:
            m, entry = self.shape[0], kernels.REAL.itemsize * planes
            if n * n * entry <= _GRAM_BYTES and n <= _GRAM_ASPECT * m:
                dictionary = dictionary.with_gram()
        self._cache[key] = dictionary, wanted + atoms
        return dictionary

    def _chunks(self, threads: int = 1) -> list[range]:
        count, length = self._lines.shape
        step = threads * max(_CHUNK // length, 16)
        return [range(start, min(start + step, count)) for start in range(0, count, step)]

    def _sum_entries(self) -> Moments:
        lines, is_complex = self._lines, self.dtype.kind == "c"
        along = np.zeros((2, lines.shape[1] * (1 + is_complex)))
        across = np.zeros((len(lines), 3))
        for chunk in self._chunks():
            rows = slice(chunk.start, chunk.stop)
            _native.messages.line_moments(
                lines[rows], along, across[rows], *self._line_factors(rows)
            )
        self._check_entries(across[:, 1])
        along_sums, along_energy = along
        across_sums, across_energy = across[:, 0], across[:, 1]
        if is_complex:
            along_sums, along_energy = along[0].view(complex), along[1, ::2] + along[1, 1::2]
            across_sums = across_sums + 1j * across[:, 2]
        if self._by_columns:
            return Moments(along_sums, across_sums, along_energy, across_energy)
        return Moments(across_sums, along_sums, across_energy, along_energy)

    def _line_factors(self, lines: slice) -> tuple[Array | None, Array | None]:
        """The factors of the real numbers along a line, and those of these lines."""
        if self._factors is None:
            return None, None
        if self._by_columns:
            return None, self._factors[lines]
        return self._factors.repeat(1 + (self.dtype.kind == "c")), None

    def _check_entries(self, line_energy: Array) -> None:
        worst = int(np.argmax(line_energy))  # the first NaN, if there is one
        line = self._lines[worst]
        if not np.isfinite(line).all():
            raise non_finite_error("A")
        size = (line_energy[worst] / line.size) ** 0.5
        check_entry_size(size or 1e-300 * self._array.any(), self.dtype)

    def _forward(self, x: Array) -> Array:
        return by_planes(self._array.__matmul__, x, self.dtype)

    def _adjoint(self, s: Array) -> Array:
        return by_planes(self._array.__rmatmul__, s.conj(), self.dtype).conj()

    def _distances(self, centres: Array) -> Array:
        lines, sums = self._lines, np.zeros(self.shape[1])
        for chunk in self._chunks():
            some = slice(chunk.start, chunk.stop)
            own = some if self._by_columns else slice(None)
            _native.messages.add_distances(lines[some], centres[own], sums[own], self._by_columns)
        return sums

    def _with_column_factors(self, factors: Array) -> PreparedMatrix:
        return ScaledDenseMatrix(self._array, factors)

    def _plan(self, signals: int, workers: int | None) -> Plan:
        if signals >= _MANY_SIGNALS:
            shares = signals // (2 * _MANY_SIGNALS) if self._array.size >= THREADED_ENTRIES else 1
            return in_step(self.shape, signals, team_size(workers, shares))
        shares = min(self._array.nbytes // _BYTES_PER_THREAD, len(self._lines))
        return Plan(threads=team_size(workers, shares))

    def _passes(
        self, centring: Centring, dtype: np.dtype[Any], plan: Plan
    ) -> AbstractContextManager[Pass]:
        if plan.group > 1:
            return self._group_passes(centring, dtype)
        return self._fused_passes(centring, plan.threads)

    @contextmanager
    def _group_passes(self, centring: Centring, dtype: np.dtype[Any]) -> Iterator[Pass]:
        """Matrix products, until so few signals are left that fused passes are quicker."""
        products = DenseProducts(self._array, self._factors, centring)
        together = separate_pass(products, self.shape[1], dtype)
        has_thinned = False
        with self._fused_passes(centring, 1) as apart:

            def run(exchanges: list[Exchange]) -> None:
                # There is no way back: a pass by columns leaves out what the products go on from.
                nonlocal has_thinned
                has_thinned |= len(exchanges) < _FEW_SIGNALS and not exchanges[0].inputs.starting
                (apart if has_thinned else together)(exchanges)

            yield run

    @contextmanager
    def _fused_passes(self, centring: Centring, threads: int) -> Iterator[Pass]:
        offsets = centring.row_offsets, centring.column_offsets
        along, across = offsets if self._by_columns else offsets[::-1]
        fused = _native.messages.DensePass(
            self._lines, self._by_columns, along, across, centring.unit, threads, self._factors
        )

        def run_share(chunk: range, worker: int) -> None:
            first, last = (chunk.start + len(chunk) * k // threads for k in (worker, worker + 1))
            fused.run(worker, first, last)

        tasks = [partial(run_share, chunk) for chunk in self._chunks(threads)]
        with team(threads) as run_all:

            def run(exchanges: list[Exchange]) -> None:
                for exchange in exchanges:
                    fused.open(exchange)
                    for task in tasks:
                        run_all(task)
                    fused.close()

            yield run


class ScaledDenseMatrix(DenseMatrix):
    """array * factors, without a copy. It serves the Bayesian solvers, not the pursuits."""

    _factors: Array

    def __init__(self, array: Array, factors: Array) -> None:
        super().__init__(array)
        self._factors = factors

    def _dense(self) -> Array:
        return self._array * self._factors.astype(self._array.real.dtype)

    def _scaled(self, factors: Array) -> Array:
        return self._array * (self._factors * factors)

    def _columns(self, indices: Array) -> Array:
        columns = self._array[:, indices]
        columns *= self._factors[indices]
        return columns

    def _forward(self, x: Array) -> Array:
        return super()._forward(x * self._factors)

    def _adjoint(self, s: Array) -> Array:
        return super()._adjoint(s) * self._factors

    def _mixed_rows(self, weights: Array) -> Array:
        return (weights.astype(self.dtype) @ self._array) * self._factors


class DenseProducts:
    def __init__(self, array: Array, factors: Array | None, centring: Centring) -> None:
        self._array, self._scale = array, 1 / centring.unit
        self._factors = [np.ones(size, array.real.dtype) for size in array.shape]
        if factors is not None:
            self._factors[1][:] = factors
        self._offsets = [
            o.astype(array.dtype) for o in (centring.row_offsets, centring.column_offsets)
        ]

    def forward(self, mean: Array, var: Array) -> tuple[Array, Array]:
        return self._multiply(False, mean, var)

    def adjoint(self, mean: Array, var: Array) -> tuple[Array, Array]:
        return self._multiply(True, mean, var)

    def _multiply(self, is_adjoint: bool, mean: Array, var: Array) -> tuple[Array, Array]:
        array, order = (self._array, 1) if is_adjoint else (self._array.T, -1)
        factors, offsets = self._factors[::order], self._offsets[::order]
        split = mean.dtype != array.dtype  # a real matrix takes each plane as a signal
        left = np.concatenate([mean.real, mean.imag]) if split else mean
        kernels = _native.products_single if var.itemsize == 4 else _native.products_double
        product, out_var = kernels.centred_products(
            array,
            factors[0],
            factors[1],
            offsets[0],
            offsets[1],
            self._scale,
            is_adjoint,
            left,
            var,
        )
        return product[: len(mean)] + 1j * product[len(mean) :] if split else product, out_var
