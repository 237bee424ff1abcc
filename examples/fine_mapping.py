"""Find the variants that cause a trait, among neighbours that are inherited along with them.

Tested one at a time, a whole block of linked variants looks associated. `recover` weighs them
against each other, and where the data cannot pick one, a credible set lists the candidates.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import pearsonr

import ampcore

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

PEOPLE, BLOCKS, WIDTH = 600, 20, 50  # each block has WIDTH variants
FOUNDERS = 5  # the haplotypes of a block, from which everyone's are copied
SWITCH, MUTATION = 0.002, 0.003  # per variant, the chances of a new founder and of a wrong copy
COPIES = 30  # variants that are exactly their neighbour
EFFECTS = np.array([0.4, -0.35, 0.3])  # per standard deviation of a variant; the noise's is 1
BASELINE = 10.0
PICTURE = Path("output/fine_mapping.png")


def block(rng: np.random.Generator) -> Array:
    """How many of each person's two haplotypes carry each variant."""
    carriers = rng.integers(1, FOUNDERS // 2 + 1, WIDTH)
    founders = rng.permuted(np.arange(FOUNDERS)[:, None] < carriers, axis=0)
    source = rng.integers(FOUNDERS, size=(2, PEOPLE))
    counts = np.empty((PEOPLE, WIDTH))
    for variant in range(WIDTH):
        switches = rng.random(source.shape) < SWITCH
        source[switches] = rng.integers(FOUNDERS, size=switches.sum())
        alleles = founders[source, variant] ^ (rng.random(source.shape) < MUTATION)
        counts[:, variant] = alleles.sum(axis=0)
    return counts


def genotypes(rng: np.random.Generator) -> Array:
    X = np.hstack([block(rng) for _ in range(BLOCKS)])
    copied = rng.choice(X.shape[1] - 1, COPIES, replace=False)
    X[:, copied + 1] = X[:, copied]
    return X


def save(association: Array, prob: Array, sets: list[Indices], causal: Indices) -> None:
    figure = Figure((11, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, height in (left, association), (right, prob):
        axes.plot(height, ".", color="0.7", markersize=4)
        for number, members in enumerate(sets, 1):
            axes.plot(members, height[members], ".", markersize=8, label=f"set {number}")
        axes.plot(causal, height[causal], "ko", fillstyle="none", markersize=10, label="causal")
    left.set(title="One variant at a time", xlabel="variant", ylabel="-log10 p")
    right.set(title="recover", xlabel="variant", ylabel="support_prob", ylim=(-0.05, 1.05))
    right.legend(loc="upper left", bbox_to_anchor=(1, 1))
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE)


def main() -> None:
    rng = np.random.default_rng(0)
    X = genotypes(rng)
    # One to a block, since opposite effects of two near copies would cancel and leave no trace.
    blocks = np.sort(rng.choice(BLOCKS, len(EFFECTS), replace=False))
    causal = WIDTH * blocks + rng.integers(WIDTH, size=len(EFFECTS))
    y = BASELINE + X[:, causal] @ (EFFECTS / X[:, causal].std(axis=0)) + rng.normal(size=PEOPLE)
    print(f"{PEOPLE} people and {X.shape[1]} variants, of which {causal.tolist()} are causal")

    p_values = pearsonr(X, y[:, None], axis=0).pvalue
    print(f"One at a time, {np.sum(p_values < 0.05 / len(p_values))} variants are significant")

    fit = ampcore.recover(X, y)
    sets = fit.credible_sets()
    print(f"recover ({fit.solver}) finds an offset of {fit.offset:.2f}; the true one is {BASELINE}")
    for number, members in enumerate(sets, 1):
        held = np.intersect1d(members, causal).tolist()
        print(f"95% set {number} holds {f'the causal {held}' if held else 'no causal variant'}")
        print("   ", ", ".join(f"{j} ({fit.support_prob[j]:.2f})" for j in members))
    missed = [int(j) for j in causal if not any(j in members for members in sets)]
    print(f"Causal variants in no set: {missed or 'none'}")

    save(-np.log10(p_values), fit.support_prob, sets, causal)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
