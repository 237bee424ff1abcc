"""Hold a message-passing answer against the data, from outside the iteration that found it.

Message passing keeps one Gaussian for each entry and one value for each learned parameter. It can
settle, sure of itself, where neither is enough. Four tests each give the variances that the data
would call for, and an answer fails if they come to several times what it claims.

Each needs only a few products with A and a few vectors, so it runs whatever the memory.
"""

from __future__ import annotations

import enum
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import _native
from .._krylov import conjugate_gradients
from .._matrix.likeness import ALIKE, nearest
from .._models.base import standard_normal
from .._results import Status
from .._validation import Array
from .._vectors import real_inner, squared_norm
from .run import Estimate, Run

_UNDERSTATED = 4.0  # times the variance that is claimed
_EVIDENT = 5.0  # nats over "it is all noise"; learning a few parameters gains this much by chance
_COUPLED = 0.1  # an entry whose variance is under this share of its cavity's is held by its prior
_CONTESTED = 0.1  # the share of the confident entries that may belong to a rival
_RIVALLING = 0.5  # the least squared cosine of the pairs that are looked at
_SHARING = 0.01  # the squared sine below which a pair that are both in use is looked at
_FAR_BEHIND, _ENTANGLED = 30.0, 100.0  # nats that a swap costs
_PROBES = 4  # of the variances of an answer that has failed
_STEPS = 40  # of conjugate gradients
_CLEAREST = 100.0  # the signal-to-noise ratio that an answer is granted once it has failed

Product = Callable[[Array], Array]


class _Fault(enum.Enum):
    LOCAL = "some entries are less certain than it says"
    GLOBAL = "it may be wrong throughout"


class Cavities(NamedTuple):
    """What all else says of each entry of x and of z, in the solvers' units."""

    x_mean: Array
    x_var: Array
    z_mean: Array
    z_var: Array


class AuditedRun(Run):
    """A run of message passing. Once it has ended, its answer is audited before it is used."""

    _audit: Audit | None = None

    @abstractmethod
    def cavities(self) -> Cavities: ...

    @abstractmethod
    def unaudited(self) -> Estimate: ...

    def audit(self) -> Audit:
        if self._audit is None:
            with np.errstate(all="ignore"):
                self._audit = Audit(self)
        return self._audit

    def finish(self) -> None:
        # A mode has no posterior variance, and tol=0 asks for the bare iterates.
        if self.signal.problem.map_mode or self.options.tol == 0:
            return
        audit = self.audit()
        if self.status is Status.CONVERGED and not audit.passed:
            self.status = Status.UNRELIABLE

    def estimate(self) -> Estimate:
        if self._audit is None:
            return self.unaudited()
        estimate = self._audit.answer._replace(status=self.status or Status.RUNNING)
        if self._audit.passed:
            return estimate
        with np.errstate(all="ignore"):
            var, support_prob = self._audit.widened()
            return estimate._replace(var=var * self.signal.x_unit**2, support_prob=support_prob)


