"""From the signals' estimates to the caller's result, and the warning if any failed."""

import warnings
from typing import Any

import numpy as np

from .._results import ConvergenceWarning, Fit, Status
from .._validation import Array
from .problem import Problem
from .run import Estimate

_FAILURES = {
    Status.DIVERGED: "diverged",
    Status.MAX_ITER: "reached max_iter",
    Status.UNRELIABLE: "settled on an answer that the data do not bear out",
}


def assemble(problem: Problem, estimates: list[Estimate], solver: str) -> Fit:
    real, scales = np.finfo(problem.dtype), 1.0 if problem.scales is None else problem.scales
    with_scales = {} if problem.scales is None else {"scales": problem.scales}

    def stack(field: str, dtype: Any, power: int = 0) -> Array:
        rows = np.empty((len(estimates), problem.matrix.shape[1]), dtype)
        with np.errstate(over="ignore", under="ignore"):
            for row, estimate in zip(rows, estimates, strict=True):
                row[:] = getattr(estimate, field) * scales**power
        np.clip(planes := rows.view(real.dtype), -real.max, real.max, out=planes)
        return rows.T if problem.is_batch else rows[0]

    def each(values: list[Any], dtype: Any = None) -> Any:
        if not problem.is_batch:
            return values[0]
        return tuple(values) if dtype is None else np.array(values, dtype)

    number: Any = complex if problem.is_complex else float
    support_prob = stack("support_prob", real.dtype)
    return Fit(
        x=stack("x", problem.dtype, 1),
        var=stack("var", real.dtype, 2),
        support_prob=support_prob,
        support=support_prob > 0.5,
        converged=each([e.status is Status.CONVERGED for e in estimates], bool),
        status=each([e.status for e in estimates], object),
        n_iter=each([e.history.cost.size for e in estimates], np.intp),
        residual_norm=each([e.residual_norm for e in estimates], float),
        prior=each([e.prior._with(with_scales) for e in estimates]),
        channel=each([e.channel for e in estimates]),
        solver=", ".join(sorted({e.solver for e in estimates})) or solver,
        history=each([e.history for e in estimates]),
        offset=each([number(e.offset) for e in estimates], number),
        _resume=tuple(e.resume for e in estimates),
        _posteriors=tuple(e.posterior and e.posterior.times(scales) for e in estimates),
    )


def _check_range(problem: Problem, estimates: list[Estimate]) -> None:
    """A runaway iterate may be clipped to single precision's range, but an answer may not."""
    largest = float(np.finfo(problem.dtype).max)
    for estimate, y in zip(estimates, problem.measurements, strict=True):
        if (
            np.abs(estimate.x * (1.0 if problem.scales is None else problem.scales)).max()
            <= largest
        ):
            continue
        size = float(np.abs(y).max())
        explains_y = estimate.residual_norm <= 2 * len(y) ** 0.5 * size
        if estimate.status is Status.CONVERGED or explains_y or size > largest:
            raise ValueError(f"x is outside the range of {problem.dtype}; rescale y or widen A")


def result_of(problem: Problem, estimates: list[Estimate], solver: str) -> Fit:
    if problem.dtype.char in "fF":
        _check_range(problem, estimates)
    return assemble(problem, estimates, solver)


def conclude(problem: Problem, estimates: list[Estimate], solver: str, advice: str) -> Fit:
    """The result, with one warning if any signal failed. Call it from the public function."""
    fit, statuses = result_of(problem, estimates, solver), [each.status for each in estimates]
    failures = [
        what + (f" on {count} of {len(statuses)} signals" if problem.is_batch else "")
        for status, what in _FAILURES.items()
        if (count := statuses.count(status))
    ]
    if failures:
        if Status.UNRELIABLE in statuses and solver not in ("recover", "gibbs"):
            advice = "Its var has been widened. Try recover, which goes on to a sampler."
        message = f"{solver} {' and '.join(failures)}, and returns its best iterate. {advice}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return fit
