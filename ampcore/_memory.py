"""Refuse work that cannot fit, before the operating system ends the process for it."""

import os
import resource
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 1 << 26
_PIECE = 1 << 21  # entries to copy between checks for Ctrl-C


def memory_limit() -> float:
    """The least of the machine's memory, the container's and the process's address space."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        limits.append(int(text))
    return min(limit for limit in limits if limit > 0)


def fits(size: float) -> bool:
    """Half of the limit is left for the matrix and for the rest of the program."""
    return size <= _ALWAYS_FITS or size <= memory_limit() / 2


def require_memory(size: float, purpose: str, instead: str) -> None:
    if not fits(size):
        raise MemoryError(f"{purpose} needs {size / 1e9:.3g} GB; use {instead} instead")


def copy_of(
    array: NDArray[Any], dtype: DTypeLike | None = None, order: Literal["C", "F", "K"] = "K"
) -> NDArray[Any]:
    """As `astype`, but in pieces: NumPy's own copy of a large array holds up Ctrl-C for seconds."""
    copy = np.empty_like(array, dtype, order)
    if copy.size <= _PIECE:
        copy[...] = array
        return copy
    if copy.nbytes > memory_limit():  # the system grants it, and ends the process once it is used
        raise MemoryError(f"a copy of shape {copy.shape} needs {copy.nbytes / 1e9:.3g} GB")
    source, target = (array, copy) if copy.flags.c_contiguous else (array.T, copy.T)
    step = max(_PIECE * len(target) // target.size, 1)
    for start in range(0, len(target), step):
        target[start : start + step] = source[start : start + step]
    return copy
