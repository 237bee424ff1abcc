"""The greedy pursuits against independent references, on every path through the kernels."""

from functools import cache

import numpy as np
import pytest
import reference_pursuits as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.linear_model import orthogonal_mp

import ampcore
from ampcore import ConvergenceWarning, Status, matrices

REFITTING, MATCHING = ["omp", "ls_omp", "thresholding"], ["mp", "weak_mp"]
# A small matrix is read at every step, a large one has its Gram columns fetched, and a long batch
# or a much-used prepared matrix has the whole Gram matrix.
SHAPES = {"direct": (31, 53), "fetched": (131, 301), "gram": (37, 67), "prepared": (45, 83)}
COPIES = 100  # of three signals: enough atoms to be worth the whole Gram matrix

solvers = pytest.mark.parametrize("name", REFITTING + MATCHING)
refitting = pytest.mark.parametrize("name", REFITTING)
paths = pytest.mark.parametrize("path", SHAPES)
dtypes = pytest.mark.parametrize("dtype", "fdFD")
orders = pytest.mark.parametrize("order", "CF")


def solve(name, path, A, y, **options):
    """Code the columns of y along one path. Returns x, statuses and residual norms."""
    solver, count = getattr(ampcore, name), y.shape[1]
    if path == "prepared":
        A = ampcore.prepare(A)
        ampcore.omp(A, np.tile(0 * y, COPIES), n_nonzero=8)
    if path == "gram":
        codes = solver(A, np.tile(y, COPIES), **options)
        return codes.x[:, -count:], codes.status[-count:], codes.residual_norm[-count:]
    each = [solver(A, signal, **options) for signal in y.T]
    fields = ("x", "status", "residual_norm")
    return tuple(np.array([getattr(codes, field) for codes in each]).T for field in fields)


def problem(path, dtype="d", non_zeros=5, noise=0.0, order="C"):
    """A with uneven columns, three sparse signals, and their measurements."""
    rng, (m, n) = np.random.default_rng(1), SHAPES[path]
    A = matrices.gaussian(m, n, rng, dtype)
    lengths = rng.uniform(0.3, 3, n)
    A = np.asarray(A * (lengths / np.linalg.norm(A, axis=0)), dtype, order=order)
    x = np.zeros((n, 3), dtype)
    phases = [1, -1, 0.6 + 0.8j, -1j] if dtype.isupper() else [1, -1]
    for signal in x.T:
        places = rng.choice(n, non_zeros, replace=False)
        signal[places] = rng.choice(phases, non_zeros) * rng.uniform(1, 2, non_zeros)
        signal /= lengths
    return A, x, (A @ x + noise * matrices.gaussian(m, 3, rng, dtype)).astype(dtype)


def double(array):
    return array.astype(np.result_type(array, float))


def assert_same_code(found, expected):
    assert_array_equal(found != 0, expected != 0)
    assert_allclose(found, expected, 0, 200 * np.finfo(found.dtype).eps * np.abs(expected).max())


def assert_honest_residual(A, y, x, reported):
    actual = np.linalg.norm(y - double(A) @ x, axis=0)
    assert_allclose(reported, actual, 0, 30 * np.finfo(x.dtype).eps * np.linalg.norm(y))


def expected_codes(name, A, y, **limits):
    solver = getattr(reference, name)
    return np.transpose([solver(double(A), signal, **limits) for signal in double(y).T])


@cache
def expected_for_noisy_problem(name, path, dtype, **limits):
    return expected_codes(name, *problem(path, dtype, noise=0.5)[::2], **limits)


