"""Draw the mean error and support distance of every pursuit against the number of non-zeros."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import ampcore
from ampcore import matrices, metrics

M, N = 30, 50
SPARSITIES = range(1, 11)
MAX_RESIDUAL = 1e-2
PICTURE = Path(__file__).resolve().parents[1] / "docs" / "figures" / "pursuits.png"

METHODS = {
    "thresholding, given k": ampcore.thresholding,
    "weak_mp, t = 0.5": partial(ampcore.weak_mp, t=0.5, max_residual=MAX_RESIDUAL),
    "mp": partial(ampcore.mp, max_residual=MAX_RESIDUAL),
    "omp": partial(ampcore.omp, max_residual=MAX_RESIDUAL),
    "ls_omp": partial(ampcore.ls_omp, max_residual=MAX_RESIDUAL),
    "irls, p = 1": ampcore.irls,
    "irls, p = 0.5": partial(ampcore.irls, p=0.5),
}
MEASURES = {
    "Mean relative ℓ2 error, ‖x̂ − x‖² / ‖x‖²": metrics.nmse,
    "Mean support distance": metrics.support_distance,
}


def one_draw(k, rng):
    """Each measure of each method, on one random problem with k non-zeros."""
    A, x = matrices.uniform_normalized(M, N, rng), np.zeros(N)
    x[rng.choice(N, k, replace=False)] = rng.uniform(1, 2, k) * rng.choice([-1, 1], k)
    # Stopped by the residual, thresholding can take M columns, whose fit has a huge error.
    estimates = [
        (solve(A, A @ x, n_nonzero=k) if solve is ampcore.thresholding else solve(A, A @ x)).x
        for solve in METHODS.values()
    ]
    return [[measure(estimate, x) for estimate in estimates] for measure in MEASURES.values()]


def experiment(draws):
    """Means of shape (measures, methods, sparsities)."""
    rng = np.random.default_rng(0)
    means = [np.mean([one_draw(k, rng) for _ in range(draws)], axis=0) for k in SPARSITIES]
    return np.stack(means, axis=-1)


def draw(means, draws):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(f"{M} × {N}, {draws} draws for each k")
    for axes, title, curves in zip(figure.subplots(1, 2), MEASURES, means, strict=True):
        for name, marker, curve in zip(METHODS, "v^Dos+x", curves, strict=True):
            axes.plot(SPARSITIES, curve, marker=marker, fillstyle="none", label=name)
        axes.set(title=title, xlabel="Non-zeros, k", xticks=SPARSITIES)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200, help="random problems for each k")
    parser.add_argument("--output", type=Path, default=PICTURE, help="the picture to write")
    options = parser.parse_args()
    if options.draws < 1:
        parser.error("--draws must be at least 1")

    means = experiment(options.draws)
    for title, curves in zip(MEASURES, means, strict=True):
        print(f"{title}\n{'k':>21}", *(f"{k:6}" for k in SPARSITIES))
        for name, curve in zip(METHODS, curves, strict=True):
            print(f"{name:>21}", *(f"{value:6.3f}" for value in curve))
    options.output.parent.mkdir(parents=True, exist_ok=True)
    draw(means, options.draws).savefig(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
