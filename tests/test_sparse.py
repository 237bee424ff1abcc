"""A sparse matrix gives the answers of the dense one, at the cost of its non-zeros."""

import pickle
import tracemalloc
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ampcore
from ampcore import channels, metrics, priors
from ampcore._matrix import sparse as sparse_module

PRIOR, CHANNEL = priors.BernoulliGaussian(0.1, 0.0, 1.0), channels.AWGN(1e-4)
FORMATS = [
    getattr(sparse, f"{name}_{kind}")
    for name in ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")
    for kind in ("array", "matrix")
]
SOLVERS = {
    "gamp": partial(ampcore.gamp, prior=PRIOR, channel=CHANNEL),
    "vamp": partial(ampcore.vamp, prior=PRIOR, channel=CHANNEL),
    "ep": partial(ampcore.ep, prior=PRIOR, channel=CHANNEL),
    "recover": ampcore.recover,
    "omp": partial(ampcore.omp, n_nonzero=8),
    "joint omp": partial(ampcore.omp, n_nonzero=8, joint=True),
    "ls_omp": partial(ampcore.ls_omp, n_nonzero=8),
    "mp": partial(ampcore.mp, n_nonzero=8),
    "weak_mp": partial(ampcore.weak_mp, n_nonzero=8),
    "thresholding": partial(ampcore.thresholding, n_nonzero=8),
    "irls": partial(ampcore.irls, max_residual=0.1),
}
TYPES = ["dd", "ff", "DD", "FF", "dD", "fF", "Dd"]  # of A and of y
fixed_length = pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")


def problem(types="dd", m=60, n=100, signals=()):
    """Dense, with a mean, mostly zeros, and with an empty row and an empty column."""
    rng = np.random.default_rng(0)
    A = rng.normal(0.5, 1, (m, n)) + (types[0] in "FD") * 1j * rng.normal(0.3, 1, (m, n))
    A *= rng.random((m, n)) < 0.3
    A[3], A[:, 5] = 0, 0
    A = (A if types[0] in "FD" else A.real).astype(types[0])
    x = PRIOR.sample((n, *signals), rng, complex if types[1] in "FD" else float)
    y = CHANNEL.sample(A @ x, rng)
    y[3] = 0
    return A, (y if types[1] in "FD" else y.real).astype(types[1])


def assert_same(found, expected, tolerance=1e-8):
    assert found.dtype == expected.dtype
    assert np.any(expected)
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_acts_as(A, dense):
    y = dense @ PRIOR.sample(dense.shape[1], rng=1) + 0.01
    for solve in (SOLVERS["omp"], partial(SOLVERS["gamp"], tol=0, max_iter=5)):
        assert_same(solve(A, y).x, solve(dense, y).x)


@fixed_length
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("dtype", [float, np.int8, np.uint64, bool, np.longdouble])
@pytest.mark.parametrize("make", FORMATS)
def test_every_format_and_type_of_data(make, dtype):
    dense = np.abs(10 * problem()[0]).astype(dtype)
    if dtype is bool:  # columns of zeros and ones can tie in a pursuit, unless there are many rows
        dense = problem(m=90)[0] != 0
    assert_acts_as(make(dense), dense)


def untidy(make, dtype, index_type):
    """Each entry is in two parts, some of them zero, and the parts are in random order."""
    rng = np.random.default_rng(2)
    dense = np.round(10 * problem()[0])
    rows, columns = np.nonzero((dense != 0) | (rng.random(dense.shape) < 0.1))
    part = rng.integers(-2, 3, len(rows))
    order = rng.permutation(2 * len(rows))
    data = np.append(part, dense[rows, columns] - part).astype(dtype)[order]
    rows, columns = np.tile(rows, 2)[order], np.tile(columns, 2)[order]
    if make is sparse.coo_array:
        A = make((data, (rows.astype(index_type), columns.astype(index_type))), shape=dense.shape)
        return A, dense, [A.data, *A.coords]
    major, minor = (rows, columns) if make is sparse.csr_array else (columns, rows)
    order = np.argsort(major, kind="stable")
    starts = np.append(0, np.bincount(major).cumsum()).astype(index_type)
    A = make((data[order], minor[order].astype(index_type), starts), shape=dense.shape)
    return A, dense, [A.data, A.indices, A.indptr]