@solvers
@paths
@dtypes
@orders
def test_it_equals_the_definition(name, path, dtype, order, instruction_set):
    A, _, y = problem(path, dtype, noise=0.5, order=order)
    for limits, reason in [
        ({"n_nonzero": 11}, Status.N_NONZERO),
        ({"max_residual": 0.5}, Status.MAX_RESIDUAL),
    ]:
        x, status, norms = solve(name, path, A, y, **limits)
        assert x.dtype == dtype
        assert_same_code(x, expected_for_noisy_problem(name, path, dtype, **limits))
        is_full = np.count_nonzero(x, axis=0) == len(A)
        assert list(status) == [
            Status.EXACT_FIT if full and name in REFITTING else reason for full in is_full
        ]
        assert_honest_residual(A, y, x, norms)


@solvers
@pytest.mark.parametrize("dtype", "dD")
@orders
def test_odd_shapes_equal_the_definition(name, dtype, order, instruction_set):
    for m, n in [(2, 3), (3, 17), (7, 1), (9, 8), (17, 33), (65, 15), (5, 4099), (4099, 7)]:
        rng = np.random.default_rng(m)
        A = np.asarray(matrices.gaussian(m, n, rng, dtype), order=order)
        y, atoms = matrices.gaussian(m, 3, rng, dtype), min(m - 1, n, 6)
        for path in ("direct", "gram") if m * n < 2000 else ("direct",):
            x = solve(name, path, A, y, n_nonzero=atoms)[0]
            assert_same_code(x, expected_codes(name, A, y, n_nonzero=atoms))


@paths
def test_omp_equals_scikit_learn(path):
    A, _, y = problem(path, noise=0.5)
    A /= np.linalg.norm(A, axis=0)
    x = solve("omp", path, A, y, n_nonzero=20)[0]
    assert_same_code(x, orthogonal_mp(A, y, n_nonzero_coefs=20))
    x = solve("omp", path, A, y, max_residual=0.2)[0]
    assert_same_code(x, orthogonal_mp(A, y, tol=0.2**2))


@paths
def test_ls_omp_takes_the_column_with_the_best_refit(path):
    A, _, y = problem(path, noise=0.5)
    A, y, support = A + np.linalg.norm(A, axis=0) * 0.3, y[:, :1], []
    for atoms in range(1, 5):
        misfits = {
            column: np.linalg.lstsq(A[:, [*support, column]], y)[1][0]
            for column in range(A.shape[1])
            if column not in support
        }
        support.append(min(misfits, key=misfits.get))
        x = solve("ls_omp", path, A, y, n_nonzero=atoms)[0]
        assert_array_equal(np.flatnonzero(x), sorted(support))


@paths
@pytest.mark.parametrize("t", [0.05, 0.3, 1.0])
def test_weak_mp_follows_its_threshold(path, t):
    A, _, y = problem(path, noise=0.5)
    x = solve("weak_mp", path, A, y, n_nonzero=12, t=t)[0]
    assert_same_code(x, expected_codes("weak_mp", A, y, n_nonzero=12, t=t))


@refitting
@pytest.mark.parametrize("path", ["direct", "gram", "prepared"])
@pytest.mark.parametrize("m", [41, 1501])
@pytest.mark.parametrize(("dtype", "kappa"), [("d", 1e6), ("D", 1e6), ("f", 1e3), ("F", 1e3)])
def test_an_ill_conditioned_support_is_as_accurate_as_lstsq(name, path, m, dtype, kappa):
    rng = np.random.default_rng(2)
    left, right = (np.linalg.qr(matrices.gaussian(k, 23, rng, dtype))[0] for k in (m, 23))
    A = (left * np.geomspace(1, 1 / kappa, 23) @ right).astype(dtype)
    truth = rng.choice([-1, 1], (23, 3)) * rng.uniform(1, 2, (23, 3))
    x = solve(name, path, A, (A @ truth).astype(dtype))[0]
    # The error of a backward-stable solver; the normal equations would square kappa.
    assert np.linalg.norm(x - truth) <= 2 * kappa * np.finfo(dtype).eps * np.linalg.norm(truth)


