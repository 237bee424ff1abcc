"""EP's linear step: a Cholesky factorisation each time, on SciPy's BLAS alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import _native
from .._matrix.base import PreparedMatrix
from .._memory import require_memory
from .._validation import Array
from .linear_step import LinearStep, Pair

if TYPE_CHECKING:
    from .._native.factors import Factors


class ExactStep(LinearStep):
    """Unlike the copy of A that it works on, it must not be shared among threads."""

    first_step = 0.85

    def __init__(self, matrix: PreparedMatrix, unit: float, planes: int) -> None:
        if not matrix._is_explicit():
            raise ValueError("ep would have to make this large A dense; use recover, gamp or vamp")
        require_memory(matrix._ep_bytes(), "ep's factorisation", "gamp")
        is_tall = matrix.shape[0] > matrix.shape[1]

        def wide_copy() -> Array:
            array = matrix._dense()
            return np.multiply(
                array.conj().T if is_tall else array, np.float64(1 / unit), order="F"
            )

        self._factors: Factors = _native.factors.Factors(
            matrix._derived("wide copy", wide_copy),
            is_tall,
            matrix._moments.row_energy.copy(),
            planes,
            _native.messages.VAGUE_VARIANCE,
        )

    def forward(self, x: Array) -> Array:
        return self._factors.forward(x)

    def exchange(self, pairs: Sequence[Pair]) -> list[bool]:
        return [self._factors.exchange(*pair) for pair in pairs]
