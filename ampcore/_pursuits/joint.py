"""Simultaneous OMP: one support for all signals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._validation import Array, unit_of
from .codes import EXACT_FIT, MAX_RESIDUAL, N_NONZERO, NO_COLUMN_HELPS, Parts

if TYPE_CHECKING:
    from .._native.pursuit import Span


def joint_search(
    span: Span, y: Array, max_atoms: int, max_residual: float, epsilon: float
) -> Parts:
    m, count = y.shape
    unit = unit_of("y", y)
    signals = y.T / unit
    # Any rows with the same Gram matrix give the same scores, and m of them are enough.
    residuals: Array = np.asarray(np.linalg.qr(signals, mode="r")) if count > m else signals
    correlations = _correlate(span, residuals)
    residuals = residuals.astype(correlations.dtype)
    each = signals.astype(correlations.dtype) if max_residual else None
    size, reference = _energy(residuals).sum() ** 0.5, 0.0
    allowed = np.ones(correlations.shape[1], bool)
    chosen: list[int] = []
    directions = np.empty((0, m), residuals.dtype)

    def reason_to_stop() -> int | None:
        if _energy(residuals).sum() ** 0.5 <= epsilon * (4 + 2 * len(chosen) ** 0.5) * size:
            return EXACT_FIT
        if each is not None and _energy(each).max() ** 0.5 <= max_residual / unit:
            return MAX_RESIDUAL
        return N_NONZERO if len(chosen) >= max_atoms else None

    while (outcome := reason_to_stop()) is None:
        scores = _energy(correlations.T) * allowed
        if scores.max() < epsilon ** (2 / 3) * reference:  # the updates have lost too many digits
            correlations, reference = _correlate(span, residuals), 0.0
            continue
        best = int(scores.argmax())
        if len(chosen) == m or scores[best] <= (2 * epsilon * size) ** 2:
            outcome = NO_COLUMN_HELPS
            break
        allowed[best], reference = False, max(reference, scores[best])
        direction = span.extend(best)
        if direction is None:
            continue
        chosen.append(best)
        directions = np.vstack([directions, direction])
        correlations -= np.outer(
            _project_out(residuals, direction), span.correlate(direction[None])
        )
        if each is not None:
            _project_out(each, direction)

    components = signals @ directions.conj().T
    norms = unit * _energy(signals - components @ directions).astype(float) ** 0.5
    order = np.argsort(chosen)
    with np.errstate(over="ignore", invalid="ignore"):
        values = unit * span.solve(components, chosen)[:, order]
        largest = np.abs(values).max(initial=0.0)
    if not largest <= np.finfo(y.dtype).max:
        raise ValueError(f"the coefficients of y are outside the range of {y.dtype}")
    kept = values != 0
    columns = np.broadcast_to(np.array(chosen, np.int32)[order], values.shape)[kept]
    outcomes, n_iter = np.full(count, outcome), np.full(count, len(chosen))
    return columns, values[kept].astype(residuals.dtype), kept.sum(axis=1), outcomes, n_iter, norms


def _correlate(span: Span, rows: Array) -> Array:
    """A few rows at a time, so that Ctrl-C is seen."""
    return np.vstack([span.correlate(rows[k : k + 16]) for k in range(0, len(rows) or 1, 16)])


def _project_out(rows: Array, direction: Array) -> Array:
    components = rows @ direction.conj()
    rows -= np.outer(components, direction)
    return components


def _energy(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows.conj()).real
