cdef class Flat(Formula):
    """p(x) = 1. No parameters."""

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        self.mode(block)
        if block.scoring:
            for i in range(block.count):
                block.log_partition[i] = half * vector_log(M_PI / half * block.var[i])
        return 0

    cdef int mode(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(block.count):
            block.out_mean[0][i] = block.mean[0][i]
            block.out_mean[1][i] = block.mean[1][i]
            block.out_var[i] = block.var[i]
            block.support[i] = 1.0
            block.log_partition[i] = 0.0
        return 0
