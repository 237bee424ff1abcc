"""Products of a dense matrix with many signals at once, by matrix multiplication."""

from collections.abc import Iterator

import numpy as np

from .._validation import Array
from .centring import Centring

# A matrix of up to this many entries is centred and squared once; a larger one, a panel at a time.
_PANEL = 1 << 21


class PanelProducts:
    def __init__(self, array: Array, by_columns: bool, centring: Centring) -> None:
        self._array, self._centring = array, centring
        m, n = array.shape
        width = max(_PANEL // (m if by_columns else n), 1)
        cuts = [slice(k, k + width) for k in range(0, n if by_columns else m, width)]
        self._cuts = [(slice(None), cut) if by_columns else (cut, slice(None)) for cut in cuts]
        self._whole = self._panel(*self._cuts[0]) if len(cuts) == 1 else None

    def _panel(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        centring, dtype = self._centring, self._array.dtype
        centred = self._array[rows, columns] - centring.row_offsets[rows, None].astype(dtype)
        centred -= centring.column_offsets[columns].astype(dtype)
        centred *= float(1 / centring.unit)
        return centred, np.square(np.abs(centred) if dtype.kind == "c" else centred)

    def _panels(self) -> Iterator[tuple[slice, slice, Array, Array]]:
        for rows, columns in self._cuts:
            yield rows, columns, *(self._whole or self._panel(rows, columns))

    def forward(self, mean: Array, var: Array) -> tuple[Array, Array]:
        if self._whole:
            return multiply(mean, self._whole[0].T), var @ self._whole[1].T
        out_mean, out_var = _zeros_for(mean, var, self._array.shape[0])
        for rows, columns, centred, squares in self._panels():
            out_mean[:, rows] += multiply(mean[:, columns], centred.T)
            out_var[:, rows] += var[:, columns] @ squares.T
        return out_mean, out_var

    def adjoint(self, mean: Array, var: Array) -> tuple[Array, Array]:
        if self._whole:
            return multiply(mean.conj(), self._whole[0]).conj(), var @ self._whole[1]
        out_mean, out_var = _zeros_for(mean, var, self._array.shape[1])
        for rows, columns, centred, squares in self._panels():
            out_mean[:, columns] += multiply(mean[:, rows].conj(), centred)
            out_var[:, columns] += var[:, rows] @ squares
        return out_mean.conj(), out_var


def multiply(left: Array, right: Array) -> Array:
    """left @ right, without making a complex copy of a real `right`."""
    if left.dtype.kind == "c" and right.dtype.kind != "c":
        real, imaginary = np.array([left.real, left.imag]) @ right
        return real + 1j * imaginary
    return left @ right


def _zeros_for(mean: Array, var: Array, size: int) -> tuple[Array, Array]:
    return np.zeros((len(mean), size), mean.dtype), np.zeros((len(var), size), var.dtype)
