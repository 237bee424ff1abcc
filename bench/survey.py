"""The problems of test_survey.py, and the best peer or the floor for each solver.

A floor is the linear algebra that a solver cannot avoid, done by NumPy, SciPy or the operator
itself, for as many iterations as the solver took.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array
import numpy as np
import reference_pursuits
import spams
from reference_gamp import reference_gamp
from scipy import fft, linalg, sparse
from scipy.sparse.linalg import LinearOperator
from spgl1 import spg_bp

from ampcore import channels, matrices, priors

KINDS = ("C order", "F order", "sparse", "operator", "Dask")
SIGNALS = {"tiny": 64, "middling": 16, "large": 8}  # in a batch
# m, n and non-zeros. Solvers that factorise in every iteration get less.
SHAPES = {
    "dense": {"tiny": (24, 40, 3), "middling": (300, 700, 40), "large": (1800, 4000, 120)},
    "sparse": {"tiny": (24, 40, 3), "middling": (1000, 2500, 60), "large": (12_000, 30_000, 120)},
    "operator": {"tiny": (24, 64, 3), "middling": (1024, 4096, 60), "large": (8192, 32_768, 120)},
    "factorised": {"tiny": (24, 40, 3), "middling": (120, 280, 16), "large": (400, 900, 50)},
}
_PER_COLUMN = 12  # non-zeros of a sparse matrix
_SWAMP_DEMO = 35  # gemv that one sweep of the authors' C was measured at


class Yardstick(NamedTuple):
    """It takes the sum of each part's time, times its count."""

    name: str
    is_peer: bool
    parts: list[tuple[Callable[[], object], float]]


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
    if solver == "ep" or (solver == "irls" and family == "dense"):
        family = "factorised"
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


def products(problem, count):
    return [(problem.forward, count), (problem.adjoint, count)]


def for_gamp(problem, n_iter):
    if isinstance(problem.A, np.ndarray) and problem.A.size < 10_000:
        options = {"damping": 1.0, "remove_mean": False, "tol": 0, "max_iter": round(n_iter)}
        arguments = problem.A, problem.first, problem.prior, problem.channel
        solve = partial(reference_gamp, *arguments, **options)
        return Yardstick("NumPy GAMP", True, [(solve, problem.signals)])
    return Yardstick("products", False, products(problem, n_iter))


def for_swamp(problem, n_iter):
    x = np.ascontiguousarray(problem.x.reshape(len(problem.x), -1)[:, 0])
    count = _SWAMP_DEMO * n_iter * problem.signals
    return Yardstick("the authors' C", True, [(lambda: problem.A @ x, count)])


def for_vamp(problem, n_iter):
    if not isinstance(problem.A, np.ndarray):
        return Yardstick("products", False, products(problem, n_iter))
    A = problem.A
    decomposition = (lambda: np.linalg.eigh(A @ A.conj().T), 1)
    return Yardstick("eigh, products", False, [decomposition, *products(problem, 1.5 * n_iter)])


def for_ep(problem, n_iter):
    A = np.asfortranarray(problem.dense(), np.promote_types(problem.A.dtype, float))
    update, solve = linalg.get_blas_funcs(["herk" if A.dtype.kind == "c" else "syrk", "trsm"], [A])
    cholesky = linalg.get_lapack_funcs("potrf", [A])
    step = (lambda: solve(1.0, cholesky(update(1.0, A))[0], A), n_iter * problem.signals)
    return Yardstick("Cholesky", False, [step])


def for_greedy(solver, problem):
    A, atoms = problem.A, problem.atoms
    if not isinstance(A, np.ndarray):
        count = 1 if solver == "thresholding" else atoms
        columns = (problem.forward, atoms if isinstance(A, LinearOperator) else 1)
        tall = np.ones((A.shape[0], atoms), A.dtype, "F") + np.eye(A.shape[0], atoms, dtype=A.dtype)
        refit = (lambda: tall.T @ tall, 0 if solver in ("mp", "weak_mp") else problem.signals)
        return Yardstick("products", False, [(problem.adjoint, count), columns, refit])
    if solver in ("omp", "ls_omp") and A.dtype.kind == "f":
        Y, D = np.asfortranarray(problem.y.reshape(len(A), -1)), np.asfortranarray(A)
        solve = partial(spams.omp, Y, D, L=atoms, eps=0.0, lambda1=0.0, numThreads=1)
        return Yardstick("SPAMS", True, [(solve, 1)])
    if solver in ("omp", "ls_omp"):  # NumPy's references refit from nothing, and are no match
        return Yardstick("products", False, [(problem.adjoint, atoms)])
    solve = partial(getattr(reference_pursuits, solver), A, problem.first, n_nonzero=atoms)
    return Yardstick("NumPy", True, [(solve, problem.signals)])


def for_irls(problem):
    A = problem.A
    if isinstance(A, np.ndarray) and A.dtype.kind == "f":
        Y, D = np.asfortranarray(problem.y.reshape(len(A), -1), float), np.asfortranarray(A, float)
        solve = partial(spams.lasso, Y, D, mode=1, lambda1=1e-14, lambda2=0.0, numThreads=1)
        return Yardstick("SPAMS homotopy", True, [(solve, 1)])
    limits = {"opt_tol": 1e-6, "bp_tol": 1e-7, "iscomplex": A.dtype.kind == "c"}
    solve = partial(spg_bp, A, problem.first, **limits)
    return Yardstick("spgl1", True, [(solve, problem.signals)])


def yardstick_for(solver, problem, result):
    """`recover` is held to that of the solver that answered."""
    if solver == "irls":
        return for_irls(problem)
    if not hasattr(result, "solver"):
        return for_greedy(solver, problem)
    name = result.solver.split(", ")[0] if solver == "recover" else solver
    choose = {"gamp": for_gamp, "swamp": for_swamp, "vamp": for_vamp}.get(name, for_ep)
    return choose(problem, float(np.mean(result.n_iter)))
