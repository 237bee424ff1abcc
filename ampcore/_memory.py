"""Refuse work that cannot fit, before the operating system ends the process for it."""

import os
import resource
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 1 << 26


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
