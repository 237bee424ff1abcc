"""The eight contracts that every solver keeps. A new solver adds a row to SOLVERS."""

import _thread
import multiprocessing
import os
import pickle
import threading
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ampcore
from ampcore import ConvergenceWarning, Status, channels, matrices, priors


def models(x_unit, y_unit):
    return {
        "prior": priors.BernoulliGaussian(0.1, 0.0, x_unit**2),
        "channel": channels.AWGN(1e-8 * y_unit**2),
    }


@dataclass(frozen=True)
class Solver:
    name: str
    # What it needs besides A and y to fit noiseless data, given the size of x and of y.
    settings: Callable = lambda x_unit, y_unit: {}
    # "iterative": takes max_iter, tol, start and callback. "posterior": returns a Fit.
    # "models": takes a prior and a channel. "in-place": never copies a contiguous A.
    traits: str = ""
    accuracy: float = 1e-3  # the relative error that those settings leave on an easy problem

    def __call__(self, A, y, x_unit=1.0, y_unit=1.0, **options):
        return getattr(ampcore, self.name)(A, y, **self.settings(x_unit, y_unit) | options)


SOLVERS = [
    Solver("gamp", models, "iterative posterior models in-place"),
    Solver("swamp", models, "iterative posterior models"),
    Solver("vamp", models, "iterative posterior models"),
    Solver("ep", models, "iterative posterior models"),
    Solver("recover", traits="iterative posterior"),
    Solver("gibbs", traits="iterative posterior"),
    Solver("omp", traits="in-place", accuracy=1e-5),
    Solver("ls_omp", accuracy=1e-5),
    Solver("mp", accuracy=1e-5),
    Solver("weak_mp", accuracy=1e-5),
    Solver("thresholding", accuracy=1e-5),
    Solver("irls", traits="iterative", accuracy=1e-5),
]


def solvers(trait=None):
    chosen = [solver for solver in SOLVERS if trait is None or trait in solver.traits.split()]
    return pytest.mark.parametrize("solve", chosen, ids=lambda solver: solver.name)


def easy(m=48, n=64, signals=None, dtype=float, non_zeros=4):
    """A, x and y = Ax. The last columns are never in the support."""
    rng = np.random.default_rng(0)
    A, x = matrices.gaussian(m, n, rng, dtype), np.zeros((n, signals or 1))
    for column in x.T:
        places = rng.choice(n - 4, non_zeros, replace=False)
        column[places] = rng.choice([-1, 1], non_zeros) * rng.uniform(1, 1.5, non_zeros)
    x = x if signals else x[:, 0]
    return A, x, A @ x


def assert_near(found, expected, tolerance=1e-9):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)


# 1. Units do not matter.


@solvers()
@pytest.mark.parametrize(("dtype", "tolerance"), [("d", 1e-9), ("D", 1e-9), ("f", 1e-4)])
@pytest.mark.parametrize(
    ("a", "b"), [(1, 1e-12), (1, 1e12), (1e-12, 1), (1e12, 1), (1e-12, 1e12), (1e12, 1e-12)]
)
def test_scaling_the_data_scales_the_answer(solve, a, b, dtype, tolerance):
    A, _, y = easy(dtype=dtype)
    expected, fit = solve(A, y), solve(a * A, b * y, b / a, b)
    assert_near(fit.x.astype(complex) * (a / b), expected.x, tolerance)
    assert_array_equal(fit.support, expected.support)
    assert fit.status is expected.status
    if dtype != "f":
        assert fit.n_iter == expected.n_iter
        assert fit.residual_norm / b == pytest.approx(expected.residual_norm, rel=1e-4, abs=1e-12)


@solvers("models")
@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize(
    "channel_in",
    [
        lambda unit: channels.Outliers(0.1, 1e-4 * unit**2, unit**2),
        lambda unit: channels.Probit(1e-2 * unit**2),
        lambda unit: channels.Sign(),
    ],
    ids=["Outliers", "Probit", "Sign"],
)
def test_scaling_holds_for_every_channel(solve, channel_in, unit):
    A, _, z = easy(m=128)
    expected = solve(A, channel_in(1).sample(z, 0), channel=channel_in(1))
    fit = solve(A, channel_in(unit).sample(unit * z, 0), unit, channel=channel_in(unit))
    assert_near(fit.x / unit, expected.x, 1e-8)
    assert_near(fit.var / unit**2, expected.var, 1e-6)
    assert fit.n_iter == expected.n_iter


