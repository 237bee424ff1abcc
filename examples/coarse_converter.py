"""Recover a sparse signal from a 1-bit and a 3-bit converter.

Both estimates come from `recover`, with nothing set by hand. One is told the converter's edges. The
other is given the level of each bin, and takes the rounding error for Gaussian noise.
"""

import numpy as np
from numpy.typing import NDArray

import ampcore
from ampcore import channels, matrices, metrics, priors

Array = NDArray[np.floating]

ENTRIES, SAMPLES, SIGNALS = 500, 1000, 4
RATE = 0.05  # of non-zeros
NOISE = 1e-4  # before the converter, over the power of its input


def error_db(estimate: Array, x: Array) -> float:
    """The mean error after the best gain: one bit cannot show the size of a signal."""
    gain = (estimate * x).sum(axis=0) / (estimate**2).sum(axis=0)
    return float(10 * np.log10(metrics.nmse(gain * estimate, x).mean()))


def main() -> None:
    rng = np.random.default_rng(0)
    A = matrices.gaussian(SAMPLES, ENTRIES, rng=rng)
    x = priors.BernoulliGaussian(RATE, var=1 / RATE).sample((ENTRIES, SIGNALS), rng)
    analogue = channels.AWGN(NOISE).sample(A @ x, rng)  # of unit power

    print("bits   as Gaussian noise   with Quantized      gain")
    for bits, step in ((1, 1.596), (3, 0.586)):  # the steps that distort a Gaussian least
        levels = step * (np.arange(2**bits) - (2**bits - 1) / 2)
        edges = (levels[1:] + levels[:-1]) / 2
        bins = np.digitize(analogue, edges)

        plain = error_db(ampcore.recover(A, levels[bins], channel=channels.AWGN()).x, x)
        aware = error_db(ampcore.recover(A, bins, channel=channels.Quantized(edges, None)).x, x)
        print(f"{bits:4}   {plain:14.1f} dB   {aware:11.1f} dB   {plain - aware:4.1f} dB")
        if plain - aware < (3 if bits == 1 else 0):
            raise SystemExit("knowing the converter gained less than it should")


if __name__ == "__main__":
    main()
