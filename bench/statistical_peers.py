"""Print `recover` beside SuSiE on fine-mapping, and `AMPRegressor` beside glmnet and ridge.

The data are simulated unless files are given. The R peers need the packages susieR and glmnet, and
Rscript on the PATH or named by the environment variable RSCRIPT.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import average_precision_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import ampcore
from ampcore.sklearn import AMPRegressor

FOLDS = 5
HERITABILITIES = (0.4, 0.2, 0.1, 0.05)  # the shares of a trait's variance that its variants explain
MOST_CAUSAL = 5

MAPPING_LEGEND = f"""\
Each trait has 1 to {MOST_CAUSAL} causal variants, which explain {min(HERITABILITIES):.0%} to \
{max(HERITABILITIES):.0%} of its variance.
Both methods get the raw genotypes and their default settings.
over 0.95: how many are causal, of the variants with a probability over 0.95.
error: of X @ b about its mean, squared and relative. Error, set size and seconds are medians.
coverage: the share of 95% credible sets that hold a causal variant.
ratio: seconds over those of recover, on one thread and without R's start-up."""

REGRESSION_LEGEND = f"""\
R^2 is of the held-out predictions of {FOLDS} folds, and seconds are for all folds together.
cv.glmnet is the lasso at lambda.min of {FOLDS} inner folds. RidgeCV gets standardised features.
ratio: seconds over those of AMPRegressor, on one thread and without R's start-up."""

# Each array is a file of doubles: its number of rows, then its entries column by column.
R_FILES = """
take <- function(name) {
  numbers <- readBin(name, "double", file.size(name) / 8)
  matrix(numbers[-1], numbers[1])
}
give <- function(name, a) writeBin(as.double(c(NROW(a), a)), name)
now <- function() as.double(Sys.time())
"""

R_SUSIE = """
library(susieR)
X <- take("X"); Y <- take("Y")
prob <- b <- matrix(0, ncol(X), ncol(Y))
seconds <- numeric(ncol(Y))
members <- matrix(0, 3, 0)
for (k in seq_len(ncol(Y))) {
  began <- now()
  fit <- suppressMessages(susie(X, Y[, k]))
  seconds[k] <- now() - began
  prob[, k] <- fit$pip
  b[, k] <- coef(fit)[-1]
  for (s in seq_along(fit$sets$cs)) members <- cbind(members, rbind(k, s, fit$sets$cs[[s]]))
}
give("prob", prob); give("b", b); give("seconds", seconds); give("members", members - 1)
"""

R_GLMNET = """
suppressMessages(library(glmnet))
X <- take("X"); y <- drop(take("y")); fold <- drop(take("fold")); inner <- drop(take("inner"))
predicted <- numeric(length(y))
began <- now()
for (k in unique(fold)) {
  out <- fold == k
  fit <- cv.glmnet(X[!out, ], y[!out], foldid = inner[!out] + 1)
  predicted[out] <- predict(fit, X[out, , drop = FALSE], s = "lambda.min")
}
give("seconds", now() - began); give("predicted", predicted)
"""


