"""The random matrices have the statistics that define them."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ampcore import matrices

FAMILIES = {
    "gaussian": matrices.gaussian,
    "nonzero_mean": partial(matrices.nonzero_mean, mean=0.3),
    "low_rank": partial(matrices.low_rank, rank=3),
    "column_correlated": partial(matrices.column_correlated, rho=0.8),
    "ill_conditioned": partial(matrices.ill_conditioned, kappa=10),
    "uniform_normalized": matrices.uniform_normalized,
}
real_and_complex = pytest.mark.parametrize("dtype", [float, complex])


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("shape", [(5, 8), (8, 5), (1, 1)])
@pytest.mark.parametrize("family", FAMILIES)
def test_shape_type_and_seed(family, shape, dtype):
    make = partial(FAMILIES[family], *shape, dtype=dtype)
    A = make(rng=1)
    assert (A.shape, A.dtype) == (shape, dtype)
    assert_array_equal(A, make(rng=np.random.default_rng(1)))
    assert A.size == 1 or not np.array_equal(A, make(rng=2))


@real_and_complex
@pytest.mark.parametrize("mean", [0.0, -0.3])
def test_independent_entries_are_normal(mean, dtype):
    A = (
        matrices.nonzero_mean(300, 400, mean, 0, dtype)
        if mean
        else matrices.gaussian(300, 400, 0, dtype)
    )
    t = (A - mean) * 400**0.5
    moments = [t.mean(), np.mean(abs(t) ** 2), np.mean(t**2), np.mean(t[:, 1:] * t[:, :-1].conj())]
    assert_allclose(moments, [0, 1, dtype is float, 0], atol=0.02)
    assert np.mean(abs(t) ** 4) == pytest.approx(3 if dtype is float else 2, rel=0.04)


@real_and_complex
def test_low_rank(dtype):
    A = matrices.low_rank(150, 200, 60, 0, dtype)
    assert np.linalg.matrix_rank(A) == 60
    assert np.mean(abs(A) ** 2) == pytest.approx(60 / 200**2, rel=0.06)


@real_and_complex
@pytest.mark.parametrize("rho", [0.8, -0.5, 0.0, 1.0])
def test_column_correlated_is_stationary(rho, dtype):
    A = matrices.column_correlated(40_000, 5, rho, 0, dtype)
    lags = abs(np.subtract.outer(range(5), range(5)))
    assert_allclose(5 * A.conj().T @ A / len(A), rho**lags, atol=0.03)


@real_and_complex
@pytest.mark.parametrize("shape", [(20, 30), (30, 20)])
def test_ill_conditioned(shape, dtype):
    A = matrices.ill_conditioned(*shape, 1e3, 0, dtype)
    singular = np.linalg.svd(A, compute_uv=False)
    assert_allclose(singular[:-1] / singular[1:], 1e3 ** (1 / 20))
    assert np.mean(abs(A) ** 2) == pytest.approx(1 / shape[1])


@real_and_complex
def test_uniform_normalized(dtype):
    A = matrices.uniform_normalized(5000, 8, 0, dtype)
    assert_allclose(np.linalg.norm(A, axis=0), 1)
    parts = A.view(float)
    levels = np.linspace(0, 1, 9)
    assert_allclose(np.quantile(parts / parts.std() / 3**0.5, levels), 2 * levels - 1, atol=0.03)


@pytest.mark.parametrize("family", FAMILIES)
def test_bad_shapes_and_types_are_refused(family):
    with pytest.raises(ValueError, match=r"^m "):
        FAMILIES[family](0, 3)
    with pytest.raises(TypeError, match=r"^n "):
        FAMILIES[family](3, 2.5)
    with pytest.raises(TypeError, match="dtype"):
        FAMILIES[family](3, 3, dtype=int)


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("nonzero_mean", "mean", np.nan),
        ("low_rank", "rank", 0),
        ("column_correlated", "rho", 1.1),
        ("ill_conditioned", "kappa", 0.5),
    ],
)
def test_a_level_out_of_range_is_refused(family, name, value):
    with pytest.raises(ValueError, match=name):
        FAMILIES[family](3, 4, **{name: value})


@pytest.mark.parametrize("rho", [-1.0, 0.0, 0.3, 0.999])
def test_correlated_columns_follow_the_recursion(rho):
    expected = matrices.gaussian(70, 1001, 0)
    for k in range(1, 1001):
        expected[:, k] = rho * expected[:, k - 1] + (1 - rho**2) ** 0.5 * expected[:, k]
    np.testing.assert_allclose(matrices.column_correlated(70, 1001, rho, 0), expected, atol=1e-13)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(20, 50), (50, 20), (30, 30), (1, 4)], ids=str)
def test_ill_conditioned_keeps_a_gaussian_matrixs_singular_vectors(shape, dtype):
    left, _, right = np.linalg.svd(matrices.gaussian(*shape, 0, dtype), full_matrices=False)
    spectrum = 1e8 ** -(np.arange(min(shape)) / min(shape))
    expected = left * (spectrum * shape[0] ** 0.5 / np.linalg.norm(spectrum)) @ right
    np.testing.assert_allclose(
        matrices.ill_conditioned(*shape, 1e8, 0, dtype), expected, atol=1e-11
    )
