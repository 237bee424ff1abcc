"""Print the mixture of probits in ``src/models/logistic.pxi``.

The logistic function is close to the sum of w_k cdf(t / s_k). The formula reflects the far tail, so
the most that it magnifies an error at t by is exp(|t| / 2), and that is the weight of the fit.
"""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit, ndtr, softmax

PARTS = 8
NODES = np.linspace(0, 60, 601)


def unpack(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logs, deviations = np.split(unknowns, [len(unknowns) // 2])
    return softmax(np.append(0, logs)), deviations


def errors(unknowns: np.ndarray) -> np.ndarray:
    weights, deviations = unpack(unknowns)
    return (ndtr(-NODES[:, None] / deviations) @ weights - expit(-NODES)) * np.exp(NODES / 2)


def main() -> None:
    # The exact mixing law is that of twice a Kolmogorov variable, whose tail is exp(-s^2 / 2).
    deviations = np.geomspace(0.9, 5.0, PARTS)
    logs = 2 * np.log(deviations) - deviations**2 / 2
    start = np.append(logs[1:] - logs[0], deviations)
    fit = least_squares(errors, start, "3-point", method="lm", xtol=1e-15, ftol=1e-15, gtol=1e-15)
    weights, deviations = unpack(fit.x)
    order = np.argsort(-deviations)
    print("weights:", weights[order].tolist())
    print("variances:", (deviations[order] ** 2).tolist())
    print(f"largest weighted error: {np.abs(fit.fun).max():.2g}")


if __name__ == "__main__":
    main()
