"""The greedy pursuits' public calls."""

from typing import Any

from .._validation import check_flag, check_number
from .codes import Codes
from .search import search


def omp(
    A: Any,
    y: Any,
    *,
    n_nonzero: int | None = None,
    max_residual: float | None = None,
    nonnegative: bool = False,
    joint: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> Codes:
    """Orthogonal matching pursuit: add the column that best matches the residual, and refit.

    Columns are compared as if they had unit norm, but need not have it. Whichever of `n_nonzero`
    and `max_residual` is reached first stops the search. It also stops when the fit is exact or no
    column helps.

    Parameters
    ----------
    A : array_like, sparse matrix, operator or PreparedMatrix, shape (m, n)
        Its precision sets that of the result.
    y : array_like, shape (m,) or (m, signals)
    n_nonzero : int or None
        The most columns to use for a signal.
    max_residual : float or None
        Stop once ``norm(y - A @ x)``, not squared, is at most this.
    nonnegative : bool
        Refit by non-negative least squares, which may drop earlier columns. For real data.
    joint : bool
        Choose one support for all signals, by the sum of their squared correlations.
        `max_residual` must then hold for each of them.
    workers : int or None
        The most threads to share a batch among. None or -1 is every core, capped by
        ``OMP_NUM_THREADS``.
    progress : bool
        Show a progress bar over the signals, with tqdm.

    Returns
    -------
    Codes

    Examples
    --------
    >>> import ampcore
    >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
    >>> codes = ampcore.omp(A, 2 * A[:, 7] - A[:, 20])
    >>> codes.support.nonzero()[0], codes.x[[7, 20]], codes.status
    (array([ 7, 20]), array([ 2., -1.]), Status.EXACT_FIT)
    """
    kind = "Orthogonal"
    if nonnegative is not False and check_flag("nonnegative", nonnegative):
        kind = "NonNegative"
    if joint is not False and check_flag("joint", joint):
        if nonnegative:
            raise ValueError("nonnegative and joint cannot be combined")
        kind = "joint"
    return search("omp", kind, A, y, n_nonzero, max_residual, workers, progress)


def ls_omp(
    A: Any,
    y: Any,
    *,
    n_nonzero: int | None = None,
    max_residual: float | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Codes:
    """Least-squares OMP: add the column that leaves the smallest residual after the refit.

    It costs little more than `omp`, and chooses better among similar columns.

    Parameters
    ----------
    A, y, n_nonzero, max_residual, workers, progress
        As for `omp`.

    Returns
    -------
    Codes

    Examples
    --------
    >>> import ampcore
    >>> ampcore.ls_omp([[1, 0, 1], [0, 1, 1]], [3, 3]).x
    array([0., 0., 3.])
    """
    return search("ls_omp", "LeastSquares", A, y, n_nonzero, max_residual, workers, progress)


def mp(
    A: Any,
    y: Any,
    *,
    n_nonzero: int | None = None,
    max_residual: float | None = None,
    max_iter: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Codes:
    """Matching pursuit: move along the column that best matches the residual, with no refit.

    A column may be chosen again, which adds to its coefficient.

    Parameters
    ----------
    A, y, max_residual, workers, progress
        As for `omp`.
    n_nonzero : int or None
        Stop as soon as this many different columns have been used.
    max_iter : int or None
        The most steps. None allows ``max(100_000, 200 * min(m, n))``.

    Returns
    -------
    Codes

    Examples
    --------
    >>> import ampcore
    >>> ampcore.mp([[1, 0], [0, 2]], [3, 4]).x
    array([3., 2.])
    """
    return search("mp", "Matching", A, y, n_nonzero, max_residual, workers, progress, max_iter)


def weak_mp(
    A: Any,
    y: Any,
    t: float = 0.5,
    *,
    n_nonzero: int | None = None,
    max_residual: float | None = None,
    max_iter: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Codes:
    """Weak matching pursuit: as `mp`, but take the first column that is good enough.

    Parameters
    ----------
    A, y, n_nonzero, max_residual, max_iter, workers, progress
        As for `mp`.
    t : float in (0, 1]
        A column is good enough if the cosine of its angle with the residual is at least `t` in
        size. If none is, the best is taken.

    Returns
    -------
    Codes

    Examples
    --------
    >>> import ampcore
    >>> ampcore.weak_mp([[1, 0], [0, 1]], [3, 4], t=0.5, n_nonzero=1).x
    array([3., 0.])
    """
    if type(t) is not float or not 0 < t <= 1:
        t = check_number("t", t, 0, 1, "(]")
    return search(
        "weak_mp", "Matching", A, y, n_nonzero, max_residual, workers, progress, max_iter, t
    )


def thresholding(
    A: Any,
    y: Any,
    *,
    n_nonzero: int | None = None,
    max_residual: float | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Codes:
    """Rank the columns once by how well they match `y`, and fit the best by least squares.

    It takes `n_nonzero` of them, or as many as `max_residual` needs. A column that lies in the
    span of better ones is skipped.

    Parameters
    ----------
    A, y, n_nonzero, max_residual, workers, progress
        As for `omp`.

    Returns
    -------
    Codes

    Examples
    --------
    >>> import ampcore
    >>> ampcore.thresholding([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [3, -5, 1], n_nonzero=2).x
    array([ 3., -5.,  0.])
    """
    return search("thresholding", "Thresholding", A, y, n_nonzero, max_residual, workers, progress)
