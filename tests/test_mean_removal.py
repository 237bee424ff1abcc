"""Large means, whose two extra unknowns are nearly interchangeable in the paper's border."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import ampcore
from ampcore import channels, matrices, metrics, priors
from ampcore._matrix.centring import centre, untangle

SPARSE, QUIET = priors.BernoulliGaussian(0.04, 1.0, 1.0), channels.AWGN(1e-8)
solvers = pytest.mark.parametrize("solve", [ampcore.gamp, ampcore.swamp])


def masks(flaw, rng):
    A = (rng.random((150, 300)) < 0.5) * 1.0
    if flaw == "uneven columns":
        return A * np.exp(0.7 * rng.normal(size=300))
    return A + rng.normal(size=300) if flaw == "column means" else A


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("flaw", ["none", "zero lines", "equal row sums"])
def test_the_untangled_border_stands_for_the_same_matrix(flaw, dtype):
    A = matrices.nonzero_mean(12, 17, 3.0, 0, dtype)
    if flaw == "zero lines":
        A[4], A[:, 6] = 0, 0
    if flaw == "equal row sums":
        A += 3 - A.mean(axis=1, keepdims=True)
    border = untangle(centre(ampcore.prepare(A), True, True))
    live_rows, live_columns = border.live_rows[:-2], border.live_columns[:-2]
    means = np.outer(border.row_offsets, live_columns) + np.outer(live_rows, border.column_offsets)
    columns, rows = border.border_columns, border.border_rows
    assert_allclose(border.unit * columns.T @ border.carried, means, atol=1e-12)
    assert_allclose(rows, -np.array(border.corner)[:, None] * border.carried, atol=1e-12)
    assert_allclose([np.vdot(*columns), np.vdot(*rows)], 0, atol=1e-12)


@solvers
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("flaw", ["none", "uneven columns", "column means"])
@pytest.mark.parametrize("seed", range(3))
def test_masks_are_solved_quickly_and_near_the_genie(solve, flaw, dtype, seed):
    rng = np.random.default_rng(seed)
    A, x = masks(flaw, rng), SPARSE.sample(300, rng, dtype)
    y = QUIET.sample(A @ x, rng)
    fit = solve(A, y, SPARSE, QUIET, max_iter=150)
    assert metrics.nmse_db(fit.x, x) < metrics.nmse_db(metrics.genie(A, y, x, 1e-8), x) + 1


@solvers
def test_a_warm_start_keeps_its_border(solve):
    rng = np.random.default_rng(0)
    A = masks("column means", rng)
    arguments = A, QUIET.sample(A @ SPARSE.sample(300, rng), rng), SPARSE, QUIET
    first = solve(*arguments, tol=1e-9)
    assert solve(*arguments, tol=1e-7, start=first).n_iter <= 5


@pytest.mark.parametrize("order", "CF")
def test_signals_that_change_border_do_not_depend_on_their_batch(order):
    rng = np.random.default_rng(1)
    A = np.asarray(masks("column means", rng), order=order)
    y = QUIET.sample(A @ SPARSE.sample((300, 14), rng), rng)
    alone = [ampcore.gamp(A, signal, SPARSE, QUIET).x for signal in y.T]
    assert_allclose(ampcore.gamp(A, y, SPARSE, QUIET).x, np.transpose(alone), atol=1e-7)


def test_recover_needs_no_decomposition_for_masks():
    rng = np.random.default_rng(0)
    A, x = masks("column means", rng), SPARSE.sample(300, rng)
    fit = ampcore.recover(A, A @ x)
    assert (fit.solver, metrics.nmse_db(fit.x, x) < -200) == ("gamp", True)


@solvers
@pytest.mark.parametrize("seed", range(5))
def test_it_stops_at_the_rounding_error_that_an_offset_leaves(solve, seed):
    A, x = matrices.nonzero_mean(100, 200, 1e5, seed), SPARSE.sample(200, seed)
    fit = solve(A, A @ x, SPARSE, channels.AWGN(0.0), max_iter=300)
    assert metrics.nmse_db(fit.x, x) < -160


@solvers
def test_a_run_that_is_cut_short_keeps_what_it_had_before_changing_border(solve):
    rng, prior = np.random.default_rng(2), priors.BernoulliGaussian(0.12, 0.0, 1.0)
    A, x = rng.normal(size=(60, 100)) + 5, (rng.random(100) < 0.12) * rng.normal(size=100)
    y, errors = A @ x + 0.01 * rng.normal(size=60), []
    for max_iter in range(1, 60):
        with warnings.catch_warnings(action="ignore", category=ampcore.ConvergenceWarning):
            fit = solve(A, y, prior, channels.AWGN(1e-4), max_iter=max_iter)
        errors.append(metrics.nmse_db(fit.x, x))
    least = np.minimum.accumulate(errors)
    assert max((errors - least)[least < -10]) < 6
    assert errors[-1] < -45


@pytest.mark.parametrize("solve", [ampcore.gamp, ampcore.vamp, ampcore.recover])
def test_a_mean_in_a_few_columns_leaves_no_offset_in_the_fit(solve):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(60, 100))
    A[:, :3] += 10
    y = A @ rng.normal(size=100) + 0.1 * rng.normal(size=60)
    fit = solve(A, y, priors.Gaussian(var=1.0), channels.AWGN(0.01))
    assert fit.residual_norm == pytest.approx(np.linalg.norm(y - A @ fit.x), rel=1e-6)
    assert fit.residual_norm < 0.1 * abs(y.mean()) * 60**0.5


@pytest.mark.parametrize("seed", range(3))
def test_swamp_removes_the_mean_of_a_full_sparse_matrix(seed):
    rng = np.random.default_rng(seed)
    A, x = rng.normal(size=(60, 100)) + 5, priors.BernoulliGaussian(0.1, 0, 1).sample(100, rng)
    y = A @ x + 0.01 * rng.normal(size=60)
    fit = ampcore.swamp(csr_array(A), y, priors.BernoulliGaussian(), channels.AWGN())
    assert metrics.nmse_db(fit.x, x) < -45
