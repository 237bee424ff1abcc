"""Find the positives among 2000 people from 240 pooled tests.

Each sample goes into six pools, and a test gives a noisy count of the positives in its pool.

Usage: python examples/pooled_testing.py [seed]
"""

import sys

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

import ampcore

PEOPLE, POSITIVES = 2000, 56
ROUNDS, POOLS_PER_ROUND = 6, 40
NOISE = 0.1  # the standard deviation of a count


def design(rng: np.random.Generator) -> sparse.csr_array:
    """A 1 where a pool holds a person's sample. Each round deals everyone into equal pools."""
    people = np.concatenate([rng.permutation(PEOPLE) for _ in range(ROUNDS)])
    pools = np.arange(len(people)) // (PEOPLE // POOLS_PER_ROUND)
    return sparse.csr_array((np.ones(len(people)), (pools, people)))


def report(name: str, called: NDArray[np.bool_], positive: NDArray[np.bool_]) -> None:
    print(
        f"{name}: {np.sum(called & positive)} found, {np.sum(~called & positive)} missed, "
        f"{np.sum(called & ~positive)} false alarms"
    )


def main(seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    A = design(rng)
    positive = rng.permutation(PEOPLE) < POSITIVES
    y = A @ positive + rng.normal(0, NOISE, A.shape[0])
    print(f"{POSITIVES} of {PEOPLE} people are positive; {A.shape[0]} tests")

    # The prevalence and the noise are learned. With values 0 and 1, the mean is a probability.
    fit = ampcore.recover(A, y, ampcore.priors.Discrete([0, 1]))
    report("ampcore.recover", fit.x > 0.5, positive)

    # Least squares is given the advantage of knowing how many to call.
    levels = optimize.nnls(A.toarray(), y)[0]
    report("non-negative least squares", levels >= np.sort(levels)[-POSITIVES], positive)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
