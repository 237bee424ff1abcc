"""The experiments of Vila et al., shared by the tests and the benchmarks."""

from dataclasses import dataclass

import numpy as np

import ampcore
from ampcore import channels, matrices, metrics, priors

# Rows per 1000 columns, rate of non-zeros, and the paper's largest step and iteration limit.
TASKS = {
    "awgn": (500, 0.2, 1.0, 1000),
    "robust": (500, 0.15, 0.1, 2000),
    "1-bit": (3000, 0.125, 0.5, 1000),
}
TABLE_3 = {"mean": 0.021, "rank": 0.64, "rho": 0.8, "kappa": 10.0}


def make_matrix(family, level, m, n, rng, dtype=float):
    if family == "rank":
        return matrices.low_rank(m, n, round(level * n), rng, dtype)
    make = {
        "mean": matrices.nonzero_mean,
        "rho": matrices.column_correlated,
        "kappa": matrices.ill_conditioned,
    }
    return make[family](m, n, level, rng, dtype)


@dataclass
class Draw:
    task: str
    A: np.ndarray
    x: np.ndarray
    y: np.ndarray
    prior: priors.Prior
    channel: channels.Channel
    noise_var: np.ndarray | None  # of each measurement, outliers included

    @property
    def arguments(self):
        return self.A, self.y, self.prior, self.channel

    def nmse_db(self, estimate):
        return float(metrics.nmse_db(estimate, self.x))

    def direction_db(self, estimate):
        return self.nmse_db(estimate * np.linalg.norm(self.x) / np.linalg.norm(estimate))

    def genie_db(self):
        return self.nmse_db(metrics.genie(self.A, self.y, self.x, self.noise_var))


def draw(task, family="mean", level=0.0, seed=0, n=1000, dtype=float):
    rng = np.random.default_rng(seed)
    rows, rate = TASKS[task][:2]
    m = rows * n // 1000
    A = make_matrix(family, level, m, n, rng, dtype)
    prior = priors.BernoulliGaussian(rate, 0.0, 1.0)
    x = prior.sample(n, rng, np.result_type(dtype, float))
    if task == "1-bit":
        x[x != 0] -= x[x != 0].mean()  # or a large mean in A would make every sign the same
        return Draw(task, A, x, channels.Sign().sample(A @ x), prior, channels.Sign(), None)
    z = A @ x
    power = np.mean(np.abs(z) ** 2)
    noise_var = np.full(m, 1e-6 * power)
    channel = channels.AWGN(1e-6 * power)
    if task == "robust":
        noise_var[rng.permutation(m)[: m // 10]] = power
        channel = channels.Outliers(0.1, 1e-6 * power, power)
    return Draw(task, A, x, channels.AWGN(noise_var).sample(z, rng), prior, channel, noise_var)


def paper_options(task, remove_mean=True):
    max_step, max_iter = TASKS[task][2:]
    damping = ampcore.AdaptiveDamping(0.01, max_step, 1.1, 0.5, 0)
    return {"damping": damping, "remove_mean": remove_mean, "tol": 1e-5, "max_iter": max_iter}
