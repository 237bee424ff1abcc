"""The problems on which test_survey.py times every solver."""

from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator

from ampcore import channels, matrices, priors

KINDS = ("C order", "F order", "sparse", "operator", "Dask")
SIGNALS = {"tiny": 64, "middling": 16, "large": 8}  # in a batch
# m, n and non-zeros. Solvers that decompose the matrix, once or in every iteration, get less.
SHAPES = {
    "dense": {"tiny": (24, 40, 3), "middling": (300, 700, 40), "large": (1800, 4000, 120)},
    "sparse": {"tiny": (24, 40, 3), "middling": (1000, 2500, 60), "large": (12_000, 30_000, 120)},
    "operator": {"tiny": (24, 64, 3), "middling": (1024, 4096, 60), "large": (8192, 32_768, 120)},
    "decomposed": {"tiny": (24, 40, 3), "middling": (300, 700, 40), "large": (900, 2200, 90)},
    "factorised": {"tiny": (24, 40, 3), "middling": (120, 280, 16), "large": (400, 900, 50)},
}
_PER_COLUMN = 12  # non-zeros of a sparse matrix


@dataclass
class Problem:
    A: Any
    x: np.ndarray
    y: np.ndarray
    atoms: int
    prior: priors.Prior
    channel: channels.Channel

    @property
    def signals(self):
        return self.y.size // len(self.y)

    @property
    def first(self):
        return np.ascontiguousarray(self.y.reshape(len(self.y), -1)[:, 0])

    def forward(self):
        return np.asarray(self.A @ self.x)

    def adjoint(self):
        if isinstance(self.A, LinearOperator):
            return self.A.H @ self.y
        return np.asarray(self.A.T @ self.y)  # conjugating the vectors would cost nothing

    def dense(self):
        return np.asarray(self.A @ np.eye(self.A.shape[1], dtype=self.A.dtype))


def partial_transform(m, n, rng, dtype):
    """Some rows of a DCT, or of an FFT if complex, after random signs."""
    rows, signs = rng.choice(n, m, replace=False), rng.choice([-1, 1], n).astype(dtype)
    there, back = (fft.fft, fft.ifft) if dtype.kind == "c" else (fft.dct, fft.idct)

    def rmatvec(s):
        full = np.zeros(n, dtype)
        full[rows] = s.ravel()
        return signs * back(full, norm="ortho")

    return LinearOperator(
        (m, n), lambda x: there(signs * x.ravel(), norm="ortho")[rows], rmatvec, dtype=dtype
    )


def make_matrix(kind, m, n, rng, dtype):
    if kind == "operator":
        return partial_transform(m, n, rng, dtype)
    if kind == "sparse":
        values = matrices.gaussian(n, _PER_COLUMN, rng, dtype).ravel()
        places = rng.integers(m, size=values.size), np.repeat(np.arange(n), _PER_COLUMN)
        return sparse.csr_array((values, places), shape=(m, n))
    A = matrices.gaussian(m, n, rng, dtype)
    A = np.asarray(A / np.linalg.norm(A, axis=0), order="F" if kind == "F order" else "C")
    return dask.array.from_array(A, (-(-m // 4), n)).persist() if kind == "Dask" else A


def make_problem(solver, kind, dtype, size, many, seed=0):
    """At 40 dB of signal to noise, except for `irls`, which fits exactly."""
    family = kind if kind in SHAPES else "dense"
    if solver == "ep":
        family = "factorised"
    elif solver in ("vamp", "irls") and family == "dense":
        family = "decomposed"
    (m, n, atoms), rng, dtype = SHAPES[family][size], np.random.default_rng(seed), np.dtype(dtype)
    A = make_matrix(kind, m, n, rng, dtype)
    count = 1 if not many else 2 if kind == "Dask" else SIGNALS[size]
    x = np.zeros((n, count), dtype)
    for column in x.T:
        values = priors.Gaussian(var=1.0).sample(atoms, rng, dtype)
        column[rng.choice(n, atoms, replace=False)] = values
    x = x if many else x[:, 0]
    z = np.asarray(A @ x)
    channel = channels.AWGN(1e-4 * float(np.mean(np.abs(z) ** 2)))
    y = z if solver == "irls" else channel.sample(z, rng)
    return Problem(A, x, y, atoms, priors.BernoulliGaussian(atoms / n, 0.0, 1.0), channel)
