"""What threads gain or lose, how time and memory grow with size, and what the import costs."""

import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from problems import draw
from reference_gamp import reference_gamp
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from threadpoolctl import threadpool_limits

import ampcore
from ampcore._threads import default_workers

MESSAGE_PASSING = ["gamp", "swamp", "vamp", "ep", "recover"]
SOLVERS = [*MESSAGE_PASSING, "omp", "ls_omp", "mp", "weak_mp", "thresholding", "irls"]
KINDS = {
    "dense": np.asarray,
    "sparse": sparse.csc_array,
    "operator": lambda A: ampcore.prepare(aslinearoperator(A)),
}


def call(name, problem, A, y):
    """A fixed number of steps, so that the work depends on the size alone."""
    solve = partial(getattr(ampcore, name), A, y)
    if name in MESSAGE_PASSING:
        return partial(solve, problem.prior, problem.channel, tol=0, max_iter=5)
    return partial(solve, tol=0, max_iter=3) if name == "irls" else partial(solve, n_nonzero=20)


def batch(problem, signals):
    rng = np.random.default_rng(1)
    x = problem.prior.sample((problem.A.shape[1], signals), rng)
    return problem.channel.sample(problem.A @ x, rng)


def with_default_threads(solve):
    """The `ratios` fixture holds BLAS to one thread; this gives it all of them back."""

    def run(**options):
        with threadpool_limits(default_workers()):
            return solve(**options)

    return run


def with_one_thread(solve):
    def run():
        with threadpool_limits(1):  # already so, but both sides must pay for the call
            return solve(workers=1)

    return run


def label(text):
    return f"{text}, {default_workers()} threads"


def test_gamp_against_numpy(ratios):
    problem = draw("awgn", n=6000)
    options = {"damping": ampcore.AdaptiveDamping(window=0), "remove_mean": True}
    ours, theirs = (
        ratios.per_iteration(with_default_threads(partial(f, *problem.arguments, **options)), 2, 22)
        for f in (ampcore.gamp, reference_gamp)
    )
    ratios.speedup(label("GAMP iteration over NumPy, 3000 x 6000"), ours, theirs, at_least=2.5)


@pytest.mark.parametrize(("name", "signals"), [("gamp", 264), ("omp", 4000)])
def test_a_batch_gains_from_threads(ratios, name, signals):
    problem = draw("awgn")
    solve = call(name, problem, ampcore.prepare(problem.A), batch(problem, signals))
    sides = with_default_threads(solve), with_one_thread(solve)
    ratios.speedup(label(f"{name}, {signals} signals"), *sides, at_least=1.7)


@pytest.mark.parametrize(
    ("name", "kind", "n", "signals"),
    [(name, "dense", *size) for name in SOLVERS for size in [(100, 8), (600, 1)]]
    + [(name, kind, 1000, 16) for name in ("gamp", "omp") for kind in KINDS]
    + [("gamp", "dense", 3000, 1)],
)
def test_default_threads_do_no_harm(ratios, name, kind, n, signals):
    """Each solve follows a product of the caller's own, which leaves BLAS's threads spinning."""
    problem = draw("awgn", n=n)
    solve = call(name, problem, KINDS[kind](problem.A), batch(problem, signals))

    def between_products(**options):
        for _ in range(3):
            problem.A @ problem.x
            solve(**options)

    sides = with_default_threads(between_products), with_one_thread(between_products)
    text = f"{name} over one thread, {kind} {n // 2} x {n}, batch of {signals}"
    ratios.cost(label(text), *sides, at_most=1.1)


def peak_bytes(solve):
    tracemalloc.start()
    try:
        solve()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", SOLVERS)
def test_growth_with_ten_times_the_entries(ratios, name):
    problems = draw("awgn"), draw("awgn", n=3162)
    solves = [partial(call(name, p, p.A, p.y), workers=1) for p in problems]
    times, peaks = ratios.seconds(*solves), list(map(peak_bytes, solves))
    row = {"": name}
    for title, (usual, large) in {"ms": 1e3 * np.array(times), "MB": np.array(peaks) / 1e6}.items():
        row |= {title: f"{usual:.3g}", f"{title}, large": f"{large:.3g}"}
        row[f"{title} growth"] = f"{large / usual:.1f}"
    row["growth of the operation count"] = "32" if name in ("vamp", "ep", "irls") else "10"
    ratios.tabulate("From 500 x 1000 (4 MB) to 1581 x 3162 (40 MB)", row)


def test_import(ratios, pytestconfig):
    """An editable install looks for changes on import, so only a wheel gives the real figure."""
    code = (
        "import numpy; from time import perf_counter as c; t = c(); import ampcore; print(c() - t)"
    )
    seconds = min(
        float(subprocess.check_output([sys.executable, "-P", "-c", code]))
        for _ in range(pytestconfig.getoption("rounds"))
    )
    ratios.seconds(lambda: None)  # pytest-benchmark expects to have timed something
    ratios.add("import ampcore, after NumPy", 1e3 * seconds, "ms", at_most=10)
