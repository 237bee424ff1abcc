"""What all priors and channels share: validation, and binding to a compiled formula."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from .. import _native
from .._validation import Array, Seed, as_float_array, check_finite
from .parameters import Kind, Value

if TYPE_CHECKING:
    from .._native.seams import Formula

Posterior = tuple[Array, Array] | tuple[Array, Array, Array]

FIRST_NOISE = 1e-2  # learning starts at a signal-to-noise ratio of 20 dB


class Model:
    """The built-in subclasses are frozen dataclasses, with a formula of the same name."""

    _formula: ClassVar[str]
    _kinds: ClassVar[Mapping[str, Kind]] = {}  # in the order of the formula's parameters
    _n_statistics: ClassVar[int] = 0
    _has_cost = True  # the formula gives its log-partition

    def __post_init__(self) -> None:
        for name, kind in self._kinds.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, kind.check(self._label(name), value))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(value, getattr(other, name)) for name, value in vars(self).items()
        )

    def __hash__(self) -> int:
        return hash((type(self), *(v for v in vars(self).values() if np.ndim(v) == 0)))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={_brief(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({shown})"

    def _is_own(self) -> bool:
        """Whether the formula is a user's `posterior`, and not a compiled one."""
        home = getattr(type(self), "posterior", None).__module__ or ""
        return not (home.startswith(f"{__package__}.") and hasattr(self, "_formula"))

    def _evaluate(self, y: Array | None, mean: Array, var: Array) -> list[Array]:
        """The compiled formula's outputs, in the caller's units and the arguments' shape."""
        if not hasattr(self, "_formula"):
            raise TypeError(f"{type(self).__name__} must define the method posterior")
        self._require_known()
        if np.any(var <= 0):
            raise ValueError("var must be positive")
        is_complex = mean.dtype.kind == "c" or self._is_complex
        is_complex |= y is not None and y.dtype.kind == "c"
        self._check_use(mean.size, is_complex, False)
        if y is not None:
            y = np.array([y.real.ravel(), y.imag.ravel()][: 1 + is_complex], float)
        formula = self._bind(self, 1.0)
        runner = _native.messages.Runner(formula, mean.size, 1 + is_complex, False, y, 1)
        found = runner.evaluate(mean.ravel(), var.ravel(), True)
        return [np.reshape(each, mean.shape) for each in found]

    def _label(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

    @property
    def _unknown(self) -> list[str]:
        return [name for name in self._kinds if getattr(self, name) is None]

    @property
    def _is_complex(self) -> bool:
        kinds = self._kinds.items()
        return any(k.may_be_complex and np.iscomplexobj(getattr(self, n)) for n, k in kinds)

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        """Refuse a problem that this model cannot describe."""
        self._check_size(size)

    def _check_size(self, size: int) -> None:
        for name in self._kinds:
            value = getattr(self, name)
            if isinstance(value, np.ndarray) and value.size != size:
                raise ValueError(f"{self._label(name)} has {value.size} values for {size} entries")

    def _varies(self) -> bool:
        """Whether entries differ in their parameters."""
        return any(isinstance(getattr(self, name), np.ndarray) for name in self._kinds)

    def _can_start(self, other: Any) -> bool:
        """Whether learning can start from `other`'s values."""
        return type(other) is type(self) and not any(
            getattr(other, name) is None for name in self._unknown
        )

    def _range(self, name: str) -> tuple[float, float]:
        """Where a parameter may go, in the solvers' units."""
        return self._kinds[name].learned_range if getattr(self, name) is None else (0.0, 0.0)

    def _powers(self) -> list[int]:
        """Of the variable, for each of the formula's parameters."""
        return [k.power for k in self._kinds.values() for _ in range(1 + k.may_be_complex)]

    def _landmarks(self) -> list[float]:
        """The values of the variable near which the formula changes fastest."""
        return [0.0]

    def _require_known(self) -> None:
        if self._unknown:
            raise ValueError(f"{self._label(self._unknown[0])} must be given, not None")

    def _with(self, values: Mapping[str, Any]) -> Self:
        """A copy with some parameters replaced by values that need no check."""
        if not values:
            return self
        model = object.__new__(type(self))
        vars(model).update(vars(self), **values)
        return model

    def _bind(self, start: Self, unit: float, noise_floor: float = 0.0) -> Formula:
        """The formula for the variable divided by `unit`; learning begins at `start`'s values."""
        parameters: list[Any] = []
        lower: list[float] = []
        upper: list[float] = []
        for name, kind in self._kinds.items():
            learned = getattr(self, name) is None
            value = getattr(start if learned else self, name) / unit**kind.power
            low, high = self._range(name)
            if learned and isinstance(value, np.ndarray):
                value = value.mean()
            if kind.is_noise:
                larger = np.maximum if isinstance(value, np.ndarray) else max
                value, low = larger(value, noise_floor), max(low, noise_floor)
            for plane in (value.real, value.imag) if kind.may_be_complex else (value,):
                is_array = isinstance(plane, np.ndarray)
                parameters.append(np.ascontiguousarray(plane) if is_array else plane)
                lower.append(low)
                upper.append(high)
        formula = getattr(_native.formulas, self._formula)
        return formula(parameters, lower, upper, self._n_statistics)

    def _learned(self, values: Array, unit: float, is_complex: bool) -> Self:
        """This model with its unknown parameters read from a formula's `values`."""
        found: dict[str, Value] = {}
        slots = iter(values.tolist())
        for name, kind in self._kinds.items():
            value = next(slots)
            if kind.may_be_complex:
                imaginary = next(slots)
                value = complex(value, imaginary) if is_complex else value
            if getattr(self, name) is None:
                found[name] = value * unit**kind.power
        return self._with(found)


class Prior(Model):
    """The distribution of each entry of x. For your own, subclass it and write `posterior`.

    Examples
    --------
    >>> import numpy as np
    >>> import ampcore
    >>> class PlusMinus(ampcore.priors.Prior):
    ...     def posterior(self, r, var):
    ...         return np.tanh(r / var), 1 - np.tanh(r / var) ** 2
    >>> ampcore.ep(np.eye(2), [0.8, -1.1], PlusMinus(), ampcore.channels.AWGN(0.05)).x.round(3)
    array([ 1., -1.])
    """

    def posterior(self, r: Array, var: Array) -> Posterior:
        """What is known of x, given ``r = x + N(0, var)``, entry by entry.

        Returns
        -------
        mean, var : ndarray
            The posterior moments of x.
        log_evidence : ndarray
            The logarithm of the density of `r`. A subclass may leave it out.
        """
        r, var = _broadcast(r=r, var=var)
        mean, spread, _, log = self._evaluate(None, r, var)
        half = 1.0 if mean.dtype.kind == "c" else 0.5
        return mean, spread, log - half * np.log(np.pi * var / half)

    def support_prob(self, r: Array, var: Array) -> Array:
        """The posterior probability that x is not zero. It is 1 unless a subclass knows better."""
        if self._is_own():
            return np.ones(np.shape(r))
        return self._evaluate(None, *_broadcast(r=r, var=var))[2]

    def sample(self, size: Any, rng: Seed = None, dtype: DTypeLike = np.float64) -> Array:
        """Draw x of shape `size`: n, or (n, signals). A complex `dtype` gives circular draws."""
        self._require_known()
        shape = np.broadcast_shapes(size)
        is_complex = np.dtype(dtype).kind == "c" or self._is_complex
        self._check_size(shape[0] if shape else 1)
        draws = self._draw(shape[::-1], np.random.default_rng(rng), is_complex).T
        return draws.astype(np.promote_types(dtype, np.complex64 if is_complex else np.float32))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        """Entries run along the last axis."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample")

    def _guess(self, power: float, ratio: float) -> Self:
        """Where learning starts, if the mean of |x|^2 is about `power` and m / n is `ratio`."""
        raise NotImplementedError

    def _nearest_possible(self, x: Array) -> Array:
        """For each entry, the nearest value that this prior allows."""
        return x

    def _split_scales(self) -> tuple[Self, Array | None]:
        """The prior of x / scales, and the scales if there are any."""
        return self, None

    def _power(self) -> float | None:
        """The mean of |x|^2, if the given parameters fix its order of magnitude."""
        raise NotImplementedError


class Channel(Model):
    """The distribution of each y, given z = Ax. For your own, subclass it and write `posterior`.

    Examples
    --------
    >>> import numpy as np
    >>> import ampcore
    >>> class Doubled(ampcore.channels.Channel):  # y = 2 z + noise of variance 0.04
    ...     def posterior(self, y, p, var):
    ...         gain = var / (var + 0.01)
    ...         return p + gain * (y / 2 - p), 0.01 * gain
    >>> ampcore.ep(np.eye(2), [2.0, -4.0], ampcore.priors.Gaussian(var=9.0), Doubled()).x.round(1)
    array([ 1., -2.])
    """

    _measures_values: ClassVar[bool] = True  # y is z plus noise, so y shows the scale of z

    def posterior(self, y: Array, p: Array, var: Array) -> Posterior:
        """What is known of z, given `y` and the prediction ``z ~ N(p, var)``, entry by entry.

        Returns
        -------
        mean, var : ndarray
            The posterior moments of z.
        log_evidence : ndarray
            The logarithm of the probability or density of `y`. A subclass may leave it out.
        """
        y, p, var = _broadcast(y=y, p=p, var=var)
        self._check_measurements(y, p.dtype.kind == "c")
        score, slope, _, log = self._evaluate(self._encode(y), p, var)
        return p + var * score, var * (1 - var * slope), log

    def sample(self, z: Any, rng: Seed = None) -> Array:
        """Draw the measurements of `z`, which has shape (m,) or (m, signals)."""
        self._require_known()
        values = as_float_array("z", z)
        check_finite("z", values)
        self._check_use(len(np.atleast_1d(values)), values.dtype.kind == "c", False)
        return np.asarray(self._draw(values.T, np.random.default_rng(rng)).T, values.dtype)

    def _draw(self, z: Array, rng: np.random.Generator) -> Array:
        """Entries run along the last axis."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample")

    def _guess(self, power: float) -> Self:
        """Where learning starts, if the mean of |z|^2 is about `power`."""
        raise NotImplementedError

    def _outcomes(self) -> Array | None:
        """Every value that an encoded measurement can take; None if y is z plus noise."""
        return None

    def _fixes_scale(self) -> bool:
        """Whether y says anything about the length of x."""
        return True

    def _sees_only_signs(self) -> bool:
        """Whether y compares z with zero alone, so that the length of x is slow to settle."""
        return False

    def _noise_var(self, values: Array) -> float:
        """Of the noise before such a comparison, from the formula's `values`."""
        return float(values[0])

    def _size_of_z(self, y: Array) -> float:
        """A rough root mean square of z, where y is not z plus noise; 0 if there is no telling."""
        return 0.0

    def _check_measurements(self, y: Array, is_complex: bool) -> None:
        """Refuse a `y` that this channel cannot have produced."""

    def _encode(self, y: Array) -> Array:
        """Check the measurements, and return them as the formula reads them."""
        return y

    def _noiseless(self, z: Array) -> Array:
        """The encoded measurement of `z`, had there been no noise."""
        return z


def recoverable_rate(ratio: float) -> float:
    """About the largest fraction of non-zeros that m / n = `ratio` can resolve, up to a half."""
    ratio = min(ratio, 1.0)
    return min(0.5, ratio / (2 * float(np.log(1 / ratio)) + 1.2))


def first_rate(given: Any, ratio: float) -> float:
    """The fraction of non-zeros that learning starts from."""
    return recoverable_rate(ratio) if given is None else max(float(np.mean(given)), 1e-9)


def standard_normal(shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
    if is_complex:
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) * np.sqrt(0.5)
    return rng.standard_normal(shape)


def add_noise(z: Array, var: Any, rng: np.random.Generator) -> Array:
    return z + np.sqrt(var) * standard_normal(z.shape, rng, z.dtype.kind == "c")


def _broadcast(**arrays: Any) -> list[Array]:
    checked = [as_float_array(name, value) for name, value in arrays.items()]
    for name, array in zip(arrays, checked, strict=True):
        check_finite(name, array)
    return list(np.broadcast_arrays(*checked))


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=3, threshold=6, edgeitems=2, separator=", ")
    return f"{value:.4g}" if isinstance(value, float | complex) else repr(value)
