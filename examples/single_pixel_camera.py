"""Recover a photograph from a single-pixel camera.

Each measurement is the light that passes one random 0/1 mask. Such masks have a large mean, which
makes plain GAMP diverge, even with a prior made for photographs and the true noise level.
`recover` is given only the matrix and the readings.
"""

import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pywt
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ampcore
from ampcore import channels, metrics, priors

Array = NDArray[np.floating]

SIDE = 96  # pixels
MASKS_PER_PIXEL = 0.4
NOISE = 0.01  # the sensor's standard deviation; a white pixel gives 1
LEVELS = 4
WAVELET = {"wavelet": "db2", "mode": "periodization"}  # an orthonormal transform
PICTURE = Path("output/single_pixel_camera.png")


def photograph() -> Array:
    """PyWavelets' cameraman, cropped and averaged down to SIDE x SIDE, from 0 to 1."""
    full = pywt.data.camera() / 255
    bin_size = len(full) // SIDE
    cropped = full[: SIDE * bin_size, : SIDE * bin_size]
    return cropped.reshape(SIDE, bin_size, SIDE, bin_size).mean(axis=(1, 3))


def analyse(image: Array) -> Array:
    """The wavelet coefficients of an image, as one vector."""
    return pywt.ravel_coeffs(pywt.wavedec2(image, level=LEVELS, **WAVELET))[0]


def synthesise(coefficients: Array) -> Array:
    """The inverse of `analyse`."""
    blank = pywt.wavedec2(np.zeros((SIDE, SIDE)), level=LEVELS, **WAVELET)
    _, slices, shapes = pywt.ravel_coeffs(blank)
    return pywt.waverec2(pywt.unravel_coeffs(coefficients, slices, shapes, "wavedec2"), **WAVELET)


def photograph_prior() -> priors.Laplace:
    """Wavelet details are heavy-tailed, and shrink by a like factor with each finer level."""
    coarse = (SIDE >> LEVELS) ** 2
    scales = [np.full(coarse, 0.5 * 2**LEVELS)]  # mid-grey
    scales += [np.full(3 * coarse * 4**level, 0.7 / 3**level) for level in range(LEVELS)]
    return priors.Laplace(np.concatenate(scales))


def measure(image: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The matrix A, which is the masks times wavelet synthesis, and the sensor's readings."""
    count = round(MASKS_PER_PIXEL * image.size)
    A, light = np.empty((count, image.size), np.float32), np.empty(count)
    for row in range(count):
        mask = rng.integers(0, 2, image.shape).astype(float)
        A[row], light[row] = analyse(mask), np.vdot(mask, image)
    return A, channels.AWGN(NOISE**2).sample(light, rng)


def save(panels: dict[str, Array]) -> None:
    figure = Figure(figsize=(3.6 * len(panels), 4), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE, bbox_inches="tight")


def main() -> None:
    truth = photograph()
    A, y = measure(truth, np.random.default_rng(0))
    print(f"{len(y)} measurements of {truth.size} pixels")

    panels = {f"Photograph\n{SIDE} × {SIDE} pixels, {len(y)} measurements": truth}
    models = photograph_prior(), channels.AWGN(NOISE**2)
    solvers = {
        "Plain GAMP": partial(ampcore.gamp, A, y, *models, damping=1.0, remove_mean=False),
        "recover(A, y)": partial(ampcore.recover, A, y),
    }
    for name, solve in solvers.items():
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ampcore.ConvergenceWarning):
            fit = solve()
        seconds = time.perf_counter() - began

        image = synthesise(fit.x)
        error = metrics.nmse_db(image.ravel(), truth.ravel())
        outcome = f"{fit.solver} {fit.status.name.lower()} after {fit.n_iter} iterations"
        print(f"{name:>13}: NMSE {error:5.1f} dB, {outcome}, {seconds:.2f} s")
        panels[f"{name}: NMSE {error:.1f} dB\n{outcome}"] = image

    save(panels)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
