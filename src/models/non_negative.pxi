cdef class NonNegative(Formula):
    """A spike, and N(mean, var) cut to x > 0. Parameters: rate, mean, var. Real data only."""

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i, shifted = 0, count = block.count
        # Of the slab before any measurement: ln of its mass is in two parts, as in a Tail.
        cdef double mass[BLOCK]
        cdef double mass_exponent[BLOCK]
        cdef double first[BLOCK]  # its mean
        cdef double second[BLOCK]  # its mean square about the parameter `mean`
        cdef double weight[BLOCK]
        cdef double rate, centre, var, r, inverse, deviation, c, spike, mean
        cdef Tail tail
        cdef Pair shares
        for i in range(count):
            shifted += block.parameter[1][i] != 0.0
        if shifted:
            for i in range(count):
                deviation = sqrt(block.parameter[2][i])
                c = block.parameter[1][i] / deviation
                tail = normal_tail(c)
                mass[i], mass_exponent[i] = tail.weight, tail.exponent
                first[i] = deviation * tail.mean
                second[i] = block.parameter[2][i] * (1.0 - c * tail.hazard)
        else:
            for i in range(count):
                mass[i], mass_exponent[i], second[i] = 0.5, 0.0, block.parameter[2][i]
                first[i] = 2.0 * NORMAL_PEAK * sqrt(block.parameter[2][i])
        for i in range(count):
            rate, centre, var = block.parameter[0][i], block.parameter[1][i], block.parameter[2][i]
            r, inverse = block.mean[0][i], 1.0 / (var + block.var[i])
            deviation = sqrt(var * block.var[i] * inverse)
            c = (var * r + block.var[i] * centre) * inverse / deviation
            tail = normal_tail(c)
            spike = -0.5 * r * r / block.var[i]
            # For c < 0 both terms have the spike's exponent as a factor. It may be huge.
            shares = share_out(
                rate * deviation * tail.weight / (sqrt(var) * mass[i]),
                -0.5 * (centre * centre / var if c < 0.0 else (r - centre) ** 2 * inverse)
                - mass_exponent[i],
                1.0 - rate, 0.0 if c < 0.0 else spike,
            )
            mean, var = deviation * tail.mean, deviation * deviation * tail.var
            block.out_mean[0][i] = shares.first * mean
            block.out_var[i] = shares.first * (var + shares.second * mean * mean)
            block.support[i] = block.statistic[0][i] = shares.first
            block.log_partition[i] = shares.exponent + (spike if c < 0.0 else 0.0)
            weight[i] = shares.weight
            block.statistic[1][i] = shares.first * (mean - first[i])
            block.statistic[2][i] = shares.first * ((mean - centre) ** 2 + var)
            block.statistic[3][i] = shares.first * second[i]
        add_logs(block, weight)
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        # The likelihood is greatest where the slab's moments equal the posterior's. Step that way.
        values[0] = max(means[0], 0.01 / self.count)
        values[1] += means[1] / means[0]
        values[2] *= means[2] / means[3]

    cdef double mean_square(self, const double* values) noexcept nogil:
        cdef Tail tail = normal_tail(values[1] / sqrt(values[2]))
        return values[0] * values[2] * (tail.mean ** 2 + tail.var)
