"""Turn what users pass into clean arrays and numbers, or say what is wrong with it."""

import math
from numbers import Integral, Real
from typing import Any, Union

import numpy as np
from numpy.typing import NDArray

from ._memory import copy_of

Array = NDArray[Any]
Seed = Union[int, "np.random.Generator", None]  # quoted, since NumPy loads that module lazily

_NATIVE_TYPES = frozenset(map(np.dtype, "fdFD"))


def as_float_array(name: str, value: Any, convert: bool = True) -> Array:
    """`value` as an aligned float32, float64, complex64 or complex128 array, copied if need be.

    Without `convert` it may have any numeric type, for a caller that converts it piece by piece.
    """
    if type(value) is np.ndarray and value.dtype in _NATIVE_TYPES and value.flags.aligned:
        return value
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ValueError(f"{name} has masked entries; fill or remove them")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers") from error
    if array.dtype.kind == "O":
        array = _from_objects(name, array, type(value).__name__)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {array.dtype}")
    dtype = native_type(array.dtype) if convert else array.dtype
    return array if array.dtype == dtype and array.flags.aligned else copy_of(array, dtype)


def _from_objects(name: str, array: Array, given: str) -> Array:
    """Mixed and nullable DataFrames arrive as arrays of objects."""
    kinds = set(map(type, array.flat))
    if kinds & {str, bytes}:
        raise TypeError(f"{name} must hold numbers, not text")
    is_complex = any(issubclass(kind, complex | np.complexfloating) for kind in kinds)
    try:
        if array.ndim == 0 and not isinstance(array.item(), Real):
            raise TypeError(given)
        return array.astype(complex if is_complex else float)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f"{name} must be an array of numbers with none missing; this {given} is not"
        ) from error


def native_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def non_finite_error(name: str) -> ValueError:
    return ValueError(f"{name} contains NaN or infinity")


def check_finite(name: str, array: Array) -> None:
    if not np.isfinite(array).all():
        raise non_finite_error(name)


def unit_of(name: str, array: Array) -> float:
    """The largest modulus, or 1 if all are zero. Its reciprocal is finite too."""
    largest, limits = float(np.abs(array).max(initial=0.0)) or 1.0, np.finfo(array.dtype)
    if not float(limits.tiny) <= largest <= float(limits.max):
        raise ValueError(f"{name} is outside the range of {array.dtype}")
    return largest


def as_measurements(y: Any, rows: int, convert: bool = True) -> Array:
    """`y` as a float array of shape (rows,) or (rows, signals). Its values are not checked."""
    array = as_float_array("y", y, convert)
    if array.ndim not in (1, 2):
        raise ValueError(f"y must have shape (m,) or (m, signals), not {array.shape}")
    if array.shape[0] != rows:
        raise ValueError(f"y has shape {array.shape}, but A has {rows} rows")
    return array


def check_integer(name: str, value: Any, least: int) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]"
) -> float:
    """A finite real number between `low` and `high`; `ends` says which of them are included."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    number = float(value)
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    if not (above and below and math.isfinite(number)):
        interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
        raise ValueError(f"{name} must be finite and in {interval}, not {value}")
    return number


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_seed(rng: Seed) -> int:
    try:
        return int(np.random.default_rng(rng).integers(1 << 63))
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a Generator, not {rng!r}") from error
