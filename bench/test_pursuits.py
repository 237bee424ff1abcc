"""The pursuits beside SPAMS, HiGHS and plain NumPy.

Each call is given the bare array, so its checks and set-up are timed with it.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import reference_pursuits
import spams
from scipy.optimize import linprog

import ampcore
from ampcore import metrics

# m, n, atoms, signals
SMALL = [(30, 50, 5, 1), (100, 300, 20, 1), (500, 1000, 100, 1)]
LARGE = (2000, 8000, 200, 1)
BATCHES = [(64, 256, 8, 50_000), (256, 1024, 32, 3000)]
SHAPES = [*SMALL, LARGE, (128, 512, 16, 200), *BATCHES]

each_precision = pytest.mark.parametrize("dtype", ["float64", "float32"])


def describe(shape):
    m, n, atoms, signals = shape
    return f"{m} x {n}, {atoms} atoms" + (f", {signals} signals" if signals > 1 else "")


def problem(shape, dtype="float64", noise=0.05):
    """A with unit columns and Y, both in Fortran order. The noise rules out an early exact fit."""
    m, n, atoms, signals = shape
    rng = np.random.default_rng(0)
    A = rng.standard_normal((n, m))
    A /= np.linalg.norm(A, axis=1, keepdims=True)
    Y = noise * (atoms / m) ** 0.5 * rng.standard_normal((signals, m))
    for y in Y:
        y += rng.standard_normal(atoms) @ A[rng.choice(n, atoms, replace=False)]
    return A.T.astype(dtype, order="F"), Y.T.astype(dtype, order="F")


def calls_to_time(shape):
    m, n, atoms, signals = shape
    return min(max(20_000_000 // (m * n * atoms * signals), 1), 300)


def check_against_spams(A, Y, atoms, theirs):
    """Both sides do the same work. Rounding may settle a near tie differently in a few signals."""
    assert np.mean(theirs.getnnz(axis=0) == atoms) >= 0.99, "SPAMS stopped early"
    ours = ampcore.ls_omp(A, Y, n_nonzero=atoms, workers=1).x_sparse
    assert ours.nnz == atoms * Y.shape[1]
    errors = metrics.nmse(ours[:, :1000].toarray(), theirs[:, :1000].toarray())
    assert np.mean(errors < (1e-16 if A.dtype == np.float64 else 1e-6)) >= 0.98


@each_precision
@pytest.mark.parametrize("shape", SHAPES, ids=describe)
def test_against_spams(ratios, shape, dtype):
    A, Y = problem(shape, dtype)
    atoms, signals = shape[2:]
    y = Y if signals > 1 else Y[:, 0]
    # Without eps and lambda1, SPAMS stops early in float32.
    theirs = partial(spams.omp, Y, A, L=atoms, eps=0.0, lambda1=0.0, numThreads=1)
    check_against_spams(A, Y, atoms, theirs())

    targets = {ampcore.omp: 2, ampcore.ls_omp: 1.5}
    sides = [*(partial(solve, A, y, n_nonzero=atoms, workers=1) for solve in targets), theirs]
    *ours, yardstick = ratios.seconds(*(ratios.repeated(f, calls_to_time(shape)) for f in sides))
    for (solve, target), mine in zip(targets.items(), ours, strict=True):
        ratios.add(
            f"{solve.__name__} against SPAMS, {describe(shape)}, {dtype}",
            yardstick / mine,
            "x",
            at_least=target,
            note=f"{1e3 * mine:.4g} ms against {1e3 * yardstick:.4g} ms",
        )


def test_irls_against_highs(ratios):
    A, Y = problem((250, 500, 50, 1), noise=0)
    y, n = Y[:, 0], A.shape[1]
    ours = partial(ampcore.irls, A, y)
    # x is the difference of two non-negative vectors.
    theirs = partial(linprog, np.ones(2 * n), A_eq=np.hstack([A, -A]), b_eq=y, method="highs")
    parts = theirs().x
    np.testing.assert_allclose(ours().x, parts[:n] - parts[n:], atol=1e-5)
    ratios.speedup("irls against HiGHS, 250 x 500, 50 non-zeros", ours, theirs, at_least=10)


@pytest.mark.parametrize("shape", [*SMALL, (2000, 8000, 40, 1)], ids=describe)
@pytest.mark.parametrize("name", ["mp", "weak_mp", "thresholding"])
def test_against_numpy(ratios, name, shape):
    A, Y = problem(shape)
    ours = partial(getattr(ampcore, name), A, Y[:, 0], n_nonzero=shape[2], workers=1)
    theirs = partial(getattr(reference_pursuits, name), A, Y[:, 0], n_nonzero=shape[2])
    np.testing.assert_allclose(ours().x, theirs(), atol=1e-8)
    ratios.speedup(
        f"{name} against NumPy, {describe(shape)}",
        ratios.repeated(ours, calls_to_time(shape)),
        ratios.repeated(theirs, calls_to_time(shape)),
        at_least=3 if shape == SMALL[0] else 1,
    )


@each_precision
@pytest.mark.parametrize("shape", BATCHES, ids=describe)
def test_two_threads(ratios, shape, dtype):
    solve = partial(ampcore.omp, *problem(shape, dtype), n_nonzero=shape[2])
    ratios.speedup(
        f"omp on two threads against one, {describe(shape)}, {dtype}",
        partial(solve, workers=2),
        partial(solve, workers=1),
        at_least=1.7,
    )


# The peak is read from /proc, because getrusage's starts from that of the parent process.
MILLION_PATCHES = """
from pathlib import Path
import numpy as np
import ampcore

def kilobytes(field):
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0])

A = ampcore.matrices.gaussian(64, 256, rng=0)
Y = np.random.default_rng(1).standard_normal((64, 1_000_000))
before = kilobytes("VmRSS")
assert ampcore.omp(A, Y, n_nonzero=8, workers=2).x_sparse.nnz == 8_000_000
print(kilobytes("VmHWM") - before)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")
def test_memory_of_a_million_patches(ratios, benchmark):
    command = [sys.executable, "-P", "-c", MILLION_PATCHES]
    kilobytes = int(benchmark.pedantic(subprocess.check_output, (command,)))
    ratios.add(
        "omp's memory beyond the input, 64 x 256, 8 atoms, a million signals",
        kilobytes * 1024 / 1e9,
        "GB",
        at_most=1,
        note="peak resident memory, with x_sparse, on two threads",
    )
