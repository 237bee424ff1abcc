cdef class AWGN(Formula):
    """Parameter: var."""

    def __cinit__(self):
        self.adds_gaussian_noise = True

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        for i in range(block.count):
            block.out_var[i] = 1.0 / (block.var[i] + block.parameter[0][i])
            block.out_mean[0][i] = (block.y[0][i] - block.mean[0][i]) * block.out_var[i]
        if block.planes == 2:
            for i in range(block.count):
                block.out_mean[1][i] = (block.y[1][i] - block.mean[1][i]) * block.out_var[i]
        if block.scoring:
            for i in range(block.count):
                block.log_partition[i] = half * (
                    vector_log(half / M_PI * block.out_var[i])
                    - abs2(block.out_mean[0][i], block.out_mean[1][i]) / block.out_var[i])
        noise_statistics(block)
        return 0

    cdef int mode(self, Block* block) except -1 nogil:
        return self.moments(block)

    cdef int cost(self, Block* block, bint map_mode) except -1 nogil:
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes, spread = 0.0 if map_mode else 1.0
        cdef double noise
        for i in range(block.count):
            noise = block.parameter[0][i]
            block.log_partition[i] = half * (
                vector_log(M_PI / half * (spread * block.var[i] + noise))
                + abs2(block.y[0][i] - block.mean[0][i], block.y[1][i] - block.mean[1][i]) / noise)
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        values[0] = next_noise(values[0], means[0], means[1])
