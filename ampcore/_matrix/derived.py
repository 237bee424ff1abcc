"""Matrices that are made from another: in other units, with fewer rows, or with an intercept."""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from .._validation import Array
from .adapters import as_matrix
from .base import PreparedMatrix


def has_centred_columns(matrix: PreparedMatrix) -> bool:
    """To within what single precision leaves."""
    moments, m = matrix._moments, matrix.shape[0]
    return bool(np.all(np.abs(moments.column_sums) ** 2 <= 1e-10 * m * moments.column_energy))


def evening_factors(matrix: PreparedMatrix) -> Array | None:
    """What gives every column the same unit, and the units the same geometric mean as before.
    None if the entries are not known, as in a large operator.

    A column's unit is the size of the steps that make it up: with c the column less its mean,
    sum(|c|^2) / sum(|c|). That is the same for every 0/1 column, where a norm would make a 1 count
    for more in a rare feature than in a common one. If the user has centred all the columns, the
    norm serves after all, as is the custom in statistics.
    """

    def derive() -> Array | None:
        moments, m = matrix._moments, matrix.shape[0]
        energy, means = moments.column_energy, moments.column_sums / m
        if not ((matrix._has_entries() or not matrix._is_local) and energy.any()):
            return None
        units, centred = energy**0.5, energy - m * np.abs(means) ** 2
        if not has_centred_columns(matrix):
            units, varies = np.abs(means) / 2, centred > 1e-10 * energy  # as for a 0/1 column
            units[varies] = centred[varies] / matrix._distances(means)[varies]
        logs, factors = np.log(units[energy > 0]), np.ones(len(energy))
        factors[energy > 0] = np.exp(logs.mean() - logs)
        return factors

    return matrix._derived("evening factors", derive)


def with_column_factors(matrix: PreparedMatrix, factors: Array) -> PreparedMatrix:
    """For a matrix that is known by its products."""
    if matrix._is_explicit():
        return as_matrix(matrix._dense())._with_column_factors(factors)
    return _operator(
        matrix,
        matrix.shape,
        lambda x: matrix._forward(x * factors),
        lambda s: matrix._adjoint(s) * factors,
    )


def with_rows(matrix: PreparedMatrix, kept: Array) -> PreparedMatrix:
    if (entries := matrix._entries()) is not None:
        return as_matrix(entries[kept])

    def adjoint(s: Array) -> Array:
        whole = np.zeros(matrix.shape[0], s.dtype)
        whole[kept] = s
        return matrix._adjoint(whole)

    shape = len(kept), matrix.shape[1]
    return _operator(matrix, shape, lambda x: matrix._forward(x)[kept], adjoint)


def with_constant_column(matrix: PreparedMatrix, value: float) -> PreparedMatrix:
    """It comes last."""
    (m, n), entries = matrix.shape, matrix._entries()
    column = np.full((m, 1), value, matrix.dtype)
    if isinstance(entries, np.ndarray):
        return as_matrix(np.hstack([entries, column]))
    if entries is not None:
        from scipy import sparse

        return as_matrix(sparse.hstack([entries, sparse.csc_array(column)], format="csc"))
    return _operator(
        matrix,
        (m, n + 1),
        lambda x: matrix._forward(x[:-1]) + value * x[-1],
        lambda s: np.append(matrix._adjoint(s), value * s.sum()),
    )


def _operator(
    source: PreparedMatrix,
    shape: tuple[int, int],
    forward: Callable[[Array], Array],
    adjoint: Callable[[Array], Array],
) -> PreparedMatrix:
    members = {"shape": shape, "dtype": source.dtype, "matvec": forward, "rmatvec": adjoint}
    return as_matrix(SimpleNamespace(**members))
