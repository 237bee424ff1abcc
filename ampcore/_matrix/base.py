"""The seam between the solvers and the kinds of matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .. import _native
from .._validation import Array

if TYPE_CHECKING:
    from .._native.messages import Exchange
    from .._native.pursuit import Dictionary
    from .centring import Centring

T = TypeVar("T")

# Signals that iterate in step, and a bound on their number times m + n, at 250 bytes each.
_MAX_GROUP = 66
_GROUP_ENTRIES = 1 << 20
# With a smaller matrix a signal holds the GIL for too much of its time to gain from threads.
THREADED_ENTRIES = 1 << 17


class Moments(NamedTuple):
    """Sums of the entries and of their squared moduli, in double precision."""

    row_sums: Array
    column_sums: Array
    row_energy: Array
    column_energy: Array


class Products(Protocol):
    """Products with a centred matrix C and with |C|^2. Arguments have one row per signal."""

    def forward(self, mean: Array, var: Array) -> tuple[Array, Array]: ...

    def adjoint(self, mean: Array, var: Array) -> tuple[Array, Array]: ...


class Plan(NamedTuple):
    group: int = 1  # signals that iterate in step
    teams: int = 1  # groups that are solved at once, each on a thread
    threads: int = 1  # threads within one pass


# Carries each exchange through the trial that it has begun.
Pass = Callable[[list["Exchange"]], None]


class PreparedMatrix(ABC):
    """A matrix and what has been derived from it. `prepare` makes one.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
        The type that the solvers compute in.
    """

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[Any]) -> None:
        if 0 in shape:
            raise ValueError(f"A must have at least one row and one column, not shape {shape}")
        self.shape = shape
        self.dtype = dtype
        self._cache: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"PreparedMatrix(shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cache": {}}

    def _derived(self, key: Hashable, derive: Callable[[], T]) -> T:
        """Threads may derive the same thing twice, but all of them get one complete copy."""
        if key not in self._cache:
            self._cache.setdefault(key, derive())
        return self._cache[key]

    @property
    def _moments(self) -> Moments:
        return self._derived("moments", self._sum_entries)

    @abstractmethod
    def _sum_entries(self) -> Moments:
        """Raises ValueError unless every entry is finite."""

    @abstractmethod
    def _products(self, centring: Centring) -> Products: ...

    @abstractmethod
    def _dense(self) -> Array:
        """The entries, which the caller must not change."""

    @abstractmethod
    def _dictionary(self, kernels: Any, planes: int, atoms: int) -> Dictionary:
        """The columns as the module `kernels` reads them, for a call that may choose `atoms`."""

    def _work(self) -> int:
        """The multiplications in one product, had the matrix been dense."""
        return self.shape[0] * self.shape[1]

    def _vamp_bytes(self) -> int:
        """Copies of the matrix and of its Gram matrix, in double precision."""
        return (16 if self.dtype.kind == "c" else 8) * (2 * self._work() + 4 * min(self.shape) ** 2)

    def _ep_bytes(self) -> int:
        return 3 * self._vamp_bytes() // 2

    def _plan(self, signals: int, workers: int | None) -> Plan:
        """How GAMP should share out this many signals."""
        return Plan(group=max(1, min(_MAX_GROUP, _GROUP_ENTRIES // sum(self.shape))))

    def _passes(
        self, centring: Centring, dtype: np.dtype[Any], plan: Plan
    ) -> AbstractContextManager[Pass]:
        """GAMP's iteration for messages of type `dtype`, here from the separate products."""
        products = self._products(centring)
        messages = _native.messages

        def run(exchanges: list[Exchange]) -> None:
            mean = np.empty((len(exchanges), self.shape[1]), dtype)
            var = np.empty(mean.shape, mean.real.dtype)
            messages.send_inputs(exchanges, mean, var)
            mean, var = products.forward(mean, var)
            messages.relay_outputs(exchanges, mean, var)
            messages.receive_inputs(exchanges, *products.adjoint(mean, var))

        return nullcontext(run)
