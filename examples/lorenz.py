"""Find Lorenz's three equations from a trajectory and noisy measurements of its velocity.

Each derivative is a sum of a few terms from a library of all monomials in x, y and z. The library
is left in raw units, so its columns are nearly dependent and differ in size a millionfold and more.
"""

from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

import ampcore

Array = NDArray[np.float64]

VARIABLES = "xyz"
EQUATIONS = {  # a monomial is spelled by its factors, so x^2 z is "xxz"
    "x": {"x": -10.0, "y": 10.0},
    "y": {"x": 28.0, "y": -1.0, "xz": -1.0},
    "z": {"z": -8 / 3, "xy": 1.0},
}
DEGREE = 5
SAMPLES, DURATION = 1000, 20.0
NOISE = 0.05  # as a share of each derivative's standard deviation


def monomial(term: str, states: Array) -> Array:
    return np.prod(states[[VARIABLES.index(factor) for factor in term]], axis=0)


def velocity(states: Array) -> Array:
    """The true derivatives. Both arrays have one row for each variable."""
    sums = [
        sum(weight * monomial(term, states) for term, weight in equation.items())
        for equation in EQUATIONS.values()
    ]
    return np.array(sums)


def trajectory() -> Array:
    times = np.linspace(0, DURATION, SAMPLES)
    start = [-8.0, 7.0, 27.0]
    return solve_ivp(lambda _, at: velocity(at), (0, DURATION), start, t_eval=times, rtol=1e-8).y


def spell(term: str) -> str:
    powers = {factor: term.count(factor) for factor in term}
    return " ".join(name if n == 1 else f"{name}^{n}" for name, n in powers.items()) or "1"


def main() -> None:
    states = trajectory()
    exact = velocity(states).T
    measured = exact + np.random.default_rng(0).normal(0, NOISE * exact.std(axis=0), exact.shape)
    terms = [
        "".join(factors)
        for degree in range(DEGREE + 1)
        for factors in combinations_with_replacement(VARIABLES, degree)
    ]
    library = np.column_stack([monomial(term, states) for term in terms])
    print(f"{SAMPLES} samples with {NOISE:.0%} noise, and {len(terms)} candidate terms")

    fit = ampcore.recover(library, measured)
    low, high = fit.interval()

    for k, (variable, truth) in enumerate(EQUATIONS.items()):
        found = np.flatnonzero(fit.support[:, k])
        parts = [f"{fit.x[j, k]:+.3f} {spell(terms[j])}" for j in found]
        parts += [f"{fit.offset[k]:+.3f}"] if fit.offset[k] else []
        print(f"\nd{variable}/dt = {' '.join(parts) or 0}")
        for j in sorted({*found, *map(terms.index, truth)}):  # a missed term is shown too
            print(
                f"{spell(terms[j]):>8}: 95% interval [{low[j, k]:7.3f}, {high[j, k]:7.3f}], "
                f"true {truth.get(terms[j], 0):7.3f}, probability {fit.support_prob[j, k]:.2f}"
            )


if __name__ == "__main__":
    main()
