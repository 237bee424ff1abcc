"""The best peer of each solver on a problem of survey.py, or else its floor.

A floor is the linear algebra that a solver cannot avoid, done by NumPy, SciPy or the operator
itself, for as many iterations as the solver took. On a tiny problem that is next to nothing, so the
same iterations in plain NumPy stand in as a peer.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import reference_pursuits
import spams
from reference_gamp import denoise, reference_gamp
from scipy import linalg
from scipy.sparse.linalg import LinearOperator
from spgl1 import spg_bp

_SWAMP_DEMO = 35  # gemv that one sweep of the authors' C was measured at


class Yardstick(NamedTuple):
    """It takes the sum of each part's time, times its count."""

    name: str
    is_peer: bool
    parts: list[tuple[Callable[[], object], float]]


def is_tiny(problem):
    return np.prod(problem.A.shape) < 10_000


def products(problem, count):
    return [(problem.forward, count), (problem.adjoint, count)]


def for_gamp(problem, n_iter):
    if is_tiny(problem):
        options = {"damping": 1.0, "remove_mean": False, "tol": 0, "max_iter": round(n_iter)}
        arguments = problem.dense(), problem.first, problem.prior, problem.channel
        solve = partial(reference_gamp, *arguments, **options)
        return Yardstick("NumPy GAMP", True, [(solve, problem.signals)])
    return Yardstick("products", False, products(problem, n_iter))


def for_swamp(problem, n_iter):
    x = np.ones(len(problem.x), problem.x.dtype)
    count = _SWAMP_DEMO * n_iter * problem.signals
    return Yardstick("the authors' C", True, [(lambda: problem.A @ x, count)])


def numpy_propagation(problem, A, n_iter, spectrum=None):
    """EP with Gaussian noise; or VAMP, given the eigenvalues and eigenvectors of A A^H."""
    (m, n), y, noise = A.shape, problem.first, problem.channel.var
    half, adjoint = 1.0 if A.dtype.kind == "c" else 0.5, A.conj().T
    mean, var = np.zeros(n, A.dtype), np.full(n, problem.prior.rate)
    for _ in range(round(n_iter)):
        if spectrum is None:
            solved = np.linalg.solve((A * var) @ adjoint + noise * np.eye(m), A)
            pull, gain = (y - A @ mean) @ solved.conj(), (A.conj() * solved).real.sum(axis=0)
        else:
            values, vectors = spectrum
            inverse = 1 / (var[0] * values + noise)
            pull = adjoint @ (vectors @ (inverse * ((y - A @ mean) @ vectors.conj())))
            gain = values @ inverse / n
        r, r_var = mean + pull / gain, np.maximum(1 / gain - var, 1e-12)
        x, x_var, _ = denoise(problem.prior, r, r_var, half)
        share = np.clip((x_var if spectrum is None else x_var.mean()) / r_var, 1e-4, 1 - 1e-4)
        mean, var = r + (x - r) / (1 - share), r_var * share / (1 - share)
    return x


def for_vamp(problem, n_iter):
    if is_tiny(problem):
        A = problem.dense()
        decompose = partial(np.linalg.eigh, A @ A.conj().T)
        solve = partial(numpy_propagation, problem, A, n_iter, decompose())
        return Yardstick("NumPy VAMP", True, [(decompose, 1), (solve, problem.signals)])
    if not isinstance(problem.A, np.ndarray):
        return Yardstick("products", False, products(problem, n_iter))
    A = problem.A
    decomposition = (lambda: np.linalg.eigh(A @ A.conj().T), 1)
    return Yardstick("eigh, products", False, [decomposition, *products(problem, 1.5 * n_iter)])


def for_ep(problem, n_iter):
    if is_tiny(problem):
        solve = partial(numpy_propagation, problem, problem.dense(), n_iter)
        return Yardstick("NumPy EP", True, [(solve, problem.signals)])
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
