cdef struct Slab:
    # N(x; mean, var) times exp(-h |x - r|^2 / vr).
    double real  # the posterior mean
    double imag
    double var
    double distance  # |r - mean|^2 / (var + vr)
    double shrinkage  # vr / (var + vr); the integral is shrinkage^h exp(-h distance)


cdef inline Slab gaussian_slab(Block* block, Py_ssize_t i, Py_ssize_t first) noexcept nogil:
    """Parameters `first` to `first` + 2 are the mean's two planes and the variance."""
    cdef Slab slab
    cdef double real = block.parameter[first][i], imag = block.parameter[first + 1][i]
    cdef double var = block.parameter[first + 2][i]
    cdef double inverse = 1.0 / (var + block.var[i])
    slab.shrinkage = block.var[i] * inverse
    slab.real = var * inverse * block.mean[0][i] + slab.shrinkage * real
    slab.imag = var * inverse * block.mean[1][i] + slab.shrinkage * imag
    slab.var = var * slab.shrinkage
    slab.distance = abs2(block.mean[0][i] - real, block.mean[1][i] - imag) * inverse
    return slab


cdef inline void slab_statistics(
    Block* block, Py_ssize_t i, Py_ssize_t first, Slab slab, double share
) noexcept nogil:
    """First and second moments about the slab's present mean, in the rows of its parameters."""
    cdef double real = slab.real - block.parameter[first][i]
    cdef double imag = slab.imag - block.parameter[first + 1][i]
    block.statistic[first][i] = share * real
    block.statistic[first + 1][i] = share * imag
    block.statistic[first + 2][i] = share * (abs2(real, imag) + slab.var)


cdef inline void maximise_slab(const double* means, double* values, double share) noexcept nogil:
    values[0] += means[0] / share
    values[1] += means[1] / share
    values[2] = means[2] / share


cdef inline double slab_mean_square(const double* values) noexcept nogil:
    return abs2(values[0], values[1]) + values[2]


cdef class Gaussian(Formula):
    """Parameters: mean (two planes), var."""

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        cdef Slab slab
        for i in range(block.count):
            slab = gaussian_slab(block, i, 0)
            block.out_mean[0][i] = slab.real
            block.out_mean[1][i] = slab.imag
            block.out_var[i] = slab.var
            block.support[i] = 1.0
            block.log_partition[i] = half * (vector_log(slab.shrinkage) - slab.distance)
            slab_statistics(block, i, 0, slab, 1.0)
        return 0

    cdef int mode(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        self.moments(block)
        for i in range(block.count):
            block.log_partition[i] -= half * vector_log(M_PI / half * block.out_var[i])
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        maximise_slab(means, values, 1.0)

    cdef double mean_square(self, const double* values) noexcept nogil:
        return slab_mean_square(values)
