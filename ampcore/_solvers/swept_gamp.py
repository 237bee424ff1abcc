"""SwAMP: GAMP's updates, one coefficient at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._matrix.base import Plan
from .._matrix.centring import Centring, centre
from .._models.base import Channel, Prior, Seed
from .._results import Fit, Result
from .._threads import team_size
from .._validation import Array, check_flag
from .damped_run import DampedRun
from .damping import DEFAULT_DAMPING, AdaptiveDamping, as_damping
from .iteration import Driver, Options, conclude
from .problem import Problem

_ADVICE = "Try the default damping and remove_mean=True, a larger max_iter, or gamp."
# Channel evaluations between checks for Ctrl-C: at most about 0.05 s.
_CHUNK = 1 << 21
# A sweep over fewer entries holds the GIL for too much of its time to gain from threads.
_THREADED_ENTRIES = 1 << 16


def swamp(
    A: Any,
    y: Any,
    prior: Prior,
    channel: Channel,
    *,
    damping: AdaptiveDamping | float = DEFAULT_DAMPING,
    remove_mean: bool = True,
    rng: Seed = 0,
    max_iter: int = 1000,
    tol: float | None = None,
    start: Result | None = None,
    callback: Callable[[Fit], object] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Fit:
    """Estimate x by swept approximate message passing (SwAMP).

    It reaches the same answer as `gamp`, but updates one entry at a time, in random order, which
    is more stable on correlated matrices. A sweep evaluates the channel once per entry of `A`, and
    the solver keeps one reordered copy of `A`.

    Parameters
    ----------
    A, y, prior, channel, damping, remove_mean
        As for `gamp`.
    rng : int, numpy.random.Generator or None
        The source of the sweep order.
    max_iter, tol, start, callback, workers, progress
        As for `gamp`. An iteration is one sweep. Threads share out the signals of a batch.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import ampcore
    >>> from ampcore import channels, matrices, metrics, priors
    >>> prior, channel = priors.BernoulliGaussian(rate=0.1, var=1.0), channels.AWGN(var=1e-6)
    >>> A, x = matrices.column_correlated(200, 400, rho=0.7, rng=0), prior.sample(400, rng=1)
    >>> fit = ampcore.swamp(A, channel.sample(A @ x, rng=2), prior, channel)
    >>> bool(metrics.nmse_db(fit.x, x) < -45)
    True
    """
    problem = Problem(A, y, prior, channel)
    options = Options(max_iter, tol, start, callback, workers, progress)
    options.check(problem)
    rule, matrix = as_damping(damping), problem.matrix
    centring = centre(matrix, check_flag("remove_mean", remove_mean), rule.window is None)
    try:
        seed = np.random.default_rng(rng).integers(1 << 63)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a Generator, not {rng!r}") from error
    columns = matrix._derived(
        ("columns", bool(centring.corner)), lambda: _bordered_columns(matrix._dense(), centring)
    )

    def begin(indices: Sequence[int]) -> list[SweptRun]:
        return [SweptRun(problem, k, options, rule, centring, columns, seed) for k in indices]

    def iterate(runs: list[SweptRun]) -> None:
        for run in runs:
            run.begin_trial()
            run.sweep()
            run.end_trial()

    shares = len(problem.measurements) if columns.size >= _THREADED_ENTRIES else 1
    plan = Plan(teams=team_size(workers, shares))
    estimates = Driver(problem, options, begin, iterate, "swamp").solve(plan)
    return conclude(problem, estimates, "swamp", _ADVICE)


class SweptRun(DampedRun):
    def __init__(
        self,
        problem: Problem,
        index: int,
        options: Options,
        damping: AdaptiveDamping,
        centring: Centring,
        columns: Array,
        seed: int,
    ) -> None:
        super().__init__(
            problem, index, options, damping, centring, "swamp", border_in_products=True
        )
        self._sweep = _native.messages.Sweep(columns, self.exchange)
        # Every signal draws the same orders, so its answer does not depend on its batch.
        self._rng = np.random.default_rng(seed)
        self._order = np.arange(len(columns))
        self._stride = max(_CHUNK // columns.shape[1], 1)
        self.sweep()
        self.started()

    def begin_trial(self) -> None:
        # Only r and vr are damped: a damped score no longer cancels the sweep's own echo.
        step = self.control.step
        self.exchange.begin(1.0, step**2 if self.default_rule else step, 1.0)

    def _undamped(self, change: float, step: float) -> float:
        return change / step

    def sweep(self) -> None:
        self._rng.shuffle(self._order)
        self._sweep.open(self.control.step)
        for first in range(0, len(self._order), self._stride):
            self._sweep.run(self._order[first : first + self._stride])
        self._sweep.close()


def _bordered_columns(array: Array, centring: Centring) -> Array:
    """The centred matrix and its border in the solvers' units, one column per row."""
    (m, n), extras, dtype = array.shape, len(centring.corner), array.dtype
    columns = np.empty((n + extras, m + extras), dtype)
    row_offsets = centring.row_offsets.astype(dtype)
    scales = (centring.live_rows[:m] / centring.unit).astype(array.real.dtype)
    width = max((1 << 15) // m, 16)  # transposing is fastest in pieces that stay in cache
    for first in range(0, n, width):
        cut = slice(first, min(first + width, n))
        piece = np.subtract(array.T[cut], row_offsets, out=columns[cut, :m])
        piece -= centring.column_offsets[cut, None].astype(dtype)
        piece *= scales
    columns[centring.live_columns == 0] = 0
    if centring.border_rows is not None:
        columns[:n, m:] = centring.border_rows.T
        columns[n:, :m] = centring.border_columns
        columns[n:, m:] = np.diag(centring.corner)
    return columns
