"""Solves with, and the spectrum of, a positive semi-definite matrix known only by its products.

SciPy's `cg` takes its sums with NumPy's BLAS, whose threads would compete with an operator's.
"""

from collections.abc import Callable

import numpy as np

from ._validation import Array
from ._vectors import real_inner

Product = Callable[[Array], Array]


def conjugate_gradients(
    times: Product,
    vector: Array,
    tolerance: float,
    limit: int,
    guess: Array | None = None,
    gain: float = 1.0,
) -> Array:
    """Stop at a residual within `tolerance` of `vector`, and within `gain` of the first one."""
    size = real_inner(vector, vector)
    x, residual = np.zeros_like(vector), vector
    if guess is not None and real_inner(left := vector - times(guess), left) < size:
        x, residual = guess, left
    square, direction = real_inner(residual, residual), residual
    enough = min(tolerance**2 * size, gain**2 * square)
    for _ in range(limit):
        if not square > enough:
            break
        image = times(direction)
        if not (curvature := real_inner(direction, image)) > 0:
            break
        x, residual = x + square / curvature * direction, residual - square / curvature * image
        last, square = square, real_inner(residual, residual)
        direction = residual + square / last * direction
    return x


def lanczos(times: Product, probe: Array, tolerance: float, limit: int) -> tuple[Array, Array]:
    """Nodes and weights with ``probe^H f(M) probe`` about ``weights @ f(nodes)``.

    It stops when conjugate gradients on M would, so it serves for the inverse of any M + shift.
    """
    size = real_inner(probe, probe)
    diagonal: list[float] = []
    beside = [0.0]
    vector, last = probe / (size**0.5 or 1), 0 * probe
    residual, pivot = 1.0, 1.0
    while len(diagonal) < limit and residual > tolerance:
        image = times(vector) - beside[-1] * last
        diagonal.append(real_inner(vector, image))
        image = image - diagonal[-1] * vector
        pivot = diagonal[-1] - beside[-1] ** 2 / pivot  # of the tridiagonal matrix's LDL^T
        beside.append(real_inner(image, image) ** 0.5)
        if pivot <= 0 or not beside[-1]:
            break
        residual *= beside[-1] / pivot
        vector, last = image / beside[-1], vector
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
    return nodes[nodes > 0], size * vectors[0, nodes > 0] ** 2
