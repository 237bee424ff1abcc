"""Table 3 of Vila et al.: whole solves in twelve cells, beside Table 1 written in plain NumPy."""

from functools import partial

import numpy as np
import pytest
from problems import TABLE_3, TASKS, draw, paper_options
from reference_gamp import reference_gamp

import ampcore

TITLE = "Table 3: seconds / iterations / NMSE in dB (of the direction alone), means over the draws"
SPEEDUP = {"awgn": 2, "robust": 10, "1-bit": 10}
SAME_NMSE = 0.1  # dB; two runs that reach one fixed point differ by less


class Column:
    """One solver on a cell's draws."""

    def __init__(self, solver, problems):
        self.solver, self.problems, self.fits = solver, problems, []

    def __call__(self):
        self.fits = [self.solver(*problem.arguments) for problem in self.problems]

    def error_db(self, measure="nmse_db"):
        """The mean of the errors, each clipped at 0 dB."""
        pairs = zip(self.problems, self.fits, strict=True)
        decibels = np.fmin([getattr(problem, measure)(fit.x) for problem, fit in pairs], 0)
        return 10 * np.log10(np.mean(10 ** (decibels / 10)))

    def text(self, seconds):
        n_iter = np.mean([fit.n_iter for fit in self.fits])
        text = f"{seconds / len(self.fits):6.3f} / {n_iter:4.0f} / {self.error_db():5.1f}"
        if self.problems[0].task == "1-bit":
            text += f" ({self.error_db('direction_db'):.1f})"
        return text


@pytest.mark.parametrize("family", TABLE_3)
@pytest.mark.parametrize("task", TASKS)
def test_cell(ratios, pytestconfig, task, family):
    seeds = range(pytestconfig.getoption("draws"))
    problems = [draw(task, family, TABLE_3[family], seed) for seed in seeds]
    paper = paper_options(task, remove_mean=family == "mean")
    solvers = {
        "gamp, defaults": partial(ampcore.gamp, workers=1),
        "swamp, defaults": partial(ampcore.swamp, workers=1),
        "(M)AD-GAMP, paper's settings": partial(ampcore.gamp, workers=1, **paper),
        "NumPy, paper's settings": partial(reference_gamp, **paper),
    }
    columns = [Column(solver, problems) for solver in solvers.values()]
    # The short solves need repeats to be steady; the long ones cannot afford them.
    seconds = ratios.seconds(*columns, budget=1.0)

    cell = f"{task}, {family} = {TABLE_3[family]:g}"
    texts = map(Column.text, columns, seconds)
    ratios.tabulate(TITLE, {"": cell, **dict(zip(solvers, texts, strict=True))})
    ours, baseline = columns[0].error_db(), columns[-1].error_db()
    ratios.add(
        f"Whole gamp solve over NumPy: {cell}",
        seconds[-1] / seconds[0],
        "x",
        at_least=SPEEDUP[task],
        provided=ours <= baseline + SAME_NMSE,
        note=f"NMSE {ours:.1f} dB against {baseline:.1f} dB",
    )