@refitting
@paths
@dtypes
def test_without_limits_any_signal_is_fitted_exactly(name, path, dtype):
    A, _, y = problem(path, dtype, noise=3.0)
    x, status, _ = solve(name, path if path != "gram" else "prepared", A, y)
    assert set(status) == {Status.EXACT_FIT}
    assert np.count_nonzero(x, axis=0).max() <= len(A)
    assert np.linalg.norm(y - A @ x) <= 30 * np.finfo(dtype).eps * np.linalg.norm(x)


@solvers
@dtypes
def test_an_unreachable_residual_gives_least_squares_and_one_warning(name, dtype):
    A, y = matrices.gaussian(40, 7, 0, dtype), matrices.gaussian(40, 3, 1, dtype)
    assert getattr(ampcore, name)(A, y).converged.all()
    with pytest.warns(ConvergenceWarning, match="max_residual") as caught:
        codes = getattr(ampcore, name)(A, y, max_residual=1e-3)
    assert [warning.filename for warning in caught] == [__file__]
    assert set(codes.status) == {Status.NO_COLUMN_HELPS}
    assert not codes.converged.any()
    assert_same_code(codes.x, np.linalg.lstsq(double(A), y)[0])


@solvers
def test_a_long_column_is_not_preferred(name):
    assert_array_equal(getattr(ampcore, name)([[1, 7], [0, 7]], [1, 0], n_nonzero=1).x, [1, 0])


@solvers
@paths
@dtypes
def test_units_change_only_the_coefficients(name, path, dtype):
    A, _, y = problem(path, dtype, noise=0.5)
    expected = solve(name, path, A, y, max_residual=0.6)[0]
    for unit in (1e-9, 1e-4, 1e12):
        x = solve(name, path, A, unit * y, max_residual=0.6 * unit)[0]
        assert_same_code(x / unit, expected)
    for units in (np.full(A.shape[1], 3.0), np.geomspace(1e-6, 1e6, A.shape[1])):
        x = solve(name, path, (A * units).astype(dtype), y, max_residual=0.6)[0]
        assert_same_code((x * units[:, None]).astype(dtype), expected)


@pytest.mark.parametrize("name", ["omp", "ls_omp"])
@paths
@dtypes
@pytest.mark.parametrize("limits", [{}, {"n_nonzero": 6}, {"n_nonzero": 10**30}], ids=str)
def test_an_exact_fit_takes_no_more_atoms(name, path, dtype, limits):
    A, truth, y = problem(path, dtype, non_zeros=3)
    x, status, _ = solve(name, path, A, y, **limits)
    assert_same_code(x, truth)
    assert set(status) == {Status.EXACT_FIT}


@solvers
@paths
@dtypes
def test_the_first_limit_reached_stops_it(name, path, dtype):
    A, _, y = problem(path, dtype, noise=0.5)
    for signals, limits, atoms, reason in [
        (0 * y, {"n_nonzero": 6}, 0, Status.EXACT_FIT),
        (y, {"n_nonzero": 0}, 0, Status.N_NONZERO),
        (y, {"n_nonzero": 3, "max_residual": 1e-30}, 3, Status.N_NONZERO),
        (y, {"n_nonzero": 3, "max_residual": 100.0}, 0, Status.MAX_RESIDUAL),
    ]:
        x, status, norms = solve(name, path, A, signals, **limits)
        assert_array_equal(np.count_nonzero(x, axis=0), atoms)
        assert set(status) == {reason}
        assert_honest_residual(A, signals, x, norms)


@solvers
@paths
@dtypes
@orders
def test_zero_columns_are_never_chosen_and_duplicates_once(name, path, dtype, order):
    A, _, y = problem(path, dtype, noise=0.5)
    n = A.shape[1]
    padded = np.asarray(np.hstack([0 * A[:, :2], A, A]), order=order)
    x = solve(name, path, padded, y, n_nonzero=15)[0]
    zero, first, second = np.split(x, [2, 2 + n])
    assert not zero.any()
    assert not (first * second).any()
    assert_same_code(first + second, expected_codes(name, A, y, n_nonzero=15))


