"""Conjugate gradients and Lanczos quadrature, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ampcore import matrices
from ampcore._krylov import conjugate_gradients, lanczos

dtypes = pytest.mark.parametrize("dtype", [float, complex])


@dtypes
@pytest.mark.parametrize("error", [None, 1e-3, 1e9])
def test_any_guess_leads_to_the_solution(dtype, error):
    A = matrices.gaussian(30, 50, 0, dtype)
    gram, x = A @ A.conj().T, A[:, 0].copy()
    guess = None if error is None else x + error * A[:, 1]
    assert_allclose(conjugate_gradients(gram.dot, gram @ x, 1e-12, 99, guess), x, atol=1e-10)


@dtypes
@pytest.mark.parametrize("rank", [1, 10, 40])
@pytest.mark.parametrize("shift", [1e-4, 1.0])
def test_the_quadrature_serves_every_shift(dtype, rank, shift):
    A = matrices.low_rank(30, 50, rank, 0, dtype)
    gram, probe = A @ A.conj().T, np.resize([1.0, -1.0, -1.0], 30)
    nodes, weights = lanczos(gram.dot, probe, 1e-5, 200)
    expected = probe @ gram @ np.linalg.solve(gram + shift * np.eye(30), probe)
    assert weights @ (nodes / (nodes + shift)) == pytest.approx(expected.real, rel=1e-6)