@fixed_length
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_duplicates_disorder_and_explicit_zeros_are_read_and_left_alone(make, dtype, index_type):
    A, dense, arrays = untidy(make, dtype, index_type)
    before, count = [array.copy() for array in arrays], A.nnz
    assert_acts_as(A, dense)
    assert_acts_as(ampcore.prepare(A), dense)
    assert A.nnz == count
    for array, original in zip(arrays, before, strict=True):
        assert_array_equal(array, original)


@fixed_length
def test_read_only_and_strided_parts():
    dense = problem()[0]
    A = sparse.csc_array(dense)
    A.data, A.indices = np.repeat(A.data, 2)[::2], np.repeat(A.indices, 2)[::2]
    A.data.flags.writeable = A.indices.flags.writeable = A.indptr.flags.writeable = False
    assert_acts_as(A, dense)


@pytest.mark.parametrize("value", [-1, 10**6])
@pytest.mark.parametrize("part", ["indices", "indptr"])
@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_matrix, sparse.bsr_array])
def test_malformed_compressed_indices_are_refused(make, part, value):
    A = make(problem()[0])
    getattr(A, part)[7] = value
    with pytest.raises(ValueError, match="A is not a well-formed"):
        ampcore.prepare(A)


@pytest.mark.parametrize("value", [-1, 10**6])
def test_malformed_coordinates_and_lists_are_refused(value):
    coordinates, lists = sparse.coo_array(problem()[0]), sparse.lil_array(problem()[0])
    uneven = lists.copy()
    coordinates.col[7] = lists.rows[0][0] = value
    uneven.data[0].append(1.0)
    for A in (coordinates, lists, uneven):
        with pytest.raises(ValueError, match="A is not a well-formed"):
            ampcore.prepare(A)


@pytest.mark.parametrize("name", SOLVERS)
def test_bad_matrices_are_refused(name):
    dense, y = problem()
    for value in (np.nan, np.inf):
        dense[0, 0] = value
        with pytest.raises(ValueError, match="A contains NaN"):
            SOLVERS[name](sparse.csr_array(dense), y)
    with pytest.raises(ValueError, match="2-D"):
        SOLVERS[name](sparse.coo_array(y), y)
    with pytest.raises(ValueError, match="at least one row and one column"):
        SOLVERS[name](sparse.csr_array((60, 0)), y)
    with pytest.raises(ValueError, match="A has 59 rows"):
        SOLVERS[name](sparse.csr_array(dense[1:]), y)


@fixed_length
@pytest.mark.parametrize("name", [*SOLVERS, "swamp"])
def test_a_matrix_without_entries(name):
    solve = SOLVERS.get(name, partial(ampcore.swamp, prior=PRIOR, channel=CHANNEL))
    assert_array_equal(solve(sparse.csr_array((4, 6)), np.arange(4.0)).x, 0)


@fixed_length
@pytest.mark.parametrize("remove_mean", [True, False])
@pytest.mark.parametrize("types", TYPES)
def test_gamp_iterates_as_on_the_dense_matrix(instruction_set, types, remove_mean):
    A, Y = problem(types, 150, 300, (2,))
    options = {"remove_mean": remove_mean, "damping": 0.3, "tol": 0, "max_iter": 8}
    found, expected = (SOLVERS["gamp"](each, Y, **options) for each in (sparse.csr_array(A), A))
    tolerance = 1e-3 if types[0] in "fF" else 1e-9
    assert_same(found.x, expected.x, tolerance)
    assert_same(found.var, expected.var, tolerance)


