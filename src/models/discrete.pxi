cdef class Discrete(Formula):
    """x is one of a table of points, which may be too many for a block's parameters.

    With fixed probabilities, the one parameter is the entry's row in the table of their logarithms.
    Otherwise the points fall into classes, and each parameter is the probability of a class.

    A grid with independent real and imaginary parts is given as its two axes, so that 256-QAM takes
    32 terms. The real axis comes first, and has `n_real` points.
    """

    cdef object arrays
    cdef const double* points  # real and imaginary parts in turn
    cdef const double* logs
    cdef const Py_ssize_t* classes
    cdef Py_ssize_t n_points, n_real

    def set_table(self, points, logs, classes, Py_ssize_t n_real):
        """In learning, `logs` is one row, of each point's share of its class."""
        cdef const double[::1] point_view = points, log_view = logs
        cdef const Py_ssize_t[::1] class_view = classes
        self.arrays, self.n_points, self.n_real = (points, logs, classes), len(classes), n_real
        self.points, self.logs, self.classes = &point_view[0], &log_view[0], &class_view[0]

    cdef inline void exponents(self, Block* block, Py_ssize_t k, const double* precision,
                               double* restrict out) noexcept nogil:
        """ln of point k's term."""
        cdef Py_ssize_t i
        cdef double real = self.points[2 * k], imag = self.points[2 * k + 1], log = self.logs[k]
        cdef double level = real + imag
        cdef const double* axis = block.mean[k >= self.n_real]
        if self.n_real:
            for i in range(block.count):
                out[i] = log - precision[i] * (axis[i] - level) ** 2
            return
        if self.learns:
            log += vector_log(self.current[self.classes[k]])
        for i in range(block.count):
            out[i] = log - precision[i] * abs2(block.mean[0][i] - real, block.mean[1][i] - imag)
        if self.per_entry[0] != NULL:
            for i in range(block.count):
                out[i] = self.logs[<Py_ssize_t> block.parameter[0][i] * self.n_points + k] - (
                    precision[i] * abs2(block.mean[0][i] - real, block.mean[1][i] - imag))

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double first[4][BLOCK]
        if not self.n_real:
            self.sum_over(block, 0, self.n_points)
            return 0
        self.sum_over(block, 0, self.n_real)
        for i in range(block.count):
            first[0][i], first[1][i] = block.out_mean[0][i], block.out_var[i]
            first[2][i], first[3][i] = block.support[i], block.log_partition[i]
        self.sum_over(block, self.n_real, self.n_points)
        for i in range(block.count):
            block.out_mean[0][i] = first[0][i]
            block.out_var[i] += first[1][i]
            block.support[i] += first[2][i] * (1.0 - block.support[i])
            block.log_partition[i] += first[3][i]
        return 0

    cdef void sum_over(self, Block* block, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        # Moments are taken about the likeliest point, so that a tiny variance keeps its digits.
        cdef Py_ssize_t i, k, count = block.count
        cdef double precision[BLOCK]
        cdef double terms[BLOCK]
        cdef double best[2][BLOCK]
        cdef double total[BLOCK]
        cdef double real, imag, is_not_zero, term, inverse
        cdef double* row
        cdef bint leads
        for i in range(count):
            precision[i] = 0.5 * block.planes / block.var[i]
            block.log_partition[i] = -1e308
            best[0][i] = best[1][i] = total[i] = block.support[i] = 0.0
            block.out_mean[0][i] = block.out_mean[1][i] = block.out_var[i] = 0.0
        if block.learning:
            for k in range(self.n_statistics):
                for i in range(count):
                    block.statistic[k][i] = 0.0
        for k in range(start, stop):
            self.exponents(block, k, precision, terms)
            real, imag = self.points[2 * k], self.points[2 * k + 1]
            for i in range(count):
                leads = terms[i] > block.log_partition[i]
                best[0][i] = real if leads else best[0][i]
                best[1][i] = imag if leads else best[1][i]
                block.log_partition[i] = max(terms[i], block.log_partition[i])
        for k in range(start, stop):
            self.exponents(block, k, precision, terms)
            real, imag = self.points[2 * k], self.points[2 * k + 1]
            is_not_zero = real != 0.0 or imag != 0.0
            for i in range(count):
                terms[i] = term = vector_exp(min(terms[i] - block.log_partition[i], 0.0))
                total[i] += term
                block.support[i] += is_not_zero * term
                block.out_mean[0][i] += term * (real - best[0][i])
                block.out_mean[1][i] += term * (imag - best[1][i])
                block.out_var[i] += term * abs2(real - best[0][i], imag - best[1][i])
            if block.learning:
                row = block.statistic[self.classes[k]]
                for i in range(count):
                    row[i] += terms[i]
        for i in range(count):
            terms[i] = inverse = 1.0 / total[i]
            real, imag = inverse * block.out_mean[0][i], inverse * block.out_mean[1][i]
            block.out_mean[0][i], block.out_mean[1][i] = best[0][i] + real, best[1][i] + imag
            block.out_var[i] = inverse * block.out_var[i] - abs2(real, imag)
            block.support[i] = min(inverse * block.support[i], 1.0)
        if block.learning:
            for k in range(self.n_statistics):
                for i in range(count):
                    block.statistic[k][i] *= terms[i]
        add_logs(block, total)

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        # A small imagined count keeps every class able to come back.
        cdef Py_ssize_t k
        cdef double imagined = 0.01 / self.count
        for k in range(self.n_parameters):
            values[k] = (means[k] + imagined) / (1.0 + self.n_parameters * imagined)