@refitting
@paths
@dtypes
def test_no_more_atoms_are_taken_than_the_rank(name, path, dtype):
    A, y = matrices.low_rank(*SHAPES[path], 6, 0, dtype), problem(path, dtype)[2]
    x, status, norms = solve(name, path, A, y, n_nonzero=12)
    assert_array_equal(np.count_nonzero(x, axis=0), 6)
    assert set(status) == {Status.NO_COLUMN_HELPS}
    basis = np.linalg.svd(double(A))[0][:, 6:]
    assert_allclose(norms, np.linalg.norm(basis.conj().T @ y, axis=0), 1e3 * np.finfo(dtype).eps)


@solvers
@paths
@pytest.mark.parametrize("dtype", "fd")
@orders
def test_a_real_matrix_codes_complex_signals(name, path, dtype, order):
    A, _, y = problem(path, dtype, noise=0.5, order=order)
    x = solve(name, path, A, 1j * y, n_nonzero=8)[0]
    assert_same_code(x, 1j * solve(name, path, A, y, n_nonzero=8)[0])
    y = y + 1j * y[:, ::-1] ** 2
    x = solve(name, path, A, y, n_nonzero=8)[0]
    assert_same_code(x, expected_codes(name, A, y, n_nonzero=8))


@pytest.mark.parametrize("name", MATCHING)
@paths
@dtypes
def test_repeated_atoms_add_up_to_the_reported_residual(name, path, dtype):
    A, _, y = problem(path, dtype)
    codes = getattr(ampcore, name)(A, y[:, 0], max_residual=1e-3)
    assert codes.n_iter > codes.support.sum()
    x, _, norms = solve(name, path, A, y, max_residual=1e-3)
    assert norms.max() <= 1e-3
    assert_honest_residual(A, y, x, norms)


@pytest.mark.parametrize("name", MATCHING)
def test_running_out_of_steps_warns(name):
    A, _, y = problem("direct")
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        codes = getattr(ampcore, name)(A, y[:, 0], max_iter=4)
    assert (codes.n_iter, codes.status, codes.converged) == (4, Status.MAX_ITER, False)


