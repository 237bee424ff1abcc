"""Every public solver, generator and estimator, ranked by how far it is from its goal.

The goal is half the time of the best peer, or else the time of the floor. The gap is the measured
time over the goal. Each call is given the bare input, so its checks and set-up are timed with it.
"""

import logging
from functools import partial
from itertools import product

import numpy as np
import pytest
import survey
from sklearn import linear_model
from yardsticks import Yardstick, yardstick_for

import ampcore
from ampcore import channels, matrices, metrics, priors
from ampcore.sklearn import AMPClassifier, AMPRegressor, OMPRegressor

DTYPES = ("float64", "float32", "complex128", "complex64")
GREEDY = ("omp", "ls_omp", "mp", "weak_mp", "thresholding")
# The kinds of matrix that each solver takes. irls would only gather a Dask array, or crawl.
KINDS = {
    **dict.fromkeys(["recover", "gamp", "vamp"], survey.KINDS),
    **dict.fromkeys(["swamp", "ep"], survey.KINDS[:3]),
    **dict.fromkeys([*GREEDY, "irls"], survey.KINDS[:4]),
}
each_size = pytest.mark.parametrize("size", survey.SIGNALS)


def call(solver, problem):
    solve = partial(getattr(ampcore, solver), problem.A, problem.y, workers=1)
    if solver in GREEDY:
        return partial(solve, n_nonzero=problem.atoms)
    return (
        solve if solver in ("recover", "irls") else partial(solve, problem.prior, problem.channel)
    )


@each_size
@pytest.mark.parametrize(("solver", "kind"), [(s, kind) for s in KINDS for kind in KINDS[s]])
def test_solver(ranking, pytestconfig, caplog, solver, kind, size):
    caplog.set_level(logging.ERROR)  # spgl1 remarks on its line searches
    for dtype, many in product(DTYPES, (False, True)):
        problem = survey.make_problem(solver, kind, dtype, size, many, pytestconfig.option.seed)
        result, seconds = ranking.best(call(solver, problem))
        # Those three do not refit, and are not meant to find x in so few steps.
        if solver not in GREEDY[2:] and size != "tiny":
            assert np.median(metrics.nmse_db(result.x, problem.x)) < -35
        case = f"{dtype}, {size}, {problem.signals} signal" + "s" * many
        ranking.add(solver, kind, case, seconds, yardstick_for(solver, problem, result))


@each_size
@pytest.mark.parametrize("name", matrices.__all__)
def test_generator(ranking, name, size):
    m, n, _ = survey.SHAPES["decomposed"][size]
    levels = {"nonzero_mean": 0.1, "low_rank": m // 2, "column_correlated": 0.8}
    level = levels.get(name, 10.0 if name == "ill_conditioned" else None)
    for dtype in map(np.dtype, DTYPES):
        shape = (m, n) if level is None else (m, n, level)
        A, seconds = ranking.best(partial(getattr(matrices, name), *shape, 0, dtype))
        real = A.real.dtype
        parts = [(partial(normal, A.nbytes // real.itemsize, real), 1)]
        if name == "low_rank":
            parts.append((partial(np.matmul, A[:, :level], A[:level]), 1))
        if name == "ill_conditioned":
            gram = A @ A.conj().T
            parts += [(partial(np.linalg.eigh, gram), 1), (partial(np.matmul, gram, A), 1.5)]
        yardstick = Yardstick("drawing, algebra", False, parts)
        ranking.add("matrices", name, f"{dtype}, {size}", seconds, yardstick)


def normal(count, dtype):
    return np.random.default_rng(0).standard_normal(count, dtype)


def test_state_evolution(ranking):
    """Its peer is a run of gamp, which is the other way to learn the error."""
    prior, A = priors.BernoulliGaussian(0.1, 0.0, 1.0), matrices.gaussian(1000, 2000, 0)
    for channel in channels.AWGN(1e-4), channels.Sign():
        seconds = ranking.best(partial(ampcore.state_evolution, prior, channel, 0.5))[1]
        y = channel.sample(A @ prior.sample(2000, 1), 2)
        yardstick = Yardstick("gamp", True, [(partial(ampcore.gamp, A, y, prior, channel), 1)])
        ranking.add("state_evolution", "", repr(channel), seconds, yardstick)


# Samples, features, and relevant features.
TABLES = {"tiny": [(40, 20, 3)], "middling": [(70, 2000, 8), (300, 700, 20), (2000, 100, 10)]}
TABLES["large"] = [(1500, 2500, 50)]


@each_size
@pytest.mark.filterwarnings("ignore:::sklearn")
@pytest.mark.parametrize("estimator", [AMPRegressor, OMPRegressor, AMPClassifier])
def test_estimator(ranking, pytestconfig, estimator, size):
    peer = {
        AMPRegressor: linear_model.LassoCV(),
        OMPRegressor: linear_model.OrthogonalMatchingPursuitCV(),
        AMPClassifier: linear_model.LogisticRegressionCV(l1_ratios=[1], solver="liblinear"),
    }[estimator]
    rng, name = np.random.default_rng(pytestconfig.option.seed), type(peer).__name__
    for m, n, k in TABLES[size]:
        X, ours = rng.standard_normal((m, n)), estimator()
        y = X[:, :k] @ rng.standard_normal(k) + 0.3 * rng.standard_normal(m)
        y = y > 0 if estimator is AMPClassifier else y
        for method, arguments in ("fit", (X, y)), ("predict", (X,)):
            seconds = ranking.best(partial(getattr(ours, method), *arguments))[1]
            yardstick = Yardstick(name, True, [(partial(getattr(peer, method), *arguments), 1)])
            ranking.add(estimator.__name__, method, f"{m} x {n}", seconds, yardstick)
