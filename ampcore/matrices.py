"""Random test matrices.

Every function takes `rng`, a seed or a ``numpy.random.Generator``, and `dtype`: float32, float64,
complex64 or complex128. Complex entries are circular. The first five families are those of Vila et
al., "Adaptive damping and mean removal for the generalized approximate message passing algorithm".
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._models.base import standard_normal
from ._validation import Array, Seed, check_integer, check_number

__all__ = [
    "column_correlated",
    "gaussian",
    "ill_conditioned",
    "low_rank",
    "nonzero_mean",
    "uniform_normalized",
]

_IN_CACHE = 1 << 15  # entries


def gaussian(m: int, n: int, rng: Seed = None, dtype: DTypeLike = np.float64) -> Array:
    """Independent N(0, 1/n) entries.

    Examples
    --------
    >>> from ampcore import matrices
    >>> print(round(1000 * matrices.gaussian(500, 1000, rng=0).var(), 2))
    1.0
    """
    m, n, kind = _check(m, n, dtype)
    real = np.finfo(kind).dtype
    planes = kind.itemsize // real.itemsize
    entries = np.random.default_rng(rng).standard_normal((m, n * planes), real)
    entries *= (n * planes) ** -0.5
    return entries.view(kind)


def nonzero_mean(
    m: int, n: int, mean: float, rng: Seed = None, dtype: DTypeLike = np.float64
) -> Array:
    """Independent N(mean, 1/n) entries.

    Examples
    --------
    >>> from ampcore import matrices
    >>> print(round(matrices.nonzero_mean(500, 1000, mean=0.1, rng=0).mean(), 3))
    0.1
    """
    mean = check_number("mean", mean)
    entries = gaussian(m, n, rng, dtype)
    entries += mean
    return entries


def low_rank(m: int, n: int, rank: int, rng: Seed = None, dtype: DTypeLike = np.float64) -> Array:
    """``U @ V / n``, where U (m, rank) and V (rank, n) have independent N(0, 1) entries.

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore import matrices
    >>> print(np.linalg.matrix_rank(matrices.low_rank(50, 100, rank=7, rng=0)))
    7
    """
    m, n, kind = _check(m, n, dtype)
    rank, rng = check_integer("rank", rank, 1), np.random.default_rng(rng)
    left = standard_normal((m, rank), rng, kind.kind == "c")
    right = standard_normal((rank, n), rng, kind.kind == "c")
    return (left / n).astype(kind) @ right.astype(kind)


def column_correlated(
    m: int, n: int, rho: float, rng: Seed = None, dtype: DTypeLike = np.float64
) -> Array:
    """Each row is a stationary AR(1) process of variance 1/n; neighbours correlate by `rho`.

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore import matrices
    >>> A = matrices.column_correlated(100_000, 3, rho=0.9, rng=0)
    >>> np.corrcoef(A.T)[0].round(2)
    array([1.  , 0.9 , 0.81])
    """
    rho = check_number("rho", rho, -1, 1)
    shocks = gaussian(m, n, rng, dtype)
    shocks[:, 1:] *= (1 - rho**2) ** 0.5
    # Each round doubles how many earlier shocks a column has taken in.
    for rows in np.array_split(shocks, -(-shocks.size // _IN_CACHE)):
        lag = 1
        while lag < n and abs(rho**lag) > 1e-18:
            rows[:, lag:] += rho**lag * rows[:, :-lag]
            lag *= 2
    return shocks


def ill_conditioned(
    m: int, n: int, kappa: float, rng: Seed = None, dtype: DTypeLike = np.float64
) -> Array:
    """Random singular vectors, and singular values that fall by ``kappa ** (1 / min(m, n))``.

    The mean square entry is 1/n.

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore import matrices
    >>> print(round(np.linalg.cond(matrices.ill_conditioned(200, 400, kappa=100, rng=0))))
    98
    """
    kappa = check_number("kappa", kappa, 1)
    entries, short = gaussian(m, n, rng, dtype), min(m, n)
    spectrum = kappa ** -(np.arange(short) / short)
    spectrum *= m**0.5 / np.linalg.norm(spectrum)
    spectrum = spectrum.astype(entries.real.dtype)
    if 3 * short > 2 * max(m, n):
        left, _, right = np.linalg.svd(entries, full_matrices=False)
        return (left * spectrum) @ right
    # Far from square, a Gaussian matrix is well conditioned, so its Gram matrix loses no digits.
    wide = entries if m < n else entries.T
    squares, left = (part[..., ::-1] for part in np.linalg.eigh(wide @ wide.conj().T))
    shaping = (left * (spectrum / squares**0.5)) @ left.conj().T
    return shaping @ entries if m < n else entries @ shaping.T


def uniform_normalized(m: int, n: int, rng: Seed = None, dtype: DTypeLike = np.float64) -> Array:
    """Entries uniform in [-1, 1), with each column then scaled to unit norm.

    Examples
    --------
    >>> import numpy as np
    >>> from ampcore import matrices
    >>> np.linalg.norm(matrices.uniform_normalized(30, 3, rng=0), axis=0).round(9)
    array([1., 1., 1.])
    """
    m, n, kind = _check(m, n, dtype)
    is_complex = kind.kind == "c"
    entries = np.random.default_rng(rng).uniform(-1, 1, (m, n * (1 + is_complex)))
    entries = entries.view(complex if is_complex else float)
    entries /= np.linalg.norm(entries, axis=0)
    return entries.astype(kind, copy=False)


def _check(m: int, n: int, dtype: DTypeLike) -> tuple[int, int, np.dtype[Any]]:
    kind = np.dtype(dtype)
    if kind.char not in "fdFD":
        raise TypeError(f"dtype must be float32, float64, complex64 or complex128, not {kind}")
    return check_integer("m", m, 1), check_integer("n", n, 1), np.dtype(kind.char)
