"""Matrix-free operators: anything with `shape`, `matvec` and `rmatvec`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from .._validation import Array, check_integer, native_type
from .._vectors import norm
from .base import (
    SMALL_ENTRIES,
    Moments,
    Pass,
    Plan,
    PreparedMatrix,
    by_planes,
    check_entry_size,
    separate_passes,
)
from .centring import Centring
from .dense import DenseMatrix

if TYPE_CHECKING:
    from .._native.pursuit import Dictionary

_FEW_PROBES, _MANY_PROBES = 4, 64
_EXACT_NORMS = 4096  # products that the pursuits may spend on the columns' norms
_ADJOINT_ERROR = 1e-3  # relative; single precision and truncated filters stay well inside it
_PRODUCTS = ("matvec", "rmatvec")
_INCOMPLETE = "an operator A needs a shape (m, n), matvec and rmatvec"


class OperatorMatrix(PreparedMatrix):
    """A small one is written out, which makes its answers those of the dense matrix."""

    def __init__(self, operator: Any) -> None:
        has_products = all(callable(getattr(operator, name, None)) for name in _PRODUCTS)
        if not has_products or np.shape(getattr(operator, "shape", ())) != (2,):
            raise TypeError(_INCOMPLETE)
        m, n = (check_integer("A's shape", size, 0) for size in operator.shape)
        declared = getattr(operator, "dtype", None)
        super().__init__((m, n), native_type(np.dtype(float if declared is None else declared)))
        self._operator = operator
        self._has_squares = all(hasattr(operator, f"squared_{name}") for name in _PRODUCTS)
        if self.dtype.kind != "c" and np.iscomplexobj(operator.matvec(np.ones(n, self.dtype))):
            self.dtype = np.promote_types(self.dtype, np.complex64)
        self._check_adjoint()

    def _check_adjoint(self) -> None:
        # With bare signs and integer entries, the two sides would often agree by chance.
        (m, n), rng = self.shape, np.random.default_rng(0)
        x, s = (self._probe(size, k) * rng.uniform(0.5, 1.5, size) for k, size in enumerate((n, m)))
        try:
            z, r = self._forward(x), self._adjoint(s)
        except NotImplementedError as error:  # SciPy's operators have rmatvec even if given none
            raise TypeError(_INCOMPLETE) from error
        # Each side is a sum of random signs, so it is about as large as one vector's norm.
        if abs(_inner(s, z) - _inner(r, x)) > _ADJOINT_ERROR * max(norm(z), norm(r)):
            raise ValueError("A's rmatvec is not the adjoint (conjugate transpose) of its matvec")

    def _probe(self, size: int, seed: int) -> Array:
        """Entries of modulus one, the same in every call."""
        turns = np.random.default_rng([size, seed]).random(size)
        values = np.exp(2j * np.pi * turns) if self.dtype.kind == "c" else np.sign(turns - 0.5)
        return values.astype(self.dtype)

    def _apply(self, name: str, vector: Array) -> Array:
        size = self.shape[name.endswith("rmatvec")]
        # Both are copied, since an operator may overwrite its argument or reuse its result.
        product = np.array(getattr(self._operator, name)(vector.copy()))
        if product.shape not in ((size,), (size, 1)):
            raise ValueError(f"A's {name} returned shape {product.shape}, not ({size},)")
        if product.dtype.kind not in "biufc":
            raise TypeError(f"A's {name} must return numbers, not {product.dtype}")
        if product.dtype.kind == "c" and self.dtype.kind != "c":
            raise TypeError(f"A's {name} returned complex values, but A is real")
        if not np.isfinite(product).all() and np.abs(vector).max() < 1e18:
            raise ValueError(f"A's {name} returned NaN or infinity")
        return product.reshape(size)

    def _forward(self, x: Array) -> Array:
        return by_planes(lambda part: self._apply("matvec", part), x, self.dtype)

    def _adjoint(self, s: Array) -> Array:
        return by_planes(lambda part: self._apply("rmatvec", part), s, self.dtype)

    def _is_explicit(self) -> bool:
        return self._work() <= SMALL_ENTRIES

    _is_decomposable = _is_explicit

    def _vamp_bytes(self) -> int:
        return super()._vamp_bytes() if self._is_explicit() else 0

    def _require_columns(self, solver: str) -> None:
        raise TypeError(
            f"{solver} needs the columns of A, which an operator does not give; "
            "use recover, gamp or vamp"
        )

    def _line(self, index: int, is_row: bool = False) -> Array:
        unit = np.zeros(self.shape[not is_row], self.dtype)
        unit[index] = 1
        return self._adjoint(unit).conj() if is_row else self._forward(unit)

    def _dense(self) -> Array:
        return self._written()._dense()

    def _written(self) -> DenseMatrix:
        def write() -> DenseMatrix:
            by_rows = self.shape[0] < self.shape[1]
            lines = np.empty(sorted(self.shape), self.dtype)
            for index, line in enumerate(lines):
                line[:] = self._line(index, by_rows)
            return DenseMatrix(lines if by_rows else lines.T)

        return self._derived("written", write)

    def _row_gain(self) -> float | None:
        def test() -> float | None:
            s = self._probe(self.shape[0], 2)
            back = self._forward(self._adjoint(s))
            gain = _inner(s, back).real / len(s)
            is_exact = norm(back - gain * s) < 300 * np.finfo(self.dtype).eps ** 0.75 * norm(back)
            return gain if is_exact else None

        return None if self._is_explicit() else self._derived("row gain", test)

    def _sum_entries(self) -> Moments:
        if self._is_explicit() and not self._has_squares:
            return self._written()._moments
        m, n = self.shape
        wide = np.promote_types(self.dtype, float)
        row_sums = self._forward(np.ones(n)).astype(wide)
        column_sums = self._adjoint(np.ones(m)).conj().astype(wide)
        if self._has_squares:
            rows = self._apply("squared_matvec", np.ones(n)).real.astype(float)
            columns = self._apply("squared_rmatvec", np.ones(m)).real.astype(float)
            # Both add up to the squared Frobenius norm.
            if abs(rows.sum() - columns.sum()) > _ADJOINT_ERROR * columns.sum():
                raise ValueError("A's squared_matvec and squared_rmatvec cannot both be of |A|^2")
            rows, columns = np.maximum(rows, 0), np.maximum(columns, 0)
        else:
            gamma, c = row_sums / n, (column_sums - column_sums.mean()) / m
            rows = self._line_energy(self._forward, n)
            columns = self._line_energy(self._adjoint, m)
            total = (rows.sum() + columns.sum()) / 2
            rows = rows * (total / (rows.sum() or 1)) + _offset_energy(gamma, c)
            columns = columns * (total / (columns.sum() or 1)) + _offset_energy(c, gamma)
        check_entry_size(float(columns.max() / m) ** 0.5, self.dtype)
        return Moments(row_sums, column_sums, rows, columns)

    def _line_energy(self, product: Callable[[Array], Array], size: int) -> Array:
        """Of the centred matrix: the mean square of its products with random signs."""

        def sample(seed: int) -> Array:
            probe = self._probe(size, seed)
            values = product(probe - probe.mean())
            return np.square(np.abs(values - values.mean()), dtype=float)

        halves = [sample(seed) + sample(seed + 1) for seed in range(3, 3 + _FEW_PROBES, 2)]
        energy, mean = halves[0] + halves[1], (halves[0] + halves[1]).mean()
        # The two halves are correlated only if the lines really differ.
        spread = (halves[0] * halves[1]).mean() - halves[0].mean() * halves[1].mean()
        if spread <= (0.1 + 3 / len(energy) ** 0.5) * (mean / 2) ** 2:
            return np.full(len(energy), mean / _FEW_PROBES)
        for seed in range(3 + _FEW_PROBES, 3 + _MANY_PROBES):
            energy += sample(seed)
        return energy / _MANY_PROBES

    def _passes(
        self, centring: Centring, dtype: np.dtype[Any], plan: Plan
    ) -> AbstractContextManager[Pass]:
        if self._is_explicit() and not self._has_squares:
            return self._written()._passes(centring, dtype, plan)
        return separate_passes(_OperatorProducts(self, centring, dtype), self.shape[1], dtype)

    def _column_norms(self) -> Array:
        m, n = self.shape
        if self._has_squares or min(m, n) > _EXACT_NORMS:
            return self._moments.column_energy**0.5
        if n <= m:
            return np.array([norm(self._line(index)) for index in range(n)])
        return np.sqrt(sum(np.square(np.abs(self._line(i, True)), dtype=float) for i in range(m)))

    def _dictionary(
        self, kernels: Any, planes: int, atoms: int, exact_norms: bool = True
    ) -> Dictionary:
        if self._is_explicit():
            return self._written()._dictionary(kernels, planes, atoms)
        if exact_norms:
            norms = self._derived("norms", self._column_norms)
        else:
            norms = self._moments.column_energy**0.5
        work = 200 * sum(self.shape)
        return kernels.CallbackDictionary(
            self.shape[0], norms, planes, self._line, self._adjoint, work
        )

    def _allows_threads(self) -> bool:
        return self._is_explicit()


class _OperatorProducts:
    """Without the operator's own |A|^2, the centred one is taken to be of rank one."""

    def __init__(self, matrix: OperatorMatrix, centring: Centring, dtype: np.dtype[Any]) -> None:
        self._matrix, self._unit, self._dtype = matrix, centring.unit, dtype
        self._offsets = gamma, c = centring.row_offsets, centring.column_offsets
        self._is_centred = bool(centring.corner)
        moments = matrix._moments
        self._energy = [
            np.maximum(energy - _offset_energy(own, other), 1e-12 * energy) / self._unit**2
            for energy, own, other in (
                (moments.row_energy, gamma, c),
                (moments.column_energy, c, gamma),
            )
        ]

    def forward(self, mean: Array, var: Array) -> tuple[Array, Array]:
        return self._multiply(mean, var, 0)

    def adjoint(self, mean: Array, var: Array) -> tuple[Array, Array]:
        return self._multiply(mean, var, 1)

    def _multiply(self, mean: Array, var: Array, side: int) -> tuple[Array, Array]:
        out_mean = np.empty((len(mean), self._matrix.shape[side]), self._dtype)
        out_var = np.empty(out_mean.shape, var.dtype)
        for k in range(len(mean)):
            out_mean[k], out_var[k] = self._means(mean[k], side), self._variances(var[k], side)
        return out_mean, out_var

    def _plain(self, vector: Array, side: int) -> Array:
        return self._matrix._adjoint(vector) if side else self._matrix._forward(vector)

    def _own_and_other(self, side: int) -> tuple[Array, Array]:
        gamma, c = self._offsets
        return (c.conj(), gamma.conj()) if side else (gamma, c)

    def _means(self, vector: Array, side: int) -> Array:
        product = self._plain(vector, side)
        if self._is_centred:
            own, other = self._own_and_other(side)
            product = product - own * vector.sum() - (other * vector).sum()
        return product / self._unit

    def _variances(self, var: Array, side: int) -> Array:
        own_energy, other_energy = self._energy[side], self._energy[1 - side]
        if not self._matrix._has_squares:
            return own_energy * ((other_energy * var).sum() / (other_energy.sum() or 1))
        squares = self._matrix._apply("squared_rmatvec" if side else "squared_matvec", var).real
        if self._is_centred:
            # |a - o|^2 = |a|^2 - 2 Re(a conj(o)) + |o|^2, with o = own + other.
            own, other = self._own_and_other(side)
            cross = own.conj() * (self._plain(var, side) - (other * var).sum())
            cross = cross + self._plain(other.conj() * var, side)
            squares = (
                squares - 2 * cross.real + abs(own) ** 2 * var.sum() + (abs(other) ** 2 * var).sum()
            )
        return np.maximum(squares, 0) / self._unit**2


def _offset_energy(own: Array, other: Array) -> Array:
    """The sum over j of |own[i] + other[j]|^2."""
    cross = 2 * (own.conj() * other.sum()).real
    return len(other) * np.abs(own) ** 2 + cross + norm(other) ** 2


def _inner(left: Array, right: Array) -> complex:
    return complex((left.conj() * right).sum(dtype=complex))
