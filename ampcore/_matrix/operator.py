"""Matrix-free operators: anything with `shape`, `matvec` and `rmatvec`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from .._validation import Array, check_integer, native_type
from .._vectors import norm
from .base import (
    ImplicitMatrix,
    Moments,
    Pass,
    Plan,
    by_planes,
    check_entry_size,
    separate_pass,
)
from .centring import Centring
from .dense import DenseMatrix
from .operator_products import OperatorProducts, offset_energy

if TYPE_CHECKING:
    from .._native.pursuit import Dictionary

_FEW_PROBES, _MANY_PROBES = 4, 64
_EXACT_NORMS = 4096  # products that the pursuits may spend on the columns' norms
_ADJOINT_ERROR = 1e-3  # relative; single precision and truncated filters stay well inside it
_UNITS = (1, -1, 1j, -1j)
_PRODUCTS = ("matvec", "rmatvec")
_INCOMPLETE = "an operator A needs a shape (m, n), matvec and rmatvec"


class OperatorMatrix(ImplicitMatrix):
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
        choices = np.array(_UNITS if self.dtype.kind == "c" else _UNITS[:2], self.dtype)
        draws = np.frombuffer(np.random.default_rng([size, seed]).bytes(size), np.uint8)
        return choices.take(draws % len(choices))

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
        if written := self._cache.get("written"):
            return written._forward(x)
        return by_planes(lambda part: self._apply("matvec", part), x, self.dtype)

    def _adjoint(self, s: Array) -> Array:
        if written := self._cache.get("written"):
            return written._adjoint(s)
        return by_planes(lambda part: self._apply("rmatvec", part), s, self.dtype)

    def _squares(self, var: Array, is_adjoint: bool) -> Array:
        return self._apply("squared_rmatvec" if is_adjoint else "squared_matvec", var).real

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
            rows = self._squares(np.ones(n), False).astype(float)
            columns = self._squares(np.ones(m), True).astype(float)
            # Both add up to the squared Frobenius norm.
            if abs(rows.sum() - columns.sum()) > _ADJOINT_ERROR * columns.sum():
                raise ValueError("A's squared_matvec and squared_rmatvec cannot both be of |A|^2")
            rows, columns = np.maximum(rows, 0), np.maximum(columns, 0)
        else:
            gamma, c = row_sums / n, (column_sums - column_sums.mean()) / m
            rows = self._line_energy(self._forward, n)
            columns = self._line_energy(self._adjoint, m)
            total = (rows.sum() + columns.sum()) / 2
            rows = rows * (total / (rows.sum() or 1)) + offset_energy(gamma, c)
            columns = columns * (total / (columns.sum() or 1)) + offset_energy(c, gamma)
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
        squares = self._squares if self._has_squares else None
        products = OperatorProducts(self, squares, centring, dtype)
        return nullcontext(separate_pass(products, self.shape[1], dtype))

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


def _inner(left: Array, right: Array) -> complex:
    return complex((left.conj() * right).sum(dtype=complex))
