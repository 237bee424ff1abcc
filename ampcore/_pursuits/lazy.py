"""Codes of a Dask array of signals, computed block by block when they are asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from dask.array.core import from_delayed
from dask.delayed import delayed
from scipy import sparse

from .._matrix.adapters import prepare
from .codes import Codes


@dataclass(frozen=True, eq=False)
class LazyCodes:
    """The fields of `Codes` as Dask arrays, and `x_sparse` as a ``dask.delayed`` object."""

    x: Any
    support: Any
    converged: Any
    status: Any
    n_iter: Any
    residual_norm: Any
    x_sparse: Any


def lazy_codes(solve: Callable[[Any, Any], Codes], A: Any, y: Any) -> Any:
    """`solve(A, signals)` is a pursuit with its options."""
    if np.isnan(y.shape).any():
        raise ValueError(f"y must be of known size, not of shape {y.shape}")
    matrix = prepare(A)
    example = solve(matrix, np.zeros((len(y), 0), y.dtype))  # refuses bad arguments now
    y, shared = y.rechunk({0: -1}), delayed(matrix, traverse=False)
    blocks = [delayed(solve)(shared, block) for block in y.to_delayed().ravel()]

    def gather(name: str) -> Any:
        field = getattr(example, name)
        pieces = [
            from_delayed(delayed(attrgetter(name))(block), (*field.shape[:-1], size), field.dtype)  # type: ignore[no-untyped-call]
            for block, size in zip(blocks, y.chunks[1], strict=True)
        ]
        return np.concatenate(pieces, axis=-1)

    names = ("x", "support", "converged", "status", "n_iter", "residual_norm")
    pieces = [block.x_sparse for block in blocks]
    return LazyCodes(*map(gather, names), delayed(partial(sparse.hstack, format="csc"))(pieces))  # type: ignore[call-arg]
