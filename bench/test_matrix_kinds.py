"""What a large sparse matrix and a matrix-free operator cost."""

import runpy
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from spgl1 import spg_bp

import ampcore
from ampcore import channels, metrics, priors

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/image_from_dct.py"))


@pytest.fixture(scope="module")
def huge():
    """10^5 x 10^6 with ten entries in each column, and a signal with 10^4 non-zeros."""
    m, n, rng = 100_000, 1_000_000, np.random.default_rng(0)
    rows, starts = rng.integers(m, size=10 * n, dtype=np.int32), 10 * np.arange(n + 1, dtype="i")
    A = sparse.csc_array((rng.standard_normal(10 * n), rows, starts), shape=(m, n)).tocsr()
    prior, channel = priors.BernoulliGaussian(0.01, 0.0, 1.0), channels.AWGN(1e-6)
    x = prior.sample(n, rng)
    return A, x, (channel.sample(A @ x, rng), prior, channel)


def test_sparse_iteration(ratios, huge):
    A, x, arguments = huge
    solve = partial(ampcore.gamp, ampcore.prepare(A), *arguments, workers=1)
    solve(tol=0, max_iter=1)
    iteration = ratios.per_iteration(solve, 2, 12)
    by_rows, by_columns = (ratios.repeated(partial(B.__matmul__, x), 5) for B in (A, A.tocsc()))
    mine, *theirs = ratios.seconds(iteration, by_rows, by_columns)
    for name, product in zip(("CSR", "CSC"), theirs, strict=True):
        note = f"{1e3 * mine:.4g} ms against {1e3 * product:.4g} ms"
        ratios.add(
            f"GAMP iteration, 1e7 non-zeros, over {name}",
            mine / product,
            "A @ x",
            at_most=2,
            note=note,
        )


def test_sparse_memory(ratios, benchmark, huge):
    A, x, arguments = huge
    tracemalloc.start()
    try:
        fit = benchmark.pedantic(partial(ampcore.gamp, A, *arguments, max_iter=60, workers=1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    label = "GAMP extra memory, CSR with 1e7 non-zeros"
    error = metrics.nmse_db(fit.x, x)
    note = f"{error:.1f} dB after {fit.n_iter} iterations, {fit.status.name}"
    ratios.add(label, peak / 1e9, "GB", at_most=1, provided=error < -60, note=note)


def photographed(side):
    truth = EXAMPLE["photograph"](side)
    camera = EXAMPLE["Camera"](side, 0.3, np.random.default_rng(0))
    return truth, camera, camera.measure(truth)


@pytest.mark.parametrize(("told", "gain"), [("nothing", 1), ("the subbands", 2)])
def test_image_against_spgl1(ratios, told, gain):
    truth, camera, y = photographed(256)
    prior = None if told == "nothing" else priors.GaussianMixture(groups=camera.subbands())
    answers = {}

    def ours():
        answers["ours"] = ampcore.recover(camera, y, prior, workers=1).x

    def theirs():
        answers["theirs"] = spg_bp(aslinearoperator(camera), y, iter_lim=500)[0]

    label = f"256 x 256 image, told {told}"
    ratios.speedup(f"{label}, speed over spgl1", ours, theirs, at_least=5)
    mine, peer = (EXAMPLE["psnr"](camera.image(answers[key]), truth) for key in ("ours", "theirs"))
    note = f"{mine:.2f} dB against {peer:.2f} dB"
    ratios.add(f"{label}, PSNR over spgl1", mine - peer, "dB", at_least=gain, note=note)


def test_image_iteration(ratios):
    _, camera, y = photographed(1024)
    solve = partial(ampcore.recover, ampcore.prepare(camera), y, workers=1)
    solve(tol=0, max_iter=1)
    both_ways = ratios.repeated(lambda: camera.matvec(camera.rmatvec(y)), 3, "product pairs")
    iteration = ratios.per_iteration(solve, 2, 10)
    ratios.cost("recover iteration, 1024 x 1024 image", iteration, both_ways, at_most=1.5)