def run_r(rscript, program, inputs, outputs):
    """Run a fixed program on the arrays `inputs`, and return the matrices named in `outputs`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, array in inputs.items():
            np.append(float(len(array)), array.ravel(order="F")).tofile(folder / key)
        (folder / "peer.R").write_text(R_FILES + program)
        one_thread = dict.fromkeys(
            ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
        )
        if subprocess.run([rscript, "peer.R"], cwd=folder, env=os.environ | one_thread).returncode:
            raise SystemExit("R failed. It needs susieR and glmnet; --without-r leaves them out.")
        files = [np.fromfile(folder / key) for key in outputs]
    return [numbers[1:].reshape(-1, int(numbers[0])).T for numbers in files]


def linked_genotypes(people, variants, rng, founders=10, switch=0.02):
    """Counts of 0, 1 or 2. Each haplotype copies stretches of the founders', with a few errors."""
    carriers = rng.integers(1, founders // 2 + 1, variants)
    pool = rng.permuted(np.arange(founders)[:, None] < carriers, axis=0)
    stretch = np.cumsum(rng.random((2, people, variants)) < switch, axis=2)
    source = np.take_along_axis(rng.integers(founders, size=(2, people, variants + 1)), stretch, 2)
    X = np.sum(pool[source, np.arange(variants)] ^ (rng.random(source.shape) < 0.003), axis=0)
    for j in np.flatnonzero(rng.random(variants - 1) < 0.3):  # runs of nearly or exactly equal ones
        X[:, j + 1] = np.where(
            rng.random(people) < rng.choice([0, 0.02, 0.1]), X[:, j + 1], X[:, j]
        )
    return X.astype(float)


def with_noise(z, explained, rng):
    return rng.normal(z, z.std() * (1 / explained - 1) ** 0.5)


def spectra(rng, samples=60, wavelengths=400, compounds=12):
    """Mixtures of smooth, overlapping bands. The target is the amount of one compound."""
    axis = np.linspace(0, 1, wavelengths)
    centres, widths = rng.random((4, compounds, 1)), rng.uniform(0.02, 0.1, (4, compounds, 1))
    pure = np.exp(-(((axis - centres) / widths) ** 2)).sum(axis=0)
    amounts = rng.lognormal(0, 0.3, (samples, compounds))
    baseline = rng.normal(0, 0.3, (samples, 2)) @ [np.ones(wavelengths), axis]
    return rng.normal(amounts @ pure + baseline, 0.02), with_noise(amounts[:, 0], 0.98, rng)


def expression(rng, samples=80, genes=2000, pathways=8):
    """Genes that move together in a few pathways. Five of them set the target."""
    loadings = rng.normal(size=(pathways, genes)) * (rng.random((pathways, genes)) < 0.25)
    activity = rng.normal(rng.normal(size=(samples, pathways)) @ loadings)
    z = activity[:, rng.choice(genes, 5, replace=False)] @ rng.normal(size=5)
    X = rng.normal(8, 1.5, genes) + rng.lognormal(-1, 0.4, genes) * activity
    return X, with_noise(z, 0.8, rng)


def markers(rng, lines=200, variants=600):
    """Related individuals, and a target on which every marker has a small effect."""
    X = linked_genotypes(lines, variants, rng, founders=6, switch=0.005)
    return X, with_noise(X @ rng.normal(size=variants), 0.6, rng)


@dataclass
class Mapping:
    """What one method says of one trait."""

    prob: np.ndarray
    b: np.ndarray
    sets: list
    seconds: float


def draw_traits(X, count, rng):
    """The effects and the traits, with one row for each trait."""
    varying = np.flatnonzero(np.ptp(X, axis=0))
    effects, traits = np.zeros((count, X.shape[1])), np.empty((count, len(X)))
    for k, b in enumerate(effects):
        causal = rng.permutation(varying)[: 1 + k % MOST_CAUSAL]
        b[causal] = rng.normal(size=causal.size)
        traits[k] = with_noise(X @ b, HERITABILITIES[k % len(HERITABILITIES)], rng)
    return effects, traits


def map_by_recover(X, y):
    began = time.perf_counter()
    fit = ampcore.recover(X, y, workers=1)
    sets = fit.credible_sets()  # SuSiE's time includes its sets too
    return Mapping(fit.support_prob, fit.x, sets, time.perf_counter() - began)


def map_by_susie(rscript, X, traits):
    outputs = "prob", "b", "seconds", "members"
    prob, b, seconds, members = run_r(rscript, R_SUSIE, {"X": X, "Y": traits.T}, outputs)
    sets = [{} for _ in traits]
    for trait, number, variant in members.T.astype(int):
        sets[trait].setdefault(number, []).append(variant)
    return [
        Mapping(prob[:, k], b[:, k], list(found.values()), seconds[k, 0])
        for k, found in enumerate(sets)
    ]


def mapping_row(method, mappings, X, effects, own_seconds):
    is_causal, prob = effects != 0, np.array([each.prob for each in mappings])
    estimates = np.array([each.b for each in mappings])
    errors = np.var(X @ (estimates - effects).T, axis=0) / np.var(X @ effects.T, axis=0)
    sets = [is_causal[k, members] for k, each in enumerate(mappings) for members in each.sets]
    seconds = np.median([each.seconds for each in mappings])
    return {
        "method": method,
        "average precision": f"{average_precision_score(is_causal.ravel(), prob.ravel()):.3f}",
        "over 0.95": f"{is_causal[prob > 0.95].sum()} of {np.sum(prob > 0.95)}",
        "error": f"{np.median(errors):.3f}",
        "sets": str(len(sets)),
        "coverage": f"{np.mean([each.any() for each in sets]):.1%}" if sets else "-",
        "set size": f"{np.median([each.size for each in sets]):g}" if sets else "-",
        "seconds": f"{seconds:.3f}",
        "ratio": f"{seconds / own_seconds:.2f}",
    }


def compare_mapping(X, count, rscript, rng):
    effects, traits = draw_traits(X, count, rng)
    methods = {"recover": [map_by_recover(X, y) for y in traits]}
    if rscript:
        methods["SuSiE"] = map_by_susie(rscript, X, traits)
    own_seconds = np.median([each.seconds for each in methods["recover"]])
    return [mapping_row(*method, X, effects, own_seconds) for method in methods.items()]


def held_out(model, X, y, fold):
    """The prediction of each sample from the other folds, and the seconds that took."""
    predicted, began = np.empty(len(y)), time.perf_counter()
    for out in fold == np.arange(FOLDS)[:, None]:
        predicted[out] = model.fit(X[~out], y[~out]).predict(X[out])
    return predicted, time.perf_counter() - began


def compare_regression(name, X, y, rscript, rng):
    rank = rng.permutation(len(y))
    fold, inner = rank % FOLDS, rank // FOLDS % FOLDS
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.geomspace(1e-3, 1e6, 37)))
    methods = {"AMPRegressor": held_out(AMPRegressor(), X, y, fold)}
    if rscript:
        inputs = {"X": X, "y": y, "fold": fold, "inner": inner}
        predicted, seconds = run_r(rscript, R_GLMNET, inputs, ("predicted", "seconds"))
        methods["cv.glmnet"] = predicted.ravel(), seconds.item()
    methods["RidgeCV"] = held_out(ridge, X, y, fold)
    return [
        {
            "data": f"{name}, {len(X)} x {X.shape[1]}",
            "method": method,
            "R^2": f"{r2_score(y, predicted):.3f}",
            "seconds": f"{seconds:.3f}",
            "ratio": f"{seconds / methods['AMPRegressor'][1]:.2f}",
        }
        for method, (predicted, seconds) in methods.items()
    ]


