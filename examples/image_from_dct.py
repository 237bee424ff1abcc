"""Recover a photograph from 30% of a randomised DCT, without ever forming the matrix.

Usage: python examples/image_from_dct.py [side]
"""

import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pywt
from numpy.typing import NDArray
from scipy import fft, ndimage

import ampcore

Array = NDArray[np.float64]
WAVELET, LEVELS, MODE = "db4", 4, "periodization"


def photograph(side: int) -> Array:
    """PyWavelets' camera image, averaged down or interpolated up from 512 pixels."""
    image = pywt.data.camera().astype(float)
    if side > len(image):
        return ndimage.zoom(image, side / len(image))
    return image.reshape(side, len(image) // side, side, -1).mean(axis=(1, 3))


class Camera:
    """Takes wavelet coefficients to measurements. Any object with these three members will do."""

    def __init__(self, side: int, fraction: float, rng: np.random.Generator) -> None:
        self.shape = (round(fraction * side**2), side**2)
        self._signs = rng.choice([-1.0, 1.0], (side, side))
        self._kept = np.sort(rng.choice(side**2, self.shape[0], replace=False))
        bands = pywt.wavedec2(self._signs, WAVELET, MODE, LEVELS)
        _, self._slices, self._shapes = pywt.ravel_coeffs(bands)

    def subbands(self) -> NDArray[np.intp]:
        """The subband that each coefficient belongs to."""
        starts = sorted(cut.start for level in self._slices[1:] for cut in level.values())
        return np.digitize(np.arange(self.shape[1]), starts)

    def image(self, x: Array) -> Array:
        bands = pywt.unravel_coeffs(x, self._slices, self._shapes, "wavedec2")
        return pywt.waverec2(bands, WAVELET, MODE)

    def measure(self, image: Array) -> Array:
        return fft.dctn(self._signs * image, norm="ortho").ravel()[self._kept]

    def matvec(self, x: Array) -> Array:
        return self.measure(self.image(x))

    def rmatvec(self, y: Array) -> Array:
        spectrum = np.zeros(self._signs.shape)
        spectrum.flat[self._kept] = y
        image = self._signs * fft.idctn(spectrum, norm="ortho")
        return pywt.ravel_coeffs(pywt.wavedec2(image, WAVELET, MODE, LEVELS))[0]


def psnr(estimate: Array, truth: Array) -> float:
    return float(10 * np.log10(255**2 / np.mean((estimate - truth) ** 2)))


def main(side: int = 256) -> None:
    truth = photograph(side)
    camera = Camera(side, 0.3, np.random.default_rng(0))
    y = camera.measure(truth)
    pictures = {"original": truth}
    by_subband = ampcore.priors.GaussianMixture(groups=camera.subbands())
    for name, prior in {"told nothing": None, "told the subbands": by_subband}.items():
        began = time.perf_counter()
        fit = ampcore.recover(camera, y, prior)
        image = camera.image(fit.x)
        print(
            f"{name}: {psnr(image, truth):.1f} dB after {fit.n_iter} iterations of {fit.solver}, "
            f"{time.perf_counter() - began:.2f} s"
        )
        pictures[f"{name}: {psnr(image, truth):.1f} dB"] = image

    figure, panels = plt.subplots(1, 3, figsize=(12, 4.3), layout="constrained")
    for panel, (title, image) in zip(panels, pictures.items(), strict=True):
        panel.imshow(image, cmap="gray", vmin=0, vmax=255)
        panel.set(title=title, xticks=[], yticks=[])
    path = Path("output/image_from_dct.png")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
