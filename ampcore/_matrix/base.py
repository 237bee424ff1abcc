"""The seam between the solvers and the kinds of matrix."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .. import _native
from .._threads import team_size
from .._validation import Array

if TYPE_CHECKING:
    from .._native.messages import Exchange, SparseColumns
    from .._native.pursuit import Dictionary
    from .centring import Centring

T = TypeVar("T")

# An operator with at most this many entries is written out.
SMALL_ENTRIES = 1 << 20
# With a smaller matrix a signal holds the GIL for too much of its time to gain from threads.
THREADED_ENTRIES = 1 << 17
# Signals that iterate in step, and a bound on their number times m + n, at 250 bytes each.
_MAX_GROUP = 66
_GROUP_ENTRIES = 1 << 20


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


def in_step(shape: tuple[int, int], signals: int = _MAX_GROUP, teams: int = 1) -> Plan:
    """As many signals in each group as the cache and the memory suit."""
    return Plan(max(min(_MAX_GROUP, _GROUP_ENTRIES // sum(shape), -(-signals // teams)), 1), teams)


# Carries each exchange through the trial that it has begun.
Pass = Callable[[list["Exchange"]], None]


class PreparedMatrix(ABC):
    """A matrix and what has been derived from it. `prepare` makes one.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
        The type that the solvers compute in.

    Examples
    --------
    >>> import ampcore
    >>> ampcore.prepare([[1, 0, 1], [0, 1, 1]])
    PreparedMatrix(shape=(2, 3), dtype=float64)
    """

    _is_local = True  # or else its entries are on other machines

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
    def _forward(self, x: Array) -> Array:
        """A @ x, at about the matrix's own precision."""

    @abstractmethod
    def _adjoint(self, s: Array) -> Array: ...

    @abstractmethod
    def _dense(self) -> Array:
        """The entries, which the caller must not change."""

    @abstractmethod
    def _dictionary(
        self, kernels: Any, planes: int, atoms: int, exact_norms: bool = True
    ) -> Dictionary:
        """The columns as the module `kernels` reads them, for a call that may choose `atoms`.

        Without `exact_norms`, those of the columns that have not been chosen may be estimates.
        """

    def _has_entries(self) -> bool:
        return self._density() < 1 or self._is_explicit()

    def _entries(self) -> Any:
        """An array or SciPy's compressed columns, not to be changed; None if neither is at hand."""
        return self._dense() if self._is_explicit() else None

    def _columns(self, indices: Array) -> Array:
        """A dense copy of some columns."""
        if self._is_explicit():
            return self._dense()[:, indices]
        n = self.shape[1]
        return np.array([self._forward(1.0 * (np.arange(n) == j)) for j in indices]).T

    def _mixed_rows(self, weights: Array) -> Array:
        """weights @ A, for real weights."""
        if self._is_explicit():
            return weights.astype(self.dtype) @ self._dense()
        return np.array([self._adjoint(row).conj() for row in weights])

    def _distances(self, centres: Array) -> Array:
        """For each column, the summed moduli of its entries less its centre. Not for an operator
        that is too large to write out."""
        return np.abs(self._dense() - centres).sum(axis=0)

    def _with_column_factors(self, factors: Array) -> PreparedMatrix:
        """This matrix with each column times a positive number."""
        from .derived import with_column_factors

        return with_column_factors(self, factors)

    def _work(self) -> int:
        """The multiplications in one product, had the matrix been dense."""
        return self.shape[0] * self.shape[1]

    def _vamp_bytes(self) -> int:
        """Copies of the matrix and of its Gram matrix, in double precision."""
        return (16 if self.dtype.kind == "c" else 8) * (2 * self._work() + 4 * min(self.shape) ** 2)

    def _ep_bytes(self) -> float:
        return 1.5 * PreparedMatrix._vamp_bytes(self) if self._is_explicit() else math.inf

    def _sparse_columns(self, unit: float) -> SparseColumns:
        """The non-zeros, divided by `unit`. Ask only if `_density` is below one."""
        raise NotImplementedError

    def _density(self) -> float:
        """The share of the entries that are not known to be zero."""
        return 1.0

    def _is_thin(self) -> bool:
        return self._density() < 0.01

    def _is_explicit(self) -> bool:
        """Whether `_dense` may be called."""
        return True

    def _is_decomposable(self) -> bool:
        """Whether `_scaled` may be called, and the Gram matrix of its short side formed."""
        return True

    def _scaled(self, factors: Array) -> Any:
        """A copy in double precision, dense or sparse, with each column times its factor."""
        return self._dense() * factors

    def _row_gain(self) -> float | None:
        """c, if it is known that A A^H = c I."""
        return None

    def _require_columns(self, solver: str) -> None:  # noqa: B027
        """Refuse a solver that cannot work from products alone."""

    def _allows_threads(self) -> bool:
        """Users' operators may not be safe to call from two threads."""
        return True

    def _plan(self, signals: int, workers: int | None) -> Plan:
        """How GAMP should share out this many signals."""
        return Plan()

    def _one_signal_per_thread(self, signals: int, workers: int | None, entries: int) -> Plan:
        return Plan(teams=team_size(workers, signals if entries >= THREADED_ENTRIES else 1))

    @abstractmethod
    def _passes(
        self, centring: Centring, dtype: np.dtype[Any], plan: Plan
    ) -> AbstractContextManager[Pass]:
        """GAMP's iteration for messages of type `dtype`."""


class ImplicitMatrix(PreparedMatrix):
    """One that is known by its products, and is written out only if it is small."""

    def _is_explicit(self) -> bool:
        return self._work() <= SMALL_ENTRIES

    _is_decomposable = _is_explicit

    def _vamp_bytes(self) -> int:
        return super()._vamp_bytes() if self._is_explicit() else 0


def separate_pass(products: Products, n: int, dtype: np.dtype[Any]) -> Pass:
    """GAMP's iteration for a matrix that has no fused pass."""
    messages = _native.messages

    def run(exchanges: list[Exchange]) -> None:
        mean = np.empty((len(exchanges), n), dtype)
        var = np.empty(mean.shape, mean.real.dtype)
        messages.send_inputs(exchanges, mean, var)
        mean, var = products.forward(mean, var)
        messages.relay_outputs(exchanges, mean, var)
        messages.receive_inputs(exchanges, *products.adjoint(mean, var))

    return run


def by_planes(product: Callable[[Array], Array], vector: Array, dtype: np.dtype[Any]) -> Array:
    """Apply a matrix of type `dtype` to vectors of its own type only."""
    if vector.dtype.kind == "c" and dtype.kind != "c":
        return product(vector.real.astype(dtype)) + 1j * product(vector.imag.astype(dtype))
    return product(vector.astype(dtype, copy=False))


def kernel_type(kernels: Any, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` at the precision of the module `kernels`."""
    return np.promote_types(kernels.REAL, np.complex64) if dtype.kind == "c" else kernels.REAL


def check_entry_size(size: float, dtype: np.dtype[Any]) -> None:
    """The squares of typical entries, summed, must stay clear of overflow and underflow."""
    low, high = (1e-17, 1e16) if dtype.char in "fF" else (1e-140, 1e140)
    if size and not low <= size <= high:
        raise ValueError(f"the entries of a {dtype} A must be about {low:g} to {high:g} in size")
