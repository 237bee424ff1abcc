cdef class SparseSweep(Sweep):
    """A sweep that touches only the rows where a column is not zero. It has no border."""

    cdef SparseColumns matrix

    def __init__(self, SparseColumns matrix, Exchange exchange):
        Sweep.__init__(self, np.empty((0, 0)), exchange)
        self.matrix = matrix

    cdef int visit_rows(
        self, Py_ssize_t column, Py_ssize_t upcoming, Coefficient* sums
    ) except -1 nogil:
        cdef Py_ssize_t first = self.matrix.starts[column], last = self.matrix.starts[column + 1]
        self.apply_pending()
        sums.re = sums.im = sums.var = 0.0
        while first < last and not self.inputs.starting:
            self.add_sums(first, min(<Py_ssize_t> BLOCK, last - first), sums)
            first += BLOCK
        return 0

    cdef void apply_pending(self) noexcept nogil:
        cdef Py_ssize_t i, k, at, stride = self.outputs.stride
        cdef double* z = self.outputs.new(RECEIVED, 0)
        cdef double* z_var = self.outputs.new(RECEIVED, self.outputs.planes)
        cdef const double* frozen = self.outputs.new(DAMPED, 0)
        cdef Block* home
        for k in range(
            self.matrix.starts[self.pending_column], self.matrix.starts[self.pending_column + 1]
        ):
            i = self.matrix.rows[k]
            home, at = self.block(i // BLOCK), i % BLOCK
            if self.outputs.planes == 1:
                apply_entry(
                    self.matrix.part(k, 0), self.pending, frozen[i], &home.mean[0][at],
                    &home.var[at], z + i, z_var + i,
                )
            else:
                apply_complex_entry(
                    self.matrix.part(k, 0), self.matrix.part(k, 1), self.pending, frozen + i,
                    stride, home, at, z + i, z + stride + i, z_var + i,
                )

    cdef int add_sums(self, Py_ssize_t first, Py_ssize_t count, Coefficient* sums) except -1 nogil:
        cdef Block* block = &self.outputs.worker(0).block
        cdef Block* home
        cdef Py_ssize_t k, at, plane, planes = self.outputs.planes
        cdef double re, im
        for k in range(count):
            home = self.block(self.matrix.rows[first + k] // BLOCK)
            at = self.matrix.rows[first + k] % BLOCK
            block.var[k] = home.var[at]
            for plane in range(planes):
                block.mean[plane][k], block.y[plane][k] = home.mean[plane][at], home.y[plane][at]
            for plane in range(self.outputs.formula.n_parameters):
                block.parameter[plane][k] = home.parameter[plane][at]
        block.count, block.scoring, block.learning = count, False, False
        self.outputs.formula.moments(block)
        for k in range(count):
            re, im = self.matrix.part(first + k, 0), self.matrix.part(first + k, 1)
            sums.re += re * block.out_mean[0][k]
            sums.var += (re * re + im * im) * block.out_var[k]
            if planes == 2:
                sums.re += im * block.out_mean[1][k]
                sums.im += re * block.out_mean[1][k] - im * block.out_mean[0][k]
        return 0
