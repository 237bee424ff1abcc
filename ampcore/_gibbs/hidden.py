"""Whether a dense part could hide behind a few effects, asked without decomposing A."""

import numpy as np

from .._validation import Array
from .._vectors import squared_norm
from .design import OFFSET, Design

_SAMPLES = 24


def dense_share_bound(design: Design, y: Array, members: Array) -> float:
    """About the largest share of what `members` leave of y that a dense x could account for.

    Let P project away the members and a constant, K = P A A^H P, and r = P y. Noise gives r^H K r
    the mean eigenvalue of K, and a dense x gives it more, the more those eigenvalues vary (Haseman
    and Elston's regression). The bound is two standard errors above that estimate.
    """
    n, A = design.n, design.columns[:, : design.n]
    basis = np.linalg.qr(design.columns[:, np.union1d(members[members < n], n + OFFSET)])[0]
    rows = design.m - basis.shape[1]
    probes = np.column_stack([y, A[:, np.linspace(0, n - 1, _SAMPLES).astype(np.intp)]])
    probes -= basis @ (basis.conj().T @ probes)
    squares = (np.abs(np.hstack([probes, basis]).conj().T @ A) ** 2).sum(axis=1)
    mean = (design.energy[:n].sum() - squares[1 + _SAMPLES :].sum()) / max(rows, 1)
    spread = n * squares[1 : 1 + _SAMPLES].mean() - rows * mean**2
    if not (spread > 0 and probes[:, 0].any()):
        return 1.0
    excess = rows * (squares[0] / squared_norm(probes[:, 0]) - mean)
    return float(mean * (max(excess, 0) + 2 * (2 * spread) ** 0.5) / spread)
