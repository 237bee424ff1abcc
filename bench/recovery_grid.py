"""Print how near `recover`, told nothing, comes to the genie, beside solvers that are told more."""

import argparse
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import OrthogonalMatchingPursuitCV
from spgl1 import spg_bpdn
from threadpoolctl import threadpool_limits

import ampcore
from ampcore import channels

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from problems import TABLE_3, TASKS, draw, paper_options

LEVELS = {
    "mean": (0.0, 0.021, 0.1, 0.3),
    "rank": (0.64, 0.5, 0.45),
    "rho": (0.8, 0.9, 0.95, 0.99),
    "kappa": (10.0, 100.0, 1000.0, 1e4),
}
CELLS = [(family, level) for family, levels in LEVELS.items() for level in levels]
ONE_BIT_CELLS = [("mean", 0.0), *TABLE_3.items()]
NEAR = 6.0  # dB

LEGEND = f"""\
Medians over the draws, on one thread. Errors are NMSE in dB; for 1-bit, of the direction alone.
gap: recover's error minus the genie's; for 1-bit, minus MAD-GAMP's.
near: the share of draws with a gap of at most {NEAR:g} dB.
var ratio: recover's summed var over its true squared error.
Peers show error / seconds. MAD-GAMP and SwAMP get the true models, and spgl1 the noise level."""


def recover(problem):
    channel = channels.Outliers() if problem.task == "robust" else None
    return ampcore.recover(problem.A, problem.y, channel=channel, workers=1)


def mad_gamp(problem):
    return ampcore.gamp(*problem.arguments, workers=1, **paper_options(problem.task)).x


def swamp(problem):
    return ampcore.swamp(*problem.arguments, workers=1).x


def omp_cv(problem):
    return OrthogonalMatchingPursuitCV(max_iter=300).fit(problem.A, problem.y).coef_


def spgl1(problem):
    return spg_bpdn(problem.A, problem.y, problem.noise_var.sum() ** 0.5)[0]


PEERS = {"MAD-GAMP": mad_gamp, "SwAMP": swamp, "OMP-CV": omp_cv, "spgl1": spgl1}
ONE_BIT_PEERS = ("MAD-GAMP", "SwAMP")


@dataclass
class Outcome:
    """Of `recover` on one draw."""

    error: float
    reference: float
    var_ratio: float
    seconds: float
    solver: str

    @property
    def gap(self):
        return self.error - self.reference


def timed(solve, problem):
    began = time.perf_counter()
    return solve(problem), time.perf_counter() - began


def error_db(problem, estimate):
    if problem.task == "1-bit" and estimate.any():
        return problem.direction_db(estimate)
    return problem.nmse_db(estimate)


def var_ratio(problem, fit):
    truth = problem.x
    if problem.task == "1-bit":  # signs leave the length open, so compare in the fit's own scale
        truth = truth * (((fit.x**2).sum() + fit.var.sum()) / (truth**2).sum()) ** 0.5
    return fit.var.sum() / ((fit.x - truth) ** 2).sum()


def measure(task, family, level, draws, peer_draws):
    """The outcomes of `recover`, and each peer's (error, seconds) on the first draws."""
    is_one_bit = task == "1-bit"
    outcomes, peers = [], {name: [] for name in (ONE_BIT_PEERS if is_one_bit else PEERS)}
    for seed in range(draws):
        problem = draw(task, family, level, seed)
        for name, results in peers.items():
            if seed < peer_draws or (is_one_bit and name == "MAD-GAMP"):
                estimate, seconds = timed(PEERS[name], problem)
                results.append((error_db(problem, estimate), seconds))
        reference = peers["MAD-GAMP"][-1][0] if is_one_bit else problem.genie_db()
        fit, seconds = timed(recover, problem)
        error = error_db(problem, fit.x)
        outcomes.append(Outcome(error, reference, var_ratio(problem, fit), seconds, fit.solver))
    return outcomes, peers


def share_near(outcomes):
    return np.mean([outcome.gap <= NEAR for outcome in outcomes])


def row(task, label, outcomes, peers):
    def median(name):
        return np.median([getattr(outcome, name) for outcome in outcomes])

    texts = {"matrix": label}
    if task != "1-bit":
        texts["genie"] = f"{median('reference'):.1f}"
    texts |= {
        "recover": f"{median('error'):.1f}",
        "gap": f"{median('gap'):.1f}",
        "near": f"{share_near(outcomes):.0%}",
        "var ratio": f"{median('var_ratio'):.2f}",
        "seconds": f"{median('seconds'):.3f}",
    }
    for name, results in peers.items():
        texts[name] = "{:.1f} / {:.2f}".format(*np.median(results, axis=0)) if results else "-"
    names, counts = np.unique([outcome.solver for outcome in outcomes], return_counts=True)
    texts["solver"] = ", ".join(f"{names[k]} {counts[k]}" for k in np.argsort(-counts))
    return texts


def show(texts, headings):
    """One line of a Markdown table. Rows appear as they finish, so the widths are fixed."""
    widths = [13 if name in ("matrix", *PEERS) else max(len(name), 5) for name in headings]
    print("|", " | ".join(map(str.ljust, texts, widths)), "|", flush=True)


def print_table(task, cells, draws, peer_draws):
    print(f"\n{task}: {draws} draws a cell, {min(draws, peer_draws)} for the peers\n")
    everything = []
    for family, level in cells:
        outcomes, peers = measure(task, family, level, draws, peer_draws)
        texts = row(task, f"{family} {level:g}", outcomes, peers)
        if not everything:
            show(texts, texts)
            show(["---"] * len(texts), texts)
        show(texts.values(), texts)
        everything += outcomes
    print(f"\nAll {len(everything)} draws: {share_near(everything):.1%} within {NEAR:g} dB")


def main():
    names = [f"{family}={level:g}" for family, level in CELLS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20, help="problems per cell (default: 20)")
    parser.add_argument("--peer-draws", type=int, help="how many the peers solve (default: all)")
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument(
        "--cells", nargs="+", choices=names, metavar="CELL", help=f"some of {', '.join(names)}"
    )
    arguments = parser.parse_args()
    peer_draws = arguments.draws if arguments.peer_draws is None else arguments.peer_draws
    if arguments.draws < 1 or peer_draws < 0:
        parser.error("--draws must be at least 1, and --peer-draws at least 0")
    chosen = [CELLS[names.index(name)] for name in arguments.cells or ()]

    print(LEGEND)
    # Failures are expected on this grid, and the tables show them.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        recover(draw("awgn"))  # keeps the imports out of the first timing
        for task in arguments.tasks:
            cells = chosen or (ONE_BIT_CELLS if task == "1-bit" else CELLS)
            print_table(task, cells, arguments.draws, peer_draws)


if __name__ == "__main__":
    main()
