"""What one iteration of GAMP and one sweep of SwAMP cost, and what float32 and batches gain."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from problems import draw
from scipy.special import erfcx

import ampcore


def call(solver, problem, **changes):
    """The public call with default options, on one thread."""
    return partial(solver, *replace(problem, **changes).arguments, workers=1)


@pytest.fixture(scope="module")
def large():
    """5000 x 10000, which is 400 MB."""
    return draw("awgn", n=10_000)


@pytest.mark.parametrize("order", "CF")
def test_gamp_large(ratios, large, order):
    A = np.asarray(large.A, order=order)
    solve, label = call(ampcore.gamp, large, A=A), f"5000 x 10000, {order} order"
    iteration = ratios.per_iteration(solve, 2, 12)
    ratios.cost(f"GAMP iteration, {label}", iteration, ratios.gemv(A), at_most=1.4)

    tracemalloc.start()
    try:
        solve()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    share, note = 100 * peak / A.nbytes, f"{peak / 1e6:.1f} MB"
    ratios.add(f"GAMP extra memory, {label}", share, "% of A", at_most=5, note=note)


@pytest.mark.parametrize("order", "CF")
def test_gamp_float32(ratios, large, order):
    single, double = (
        ratios.per_iteration(call(ampcore.gamp, large, A=np.asarray(large.A, dtype, order)), 2, 12)
        for dtype in (np.float32, np.float64)
    )
    ratios.speedup(f"float32 over float64, large A, {order} order", single, double, at_least=1.7)


@pytest.mark.parametrize("order", "CF")
def test_gamp_small(ratios, order):
    problem = draw("awgn")
    A = np.asarray(problem.A, order=order)
    iteration = ratios.per_iteration(call(ampcore.gamp, problem, A=A), 5, 45)
    label = f"GAMP iteration, 500 x 1000, {order} order"
    ratios.cost(label, iteration, ratios.gemv(A), at_most=2.5)


def test_swamp_awgn(ratios):
    problem = draw("awgn")
    sweep = ratios.per_iteration(call(ampcore.swamp, problem), 5, 35)
    ratios.cost("SwAMP sweep, AWGN, 500 x 1000", sweep, ratios.gemv(problem.A), at_most=6)


def test_swamp_one_bit(ratios):
    problem = draw("1-bit")
    sweep = ratios.per_iteration(call(ampcore.swamp, problem), 2, 12)
    # A sweep of the authors' C was measured at 1.2 times erfcx on m * n standard normal values.
    values = np.random.default_rng(0).standard_normal(problem.A.size)
    authors = ratios.repeated(lambda: erfcx(values), 1 / 1.2)
    label = "SwAMP sweep, 1-bit, 3000 x 1000, over the authors' C"
    ratios.speedup(label, sweep, authors, at_least=5)


def test_gamp_batch(ratios):
    problem, rng = draw("awgn"), np.random.default_rng(1)
    Y = problem.channel.sample(problem.A @ problem.prior.sample((1000, 256), rng), rng)
    together = call(ampcore.gamp, problem, y=Y)
    singles = [call(ampcore.gamp, problem, y=y) for y in Y.T]

    def loop():
        return [solve() for solve in singles]

    label = "256 signals at once over a loop, 500 x 1000"
    ratios.speedup(label, together, loop, at_least=2)