# 2. Any ordinary array works.


def read_only(array, _):
    array.flags.writeable = False
    return array


def memory_mapped(array, path):
    np.save(path / f"{array.ndim}.npy", array)
    return np.load(path / f"{array.ndim}.npy", mmap_mode="r")


def unaligned(array, _):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def in_pandas(array, _):
    return pd.DataFrame(array) if array.ndim == 2 else pd.Series(array)


FORMS = {
    "fortran": lambda array, _: np.asfortranarray(array),
    "strided": lambda array, _: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array, _: array[::-1].copy()[::-1],
    "read-only": read_only,
    "memory-mapped": memory_mapped,
    "unaligned": unaligned,
    "byte-swapped": lambda array, _: array.astype(array.dtype.newbyteorder()),
    "lists": lambda array, _: array.tolist(),
    "pandas": in_pandas,
    "nullable-pandas": lambda array, _: in_pandas(array, _).astype("Float64"),
    "nothing-masked": lambda array, _: np.ma.array(array, mask=False),
    "prepared": lambda array, _: ampcore.prepare(array) if array.ndim == 2 else array,
}


@solvers()
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_array_does_not_matter(solve, form, tmp_path):
    A, _, y = easy()
    expected = solve(A, y).x
    assert_near(solve(FORMS[form](A, tmp_path), FORMS[form](y, tmp_path)).x, expected)


@solvers()
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_integers_and_booleans_are_read_as_float64(solve, dtype):
    A, x, _ = easy()
    mask = A > 0
    y = mask @ (x != 0).astype(int)
    fit = solve(mask.astype(dtype), y)
    assert fit.x.dtype == np.float64
    assert_near(fit.x, solve(mask.astype(float), y.astype(float)).x)


@solvers()
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("signals", [None, 13])
def test_inputs_are_not_changed(solve, order, signals):
    A, _, y = easy(signals=signals)
    given = [np.array(array, order=order) for array in (A, y)]
    solve(*given)
    assert_array_equal(given[0], A)
    assert_array_equal(given[1], y)


