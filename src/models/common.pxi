from libc.math cimport M_PI, exp, fabs, sqrt

from ampcore._native.seams cimport BLOCK, Block, Formula
from vector_math cimport Tail, normal_tail, vector_exp, vector_log


cdef double NORMAL_PEAK = 0.3989422804014327  # pdf(0)


cdef inline double scaled_tail(double u) noexcept nogil:
    """sf(u) exp(u^2 / 2) for u >= 0. The compiler sees the sign, and drops the other side's exp."""
    return normal_tail(-u if u > 1e-300 else -1e-300).weight


cdef inline double abs2(double real, double imag) noexcept nogil:
    return real * real + imag * imag


cdef struct Pair:
    # Two terms, each weight * exp(exponent), as shares of their sum.
    double first
    double second
    double exponent  # the sum is weight * exp(exponent)
    double weight


cdef inline Pair share_out(
    double first_weight, double first_exponent, double second_weight, double second_exponent
) noexcept nogil:
    cdef Pair pair
    # A term without weight must not set the common exponent.
    first_exponent = first_exponent if first_weight > 0.0 else -1e300
    second_exponent = second_exponent if second_weight > 0.0 else -1e300
    cdef bint first_leads = first_exponent > second_exponent
    cdef double lesser = vector_exp(-fabs(first_exponent - second_exponent))
    first_weight *= 1.0 if first_leads else lesser
    second_weight *= lesser if first_leads else 1.0
    pair.exponent = first_exponent if first_leads else second_exponent
    pair.weight = first_weight + second_weight
    cdef double inverse = 1.0 / pair.weight
    pair.first = first_weight * inverse
    pair.second = second_weight * inverse
    return pair


cdef inline void add_logs(Block* block, const double* weight) noexcept nogil:
    """Finish log_partition, which holds the exponents, if it is wanted."""
    cdef Py_ssize_t i
    if block.scoring:
        for i in range(block.count):
            block.log_partition[i] += vector_log(weight[i])


cdef inline double next_noise(double var, double scores, double slopes) noexcept nogil:
    """The fixed-point step var * sum |s|^2 / sum vs, which is far quicker than EM.

    Noise that is small beside vp cannot be seen yet. It is held at a part of vp + var, or it
    would fall so far that it could not come back in time.
    """
    return max(var * scores / slopes, 0.01 / slopes)


cdef inline void noise_statistics(Block* block) noexcept nogil:
    """For Gaussian noise added to z, d ln B / d var is proportional to |s|^2 - vs."""
    cdef Py_ssize_t i
    if block.learning:
        for i in range(block.count):
            block.statistic[0][i] = abs2(block.out_mean[0][i], block.out_mean[1][i])
            block.statistic[1][i] = block.out_var[i]