def print_table(title, legend, rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"{title}\n\n{legend}\n")
    for texts in lines:
        print("|", " | ".join(map(str.ljust, texts, widths)), "|")
    print(flush=True)


def read(path, *keys):
    """The array under the first of `keys` that the file has."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            array = next((arrays[key].astype(float) for key in keys if key in arrays), None)
    except (OSError, ValueError, BadZipFile) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from error
    if array is None or not array.size or not np.isfinite(array).all():
        raise argparse.ArgumentTypeError(f"{path} needs finite numbers in {' or '.join(keys)}")
    return array


def matrix_file(path):
    X = read(path, "X")
    if X.ndim != 2 or len(X) < FOLDS**2 or X.shape[1] < 2 or not np.ptp(X, axis=0).any():
        raise argparse.ArgumentTypeError(
            f"X in {path} must have at least {FOLDS**2} rows and 2 columns, not all constant"
        )
    return Path(path).stem, X


def regression_file(path):
    (name, X), y = matrix_file(path), read(path, "y", "Y")
    if y.ndim > 2 or y.shape[:1] != X.shape[:1]:
        raise argparse.ArgumentTypeError(f"{path} needs a target for each row of X")
    return name, X, y.reshape(len(X), -1)[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--genotypes", type=matrix_file, metavar="FILE.npz", help="with X, people by variants"
    )
    parser.add_argument(
        "--regression",
        type=regression_file,
        nargs="+",
        metavar="FILE.npz",
        help="with X and y, or with X and Y, whose first column is used",
    )
    parser.add_argument("--traits", type=int, default=40, help="to fine-map (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of the data and folds (default: 0)")
    parser.add_argument("--without-r", action="store_true", help="leave out SuSiE and cv.glmnet")
    arguments = parser.parse_args()
    if arguments.traits < 1 or arguments.seed < 0:
        parser.error("--traits must be at least 1, and --seed at least 0")
    rscript = None
    if not arguments.without_r:
        if not (found := shutil.which(os.environ.get("RSCRIPT") or "Rscript")):
            parser.error("Rscript was not found; set RSCRIPT, or pass --without-r")
        rscript = Path(found).absolute()  # R runs in another folder

    # Separate streams, so that no option changes the draws of another part.
    for_genotypes, for_traits, for_sets, for_folds = np.random.default_rng(arguments.seed).spawn(4)
    name, X = arguments.genotypes or ("simulated", linked_genotypes(600, 1000, for_genotypes))
    data = arguments.regression or [
        (f"simulated {make.__name__}", *make(for_sets)) for make in (spectra, expression, markers)
    ]

    # Every answer is scored, so each warning of a doubtful one is shown.
    loud = warnings.catch_warnings(action="always", category=ampcore.ConvergenceWarning)
    with threadpool_limits(1), loud:
        map_by_recover(X[:25, :50], X[:25, 0] + np.arange(25))  # keeps imports out of the timings
        rows = compare_mapping(X, arguments.traits, rscript, for_traits)
        title = (
            f"Fine-mapping: {arguments.traits} traits on {name} genotypes, {len(X)} x {X.shape[1]}"
        )
        print_table(title, MAPPING_LEGEND, rows)
        rows = [row for each in data for row in compare_regression(*each, rscript, for_folds)]
        print_table("Regression", REGRESSION_LEGEND, rows)


if __name__ == "__main__":
    main()
