"""Whatever comes in, a result is finite and agrees with itself, or the error is a documented one.

The cases are the same in every run. AMPCORE_CASES=10000 draws that many new ones for each test.
"""

import os
import re
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import ampcore
from ampcore import ConvergenceWarning, Status, channels, priors

CASES = int(os.environ.get("AMPCORE_CASES", 0))
PROFILE = settings(
    max_examples=CASES or 25,
    derandomize=not CASES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
MESSAGE_PASSING = ["gamp", "swamp", "vamp", "ep", "recover", "gibbs"]
PURSUITS = ["omp", "ls_omp", "mp", "weak_mp", "thresholding", "irls"]


def one_of(*values):
    return st.sampled_from(values)


STRUCTURES = {
    "random": lambda A, rng: A,
    "mostly zero": lambda A, rng: A * (rng.random(A.shape) < 0.25),
    "small integers": lambda A, rng: np.round(A),
    "zero": lambda A, rng: 0 * A,
    "constant": lambda A, rng: 0 * A + 1,
    "large mean": lambda A, rng: A + 10.0 ** rng.integers(1, 9),
    "rank one": lambda A, rng: A[:, :1] * A[:1],
    "nearly rank one": lambda A, rng: A[:, :1] * A[:1] + 10.0 ** -rng.integers(3, 16) * A,
    "repeated columns": lambda A, rng: A[:, np.arange(A.shape[1]) // 2],
    "repeated rows": lambda A, rng: A[np.arange(len(A)) // 2],
    "uneven columns": lambda A, rng: A * 10.0 ** rng.uniform(-9, 0, A.shape[1]),
    "uneven rows": lambda A, rng: A * 10.0 ** rng.uniform(-9, 0, (len(A), 1)),
    "identity": lambda A, rng: np.eye(*A.shape),
}
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
KINDS = LAYOUTS | {
    "prepared": ampcore.prepare,
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
    "coo": sparse.coo_matrix,
    "operator": aslinearoperator,
}
# Around the widths of the vector registers and of the kernels' blocks.
SIZES = one_of(5, 1, 2, 3, 4, 6, 7, 8, 9, 12, 15, 16, 17, 31, 33, 65, 0)
TYPES = one_of(*"dddffDDFq?")
EXPONENTS = one_of(*[0] * 12, -3, 3, -12, 12, -12, 12, -16, 15, -30, 30, -130, 130, -310, 300)


def cast(array, dtype, exponent):
    dtype = np.dtype(dtype)
    array = array if dtype.kind == "c" else array.real
    if dtype.kind in "ib":
        return np.clip(np.round(array), -1e15, 1e15).astype(dtype)
    with np.errstate(all="ignore"):
        return (array * 10.0**exponent).astype(dtype)


@dataclass(frozen=True)
class Case:
    m: int
    n: int
    signals: int | None
    structure: str
    kind: str
    layout: str
    content: str
    types: tuple[str, str]
    exponents: tuple[int, int]
    seed: int

    def arrays(self):
        rng = np.random.default_rng(self.seed)

        def normal(*shape):
            return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)

        A = normal(self.m, self.n)
        A = STRUCTURES[self.structure](A if self.types[0] in "FD" else A.real, rng)
        batch = () if self.signals is None else (self.signals,)
        noise = normal(self.m, *batch)
        y = {
            "explained": A @ (normal(self.n, *batch).real * (rng.random((self.n, *batch)) < 0.3)),
            "noise": noise,
            "zero": 0 * noise,
            "constant": 0 * noise + 1,
            "heavy tails": noise**7,
        }[self.content]
        return tuple(map(cast, (A, y), self.types, self.exponents))

    def excuses(self, A, y):
        """The documented errors that this case may meet. An ordinary one has none."""
        found = []
        if 0 in A.shape:
            found.append("A must have at least one row")
        if not (np.isfinite(A).all() and np.isfinite(y).all()):
            found.append("NaN or infinity")
        if max(map(abs, self.exponents)) > 3:
            found += [
                "the entries of a .* A must be",
                "outside the range",
                "too large or too small",
            ]
        if self.kind == "operator" and self.exponents[0] < -300:
            found.append("not the adjoint")  # its own products have lost their digits
        if self.kind == "operator" and self.exponents[0] >= 300:
            found.append("returned NaN or infinity")  # its own products overflow
        return found


PROBLEMS = st.builds(
    Case,
    SIZES,
    SIZES,
    one_of(None, None, None, None, None, 1, 2, 9, 0),
    one_of("random", *STRUCTURES),
    one_of(*KINDS),
    one_of(*LAYOUTS),
    one_of("explained", "explained", "noise", "zero", "constant", "heavy tails"),
    st.tuples(TYPES, TYPES),
    st.tuples(EXPONENTS, EXPONENTS),
    st.integers(0, 2**16),
)
PRIORS = one_of(
    priors.BernoulliGaussian(),
    priors.BernoulliGaussian(0.2, 0.0, 1.0),
    priors.BernoulliGaussian(0.01, None, None),
    priors.GaussianMixture(),
    priors.Gaussian(),
    priors.Gaussian(1.0, 1e-6),
    priors.Laplace(),
    priors.Laplace(1.0),
    priors.Flat(),
    priors.NonNegative(),
    priors.Discrete([0, 1]),
)
CHANNELS = one_of(
    channels.AWGN(),
    channels.AWGN(0.0),
    channels.AWGN(1e-2),
    channels.Outliers(),
    channels.Outliers(0.1, 1e-4, 1.0),
    channels.Sign(),
    channels.Probit(),
    channels.Logistic(1.0),
    channels.Quantized([-1.0, 1.0]),
)
MISMATCHES = [
    "limits x",
    "gibbs needs the prior",
    "needs real",
    "is real",
    "with complex data",
    "complex y",
    "needs the columns of A",
]


def attempt(call, excuses):
    """The result, with a warning just if it says that it failed; None after an excused error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except (ValueError, TypeError) as error:
            if any(re.search(excuse, str(error)) for excuse in excuses):
                return None
            raise
    expected = [] if np.all(result.converged) else [ConvergenceWarning]
    assert [w.category for w in caught] == expected, [(w.filename, w.lineno) for w in caught]
    return result


def check_result(result, A, y):
    is_complex = "c" in (A.dtype.kind, y.dtype.kind)
    assert result.x.dtype.char == "dDfF"[2 * (A.dtype.char in "fF") + is_complex]
    assert result.x.shape == result.support.shape == (A.shape[1], *y.shape[1:])
    assert np.isfinite(result.x).all()
    assert np.isfinite(result.residual_norm).all()
    assert np.shape(result.status) == np.shape(result.n_iter) == y.shape[1:]
    assert Status.RUNNING not in np.atleast_1d(result.status)
    assert repr(result)


def norms(array):
    return np.hypot.reduce(np.abs(array), axis=0)


def check_residual(result, A, y):
    """Returns the rounding error that was allowed."""
    precision = np.finfo(result.x.dtype)
    epsilon = max(precision.eps, np.finfo(np.result_type(y, 1.0)).eps)
    A, y, x = (array.astype(np.clongdouble) for array in (A, y, result.x))
    bound = norms(y) + norms(np.abs(A) @ np.abs(x))
    slack = 4 * epsilon**0.5 * bound + precision.tiny * (1 + np.abs(A).sum())
    slack = slack + epsilon * ~y.any(axis=0)  # y = 0 has no scale, so the solvers take 1
    assert np.all(np.abs(result.residual_norm - norms(y - A @ x)) <= slack)
    return slack


@pytest.mark.parametrize("name", MESSAGE_PASSING)
@PROFILE
@given(PROBLEMS, PRIORS, CHANNELS, one_of(1, 3, 10, 30), one_of(None, None, 1.0, 0.3))
def test_message_passing(name, case, prior, channel, max_iter, damping):
    A, y = case.arrays()
    measures_values = isinstance(channel, channels.AWGN | channels.Outliers)
    y = y if measures_values else y.real > 0
    options = {} if damping is None or name in ("recover", "gibbs") else {"damping": damping}
    solve, given_y = getattr(ampcore, name), LAYOUTS[case.layout](y)
    fit = attempt(
        lambda: solve(KINDS[case.kind](A), given_y, prior, channel, max_iter=max_iter, **options),
        case.excuses(A, y) + MISMATCHES,
    )
    if fit is None:
        return
    check_result(fit, A, y)
    assert np.all(np.isfinite(fit.var) & (fit.var >= 0))
    assert np.all((fit.support_prob >= 0) & (fit.support_prob <= 1))
    assert_array_equal(fit.support, fit.support_prob > 0.5)
    assert np.all(fit.n_iter <= max_iter)
    assert np.all(fit.converged == (np.asarray(fit.status) == Status.CONVERGED))
    if measures_values:
        check_residual(fit, A, y)


@pytest.mark.parametrize("name", PURSUITS)
@PROFILE
@given(PROBLEMS, one_of(None, 0, 1, 3, 100), one_of(None, None, 1e-3, 0.5, 2.0), st.booleans())
def test_pursuits(name, case, n_nonzero, fraction, variant):
    A, y = case.arrays()
    largest = float(np.abs(y[np.isfinite(y)]).max(initial=0))
    limit = None if fraction is None else min(fraction * largest, 1e308)
    options = {"max_residual": limit} | {
        "omp": {"joint": variant and y.ndim == 2, "nonnegative": variant and y.ndim == 1},
        "mp": {"max_iter": 300},
        "weak_mp": {"max_iter": 300, "t": 1.0 if variant else 0.3},
        "irls": {"max_iter": 40, "p": 0.5 if variant else 1.0},
    }.get(name, {})
    if name != "irls":
        options["n_nonzero"] = n_nonzero
    codes = attempt(
        lambda: getattr(ampcore, name)(KINDS[case.kind](A), LAYOUTS[case.layout](y), **options),
        [*case.excuses(A, y), "needs real A and y"],
    )
    if codes is None:
        return
    check_result(codes, A, y)
    slack = check_residual(codes, A, y)
    assert_array_equal(codes.support, codes.x != 0)
    assert_array_equal(codes.x_sparse.toarray().reshape(codes.x.shape), codes.x)
    if options.get("n_nonzero") is not None:
        assert np.all(codes.support.sum(axis=0) <= n_nonzero)
    if options.get("nonnegative"):
        assert np.all(codes.x >= 0)
    status = np.asarray(codes.status)
    assert np.all((status != Status.EXACT_FIT) | (codes.residual_norm <= slack))
    assert np.all((status != Status.MAX_RESIDUAL) | (codes.residual_norm <= (limit or 0) + slack))
    if name != "irls":
        assert np.all(codes.residual_norm <= norms(y.astype(np.clongdouble)) + slack)


@pytest.mark.parametrize("name", MESSAGE_PASSING + PURSUITS)
def test_an_answer_beyond_single_precision_is_refused(name):
    A = ampcore.matrices.gaussian(12, 4, 0, np.float32)
    models = (priors.Gaussian(), channels.AWGN()) if name in MESSAGE_PASSING else ()
    with pytest.raises(ValueError, match="outside the range of float32"):
        getattr(ampcore, name)(A, A @ np.full(4, 1e60), *models)


@pytest.mark.parametrize(("name", "options"), [("irls", {"p": 0.5}), ("omp", {"joint": True})])
def test_subnormal_complex_measurements_are_refused(name, options):
    with pytest.raises(ValueError, match="y is outside the range"):
        getattr(ampcore, name)(np.eye(2), np.full((2, 2), 1e-310j), **options)


@pytest.mark.parametrize("name", ["irls", "omp"])
def test_the_compiled_searches_solve_subnormal_measurements(name):
    y = np.array([1e-310j, 3e-311])
    np.testing.assert_allclose(getattr(ampcore, name)(np.eye(2), y).x, y, 1e-9)


def test_irls_takes_a_max_residual_of_any_size():
    assert not ampcore.irls(np.eye(2), np.ones(2), max_residual=1e300).x.any()


INDEX_ARRAYS = {
    "csr": ["indices", "indptr", "data"],
    "csc": ["indices", "indptr", "data"],
    "bsr": ["indices", "indptr", "data"],
    "coo": ["row", "col", "data"],
    "dia": ["offsets", "data"],
}


@settings(PROFILE, max_examples=CASES or 100)
@given(
    one_of(*MESSAGE_PASSING, *PURSUITS),
    one_of(*INDEX_ARRAYS),
    st.integers(0, 2),
    st.integers(0, 40),
    one_of(None, -1, 0, 1, 5, 6, 7, 8, 100, 2**31 - 1, -(2**31)),
)
def test_malformed_sparse_indices(name, form, part, place, value):
    """One index is overwritten, or one array is cut short. The matrix may still be well formed."""
    rng = np.random.default_rng(0)
    A = sparse.coo_array(rng.standard_normal((6, 8)) * (rng.random((6, 8)) < 0.5)).asformat(form)
    y, field = rng.standard_normal(6), INDEX_ARRAYS[form][part % len(INDEX_ARRAYS[form])]
    array = getattr(A, field)
    if value is None:
        setattr(A, field, array[: place % len(array)])
    else:
        array[place % len(array)] = value
    models = (priors.Gaussian(), channels.AWGN()) if name in MESSAGE_PASSING else ()
    options = {"max_iter": 5} if models or name == "irls" else {"n_nonzero": 3}
    result = attempt(
        lambda: getattr(ampcore, name)(A, y, *models, **options), ["not a well-formed"]
    )
    if result is not None:
        check_result(result, A.toarray(), y)
        check_residual(result, A.toarray(), y)


@PROFILE
@given(
    one_of(1e-6, 0.01, 0.2, 1.0),
    one_of(0, -12, 12, -130, 130, 300),
    one_of(
        channels.AWGN(0.0), channels.AWGN(1e-2), channels.Outliers(0.1, 1e-4, 1.0), channels.Sign()
    ),
    one_of(0.5, 1e-9, 0.01, 1.0, 3.0, 1e9),
)
def test_state_evolution(rate, exponent, channel, ratio):
    prior = priors.BernoulliGaussian(rate, 0.0, 10.0**exponent)
    evolution = ampcore.state_evolution(prior, channel, ratio, max_iter=3)
    assert np.isfinite(evolution.mse).all()
    assert np.all((evolution.nmse >= 0) & (evolution.nmse <= 1 + 1e-6))
