"""Which columns are alike, from a few random mixtures of the rows and without a Gram matrix."""

import numpy as np

from .._validation import Array
from .base import PreparedMatrix

ALIKE = 0.8  # a squared cosine
_ROWS = 24  # unrelated columns then seem alike about twice in 10^9 pairs
_PAIRS = 1 << 25  # the most that one search compares
_BLOCK = 1 << 16  # cosines that are formed at once, in cache
_SAMPLES = 32


def nearest(matrix: PreparedMatrix, columns: Array) -> tuple[Array, Array, Array]:
    """The first of `columns`, as many as is affordable, each one's nearest other column, and
    about their squared cosine."""
    sketch = matrix._derived("sketch", lambda: _sketch(matrix))
    columns = columns[: max(_PAIRS // len(sketch), _SAMPLES)]
    others, likeness = np.zeros(len(columns), np.intp), np.zeros(len(columns))
    step = max(_BLOCK // len(sketch), 8)
    for first in range(0, len(columns), step):
        some = slice(first, first + step)
        cosines = np.abs(sketch[columns[some]].conj() @ sketch.T)
        rows = np.arange(len(cosines))
        cosines[rows, columns[some]] = 0
        others[some] = cosines.argmax(axis=1)
        likeness[some] = cosines[rows, others[some]] ** 2
    return columns, others, likeness


def share_with_twins(matrix: PreparedMatrix) -> float:
    """Of the columns, about how many are much like another."""

    def estimate() -> float:
        return float(np.mean(nearest(matrix, some_columns(matrix, _SAMPLES))[2] > ALIKE))

    return matrix._derived("share with twins", estimate)


def spread(matrix: PreparedMatrix) -> float:
    """The share of the rows that a typical column fills, counting each by its size."""

    def estimate() -> float:
        moduli = np.abs(matrix._columns(some_columns(matrix, 8))).astype(float)
        squares = (moduli**2).sum(axis=0)
        return float(np.mean(moduli.sum(axis=0) ** 2 / (len(moduli) * squares + (squares == 0))))

    return matrix._derived("spread", estimate)


def some_columns(matrix: PreparedMatrix, count: int) -> Array:
    """At most this many, evenly spaced."""
    n = matrix.shape[1]
    return np.arange(n) if n <= count else (2 * np.arange(count) + 1) * n // (2 * count)


def _sketch(matrix: PreparedMatrix) -> Array:
    """A unit vector for each column, in its rows."""
    m = matrix.shape[0]
    weights: Array
    if m <= _ROWS:
        weights = np.eye(m)
    else:
        weights = np.random.default_rng(0).random((_ROWS, m), np.float32)
        # A common mean makes all columns alike, but it is only one direction, and easy to fit.
        weights -= weights.mean(axis=1, keepdims=True)
    mixed = matrix._mixed_rows(weights)
    mixed /= np.sqrt(matrix._moments.column_energy) + (matrix._moments.column_energy == 0)
    sketch = np.asarray(mixed.T, np.complex64 if mixed.dtype.kind == "c" else np.float32, "C")
    sketch /= np.maximum(np.linalg.norm(sketch, axis=1, keepdims=True), 1e-15)
    return sketch