@solvers("in-place")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", "fd")
def test_a_contiguous_matrix_is_not_copied(solve, order, dtype):
    A, _, y = easy(1000, 1200, dtype=dtype)
    A = np.asarray(A, order=order)
    solve(*easy()[::2])  # imports
    tracemalloc.start()
    try:
        solve(A, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < A.nbytes / 2


@solvers()
def test_a_prepared_matrix_keeps_its_own_entries_and_survives_pickling(solve):
    A, _, y = easy()
    expected, prepared = solve(A, y).x, ampcore.prepare(A)
    A[:] = np.nan
    assert_array_equal(solve(prepared, y).x, expected)
    assert_array_equal(solve(prepared, y).x, expected)
    assert_array_equal(solve(pickle.loads(pickle.dumps(prepared)), y).x, expected)


# 3. Types follow the data.


@solvers()
@pytest.mark.parametrize("signals", [None, 13])
@pytest.mark.parametrize(
    "types", ["fff", "ddd", "FFF", "DDD", "fdf", "dfd", "fDF", "dFD", "FDF", "DFD"]
)
def test_the_matrix_sets_the_precision(solve, types, signals):
    of_A, of_y, of_x = types
    A, x, _ = easy(signals=signals, dtype=of_A)
    x = x * (0.6 + 0.8j) if of_y.isupper() else x
    fit = solve(A, (A @ x).astype(of_y))
    assert (fit.x.dtype, fit.support.dtype) == (of_x, bool)
    assert_near(fit.x, x, solve.accuracy)
    if "posterior" in solve.traits:
        assert fit.var.dtype == fit.support_prob.dtype == of_x.lower()


@solvers()
def test_a_complex_matrix_with_real_measurements_gives_complex(solve):
    A, x, y = easy()
    assert_near(solve(1j * A, y).x, -1j * x, solve.accuracy)


@solvers()
@pytest.mark.parametrize("signals", [None, 1, 3])
def test_results_have_the_shape_of_the_batch_and_are_frozen(solve, signals):
    A, x, y = easy(signals=signals)
    fit = solve(A, y)
    assert fit.x.shape == fit.support.shape == x.shape
    for name in ("converged", "status", "n_iter", "residual_norm"):
        assert np.shape(getattr(fit, name)) == x.shape[1:]
    assert_allclose(fit.residual_norm, np.linalg.norm(y - A @ fit.x, axis=0), 1e-6, 1e-12)
    with pytest.raises(AttributeError):
        fit.x = x
    twin = pickle.loads(pickle.dumps(fit))
    assert_array_equal(twin.x, fit.x)
    assert repr(twin) == repr(fit)
    assert len(repr(fit).splitlines()) < 8


# 4. Status is honest.


@solvers("iterative")
@pytest.mark.parametrize("signals", [None, 3])
def test_running_out_of_iterations_warns_once(solve, signals):
    A, _, y = easy(signals=signals)
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        fit = solve(A, y, max_iter=1)
    assert [warning.filename for warning in caught] == [__file__]
    assert not np.any(fit.converged)
    assert set(np.atleast_1d(fit.status)) == {Status.MAX_ITER}
    assert np.isfinite(fit.x).all()


@solvers("iterative")
@pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
@pytest.mark.parametrize("factor", [1, 0])
def test_no_tolerance_runs_every_iteration(solve, factor):
    A, x, y = easy()
    fit = solve(A, factor * y, tol=0, max_iter=150)
    assert fit.n_iter == 150
    assert_allclose(fit.x, factor * x, atol=3 * solve.accuracy)


@solvers()
def test_an_exact_fit_and_zero_measurements_are_successes(solve):
    A, x, y = easy()
    exact, zero = solve(A, y), solve(A, 0 * y)
    assert exact.converged
    assert_near(exact.x, x, solve.accuracy)
    assert_array_equal(exact.support, x != 0)
    assert zero.converged
    assert_array_equal(zero.x, 0)
    assert not zero.support.any()


HARD_MATRICES = {
    "rank-1": lambda: matrices.low_rank(40, 60, 1, 0),
    "kappa-1e12": lambda: matrices.ill_conditioned(40, 60, 1e12, 0),
    "rho-0.9999": lambda: matrices.column_correlated(40, 60, 0.9999, 0),
    "uneven-columns": lambda: matrices.gaussian(40, 60, 0) * np.geomspace(1e-8, 1e8, 60),
    "huge-mean": lambda: matrices.nonzero_mean(40, 60, 1e5, 0, "f"),
}


@solvers()
@pytest.mark.parametrize("matrix", HARD_MATRICES)
def test_a_hopeless_problem_has_a_finite_result_and_a_matching_warning(solve, matrix):
    y = np.random.default_rng(1).standard_cauchy(40)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = solve(HARD_MATRICES[matrix](), y)
    assert [warning.category for warning in caught] == [ConvergenceWarning] * (not fit.converged)
    assert np.isfinite([*fit.x, fit.residual_norm]).all()
    if "posterior" in solve.traits:
        assert np.all(np.isfinite(fit.var) & (fit.var >= 0))
        assert np.all((fit.support_prob >= 0) & (fit.support_prob <= 1))


# 5. Degenerate input has a right answer.


@solvers()
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "flaw", ["zero column", "constant column", "duplicate column", "zero row", "duplicate row"]
)
def test_a_degenerate_line_does_no_harm(solve, flaw, order):
    A, x, _ = easy()
    lines = A.T if flaw.endswith("column") else A
    lines[-1] = {"zero": 0.0, "constant": 0.125, "duplicate": lines[-2]}[flaw.split()[0]]
    fit = solve(np.asarray(A, order=order), A @ x)
    assert fit.converged
    if flaw == "zero column" and "posterior" in solve.traits and "models" not in solve.traits:
        x[-1] = fit.prior.rate * fit.prior.weights @ fit.prior.means  # the learned prior's mean
    assert_near(fit.x, x, solve.accuracy)


@solvers()
@pytest.mark.filterwarnings("ignore:.*do not bear out")
def test_twin_columns_share_their_coefficient(solve):
    A, x, y = easy()
    twin = np.flatnonzero(x)[0]
    A[:, -1] = A[:, twin]
    fit = solve(A, y)
    if "posterior" in solve.traits:  # either could hold it all
        assert fit.var[[twin, -1]].min() > 0.05 * x[twin] ** 2
    found = fit.x.copy()
    found[twin] += found[-1]
    assert_near(found[:-1], x[:-1], solve.accuracy)


