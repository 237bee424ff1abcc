"""SwAMP: GAMP's updates, one coefficient at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._matrix.base import Plan, PreparedMatrix
from .._matrix.centring import Centring, centre
from .._memory import require_memory
from .._models.base import Channel, Prior, Seed
from .._options import Options, Start
from .._results import Fit, Result, Status
from .._validation import Array, check_flag
from .damped_run import DampedRun
from .damping import DEFAULT_DAMPING, AdaptiveDamping, as_damping
from .iteration import Driver, Method, Stepper
from .outcome import conclude
from .parallel_gamp import advice, parallel_updates
from .problem import Problem
from .relay import Handover, Relay, relay

if TYPE_CHECKING:
    from .._native.messages import Exchange, Sweep

# Channel evaluations between checks for Ctrl-C: at most about 0.05 s.
_CHUNK = 1 << 21
# The score's step is at most this many times that of x.
_SCORE_LEAD = 4.0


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
    the solver keeps one reordered copy of `A`. If the default damping rule cannot settle the
    sweeps, the signal is solved by `gamp`'s updates instead, and ``fit.solver`` says so. A sweep
    over a sparse matrix visits only its non-zeros, so it does not remove the mean.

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
    options.check(problem.x_shape, problem.is_complex)
    rule, matrix = as_damping(damping), problem.matrix
    centring = centre(matrix, check_flag("remove_mean", remove_mean), rule.window is None)
    try:
        seed = int(np.random.default_rng(rng).integers(1 << 63))
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a Generator, not {rng!r}") from error
    matrix._require_columns("swamp")
    swept_centring, new_sweep, entries = _sweeper(matrix, centring)

    def begin(indices: Sequence[int], starts: Sequence[Start | None]) -> list[SweptRun]:
        return [
            SweptRun(problem, index, start, options, rule, swept_centring, new_sweep, entries, seed)
            for index, start in zip(indices, starts, strict=True)
        ]

    def iterate(runs: list[SweptRun]) -> None:
        for run in runs:
            run.begin_trial()
            run.sweep()
            run.end_trial()

    methods: dict[str, Method] = {
        "swamp": lambda: nullcontext(Stepper(begin, iterate)),
        "gamp": partial(parallel_updates, problem, options, rule, centring, Plan()),
    }
    driver = Driver(problem, options, relay(methods, "swamp", lambda: _unless_stuck), "swamp")
    estimates = driver.solve(
        matrix._one_signal_per_thread(len(problem.measurements), workers, entries)
    )
    return conclude(problem, estimates, "swamp", advice(rule, remove_mean))


def _sweeper(
    matrix: PreparedMatrix, centring: Centring
) -> tuple[Centring, Callable[[Exchange], Sweep], int]:
    """The centring that the sweeps use, what makes one, and about how many entries it visits."""
    messages = _native.messages
    plain = centre(matrix, False)
    if (sparse := matrix._sparse_columns(plain.unit)) is not None:
        # A centred column would touch every row.
        return plain, partial(messages.SparseSweep, sparse), sparse.count + 20 * matrix.shape[1]
    columns = matrix._derived(
        ("columns", centring.corner), lambda: _bordered_columns(matrix._dense(), centring)
    )
    return centring, partial(messages.Sweep, columns), columns.size


def _unless_stuck(relay: Relay) -> Handover | None:
    """Some sweeps circle however they are damped, as when m = 1 and one column takes all."""
    run = relay.run
    if not (isinstance(run, SweptRun) and run.default_rule):
        return None
    if run.status is Status.DIVERGED or (run.status is None and run.control.is_stuck()):
        return Handover("gamp")
    return None


class SweptRun(DampedRun):
    # Undamped, the variances fall faster than the error, and the sweeps oscillate.
    _largest_step = 0.75

    def __init__(
        self,
        problem: Problem,
        index: int,
        start: Start | None,
        options: Options,
        damping: AdaptiveDamping,
        centring: Centring,
        new_sweep: Callable[[Exchange], Sweep],
        entries: int,
        seed: int,
    ) -> None:
        super().__init__(
            problem, index, start, options, damping, centring, "swamp", border_in_products=True
        )
        self._sweep = new_sweep(self.exchange)
        # Every signal draws the same orders, so its answer does not depend on its batch.
        self._rng = np.random.default_rng(seed)
        self._order = np.arange(len(centring.live_columns))
        self._stride = max(_CHUNK * len(self._order) // entries, 1)
        self.sweep()
        if self.must_start_again():
            self.sweep()
        self.started()

    def begin_trial(self) -> None:
        # A damped score no longer cancels the sweep's echo. But an undamped one oscillates if x
        # can hardly follow it, so it is damped in a cycle and at small steps.
        step = self.control.step
        if self.default_rule:
            self.exchange.begin(min(self.control.calm**0.5, _SCORE_LEAD * step), step**2, 1.0)
        else:
            self.exchange.begin(min(1.0, _SCORE_LEAD * step), step, 1.0)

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
    messages = _native.messages
    stride = (m + extras + messages.SWEEP_PADDING + 15) // 16 * 16  # whole cache lines
    size = (n + extras) * stride * dtype.itemsize
    require_memory(size, "swamp's copy of A", "gamp")
    memory = np.zeros(size + 64, np.uint8)  # its pages are cleared as they are written
    padded = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(-1, stride)
    columns = padded[:, : m + extras]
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
    return padded
