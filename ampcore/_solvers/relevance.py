"""Sparse Bayesian learning, for dictionaries whose neighbouring columns are nearly the same.

Many supports then fit equally well, and EP hops between them. Here each entry has a Gaussian site
of mean zero, whose variance climbs the evidence, so the iteration always settles.
"""

import math

import numpy as np

from .._matrix.base import PreparedMatrix
from .._results import Status
from .iteration import Estimate
from .propagation import Gaussian, PropagationRun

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

    def estimate(self) -> Estimate:
        """Its own variances ignore the other supports, so `var` is the error if x were dense."""
        signal, estimate = self.signal, super().estimate()
        site = Gaussian(np.zeros_like(self._now.x), np.full(len(estimate.x), signal.x_power))
        r, r_var = self._linear.cavities(site, self._z_site)[0]
        share = site.var / (site.var + r_var)
        var = share * r_var + np.abs(share * r - self._now.x) ** 2
        return estimate._replace(var=var * signal.x_unit**2)

    def iterate(self) -> None:
        variances = self._x_site.var
        self._x_site = Gaussian(np.zeros_like(self._x_site.mean), variances)
        channel = self.signal.channel
        if channel.learns and not self.n_own:
            self._z_site = self._z_site._replace(var=_FIRST_NOISE * self._z_site.var)
        cavity, (p, p_var) = self._linear.cavities(self._x_site, self._z_site)
        noise = self._z_site.var
        slopes = 1 / (p_var + noise)
        errors = np.abs(self.signal.y - p) ** 2 * slopes
        self._cost = self.signal.planes / 2 * float((errors + np.log(1 / slopes)).sum())
        if channel.learns:
            ratio = math.sqrt((errors * slopes).sum() / slopes.sum())
            noise = np.maximum(noise * ratio, self.signal.noise_floor)
            channel.values[0] = noise.mean()
        total = variances + cavity.var
        x = cavity.mean * variances / total
        state = self._answer_entries(cavity)[1]._replace(x=x)
        # The majorisation step of Wipf and Nagarajan.
        variances = np.maximum(variances * np.abs(cavity.mean) / total**0.5, 1e-12 * cavity.var)
        self._x_site, self._z_site = (
            Gaussian(self._x_site.mean, variances),
            self._z_site._replace(var=noise),
        )
        # Entries trade places with their neighbours long after Ax has settled.
        moved = float(np.square(np.abs(self._linear.forward(x - self._now.x))).sum())
        change = math.sqrt(moved / float(noise.sum()))
        self._now = self._best = state
        if change < _TOLERANCE and self.options.tol != 0:
            self.status = Status.CONVERGED
        self.record(self._cost, 1.0, change, True)
