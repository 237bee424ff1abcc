"""Draw Figures 1 to 3 of Vila et al., and a phase diagram.

Finished draws are cached under --cache, so an interrupted run goes on where it stopped.
"""

import argparse
import sys
import warnings
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import joblib
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import ampcore
from ampcore import channels, matrices, metrics, priors

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
import problems  # noqa: E402

FAMILIES = {
    "mean": ("Mean μ", "log", [0.001, 0.004, 0.021, 0.1, 1.0]),
    "rank": ("Rank ratio R/N", "linear", [0.4, 0.5, 0.64, 0.8, 1.0]),
    "rho": ("Correlation ρ", "linear", [0.0, 0.3, 0.6, 0.8, 0.9]),
    "kappa": ("Condition number κ", "log", [1.0, 3.0, 10.0, 30.0, 100.0]),
}
TITLES = {"awgn": "Gaussian noise", "robust": "Outliers", "1-bit": "One bit"}
STYLES = {
    "GAMP": "C7x:",
    "M-GAMP": "C5+:",
    "AD-GAMP": "C0v--",
    "MAD-GAMP": "C0^-",
    "SwAMP": "C2s--",
    "SwAMP, mean removal and damping": "C2D-",
    "recover, told nothing": "C3o-",
    "genie": "k-",
}
RATIOS, CROWDING = np.linspace(0.1, 0.9, 9), np.linspace(0.1, 0.9, 9)  # m / n, and k / m


def errors(task, family, level, seed, n):
    """Each solver's NMSE on one draw."""
    draw = problems.draw(task, family, level, seed, n)
    A, y, prior, channel = ampcore.prepare(draw.A), *draw.arguments[1:]
    paper = problems.paper_options(task) | {"workers": 1}
    plain = {"damping": 1.0, "max_iter": 1000}
    sweeps = plain | {"remove_mean": False, "tol": 5e-5 if task == "1-bit" else 1e-5}
    settings = {
        "GAMP": (ampcore.gamp, paper | plain | {"remove_mean": False}),
        "M-GAMP": (ampcore.gamp, paper | plain),
        "AD-GAMP": (ampcore.gamp, paper | {"remove_mean": False}),
        "MAD-GAMP": (ampcore.gamp, paper),
        "SwAMP": (ampcore.swamp, sweeps),
        "SwAMP, mean removal and damping": (ampcore.swamp, {}),
    }
    with warnings.catch_warnings(action="ignore", category=ampcore.ConvergenceWarning):
        found = {k: solve(A, y, prior, channel, **o).x for k, (solve, o) in settings.items()}
        told = channels.Outliers() if task == "robust" else None
        blind = ampcore.recover(A, y, channel=told, workers=1).x
    if task == "1-bit":  # signs do not show the length, so it takes the one that the others know
        blind *= (prior.rate * n) ** 0.5 / (np.linalg.norm(blind) or 1)
    else:
        found["genie"] = metrics.genie(A, y, draw.x, draw.noise_var)
    found["recover, told nothing"] = blind
    return {name: float(metrics.nmse(x, draw.x)) for name, x in found.items()}


def is_recovered(ratio, crowding, seed, n):
    rng, m = np.random.default_rng(seed), round(ratio * n)
    A, x, k = matrices.gaussian(m, n, rng), np.zeros(n), max(round(crowding * m), 1)
    x[:k] = rng.standard_normal(k)
    with warnings.catch_warnings(action="ignore", category=ampcore.ConvergenceWarning):
        fit = ampcore.recover(A, channels.AWGN(1e-9).sample(A @ x, rng), workers=1)
    return bool(metrics.nmse_db(fit.x, x) < -40)


def transition(ratio):
    """The largest k / m that state evolution solves, by bisection."""
    low, high = 0.0, 1.0
    for _ in range(8):
        middle = (low + high) / 2
        prior = priors.BernoulliGaussian(middle * ratio, 0.0, 1.0)
        is_solved = ampcore.state_evolution(prior, channels.AWGN(1e-9), ratio).nmse[-1] < 1e-4
        low, high = (middle, high) if is_solved else (low, middle)
    return (low + high) / 2


def run_all(function, cases, cache):
    cached = joblib.delayed(joblib.Memory(cache, verbose=0).cache(function))
    # Jobs are handed out only just ahead of their turn, so the bar follows the work.
    results = joblib.Parallel()(cached(*case) for case in tqdm(cases, desc=function.__name__))
    return dict(zip(cases, results, strict=True))


def draw_task(task, results, seeds, n):
    figure = Figure(figsize=(10, 7), layout="constrained")
    figure.suptitle(f"{TITLES[task]}: n = {n}, mean of {len(seeds)} draws, clipped at 0 dB")
    for axes, family in zip(figure.subplots(2, 2, sharey=True).flat, FAMILIES, strict=True):
        label, scale, levels = FAMILIES[family]
        table = [[results[task, family, level, seed, n] for seed in seeds] for level in levels]
        for name in (name for name in STYLES if name in table[0][0]):
            means = [min(np.mean([each[name] for each in row]), 1.0) for row in table]
            axes.plot(levels, 10 * np.log10(means), STYLES[name], fillstyle="none", label=name)
        axes.set(xlabel=label, xscale=scale, ylabel="NMSE (dB)")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def draw_phases(results, seeds, n):
    figure = Figure(figsize=(6.5, 5), layout="constrained")
    axes = figure.subplots()
    shares = [[np.mean([results[r, c, s, n] for s in seeds]) for r in RATIOS] for c in CROWDING]
    cells = axes.pcolormesh(RATIOS, CROWDING, shares, cmap="Blues", vmin=0, vmax=1)
    axes.plot(RATIOS, [transition(ratio) for ratio in RATIOS], "C3", label="state evolution")
    axes.set(xlabel="Measurements, m / n", ylabel="Non-zeros, k / m")
    axes.set_title(f"recover, told nothing: n = {n}, {len(seeds)} draws a cell")
    axes.legend(loc="upper left")
    figure.colorbar(cells, label="Share of draws below −40 dB")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--quick", action="store_true", help="n = 200 and two draws")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--scheduler", help="the address of a Dask cluster with ampcore installed")
    parser.add_argument("--cache", type=Path, default=ROOT / "output" / "draws")
    parser.add_argument("--into", type=Path, default=ROOT / "output")
    given = parser.parse_args()
    n, seeds = (200, range(2)) if given.quick else (1000, range(given.draws))
    points = [(family, level) for family, (*_, levels) in FAMILIES.items() for level in levels]
    with ExitStack() as stack:
        if given.scheduler:
            from distributed import Client

            stack.enter_context(Client(given.scheduler)).upload_file(problems.__file__)
        backend = "dask" if given.scheduler else "loky"
        stack.enter_context(joblib.parallel_config(backend, n_jobs=given.jobs))
        cases = [(task, *point, s, n) for s, task, point in product(seeds, TITLES, points)]
        results = run_all(errors, cases, given.cache)
        cases = list(product(RATIOS, CROWDING, seeds, [n // 2]))
        phases = run_all(is_recovered, cases, given.cache)
    given.into.mkdir(parents=True, exist_ok=True)
    for task in TITLES:
        draw_task(task, results, seeds, n).savefig(given.into / f"{task}.png")
    draw_phases(phases, seeds, n // 2).savefig(given.into / "phases.png")
    print(f"saved four pictures in {given.into}")


if __name__ == "__main__":
    main()
