cdef class Laplace(Formula):
    """p(x) is proportional to exp(-|x| / scale). Parameter: scale. Only `mode` takes complex x."""

    cdef int moments(self, Block* block) except -1 nogil:
        # The posterior is two cut Gaussians, centred on r - vr / scale and r + vr / scale.
        cdef Py_ssize_t i
        cdef double weight[BLOCK]
        cdef double deviation, r, pull, gap
        cdef Tail right, left
        cdef Pair shares
        for i in range(block.count):
            deviation = sqrt(block.var[i])
            r = block.mean[0][i] / deviation
            pull = deviation / block.parameter[0][i]
            right = normal_tail(r - pull)
            left = normal_tail(-r - pull)
            # Each side's exponent, with the tail's own folded in so that large terms cancel.
            shares = share_out(
                right.weight, -0.5 * r * r if r - pull < 0.0 else pull * (0.5 * pull - r),
                left.weight, -0.5 * r * r if -r - pull < 0.0 else pull * (0.5 * pull + r),
            )
            gap = right.mean + left.mean
            block.out_mean[0][i] = deviation * (
                shares.first * right.mean - shares.second * left.mean)
            block.out_var[i] = block.var[i] * (
                shares.first * (right.var + shares.second * gap * gap) + shares.second * left.var)
            block.support[i] = 1.0
            block.log_partition[i] = shares.exponent
            weight[i] = shares.weight * pull * sqrt(0.5 * M_PI)
            block.statistic[0][i] = deviation * (
                shares.first * right.mean + shares.second * left.mean)
        add_logs(block, weight)
        return 0

    cdef int mode(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double planes = block.planes
        cdef double scale, size, removed, kept
        if block.learning:
            # E|x| under the posterior: the size of the mode itself would drive the scale to zero.
            self.moments(block)
        for i in range(block.count):
            scale = block.parameter[0][i]
            size = sqrt(abs2(block.mean[0][i], block.mean[1][i]))
            removed = min(size, block.var[i] / (planes * scale))
            kept = (size - removed) / size if size > removed else 0.0
            block.out_mean[0][i] = kept * block.mean[0][i]
            block.out_mean[1][i] = kept * block.mean[1][i]
            block.support[i] = 1.0 if size > removed else 0.0
            # A complex threshold has slope 1 along x and `kept` across it.
            block.out_var[i] = block.var[i] * (
                0.5 * (block.support[i] + kept) if planes > 1.0 else block.support[i])
            block.log_partition[i] = (
                (removed - size) / scale - 0.5 * planes * removed * removed / block.var[i]
                - vector_log(2.0 * scale * (M_PI * scale if planes > 1.0 else 1.0))
            )
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        values[0] = means[0]

    cdef double mean_square(self, const double* values) noexcept nogil:
        return 2.0 * values[0] ** 2
