"""A checked message-passing problem, and its signals in the solvers' units."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._matrix.adapters import as_matrix
from .._matrix.base import PreparedMatrix
from .._matrix.centring import Centring
from .._models.base import Channel, Prior
from .._models.own import adapt_models
from .._options import Start
from .._validation import Array, as_measurements, check_finite
from .._vectors import as_planes, squared_norm

# Noise is held at this many rounding errors of Ax, so that the noiseless case has a finite cost.
_ROUNDING_ERRORS = 2.0
_FINEST = 16  # rounding errors; no tolerance is finer


class Problem:
    """If the prior has scales, they are moved into `matrix`, and the solvers find x / scales."""

    def __init__(self, A: Any, y: Any, prior: Any, channel: Any, map_mode: bool = False) -> None:
        self.matrix, self.map_mode = as_matrix(A), map_mode
        self.given_matrix = self.matrix
        m, n = self.matrix.shape
        y = as_measurements(y, m)
        check_finite("y", y)
        self.is_batch = y.ndim == 2
        self.is_complex = "c" in (self.matrix.dtype.kind, y.dtype.kind) or (
            isinstance(prior, Prior) and prior._is_complex
        )
        prior, channel = adapt_models(prior, channel, y, self.is_complex)
        self.dtype = np.result_type(self.matrix.dtype, np.complex64 if self.is_complex else "f")
        self.epsilon = float(np.finfo(self.dtype).eps)
        prior._check_use(n, self.is_complex, map_mode)
        prior, self.scales = prior._split_scales()
        if self.scales is not None:
            self.matrix = _scaled(self.matrix, self.scales)
        self.prior = prior
        channel._check_use(m, self.is_complex, map_mode)
        channel._check_measurements(y, self.is_complex)
        self._set_parts(channel, self.matrix)
        self.measurements: Any = channel._encode(y.reshape(m, -1).T)  # one row per signal
        self.x_shape = (n, *y.shape[1:])

    def _set_parts(self, channel: Channel, matrix: PreparedMatrix) -> None:
        prior, self.channel, self.matrix = self.prior, channel, matrix
        self.has_cost = prior._has_cost and channel._has_cost
        if prior._power() is None and not prior._kinds and not channel._fixes_scale():
            raise ValueError(f"neither the prior {prior} nor the channel {channel} limits x")
        self.energy = float(matrix._moments.column_energy.sum())
        self.is_thin = matrix._is_thin()
        # If so, the length of x is slow to settle, and the solvers take the shortcut in length.py.
        self.sees_only_signs = channel._sees_only_signs()

    def read_as(
        self, channel: Channel, matrix: PreparedMatrix, rows: Array | None, shift: complex
    ) -> Problem:
        """The same signals under another channel, less `shift`, or with only some rows."""
        if channel is self.channel and matrix is self.matrix and not shift:
            return self
        other = copy.copy(self)
        other._set_parts(channel, matrix)
        encode = np.asarray if channel is self.channel else channel._encode
        other.measurements = _Reread(
            self.measurements, slice(None) if rows is None else rows, shift, encode
        )
        return other


@dataclass
class _Reread:
    """A signal's measurements are converted only when asked for; the others' may not allow it."""

    measurements: Array
    rows: Any
    shift: complex
    encode: Callable[[Array], Array]

    def __getitem__(self, index: int) -> Array:
        y = self.measurements[index][self.rows]
        return self.encode(y - np.asarray(self.shift) if self.shift else y)


def _scaled(matrix: PreparedMatrix, scales: Array) -> PreparedMatrix:
    """A prepared matrix keeps the one that `recover` uses, and so all that is derived from it."""
    if scales is matrix._cache.get("evening factors"):
        return matrix._derived("even", lambda: matrix._with_column_factors(scales))
    return matrix._with_column_factors(scales)


class Signal:
    """One signal's data and formulas, scaled so that z and A's columns are of order one.

    Every constant in the solvers is relative to these units, which is why the caller's do not
    matter.
    """

    def __init__(
        self, problem: Problem, index: int, centring: Centring, start: tuple[Prior, Channel] | None
    ) -> None:
        m, n = problem.matrix.shape
        prior, channel = problem.prior, problem.channel
        self.problem, matrix_unit = problem, centring.unit
        self.planes = 1 + problem.is_complex
        y = problem.measurements[index].astype(complex if problem.is_complex else float)

        # A unit x gives z a mean square of n / m.
        gain = matrix_unit * (n / m) ** 0.5
        self.z_unit = _root_mean_square(y) if channel._measures_values else 0.0
        if self.z_unit:
            y /= self.z_unit
            # A mean in A shows in y as an offset, which says little about the power of x.
            varying = _root_mean_square(y - y.sum() / m) ** 2 if centring.corner else 1.0
            least = matrix_unit**2 / (problem.energy or 1.0)
            self.x_power = max(varying, min(least, 1.0)) * m / n
        else:
            power = prior._power()
            self.z_unit = gain * power**0.5 if power else channel._size_of_z(y) or 1.0
            self.x_power = m / n
        self.x_unit = self.z_unit / matrix_unit
        # The least relative change in x that means anything. An offset in y uses up its digits.
        self.resolution = problem.epsilon * max(_FINEST, 0.5 * (m / n / self.x_power) ** 0.5)
        if not all(1e-145 < unit < 1e145 for unit in (self.x_unit, self.z_unit)):
            raise ValueError(
                "y is too large or too small: the variances would leave float64's range"
            )
        self.y = y
        self.y_planes = as_planes(y, self.planes)

        first_prior, first_channel = start or (prior, channel)
        if not prior._can_start(first_prior):
            first_prior = prior._guess(self.x_power * self.x_unit**2, m / n)
        if not channel._can_start(first_channel):
            first_channel = channel._guess(self.x_power * (self.x_unit * gain) ** 2)
        self.noise_floor = (_ROUNDING_ERRORS * problem.epsilon) ** 2 * channel._measures_values
        self.prior = prior._bind(first_prior, self.x_unit)
        self.channel = channel._bind(first_channel, self.z_unit, self.noise_floor)
        if prior._unknown and prior._power() is None and not channel._fixes_scale():
            self.prior.hold_scale(prior._powers())

    def prior_moments(self) -> tuple[Array, Array, Array]:
        """The mean, variance and support probability of x before any measurement."""
        n, vague = self.problem.matrix.shape[1], _native.messages.VAGUE_VARIANCE
        size = n if self.problem.prior._varies() else 1
        runner = _native.messages.Runner(self.prior, size, self.planes, False, None, 1)
        mean, var, support, _ = runner.evaluate(np.zeros(size), vague)
        # An improper prior has no variance to offer, so it takes the one that y suggests.
        var[var >= vague] = self.x_power
        return mean.repeat(n // size), var.repeat(n // size), support.repeat(n // size)

    def started(self, start: Start, mean: Array, var: Array) -> tuple[Array, Array]:
        """A warm start's mean and variance, in place of those of the prior."""
        x = start.x.astype(mean.dtype) / self.x_unit
        return x, 1e-2 * var if start.var is None else start.var.astype(float) / self.x_unit**2

    def chance(self) -> float:
        """ln p(y), if its entries have nothing to do with A or with each other."""
        m, half = len(self.y), self.planes / 2
        if self.problem.channel._measures_values:
            return -m * half * float(1 + np.log(np.pi / half))
        counts = np.unique(self.y, return_counts=True)[1]
        return float((counts * np.log(counts / m)).sum())

    def residual_norm(self, z: Array) -> float:
        channel = self.problem.channel
        unit = self.z_unit if channel._measures_values else 1.0
        with np.errstate(over="ignore"):
            expected = channel._noiseless(z * np.float64(self.z_unit)) / unit
        return unit * len(z) ** 0.5 * _root_mean_square(self.y - expected)

    def learned_models(self, prior_values: Array, channel_values: Array) -> tuple[Prior, Channel]:
        problem = self.problem
        return (
            problem.prior._learned(prior_values, self.x_unit, problem.is_complex),
            problem.channel._learned(channel_values, self.z_unit, problem.is_complex),
        )


def _root_mean_square(values: Array) -> float:
    if 1e-280 < (total := squared_norm(values)) < 1e280:
        return (total / values.size) ** 0.5
    largest = float(np.abs(values).max())
    return largest and largest * (squared_norm(np.abs(values) / largest) / values.size) ** 0.5
