"""Every compiled path against the NumPy reference, on shapes that end in part of a vector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference_gamp import reference_gamp

import ampcore
from ampcore import channels, priors
from ampcore._matrix import dense

pytestmark = [
    pytest.mark.usefixtures("instruction_set"),
    pytest.mark.filterwarnings("ignore::ampcore.ConvergenceWarning"),  # the runs are cut short
]

# The types of A and y.
TYPES = ["ff", "dd", "FF", "DD", "fF", "dD"]
# Lines shorter than a vector, and sizes just off a tile (64), a patch (128) and a block (256).
SHAPES = [(3, 5), (7, 33), (65, 17), (31, 129), (259, 63)]
STREAMED_BYTES = 1 << 24  # CACHED_BYTES in src/amp/dense_pass.pxi
PRIOR, CHANNEL = priors.BernoulliGaussian(0.3, 0.2, 1.0), channels.AWGN(0.05)

every_type = pytest.mark.parametrize("types", TYPES)


def noise(rng, shape, dtype):
    """Uniform, which is quick to draw, with zero mean."""
    planes = 1 + (np.dtype(dtype).kind == "c")
    values = rng.random((*shape[:-1], planes * shape[-1]), np.finfo(dtype).dtype) - 0.5
    return values.view(dtype)


def problem(shape, types, signals=1):
    """A has row and column means, and y has one column per signal."""
    rng, (m, n) = np.random.default_rng(shape), shape
    A = noise(rng, shape, types[0])
    A += 0.1 * noise(rng, (m, 1), A.dtype) + 0.05
    A += 0.1 * noise(rng, (1, n), A.dtype)
    A *= (12 / n) ** 0.5
    return A, (A @ PRIOR.sample((n, signals), rng, types[1])).astype(types[1])


def among_nans(A, order):
    """A copy of A that is not aligned to a vector, and that spoils any read past either end."""
    margin = 65
    memory = np.full(A.size + 2 * margin, np.nan, A.dtype)
    copy = memory[margin:-margin].reshape(A.shape, order=order)
    copy[:] = A
    return copy


def options(remove_mean=True, max_iter=3):
    return {"damping": 0.7, "remove_mean": remove_mean, "tol": 0, "max_iter": max_iter}


def reference(A, y, **settings):
    """The reference's x and var in double precision, one column per signal."""
    A, y = (array.astype(np.result_type(array, float)) for array in (A, y))
    fits = [reference_gamp(A, signal, PRIOR, CHANNEL, **settings) for signal in y.T]
    return np.array([fit.x for fit in fits]).T, np.array([fit.var for fit in fits]).T


def assert_agrees(fit, expected, types):
    assert fit.x.dtype == types[1]
    tolerance = 2e-4 if types[0] in "fF" else 1e-10
    for found, wanted in zip((fit.x, fit.var), expected, strict=True):
        assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


@every_type
@pytest.mark.parametrize("remove_mean", [True, False])
def test_the_fused_pass_in_cache(types, remove_mean):
    for shape in SHAPES:
        A, y = problem(shape, types)
        expected = reference(A, y, **options(remove_mean))
        for order in "CF":
            fit = ampcore.gamp(among_nans(A, order), y, PRIOR, CHANNEL, **options(remove_mean))
            assert_agrees(fit, expected, types)


@pytest.fixture(scope="module", params=TYPES[:4])
def streamed(request):
    """One problem just too large to count as cached, shared by the instruction sets."""
    types, m = request.param, 1031
    A, y = problem((m, (STREAMED_BYTES // (m * np.dtype(types[0]).itemsize) + 1) | 1), types)
    expected = reference(A, y, **options(max_iter=2))
    return types, [among_nans(A, order) for order in "CF"], y, expected


def test_the_streamed_pass_alone_and_on_threads(streamed):
    types, layouts, y, expected = streamed
    for A in layouts:
        for workers in 1, 2:
            fit = ampcore.gamp(A, y, PRIOR, CHANNEL, workers=workers, **options(max_iter=2))
            assert_agrees(fit, expected, types)


@every_type
def test_threads_with_uneven_and_empty_shares(types, monkeypatch):
    monkeypatch.setattr(dense, "_BYTES_PER_THREAD", 1)
    monkeypatch.setattr(dense, "_CHUNK", 1)  # 16 lines a thread, so 49 lines leave one over
    A, y = problem((49, 101), types)
    expected = reference(A, y, **options())
    for order in "CF":
        fit = ampcore.gamp(among_nans(A, order), y, PRIOR, CHANNEL, workers=3, **options())
        assert_agrees(fit, expected, types)


@every_type
@pytest.mark.parametrize(
    ("shape", "signals", "workers"), [((3, 5), 8, 1), ((131, 67), 13, 1), ((33, 129), 17, 2)]
)
def test_the_batch_products(types, shape, signals, workers, monkeypatch):
    monkeypatch.setattr(dense, "THREADED_ENTRIES", 1)
    A, y = problem(shape, types, signals)
    expected = reference(A, y, **options(max_iter=2))
    for order in "CF":
        settings = options(max_iter=2) | {"workers": workers}
        fit = ampcore.gamp(among_nans(A, order), y, PRIOR, CHANNEL, **settings)
        assert_agrees(fit, expected, types)


@every_type
def test_the_sweep_reaches_the_fixed_point_of_the_reference(types):
    for shape in (31, 13), (259, 17):
        A, y = problem(shape, types)
        expected = reference(A, y, **options(max_iter=200))
        fit = ampcore.swamp(among_nans(A, "C"), y, PRIOR, CHANNEL, **options(max_iter=130))
        assert_agrees(fit, expected, types)