@solvers()
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (2, 2), (40, 3)], ids=str)
def test_the_smallest_shapes_are_fitted(solve, shape):
    A = matrices.gaussian(*shape, 0)
    y = 1.3 * A[:, 0]
    # One number cannot show how much of it is noise, and an average over the noise needs three.
    is_told = len(A) <= {"recover": 1, "gibbs": 2}.get(solve.name, 0)
    fit = solve(A, y, **{"channel": channels.AWGN(0.0)} if is_told else {})
    assert fit.converged
    assert_near(A @ fit.x, y, 10 * solve.accuracy)


@solvers()
@pytest.mark.filterwarnings("ignore:.*do not bear out")
def test_a_constant_matrix_is_fitted(solve):
    A, y = np.full((6, 9), 0.5), np.ones(6)
    fit = solve(A, y)
    assert_near(A @ fit.x, y, 10 * solve.accuracy)
    if "posterior" in solve.traits:  # only the sum of x is measured
        assert fit.var.sum() > 0.1 * np.sum(fit.x**2)


@solvers()
def test_a_zero_matrix_gives_zero(solve):
    fit = solve(np.zeros((4, 6)), np.ones(4))
    assert_array_equal(fit.x, np.zeros(6))
    assert fit.residual_norm == pytest.approx(2)


@solvers("models")
def test_an_unmeasured_entry_keeps_its_prior(solve):
    A, _, y = easy()
    A[:, -1] = 0
    fit = solve(A, y, prior=priors.BernoulliGaussian(0.1, 0.5, 2.0))
    assert_allclose([fit.x[-1], fit.var[-1], fit.support_prob[-1]], [0.05, 0.2225, 0.1])


@solvers()
def test_an_empty_batch_gives_an_empty_result(solve):
    fit = solve(easy()[0], np.empty((48, 0)))
    assert fit.x.shape == fit.support.shape == (64, 0)
    assert fit.converged.shape == fit.n_iter.shape == (0,)
    assert repr(fit)


# 6. Bad input is refused at once.


def spoil(array, value):
    array = array.astype(np.result_type(array, type(value)))
    array.flat[-1] = value
    return array


BAD_ARRAYS = {
    "nan": (lambda array: spoil(array, np.nan), ValueError, "NaN"),
    "infinity": (lambda array: spoil(array, -np.inf), ValueError, "infinity"),
    "imaginary nan": (lambda array: spoil(array, complex(0, np.nan)), ValueError, "NaN"),
    "masked": (lambda array: np.ma.masked_greater(array, 0), ValueError, "masked"),
    "3-D": (lambda array: np.atleast_3d(array), ValueError, "shape"),
    "scalar": (lambda array: 1.0, ValueError, "shape"),
    "short": (lambda array: array[:-1], ValueError, "shape"),
    "no rows": (lambda array: array[:0], ValueError, "shape"),
    "ragged": (lambda array: [[1.0, 2.0], [3.0]], ValueError, "rectangular"),
    "text": (lambda array: array.astype(str), TypeError, "numbers"),
    "none": (lambda array: None, TypeError, "numbers"),
}


@solvers()
@pytest.mark.parametrize("name", ["A", "y"])
@pytest.mark.parametrize("flaw", BAD_ARRAYS)
def test_a_bad_array_is_refused_by_name_and_cause(solve, flaw, name):
    change, error, cause = BAD_ARRAYS[flaw]
    A, _, y = easy()
    with pytest.raises(error, match=rf"\b{name}\b.*{cause}|{cause}.*\b{name}\b"):
        solve(*((change(A), y) if name == "A" else (A, change(y))))


