"""Estimate an OFDM channel on every subcarrier from a few pilots.

A radio channel is a handful of echoes, so it is sparse in delay. Echoes fall between samples, so
the dictionary has four delays per sample and neighbouring columns are nearly alike. `recover` is
told neither the number of echoes nor the noise level.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ampcore
from ampcore import channels, metrics, plot

Array = NDArray[np.complexfloating]

FFT, PILOTS, ECHOES, PACKETS = 256, 64, 6, 20
SUBCARRIERS = np.r_[-120:0, 1:121]
DELAYS = np.arange(-4, 36, 0.25)  # samples
NOISE = 1e-2  # a signal-to-noise ratio of 20 dB
ATOMS = (4, 6, 8, 12)  # for OMP
PICTURE = Path("output/ofdm_channel.png")


def responses(delays: NDArray[np.floating]) -> Array:
    """What an echo at each delay does to each subcarrier."""
    return np.exp(-2j * np.pi * np.outer(SUBCARRIERS, delays) / FFT).astype(np.complex64)


def draw_channel(rng: np.random.Generator) -> Array:
    """Of unit power, with later echoes weaker."""
    delays = rng.uniform(0, 32, ECHOES)
    gains = (rng.normal(size=ECHOES) + 1j * rng.normal(size=ECHOES)) * np.exp(-delays / 20)
    return responses(delays) @ (gains / np.linalg.norm(gains)).astype(np.complex64)


def save(fit: ampcore.Fit, channel: Array, pilots: NDArray[np.integer], heard: Array) -> None:
    figure = Figure((11, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    plot.estimate(fit, ax=left).set(title="Echoes", xlabel="place on the delay grid")
    right.plot(SUBCARRIERS, abs(channel), "k", linewidth=0.8, label="channel")
    right.plot(SUBCARRIERS, abs(responses(DELAYS) @ fit.x), "--", label="estimate")
    right.plot(SUBCARRIERS[pilots], abs(heard), ".", label="pilots")
    right.set(title="Frequency response", xlabel="subcarrier", ylabel="gain")
    right.margins(y=0.15)
    right.legend(loc="upper right", ncols=3, fontsize="small")
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE)


def main() -> None:
    rng, dictionary = np.random.default_rng(0), responses(DELAYS)
    pilots = np.sort(rng.choice(SUBCARRIERS.size, PILOTS, replace=False))
    A = ampcore.prepare(dictionary[pilots])
    truth = np.column_stack([draw_channel(rng) for _ in range(PACKETS)])
    heard = channels.AWGN(NOISE).sample(truth[pilots], rng).astype(np.complex64)

    fit = ampcore.recover(A, heard)
    estimates = {"recover": fit.x}
    estimates |= {f"OMP, {k} atoms": ampcore.omp(A, heard, n_nonzero=k).x for k in ATOMS}
    print(f"{PILOTS} pilots of {SUBCARRIERS.size} subcarriers, {PACKETS} packets, {fit.x.dtype}")
    for name, x in estimates.items():
        errors = metrics.nmse_db(dictionary @ x, truth)
        print(f"{name:>13}: median NMSE {np.median(errors):.1f} dB, worst {np.max(errors):.1f} dB")
    save(ampcore.recover(A, heard[:, 0]), truth[:, 0], pilots, heard[:, 0])
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
