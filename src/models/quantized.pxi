cdef struct Interval:
    # N(0, 1) cut to an interval.
    double mean
    double slope  # 1 - var
    double exponent  # the mass is weight * exp(exponent)
    double weight


cdef inline Interval normal_interval(double low, double high, double width) noexcept nogil:
    """`width` is high - low, which the caller knows without cancellation."""
    cdef Interval cut
    cdef bint mirrored = low + high < 0.0
    cdef double a = -high if mirrored else low, b = -low if mirrored else high
    cdef double h = 0.5 * width, c = a + h
    # The tail beyond a, less that beyond b; `odds` is the mass of the second over the rest.
    cdef Tail near = normal_tail(-a), far = normal_tail(-max(b, 1e-300))
    cdef double lost = far.weight * vector_exp(-width * c if a > 0.0 else -0.5 * b * b)
    cdef double odds = lost / (near.weight - lost)
    cdef double gap = width + (far.mean - near.mean)
    cdef double slope = near.hazard * near.mean
    slope += odds * (slope - far.hazard * far.mean + (1.0 + odds) * gap * gap)
    # That cancels in a narrow bin. Its mass is width * pdf(c) * F(c), where F is the sum of
    # He_n(c) h^n / (n + 1)! over even n. Here u_n = He_n(c) h^n.
    cdef bint narrow = h * (fabs(c) + 1.0) < 0.05
    cdef double h2 = h * h, u1 = c * h, u2 = u1 * u1 - h2
    cdef double u3 = u1 * (u2 - 2.0 * h2), u4 = u1 * u3 - 3.0 * h2 * u2
    cdef double u5 = u1 * u4 - 4.0 * h2 * u3, u6 = u1 * u5 - 5.0 * h2 * u4
    cdef double series = 1.0 + u2 * (1.0 / 6) + u4 * (1.0 / 120) + u6 * (1.0 / 5040)
    cdef double inverse = h / series
    cdef double shift = inverse * (u1 * (1.0 / 3) + u3 * (1.0 / 30) + u5 * (1.0 / 840))
    cdef double bend = inverse * h * (1.0 / 3 + u2 * (1.0 / 10) + u4 * (1.0 / 168))
    cut.mean = (c - shift if narrow else near.hazard - odds * gap) * (-1.0 if mirrored else 1.0)
    cut.slope = 1.0 - bend + shift * shift if narrow else slope
    cut.exponent = -0.5 * c * c if narrow else near.exponent
    cut.weight = NORMAL_PEAK * width * series if narrow else near.weight - lost
    return cut


cdef class Quantized(SearchedChannel):
    """y is the bin of z + Gaussian noise; complex z has a bin for each plane. Parameter: var."""

    cdef object bound_array
    cdef const double* bounds
    cdef double last_bin

    def set_bounds(self, bounds):
        """Bin k reaches from bounds[k] to bounds[k + 1], which are finite."""
        cdef const double[::1] view = bounds
        self.bound_array, self.bounds, self.last_bin = bounds, &view[0], len(bounds) - 2

    cdef int moments(self, Block* block) except -1 nogil:
        # Each plane has `share` of the variances. The score is the move of the mean over vp.
        cdef Py_ssize_t i, k, plane, count = block.count
        cdef double share = 1.0 / block.planes
        cdef double inverse[BLOCK]
        cdef double low[BLOCK]
        cdef double high[BLOCK]
        cdef double score[BLOCK]
        cdef double weight[BLOCK]
        cdef Interval cut
        for i in range(count):
            inverse[i] = 1.0 / sqrt(share * (block.var[i] + block.parameter[0][i]))
            block.out_var[i] = block.log_partition[i] = 0.0
        for plane in range(block.planes):
            for i in range(count):
                k = <Py_ssize_t> (
                    block.y[plane][i] if 0.0 <= block.y[plane][i] <= self.last_bin else 0.0)
                low[i], high[i] = self.bounds[k], self.bounds[k + 1]
                score[i] = block.mean[plane][i]
            for i in range(count):
                cut = normal_interval(
                    (low[i] - score[i]) * inverse[i], (high[i] - score[i]) * inverse[i],
                    (high[i] - low[i]) * inverse[i])
                score[i] = share * inverse[i] * cut.mean
                block.out_var[i] += (share * inverse[i]) ** 2 * cut.slope
                block.log_partition[i] += cut.exponent
                weight[i] = cut.weight
            for i in range(count):
                block.out_mean[plane][i] = score[i]
            add_logs(block, weight)
        noise_statistics(block)
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        values[0] = next_noise(values[0], means[0], means[1])

    cdef int cost(self, Block* block, bint map_mode) except -1 nogil:
        # As for Probit, a little noise turns the walls of a bin into steep parabolas.
        cdef Py_ssize_t i
        if not map_mode:
            for i in range(block.count):
                block.parameter[0][i] = max(block.parameter[0][i], 0.01 * block.var[i])
        if block.planes == 1:
            return SearchedChannel.cost(self, block, map_mode)
        return self.search_each_plane(block, True, map_mode)

    cdef int mode(self, Block* block) except -1 nogil:
        if block.planes == 1:
            return SearchedChannel.mode(self, block)
        self.moments(block)  # for its statistics
        return self.search_each_plane(block, False, True)

    cdef int search_each_plane(self, Block* block, bint for_cost, bint map_mode) except -1 nogil:
        """The cost or the mode of complex z, as two real problems with half the variances."""
        cdef Py_ssize_t i, plane, count = block.count
        cdef double var[BLOCK]
        cdef double imag[BLOCK]
        cdef double slope[BLOCK]
        cdef double total[BLOCK]
        cdef bint learning = block.learning
        block.planes, block.learning = 1, False
        for i in range(count):
            var[i], slope[i], total[i] = block.var[i], 0.0, 0.0
            block.parameter[0][i] *= 0.5
        for plane in range(1, -1, -1):
            for i in range(count):
                block.mean[0][i], block.mean[1][i] = block.mean[1][i], block.mean[0][i]
                block.y[0][i], block.y[1][i] = block.y[1][i], block.y[0][i]
                block.var[i], block.offset[i] = 0.5 * var[i], 0.0
            if for_cost:
                SearchedChannel.cost(self, block, map_mode)
            else:
                SearchedChannel.mode(self, block)
            for i in range(count):
                imag[i] = block.out_mean[0][i] if plane else imag[i]
                slope[i] += block.out_var[i]
                total[i] += block.log_partition[i]
        for i in range(count):
            block.out_mean[0][i], block.out_mean[1][i] = 0.5 * block.out_mean[0][i], 0.5 * imag[i]
            block.out_var[i], block.log_partition[i] = 0.25 * slope[i], total[i]
            block.var[i] = var[i]
            block.parameter[0][i] *= 2.0
        block.planes, block.learning = 2, learning
        return 0
