"""What `recover` costs, told nothing, beside solvers that are tuned or told the true models."""

from functools import partial

import numpy as np
import pytest
from problems import draw
from recovery_grid import CELLS, ONE_BIT_CELLS, error_db, mad_gamp, omp_cv, recover

import ampcore

SAME_DIRECTION = 1.0  # dB
SAME_NMSE = 2.0  # dB


class Solves:
    """One solver on some problems, keeping its last answers."""

    def __init__(self, solve, problems):
        self.solve, self.problems, self.estimates = solve, problems, []

    def __call__(self):
        self.estimates = [self.solve(problem) for problem in self.problems]

    def error_db(self):
        return np.median(list(map(error_db, self.problems, self.estimates)))


def blind(problem):
    return recover(problem).x


def informed(problem):
    return ampcore.gamp(*problem.arguments, workers=1).x


def compare(ratios, problems, yardstick, margin):
    """The time of `recover` over the yardstick's, and the options that report it fairly."""
    ours, theirs = Solves(blind, problems), Solves(yardstick, problems)
    mine, other = np.divide(ratios.seconds(ours, theirs, budget=10.0), len(problems))
    error, baseline = ours.error_db(), theirs.error_db()
    note = f"{1e3 * mine:.4g} ms, {error:.1f} dB against {1e3 * other:.4g} ms, {baseline:.1f} dB"
    return mine / other, {"provided": error <= baseline + margin, "note": note}


@pytest.mark.filterwarnings("ignore:Orthogonal matching pursuit ended prematurely")
def test_awgn_grid(ratios):
    """One draw of each cell; recovery_grid.py gives the times over many."""
    problems = [draw("awgn", *cell) for cell in CELLS]
    sides = [partial(solve, problem) for problem in problems for solve in (recover, omp_cv)]
    mine, theirs = np.median(np.reshape(ratios.seconds(*sides, budget=1.0), (-1, 2)), axis=0)
    note = f"{1e3 * mine:.4g} ms against {1e3 * theirs:.4g} ms"
    label = "recover over OMP-CV, medians of the AWGN grid"
    ratios.add(label, theirs / mine, "x", at_least=4, note=note)


@pytest.mark.parametrize("n", [1000, 10_000])
def test_iid(ratios, pytestconfig, n):
    draws = pytestconfig.getoption("draws") if n == 1000 else 1  # the large matrix is 400 MB
    problems = [draw("awgn", seed=seed, n=n) for seed in range(draws)]
    cost, details = compare(ratios, problems, informed, SAME_NMSE)
    label = f"Time of recover over gamp with the true models, i.i.d. {n // 2} x {n}"
    ratios.add(label, cost, "x", at_most=2, **details)


@pytest.mark.parametrize(("family", "level"), ONE_BIT_CELLS)
def test_one_bit(ratios, pytestconfig, family, level):
    seeds = range(pytestconfig.getoption("draws"))
    problems = [draw("1-bit", family, level, seed) for seed in seeds]
    cost, details = compare(ratios, problems, mad_gamp, SAME_DIRECTION)
    label = f"recover over MAD-GAMP at the paper's settings: 1-bit, {family} = {level:g}"
    ratios.add(label, 1 / cost, "x", at_least=5, **details)
