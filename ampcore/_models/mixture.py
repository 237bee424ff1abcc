"""The Gaussian mixture prior, whose parameters are tables: a row per group, a column per part."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from .. import _native
from .._validation import Array, as_float_array, check_integer
from .base import Posterior, Prior, first_rate, standard_normal
from .parameters import MEAN, RATE, SCALE, VARIANCE, Kind, Parameter

if TYPE_CHECKING:
    from .._native.seams import Formula

_MAX_COMPONENTS = 8
_SPREAD = 8.0  # learning starts with neighbouring variances in this ratio


@dataclass(frozen=True, eq=False, repr=False)
class GaussianMixture(Prior):
    """Zero with probability ``1 - rate``, and otherwise drawn from a mixture of Gaussians.

    With everything learned it suits exactly sparse, compressible, one-signed and heavy-tailed
    signals, and is the default of `ampcore.recover`.

    Parameters
    ----------
    n_components : int, 1 to 8
    rate : float in [0, 1], array or None
        The expected fraction of non-zeros. An array has one value per group, or without `groups`
        one per entry.
    weights, means, variances : float, array or None
        One value per component, or with `groups` a table of shape (groups, components). The
        weights are scaled to sum to one.
    groups : array of labels, shape (n,), or None
        Each group of entries has its own parameters, in the order of ``numpy.unique(groups)``.
    scales : array, shape (n,), or None
        Entry j is ``scales[j]`` times a draw from the mixture. `ampcore.recover` sets these so
        that the units of the columns of A do not matter.

    Examples
    --------
    >>> from ampcore import priors
    >>> prior = priors.GaussianMixture(2, 0.5, [1, 1], means=[-1.0, 1.0], variances=1e-4)
    >>> prior.posterior([-0.8, 0.1, 1.2], 0.01)[0].round(2)
    array([-1.,  0.,  1.])
    """

    n_components: int = 3
    rate: Parameter = None
    weights: Parameter = None
    means: Parameter = None
    variances: Parameter = None
    _: KW_ONLY
    groups: Any = None
    scales: Any = None

    _formula = "GaussianMixture"
    _kinds: ClassVar[dict[str, Kind]] = {
        "rate": RATE,
        "weights": RATE,
        "means": MEAN,
        "variances": VARIANCE,
    }

    def __post_init__(self) -> None:
        parts = check_integer("n_components", self.n_components, 1)
        if parts > _MAX_COMPONENTS:
            raise ValueError(f"n_components must be at most {_MAX_COMPONENTS}, not {parts}")
        if self.groups is not None:
            groups = np.array(self.groups)
            if groups.ndim != 1 or np.any(groups != groups):
                raise ValueError("groups must hold one label for each entry, with none missing")
            groups.flags.writeable = False
            vars(self)["groups"] = groups
        if self.scales is not None:
            vars(self)["scales"] = np.atleast_1d(SCALE.check(self._label("scales"), self.scales))
        count = self._members()[1]
        for name, kind in self._kinds.items():
            if (value := getattr(self, name)) is None:
                continue
            table = as_float_array(self._label(name), value)
            shapes = [(), (count,)] if name == "rate" else [(), (parts,), (count, parts)]
            is_per_entry = name == "rate" and self.groups is None
            if table.shape not in shapes and not (is_per_entry and table.ndim == 1):
                raise ValueError(f"{self._label(name)} must have a shape in {shapes}")
            if name == "weights":
                table = np.broadcast_to(table, (*table.shape[:-1], parts))
                if not (np.all(table.real >= 0) and np.all(table.real.sum(axis=-1) > 0)):
                    raise ValueError(f"{self._label(name)} must be non-negative and not all zero")
                table = table / table.sum(axis=-1, keepdims=True)
            checked = kind.check(self._label(name), table.ravel() if table.ndim else table)
            vars(self)[name] = np.reshape(checked, table.shape) if table.ndim else checked

    def posterior(self, r: Array, var: Array) -> Posterior:
        if self.scales is None:
            return super().posterior(r, var)
        self._check_size(np.broadcast(r, var).size)
        mean, spread, *log = super().posterior(r / self.scales, var / self.scales**2)
        planes = 1 + np.iscomplexobj(mean)
        return mean * self.scales, spread * self.scales**2, log[0] - planes * np.log(self.scales)

    def support_prob(self, r: Array, var: Array) -> Array:
        scales = 1.0 if self.scales is None else self.scales
        return super().support_prob(np.divide(r, scales), np.divide(var, scales**2))

    def _split_scales(self) -> tuple[Self, Array | None]:
        return self._with({"scales": None}), self.scales

    def _members(self) -> tuple[Array | None, int]:
        """Each entry's group number, and the number of groups."""
        if self.groups is None:
            return None, 1
        labels, members = np.unique(self.groups, return_inverse=True)
        return members, len(labels)

    def _check_size(self, size: int) -> None:
        for name in ("rate" if self.groups is None else "groups", "scales"):
            if np.ndim(value := getattr(self, name)) and len(value) != size:
                raise ValueError(f"{self._label(name)} has {len(value)} values for {size} entries")

    def _check_use(self, size: int, is_complex: bool, map_mode: bool) -> None:
        self._check_size(size)
        if map_mode:
            raise ValueError('the prior GaussianMixture has no mode="map". Use Laplace')

    def _varies(self) -> bool:
        return any(np.ndim(each) for each in (self.groups, self.rate, self.scales))

    def _can_start(self, other: Any) -> bool:
        return (
            super()._can_start(other)
            and other.n_components == self.n_components
            and np.array_equal(other.groups, self.groups)
        )

    def _bind(self, start: Self, unit: float, noise_floor: float = 0.0) -> Formula:
        model = self._with({name: getattr(start, name) for name in self._unknown})
        members, count = self._members()
        is_per_entry = members is None and isinstance(model.rate, np.ndarray)
        values, means = np.empty((count, 1 + 4 * self.n_components)), model.means / unit
        values[:, 0] = 0 if is_per_entry else model.rate
        values[:, 1::4], values[:, 4::4] = model.weights, model.variances / unit**2
        values[:, 2::4], values[:, 3::4] = means.real, means.imag
        names = ["rate"] + ["weights", "means", "means", "variances"] * self.n_components
        lower, upper = zip(*(self._range(name) for name in names), strict=True)
        parameters = values[0].tolist()
        if is_per_entry:
            parameters[0] = np.ascontiguousarray(model.rate)
        formula = _native.formulas.GaussianMixture(parameters, lower, upper, len(names) + 1)
        if members is not None:
            formula.set_groups(members, values)
        return formula

    def _powers(self) -> list[int]:
        return [0] + [0, 1, 1, 2] * self.n_components

    def _learned(self, values: Array, unit: float, is_complex: bool) -> Self:
        table = values.reshape(-1, 1 + 4 * self.n_components)
        if self.groups is None:
            table = table[0]
        weights, real, imaginary, variances = (table[..., k::4] for k in range(1, 5))
        found = {
            "rate": table[..., 0].copy() if table.ndim == 2 else float(table[0]),
            "weights": weights.copy(),
            "means": unit * (real + 1j * imaginary if is_complex else real),
            "variances": unit**2 * variances,
        }
        return self._with({name: found[name] for name in self._unknown})

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator, is_complex: bool) -> Array:
        members, count = self._members()
        rows = 0 if members is None else members
        weights, means, variances = (
            np.broadcast_to(table, (count, self.n_components))
            for table in (self.weights, self.means, self.variances)
        )
        part = (rng.random(shape)[..., None] > weights.cumsum(axis=1)[rows, :-1]).sum(axis=-1)
        slab = means[rows, part] + variances[rows, part] ** 0.5 * standard_normal(
            shape, rng, is_complex
        )
        rate = self.rate if members is None else np.broadcast_to(self.rate, count)[rows]
        scales = 1.0 if self.scales is None else self.scales
        return np.where(rng.random(shape) < rate, scales * slab, 0)

    def _guess(self, power: float, ratio: float) -> Self:
        rate = first_rate(self.rate, ratio)
        weights, variances = _first_shape(self.n_components)
        variances = variances * (power / rate)
        return self._with({"rate": rate, "weights": weights, "means": 0.0, "variances": variances})

    def _power(self) -> float | None:
        means = 0.0 if self.means is None else np.abs(self.means)
        if self.variances is None and not np.any(means):
            return None
        squares = means**2 + (0.0 if self.variances is None else self.variances)
        if self.weights is not None:
            squares = squares * self.weights * self.n_components
        return float(np.mean(squares) * np.mean(0.1 if self.rate is None else self.rate))

    def _landmarks(self) -> list[float]:
        return [0.0, *np.ravel(self.means)]


@cache
def _first_shape(parts: int) -> tuple[Array, Array]:
    """The weights and variances that learning starts from, for a slab of unit mean square."""
    variances = _SPREAD ** np.arange(parts)
    # Most of the weight is in the middle, with a little on very small and very large entries.
    weights = 0.2 ** np.abs(np.arange(parts) - (parts - 1) / 2)
    weights /= weights.sum()
    return weights, variances / (weights @ variances)
