"""The matrix as SwAMP's sweeps read it: one column after another."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import _native
from .._matrix.base import PreparedMatrix
from .._matrix.centring import Centring, centre
from .._memory import require_memory
from .._validation import Array

if TYPE_CHECKING:
    from .._native.messages import Exchange, Sweep

# A fuller matrix can have a mean that the sweeps cannot bear, and is quicker to sweep as dense.
_SPARSE = 0.25
_COLUMN_WORK = 20  # what it costs to start on a sparse column, in entries


class Sweeper(NamedTuple):
    centring: Centring
    new_sweep: Callable[[Exchange], Sweep]
    entries: int  # about how many a sweep visits
    is_sparse: bool


def sweeper_of(matrix: PreparedMatrix, centring: Centring) -> Sweeper:
    messages = _native.messages
    if matrix._density() < _SPARSE:  # a centred column would touch every row
        plain = centre(matrix, False)
        sparse = matrix._sparse_columns(plain.unit)
        entries = sparse.count + _COLUMN_WORK * matrix.shape[1]
        return Sweeper(plain, partial(messages.SparseSweep, sparse), entries, True)
    columns = matrix._derived(
        ("columns", centring.corner), lambda: _bordered_columns(matrix._dense(), centring)
    )
    return Sweeper(centring, partial(messages.Sweep, columns), columns.size, False)


def _bordered_columns(array: Array, centring: Centring) -> Array:
    """The centred matrix and its border in the solvers' units, one column per row."""
    (m, n), extras, dtype = array.shape, len(centring.corner), array.dtype
    messages = _native.messages
    stride = (m + extras + messages.SWEEP_PADDING + 15) // 16 * 16  # whole cache lines
    size = (n + extras) * stride * dtype.itemsize
    require_memory(size, "swamp's copy of A", "gamp")
    memory = np.zeros(size + 64, np.uint8)  # its pages are cleared as they are written
    padded = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(-1, stride)
    columns = padded[:, : m + extras]
    row_offsets = centring.row_offsets.astype(dtype)
    scales = (centring.live_rows[:m] / centring.unit).astype(array.real.dtype)
    width = max((1 << 15) // m, 16)  # transposing is fastest in pieces that stay in cache
    for first in range(0, n, width):
        cut = slice(first, min(first + width, n))
        piece = np.subtract(array.T[cut], row_offsets, out=columns[cut, :m])
        piece -= centring.column_offsets[cut, None].astype(dtype)
        piece *= scales
    columns[centring.live_columns == 0] = 0
    if centring.border_rows is not None:
        columns[:n, m:] = centring.border_rows.T
        columns[n:, :m] = centring.border_columns
        columns[n:, m:] = np.diag(centring.corner)
    return padded
