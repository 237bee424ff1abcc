"""Denoise a photograph by coding every one of its 8 x 8 patches with OMP.

A patch of a photograph is close to a sum of a few cosines, and noise is not. So each patch takes
atoms only until what is left is as small as the noise, and the overlapping fits are averaged.
"""

import time
from pathlib import Path

import numpy as np
import pywt
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import ampcore

Array = NDArray[np.floating]

SIDE = 8  # of a patch, in pixels
FREQUENCIES = 16  # in each direction, so there are four times as many atoms as pixels
NOISE = 20.0  # the standard deviation, where white is 255
MARGIN = 1.15  # over the noise's typical norm, so that few patches fit any of it
PICTURE = Path("output/denoise_patches.png")


def overcomplete_dct() -> Array:
    """One atom per column. The first is constant, and the others have zero mean."""
    waves = np.cos(np.outer(np.arange(SIDE), np.arange(FREQUENCIES)) * np.pi / FREQUENCIES)
    waves[:, 1:] -= waves[:, 1:].mean(axis=0)
    return np.kron(waves, waves)


def split(image: Array) -> Array:
    """Every patch, as a column."""
    return sliding_window_view(image, (SIDE, SIDE)).reshape(-1, SIDE**2).T


def merge(patches: Array, shape: tuple[int, ...]) -> Array:
    """Give each pixel the mean of the patches that cover it."""
    height, width = (size - SIDE + 1 for size in shape)
    total, count = np.zeros(shape), np.zeros(shape)
    for (row, column), pixels in zip(np.ndindex(SIDE, SIDE), patches, strict=True):
        window = np.s_[row : row + height, column : column + width]
        total[window] += pixels.reshape(height, width)
        count[window] += 1
    return total / count


def denoise(noisy: Array) -> Array:
    dictionary, patches = overcomplete_dct(), split(noisy)
    brightness = patches.mean(axis=0)

    began = time.perf_counter()
    codes = ampcore.omp(dictionary, patches - brightness, max_residual=MARGIN * NOISE * SIDE)
    seconds = time.perf_counter() - began

    count = patches.shape[1]
    print(f"Coded {count} patches in {seconds:.2f} s, {codes.x_sparse.nnz / count:.2f} atoms each")
    return merge(dictionary @ codes.x_sparse + brightness, noisy.shape)


def psnr(image: Array, truth: Array) -> float:
    return float(10 * np.log10(255**2 / np.mean((image - truth) ** 2)))


def save(panels: dict[str, Array]) -> None:
    figure = Figure(figsize=(5 * len(panels), 5.3), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        axes.set(title=title, xticks=[], yticks=[])
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE, bbox_inches="tight")


def main() -> None:
    truth = pywt.data.camera().astype(float)
    noisy = truth + np.random.default_rng(0).normal(0, NOISE, truth.shape)

    panels = {"Photograph": truth}
    for name, image in {"Noisy": noisy, "Denoised": denoise(noisy)}.items():
        title = f"{name}: PSNR {psnr(image, truth):.1f} dB"
        print(title)
        panels[title] = image

    save(panels)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