@solvers()
@pytest.mark.parametrize("option", [{"workers": 0}, {"workers": 1.5}, {"progress": "yes"}], ids=str)
def test_a_bad_shared_option_is_refused(solve, option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        solve(*easy()[::2], **option)


@solvers("iterative")
@pytest.mark.parametrize(
    "option",
    [
        {"max_iter": 0},
        {"max_iter": 2.5},
        {"tol": -1.0},
        {"tol": np.nan},
        {"callback": 3},
        {"start": "zeros"},
    ],
    ids=str,
)
def test_a_bad_iteration_option_is_refused(solve, option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        solve(*easy()[::2], **option)


@solvers("iterative")
def test_a_start_from_another_problem_is_refused(solve):
    for other in (easy(n=60), easy(signals=2), easy(dtype=complex)):
        start = solve(*other[::2])
        with pytest.raises(ValueError, match="start"):
            solve(*easy()[::2], start=start)


@solvers("models")
@pytest.mark.parametrize(
    ("option", "error", "message"),
    [
        ({"prior": channels.AWGN(1.0)}, TypeError, "prior"),
        ({"prior": priors.Gaussian}, TypeError, "prior"),
        ({"channel": "awgn"}, TypeError, "channel"),
        ({"prior": priors.Gaussian(var=np.ones(48))}, ValueError, "var"),
        ({"channel": channels.AWGN(np.ones(64))}, ValueError, "var"),
        ({"channel": channels.Sign()}, ValueError, r"\by\b"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(solve, option, error, message):
    with pytest.raises(error, match=message):
        solve(*easy()[::2], **option)


@solvers()
def test_work_beyond_any_memory_raises_memory_error(solve):
    with pytest.raises(MemoryError):
        solve(np.broadcast_to(1.0, (1000, 10**14)), np.ones(1000))


# 7. The same call gives the same answer.


@solvers()
def test_a_repeated_call_gives_the_same_bits(solve):
    A, _, y = easy()
    first = solve(A, y)
    solve(*easy(30, 20, 2, complex)[::2])
    assert_array_equal(solve(A, y).x, first.x)


@solvers()
@pytest.mark.parametrize("signals", [3, 14])
def test_an_answer_does_not_depend_on_its_batch(solve, signals):
    A, _, y = easy(signals=signals)
    y[:, 1] = 0
    batch = solve(A, y)
    for k in (0, 1, signals - 1):
        alone = solve(A, y[:, k])
        assert_near(batch.x[:, k], alone.x)
        assert (batch.n_iter[k], batch.status[k]) == (alone.n_iter, alone.status)


@solvers()
@pytest.mark.parametrize("signals", [None, 5, 14])
def test_an_answer_does_not_depend_on_workers(solve, signals):
    A, _, y = easy(240, 320, signals)
    assert_near(solve(A, y, workers=3).x, solve(A, y, workers=1).x)


# 8. A good guest.


def process_state():
    return (
        dict(os.environ),
        pickle.dumps(np.random.get_state()),  # noqa: NPY002 - the global generator is the subject
        np.geterr(),
        list(warnings.filters),
        threading.active_count(),
    )


@solvers()
def test_a_call_leaves_no_trace(solve, capfd):
    A, _, y = easy(240, 320, 3)
    before = process_state()
    solve(A, y, workers=2)
    assert process_state() == before
    assert capfd.readouterr() == ("", "")
    subnormal, one = np.array([1]).view(float), np.ones(1)
    assert (subnormal + subnormal).view(int) == 2  # not flushed to zero
    assert one + 1e-17 == one == one - 1e-17  # rounded to nearest


@solvers()
def test_progress_is_shown_on_request(solve, capfd):
    A, _, y = easy(signals=3)
    assert_array_equal(solve(A, y, progress=True).x, solve(A, y).x)
    assert "3/3" in capfd.readouterr().err


@solvers()
def test_threads_may_share_a_prepared_matrix(solve):
    A, _, y = easy(signals=8)
    prepared = ampcore.prepare(A)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda column: solve(prepared, column).x, y.T))
    assert_array_equal(found, [solve(A, column).x for column in y.T])


@solvers()
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")  # BLAS has threads of its own
def test_a_forked_child_can_solve(solve):
    A, _, y = easy(240, 320, 3)
    expected = solve(A, y, workers=2).x
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_near(solve(A, y, workers=2).x, expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@solvers("iterative")
@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_ends_a_long_run_and_its_threads(solve, workers):
    A, _, y = easy(240, 320, 2)
    before, timer = threading.active_count(), threading.Timer(0.05, _thread.interrupt_main)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            solve(A, y, tol=0, max_iter=10_000_000, workers=workers)
    finally:
        timer.cancel()
        timer.join()
    assert threading.active_count() == before


@solvers("iterative")
def test_an_error_in_the_callback_reaches_the_caller(solve):
    with pytest.raises(ZeroDivisionError):
        solve(*easy()[::2], callback=lambda fit: 1 / 0)
