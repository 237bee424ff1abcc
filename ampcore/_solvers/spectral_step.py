"""VAMP's linear step, from one decomposition of the matrix with unit columns."""

import numpy as np

from .._matrix.base import PreparedMatrix, by_planes
from .._matrix.centring import has_local_means
from .._memory import require_memory
from .._validation import Array
from .propagation import Gaussian

# An eigenvalue of the Gram matrix below the first fraction of the largest is zero. If there is one
# between the two, squaring has cost too many digits, and the SVD is used.
_ZERO, _CLEAR = 2e-14, 1e-11
_VAGUE = 1e24


def column_scales(matrix: PreparedMatrix, unit: float) -> tuple[Array, Array]:
    """Which columns are not zero, and their norms; about the mean, if that is most of a column.

    The means make one singular direction, which the linear step deals with whatever its size.
    """
    moments = matrix._moments
    energy = moments.column_energy
    centred = energy - np.abs(moments.column_sums) ** 2 / matrix.shape[0]
    varies = centred > 1e-12 * energy
    typical = np.median(centred[varies]) if varies.any() else np.inf
    centred = np.where(varies, centred, np.minimum(energy, typical))
    centred = np.where(2 * centred < energy, centred, energy)
    return energy > 0, np.where(energy > 0, centred**0.5 / unit, 1.0)


class SpectralStep:
    """With B = A / norms and the sites' variances v and w, this works with v B B^H + w I."""

    first_step = 0.8

    def __init__(self, matrix: PreparedMatrix, unit: float) -> None:
        require_memory(matrix._vamp_bytes(), "vamp's decomposition", "gamp")
        self._m, self._n = matrix.shape
        self._live, self._norms = column_scales(matrix, unit)
        self._n_live = max(int(self._live.sum()), 1)
        self._matrix = matrix._scaled(1 / (self._norms * unit))
        self._means: Array | None = None
        if isinstance(self._matrix, np.ndarray) and has_local_means(matrix._moments):
            self._means = self._matrix.mean(axis=0)
            self._matrix -= self._means
        self._is_wide = self._m <= self._n
        short = self._matrix if self._is_wide else self._matrix.conj().T
        gram, is_dense = short @ short.conj().T, isinstance(short, np.ndarray)
        values, self._vectors = np.linalg.eigh(gram if is_dense else gram.toarray())
        least = _ZERO * values[-1]
        if is_dense and np.any((values > least) & (values < _CLEAR * values[-1])):
            self._vectors, singular, _ = np.linalg.svd(short, full_matrices=False)
            values, least = singular**2, _ZERO**2 * singular[0] ** 2
        self._values = np.where(values > least, values, 0.0)

    def pool_entries(self, values: Array, power: int) -> Array:
        scales = self._norms**power
        return (values * scales)[self._live].sum() / self._n_live / scales + 1e-300

    def pool_rows(self, values: Array, power: int) -> Array:
        return np.asarray(values.mean())

    def forward(self, x: Array) -> Array:
        x = self._norms * x
        return times(self._matrix, x) + (0 if self._means is None else self._means @ x)

    def _variances(self, x_site: Gaussian, z_site: Gaussian) -> tuple[float, float]:
        return float(self.pool_entries(x_site.var, 2)[0] * self._norms[0] ** 2), float(z_site.var)

    def log_determinant(self, x_site: Gaussian, z_site: Gaussian) -> float:
        v, w = self._variances(x_site, z_site)
        return float(np.log1p(v * self._values / w).sum() + self._m * np.log(w))

    def dense_log_evidence(self, y: Array) -> float:
        """As `PropagationRun.log_evidence`, for a Gaussian x and the likeliest two variances."""
        values, y = self._values[self._values > 0], y if self._means is None else y - y.mean()
        along = y if self._is_wide else adjoint_times(self._matrix, y)
        energy = np.abs(adjoint_times(self._vectors, along)[self._values > 0]) ** 2
        energy = energy if self._is_wide else energy / values
        total = float(np.square(np.abs(y)).sum())
        ratios = np.geomspace(1e-4, 1e14, 60)[:, None] * values / values.max(initial=1e-300)
        misfit = (energy / (1 + ratios)).sum(axis=1) + max(total - energy.sum(), 1e-15 * total)
        costs = np.log1p(ratios).sum(axis=1) + self._m * (1 + np.log(misfit / self._m + 1e-300))
        return -float(costs.min()) * (1 if y.dtype.kind == "c" else 0.5)

    def cavities(self, x_site: Gaussian, z_site: Gaussian) -> tuple[Gaussian, Gaussian]:
        m, n, values, vectors = self._m, self._n_live, self._values, self._vectors
        v, w = self._variances(x_site, z_site)
        misfit = z_site.mean - self.forward(x_site.mean)
        if self._means is not None:
            misfit -= misfit.mean()
        inverse = 1 / (v * values + w)
        seen = inverse * (values > 0)
        if self._is_wide:
            parts = adjoint_times(vectors, misfit)
            score = times(vectors, seen * parts)
            pull = adjoint_times(self._matrix, score)
            if not values.all():
                score += times(vectors, (inverse - seen) * parts)
        else:
            pull = times(
                vectors, seen * adjoint_times(vectors, adjoint_times(self._matrix, misfit))
            )
            score = (misfit - v * times(self._matrix, pull)) / w
        # Sums over the spectrum, each in the form that does not cancel.
        gain, rank = float((values * inverse).sum()) or 1 / _VAGUE, np.count_nonzero(values)
        kept = w * float(seen.sum())
        slope = (kept + (m - rank)) / w
        r_var = np.where(self._live, (kept + (n - rank)) / gain, _VAGUE) / self._norms**2
        return (
            Gaussian(x_site.mean + pull * (n / gain) / self._norms, r_var),
            Gaussian(z_site.mean - score * (m / slope), np.asarray(v * gain / slope)),
        )


def times(matrix: Array, vector: Array) -> Array:
    """Without making a complex copy of a real matrix."""
    return by_planes(matrix.__matmul__, vector, matrix.dtype)


def adjoint_times(matrix: Array, vector: Array) -> Array:
    return times(matrix.T, vector.conj()).conj()
