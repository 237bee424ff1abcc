"""Sparse Bayesian learning, for dictionaries whose neighbouring columns are nearly the same.

Many supports then fit equally well, and EP hops between them. Here each entry has a Gaussian site
of mean zero, whose variance climbs the evidence, so the iteration always settles.
"""

import math

import numpy as np

from .._matrix.base import PreparedMatrix
from .._options import Start
from .._results import Status
from .._validation import Array
from .._vectors import norm
from .propagation import PropagationRun

_ALIKE = 0.85  # the cosine between a typical column and its nearest
_SAMPLES = 32
_FIRST_NOISE = 10.0  # times the usual first guess; too little noise lets every entry in
_TOLERANCE = 0.01  # of the noise in Ax


def is_coherent(matrix: PreparedMatrix) -> bool:
    def test() -> bool:
        norms = matrix._moments.column_energy**0.5
        columns = matrix._dense() / np.where(norms > 0, norms, 1)
        chosen = np.unique(np.linspace(0, len(norms) - 1, _SAMPLES).astype(int))
        cosines = np.abs(columns[:, chosen].conj().T @ columns)
        cosines[np.arange(len(chosen)), chosen] = 0
        # A common mean makes all columns alike, but none more so than the rest.
        nearest = np.median(cosines.max(axis=1))
        return bool(nearest > _ALIKE and 1 - nearest < 0.25 * (1 - np.median(cosines)))

    return matrix._derived("is coherent", test)


class RelevanceRun(PropagationRun):
    """The prior only reads the cavities, for `support_prob`."""

    def _seed(self, start: Start | None, unit: float) -> None:
        super()._seed(start, unit)
        self._x.mean[:] = 0
        if self.signal.channel.learns:
            self._z.var[:] *= _FIRST_NOISE

    def _posterior(self) -> tuple[Array, Array, Array]:
        """Its own variances ignore the other supports, so `var` is the error if x were dense."""
        signal, sites = self.signal, self._x
        own = sites.var.copy()
        sites.var[:] = signal.x_power
        self._linear.exchange([self.pair])
        sites.var[:] = own
        share = signal.x_power / (signal.x_power + sites.cavity_var)
        var = share * sites.cavity_var + np.abs(share * sites.cavity_mean - self._now.x) ** 2
        return self._now.x, var, self._now.support

    def answer(self) -> None:
        signal, sites, noise = self.signal, self._x, self._z.var
        slopes = 1 / (self._z.cavity_var + noise)
        errors = np.abs(signal.y - self._z.cavity_mean) ** 2 * slopes
        self._cost = signal.planes / 2 * float((errors + np.log(1 / slopes)).sum())
        if signal.channel.learns:
            ratio = math.sqrt((errors * slopes).sum() / slopes.sum())
            np.maximum(noise * ratio, signal.noise_floor, out=noise)
            signal.channel.values[0] = noise.mean()
        r, r_var, total = sites.cavity_mean, sites.cavity_var, sites.var + sites.cavity_var
        x = r * sites.var / total
        sites.update(0.0, False)
        # The majorisation step of Wipf and Nagarajan.
        np.maximum(sites.var * np.abs(r) / total**0.5, 1e-12 * r_var, out=sites.var)
        # Entries trade places with their neighbours long after Ax has settled.
        change = norm(self._linear.forward(x - self._now.x)) / math.sqrt(noise.sum())
        self._now = self._best = self._state(x, sites.answer_var, sites.support)
        if change < _TOLERANCE and self.options.tol != 0:
            self.status = Status.CONVERGED
        self.record(self._cost, 1.0, change, True)
