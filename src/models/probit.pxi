cdef class Probit(SearchedChannel):
    """y = sign(z + Gaussian noise), with y = -1 or 1. Parameter: var."""

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double weight[BLOCK]
        cdef double scale
        cdef Tail tail
        for i in range(block.count):
            scale = block.y[0][i] / sqrt(block.var[i] + block.parameter[0][i])
            tail = normal_tail(scale * block.mean[0][i])
            block.out_mean[0][i] = scale * tail.hazard
            block.out_var[i] = scale * scale * tail.hazard * tail.mean
            if block.scoring:
                block.log_partition[i] = tail.exponent
                weight[i] = tail.weight
        add_logs(block, weight)
        noise_statistics(block)
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        values[0] = next_noise(values[0], means[0], means[1])

    cdef int cost(self, Block* block, bint map_mode) except -1 nogil:
        # A noiseless threshold has infinite cost wherever Ax is on its wrong side. Assuming
        # noise of at least 1% of vp turns that wall into a steep parabola.
        cdef Py_ssize_t i
        if not map_mode:
            for i in range(block.count):
                block.parameter[0][i] = max(block.parameter[0][i], 0.01 * block.var[i])
        return SearchedChannel.cost(self, block, map_mode)