@fixed_length
def test_gamp_does_not_depend_on_where_a_pass_pauses(monkeypatch):
    A, y = problem(m=150, n=700)
    solve = partial(ampcore.gamp, y=y, prior=priors.BernoulliGaussian(), channel=channels.AWGN())
    expected = solve(A, tol=0, max_iter=8).x
    monkeypatch.setattr(sparse_module, "_CHUNK", 1001)
    assert_same(solve(sparse.csc_array(A), tol=0, max_iter=8).x, expected)


@pytest.mark.parametrize("types", TYPES[:-1])
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_agree_with_the_dense_matrix(instruction_set, name, types):
    A, Y = problem(types, signals=(2,))
    found, expected = (SOLVERS[name](each, Y) for each in (sparse.csr_array(A), A))
    if name == "recover" and expected.solver == "gibbs":
        # Rounding can send a chain another way, so the two agree to within Monte Carlo error.
        assert np.all(np.sum(abs(found.x - expected.x) ** 2, axis=0) < 0.01 * expected.var.sum(0))
    else:
        assert_same(found.x, expected.x, 2e-3 if types[0] in "fF" else 1e-6)
    assert_array_equal(found.converged, expected.converged)


def test_non_negative_omp_agrees_with_the_dense_matrix(instruction_set):
    A, y = problem()
    solve = partial(ampcore.omp, y=y, n_nonzero=20, nonnegative=True)
    assert_same(solve(sparse.csr_array(A)).x, solve(A).x)


@pytest.mark.parametrize("types", TYPES[:-1])
def test_swamp_agrees_with_the_dense_matrix(instruction_set, types):
    A, y = problem(types, 150, 300)
    solve = partial(ampcore.swamp, y=y, prior=PRIOR, channel=CHANNEL, remove_mean=False)
    assert_same(solve(sparse.csr_array(A)).x, solve(A).x, 2e-3)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("name", ["recover", "omp"])
def test_units_do_not_matter(name, scale):
    A, y = problem()
    assert_same(
        scale * SOLVERS[name](sparse.csr_array(scale * A), y).x, SOLVERS[name](A, y).x, 1e-5
    )


@pytest.mark.parametrize("name", ["gamp", "omp"])
def test_threads_do_not_change_the_answers(name):
    A, Y = problem(m=600, n=900, signals=(4,))
    solve = partial(SOLVERS[name], ampcore.prepare(sparse.csr_array(A)), Y)
    assert_same(solve(workers=2).x, solve(workers=1).x)


@pytest.mark.parametrize("make", [sparse.csc_array, sparse.csr_array])
@pytest.mark.parametrize("name", ["gamp", "vamp", "omp", "irls"])
def test_a_prepared_matrix_has_its_own_entries_and_can_be_pickled(name, make):
    dense, y = problem()
    A = make(dense)
    prepared, expected = ampcore.prepare(A), SOLVERS[name](A, y).x
    A.data[:], A.indices[:] = 0, 0
    assert_same(SOLVERS[name](prepared, y).x, expected)
    assert_same(SOLVERS[name](pickle.loads(pickle.dumps(prepared)), y).x, expected)


@cache
def large(m=3200, n=8000, per_column=12, nonzeros=40):
    """205 MB if it were dense, and too large to decompose."""
    rng = np.random.default_rng(3)
    rows, starts = rng.integers(m, size=n * per_column), per_column * np.arange(n + 1)
    A = sparse.csc_array((rng.standard_normal(len(rows)), rows, starts), shape=(m, n))
    x = np.zeros(n)
    x[rng.choice(n, nonzeros, replace=False)] = rng.choice([-1, 1], nonzeros) * (
        1 + rng.random(nonzeros)
    )
    return A, x, channels.AWGN(1e-6).sample(A @ x, rng)


