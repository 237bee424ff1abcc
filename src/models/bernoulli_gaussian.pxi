cdef class BernoulliGaussian(Formula):
    """Parameters: rate, mean (two planes), var."""

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        cdef double weight[BLOCK]
        cdef double rate
        cdef Slab slab
        cdef Pair shares
        for i in range(block.count):
            rate = block.parameter[0][i]
            slab = gaussian_slab(block, i, 1)
            shares = share_out(
                rate * (sqrt(slab.shrinkage) if half < 1.0 else slab.shrinkage),
                -half * slab.distance,
                1.0 - rate,
                -half * abs2(block.mean[0][i], block.mean[1][i]) / block.var[i],
            )
            block.out_mean[0][i] = shares.first * slab.real
            block.out_mean[1][i] = shares.first * slab.imag
            block.out_var[i] = shares.first * (
                slab.var + shares.second * abs2(slab.real, slab.imag))
            block.support[i] = block.statistic[0][i] = shares.first
            block.log_partition[i] = shares.exponent
            weight[i] = shares.weight
            slab_statistics(block, i, 1, slab, shares.first)
        add_logs(block, weight)
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        values[0] = max(means[0], 0.01 / self.count)
        maximise_slab(means + 1, values + 1, means[0])

    cdef double mean_square(self, const double* values) noexcept nogil:
        return values[0] * slab_mean_square(values + 1)
