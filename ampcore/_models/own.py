"""Adapters that let the solvers use a prior or channel that is written in Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from .. import _native
from .._validation import Array
from .base import Channel, Model, Prior

# A plain formula loses its digits when asked about an extreme variance, so these are the limits.
_WIDEST = 1e6  # for a prior, over its mean square
_NARROWEST = 1e-12  # for a channel, over the mean square of z
_PROBES = 10.0 ** np.arange(-60, 61)


def adapt_models(
    prior: Any, channel: Any, y: Array | None = None, is_complex: bool = False
) -> tuple[Prior, Channel]:
    """Check the two models, and wrap those that define `posterior`."""
    for model, base, module in ((prior, Prior, "priors"), (channel, Channel, "channels")):
        if not isinstance(model, base):
            raise TypeError(
                f"{base.__name__.lower()} must be an instance of a class in ampcore.{module}, "
                f"not {model!r}"
            )
    if prior._is_own():
        prior = OwnPrior(prior, is_complex)
    if channel._is_own():
        if y is None:
            raise ValueError(f"state_evolution needs a built-in channel, not {channel}")
        channel = OwnChannel(channel, y.astype(complex if is_complex else float, copy=False))
    return prior, channel


class _Adapter(Model):
    model: Any
    _translate: Callable[[float, Array, bool], Array]

    def __repr__(self) -> str:
        return repr(self.model)

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        if map_mode:
            raise ValueError(f'{type(self.model).__name__} is written in Python: no mode="map"')

    def _can_start(self, other: Any) -> bool:
        return False

    def _varies(self) -> bool:
        return False

    def _learned(self, values: Array, unit: float, is_complex: bool) -> Any:
        return self.model

    def _bind(self, start: Self, unit: float, noise_floor: float = 0.0) -> Any:
        formula = _native.formulas.Callback([], [], [], 0)
        formula.set_function(partial(self._translate, unit), self._has_cost)
        return formula

    def _ask(self, *arguments: Array) -> list[Array]:
        """What `posterior` returns, with its form checked."""
        name = f"{type(self.model).__name__}.posterior"
        with np.errstate(all="ignore"):
            found = self.model.posterior(*(each.copy() for each in arguments))
        if not isinstance(found, tuple | list) or len(found) not in (2, 3):
            raise TypeError(f"{name} must return (mean, var) or (mean, var, log_evidence)")
        may_be_complex = (arguments[-2].dtype.kind == "c", False, False)
        return [
            _as_answer(f"the {part} from {name}", value, arguments[0].shape, is_complex)
            for part, value, is_complex in zip(_PARTS, found, may_be_complex, strict=False)
        ]

    def _check_values(self, names: str, arguments: tuple[Array, ...], found: list[Array]) -> None:
        # A trial step that has blown up is the solver's to reject, and no fault of the model.
        is_fair = (np.abs(arguments[-2]) < 1e100) & (arguments[-1] < 1e200)
        for part, values in zip(_PARTS, found, strict=False):
            wrong = ~np.isfinite(values)
            if part == "var":  # E x^2 - (E x)^2 may round to just below zero
                wrong |= values < -1e-9 * (np.abs(found[0]) ** 2 + arguments[-1])
            if (wrong := wrong & is_fair).any():
                k = wrong.argmax()
                place = ", ".join(
                    f"{name}={each[k]:.6g}"
                    for name, each in zip(names.split(), arguments, strict=True)
                )
                raise ValueError(
                    f"{type(self.model).__name__}.posterior returned the {part} {values[k]:.6g} at "
                    f"{place}. Every value must be finite, and no variance negative"
                )


class OwnPrior(_Adapter, Prior):
    def __init__(self, model: Prior, is_complex: bool) -> None:
        self.model = model
        # As var grows, the posterior becomes the prior, and its mean square stops changing.
        found = self._ask(np.zeros(len(_PROBES), complex if is_complex else float), _PROBES)
        with np.errstate(all="ignore"):
            squares = np.abs(found[0]) ** 2 + found[1]
            is_level = np.abs(squares[1:] / squares[:-1] - 1) < 0.01
        settled = np.flatnonzero(is_level & (squares[1:] < 1e-4 * _PROBES[1:]))
        # Parts of very different widths give more than one level. The last holds them all.
        levels = squares[1:][settled[_PROBES[1:][settled] < 1e8 * squares[1:][settled]]]
        self._square = float(levels[-1]) if levels.size else None
        self._has_cost = len(found) == 3

    def _guess(self, power: float, ratio: float) -> Self:
        return self

    def _power(self) -> float | None:
        return self._square

    def _landmarks(self) -> list[float]:
        return (np.linspace(-4, 4, 33) * (self._square or 1.0) ** 0.5).tolist()

    def _translate(self, unit: float, inputs: Array, is_complex: bool) -> Array:
        half = 1.0 if is_complex else 0.5
        r, var = _join(inputs[:2], is_complex) * unit, inputs[2] * unit**2
        # A vague message acts through r / var alone, which is kept.
        kept = np.minimum(1.0, _WIDEST * (self._square or np.inf) / var)
        arguments = r * kept, var * kept
        found = self._ask(*arguments)
        self._check_values("r var", arguments, found)
        log: Any = 0.0
        if len(found) == 3:
            log = found[2] + half * np.log(np.pi * arguments[1] / half)
            log -= half * (1 - kept) * np.abs(r) ** 2 / var
        name = f"the result of {type(self.model).__name__}.support_prob"
        with np.errstate(all="ignore"):
            support = _as_answer(name, self.model.support_prob(*arguments), r.shape, False)
        if np.any(~((support >= 0) & (support <= 1 + 1e-9)) & np.isfinite(found[0])):
            raise ValueError(f"{name} must be in [0, 1]")
        return _rows(found[0] / unit, np.maximum(found[1], 0) / unit**2, log, support)


class OwnChannel(_Adapter, Channel):
    _measures_values = False

    def __init__(self, model: Channel, y: Array) -> None:
        self.model = model
        ends = np.array([y.min(), y.max()]) if y.size else np.zeros(2, y.dtype)
        deviations = np.repeat([1.0, 1e-30, 1e30], 2)
        found = self._ask(np.tile(ends, 3), np.zeros(6, y.dtype), deviations**2)
        # The search for the cost runs along the real line only.
        self._has_cost = y.dtype.kind != "c" and len(found) == 3
        # A threshold at zero moves a prediction by the same share of its spread at every scale.
        moves = (found[0] / deviations).reshape(3, 2)
        self._is_sign = bool(moves.all() and np.allclose(moves, moves[0], 1e-6, 0))

    def _sees_only_signs(self) -> bool:
        return self._is_sign

    def _fixes_scale(self) -> bool:
        return not self._is_sign

    def _noise_var(self, values: Array) -> float:
        return 0.0

    def _guess(self, power: float) -> Self:
        return self

    def _size_of_z(self, y: Array) -> float:
        return float(np.abs(y).mean())

    def _translate(self, unit: float, inputs: Array, is_complex: bool) -> Array:
        p, var = _join(inputs[:2], is_complex), np.maximum(inputs[2], _NARROWEST)
        arguments = _join(inputs[3:], is_complex), p * unit, var * unit**2
        found = self._ask(*arguments)
        self._check_values("y p var", arguments, found)
        move = found[0] / unit - p
        slope = (1 - np.maximum(found[1], 0) / arguments[2]) / var
        # Without the evidence, a prediction is judged by how far y moves it.
        log = found[2] if len(found) == 3 else -(np.abs(move) ** 2)
        return _rows(move / var, slope, log, 1.0)


_PARTS = ("mean", "var", "log_evidence")


def _as_answer(name: str, value: Any, shape: tuple[int, ...], may_be_complex: bool) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in ("biufc" if may_be_complex else "biuf"):
        kind = "numbers" if may_be_complex else "real numbers"
        raise TypeError(f"{name} must hold {kind}, not {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"{name} must have its arguments' shape {shape}, not {array.shape}")
    return array


def _join(planes: Array, is_complex: bool) -> Array:
    return planes[0] + 1j * planes[1] if is_complex else planes[0]


def _rows(mean: Array, var: Array, log: Any, support: Any) -> Array:
    rows = np.empty((5, len(mean)))
    rows[0], rows[1], rows[2], rows[3], rows[4] = mean.real, mean.imag, var, log, support
    return rows