class Audit:
    """In the solvers' units.

    Attributes
    ----------
    score, slope : ndarray
        The channel's answer to its cavities. For Gaussian noise they are the error of predicting
        each measurement from the others over its variance, and one over that variance.
    """

    def __init__(self, run: AuditedRun) -> None:
        self._signal = signal = run.signal
        self._matrix, self._half = signal.problem.matrix, signal.planes / 2
        self._unit = signal.z_unit / signal.x_unit
        self.answer = run.unaudited()
        self._x, (self._var, self._support) = self.answer.x / signal.x_unit, run._posterior()[1:]
        self._cavities, self._tol = run.cavities(), run.options.tol or 0.0
        self._energy = self._matrix._moments.column_energy / self._unit**2
        size = self._matrix._work()
        self._room = max(size // 32, 1 << (19 if size > 1 << 21 else 17))  # entries of A to copy
        m, n, runner = *self._matrix.shape, _native.messages.Runner
        self._channel = runner(signal.channel, m, signal.planes, False, signal.y_planes, 1)
        self._prior = runner(signal.prior, n, signal.planes, False, None, 1)
        self.score, self.slope, _, self._logs = self._channel.evaluate(*self._cavities[2:], True)
        # The precision of the Gaussian noise that would give the same answer.
        kept = np.maximum(1 - self.slope * self._cavities.z_var, 1e-12)
        self._precision = np.maximum(self.slope, 0) / kept
        self.spare_rows = float(kept.mean())  # the share of their freedom that the fit leaves
        self.inflation = 0.0  # the variance that was found, over that which is claimed
        self._is_entangled, self._swaps = False, (np.zeros(n), self._support)
        self.twins = 0.0  # the share of the columns that it uses which are much like another

    @property
    def passed(self) -> bool:
        return self._fault is None

    def dependence(self) -> float:
        """The variances of the entries in use, over those that unrelated columns would give."""
        with np.errstate(all="ignore"):
            alone = (self._var * self._energy)[self._support > 0.99] * self._precision.mean()
            return float(np.mean(alone) if alone.size else 0.0) * self.spare_rows

    def widened(self) -> tuple[Array, Array]:
        """The variances and the support probabilities of an answer that has failed."""
        lost, support = self._swaps
        if self._fault is _Fault.LOCAL:
            return np.fmax(self._var, self._joint_variances() + lost), support
        # Whatever is wrong may be anywhere, so no entry is known to be in the support.
        support = np.minimum(support, 0.5) if support.min() < 0.5 else support
        return np.fmax(self._var, self._without_sparsity + lost), support

    @cached_property
    def _fault(self) -> _Fault | None:
        problem, claimed = self._signal.problem, self._var.sum()
        if not (self._x.any() or self._signal.y.any()) or not problem.energy:
            return None
        with np.errstate(all="ignore"):
            if not self._fits_the_data():
                return _Fault.GLOBAL
            (m, n), learns = self._matrix.shape, self._signal.prior.learns
            may_overfit = learns and (self._signal.channel.learns or m < n)
            is_idle = may_overfit and not self.evidence > _EVIDENT
            if is_idle and not self._without_sparsity.sum() <= _UNDERSTATED * claimed:
                return _Fault.GLOBAL
            # Errors that are only rounding, or within the caller's tolerance, mislead no one.
            claimed += self._resolution**2 * squared_norm(self._x)
            lost, support = self._swaps = self._with_rivals()
            self.inflation = max(lost.sum(), self._joint_variance()) / (claimed or 1e-300)
        is_sure = self._support > 0.9
        contested = (self._support - support)[is_sure].sum()
        is_contested = contested > _CONTESTED * is_sure.sum()
        # Among many twins, several swaps at once may cost far less than any one of them.
        if self._is_entangled or (is_contested and contested > 2):
            return _Fault.GLOBAL
        return _Fault.LOCAL if is_contested or self.inflation > _UNDERSTATED else None

    @property
    def _resolution(self) -> float:
        return max(self._tol, 100 * self._signal.resolution)

    def _forward(self, x: Array) -> Array:
        return self._matrix._forward(x) * np.float64(1 / self._unit)

    def _adjoint(self, s: Array) -> Array:
        return self._matrix._adjoint(s) * np.float64(1 / self._unit)

    # 1. Does A @ x explain y as well as the variances say that it should?

    def _fits_the_data(self) -> bool:
        z = self._forward(self._x)
        slack = self._resolution**2 * squared_norm(z) / len(z)
        score, slope = self._channel.evaluate(z, self._cavities.z_var + slack)[:2]
        # A few rows can be off by several standard deviations.
        return bool(squared_norm(score) <= (_UNDERSTATED + 16 / len(z)) * np.abs(slope).sum() + 1)

    # 2. Among all supports, some fit any data. Is this fit worth the price of naming its support?

    @cached_property
    def evidence(self) -> float:
        """Bethe's estimate of ln p(y), over that of a y that has nothing to do with A."""
        signal, (r, r_var, _, z_var) = self._signal, self._cavities
        if not signal.problem.has_cost:
            return np.inf
        logs = self._prior.evaluate(r, r_var, True)[3]
        with np.errstate(all="ignore"):
            divergence = -logs - self._half * (np.abs(self._x - r) ** 2 + self._var) / r_var
            fit = self._logs.sum() + self._half * real_inner(self.score, z_var * self.score)
        return float(fit - divergence[self._energy > 0].sum() - signal.chance())

    @cached_property
    def _without_sparsity(self) -> Array:
        """The answer's expected squared error if x is Gaussian, and as large as y allows."""
        signal, (m, n) = self._signal, self._matrix.shape
        is_live = self._energy > 0
        power = is_live * signal.x_power / np.where(is_live, self._energy, 1)
        if not signal.problem.channel._measures_values:
            return power + np.minimum(np.abs(self._x) ** 2, 1e100)
        # A dense x could hide this share of what the answer leaves unexplained.
        unexplained = min(squared_norm(signal.y - self._forward(self._x)) / m, 1.0)
        noise = max(unexplained * max(1 - (2 * n) ** 0.5 / m, 0.5), 1 / _CLEAREST)
        power *= 1 - noise

        def mean_given(y: Array) -> Array:
            def times(s: Array) -> Array:
                return self._forward(power * self._adjoint(s)) + noise * s

            return power * self._adjoint(conjugate_gradients(times, y, 0.01, _STEPS))

        rng, shares = np.random.default_rng(0), []
        for _ in range(_PROBES):  # the error on draws from that model
            x, w = (standard_normal((k,), rng, signal.planes == 2) for k in (n, m))
            x *= power**0.5
            error = x - mean_given(self._forward(x) + noise**0.5 * w)
            shares.append(real_inner(error, self._energy * error) / (power * self._energy).sum())
        bias = np.minimum(np.abs(self._x - mean_given(signal.y)) ** 2, 1e100)
        return power * np.mean(shares) + bias

    # 3. Could a column off the support take the place of one on it?

    def _with_rivals(self) -> tuple[Array, Array]:
        """The variance that each entry owes to such swaps, and the support's probabilities."""
        x, r_var = self._x, self._cavities.x_var
        lost, support = np.zeros(len(x)), self._support.copy()
        sure = np.flatnonzero(self._support > 0.5)
        sure = sure[np.argsort(-(np.abs(x[sure]) ** 2) * self._energy[sure], kind="stable")]
        sure, rivals, likeness = nearest(self._matrix, sure)
        self.twins = float(np.sum(likeness > ALIKE)) / max(len(sure), 1)
        # In nats, what a swap loses of the fit is strength * (1 - cosine^2).
        strength = self._half * np.abs(x[sure]) ** 2 * self._energy[sure] * self._precision.mean()
        costs = strength * (1 - 1e-5 - likeness)
        entangled = np.sum((likeness > ALIKE) & (costs < _ENTANGLED))
        self._is_entangled = bool(entangled >= max(8, len(sure) / 4))
        is_used = support[rivals] > 0.5
        costs = np.where(is_used, _FAR_BEHIND * (1 - likeness) / _SHARING, costs)
        is_close = costs < _FAR_BEHIND
        # A column of an operator costs a product.
        least, most = (
            (_RIVALLING, max(self._room // (8 * len(self.score)), 16))
            if self._matrix._has_entries()
            else (ALIKE, 16)
        )
        close = np.flatnonzero((likeness > least) & is_close)
        close = close[np.argsort(costs[close], kind="stable")[:most]]
        if not close.size:
            return lost, support
        sure, rivals, is_used = sure[close], rivals[close], is_used[close]
        ours, theirs = (
            self._matrix._columns(each) * self._precision[:, None] ** 0.5 / self._unit
            for each in (sure, rivals)
        )
        ratio = (theirs.conj() * ours).sum(axis=0) / ((np.abs(theirs) ** 2).sum(axis=0) + 1e-300)
        lacking = ours - ratio * theirs
        left = (np.abs(lacking) ** 2).sum(axis=0)
        left = np.maximum(left - self._resolution**2 * (np.abs(ours) ** 2).sum(axis=0), 0)
        residual = self.score / np.sqrt(self._precision + 1e-300) * (self._precision > 0)
        along = (x[sure] * (residual.conj()[:, None] * lacking).sum(axis=0)).real * (left > 0)
        log_odds = -self._half * (np.abs(x[sure]) ** 2 * left + 2 * along)
        if self._signal.problem.prior._has_cost:
            swapped, both_var = x.copy(), r_var.copy()
            swapped[sure], swapped[rivals], both_var[rivals] = 0, ratio * x[sure], r_var[sure]
            before, after = (self._prior.evaluate(r, both_var, True)[3] for r in (x, swapped))
            log_odds += (after - before)[sure] + (after - before)[rivals]
        chance = np.nan_to_num(~is_used * support[sure] / (1 + np.exp(-log_odds)))
        # Two that are both in use can trade any part of their values.
        held = self._held() / (self._var + 1e-300)
        traded = np.nan_to_num(is_used / (left + held[sure] + held[rivals] * np.abs(ratio) ** 2))
        lost[sure] = chance * np.abs(x[sure]) ** 2 + traded
        lost[rivals] = lost[sure] * np.abs(ratio) ** 2
        support[sure] -= chance
        support[rivals] = np.maximum(support[rivals], chance)
        return lost, support

    # 4. Do the variances allow for the columns that are used being nearly dependent?

    def _joint_variance(self) -> float:
        """A lower bound on the summed variance of the Gaussian posterior, from one direction."""
        gaussian = self._gaussian()
        deviation = gaussian.deviation
        probe = deviation * np.random.default_rng(0).standard_normal(len(deviation))
        probe = probe.astype(self._x.dtype) / (squared_norm(probe) ** 0.5 or 1)
        if self._signal.problem.sees_only_signs:  # `var` is for x at the length that was chosen
            length = self._x[gaussian.used] / (deviation + 1e-300)
            probe -= length * real_inner(length, probe) / (squared_norm(length) or 1)
        return real_inner(probe, gaussian.solve(probe, 0.03, _STEPS)) * squared_norm(deviation)

    def _joint_variances(self) -> Array:
        """Its variances, from a few draws (Papandreou and Yuille's perturbed solves)."""
        gaussian, rng, var = self._gaussian(), np.random.default_rng(0), np.zeros(len(self._var))
        for _ in range(2 * _PROBES):
            a, b = (
                standard_normal(each.shape, rng, self._half == 1)
                for each in (gaussian.used, self.score)
            )
            draw = gaussian.solve(gaussian.held**0.5 * a + gaussian.adjoint(b), 1e-10, 2 * _STEPS)
            var[gaussian.used] += np.abs(gaussian.deviation * draw) ** 2 / (2 * _PROBES)
        return var

    def _held(self) -> Array:
        """The precision of the Gaussian that stands in for each entry's prior, times `var`.

        An entry in doubt between zero and the slab has no proper one, and takes its mean square.
        """
        by_size = self._var / (np.abs(self._x) ** 2 + self._var + 1e-300)
        least = np.where(self._support < 0.99, by_size, by_size / 100)
        return np.maximum(1 - self._var / self._cavities.x_var, least)

    def _gaussian(self) -> _Gaussian:
        var, n = self._var, len(self._var)
        share = var / self._cavities.x_var
        used, most = np.flatnonzero(share > _COUPLED), self._room // len(self.score)
        # A copy of those columns makes the products much quicker.
        is_copied = self._matrix._density() == 1 and self._matrix._is_explicit()
        is_copied &= bool(np.count_nonzero(share > 0.5) <= most)
        if is_copied:
            used = np.sort(used[np.argsort(-share[used], kind="stable")[:most]])
            columns = self._matrix._columns(used)
        held = self._held()[used]
        deviation, weights = var[used] ** 0.5, self._precision**0.5 / self._unit

        def forward(u: Array) -> Array:
            if is_copied:
                return weights * (columns @ (deviation * u))
            x = np.zeros(n, u.dtype)
            x[used] = deviation * u
            return weights * self._matrix._forward(x)

        def adjoint(s: Array) -> Array:
            if is_copied:
                return deviation * ((weights * s).conj() @ columns).conj()
            return deviation * self._matrix._adjoint(weights * s)[used]

        return _Gaussian(used, deviation, held, forward, adjoint)


class _Gaussian(NamedTuple):
    """The posterior with an answer's own Gaussian stand-ins for the prior and the channel.

    For u = x / deviation on the entries `used`, its precision is diag(held) + B^H B.
    """

    used: Array
    deviation: Array
    held: Array
    forward: Product  # with B
    adjoint: Product

    def solve(self, vector: Array, tolerance: float, steps: int) -> Array:
        def times(u: Array) -> Array:
            return self.held * u + self.adjoint(self.forward(u))

        return conjugate_gradients(times, vector, tolerance, steps)
