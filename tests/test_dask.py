"""Dask arrays as A and as signals, on local threads and on a cluster of two processes."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import ampcore
from ampcore import channels, matrices, metrics, priors

PRIOR = priors.BernoulliGaussian(0.1, 0.0, 1.0)


def problem(dtype=float, channel=channels.AWGN(1e-6), m=90):  # noqa: B008 - immutable
    A = matrices.nonzero_mean(m, 150, 0.05, 0, dtype)
    x = PRIOR.sample(150, 1, dtype)
    return A, x, channel.sample(A @ x, 2)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("chunks", [(37, -1), (-1, 40), ((0, 1, 89), (100, 50))], ids=str)
@pytest.mark.parametrize("dtype", "dDf")
def test_gamp_gives_the_answer_of_the_dense_matrix(chunks, dtype):
    A, _, y = problem(dtype)
    expected = ampcore.gamp(A, y, PRIOR, channels.AWGN(1e-6))
    fit = ampcore.gamp(da.from_array(A, chunks), y, PRIOR, channels.AWGN(1e-6))
    assert fit.x.dtype == dtype
    assert_allclose(fit.x, expected.x, atol=1e-4 if dtype == "f" else 1e-10)


@pytest.mark.parametrize(
    ("true", "told"),
    [
        (channels.AWGN(np.geomspace(1e-6, 1e-3, 200)),) * 2,
        (channels.Outliers(0.05, 1e-5, 0.3), channels.Outliers()),
        (channels.Sign(),) * 2,
    ],
    ids=["per row", "learned", "sign"],
)
def test_each_block_gets_its_part_of_the_channel(true, told):
    A, _, y = problem(channel=true, m=200)
    fit = ampcore.gamp(da.from_array(A, (120, -1)), y, PRIOR, told)
    assert_allclose(fit.x, ampcore.gamp(A, y, PRIOR, told).x, atol=1e-8)


def test_recover_takes_a_matrix_that_it_may_not_gather():
    A, x = matrices.gaussian(800, 1500, 0), PRIOR.sample(1500, 1)
    y = channels.AWGN(1e-7).sample(A @ x, 2)
    fit = ampcore.recover(da.from_array(A, (400, -1)), y)
    assert metrics.nmse_db(fit.x, x) < metrics.nmse_db(metrics.genie(A, y, x, 1e-7), x) + 1


@pytest.mark.parametrize("name", ["omp", "ls_omp", "mp", "weak_mp", "thresholding", "irls"])
def test_codes_are_lazy_and_equal_the_eager_ones(name):
    A, solve, reads = matrices.gaussian(20, 30, 0), getattr(ampcore, name), []
    y, options = matrices.gaussian(20, 7, 1), {} if name == "irls" else {"n_nonzero": 4}
    signals = da.from_array(y, (8, 3)).map_blocks(lambda b: reads.append(1) or b, meta=y[:0, :0])
    lazy, eager = solve(A, signals, **options), solve(A, y, **options)
    assert not reads
    assert_allclose(lazy.x.compute(), eager.x, atol=1e-12)
    assert_allclose(lazy.x_sparse.compute().toarray(), eager.x, atol=1e-12)
    assert_allclose(lazy.residual_norm.compute(), eager.residual_norm, atol=1e-12)
    for field in ("support", "converged", "status", "n_iter"):
        assert_array_equal(getattr(lazy, field).compute(), getattr(eager, field))


def test_bad_input_is_refused():
    A, _, y = problem()
    blocks = da.from_array(A, 50)
    with pytest.raises(ValueError, match="NaN"):
        ampcore.gamp(blocks * np.nan, y, PRIOR, channels.AWGN(1.0))
    with pytest.raises(TypeError, match="gamp"):
        ampcore.omp(blocks, y)
    with pytest.raises(ValueError, match="n_nonzero"):
        ampcore.omp(A, da.ones((90, 4)), n_nonzero=-1)
    with pytest.raises(ValueError, match="rows"):
        ampcore.omp(A, da.ones((91, 4)))


def test_a_cluster_survives_the_death_of_a_worker(client):
    A, _, y = problem()
    expected, killed = ampcore.gamp(A, y, PRIOR, channels.AWGN(1e-6)), []

    def kill_a_worker(fit):
        if fit.n_iter == 5:
            address = next(address for address, keys in client.has_what().items() if keys)
            killed.append(client.run(os.getpid, workers=[address])[address])
            os.kill(killed[0], 9)

    with dask.config.set(scheduler=client):
        blocks = da.from_array(A, (30, -1))
        fit = ampcore.gamp(blocks, y, PRIOR, channels.AWGN(1e-6), callback=kill_a_worker)
        codes = ampcore.omp(A, da.from_array(A[:, :6], (-1, 2))).x.compute()
    assert killed
    assert fit.n_iter == expected.n_iter
    assert_allclose(fit.x, expected.x, atol=1e-10)
    assert_allclose(codes, np.eye(150, 6), atol=1e-12)
