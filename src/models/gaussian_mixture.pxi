cdef enum:
    MAX_COMPONENTS = 8


cdef class GaussianMixture(Formula):
    """Parameters: rate, and then each component's weight, mean (two planes) and var.

    The statistics lie in the same rows. Row 0 holds the spike's share, and one more holds ln vr.
    """

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i, k, row, count = block.count, components = self.n_parameters // 4
        cdef double half = 0.5 * block.planes
        cdef double shares[MAX_COMPONENTS][BLOCK]
        cdef double exponents[MAX_COMPONENTS][BLOCK]
        cdef double means[MAX_COMPONENTS][2][BLOCK]
        cdef double variances[MAX_COMPONENTS][BLOCK]
        cdef double spike[BLOCK]
        cdef double total[BLOCK]
        cdef double share
        cdef Slab slab
        # Each term is a weight times exp(exponent); log_partition gathers the largest exponent.
        for i in range(count):
            spike[i] = block.log_partition[i] = (
                -half * abs2(block.mean[0][i], block.mean[1][i]) / block.var[i]
                if block.parameter[0][i] < 1.0 else -1e300)
        for k in range(components):
            row = 1 + 4 * k
            for i in range(count):
                slab = gaussian_slab(block, i, row + 1)
                share = block.parameter[0][i] * block.parameter[row][i]
                shares[k][i] = share * (sqrt(slab.shrinkage) if half < 1.0 else slab.shrinkage)
                exponents[k][i] = -half * slab.distance if share > 0.0 else -1e300
                means[k][0][i], means[k][1][i], variances[k][i] = slab.real, slab.imag, slab.var
                block.log_partition[i] = max(block.log_partition[i], exponents[k][i])
        for i in range(count):
            total[i] = spike[i] = (
                (1.0 - block.parameter[0][i]) * vector_exp(spike[i] - block.log_partition[i]))
            block.out_mean[0][i] = block.out_mean[1][i] = block.support[i] = 0.0
        for k in range(components):
            for i in range(count):
                shares[k][i] *= vector_exp(exponents[k][i] - block.log_partition[i])
                total[i] += shares[k][i]
        for k in range(components):
            for i in range(count):
                shares[k][i] /= total[i]
                block.support[i] += shares[k][i]
                block.out_mean[0][i] += shares[k][i] * means[k][0][i]
                block.out_mean[1][i] += shares[k][i] * means[k][1][i]
        for i in range(count):
            spike[i] /= total[i]
            block.support[i] = min(block.support[i], 1.0)
            block.out_var[i] = spike[i] * abs2(block.out_mean[0][i], block.out_mean[1][i])
        for k in range(components):
            for i in range(count):
                block.out_var[i] += shares[k][i] * (variances[k][i] + abs2(
                    means[k][0][i] - block.out_mean[0][i], means[k][1][i] - block.out_mean[1][i]))
        add_logs(block, total)
        if not block.learning:
            return 0
        for i in range(count):
            block.statistic[0][i] = spike[i]
        for i in range(count):
            block.statistic[1 + 4 * components][i] = vector_log(block.var[i])
        for k in range(components):
            row = 1 + 4 * k
            mixture_statistics(
                block.statistic[row], shares[k], means[k][0], means[k][1], variances[k], count)
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        # Plain EM lets a component collapse onto one entry, or pose as the spike. So each pays
        # half an entry for its place, takes in one imagined entry at zero, and stays wider than
        # the noise on r: the fewer entries it has, the wider it must be to be told from the spike.
        cdef Py_ssize_t k, row, components = self.n_parameters // 4
        cdef double one = 1.0 / self.count, rate = 0.0, share, real, imag
        cdef double noise = exp(means[1 + 4 * components]), narrowest
        for k in range(components):
            row = 1 + 4 * k
            share = means[row]
            values[row] = max(share - 0.5 * one, 0.05 * share, 1e-3 * one)
            rate += values[row]
            if share < 0.1 * one:
                continue
            if self.is_learned(row + 1):
                values[row + 1] = means[row + 1] / (share + one)
                values[row + 2] = means[row + 2] / (share + one)
            real, imag = values[row + 1], values[row + 2]
            narrowest = noise * min(max(30.0 * sqrt(one) / share, 1.0), 10.0)
            values[row + 3] = max(
                (means[row + 3] - 2.0 * (real * means[row + 1] + imag * means[row + 2])
                 + (share + one * self.is_learned(row + 1)) * abs2(real, imag)) / share,
                min(narrowest - abs2(real, imag), values[row + 3]),
            )
        for k in range(components):
            values[1 + 4 * k] /= rate
        values[0] = rate / (rate + max(means[0], 1e-3 * one))

    cdef double mean_square(self, const double* values) noexcept nogil:
        cdef Py_ssize_t k
        cdef double total = 0.0
        for k in range(self.n_parameters // 4):
            total += values[1 + 4 * k] * slab_mean_square(values + 2 + 4 * k)
        return values[0] * total


cdef inline void mixture_statistics(
    double* restrict rows, const double* share, const double* real, const double* imag,
    const double* var, Py_ssize_t count,
) noexcept nogil:
    """A component's share, and its first and second moments about zero."""
    cdef Py_ssize_t i
    for i in range(count):
        rows[i] = share[i]
        rows[BLOCK + i] = share[i] * real[i]
        rows[2 * BLOCK + i] = share[i] * imag[i]
        rows[3 * BLOCK + i] = share[i] * (abs2(real[i], imag[i]) + var[i])
