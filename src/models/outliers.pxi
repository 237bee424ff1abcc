cdef class Outliers(SearchedChannel):
    """Parameters: rate, var, outlier_var."""

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        cdef double stretch = block.planes if block.radial else 1.0
        cdef double norm = 1.0 / sqrt(2.0 * M_PI) if block.planes == 1 else 1.0 / M_PI
        cdef double weight[BLOCK]
        cdef double rate, real, imag, error, narrow, wide, precision
        cdef Pair shares
        for i in range(block.count):
            rate = block.parameter[0][i]
            real = block.y[0][i] - block.mean[0][i]
            imag = block.y[1][i] - block.mean[1][i]
            error = abs2(real, imag)
            narrow = 1.0 / (block.var[i] + block.parameter[1][i])
            wide = 1.0 / (block.var[i] + block.parameter[2][i])
            shares = share_out(
                (1.0 - rate) * (sqrt(narrow) if half < 1.0 else narrow), -half * error * narrow,
                rate * (sqrt(wide) if half < 1.0 else wide), -half * error * wide,
            )
            precision = shares.first * narrow + shares.second * wide
            block.out_mean[0][i] = precision * real
            block.out_mean[1][i] = precision * imag
            block.out_var[i] = (
                precision - stretch * shares.first * shares.second * error * (narrow - wide) ** 2)
            block.log_partition[i] = shares.exponent
            weight[i] = norm * shares.weight
            if block.learning:
                block.statistic[0][i] = shares.second
                block.statistic[1][i] = shares.first * narrow * narrow * error
                block.statistic[2][i] = shares.first * narrow
                block.statistic[3][i] = shares.second * wide * wide * error
                block.statistic[4][i] = shares.second * wide
        add_logs(block, weight)
        return 0

    cdef void guess_mode(self, Block* block) noexcept nogil:
        # There may be two maxima, each near that of one component. Start at the higher.
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        cdef double error, narrow, wide, rate
        cdef Pair heights
        for i in range(block.count):
            error = abs2(block.y[0][i] - block.mean[0][i], block.y[1][i] - block.mean[1][i])
            rate, narrow, wide = block.parameter[0][i], block.parameter[1][i], block.parameter[2][i]
            heights = share_out(
                (1.0 - rate) / (sqrt(narrow) if half < 1.0 else narrow),
                -half * error / (block.var[i] + narrow),
                rate / (sqrt(wide) if half < 1.0 else wide), -half * error / (block.var[i] + wide),
            )
            block.offset[i] = (
                (sqrt(error) if block.planes == 2 else block.y[0][i] - block.mean[0][i])
                * sqrt(block.var[i]) / (block.var[i] + (narrow if heights.first > 0.5 else wide)))

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        # Outliers are the few and the wide, or the two parts could trade places.
        values[0] = min(max(means[0], 0.1 / self.count), 0.5)
        values[1] = next_noise(values[1], means[1] / (1.0 - means[0]), means[2] / (1.0 - means[0]))
        values[2] = max(values[2] * means[3] / means[4], 10.0 * (1.0 - means[0]) / means[2])
