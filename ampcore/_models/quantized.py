"""The channel of an analogue-to-digital converter, whose formula keeps a table of edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from .._validation import Array, as_float_array
from .base import FIRST_NOISE, Channel, add_noise
from .parameters import NOISE, Kind, Parameter

_ENDLESS = 1e30  # an infinite edge, in the solvers' units


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(Channel):
    """The bin that z plus Gaussian noise falls in: ``y = numpy.digitize(z + noise, edges)``.

    Complex data has ``y = digitize(real part) + 1j * digitize(imaginary part)``.

    Parameters
    ----------
    edges : array, shape (bins - 1,)
        Strictly increasing. The first bin and the last are unbounded, so they describe clipping.
    var : float, array or None
        The variance of the noise that is added before the converter.

    Examples
    --------
    >>> from ampcore import channels
    >>> channels.Quantized(edges=[-1.0, 0.0, 1.0]).sample([-5.0, 0.3, 5.0])
    array([0., 2., 3.])
    """

    edges: Any
    var: Parameter = 0.0

    _formula = "Quantized"
    _kinds: ClassVar[dict[str, Kind]] = {"var": NOISE}
    _n_statistics = 2
    _measures_values = False

    def __post_init__(self) -> None:
        super().__post_init__()
        label = self._label("edges")
        edges = np.atleast_1d(as_float_array(label, self.edges))
        if edges.dtype.kind == "c":
            raise TypeError(f"{label} must be real; they serve both parts of complex data")
        if edges.ndim != 1 or not np.isfinite(edges).any():
            raise ValueError(f"{label} must be a flat list with at least one finite number")
        if not np.all(edges[1:] > edges[:-1]):
            raise ValueError(f"{label} must be strictly increasing, without NaN")
        vars(self)["edges"] = edges = edges.astype(float)
        edges.flags.writeable = False

    def _bounds(self) -> Array:
        return np.concatenate([[-np.inf], self.edges, [np.inf]])

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        super()._check_use(size, is_complex, map_mode)
        if map_mode and self.var is not None and np.any(self.var == 0):
            raise ValueError('with mode="map" the channel Quantized needs var > 0')

    def _check_measurements(self, y: Array, is_complex: bool) -> None:
        if is_complex and y.dtype.kind != "c":
            raise ValueError(
                "with complex A or x, the channel Quantized needs complex y: "
                "the bin of the real part + 1j * the bin of the imaginary part"
            )
        labels, (first, last) = _parts(y), self._outcomes()[[0, -1]]
        wrong = labels[(labels < first) | (labels > last) | (labels != np.rint(labels))]
        if wrong.size:
            raise ValueError(
                f"for the channel Quantized, y must hold bin numbers from {first:.0f} to "
                f"{last:.0f}, as numpy.digitize gives them; it holds {np.unique(wrong)[:5]}"
            )

    def _bind(self, start: Self, unit: float, noise_floor: float = 0.0) -> Any:
        formula: Any = super()._bind(start, unit, noise_floor)
        formula.set_bounds(np.clip(self._bounds(), -_ENDLESS * unit, _ENDLESS * unit) / unit)
        return formula

    def _can_start(self, other: Any) -> bool:
        return super()._can_start(other) and np.array_equal(other.edges, self.edges)

    def _draw(self, z: Array, rng: np.random.Generator) -> Array:
        return self._noiseless(add_noise(z, self.var, rng))

    def _guess(self, power: float) -> Self:
        return self._with({"var": FIRST_NOISE * power})

    def _noiseless(self, z: Array) -> Array:
        bins = np.digitize(z.real, self.edges).astype(float)
        return bins + 1j * np.digitize(z.imag, self.edges) if z.dtype.kind == "c" else bins

    def _outcomes(self) -> Array:
        bounds = self._bounds()
        return np.flatnonzero(bounds[1:] > bounds[:-1]).astype(float)

    def _landmarks(self) -> list[float]:
        return self.edges[np.isfinite(self.edges)].tolist()

    def _sees_only_signs(self) -> bool:
        return not self.edges[np.isfinite(self.edges)].any()

    def _fixes_scale(self) -> bool:
        return not self._sees_only_signs() or (self.var is not None and bool(np.any(self.var)))

    def _size_of_z(self, y: Array) -> float:
        from scipy.special import ndtri

        if self._sees_only_signs():
            return 0.0
        bins, counts = np.unique(_parts(y).astype(np.intp), return_counts=True)
        shares, bounds = counts / counts.sum(), self._bounds()
        low, high = bounds[bins], bounds[bins + 1]
        # No bin counts as much wider than its distance from zero, or than the nearest edge.
        nearest = np.abs(self.edges[self.edges != 0]).min()
        inner = np.abs(np.clip(0, low, high))
        levels = inner + np.minimum(high - low, np.maximum(inner, nearest)) / 2
        # Beyond the last edge, take the mean of the Gaussian tail that would hold that share.
        t = np.maximum(-ndtri(shares), 0.1)
        tails = inner * np.exp(-t * t / 2) / ((2 * np.pi) ** 0.5 * np.minimum(shares, 0.5) * t)
        levels = np.where(np.isinf(high - low), np.maximum(tails, levels), levels)
        return float(
            levels.max() * (_parts(y).size / y.size * shares @ (levels / levels.max()) ** 2) ** 0.5
        )


def _parts(y: Array) -> Array:
    return np.stack([y.real, y.imag]) if y.dtype.kind == "c" else y
