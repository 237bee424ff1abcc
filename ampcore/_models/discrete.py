"""The prior on a finite set of values, whose formula keeps them in a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from .. import _native
from .._validation import Array, as_float_array, check_finite
from .base import Prior, recoverable_rate
from .parameters import RATE, Kind, Parameter

_MAX_CLASSES = 33  # probabilities that a formula can learn
_NEVER = -1e300  # ln 0


@dataclass(frozen=True, eq=False, repr=False)
class Discrete(Prior):
    """One of a few known values: a 0/1 signal, or the symbols of a constellation.

    Parameters
    ----------
    values : array, shape (k,)
        Distinct real or complex numbers.
    probs : array, shape (k,) or (n, k), or None
        Their probabilities, for all entries or for each; they are scaled to sum to one. If more
        than 33 are learned, values of about the same modulus share one.

    Examples
    --------
    >>> from ampcore import priors
    >>> priors.Discrete([0, 1], probs=[0.5, 0.5]).posterior([0.1, 0.5, 0.9], 0.1)[0].round(2)
    array([0.02, 0.5 , 0.98])
    """

    values: Any
    probs: Parameter = None

    _formula = "Discrete"
    _kinds: ClassVar[dict[str, Kind]] = {"probs": RATE}

    def __post_init__(self) -> None:
        label = self._label("values")
        values = as_float_array(label, self.values)
        check_finite(label, values)
        if values.ndim != 1 or not values.size or len(np.unique(values)) != values.size:
            raise ValueError(f"{label} must be a flat list of distinct numbers, and not empty")
        vars(self)["values"] = values = values.astype(np.promote_types(values.dtype, float))
        values.flags.writeable = False
        if self.probs is None:
            return
        label = self._label("probs")
        probs = as_float_array(label, self.probs)
        check_finite(label, probs)
        if probs.dtype.kind == "c":
            raise TypeError(f"{label} must be real")
        if probs.ndim not in (1, 2) or probs.shape[-1] != values.size:
            raise ValueError(
                f"{label} must have shape ({values.size},) or (n, {values.size}), not {probs.shape}"
            )
        totals = probs.sum(axis=-1, keepdims=True, dtype=float)
        if np.any(probs < 0) or not np.all(totals > 0):
            raise ValueError(f"{label} must be non-negative and not all zero")
        vars(self)["probs"] = probs = probs / totals
        probs.flags.writeable = False

    @property
    def _is_complex(self) -> bool:
        return bool(np.iscomplexobj(self.values))

    def _check_size(self, size: int) -> None:
        if self._varies() and len(self.probs) != size:
            raise ValueError(
                f"{self._label('probs')} has {len(self.probs)} rows for {size} entries"
            )

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        self._check_size(size)
        if map_mode:
            raise ValueError(
                'the prior Discrete has no mode="map". Round fit.x to the nearest values'
            )

    def _nearest_possible(self, x: Array) -> Array:
        best = np.full(x.shape, self.values[0])
        for value in self.values[1:]:
            best[np.abs(x - value) < np.abs(x - best)] = value
        return best

    def _varies(self) -> bool:
        return np.ndim(self.probs) == 2

    def _can_start(self, other: Any) -> bool:
        return super()._can_start(other) and np.array_equal(other.values, self.values)

    def _classes(self) -> Array:
        """For each value, the number of the probability that it takes a share of in learning."""
        if len(self.values) <= _MAX_CLASSES:
            return np.arange(len(self.values))
        sizes = np.abs(self.values)
        rings, ring = np.unique(np.round(sizes / sizes.max(), 6), return_inverse=True)
        if len(rings) <= _MAX_CLASSES:
            return ring
        # The innermost, which may be the zero of a sparse signal, stays alone.
        return 1 + (ring - 1) * (_MAX_CLASSES - 1) // (len(rings) - 1)

    def _axes(self) -> tuple[Array, Array, int] | None:
        """If the real and imaginary parts are independent: the values of one and then the other,
        their probabilities, and how many are real."""
        real, row = np.unique(self.values.real, return_inverse=True)
        imag, column = np.unique(self.values.imag, return_inverse=True)
        if self._varies() or not len(real) + len(imag) < len(real) * len(imag) == len(self.values):
            return None
        first, second = np.bincount(row, self.probs), np.bincount(column, self.probs)
        if not np.allclose(first[row] * second[column], self.probs, 1e-12, 0):
            return None
        return np.append(real, 1j * imag), np.append(first, second), len(real)

    def _bind(self, start: Self, unit: float, noise_floor: float = 0.0) -> Any:
        points, classes, n_real = self.values, self._classes(), 0
        if self.probs is None:
            masses = np.bincount(classes, np.atleast_2d(start.probs).mean(axis=0))
            low, high = self._range("probs")
            parameters, probs = np.maximum(masses, low).tolist(), 1 / np.bincount(classes)[classes]
        else:
            low = high = 0.0
            parameters = [np.arange(len(self.probs), dtype=float) if self._varies() else 0.0]
            points, probs, n_real = self._axes() or (points, self.probs.ravel(), 0)
            classes = np.zeros(len(points), np.intp)
        count = len(parameters)
        formula = _native.formulas.Discrete(
            parameters, [low] * count, [high] * count, count * (self.probs is None)
        )
        logs = np.log(probs, out=np.full(len(probs), _NEVER), where=probs > 0)
        formula.set_table((points / unit).astype(complex).view(float), logs, classes, n_real)
        return formula

    def _learned(self, values: Array, unit: float, is_complex: bool) -> Self:
        if self.probs is not None:
            return self
        classes = self._classes()
        return self._with({"probs": (values / values.sum() / np.bincount(classes))[classes]})

    def _powers(self) -> list[int]:
        return [0] * (int(self._classes().max()) + 1)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        draws, steps = rng.random(shape), self.probs.cumsum(axis=-1)[..., :-1]
        if self._varies():
            return self.values[(draws[..., None] >= steps).sum(axis=-1)]
        return np.asarray(self.values[np.searchsorted(steps, draws, "right")])

    def _guess(self, power: float, ratio: float) -> Self:
        is_zero = self.values == 0
        probs = np.ones(len(is_zero))
        if is_zero.any() and not is_zero.all():
            rate = power / np.mean(np.abs(self.values[~is_zero]) ** 2)
            rate = np.clip(rate, 0.01 * recoverable_rate(ratio), 1 - 1 / len(probs))
            probs = np.where(is_zero, 1 - rate, rate / (len(probs) - 1))
        return self._with({"probs": probs / probs.sum()})

    def _power(self) -> float:
        squares = np.abs(self.values) ** 2
        return float(np.mean(squares if self.probs is None else self.probs @ squares))

    def _landmarks(self) -> list[float]:
        # The posterior changes fastest half-way between two values.
        values = np.sort(self.values.real)
        return [*values, *(values[1:] + values[:-1]) / 2]