LARGE_MODELS = {"prior": priors.BernoulliGaussian(0.005, 0.0, 2.0), "channel": channels.AWGN(1e-6)}
LARGE_SOLVERS = {
    "gamp": partial(ampcore.gamp, **LARGE_MODELS),
    "swamp": partial(ampcore.swamp, **LARGE_MODELS),
    "vamp": partial(ampcore.vamp, **LARGE_MODELS),
    "recover": ampcore.recover,
    "omp": partial(ampcore.omp, max_residual=0.06),
    "ls_omp": partial(ampcore.ls_omp, max_residual=0.06),
    "mp": partial(ampcore.mp, max_residual=0.06),
    "irls": lambda A, y: ampcore.irls(A, A @ large()[1]),
}


@pytest.mark.parametrize("name", LARGE_SOLVERS)
def test_a_large_matrix_is_solved_without_being_written_out(name):
    A, x, y = large()
    tracemalloc.start()
    try:
        found = LARGE_SOLVERS[name](A, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.converged
    assert metrics.nmse_db(found.x, x) < -45
    assert peak < 30e6


@pytest.mark.parametrize("p", [1.0, 0.5])
@pytest.mark.parametrize("radius", [0.0, 0.1])
@pytest.mark.parametrize("types", ["dd", "DD"])
def test_irls_from_products_finds_the_optimum_of_the_dense_matrix(monkeypatch, types, radius, p):
    A = problem(types, 24, 40)[0]
    y = A[:, [1, 8, 30]] @ [1.0, -2.0, 0.5]
    solve = partial(ampcore.irls, y=y, p=p, max_residual=radius, callback=id)
    monkeypatch.setattr(sparse_module, "SMALL_ENTRIES", 0)
    assert_same(solve(sparse.csr_array(A)).x, solve(A).x, 1e-4)


def test_ep_refuses_a_large_matrix_and_names_a_solver_that_works():
    A, _, y = large()
    with pytest.raises((TypeError, ValueError, MemoryError), match="vamp"):
        ampcore.ep(A, y, PRIOR, CHANNEL)


def test_a_large_thin_problem_converges_near_the_error_that_it_reports():
    m, n, rng = 10_000, 100_000, np.random.default_rng(0)
    entries = rng.standard_normal(10 * n), rng.integers(m, size=10 * n), 10 * np.arange(n + 1)
    A = sparse.csc_array(entries, shape=(m, n))
    prior, channel = priors.BernoulliGaussian(0.01, 0.0, 1.0), channels.AWGN(1e-6)
    x = prior.sample(n, rng)
    fit = ampcore.gamp(A, channel.sample(A @ x, rng), prior, channel, max_iter=150)
    assert metrics.nmse_db(fit.x, x) < -66
    assert fit.var.sum() == pytest.approx(np.sum((fit.x - x) ** 2), rel=0.3)


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("name", ["omp", "ls_omp", "mp", "thresholding"])
def test_pursuits_on_a_thin_matrix_match_the_dense_one(instruction_set, name, types):
    rng = np.random.default_rng(0)
    A = ampcore.matrices.gaussian(301, 503, rng, types[0]) * (rng.random((301, 503)) < 0.02)
    y = ampcore.matrices.gaussian(301, 3, rng, types[1])
    found, expected = (
        getattr(ampcore, name)(B, y, n_nonzero=40).x for B in (sparse.csr_array(A), A)
    )
    assert_same(found, expected, 1e-3 if types[0] in "fF" else 1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_sweeps_settle_quickly_on_short_columns(seed):
    m, n, rng = 1000, 2500, np.random.default_rng(seed)
    entries = rng.standard_normal(12 * n), rng.integers(m, size=12 * n), 12 * np.arange(n + 1)
    A, prior = sparse.csc_array(entries, shape=(m, n)), priors.BernoulliGaussian(0.1, 0.0, 1.0)
    x = prior.sample(n, rng)
    y = CHANNEL.sample(A @ x, rng)
    fit = ampcore.swamp(A, y, prior, CHANNEL, max_iter=60)
    assert metrics.nmse_db(fit.x, x) < metrics.nmse_db(metrics.genie(A, y, x, 1e-4), x) + 1.5
