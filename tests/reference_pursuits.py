"""The greedy pursuits in plain NumPy, written from their definitions.

Each returns x for `(A, y, n_nonzero=None, max_residual=None)`. Columns may have any norm but zero.
"""

import numpy as np


def _enough(A, y, max_residual):
    """The residual norm at which to stop: the one asked for, or an exact fit."""
    rounding = 30 * np.finfo(np.result_type(A, y)).eps * np.linalg.norm(y)
    return max(max_residual or 0.0, rounding)


def _refitting(choose, A, y, n_nonzero, max_residual):
    """Add the column `choose(residual, support)` and refit, until a limit is reached."""
    x, residual, support = np.zeros(A.shape[1:] + y.shape[1:], np.result_type(A, y)), y, []
    enough = _enough(A, y, max_residual)
    most = min(A.shape) if n_nonzero is None else min(n_nonzero, *A.shape)
    while len(support) < most and np.linalg.norm(residual, axis=0).max() > enough:
        support.append(choose(residual, support))
        x[support] = np.linalg.lstsq(A[:, support], y, rcond=None)[0]
        residual = y - A[:, support] @ x[support]
    return x


def _best_unused(scores, support):
    scores[support] = -1
    return scores.argmax()


def omp(A, y, n_nonzero=None, max_residual=None):
    norms = np.linalg.norm(A, axis=0)

    def choose(residual, support):
        return _best_unused(np.abs(residual.conj() @ A) / norms, support)

    return _refitting(choose, A, y, n_nonzero, max_residual)


def joint_omp(A, y, n_nonzero=None, max_residual=None):
    """y is (m, signals), and `max_residual` must hold for each."""
    norms = np.linalg.norm(A, axis=0)

    def choose(residual, support):
        return _best_unused(np.linalg.norm(residual.conj().T @ A, axis=0) / norms, support)

    return _refitting(choose, A, y, n_nonzero, max_residual)


def ls_omp(A, y, n_nonzero=None, max_residual=None):
    """A refit removes the residual's component along the new column's part outside the span."""
    outside = A / np.linalg.norm(A, axis=0)
    in_span = np.finfo(outside.dtype).eps ** 0.5

    def choose(residual, support):
        lengths = np.linalg.norm(outside, axis=0)
        lengths[lengths < in_span] = np.inf
        best = _best_unused(np.abs(residual.conj() @ outside) / lengths, support)
        direction = outside[:, best] / lengths[best]
        outside[:] -= np.outer(direction, direction.conj() @ outside)
        return best

    return _refitting(choose, A, y, n_nonzero, max_residual)


def thresholding(A, y, n_nonzero=None, max_residual=None):
    ranking = np.argsort(-np.abs(y.conj() @ A) / np.linalg.norm(A, axis=0), kind="stable")
    if n_nonzero is None or max_residual is not None:
        return _refitting(lambda _, support: ranking[len(support)], A, y, n_nonzero, max_residual)
    x, support = np.zeros(A.shape[1], np.result_type(A, y)), ranking[: min(n_nonzero, len(A))]
    x[support] = np.linalg.lstsq(A[:, support], y, rcond=None)[0]
    return x


def _matching(choose, A, y, n_nonzero, max_residual):
    """Move along the column `choose(scores, residual_norm)`, until a limit is reached."""
    x, norms, used = np.zeros(A.shape[1], np.result_type(A, y)), np.linalg.norm(A, axis=0), set()
    residual, enough = y.astype(x.dtype), _enough(A, y, max_residual)
    for _ in range(100_000):
        size = np.linalg.norm(residual)
        if size <= enough or len(used) == n_nonzero:
            break
        correlations = (residual.conj() @ A).conj() / norms
        column = choose(np.abs(correlations), size)
        step = correlations[column] / norms[column]
        x[column] += step
        residual -= step * A[:, column]
        used.add(column)
    return x


def mp(A, y, n_nonzero=None, max_residual=None):
    return _matching(lambda scores, _: scores.argmax(), A, y, n_nonzero, max_residual)


def weak_mp(A, y, n_nonzero=None, max_residual=None, t=0.5):
    def choose(scores, residual_norm):
        good = scores >= t * residual_norm
        return good.argmax() if good.any() else scores.argmax()

    return _matching(choose, A, y, n_nonzero, max_residual)
