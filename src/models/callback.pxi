import numpy as np


cdef class Callback(SearchedChannel):
    """A model written in Python. It has no parameters, and takes the GIL for each block."""

    cdef object function
    cdef bint has_cost

    def set_function(self, function, bint has_cost):
        """`function` maps the rows mean (two), var, y (two) of a fresh array to the rows out_mean
        (two), out_var, log_partition, support of a contiguous one."""
        self.function, self.has_cost = function, has_cost

    cdef int moments(self, Block* block) except -1 nogil:
        if block.count:
            with gil:
                self.call(block)
        return 0

    cdef int call(self, Block* block) except -1:
        cdef Py_ssize_t i
        inputs = np.empty((5, block.count))
        cdef double[:, ::1] given = inputs
        for i in range(block.count):
            given[0, i], given[1, i], given[2, i] = block.mean[0][i], block.mean[1][i], block.var[i]
            given[3, i], given[4, i] = block.y[0][i], block.y[1][i]
        cdef const double[:, ::1] found = self.function(inputs, block.planes == 2)
        for i in range(block.count):
            block.out_mean[0][i], block.out_mean[1][i] = found[0, i], found[1, i]
            block.out_var[i], block.log_partition[i] = found[2, i], found[3, i]
            block.support[i] = found[4, i]
        return 0

    cdef int cost(self, Block* block, bint map_mode) except -1 nogil:
        # The channel may have hard walls, so B takes 1% of vp as noise, as in Probit.
        cdef Py_ssize_t i
        if self.has_cost:
            self.search(block, 1.0, 1.01)
        for i in range(block.count):
            block.log_partition[i] = (
                -block.log_partition[i] - 0.5 * block.offset[i] ** 2 if self.has_cost else 0.0)
        return 0