@solvers
def test_threads_share_out_a_long_batch_in_order(name):
    A, y = matrices.gaussian(19, 41, 0), matrices.gaussian(19, 3001, 1)
    y[:, ::7] = 0
    codes = getattr(ampcore, name)(A, y, n_nonzero=4, workers=3)
    assert_same_code(codes.x[:, ::100], expected_codes(name, A, y[:, ::100], n_nonzero=4))
    assert codes.x_sparse.has_canonical_format
    assert_array_equal(codes.x_sparse.toarray(), codes.x)
    y[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        getattr(ampcore, name)(A, y, n_nonzero=4, workers=3)


@paths
@pytest.mark.parametrize("dtype", "fd")
@orders
def test_nonnegative_refits_by_nnls(path, dtype, order, instruction_set):
    A, _, y = problem(path, dtype, noise=0.5, order=order)
    A = np.abs(A)  # similar columns make the refit drop some
    y = y / 10 + A[:, :9].sum(axis=1, keepdims=True)
    x, _, norms = solve("omp", path, A, y, n_nonzero=12, nonnegative=True)
    assert_honest_residual(A, y, x, norms)
    A, lengths = double(A), np.linalg.norm(A, axis=0)
    for found, signal in zip(x.T, double(y).T, strict=True):
        expected = np.zeros(A.shape[1])
        while np.count_nonzero(expected) < 12:
            scores, support = (signal - A @ expected) @ A / lengths, expected > 0
            if scores.max() < 1e-10:
                break
            support[scores.argmax()] = True
            expected[support] = nnls(A[:, support], signal)[0]
        assert_same_code(found, expected)


@paths
@pytest.mark.parametrize("dtype", "fd")
def test_nonnegative_without_limits_is_nnls(path, dtype):
    A, _, y = problem(path, dtype, noise=0.5)
    A = np.abs(A)
    y = y + A[:, :9].sum(axis=1, keepdims=True)
    x = solve("omp", path, A, y, nonnegative=True)[0]
    assert_same_code(x, np.transpose([nnls(A, signal)[0] for signal in y.T]))
    assert not solve("omp", path, A, -np.abs(y), nonnegative=True)[0].any()


@pytest.mark.parametrize("path", ["direct", "fetched"])
@pytest.mark.parametrize("types", ["ff", "dd", "FF", "DD", "dD", "Dd"])
@orders
@pytest.mark.parametrize("count", [1, 4, 140])
def test_joint_equals_the_definition(path, types, order, count, instruction_set):
    A = problem(path, types[0], order=order)[0]
    y = matrices.gaussian(len(A), count, 3, types[1])
    for limits in ({"n_nonzero": 7}, {"max_residual": 0.95 * np.linalg.norm(y, axis=0).max()}):
        codes = ampcore.omp(A, y, joint=True, **limits)
        assert_same_code(codes.x, reference.joint_omp(double(A), double(y), **limits))
        assert_honest_residual(A, y, codes.x, codes.residual_norm)


@dtypes
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_joint_stops_at_an_exact_fit_among_degenerate_columns(dtype, unit):
    A = problem("direct", dtype)[0]
    truth = unit * matrices.gaussian(3, 5, 0, dtype)
    truth[:, 2] = 0
    y = A[:, :3] @ truth
    codes = ampcore.omp(np.hstack([A, A, 0 * A]), y, joint=True, n_nonzero=6)
    assert set(codes.status) == {Status.EXACT_FIT}
    assert codes.support.any(axis=1).sum() == 3
    assert_same_code(codes.x.reshape(3, -1, 5).sum(axis=0)[:3], truth)


def test_joint_accepts_degenerate_batches():
    A, _, y = problem("direct")
    assert ampcore.omp(A, y[:, :0], joint=True).x.shape == (53, 0)
    assert ampcore.omp(A, y[:, :0], joint=True, max_residual=0.1).x.shape == (53, 0)
    assert not ampcore.omp(A, 0 * y, joint=True).x.any()
    assert not ampcore.omp(0 * A, y, joint=True).x.any()
    assert not ampcore.omp(A, y, joint=True, max_residual=100).x.any()
    assert_same_code(ampcore.omp(A, y[:, 0], joint=True).x, ampcore.omp(A, y[:, 0]).x)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("omp", {"n_nonzero": -1}),
        ("omp", {"n_nonzero": 2.5}),
        ("omp", {"max_residual": -1.0}),
        ("omp", {"max_residual": np.nan}),
        ("omp", {"nonnegative": "yes"}),
        ("omp", {"joint": True, "nonnegative": True}),
        ("mp", {"max_iter": 0}),
        ("weak_mp", {"t": 0.0}),
        ("weak_mp", {"t": 1.5}),
    ],
    ids=str,
)
def test_a_bad_option_is_refused(name, options):
    with pytest.raises((TypeError, ValueError), match=rf"\b{next(iter(options))}\b"):
        getattr(ampcore, name)(np.eye(2), np.ones(2), **options)


def test_nonnegative_refuses_complex_data():
    with pytest.raises(ValueError, match="nonnegative"):
        ampcore.omp(np.eye(2), [1j, 1], nonnegative=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", "fdFD")
def test_a_gram_matrix_from_blas_gives_the_answers_of_single_signals(dtype, order):
    A = np.asarray(matrices.gaussian(560, 1000, 0, dtype), order=order)
    y = matrices.gaussian(560, 180, 1, dtype)
    batch = ampcore.omp(A, y, n_nonzero=4).x
    for k in (0, 179):
        assert_same_code(batch[:, k], ampcore.omp(A, y[:, k], n_nonzero=4).x)
