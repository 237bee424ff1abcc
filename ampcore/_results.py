"""What the solvers return."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ._memory import require_memory
from ._posterior import Marginals, Posterior
from ._validation import Array, Seed, as_seed, check_integer, check_number

if TYPE_CHECKING:
    from ._models.base import Channel, Prior


class ConvergenceWarning(UserWarning):
    """A solver diverged or fell short of its goal, and returned its best finite iterate.

    Examples
    --------
    >>> import warnings
    >>> import ampcore
    >>> with warnings.catch_warnings(action="ignore", category=ampcore.ConvergenceWarning):
    ...     codes = ampcore.mp([[1, 1], [0, 1]], [0, 1], max_iter=2)
    >>> codes.converged
    False
    """


class Status(enum.Enum):
    """Why a solver stopped.

    Examples
    --------
    >>> import ampcore
    >>> status = ampcore.omp([[1, 0], [0, 1]], [3, 4], n_nonzero=1).status
    >>> status, status.value
    (Status.N_NONZERO, 'n_nonzero columns were chosen')
    """

    CONVERGED = "the estimate stopped changing"
    EXACT_FIT = "the residual is only rounding error"
    MAX_RESIDUAL = "the residual is within max_residual"
    N_NONZERO = "n_nonzero columns were chosen"
    NO_COLUMN_HELPS = "no column lowers the residual any further"
    MAX_ITER = "max_iter was reached"
    STALLED = "rounding errors left no way to go on"
    DIVERGED = "the iteration diverged"
    UNRELIABLE = "the answer settled, but the data do not bear it out"
    STOPPED = "the callback asked to stop"
    RUNNING = "the solver has not stopped yet"

    def __repr__(self) -> str:
        return f"Status.{self.name}"


@dataclass(frozen=True, eq=False)
class History:
    """One value per iteration, rejected steps included.

    Attributes
    ----------
    cost : ndarray
        The cost that guides damping, up to a constant.
    step : ndarray
        The step size that was tried; 1 is undamped.
    change : ndarray
        The undamped change of the estimate, relative to its norm.
    accepted : ndarray of bool
        Whether the step was kept.

    Examples
    --------
    >>> import ampcore
    >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
    >>> fit = ampcore.recover(A, A[:, 7])
    >>> fit.history.change.size == fit.n_iter
    True
    """

    cost: Array
    step: Array
    change: Array
    accepted: Array

    def __repr__(self) -> str:
        return f"History({self.cost.size} iterations, {np.sum(~self.accepted)} rejected)"


class Result:
    """The fields that every solver's result has."""

    x: Array
    support: Array
    converged: Any
    status: Any
    n_iter: Any
    residual_norm: Any

    def _summary(self, solver: str, shape: tuple[int, ...], non_zeros: int) -> list[str]:
        if len(shape) == 1:
            return [
                f"{solver}: {non_zeros} of {shape[0]} entries in the support",
                f"  {self.status.name} after {self.n_iter} iterations: {self.status.value}",
                f"  residual norm {self.residual_norm:.3g}",
            ]
        lines = [f"{solver}: {shape[1]} signals of {shape[0]} entries"]
        if shape[1]:
            lines += [
                f"  {np.sum(self.converged)} converged, in up to {self.n_iter.max()} iterations",
                f"  mean support size {non_zeros / shape[1]:.3g}, "
                f"largest residual norm {self.residual_norm.max():.3g}",
            ]
        return lines


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """The result of a Bayesian solver: a posterior, in summary.

    For `b` signals the arrays have shape (n, b), the scalars become arrays of length `b`, and
    `prior`, `channel` and `history` become tuples.

    Attributes
    ----------
    x : ndarray
        The posterior mean, or the mode with ``mode="map"``.
    var : ndarray
        The posterior variance of each entry: its expected squared error.
    support_prob : ndarray
        The probability that each entry is not zero.
    support : ndarray of bool
        Where `support_prob` is above one half.
    converged : bool
    status : Status
    n_iter : int
        Iterations, rejected steps included.
    residual_norm : float
        The norm of `y` minus what the channel would give for ``A @ x + offset``, without noise.
    prior, channel
        The models, with every learned parameter filled in.
    solver : str
        The algorithm that gave the answer.
    history : History
    offset : float or complex
        The constant that `recover` found in `y`, or 0. The model is ``A @ x + offset``.

    Examples
    --------
    >>> import ampcore
    >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
    >>> fit = ampcore.recover(A, 2 * A[:, 7] - A[:, 20])
    >>> fit.support.nonzero()[0], fit.x[fit.support].round(6), fit.converged
    (array([ 7, 20]), array([ 2., -1.]), True)
    """

    x: Array
    var: Array
    support_prob: Array
    support: Array
    converged: Any
    status: Any
    n_iter: Any
    residual_norm: Any
    prior: Prior | tuple[Prior, ...]
    channel: Channel | tuple[Channel, ...]
    solver: str
    history: History | tuple[History, ...]
    offset: Any = 0.0
    _resume: tuple[Any, ...] = field(default=())  # per signal, what a warm start needs beyond x
    _posteriors: tuple[Posterior | None, ...] = field(default=())  # per signal, the sampler's

    def sample(self, size: int, rng: Seed = 0) -> Array:
        """Draws of x from the posterior, of shape (n, size), or (n, size, b) for b signals.

        Those of `gibbs` are joint draws, picked from its chains. Message passing knows only each
        entry's own posterior, so its entries are drawn independently.

        Examples
        --------
        >>> import ampcore
        >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
        >>> A[:, 9] = A[:, 7]
        >>> draws = ampcore.recover(A, 2 * A[:, 7]).sample(100)
        >>> draws.shape, bool(abs(draws[7] + draws[9] - 2).max() < 1e-3)
        ((50, 100), True)
        """
        size, seed = check_integer("size", size, 0), as_seed(rng)
        require_memory(2 * size * self.x.nbytes, f"{size} draws", "a smaller size")
        draws = np.empty((len(self.x), size, self.x.size // len(self.x)), self.x.dtype)
        for k, posterior in enumerate(self._each_posterior()):
            draws[:, :, k] = posterior.sample(size, np.random.default_rng([seed, k])).T
        return draws.reshape(len(self.x), size, *self.x.shape[1:])

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of a central posterior interval for each entry.

        Both are zero for an entry that is zero with that probability. For complex x, the real and
        imaginary parts each get their own.

        Examples
        --------
        >>> import ampcore
        >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
        >>> y = ampcore.channels.AWGN(1e-4).sample(2 * A[:, 7], rng=1)
        >>> low, high = ampcore.recover(A, y).interval(0.99)
        >>> bool(1.9 < low[7] < 2 < high[7] < 2.1)
        True
        """
        tail = (1 - check_number("level", level, 0, 1, "()")) / 2
        ends = np.empty((2, len(self.x), self.x.size // len(self.x)), self.x.dtype)
        for k, posterior in enumerate(self._each_posterior()):
            ends[:, :, k] = posterior.quantiles(np.array([tail, 1 - tail]))
        return ends[0].reshape(self.x.shape), ends[1].reshape(self.x.shape)

    def credible_sets(self, level: float = 0.95) -> list[Any]:
        """One array of indices for each effect that was found, the likeliest column first.

        A set holds similar columns, of which one is non-zero with a probability of at least
        `level`. For a batch there is one such list for each signal.

        Examples
        --------
        >>> import ampcore
        >>> A = ampcore.matrices.gaussian(30, 50, rng=0)
        >>> A[:, 9] = A[:, 7]
        >>> [sorted(each.tolist()) for each in ampcore.recover(A, 2 * A[:, 7]).credible_sets()]
        [[7, 9]]
        """
        level = check_number("level", level, 0, 1, "()")
        sets = [posterior.credible_sets(level) for posterior in self._each_posterior()]
        return sets if self.x.ndim == 2 else sets[0]

    def _each_posterior(self) -> Iterator[Posterior]:
        x, var, prob = (a.reshape(len(a), -1).T for a in (self.x, self.var, self.support_prob))
        priors = self.prior if isinstance(self.prior, tuple) else (self.prior,)
        for k, joint in enumerate(self._posteriors):
            yield joint or Marginals(x[k], var[k], prob[k], priors[k])

    def __repr__(self) -> str:
        lines = self._summary(f"Fit by {self.solver}", self.x.shape, int(self.support.sum()))
        if self.x.ndim == 1:
            lines += [f"  prior {self.prior}", f"  channel {self.channel}"]
            lines += [f"  offset {self.offset:.4g}"] if self.offset else []
        return "\n".join(lines)
