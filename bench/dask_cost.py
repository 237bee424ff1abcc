"""Print the time of a GAMP iteration in one process, and on a local cluster of two."""

import time
import warnings

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import ampcore

PRIOR, CHANNEL = ampcore.priors.BernoulliGaussian(0.1, 0.0, 1.0), ampcore.channels.AWGN(1e-6)


def milliseconds(matrix, y):
    def seconds(max_iter):
        began = time.perf_counter()
        ampcore.gamp(matrix, y, PRIOR, CHANNEL, tol=0, max_iter=max_iter, workers=1)
        return time.perf_counter() - began

    seconds(1)
    return 1e3 * (seconds(22) - seconds(2)) / 20


def main():
    warnings.simplefilter("ignore", ampcore.ConvergenceWarning)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster):
        print("size of A    one thread    two processes")
        for m in (1000, 5000, 10000):
            shape = (m, 2 * m)
            remote = da.random.default_rng(0).standard_normal(shape, chunks=(m // 2, -1))
            local = np.random.default_rng(0).standard_normal(shape)
            x = PRIOR.sample(2 * m, 1)
            one = milliseconds(local, local @ x)
            two = milliseconds(ampcore.prepare(remote), (remote @ x).compute())
            print(f"{local.nbytes / 1e6:6.0f} MB   {one:8.1f} ms   {two:10.1f} ms")


if __name__ == "__main__":
    main()
