"""Matrix-free operators, compared with the dense matrices that they stand for."""

import pickle
import threading
from collections import Counter
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pylops
import pytest
from numpy.testing import assert_array_equal
from scipy import fft
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from test_sparse import CHANNEL, PRIOR, SOLVERS, TYPES, assert_same, fixed_length, problem

import ampcore
from ampcore import channels, matrices, metrics, priors

FROM_PRODUCTS = [name for name in SOLVERS if name != "ep"]
PURSUITS = ["omp", "joint omp", "ls_omp", "mp", "weak_mp", "thresholding"]
M, N = 700, 1500  # just too many entries to be written out
SPARSE_PRIOR, QUIET = priors.BernoulliGaussian(0.02, 0.0, 1.0), channels.AWGN(1e-8)


class Duck:
    """The least that an operator needs. It counts its products."""

    def __init__(self, A):
        self.array, self.adjoint, self.shape, self.dtype = A, A.conj().T, A.shape, A.dtype
        self.calls, self.threads = Counter(), set()

    def count(self, name):
        self.calls[name] += 1
        self.threads.add(threading.get_ident())

    def matvec(self, x):
        self.count("matvec")
        assert x.shape == (self.shape[1],)
        return self.array @ x

    def rmatvec(self, s):
        self.count("rmatvec")
        assert s.shape == (self.shape[0],)
        return self.adjoint @ s


class WithSquares(Duck):
    def __init__(self, A):
        super().__init__(A)
        self.squares = np.abs(A) ** 2

    def squared_matvec(self, v):
        self.count("squared_matvec")
        return self.squares @ v

    def squared_rmatvec(self, v):
        self.count("squared_rmatvec")
        return self.squares.T @ v


class Thrifty(Duck):
    """Overwrites its argument, and returns the same buffer every time."""

    def __init__(self, A):
        super().__init__(A)
        self.buffer = np.empty(max(A.shape), A.dtype)

    def through_buffer(self, product, vector):
        vector[:], self.buffer[: len(product)] = 7, product
        return self.buffer[: len(product)]

    def matvec(self, x):
        return self.through_buffer(self.array @ x, x)

    def rmatvec(self, s):
        return self.through_buffer(self.adjoint @ s, s)


class PartialDCT(Duck):
    """Rows of a DCT with random signs: orthogonal, and each of length 3."""

    def __init__(self, m, n, dtype=float):
        rng = np.random.default_rng(0)
        self.signs = rng.choice([-3, 3], n).astype(dtype)
        self.rows, self.shape, self.dtype = rng.permutation(n)[:m], (m, n), dtype
        self.calls, self.threads = Counter(), set()

    def matvec(self, x):
        self.count("matvec")
        return fft.dct(self.signs * x, norm="ortho")[self.rows]

    def rmatvec(self, s):
        self.count("rmatvec")
        spectrum = np.zeros(self.shape[1], s.dtype)
        spectrum[self.rows] = s
        return self.signs * fft.idct(spectrum, norm="ortho")


def namespace(A, **changes):
    """An operator without a dtype."""
    members = {"shape": A.shape, "matvec": A.__matmul__, "rmatvec": A.conj().T.__matmul__}
    return SimpleNamespace(**members | changes)


def from_pylops(A):
    return pylops.MatrixMult(A, dtype=A.dtype)


@cache
def large(types="dd", mean=0.0):
    rng = np.random.default_rng(1)
    A = matrices.nonzero_mean(M, N, mean, rng, np.dtype(types[0]))
    x = SPARSE_PRIOR.sample(N, rng, complex if types[1] in "FD" else float)
    return A, x, QUIET.sample(A @ x, rng).astype(types[1])


@pytest.mark.parametrize("wrap", [aslinearoperator, from_pylops, namespace, Thrifty])
@pytest.mark.parametrize("name", FROM_PRODUCTS)
def test_small_operators_of_every_kind_agree_with_the_dense_matrix(name, wrap):
    A, y = problem()
    assert_same(SOLVERS[name](wrap(A), y).x, SOLVERS[name](A, y).x, 1e-6)


@pytest.mark.parametrize("shape", [(60, 100), (70, 40)])
@pytest.mark.parametrize("types", TYPES[:-1])
@pytest.mark.parametrize("name", ["gamp", "vamp", "omp"])
def test_small_operators_of_every_type(instruction_set, name, types, shape):
    A, Y = problem(types, *shape, (2,))
    tolerance = 2e-3 if types[0] in "fF" else 1e-6
    assert_same(SOLVERS[name](Duck(A), Y).x, SOLVERS[name](A, Y).x, tolerance)


