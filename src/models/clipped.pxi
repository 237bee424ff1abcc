cdef class Clipped(SearchedChannel):
    """y = clip(z + Gaussian noise, low, high). Parameter: var."""

    cdef double low, high

    def set_limits(self, double low, double high):
        self.low, self.high = low, high

    cdef int moments(self, Block* block) except -1 nogil:
        # Between the limits this is AWGN. At one of them it is Probit, about that limit.
        cdef Py_ssize_t i
        cdef double weight[BLOCK]
        cdef double side, scale, miss, low = self.low, high = self.high
        cdef Tail tail
        for i in range(block.count):
            side = <double> (block.y[0][i] >= high) - <double> (block.y[0][i] <= low)
            scale = 1.0 / sqrt(block.var[i] + block.parameter[0][i])
            miss = scale * (block.y[0][i] - block.mean[0][i])
            tail = normal_tail(-side * miss)
            block.out_mean[0][i] = scale * (side * tail.hazard if side else miss)
            block.out_var[i] = scale * scale * (tail.hazard * tail.mean if side else 1.0)
            block.log_partition[i] = tail.exponent if side else -0.5 * miss * miss
            weight[i] = tail.weight if side else NORMAL_PEAK * scale
        add_logs(block, weight)
        noise_statistics(block)
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        values[0] = next_noise(values[0], means[0], means[1])
