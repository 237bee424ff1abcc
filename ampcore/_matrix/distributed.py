"""A Dask array, whose blocks of rows stay on their workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from dask.base import compute
from dask.delayed import delayed

from .. import _native
from .._validation import Array, native_type
from .base import ImplicitMatrix, Moments, Pass, Plan, PreparedMatrix
from .centring import Centring
from .dense import DenseMatrix
from .remote_pass import Errand, pack_errand, run_errand

if TYPE_CHECKING:
    from .._native.messages import Exchange
    from .._native.pursuit import Dictionary


class DaskMatrix(ImplicitMatrix):
    _is_local = False

    def __init__(self, array: Any) -> None:
        if array.ndim != 2 or np.isnan(array.shape).any():
            raise ValueError(f"A must be a 2-D matrix of known size, not of shape {array.shape}")
        if array.dtype.kind not in "biufc" or type(array._meta) is not np.ndarray:
            raise TypeError("a Dask array A must hold numbers, in plain NumPy blocks")
        super().__init__(array.shape, native_type(array.dtype))
        if array.numblocks[1] > 1:
            rows = max(1, max(array.chunks[0]) * max(array.chunks[1]) // self.shape[1])
            array = array.rechunk((rows, -1))
        self._array = array.map_blocks(np.ascontiguousarray, self.dtype, dtype=self.dtype)

    def _blocks(self) -> list[tuple[slice, Any]]:
        """Each block that has rows. They are computed once; Dask rebuilds those that it loses."""

        def persist() -> list[tuple[slice, Any]]:
            cuts = pairwise(np.cumsum([0, *self._array.chunks[0]]).tolist())
            # The cluster holds the blocks only as long as this array is referred to.
            held = self._derived("persisted", self._array.persist)
            blocks = held.to_delayed(optimize_graph=False).ravel()
            return [
                (slice(*cut), b) for cut, b in zip(cuts, blocks, strict=True) if cut[0] < cut[1]
            ]

        return self._derived("blocks", persist)

    def _map(self, task: Callable[..., Any], argument: Callable[[slice], Any]) -> Sequence[Any]:
        """task(block, argument(its rows)) for each block."""
        return compute(  # type: ignore[no-untyped-call]
            *(
                delayed(task)(block, delayed(argument(rows), traverse=False))
                for rows, block in self._blocks()
            )
        )

    def _sum_entries(self) -> Moments:
        parts = self._map(lambda block, _: tuple(DenseMatrix(block)._moments), lambda rows: 0)
        row_sums, column_sums, row_energy, column_energy = zip(*parts, strict=True)
        return Moments(
            np.hstack(row_sums),
            np.sum(column_sums, 0),
            np.hstack(row_energy),
            np.sum(column_energy, 0),
        )

    def _forward(self, x: Array) -> Array:
        return np.hstack(self._map(lambda block, x: DenseMatrix(block)._forward(x), lambda _: x))

    def _adjoint(self, s: Array) -> Array:
        return np.sum(self._map(lambda block, s: DenseMatrix(block)._adjoint(s), s.__getitem__), 0)

    def _mixed_rows(self, weights: Array) -> Array:
        parts = self._map(
            lambda block, w: DenseMatrix(block)._mixed_rows(w.T), weights.T.__getitem__
        )
        return np.sum(parts, 0)

    def _columns(self, indices: Array) -> Array:
        return np.vstack(self._map(lambda block, j: block[:, j], lambda _: indices))

    def _distances(self, centres: Array) -> Array:
        parts = self._map(
            lambda block, c: DenseMatrix(block)._distances(c.copy()), lambda _: centres
        )
        return np.sum(parts, 0)

    def _with_column_factors(self, factors: Array) -> PreparedMatrix:
        self._blocks()  # so that the user's array is computed only once
        return DaskMatrix(self._cache["persisted"] * factors.astype(np.finfo(self.dtype).dtype))

    def _dense(self) -> Array:
        return self._array.compute()

    def _require_columns(self, solver: str) -> NoReturn:
        raise TypeError(
            f"{solver} needs the columns of A, which a Dask array keeps elsewhere; "
            "use recover, gamp or vamp, or pass A.compute()"
        )

    def _dictionary(
        self, kernels: Any, planes: int, atoms: int, exact_norms: bool = True
    ) -> Dictionary:
        self._require_columns("a greedy pursuit")

    def _passes(
        self, centring: Centring, dtype: np.dtype[Any], plan: Plan
    ) -> AbstractContextManager[Pass]:
        messages = _native.messages

        def run(exchanges: list[Exchange]) -> None:
            for exchange in exchanges:
                messages.send_inputs([exchange], *_room(self.shape[1], dtype))

                def errand(rows: slice, exchange: Exchange = exchange) -> Errand:
                    return pack_errand(exchange, centring, rows)

                z, z_var, pull, gain = zip(*self._map(run_errand, errand), strict=True)
                # The rows' update is cheap, so it is repeated here, where their state is kept.
                messages.relay_outputs([exchange], np.hstack(z), np.hstack(z_var))
                messages.receive_inputs([exchange], np.sum(pull, 0), np.sum(gain, 0))

        return nullcontext(run)


def _room(size: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    mean = np.empty(size, dtype)
    return mean, np.empty(size, mean.real.dtype)
