"""The options that all iterative solvers share, and the warm start that one of them gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ._models.base import Channel, Prior
from ._results import Fit, Result
from ._threads import check_workers
from ._validation import Array, check_flag, check_integer, check_number


@dataclass(frozen=True)
class Options:
    max_iter: int
    tol: float | None
    start: Result | None
    callback: Callable[[Any], object] | None
    workers: int | None
    progress: bool

    def check(self, shape: tuple[int, ...], is_complex: bool) -> None:
        """`shape` is that of x."""
        check_integer("max_iter", self.max_iter, 1)
        check_workers(self.workers)
        check_flag("progress", self.progress)
        if self.tol is not None:
            check_number("tol", self.tol, 0)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, not {self.callback!r}")
        if self.start is None:
            return
        if not isinstance(self.start, Result):
            raise TypeError(f"start must be an earlier result, not {type(self.start).__name__}")
        if self.start.x.shape != shape:
            raise ValueError(f"start has x of shape {self.start.x.shape}, but {shape} is needed")
        if self.start.x.dtype.kind == "c" and not is_complex:
            raise ValueError("start is complex, but this problem is real")


def asks_to_stop(answer: object) -> bool:
    """Only True does: a callback that logs may return anything."""
    return answer is True or answer is np.True_


class Start(NamedTuple):
    """One signal's part of an earlier result, in the caller's units."""

    x: Array
    var: Array | None = None
    models: tuple[Prior, Channel] | None = None
    resume: Any = None
    offset: complex = 0.0


def start_of(result: Result | None, index: int, scales: Array | None = None) -> Start | None:
    """For x / scales, if they are given."""
    if result is None:
        return None
    unit = 1.0 if scales is None else scales
    x = result.x.reshape(len(result.x), -1)[:, index] / unit
    if not isinstance(result, Fit):
        return Start(x)
    prior: Any
    channel: Any
    prior, channel = (
        m[index] if isinstance(m, tuple) else m for m in (result.prior, result.channel)
    )
    offset = np.ravel(result.offset)[index]
    var = result.var.reshape(len(x), -1)[:, index] / unit**2
    # The sampler's averages are no place for message passing to go on learning from.
    models = None if result._posteriors[index] else (prior._split_scales()[0], channel)
    return Start(x, var, models, result._resume[index], offset)
