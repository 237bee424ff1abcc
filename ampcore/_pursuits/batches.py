"""Signals on their way to a compiled search: in its precision, and in pieces for the threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._threads import Jobs, team_size
from .._validation import Array, check_finite
from .codes import Parts, join

if TYPE_CHECKING:
    from .._native.pursuit import Search

# Multiplications, at about 20 per nanosecond, that pay for a thread or fill one piece of a batch.
_WORK_PER_THREAD = 1 << 24
_WORK_PER_PIECE = 1 << 27


def work_of(m: int, n: int, atoms: int) -> int:
    """About how many multiplications one signal takes."""
    return m * n + atoms * (atoms + 20) * (m + n) // 2 + 20_000


def share_out(
    new_search: Callable[[Callable[[], None]], Search],
    signals: Array,
    y_type: np.dtype[Any],
    work: int,
    workers: int | None,
    advance: Callable[[int], object],
) -> Parts:
    count = signals.shape[1]
    threads = team_size(workers, min(count, count * work // _WORK_PER_THREAD))
    size = max(
        1, min(max(_WORK_PER_PIECE // work, 24), -(-count // (1 if threads == 1 else 4 * threads)))
    )
    jobs: Jobs[Parts] = Jobs(max(-(-count // size), 1))

    def new_worker() -> Callable[[int], Parts]:
        pursuit = new_search(jobs.check)

        def solve(piece: int) -> Parts:
            some = signals[:, piece * size : (piece + 1) * size]
            parts = pursuit.solve(convert(some, y_type)) or refuse(some, y_type)
            advance(some.shape[1])
            return parts

        return solve

    return join(jobs.run(new_worker, threads))


def convert(y: Array, y_type: np.dtype[Any]) -> Array:
    if y.dtype == y_type:
        return y
    try:
        with np.errstate(over="raise", under="ignore"):
            converted = y.astype(y_type)
    except FloatingPointError:
        refuse(y, y_type)
    if y_type.itemsize < y.itemsize and not converted.any() and y.any():
        refuse(y, y_type)
    return converted


def refuse(y: Array, y_type: np.dtype[Any]) -> NoReturn:
    check_finite("y", y)
    raise ValueError(f"y or its coefficients are outside the range of {y_type}")
