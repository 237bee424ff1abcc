"""Measures of an estimate's quality, and the best that any solver could do.

Arrays of shape (n, signals) give one value per signal.
"""

from typing import Any

import numpy as np

from ._matrix.adapters import as_matrix
from ._models.parameters import NOISE, VARIANCE, Kind
from ._validation import Array, as_float_array, as_measurements, check_finite

__all__ = ["genie", "nmse", "nmse_db", "support_distance"]


def nmse(estimate: Any, truth: Any) -> Any:
    """``||estimate - truth||^2 / ||truth||^2``. If truth is zero: 0 when exact, else infinity.

    Examples
    --------
    >>> from ampcore import metrics
    >>> print(metrics.nmse([2.0, 1.0], [2.0, 0.0]))
    0.25
    """
    estimate, truth = _pair(estimate, truth)
    unit = np.abs(truth).max(axis=0, initial=0.0)
    unit = np.where(unit > 0, unit, 1.0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        error = np.sum(np.abs((estimate - truth) / unit) ** 2, axis=0)
        return np.where(error == 0, 0.0, error / np.sum(np.abs(truth / unit) ** 2, axis=0))[()]


def nmse_db(estimate: Any, truth: Any) -> Any:
    """`nmse` in decibels: -20 is a relative error of 10%, and -60 of 0.1%.

    Examples
    --------
    >>> from ampcore import metrics
    >>> print(metrics.nmse_db([1.1], [1.0]).round(6))
    -20.0
    """
    with np.errstate(divide="ignore"):
        return 10 * np.log10(nmse(estimate, truth))


def support_distance(estimate: Any, truth: Any) -> Any:
    """One minus the number of shared non-zeros over the size of the larger support.

    Either argument may be a boolean mask. Pass ``fit.support`` for a message-passing result, whose
    `x` has no exact zeros.

    Examples
    --------
    >>> from ampcore import metrics
    >>> print(metrics.support_distance([1, 1, 0], [1, 0, 1]))
    0.5
    """
    found, true = (array != 0 for array in _pair(estimate, truth))
    larger = np.maximum(found.sum(axis=0), true.sum(axis=0))
    return (larger - (found & true).sum(axis=0)) / np.maximum(larger, 1)


def genie(A: Any, y: Any, support: Any, noise_var: Any = 0.0, signal_var: Any = 1.0) -> Array:
    """The estimate of an oracle that knows the support: the posterior mean under Gaussian models.

    Parameters
    ----------
    A : array_like, shape (m, n)
    y : array_like, shape (m,) or (m, signals)
    support : array_like, shape (n,) or (n, signals)
        A boolean mask, or the true x.
    noise_var : float or array of shape (m,)
        With 0 the estimate is least squares on the support. One value per measurement makes an
        oracle that also knows the outliers.
    signal_var : float or array of shape (n,)
        The variance of the non-zeros.

    Examples
    --------
    >>> from ampcore import metrics
    >>> metrics.genie([[1, 0, 1], [0, 1, 1]], [2.0, 4.0], support=[False, False, True]).round(9)
    array([0., 0., 3.])
    """
    A = as_matrix(A)._dense()
    (m, n), y, mask = A.shape, as_measurements(y, len(A)), as_float_array("support", support) != 0
    check_finite("A", A)
    check_finite("y", y)
    if mask.shape not in ((n,), (n, *y.shape[1:])):
        raise ValueError(f"support must be a mask over the {n} entries, not of shape {mask.shape}")
    noise = _per_entry("noise_var", NOISE, noise_var, m)
    deviation = _per_entry("signal_var", VARIANCE, signal_var, n) ** 0.5
    # Whiten the rows relative to the quietest, so that noise_var = 0 is the limit it should be.
    least = max(noise.min(initial=np.inf), 1e-24 * noise.max(initial=0.0))
    weights = np.sqrt(least / np.maximum(noise, least)) if least else np.ones(m)

    signals = y.reshape(m, -1)
    masks = np.broadcast_to(mask.reshape(n, -1), (n, signals.shape[1]))
    x = np.zeros(masks.shape, np.result_type(A, np.complex64 if y.dtype.kind == "c" else A))
    for k, kept in enumerate(masks.T):
        size = int(kept.sum())
        stacked = np.vstack(
            [weights[:, None] * A[:, kept] * deviation[kept], least**0.5 * np.eye(size)]
        )
        target = np.append(weights * signals[:, k], np.zeros(size))
        x[kept, k] = deviation[kept] * np.linalg.lstsq(stacked, target)[0]
    return x.reshape(n, *y.shape[1:])


def _per_entry(name: str, kind: Kind, value: Any, size: int) -> Array:
    values = np.asarray(kind.check(name, value))
    if np.shape(values) not in ((), (size,)):
        raise ValueError(f"{name} has {np.size(values)} values for {size} entries")
    return np.broadcast_to(values, size)


def _pair(estimate: Any, truth: Any) -> tuple[Array, Array]:
    estimate, truth = as_float_array("estimate", estimate), as_float_array("truth", truth)
    if estimate.shape != truth.shape or truth.ndim not in (1, 2):
        raise ValueError(
            "estimate and truth must have the same shape, (n,) or (n, signals), "
            f"not {estimate.shape} and {truth.shape}"
        )
    return estimate, truth.astype(np.promote_types(truth.dtype, float))