def test_a_complex_operator_need_not_declare_it():
    A, y = problem("DD")
    assert_same(SOLVERS["omp"](namespace(A), y).x, SOLVERS["omp"](A, y).x)


def test_an_integer_operator_works_in_double_precision():
    A, y = problem()
    A = (10 * A).astype(np.int8)
    assert_same(SOLVERS["omp"](aslinearoperator(A), y).x, SOLVERS["omp"](A, y).x)


def test_a_prepared_small_operator_is_written_out_once_from_its_short_side():
    A, y = problem()
    prepared = ampcore.prepare(operator := Duck(A))
    assert operator.calls.total() <= len(A) + 3
    SOLVERS["omp"](prepared, y), SOLVERS["gamp"](prepared, y)
    assert operator.calls.total() <= len(A) + 10


@pytest.mark.parametrize("side", [12, 64])
@pytest.mark.parametrize("name", ["recover", "omp"])
def test_pylops_operators_on_images(name, side):
    rng = np.random.default_rng(4)
    kept = np.sort(rng.permutation(side**2)[: side**2 // 2])
    dims = (side, side)
    signs = pylops.Diagonal(rng.choice([-1.0, 1.0], dims))
    A = pylops.Restriction(side**2, kept) @ pylops.signalprocessing.DCT(dims) @ signs
    x = np.zeros(side**2)
    x[rng.permutation(side**2)[: side // 2]] = 1 + rng.random(side // 2)
    y = QUIET.sample(A.matvec(x), rng)
    found = ampcore.omp(A, y, n_nonzero=side // 2) if name == "omp" else ampcore.recover(A, y)
    assert metrics.nmse_db(found.x, x) < -50


@pytest.mark.parametrize("types", TYPES[:-1])
@pytest.mark.parametrize("mean", [0.0, 0.05])
def test_gamp_on_a_large_operator(instruction_set, types, mean):
    A, x, y = large(types, mean)
    found, expected = (ampcore.gamp(each, y, SPARSE_PRIOR, QUIET) for each in (Duck(A), A))
    assert found.converged
    assert metrics.nmse_db(found.x, x) < -60
    assert_same(found.x, expected.x, 1e-3)


@pytest.mark.parametrize("types", ["dd", "FF", "fF"])
@pytest.mark.parametrize("name", ["vamp", "recover"])
def test_vamp_and_recover_on_a_large_operator(name, types):
    A, x, y = large(types)
    found = getattr(ampcore, name)(Duck(A), y, SPARSE_PRIOR, QUIET)
    assert found.converged
    assert found.x.dtype == y.dtype
    assert metrics.nmse_db(found.x, x) < -60


@pytest.mark.parametrize("decay", [0.7, 2.0])
def test_recover_does_not_write_out_a_large_operator(decay):
    A, rng = PartialDCT(3000, 8000), np.random.default_rng(6)
    x = rng.standard_normal(8000) * (1.0 + rng.permutation(8000)) ** -decay
    found = ampcore.recover(A, A.matvec(x))
    assert metrics.nmse_db(found.x, x) < -10
    assert A.calls.total() < 3000


def test_recover_moves_on_from_gamp_when_a_large_operator_is_ill_conditioned():
    _, x, _ = large()
    inner, gains = PartialDCT(M, N), np.geomspace(1, 0.02, M)
    mix, unmix = partial(fft.dct, norm="ortho"), partial(fft.idct, norm="ortho")
    A = LinearOperator(
        (M, N), lambda x: mix(gains * inner.matvec(x)), lambda s: inner.rmatvec(gains * unmix(s))
    )
    found = ampcore.recover(A, QUIET.sample(A @ x, rng=0))
    assert found.converged
    assert metrics.nmse_db(found.x, x) < -50


@pytest.mark.parametrize("name", PURSUITS)
@pytest.mark.parametrize("types", ["ff", "fF"])
def test_pursuits_on_a_large_operator(instruction_set, name, types):
    A, _, y = large(types)
    assert_same(SOLVERS[name](prepared_large(types[0]), y).x, SOLVERS[name](A, y).x, 1e-4)


@cache
def prepared_large(kind):
    return ampcore.prepare(Duck(large(2 * kind)[0]))


@pytest.mark.parametrize("name", ["omp", "ls_omp", "irls"])
@pytest.mark.parametrize("kind", ["d", "D"])
def test_pursuits_are_exact_with_estimated_column_norms(name, kind):
    inner, rng = PartialDCT(4200, 6000), np.random.default_rng(5)
    gains = rng.uniform(0.5, 2, 6000) * (np.exp(1j * np.arange(6000)) if kind == "D" else 1)
    gains[::50] = 0
    A = LinearOperator(
        inner.shape, lambda x: inner.matvec(gains * x), lambda s: gains.conj() * inner.rmatvec(s)
    )
    x = SPARSE_PRIOR.sample(6000, rng, kind) * (gains != 0) * (np.arange(6000) < 1000)
    found = getattr(ampcore, name)(A, A @ x)
    assert found.converged
    assert_same(found.x, x, 1e-7)
    assert inner.calls.total() < (4200 if name != "irls" else 20_000)


def test_norms_found_for_one_signal_do_not_change_the_next():
    inner, rng = PartialDCT(4200, 6000), np.random.default_rng(5)
    gains = rng.uniform(0.5, 2, 6000)
    A = LinearOperator(
        inner.shape, lambda x: inner.matvec(gains * x), lambda s: gains * inner.rmatvec(s)
    )
    y = rng.standard_normal(4200)
    first, second = ampcore.omp(A, np.column_stack([y, y]), n_nonzero=30).x.T
    np.testing.assert_array_equal(second, first)


@fixed_length
@pytest.mark.parametrize("remove_mean", [True, False])
@pytest.mark.parametrize("types", TYPES)
def test_with_its_squares_gamp_iterates_as_on_the_dense_matrix(instruction_set, types, remove_mean):
    A, Y = problem(types, signals=(2,))
    options = {"remove_mean": remove_mean, "damping": 0.3, "tol": 0, "max_iter": 8}
    operator = WithSquares(A)
    found, expected = (SOLVERS["gamp"](each, Y, **options) for each in (operator, A))
    tolerance = 1e-3 if types[0] in "fF" else 1e-9
    assert_same(found.x, expected.x, tolerance)
    assert_same(found.var, expected.var, tolerance)
    assert min(operator.calls["squared_matvec"], operator.calls["squared_rmatvec"]) >= 16


def test_squares_give_a_large_operator_its_column_norms():
    A, _, y = large()
    operator = WithSquares(A)
    assert_same(SOLVERS["omp"](operator, y).x, SOLVERS["omp"](A, y).x)
    assert operator.calls.total() < 40


@pytest.mark.parametrize("wrong", [np.negative, np.zeros_like, lambda v: 2 * v])
def test_squares_that_cannot_be_right_are_refused(wrong):
    operator = WithSquares(problem()[0])
    operator.squared_matvec = lambda v: wrong(operator.squares @ v)
    with pytest.raises(ValueError, match="squared_matvec and squared_rmatvec"):
        ampcore.prepare(operator)


@fixed_length
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["gamp", "vamp"])
def test_orthogonal_rows_cost_one_product_each_way(name, dtype):
    A, x = PartialDCT(M, N, dtype), large()[1]
    y = QUIET.sample(A.matvec(x), rng=0)
    solve, counts = partial(getattr(ampcore, name), A, y, SPARSE_PRIOR, QUIET), []
    for max_iter in (3, 8):
        A.calls.clear()
        solve(tol=0, max_iter=max_iter)
        counts.append(A.calls.copy())
    assert counts[1] - counts[0] == {"matvec": 5, "rmatvec": 5}
    assert counts[0].total() < 30
    dense = fft.dct(np.diag(A.signs), axis=0, norm="ortho")[A.rows]
    assert_same(solve().x, getattr(ampcore, name)(dense, y, SPARSE_PRIOR, QUIET).x, 1e-3)


@pytest.mark.parametrize("name", ["gamp", "vamp", "omp"])
def test_an_operator_may_reuse_its_arguments_and_results(name):
    A, _, y = large("fF")
    options = {} if name == "omp" else {"prior": SPARSE_PRIOR, "channel": QUIET}
    before, solve = y.copy(), partial(SOLVERS[name], y=y, **options)
    assert_same(solve(Thrifty(A)).x, solve(Duck(A)).x, 1e-5)
    assert_array_equal(y, before)


@pytest.mark.parametrize("name", ["gamp", "vamp", "recover", "omp"])
def test_a_large_operator_is_called_from_the_callers_thread_alone(name):
    A = PartialDCT(M, N)
    Y = np.transpose([A.matvec(x) for x in PRIOR.sample((4, N), rng=0)])
    SOLVERS[name](A, CHANNEL.sample(Y, rng=1), workers=2)
    assert A.threads == {threading.get_ident()}


@pytest.mark.parametrize("name", ["swamp", "ep"])
def test_solvers_that_need_columns_name_one_that_works(name):
    A, y = problem()
    with pytest.raises(TypeError, match=f"{name} needs the columns.*gamp"):
        getattr(ampcore, name)(Duck(A), y, PRIOR, CHANNEL)


@pytest.mark.parametrize("name", FROM_PRODUCTS)
def test_a_wrong_adjoint_is_reported(name):
    A, y = problem("DD")
    for wrong in (A.T, 1.05 * A.conj().T, -A.conj().T, A.conj().T[::-1], 0 * A.T):
        with pytest.raises(ValueError, match="not the adjoint"):
            SOLVERS[name](namespace(A, rmatvec=wrong.__matmul__), y)


def test_a_wrong_adjoint_with_integer_entries_is_not_missed_by_chance():
    for n in range(3, 60):
        shift = partial(np.roll, shift=1)
        with pytest.raises(ValueError, match="not the adjoint"):
            ampcore.prepare(SimpleNamespace(shape=(n, n), matvec=shift, rmatvec=shift))


@pytest.mark.parametrize("method", ["matvec", "rmatvec"])
@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda v: v[1:], ValueError, "returned shape"),
        (lambda v: v.reshape(2, -1), ValueError, "returned shape"),
        (lambda v: None, ValueError, "returned shape"),
        (lambda v: v * np.nan, ValueError, "returned NaN"),
        (lambda v: v + np.inf, ValueError, "returned NaN or infinity"),
        (lambda v: v.astype(str), TypeError, "must return numbers"),
    ],
)
def test_bad_products_are_reported(method, spoil, error, message):
    A, y = problem()
    product = getattr(namespace(A), method)
    with pytest.raises(error, match=f"A's {method} {message}"):
        ampcore.recover(namespace(A, **{method: lambda v: spoil(product(v))}), y)


def test_a_real_operator_with_a_complex_adjoint_is_reported():
    A, y = problem()
    with pytest.raises(TypeError, match="rmatvec returned complex"):
        ampcore.recover(namespace(A, rmatvec=lambda s: A.T @ s + 0j), y)


def test_products_may_be_columns_or_lists():
    A, y = problem()
    operator = namespace(A, matvec=lambda x: (A @ x)[:, None], rmatvec=lambda s: list(s @ A))
    assert_same(SOLVERS["omp"](operator, y).x, SOLVERS["omp"](A, y).x)


def test_incomplete_operators_are_refused():
    A = problem()[0]
    for operator in (
        SimpleNamespace(shape=A.shape, matvec=A.__matmul__),
        LinearOperator(A.shape, A.__matmul__),
        namespace(A, rmatvec=None),
        namespace(A, shape=None),
        namespace(A, shape=(60,)),
        namespace(A, shape=(60.0, 100)),
    ):
        with pytest.raises(TypeError, match=r"rmatvec|shape"):
            ampcore.prepare(operator)
    with pytest.raises(ValueError, match="at least one row"):
        ampcore.prepare(namespace(A[:0]))


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, None])
@pytest.mark.parametrize("method", ["matvec", "rmatvec"])
@pytest.mark.parametrize("name", FROM_PRODUCTS)
def test_a_failure_in_mid_solve_reaches_the_caller(name, method, error):
    A = PartialDCT(4200, 6000)
    y, prepared = A.matvec(PRIOR.sample(6000, rng=0)), ampcore.prepare(A)
    product, last = getattr(A, method), A.calls[method] + (name != "thresholding") * 3

    def failing(vector):
        if A.calls[method] < last:
            return product(vector)
        if error:
            raise error("from the operator")
        return np.nan * product(vector)

    setattr(A, method, failing)
    with pytest.raises(error or ValueError, match="from the operator" if error else "NaN"):
        SOLVERS[name](prepared, y)


@pytest.mark.parametrize("shape", [(60, 100), (M, N)])
@pytest.mark.parametrize("name", ["gamp", "vamp", "omp"])
def test_a_prepared_operator_can_be_pickled(name, shape):
    A = PartialDCT(*shape)
    y, prepared = A.matvec(PRIOR.sample(shape[1], rng=0)), ampcore.prepare(A)
    expected = SOLVERS[name](prepared, y).x
    assert_same(SOLVERS[name](pickle.loads(pickle.dumps(prepared)), y).x, expected)
