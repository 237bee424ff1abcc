"""Life inside someone else's process: forks, threads, Ctrl-C, errors, pickles and memory.

AMPCORE_HUGE=1 adds a matrix of more than 2^31 entries, which needs 9 GB of disk.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import ampcore
from ampcore import channels, matrices, priors

pytestmark = pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

MODELS = {"prior": priors.BernoulliGaussian(0.1, 0.0, 1.0), "channel": channels.AWGN(1e-6)}
MESSAGE_PASSING = ["gamp", "swamp", "vamp", "ep", "recover", "gibbs"]
GREEDY = ["omp", "ls_omp", "mp", "weak_mp", "thresholding"]
SOLVERS = [*MESSAGE_PASSING, *GREEDY, "irls"]
KINDS = {"dense": np.asarray, "sparse": sparse.csc_array, "operator": aslinearoperator}
NEED_COLUMNS = [("swamp", "operator"), ("ep", "operator")]
PAIRS = [(name, kind) for name in SOLVERS for kind in KINDS if (name, kind) not in NEED_COLUMNS]
every_pair = pytest.mark.parametrize(("name", "kind"), PAIRS)


def solve(name, A, y, **options):
    """A few steps, which reach every kernel."""
    usual = {"n_nonzero": 4} if name in GREEDY else {"max_iter": 3}
    return getattr(ampcore, name)(
        A, y, **MODELS if name in MESSAGE_PASSING else {}, **usual | options
    )


def problem(m=24, n=32, signals=(), dtype=float):
    rng = np.random.default_rng(0)
    A = matrices.gaussian(m, n, rng, dtype)
    return A, (A @ MODELS["prior"].sample((n, *signals), rng)).astype(dtype)


def run_python(code):
    subprocess.run([sys.executable, "-P", "-c", code], check=True, timeout=300)


@contextmanager
def tracing():
    """Gives a function for the bytes in use and their peak. The kernels' memory is included."""
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


def test_import_is_lazy_and_a_first_small_solve_needs_no_scipy():
    run_python("""
import sys
import ampcore
assert not [name for name in sys.modules if name.startswith(("ampcore.", "numpy", "scipy"))]
fit = ampcore.gamp([[1, 2], [3, 1]], [1, 3], ampcore.priors.Gaussian(), ampcore.channels.AWGN(0.1))
repr(fit)
assert not {"scipy", "concurrent.futures", "tqdm"} & set(sys.modules)
""")


