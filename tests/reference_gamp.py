"""Tables 1 and 2 of Vila et al. in plain NumPy: an oracle for the tests, a baseline for speed.

It reads the parameters of ampcore's models and shares no arithmetic with the package. Where the
paper is silent it chooses as ampcore does:

- the two extra rows and unknowns of mean removal add nothing to the cost;
- in the cost, a one-bit channel has noise of at least 1% of vp, which keeps it finite;
- a column whose sum in (R6) is not positive keeps its last sum.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr

from ampcore import channels


@dataclass
class Reference:
    x: np.ndarray
    var: np.ndarray
    n_iter: int  # rejected steps included
    steps: np.ndarray  # the step that each iteration tried
    costs: np.ndarray  # up to a constant; all zero at a fixed step, which needs none


def abs2(values):
    return values.real**2 + values.imag**2 if np.iscomplexobj(values) else values * values


def log_normal(error2, var, half):
    """`half` is 1/2 for real data and 1 for circular."""
    return -half * (np.log(np.pi / half * var) + error2 / var)


def denoise(prior, r, vr, half):
    """(R8), (R9) and ln C for a Bernoulli-Gaussian prior."""
    total = prior.var + vr
    slab = np.log(prior.rate) + log_normal(abs2(r - prior.mean), total, half)
    spike = np.log1p(-prior.rate) + log_normal(abs2(r), vr, half)
    share = expit(slab - spike)
    mean = (prior.var * r + vr * prior.mean) / total
    var = share * (prior.var * vr / total + (1 - share) * abs2(mean))
    return share * mean, var, np.logaddexp(slab, spike)


# A channel gives s = (z - p) / vp and vs = (1 - vz / vp) / vp, which are (R1) to (R4) before
# damping, and ln B if it is asked for.


def awgn(p, vp, half, y, var):
    vs = 1 / (vp + var)
    return (y - p) * vs, vs, None


def outliers(p, vp, half, y, rate, var, outlier_var, scoring=False):
    error = y - p
    error2, narrow, wide = abs2(error), vp + var, vp + outlier_var
    ordinary = np.log1p(-rate) + log_normal(error2, narrow, half)
    outlying = np.log(rate) + log_normal(error2, wide, half)
    share = expit(outlying - ordinary)
    gap = 1 / wide - 1 / narrow
    precision = 1 / narrow + share * gap
    vs = precision - share * (1 - share) * error2 * gap * gap
    return precision * error, vs, np.logaddexp(ordinary, outlying) if scoring else None


def probit(p, vp, half, y, var, scoring=False):
    scale = y / np.sqrt(vp + var)
    margin = scale * p
    log_b = log_ndtr(margin)
    hazard = np.exp(-0.5 * margin * margin - log_b) / np.sqrt(2 * np.pi)
    return scale * hazard, scale * scale * hazard * (margin + hazard), log_b


def formula_of(channel, y):
    """The channel's function, and its arguments after (p, vp, half)."""
    if isinstance(channel, channels.AWGN):
        return awgn, (y, channel.var)
    if isinstance(channel, channels.Outliers):
        return outliers, (y, channel.rate, channel.var, channel.outlier_var)
    if isinstance(channel, channels.Probit):
        return probit, (np.where(y > 0, 1.0, -1.0), channel.var)
    raise TypeError(f"the reference has no formula for {channel!r}")


def invert(formula, data, a, vp, p):
    """Table 2, for real data: from the start `p`, find the p at which the mean of z is `a`.

    Bisection takes the place of alpha and phi, so nothing needs tuning for the channel.
    """
    found, left = p.copy(), np.arange(len(p))
    low, high, last = (np.full(len(p), value) for value in (-np.inf, np.inf, np.inf))
    for _ in range(100):
        s, vs, _ = formula(p, vp, 0.5, *data)
        error = a - p - vp * s  # (F1)
        reach = 2 * (np.sqrt(vp) + np.abs(p - a))
        move = np.clip(error / np.maximum(1 - vp * vs, 1e-15), -reach, reach)  # (F3), (F4)
        going = error * move > 1e-9 * vp  # (F2), as the cost that is still to gain
        low, high = np.where(error > 0, p, low), np.where(error > 0, high, p)
        new = p + move
        wild = going & (high - low < np.inf) & ((new <= low) | (new >= high) | (abs(move) > last))
        new[wild] = 0.5 * (low[wild] + high[wild])
        found[left] = new
        if not going.any():
            break
        last = 0.7 * np.abs(new - p)
        left, p, a, vp, low, high, last = (v[going] for v in (left, new, a, vp, low, high, last))
        data = [value[going] if np.ndim(value) else value for value in data]
    return found


