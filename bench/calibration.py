"""Print how far the error bars of `recover` can be trusted, on small problems of many kinds."""

import argparse
import time
import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

import ampcore

LEGEND = """\
`recover(A, y)` with no settings, on one thread. Errors and signals are sums of squares.
wrong: converged, with an error over 10 times var.sum() and over 1% of the signal.
vague: var.sum() over 30 times the error and over a tenth of the signal, which is not zero.
coverage: the share of a problem's non-zero entries inside their 95% intervals, averaged.
seconds: the median. Labels hide the length of x, so they are judged in the fit's own scale."""

EDGES = (0.0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.0)


def gaussian(m, n, rng):
    return rng.normal(size=(m, n))


def zero_one(m, n, rng):
    return rng.binomial(1, rng.uniform(0.1, 0.5), (m, n)).astype(float)


def blur(m, n, rng):
    places, width = np.arange(n), rng.uniform(0.7, 4)
    return np.exp(-(((places[:, None] - places) / width) ** 2) / 2)


def polynomial(m, n, rng):
    left = -1.0 if rng.random() < 0.5 else 0.0
    return rng.uniform(left, 1, (m + 15, 1)) ** np.arange(rng.integers(4, 16))


def one_hot(m, n, rng):
    """Factors of 3 to 11 levels. A level that no row has leaves a column of zeros."""
    sizes = rng.integers(3, 12, 2 + n // 10)
    return np.hstack([rng.integers(size, size=(m, 1)) == np.arange(size) for size in sizes]) * 1.0


def duplicated(m, n, rng):
    distinct = n - n // 4
    columns = np.append(np.arange(distinct), rng.integers(distinct, size=n // 4))
    return gaussian(m, distinct, rng)[:, rng.permutation(columns)]


def low_pass(m, n, rng):
    frequencies = np.arange(max(6, int(n * rng.uniform(0.25, 0.5))))
    return np.cos(frequencies[:, None] * np.pi * (np.arange(n) + 0.5) / n)


def identity(m, n, rng):
    return np.identity(n)


def tall(m, n, rng):
    columns = 3 + n // 6
    return gaussian(int(columns * rng.uniform(5, 30)), columns, rng)


def wide(m, n, rng):
    rows = 8 + m // 6
    return gaussian(rows, int(rows * rng.uniform(10, 30)), rng)


MATRICES = {
    "Gaussian": gaussian,
    "0/1": zero_one,
    "blur": blur,
    "polynomial": polynomial,
    "one-hot": one_hot,
    "duplicated": duplicated,
    "low-pass": low_pass,
    "identity": identity,
    "tall": tall,
    "wide": wide,
}
SIGNALS = {
    "sparse": 0.5,
    "dense": 0.2,
    "clustered": 0.2,
    "zero": 0.1,
}  # and how often each is drawn
NOISES = {"none": 0.0, "mild": 0.03, "heavy": 0.6}  # relative to the root mean square of A @ x

# Each takes z, which is A @ x with mild noise, and the root mean square of A @ x.
DISTORTIONS = {
    "Student": lambda z, unit, rng: z + unit / 20 * rng.standard_t(2, z.size),
    "outliers": lambda z, unit, rng: (
        z + rng.binomial(1, 0.05, z.size) * rng.normal(0, 5 * unit, z.size)
    ),
    "offset": lambda z, unit, rng: z + unit * 10 ** rng.random(),
    "clipped": lambda z, unit, rng: z.clip(-unit, unit),
    "labels": lambda z, unit, rng: z > 0,
}
FAMILIES = [*MATRICES, *DISTORTIONS]


@dataclass
class Problem:
    family: str
    signal: str
    noise: str
    A: np.ndarray
    x: np.ndarray
    y: np.ndarray


@dataclass
class Outcome:
    """Of `recover` on one problem."""

    family: str
    signal: str
    noise: str
    wrong: bool
    unconverged: bool
    vague: bool
    covered: np.ndarray
    seconds: float
    support_prob: np.ndarray
    is_non_zero: np.ndarray


def draw_signal(kind, n, count, rng):
    """Any entry may be non-zero, even one whose column is all zeros."""
    if kind == "dense":
        return rng.normal(size=n)
    x = np.zeros(n)
    if kind == "sparse":
        x[rng.choice(n, count, replace=False)] = rng.normal(size=count)
    elif kind == "clustered":
        x[rng.integers(n - count + 1) + np.arange(count)] = rng.normal(1, 0.3, count)
    return x


def draw(family, number, seed):
    """The same arguments give the same problem, however many others are drawn."""
    rng = np.random.default_rng([seed, FAMILIES.index(family), number])
    if family in MATRICES:
        n = round(12 * 25 ** rng.random())
        A = MATRICES[family](max(6, round(n * rng.uniform(0.3, 1.5))), n, rng)
        signal, noise = (
            rng.choice(list(SIGNALS), p=list(SIGNALS.values())),
            rng.choice(list(NOISES)),
        )
        room = min(A.shape)
    else:  # with rows to spare, or the distortion could not be told from the signal
        m = rng.integers(60, 300)
        A = gaussian(m, round(m * rng.uniform(0.2, 2)), rng)
        signal, noise = rng.choice(["sparse", "clustered"]), "mild"
        room = min(m // 2, A.shape[1])
    x = draw_signal(signal, A.shape[1], max(1, int(room * rng.uniform(0.03, 0.25))), rng)
    unit = np.linalg.norm(A @ x) / len(A) ** 0.5 or 1.0
    y = rng.normal(A @ x, NOISES[noise] * unit)
    if family in DISTORTIONS:
        y = DISTORTIONS[family](y, unit, rng)
    return Problem(family, str(signal), str(noise), A, x, y)


def measure(problem):
    A, x, y = problem.A, problem.x, problem.y
    began = time.perf_counter()
    fit = ampcore.recover(A, y, workers=1)
    seconds = time.perf_counter() - began

    var, is_non_zero = fit.var.sum(), x != 0
    if problem.family == "labels":
        x = x * ((fit.x @ fit.x + var) / (x @ x)) ** 0.5
    error = np.sum((fit.x - x) ** 2)
    # A zero signal has no size, so take that of an x that would give measurements as large as y.
    size = x @ x if x.any() else y @ y / np.mean(np.sum(A**2, axis=0))
    low, high = fit.interval(0.95)
    return Outcome(
        problem.family,
        problem.signal,
        problem.noise,
        wrong=fit.converged and error > 10 * var and error > size / 100,
        unconverged=not fit.converged,
        vague=x.any() and var > 30 * error and var > size / 10,
        covered=((low <= x) & (x <= high))[is_non_zero],
        seconds=seconds,
        support_prob=fit.support_prob,
        is_non_zero=is_non_zero,
    )


def show(*texts):
    """One line of a Markdown table. Rows appear as they finish, so the widths are fixed."""
    print("|", " | ".join(f"{text:<12}" for text in texts), "|", flush=True)


def show_headings(title, *headings):
    print(f"\n{title}\n")
    show(*headings)
    show(*["---"] * len(headings))


def show_shares(label, outcomes):
    if not outcomes:
        return
    shares = np.mean([(each.wrong, each.unconverged, each.vague) for each in outcomes], axis=0)
    coverages = [each.covered.mean() for each in outcomes if each.covered.size]
    show(
        label,
        len(outcomes),
        *(f"{share:.1%}" for share in shares),
        f"{np.mean(coverages):.1%}" if coverages else "-",
        f"{np.median([each.seconds for each in outcomes]):.3f}",
    )


def print_answers(draws, seed):
    headings = "problems", "wrong", "unconverged", "vague", "coverage", "seconds"
    show_headings(f"By family, with seed {seed}", "family", *headings)
    outcomes = []
    for family in FAMILIES:
        outcomes += [measure(draw(family, number, seed)) for number in range(draws)]
        show_shares(family, outcomes[-draws:])
    show_shares("all", outcomes)

    plain = [each for each in outcomes if each.family in MATRICES]
    for name, kinds in ("signal", SIGNALS), ("noise", NOISES):
        show_headings(f"By {name}, over the families with Gaussian noise", name, *headings)
        for kind in kinds:
            show_shares(kind, [each for each in plain if getattr(each, name) == kind])
    return outcomes


def print_probabilities(outcomes):
    title = f"Non-zeros in the {len(outcomes)} sparse signals"
    show_headings(title, "support_prob", "entries", "expected", "found")
    prob = np.concatenate([[], *(each.support_prob for each in outcomes)])
    is_non_zero = np.concatenate([[], *(each.is_non_zero for each in outcomes)])
    bins = np.digitize(prob, EDGES[1:-1])
    for number, (low, high) in enumerate(pairwise(EDGES)):
        inside = bins == number
        expected, found = prob[inside].sum(), is_non_zero[inside].sum()
        show(f"{low:g} to {high:g}", inside.sum(), f"{expected:.1f}", f"{found:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--draws", type=int, default=160, help="problems per family (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the problems (default: 0)")
    arguments = parser.parse_args()
    if arguments.draws < 1 or arguments.seed < 0:
        parser.error("--draws must be at least 1, and --seed at least 0")

    print(LEGEND)
    # Some failures are expected, and the tables count them.
    quiet = warnings.catch_warnings(action="ignore", category=ampcore.ConvergenceWarning)
    with threadpool_limits(1), quiet:
        outcomes = print_answers(arguments.draws, arguments.seed)
    print_probabilities([each for each in outcomes if each.signal == "sparse"])


if __name__ == "__main__":
    main()