# Forks and threads.


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")  # BLAS has threads of its own
def test_a_child_can_solve_after_the_parent_has_used_threads(monkeypatch):
    started = []
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(1), start(self)))
    A, y = problem(300, 450, (32,))
    calls = [partial(solve, "gamp", *problem(1100, 2000), workers=2)]  # threads within one pass
    calls += [partial(solve, "gamp", A, y, workers=2)]
    calls += [partial(solve, "gamp", sparse.csc_array(A), y[:, :2], workers=2)]
    calls += [partial(solve, name, A, np.tile(y, 8), workers=2) for name in GREEDY]
    expected = []
    for call in calls:
        started.clear()
        expected.append(call().x)
        assert started, "the problem is too small to be shared out"
    for name in [*MESSAGE_PASSING, "irls"]:
        calls.append(partial(solve, name, ampcore.prepare(A), y[:, :2], workers=2))
        expected.append(calls[-1]().x)

    def repeat():
        for call, x in zip(calls, expected, strict=True):
            assert_allclose(call().x, x, atol=1e-9)

    child = multiprocessing.get_context("fork").Process(target=repeat, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("restless_threads")
def test_24_threads_with_different_solvers_share_a_new_prepared_matrix(kind):
    """They start together, so they race to derive the norms, Gram matrix and decompositions."""
    A, y = problem(signals=(24,))
    names = [name for name, its_kind in PAIRS if its_kind == kind]
    prepared, gate = ampcore.prepare(KINDS[kind](A)), threading.Barrier(24)

    def work(k):
        gate.wait(60)
        return [solve(names[(k + turn) % len(names)], prepared, y[:, k]).x for turn in range(4)]

    with ThreadPoolExecutor(24) as pool:
        found = list(pool.map(work, range(24)))
    for k, turn in np.ndindex(24, 4):
        alone = solve(names[(k + turn) % len(names)], KINDS[kind](A), y[:, k])
        assert_allclose(found[k][turn], alone.x, atol=1e-9)


def test_threads_may_predict_errors_at_once():
    def predict(ratio):
        return ampcore.state_evolution(**MODELS, ratio=ratio, max_iter=3).mse

    ratios = np.linspace(0.1, 2, 24)
    with ThreadPoolExecutor(24) as pool:
        assert_array_equal(list(pool.map(predict, ratios)), list(map(predict, ratios)))


# Ctrl-C and errors.


def assert_interruptible(call):
    """The call would run for very long. A signal ends it, and its threads and memory are gone."""
    threads = threading.active_count()
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        with tracing() as memory:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(
                    signal.ITIMER_PROF, 0.03
                )  # of processor time, so load is no matter
                call()
            gc.collect(1)
            assert memory()[0] < 100_000
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert threading.active_count() == threads


@pytest.mark.parametrize(("name", "kind"), [pair for pair in PAIRS if pair[0] not in GREEDY])
def test_ctrl_c_ends_an_endless_iteration(name, kind):
    A, y = problem(300, 450, (2,))
    A = ampcore.prepare(KINDS[kind](A))
    solve(name, A, y, tol=0, max_iter=1, workers=2)  # imports, and what the matrix keeps
    assert_interruptible(lambda: solve(name, A, y, tol=0, max_iter=10**9, workers=2))


@pytest.mark.parametrize(("shape", "signals"), [((1100, 2000), ()), ((300, 450), (32,))], ids=str)
def test_ctrl_c_ends_the_threaded_passes_of_gamp(shape, signals):
    A, y = problem(*shape, signals)
    solve("gamp", A, y, max_iter=1, workers=2)
    assert_interruptible(lambda: solve("gamp", A, y, tol=0, max_iter=10**9, workers=2))


@pytest.mark.parametrize(("name", "kind"), [pair for pair in PAIRS if pair[0] in GREEDY])
def test_ctrl_c_ends_a_long_batch_of_pursuits(name, kind):
    A, y = problem(300, 450, (1,))
    A = ampcore.prepare(KINDS[kind](A))
    solve(name, A, np.tile(y, 128), workers=2)
    many = np.broadcast_to(y + 1, (300, 3000))
    assert_interruptible(lambda: solve(name, A, many, n_nonzero=300, workers=2))


@pytest.mark.parametrize("name", ["mp", "weak_mp"])
def test_ctrl_c_ends_a_single_search_inside_its_kernel(name):
    A = ampcore.prepare(matrices.ill_conditioned(60, 60, 1e9, 0))
    call = partial(solve, name, A, np.ones(60), n_nonzero=None)
    call(max_iter=10)
    assert_interruptible(lambda: call(max_iter=10**15))


def test_ctrl_c_ends_state_evolution():
    call = partial(ampcore.state_evolution, **MODELS, ratio=0.2, tol=0)
    call(max_iter=1)
    assert_interruptible(lambda: call(max_iter=10**7))


class Broken(Exception):
    pass


@pytest.mark.parametrize("name", [*MESSAGE_PASSING, "irls"])
def test_an_error_in_a_callback_leaves_the_matrix_usable(name):
    def callback(fit):
        if np.max(fit.n_iter) == 2:
            raise Broken

    A, y = problem(signals=(2,))
    prepared = ampcore.prepare(A)
    with pytest.raises(Broken):
        solve(name, prepared, y, callback=callback)
    assert_array_equal(solve(name, prepared, y).x, solve(name, A, y).x)


class Fragile:
    """An operator that fails in one chosen product."""

    def __init__(self, A):
        self.A, self.shape, self.dtype, self.countdown = A, A.shape, A.dtype, -1

    def _times(self, matrix, vector):
        self.countdown -= 1
        if self.countdown == 0:
            raise Broken
        return matrix @ vector

    def matvec(self, x):
        return self._times(self.A, x)

    def rmatvec(self, s):
        return self._times(self.A.T, s)


@pytest.mark.parametrize("name", [name for name in SOLVERS if name not in ("swamp", "ep", "gibbs")])
def test_an_error_in_an_operator_reaches_the_caller_and_spoils_nothing(name):
    rng = np.random.default_rng(0)
    # Too large to be written out, so that the kernels themselves call it.
    operator = Fragile(sparse.random_array((50, 21_000), density=0.02, rng=rng, format="csr"))
    y, options = rng.standard_normal(50), {} if name in GREEDY else {"max_iter": 1}
    prepared = ampcore.prepare(operator)
    expected = solve(name, prepared, y, **options).x
    operator.countdown = -1
    solve(name, prepared, y, **options)
    products = -1 - operator.countdown
    for operator.countdown in {1, products // 2 + 1, products}:
        with pytest.raises(Broken):
            solve(name, prepared, y, **options)
    assert_allclose(solve(name, prepared, y, **options).x, expected, atol=1e-9)


# Pickles, and prepared matrices.

EVERY_MODEL = [
    priors.BernoulliGaussian(np.full(32, 0.1)),
    priors.GaussianMixture(2, groups=np.arange(32) // 16),
    priors.Gaussian(),
    priors.Laplace(),
    priors.Flat(),
    priors.NonNegative(),
    priors.Discrete([0, 1]),
    channels.AWGN(np.full(24, 1e-3)),
    channels.Outliers(),
    channels.Clipped(-10.0, 10.0),
    channels.Sign(),
    channels.Probit(),
    channels.Logistic(),
    channels.Quantized([-0.1, 0.1]),
]


def twin(value):
    return pickle.loads(pickle.dumps(value))


def test_the_list_of_models_is_complete():
    public = {*priors.__all__, *channels.__all__} - {"Prior", "Channel"}
    assert {type(model).__name__ for model in EVERY_MODEL} == public


@pytest.mark.parametrize("model", EVERY_MODEL, ids=lambda model: type(model).__name__)
def test_a_model_survives_pickling_before_and_after_learning(model):
    A, y = problem()
    role = "prior" if isinstance(model, priors.Prior) else "channel"
    y = y if role == "prior" or isinstance(model, channels.AWGN | channels.Outliers) else y > 0
    fit = ampcore.gamp(A, y, **MODELS | {role: model}, max_iter=5)
    for original in (model, getattr(fit, role)):
        assert twin(original) == original
        assert hash(twin(original)) == hash(original)
    assert_array_equal(ampcore.gamp(A, y, **MODELS | {role: twin(model)}, max_iter=5).x, fit.x)


@every_pair
def test_a_used_matrix_and_its_result_survive_pickling(name, kind):
    A, y = problem(signals=(2,))
    prepared = ampcore.prepare(KINDS[kind](A))
    result = solve(name, prepared, y)
    assert_allclose(solve(name, twin(prepared), y).x, result.x, atol=1e-12)
    for field in ("x", "support", "status", "converged", "n_iter", "residual_norm"):
        assert_array_equal(getattr(twin(result), field), getattr(result, field))
    if name not in GREEDY:
        resumed = [solve(name, prepared, y, start=start).x for start in (result, twin(result))]
        assert_array_equal(*resumed)


def test_predictions_and_damping_rules_survive_pickling():
    evolution = ampcore.state_evolution(**MODELS, ratio=0.5, max_iter=3)
    assert_array_equal(twin(evolution).mse, evolution.mse)
    assert twin(ampcore.AdaptiveDamping(max_step=0.5)) == ampcore.AdaptiveDamping(max_step=0.5)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("form", ["Fortran", "read-only view", "writable map", "csc", "csr", "coo"])
def test_later_changes_do_not_reach_a_prepared_matrix(name, form, tmp_path):
    A, y = problem()
    if form == "writable map":
        np.save(tmp_path / "A.npy", A)
        given = entries = np.load(tmp_path / "A.npy", mmap_mode="r+")
    elif form.startswith("c"):
        given = sparse.coo_array(A).asformat(form)
        entries = given.data
    else:
        entries = np.asfortranarray(A)
        given = entries if form == "Fortran" else np.broadcast_to(entries, A.shape)
    prepared, untouched = ampcore.prepare(given), given.copy()
    entries[:] = 1
    assert_allclose(solve(name, prepared, y).x, solve(name, untouched, y).x, atol=1e-9)


# Memory.


def test_10_000_solves_leave_nothing_behind():
    A, y = problem(6, 8)
    calls = [partial(solve, name, ampcore.prepare(KINDS[kind](A)), y + 1) for name, kind in PAIRS]
    calls = [call if call.args[0] in GREEDY else partial(call, max_iter=1) for call in calls]
    calls += [partial(solve, name, A, y + 1) for name in GREEDY] * 40  # they take microseconds
    rounds = -(-10_000 // len(calls))

    def run(rounds):
        for call in calls * rounds:
            call()
        # Python's bounded cache of attribute names fills with those that SciPy builds.
        (sys._clear_type_cache if sys.version_info < (3, 13) else sys._clear_internal_caches)()
        gc.collect()

    run(2)
    with tracing() as memory:
        run(3)
        before = memory()[0]
        run(rounds)
        assert memory()[0] - before < 30_000  # 3 bytes for each solve


@pytest.mark.parametrize("name", ["gamp", "recover", "omp", "mp", "weak_mp", "thresholding"])
@pytest.mark.parametrize("order", "CF")
def test_a_memory_mapped_matrix_is_never_copied(name, order, tmp_path):
    A, y = problem(1000, 1500)
    np.save(tmp_path / "A.npy", np.asarray(A, order=order))
    mapped = np.load(tmp_path / "A.npy", mmap_mode="r")
    expected = solve(name, A, y).x
    with tracing() as memory:
        found = [solve(name, given, y).x for given in (mapped, ampcore.prepare(mapped))]
        assert memory()[1] < A.nbytes / 4
    assert_allclose(found, [expected] * 2, atol=1e-9)


@on_linux
def test_under_a_memory_cap_work_that_cannot_fit_raises_memory_error():
    run_python("""
import os, resource, warnings
import numpy as np
from scipy import sparse
import ampcore

warnings.simplefilter("ignore")
models = ampcore.priors.BernoulliGaussian(0.1, 0.0, 1.0), ampcore.channels.AWGN(1e-3)
def solve(name, A, y):
    if name in ("gamp", "swamp", "vamp", "ep", "recover"):
        return getattr(ampcore, name)(A, y, *models, max_iter=2, workers=1)
    return getattr(ampcore, name)(A, y, workers=1)

names = "gamp swamp vamp ep recover omp ls_omp mp weak_mp thresholding irls".split()
small = ampcore.matrices.gaussian(200, 300, 0)
expected = [solve(name, small, small[:, 0]).x for name in names]  # and BLAS takes its buffers
square = np.random.default_rng(0).random((3000, 3000), np.float32)
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 50_000_000, resource.RLIM_INFINITY))

requests = [(name, square, square[:, 0]) for name in ("vamp", "ep", "irls")]
for name in names:
    requests.append((name, np.broadcast_to(1.0, (10_000, 10_000)), np.ones(10_000)))
    requests.append((name, sparse.coo_array(([1.0], ([0], [0])), (2, 10**9)), np.ones(2)))
for name, A, y in requests:
    try:
        solve(name, A, y)
    except MemoryError:
        continue
    raise AssertionError(f"{name} fitted {A.shape}")
for name, x in zip(names, expected):
    np.testing.assert_allclose(solve(name, small, small[:, 0]).x, x, atol=1e-9)
""")


@pytest.mark.skipif(not os.environ.get("AMPCORE_HUGE"), reason="set AMPCORE_HUGE=1")
def test_a_matrix_with_more_than_2_to_the_31_entries(tmp_path):
    m, n, rng = 33_000, 66_000, np.random.default_rng(0)
    path, x = tmp_path / "A.bin", np.zeros(n, np.float32)
    support = [5, n // 2, n - 400, n - 1]  # the last two lie beyond 2^31 in Fortran order
    x[support] = [1, -2, 3, -1.5]
    try:
        with path.open("wb") as file:
            for _ in range(m // 100):
                signs = np.unpackbits(rng.integers(0, 256, 100 * n // 8, np.uint8))
                (signs - np.float32(0.5)).tofile(file)
        for order in "CF":
            A = np.memmap(path, np.float32, "r", shape=(m, n), order=order)
            assert A.size > 2**31
            y, prepared = A[:, support] @ x[support], ampcore.prepare(A)
            fit = ampcore.gamp(
                prepared, y, priors.BernoulliGaussian(4 / n, 0.0, 4.0), channels.AWGN(1e-4)
            )
            for result in (fit, ampcore.omp(prepared, y, n_nonzero=4)):
                assert result.converged
                assert_allclose(result.x, x, atol=1e-3)
                assert result.residual_norm < 1e-3 * np.linalg.norm(y)
    finally:
        path.unlink()


def test_a_prepared_matrix_that_arrives_misaligned_is_realigned():
    A, buffers = matrices.gaussian(40, 40, 0), []
    message = pickle.dumps(ampcore.prepare(A), 5, buffer_callback=buffers.append)
    shifted = [memoryview(b"x" + bytes(buffer.raw()))[1:] for buffer in buffers]
    received = pickle.loads(message, buffers=shifted)
    assert received._array.flags.aligned
    assert_allclose(ampcore.omp(received, A[:, 3]).x, np.eye(40)[3], atol=1e-14)