def channel_cost(formula, data, a, vp, half, offset):
    """The channel's part of (11), and (p - a) / sqrt(vp), where the next search starts."""
    if formula is awgn:
        y, var = data
        return half * np.sum(np.log(vp + var) + abs2(y - a) / var), offset
    if half != 0.5:
        raise ValueError("the reference inverts only real channels")
    if formula is probit:
        data = data[0], np.maximum(data[1], 0.01 * vp)
    deviation = np.sqrt(vp)
    p = invert(formula, data, a, vp, a + offset * deviation)
    offset = (p - a) / deviation
    return -np.sum(formula(p, vp, half, *data, scoring=True)[2] + half * offset**2), offset


def augment(A):
    """The matrix of (14)."""
    m, n = A.shape
    gamma = A.mean(axis=1)
    c_row = A.mean(axis=0) - gamma.mean()
    full = np.zeros((m + 2, n + 2), A.dtype)
    centred = np.subtract(A, gamma[:, None], out=full[:m, :n])
    centred -= c_row
    energy = abs2(centred).sum()
    b12 = min(1, np.sqrt(energy / (n * abs2(gamma).sum())))
    b13 = np.sqrt(energy / (m * n))
    b21 = np.sqrt(energy / (m * (n + b12**2)))
    b31 = np.sqrt(energy / (m * (abs2(c_row).sum() + b13**2)))
    full[:m, n], full[:m, n + 1] = b12 * gamma, b13
    full[m, :n], full[m, n] = b21, -b21 * b12
    full[m + 1, :n], full[m + 1, n + 1] = b31 * c_row, -b31 * b13
    return full


def reference_gamp(A, y, prior, channel, *, damping, remove_mean, tol, max_iter):
    """MMSE-GAMP on one signal. `damping` is a fixed step, or has an integer `window`."""
    m, n = A.shape
    dtype = np.result_type(A, y, prior.mean)
    half = 1.0 if dtype.kind == "c" else 0.5
    formula, data = formula_of(channel, y)
    adaptive = hasattr(damping, "window")

    x = np.full(n, prior.rate * prior.mean, dtype)
    vx = prior.rate * (prior.var + abs2(prior.mean)) - abs2(x)
    if remove_mean:
        A = augment(A)
        carried = A[m:, :n] / -A[m:, n:].diagonal()[:, None]
        x, vx = np.append(x, carried @ x), np.append(vx, abs2(carried) @ vx)
    squares = abs2(A)

    def answer(p, vp):
        s, vs, _ = formula(p[:m], vp[:m], half, *data)
        return np.append(s, -p[m:] / vp[m:]), np.append(vs, 1 / vp[m:])  # (20)

    vp = squares @ vx  # (I2)
    new_s, new_vs = answer(A @ x, vp)
    s, vs, blend, vr, precision, offset = 0.0, 0.0, 0.0, 0.0, 1 / vx, 0.0
    step, passed_costs, steps, costs = 1.0, [np.inf], [], []  # (I3)

    with np.errstate(all="ignore"):  # plain GAMP may diverge
        while len(steps) < max_iter:
            keep = 1 - step
            try_vs = step * new_vs + keep * vs  # (R3)
            try_s = step * new_s + keep * s  # (R4)
            try_blend = step * x + keep * blend  # (R5)
            sums = try_vs @ squares
            sums = np.where(sums > 0, sums, precision)
            try_vr = step / sums + keep * vr  # (R6)
            r = try_blend + try_vr * (try_s.conj() @ A).conj()  # (R7)
            try_x, try_vx = r.copy(), try_vr.copy()  # (21)
            try_x[:n], try_vx[:n], log_c = denoise(prior, r[:n], try_vr[:n], half)  # (R8), (R9)
            try_vp = step * (squares @ try_vx) + keep * vp  # (R10)
            a = A @ try_x

            cost, try_offset = 0.0, offset
            if adaptive:  # (R12)
                cost, try_offset = channel_cost(formula, data, a[:m], try_vp[:m], half, offset)
                spread = (try_vx + abs2(try_x - r)) / try_vr
                cost -= log_c.sum() + half * np.sum((np.log(try_vr) + spread)[:n])
            steps.append(step)
            costs.append(cost)
            if adaptive and not (
                cost <= max(passed_costs[-1 - damping.window :]) or step <= damping.min_step
            ):  # (R13)
                step = max(damping.min_step, damping.shrink * step)  # (R18)
                continue

            change = np.linalg.norm(try_x - x) / np.linalg.norm(try_x)
            if not np.isfinite(change):
                break
            x, vx, s, vs, blend, vr, vp = try_x, try_vx, try_s, try_vs, try_blend, try_vr, try_vp
            precision, offset = sums, try_offset
            if change < tol:  # (R14)
                break
            passed_costs.append(cost)
            step = min(damping.max_step, damping.grow * step) if adaptive else damping  # (R16)
            new_s, new_vs = answer(a - vp * s, vp)  # (R11), (R1), (R2)
    return Reference(x[:n], vx[:n], len(steps), np.array(steps), np.array(costs))
