"""What y is, when no one says: labels, clipped values, rows that repeat, outliers, an offset.

The first three show in y itself. The last two show in what a first answer leaves unexplained.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._matrix.base import PreparedMatrix
from .._matrix.derived import has_centred_columns
from .._matrix.likeness import spread
from .._models.base import Channel
from .._pursuits.greedy import omp
from .._validation import Array
from .._vectors import squared_norm
from ..channels import AWGN, Clipped, Probit

_FEW_VALUES = 8  # in a column of counts, codes or signs
_LEVELS = 12  # that y needs before a crowd at its end means saturation
_ROUNDING = 1e-5  # relative; single precision stays inside it
_EVIDENT = 8.0  # nats for a richer kind of noise
_OWN_ROWS = 3.0  # that a column fills
_TIED = 0.35  # a share of y
_CONSTANT_ATOMS = 128


class Reading(NamedTuple):
    """One way to take a signal's measurements."""

    channel: Channel | None  # None is the caller's
    rows: bytes | None = None  # the indices of those that count, if not all do
    has_offset: bool = False
    shift: complex = 0.0  # the part of the offset that is taken off y beforehand


def first_channel(matrix: PreparedMatrix, y: Array, is_boolean: bool) -> Channel:
    """For a real `y`."""
    if is_boolean:
        return Probit()
    values, counts = np.unique(y, return_counts=True)
    if len(values) == 2 and values[1] == 1 and values[0] in (0, -1):
        return AWGN() if _is_exact(matrix, y) else Probit()
    if len(values) < _LEVELS:
        return AWGN()
    # Noise puts no two values at the same place, and rounding puts no more at the ends than nearby.
    # But a crowd that stands far off from the rest is a code for a missing value.
    near = (values[-2] - values[1]) / 2
    is_low = counts[0] > 2 * counts[1:4].max() and values[1] - values[0] < near
    is_high = counts[-1] > 2 * counts[-4:-1].max() and values[-1] - values[-2] < near
    low, high = values[0] if is_low else -math.inf, values[-1] if is_high else math.inf
    if math.isinf(low) and math.isinf(high):
        return AWGN()
    # Rows that miss every non-zero give exact zeros too, if there is no noise.
    return AWGN() if _is_exact(matrix, y) else Clipped(float(low), float(high))


def _is_exact(matrix: PreparedMatrix, y: Array) -> bool:
    """Whether a few columns give y exactly. Its ties then come from those in A."""
    if not matrix._is_local:
        return False
    norms = matrix._moments.column_energy**0.5
    best = np.argmax(np.abs(matrix._adjoint(y)) / np.where(norms > 0, norms, 1))
    column = np.abs(matrix._columns(np.array([best]))[:, 0])
    column = np.round(column / (column.max() or 1), 5)
    if len(np.unique(column)) > _FEW_VALUES and np.mean(column == 0) < 0.1:
        return False
    (m, n), enough = matrix.shape, _ROUNDING * squared_norm(y) ** 0.5
    affordable = max(int(1e9 / (m * n * matrix._density() + m + n)), 64)
    most = min(max(m // 2, int(np.count_nonzero(y)) * (m == n)), n, affordable, 2000)
    return bool(omp(matrix, y, n_nonzero=most).residual_norm <= enough)


def distinct_rows(matrix: PreparedMatrix, y: Array) -> Array | None:
    """The rows to keep, if some only repeat others or are all zeros, y included.

    A copy would pass for a second measurement that agrees exactly, and so for a lack of noise.
    But if equal rows of A anywhere have different y, those that agree do so by chance.
    """
    energy = matrix._moments.row_energy
    if len(np.unique(y)) == len(y):
        return None
    probes = np.random.default_rng(0).standard_normal((2, matrix.shape[1]))
    marks = np.array([matrix._forward(probe).real for probe in probes], float)
    order = np.argsort(marks[0], kind="stable")
    slack = 100 * np.finfo(matrix.dtype).eps * energy[order[1:]] ** 0.5
    is_same = (np.abs(np.diff(marks[:, order])) <= slack).all(axis=0)
    if not is_same.any() or np.any(is_same & (y[order[1:]] != y[order[:-1]])):
        return None
    kept = np.sort(np.minimum.reduceat(order, np.flatnonzero(np.append(True, ~is_same))))
    kept = kept[(energy[kept] > 0) | (y[kept] != 0)]
    # Rows that only one value of x can fit are still worth solving as they stand.
    return kept if len(kept) > 1 else None


def is_centred(matrix: PreparedMatrix, y: Array) -> bool:
    """Whether y and every column sum to zero, which makes one row redundant."""
    is_balanced = abs(y.sum()) ** 2 <= _ROUNDING**2 * len(y) * squared_norm(y)
    return bool(len(y) > 2 and is_balanced and has_centred_columns(matrix))


def can_make_a_constant(matrix: PreparedMatrix) -> bool:
    """Whether a few columns add up to a constant, or all of them do, as one-hot groups and coarse
    wavelets do. A constant in y is then x's to explain, and is no offset."""

    def test() -> bool:
        moments, (m, n) = matrix._moments, matrix.shape
        sums = np.append(moments.column_sums, moments.row_sums.sum())
        energy = np.append(moments.column_energy, squared_norm(moments.row_sums))
        if not energy.any() or np.any(np.abs(sums) ** 2 > (1 - _ROUNDING) * m * energy):
            return True
        most = min(m // 4, n, _CONSTANT_ATOMS)
        if not (most and matrix._is_local) or has_centred_columns(matrix):
            return False
        return bool(omp(matrix, np.ones(m), n_nonzero=most).residual_norm ** 2 < _ROUNDING * m)

    return matrix._derived("can make a constant", test)


def may_have_outliers(matrix: PreparedMatrix, y: Array) -> bool:
    """Not if a typical column lies in a row or two, so that an entry of x looks like one. Nor if
    much of y is one value, which x = 0 would fit exactly if the rest were set aside."""
    is_tied = np.unique(y, return_counts=True)[1].max() > _TIED * len(y)
    return not is_tied and spread(matrix) * matrix.shape[0] > _OWN_ROWS


def shows_offset(score: Array, slope: Array) -> bool:
    """A score test, from the channel's answers to predictions that left their own row out."""
    return bool(abs(score.sum()) ** 2 > 2 * _EVIDENT * np.abs(slope).sum())


def shows_outliers(errors: Array) -> bool:
    """Whether a mixture of two Gaussians fits these errors far better than one does."""
    squares, half = np.sort(np.abs(errors) ** 2), 1.0 if np.iscomplexobj(errors) else 0.5
    m, totals = len(squares), np.cumsum(squares)
    if m < 8 or not 0 < totals[-1] < math.inf:
        return False
    # Take the largest few for the outliers, in every way.
    many = np.arange(1, m // 4 + 1)
    few_var = (totals[-1] - totals[-1 - many]) / many
    rest_var = totals[-1 - many] / (m - many) + 1e-30 * totals[-1]
    gains = -half * (many * np.log(few_var) + (m - many) * np.log(rest_var))
    gains += many * np.log(many / m) + (m - many) * np.log1p(-many / m)
    best = int(np.argmax(gains))
    gain = -np.inf
    for k in {best, min(m // 8, len(many) - 1)}:
        share, parts = many[k] / m, np.array([[rest_var[k]], [few_var[k]]])
        logs = np.log([[1 - share], [share]]) - half * (np.log(parts) + squares / parts)
        gain = max(gain, np.logaddexp(*logs).sum())
    return bool(gain + half * m * (1 + np.log(totals[-1] / m)) > _EVIDENT)
