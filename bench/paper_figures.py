"""Draw Figures 1 to 3 of Vila et al. and a phase diagram, and print how often each solver works.

Every finished solve is added to the file --record, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import sys
import warnings
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import joblib
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import ampcore
from ampcore import channels, matrices, metrics, plot

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import problems  # noqa: E402

FAMILIES = {
    "mean": ("Mean μ", "log", [0.001, 0.003, 0.01, 0.021, 0.05, 0.2, 1.0]),
    "rank": ("Rank ratio R/N", "linear", [0.4, 0.45, 0.5, 0.56, 0.64, 0.8, 1.0]),
    "rho": ("Correlation ρ", "linear", [0.0, 0.2, 0.4, 0.6, 0.8, 0.86, 0.92]),
    "kappa": ("Condition number κ", "log", [1.0, 2.0, 4.0, 10.0, 20.0, 45.0, 100.0]),
}
TITLES = {"awgn": "Gaussian noise", "robust": "Outliers", "1-bit": "One bit"}
STYLES = {
    "GAMP": "C7x:",
    "M-GAMP": "C5+:",
    "AD-GAMP": "C9v--",
    "MAD-GAMP": "C0^-",
    "SwAMP": "C8s--",
    "MAD-SwAMP": "C2D-",
    "recover": "C3o-",
    "genie": "k-",
}
LEGEND = {"MAD-SwAMP": "SwAMP, mean removal and damping", "recover": "recover, told nothing"}
NEAR_DB = 3.0  # a solver works on a draw if it is within this of the best one there
RATIOS = CROWDING = np.linspace(0.1, 0.9, 9).round(1).tolist()  # m / n, and k / m


def estimate(solver, draw):
    task, (A, y, prior, _) = draw.task, draw.arguments
    if solver == "genie":
        return metrics.genie(A, y, draw.x, draw.noise_var)
    if solver == "recover":
        x = ampcore.recover(A, y, None, channels.Outliers() if task == "robust" else None).x
        if (
            task == "1-bit"
        ):  # signs do not show the length, so it takes the one that the others know
            return x * (prior.rate * len(x)) ** 0.5 / (np.linalg.norm(x) or 1)
        return x
    gamp = partial(ampcore.gamp, **problems.paper_options(task))
    undamped = {"damping": 1.0, "max_iter": 1000}
    sweep_tol = 5e-5 if task == "1-bit" else 1e-5
    solve = {
        "GAMP": partial(gamp, remove_mean=False, **undamped),
        "M-GAMP": partial(gamp, **undamped),
        "AD-GAMP": partial(gamp, remove_mean=False),
        "MAD-GAMP": gamp,
        "SwAMP": partial(ampcore.swamp, remove_mean=False, tol=sweep_tol, **undamped),
        "MAD-SwAMP": ampcore.swamp,
    }[solver]
    return solve(*draw.arguments).x


def errors(case, solvers):
    """Each solver's NMSE on one draw."""
    with warnings.catch_warnings(action="ignore", category=ampcore.ConvergenceWarning):
        draw = phase_draw(*case[1:]) if case[0] == "phases" else problems.draw(*case)
        return {
            (*case, name): float(metrics.nmse(estimate(name, draw), draw.x)) for name in solvers
        }


def phase_draw(ratio, crowding, seed, n):
    rng, m = np.random.default_rng(seed), round(ratio * n)
    A, x, k = matrices.gaussian(m, n, rng), np.zeros(n), max(round(crowding * m), 1)
    x[:k] = rng.standard_normal(k)
    return problems.Draw("awgn", A, x, channels.AWGN(1e-9).sample(A @ x, rng), None, None, None)


def solvers_of(task):
    if task == "phases":
        return ["recover"]
    return [name for name in STYLES if (name, task) != ("genie", "1-bit")]


def run_all(cases, record):
    """{(*case, solver): NMSE}. The record is kept here, so workers need no shared disk."""
    record.parent.mkdir(parents=True, exist_ok=True)
    with record.open("a+", buffering=1) as file:
        file.seek(0)
        results = {tuple(key): error for line in file for key, error in json.loads(line)}
        jobs = [
            joblib.delayed(errors)(case, missing)
            for case in cases
            if (missing := [name for name in solvers_of(case[0]) if (*case, name) not in results])
        ]
        finished = joblib.Parallel(return_as="generator_unordered", batch_size=1)(jobs)
        for found in tqdm(finished, total=len(cases), initial=len(cases) - len(jobs), smoothing=0):
            print(json.dumps(list(found.items())), file=file)
            results |= found
    return results


