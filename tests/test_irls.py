"""`irls` against linear programming, and against the optimality conditions where there is none."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.sparse import csr_array

import ampcore
from ampcore import ConvergenceWarning, Status, matrices

dtypes = pytest.mark.parametrize("dtype", "fdFD")


@pytest.fixture(params=["shortcut first", "weighted problems"])
def irls(request):
    """A callback leaves the shortcut out."""
    return partial(ampcore.irls, callback=None if request.param == "shortcut first" else id)


def sparse(n, non_zeros, signals, seed=0):
    rng, x = np.random.default_rng(seed), np.zeros((n, signals))
    for signal in x.T:
        places = rng.choice(n, non_zeros, replace=False)
        signal[places] = rng.choice([-1, 1], non_zeros) * rng.uniform(1, 2, non_zeros)
    return x


def linear_programme(A, y):
    parts = linprog(np.ones(2 * A.shape[1]), A_eq=np.hstack([A, -A]), b_eq=y).x
    return np.subtract(*np.split(parts, 2))


def assert_optimal_within(A, y, x, radius, tolerance):
    """The residual has full length, and as a dual vector it proves the norm to be the least."""
    A = A.astype(complex)
    residual = y - A @ x
    assert np.linalg.norm(residual) == pytest.approx(radius, rel=tolerance)
    dual = residual / np.abs(residual.conj() @ A).max()
    bound = np.vdot(dual, y).real - radius * np.linalg.norm(dual)
    assert np.abs(x).sum() == pytest.approx(bound, rel=tolerance)


@pytest.mark.parametrize("non_zeros", [1, 5, 10, 15, 50])
@pytest.mark.parametrize("dtype", "fd")
def test_it_equals_the_linear_programme(irls, non_zeros, dtype):
    A = matrices.uniform_normalized(30, 50, non_zeros, dtype)
    y = A @ sparse(50, non_zeros, 5)
    expected = np.transpose([linear_programme(A, signal) for signal in y.T])
    codes = irls(A, y)
    assert_allclose(codes.x, expected, 0, 1e-5)
    assert_array_equal(codes.support, np.abs(expected) > 1e-9)


@pytest.mark.parametrize("non_zeros", [1, 2, 3])
@dtypes
def test_the_support_of_a_very_sparse_signal_is_exact(irls, non_zeros, dtype):
    for seed, x in enumerate(sparse(50, non_zeros, 20).T):
        A = matrices.uniform_normalized(30, 50, seed, dtype)
        assert_array_equal(irls(A, A @ x.astype(dtype)).support, x != 0)


def gaussian(m=24, n=41):
    return matrices.gaussian(m, n, 0)


AWKWARD = {
    "rank-deficient": lambda: matrices.low_rank(24, 41, 11, 0),
    "duplicate columns": lambda: np.hstack([gaussian(), -gaussian(), 0 * gaussian()]),
    "duplicate rows": lambda: np.vstack([gaussian(), gaussian()]),
    "uneven columns": lambda: gaussian() * np.geomspace(1e-2, 1e2, 41),
    "uneven rows": lambda: gaussian() * np.geomspace(1e-3, 1e3, 24)[:, None],
    "ill-conditioned": lambda: matrices.ill_conditioned(24, 41, 1e4, 0),
    "correlated": lambda: matrices.column_correlated(24, 41, 0.99, 0),
    "large mean": lambda: gaussian() + 10,
    "binary": lambda: (gaussian(12, 41) > 0).astype(float),
    "square": lambda: gaussian(24, 24),
    "tall": lambda: gaussian(41, 24),
}
awkward = pytest.mark.parametrize("matrix", AWKWARD)


@awkward
@pytest.mark.parametrize("non_zeros", [3, 20])
def test_awkward_matrices_reach_the_least_norm(irls, matrix, non_zeros):
    A = AWKWARD[matrix]()
    for y in (A @ sparse(A.shape[1], non_zeros, 3)).T:
        x = irls(A, y).x
        assert np.linalg.norm(y - A @ x) <= 1e-12 * np.linalg.norm(y)
        assert np.abs(x).sum() == pytest.approx(np.abs(linear_programme(A, y)).sum(), rel=1e-6)


@awkward
@pytest.mark.parametrize("phase", [1, 1j])
@pytest.mark.parametrize("fraction", [1e-3, 0.1, 0.9])
def test_awkward_matrices_are_optimal_within_a_residual(irls, matrix, phase, fraction):
    A = AWKWARD[matrix]()
    y = A @ (sparse(A.shape[1], 4, 2) @ [1, phase])
    radius = fraction * np.linalg.norm(y)
    assert_optimal_within(A, y, irls(A, y, max_residual=radius).x, radius, 1e-4)


@dtypes
@pytest.mark.parametrize("shape", [(23, 47), (47, 23)], ids=str)
def test_noisy_signals_are_optimal_and_sparse_within_a_residual(irls, dtype, shape):
    A = matrices.gaussian(*shape, 0, dtype)
    noise = matrices.gaussian(shape[0], 4, 1, dtype)
    y = (A @ sparse(shape[1], 4, 4) + 0.2 * noise / np.linalg.norm(noise, axis=0)).astype(dtype)
    codes = irls(A, y, max_residual=0.25)
    assert_allclose(codes.residual_norm, 0.25, 1e-6)
    assert codes.support.sum(axis=0).max() < 23
    for signal, x in zip(y.T, codes.x.T, strict=True):
        assert_optimal_within(A, signal, x, 0.25, 1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_dense_complex_answer_has_a_dual_certificate(irls, seed):
    A, y = matrices.gaussian(15, 41, seed, "D"), matrices.gaussian(15, 1, 9, "D")[:, 0]
    codes = irls(A, y)
    assert_allclose(A @ codes.x, y, 0, 1e-12)
    dual = np.linalg.lstsq(A[:, codes.support].conj().T, np.sign(codes.x[codes.support]))[0]
    bound = np.vdot(dual, y).real / np.abs(dual.conj() @ A).max()
    assert np.abs(codes.x).sum() == pytest.approx(bound, rel=1e-4)


@pytest.mark.parametrize("radius", [0.0, 0.1])
def test_turning_y_turns_x(irls, radius):
    A, y = gaussian(), gaussian() @ sparse(41, 12, 3)
    found, expected = (irls(A, turn * y, max_residual=radius) for turn in (1j, 1))
    assert_array_equal(found.support, expected.support)
    assert_allclose(found.x, 1j * expected.x, 0, 1e-6)


@dtypes
@pytest.mark.parametrize("radius", [0.0, 0.1])
@pytest.mark.parametrize("p", [1.0, 0.5])
def test_only_the_first_longest_of_parallel_columns_is_used(irls, dtype, radius, p):
    A = matrices.gaussian(24, 41, 0, dtype)
    y, options = A @ sparse(41, 4, 2).astype(dtype), {"max_residual": radius, "p": p}
    turn = 1j if dtype.isupper() else -1
    x = irls(np.hstack([0 * A, A / 2, A, A, turn * A]), y, **options).x.reshape(5, 41, 2)
    assert not x[[0, 1, 3, 4]].any()
    assert_allclose(x[2], irls(A, y, **options).x, 1e-6)


def test_coefficients_of_very_different_sizes_are_all_found(irls):
    A, x = gaussian(), np.zeros(41)
    x[:4] = [1, -1e-3, 1e-6, 1e-9]
    assert_allclose(irls(A, A @ x).x, x, 1e-5)


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_a_smaller_p_recovers_more(p):
    # Reweighting gains most when the non-zeros differ in size.
    A, x = matrices.gaussian(30, 60, 0), sparse(60, 12, 20) * matrices.gaussian(60, 20, 1)
    convex, found = (ampcore.irls(A, A @ x, p=power).x for power in (1, p))
    assert_allclose(A @ found, A @ x, 0, 1e-12)
    assert np.all((np.abs(found) ** p).sum(axis=0) <= (np.abs(convex) ** p).sum(axis=0) + 1e-9)
    successes = [((each != 0) == (x != 0)).all(axis=0).sum() for each in (convex, found)]
    assert successes[1] > successes[0]


@dtypes
@pytest.mark.parametrize("radius", [0.0, 0.01])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_smaller_p_keeps_the_residual_and_ignores_units(dtype, radius, unit):
    A, x = matrices.gaussian(24, 41, 0, dtype), sparse(41, 3, 2).astype(dtype)
    codes = ampcore.irls(A, unit * A @ x, p=0.5, max_residual=radius * unit)
    assert_array_equal(codes.support, x != 0)
    assert_allclose(np.linalg.norm(A @ (codes.x / unit - x), axis=0), radius, 0, 1e-5)


def test_a_residual_above_the_signal_gives_zero(irls):
    codes = irls(gaussian(), np.ones(24), max_residual=5)
    assert codes.converged
    assert not codes.x.any()


def test_an_inconsistent_system_gives_the_least_norm_among_least_squares(irls):
    A, y = AWKWARD["rank-deficient"](), np.ones(24)
    expected = linear_programme(A, A @ np.linalg.lstsq(A, y)[0])
    assert_allclose(irls(A, y).x, expected, 0, 1e-7)
    with pytest.warns(ConvergenceWarning, match="max_residual"):
        codes = irls(A, y, max_residual=0.1)
    assert (codes.converged, codes.status) == (False, Status.NO_COLUMN_HELPS)
    assert_allclose(codes.x, expected, 0, 1e-7)


@pytest.mark.parametrize("radius", [0.0, 0.1])
def test_a_start_does_not_change_the_optimum(irls, radius):
    A, y = gaussian(), gaussian() @ sparse(41, 12, 2)
    expected = irls(A, y, max_residual=radius)
    for start in (expected, ampcore.omp(A, y), ampcore.omp(A, 0 * y), ampcore.omp(A, y[:, ::-1])):
        assert_allclose(irls(A, y, max_residual=radius, start=start).x, expected.x, 0, 1e-6)


def test_a_callback_can_stop_it():
    codes = ampcore.irls(gaussian(), np.ones(24), callback=lambda codes: codes.n_iter == 2)
    assert (codes.n_iter, codes.status) == (2, Status.STOPPED)


@pytest.mark.parametrize("option", [{"p": 0}, {"p": 1.5}, {"max_residual": -1}], ids=str)
def test_a_bad_option_is_refused(option):
    with pytest.raises(ValueError, match=rf"\b{next(iter(option))}\b"):
        ampcore.irls(gaussian(), np.ones(24), **option)


@pytest.fixture
def shortcut_only(monkeypatch):
    monkeypatch.setattr("ampcore._pursuits.least_norm.Reweighting", None)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("seed", range(3))
def test_a_long_path_with_many_departures_ends_at_the_optimum(shortcut_only, seed, order):
    # Eight signals bring in the Gram matrix, whose rounding errors each departure can multiply.
    A = np.asarray(matrices.gaussian(120, 260, seed), order=order)
    y = np.random.default_rng(seed).standard_normal((120, 8))
    codes = ampcore.irls(A, y)
    assert codes.n_iter.min() > 150
    assert_allclose(codes.x[:, 0], linear_programme(A, y[:, 0]), 0, 1e-7)


@pytest.mark.parametrize("kind", [np.asarray, csr_array])
@dtypes
def test_the_shortcut_proves_a_sparse_signal(shortcut_only, instruction_set, dtype, kind):
    rng = np.random.default_rng(0)
    A = matrices.gaussian(401, 703, rng, dtype) * (rng.random((401, 703)) < 0.03)
    x = (sparse(703, 20, 3) * (np.exp(2j) if dtype.isupper() else 1)).astype(dtype)
    codes = ampcore.irls(kind(A), A @ x)
    assert_array_equal(codes.support, x != 0)
    assert_allclose(codes.x, x, 1e-4)


def test_an_exact_fit_that_is_not_the_least_is_not_taken():
    A = np.array([[1, 0, 0.1], [0, 1, 0.1], [0, 0, 0], [0, 0, 0]]) * 1j
    assert ampcore.omp(A, [1j, 1j, 0, 0]).support.tolist() == [False, False, True]
    assert_allclose(ampcore.irls(A, [1j, 1j, 0, 0]).x, [1, 1, 0], 0, 1e-9)


def test_a_batch_may_mix_proven_and_unproven_signals():
    A = matrices.gaussian(20, 41, 0, "D")
    y = np.column_stack([A[:, 3], np.ones(20), np.zeros(20), A[:, 9], np.arange(20)])
    alone = [ampcore.irls(A, signal, callback=id).x for signal in y.T]
    codes = ampcore.irls(A, y)
    assert_allclose(codes.x, np.transpose(alone), 0, 1e-6)
    assert codes.converged.all()


def test_max_iter_limits_both_searches():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        codes = ampcore.irls(gaussian(), np.ones(24), max_iter=2)
    assert (codes.n_iter, codes.converged) == (2, False)


def test_a_residual_just_below_the_signal_takes_the_best_column():
    A, y = np.tril(np.ones((5, 9))), np.array([0, 0, 1, 3, 3.0])
    codes = ampcore.irls(A, y, max_residual=(1 - 1e-9) * np.linalg.norm(y))
    assert codes.x.sum() == pytest.approx(1e-9 * (y @ y) / 7, rel=1e-2)


def test_a_stall_is_not_blamed_on_max_iter(monkeypatch):
    monkeypatch.setattr("ampcore._pursuits.basis_pursuit.BasisPursuit.step", lambda self: False)
    with pytest.warns(ConvergenceWarning, match="rounding"):
        codes = ampcore.irls(gaussian(), np.ones(24), callback=id)
    assert (codes.status, codes.converged) == (Status.STALLED, False)