def tabulate(results, task, family, seeds, n):
    """NMSE by solver, level and draw."""
    levels, names = FAMILIES[family][2], solvers_of(task)
    cells = [results[task, family, *key, n, s] for s in names for key in product(levels, seeds)]
    return np.reshape(cells, (len(names), len(levels), len(seeds)))


def draw_task(task, results, seeds, n):
    figure = Figure(figsize=(10, 7), layout="constrained")
    figure.suptitle(f"{TITLES[task]}: n = {n}, mean of {len(seeds)} draws, clipped at 0 dB")
    for axes, family in zip(figure.subplots(2, 2, sharey=True).flat, FAMILIES, strict=True):
        label, scale, levels = FAMILIES[family]
        means = np.minimum(tabulate(results, task, family, seeds, n).mean(axis=2), 1)
        for name, decibels in zip(solvers_of(task), 10 * np.log10(means), strict=True):
            axes.plot(
                levels, decibels, STYLES[name], fillstyle="none", label=LEGEND.get(name, name)
            )
        axes.set(xlabel=label, xscale=scale, ylabel="NMSE (dB)")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def print_shares(results, seeds, n):
    names = [name for name in STYLES if name != "genie"]
    print(f"Share of each panel's draws on which a solver is within {NEAR_DB:g} dB of the best\n")
    print("| Task | Matrices |", " | ".join(names), "|\n" + "|---" * (2 + len(names)) + "|")
    for task, family in product(TITLES, FAMILIES):
        table = tabulate(results, task, family, seeds, n)[: len(names)]
        shares = (table <= 10 ** (NEAR_DB / 10) * table.min(axis=0)).mean(axis=(1, 2))
        cells = [TITLES[task], FAMILIES[family][0], *(f"{share:.0%}" for share in shares)]
        print("|", " | ".join(cells), "|")


def draw_phases(results, seeds, n):
    figure = Figure(figsize=(6.5, 5), layout="constrained")
    axes = figure.subplots()
    cells = product(CROWDING, RATIOS, seeds)
    solved = [results["phases", r, c, seed, n, "recover"] < 1e-4 for c, r, seed in cells]
    shares = np.reshape(solved, (len(CROWDING), len(RATIOS), -1)).mean(axis=2)
    plot.phase_diagram(RATIOS, CROWDING, shares, channel=channels.AWGN(1e-9), ax=axes)
    axes.set_title(f"recover, told nothing, to −40 dB: n = {n}, {len(seeds)} draws a cell")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--quick", action="store_true", help="n = 200 and four draws")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--scheduler", help="the address of a Dask cluster with ampcore installed")
    parser.add_argument("--record", type=Path, default=ROOT / "output" / "draws.jsonl")
    parser.add_argument("--into", type=Path, default=ROOT / "output")
    given = parser.parse_args()
    n, seeds = (200, range(4)) if given.quick else (1000, range(given.draws))
    points = [(family, level) for family, (*_, levels) in FAMILIES.items() for level in levels]
    cases = []
    for seed in seeds:
        cases += [(task, *point, seed, n) for task, point in product(TITLES, points)]
        cases += [("phases", *cell, seed, n // 2) for cell in product(RATIOS, CROWDING)]
    with ExitStack() as stack:
        if given.scheduler:
            from distributed import Client

            stack.enter_context(Client(given.scheduler)).upload_file(problems.__file__)
        backend = "dask" if given.scheduler else "loky"
        stack.enter_context(joblib.parallel_config(backend, n_jobs=given.jobs))
        results = run_all(cases, given.record)
    given.into.mkdir(parents=True, exist_ok=True)
    for task in TITLES:
        draw_task(task, results, seeds, n).savefig(given.into / f"{task}.png")
    draw_phases(results, seeds, n // 2).savefig(given.into / "phases.png")
    print_shares(results, seeds, n)
    print(f"\nSaved four pictures in {given.into}")


if __name__ == "__main__":
    main()
