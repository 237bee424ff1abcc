# Branch-free exp, log and Gaussian tail, which the compiler can inline into a vector loop.
# The rounding in `vector_exp` needs a module that is compiled without reordering of sums.

from libc.math cimport fabs
from libc.stdint cimport uint64_t


cdef union Bits:
    double value
    uint64_t pattern


cdef inline double vector_exp(double x) noexcept nogil:
    """exp(x) for x <= 0, held at exp(-300) so that no product of two results is subnormal."""
    cdef Bits power
    x = -300.0 if x < -300.0 else x
    # Adding 1.5 * 2^52 rounds x / ln 2 to an integer k and leaves k + 1023 in the low bits.
    power.value = x * 1.4426950408889634 + 6755399441056767.0
    cdef double k = power.value - 6755399441056767.0
    cdef double r = (x - k * 6.93147180369123816490e-01) - k * 1.90821492927058770002e-10
    cdef double r2 = r * r
    cdef double even = 1.0 / 2 + r2 * (1.0 / 24 + r2 * (1.0 / 720 + r2 * (
        1.0 / 40320 + r2 * (1.0 / 3628800 + r2 * (1.0 / 479001600)))))
    cdef double odd = 1.0 + r2 * (1.0 / 6 + r2 * (1.0 / 120 + r2 * (
        1.0 / 5040 + r2 * (1.0 / 362880 + r2 * (1.0 / 39916800)))))
    power.pattern <<= 52
    return (1.0 + r * (odd + r * even)) * power.value


cdef inline double vector_log(double x) noexcept nogil:
    """ln(x) for positive normal x; NaN for NaN and infinity."""
    cdef uint64_t sqrt_half = 0x3fe6a09e667f3bcdULL
    cdef Bits bits, exponent
    # x = 2^k * m with m in [sqrt(1/2), sqrt(2)), and ln m = 2 artanh((m - 1) / (m + 1)).
    bits.value = x
    bits.pattern += 0x3ff0000000000000ULL - sqrt_half
    exponent.pattern = (bits.pattern >> 52) | 0x4330000000000000ULL
    bits.pattern = (bits.pattern & 0x000fffffffffffffULL) + sqrt_half
    cdef double k = exponent.value - 4503599627371519.0
    cdef double s = (bits.value - 1.0) / (bits.value + 1.0)
    cdef double s2 = s * s
    cdef double series = 2.0 + s2 * (2.0 / 3 + s2 * (2.0 / 5 + s2 * (2.0 / 7 + s2 * (
        2.0 / 9 + s2 * (2.0 / 11 + s2 * (2.0 / 13 + s2 * (
            2.0 / 15 + s2 * (2.0 / 17 + s2 * (2.0 / 19)))))))))
    return k * 0.6931471805599453 + s * series + (x - x)


cdef struct Tail:
    # N(c, 1) cut to the positive half-line.
    double hazard  # pdf(c) / cdf(c)
    double mean  # c + hazard
    double var  # 1 - hazard * mean
    double exponent  # the mass cdf(c) is weight * exp(exponent)
    double weight


cdef inline Tail normal_tail(double c) noexcept nogil:
    """Moments of a cut Gaussian, without cancellation however negative c is.

    With u = |c|, pdf(u) / sf(u) = u + 1 / (u + E). For c < 0 the mean is then 1 / (u + E) and the
    variance is mean * (E - mean). tools/fit_normal_tail.py fits E = p / q, to 2e-15.
    """
    cdef Tail tail
    cdef double u = fabs(c)
    u = 1e25 if u > 1e25 else u
    cdef double p = 3214599.4118694253 + u * (3758413.316768986 + u * (2249808.2454550467 + u * (
        881442.6995259436 + u * (246036.6384623969 + u * (50452.34135813427 + u * (
            7593.832217889085 + u * (812.111147903915 + u * (
                56.56181513800712 + u * 1.9999999999999958))))))))
    cdef double q = 2564879.2398965904 + u * (3877135.638370327 + u * (2941247.6591024953 + u * (
        1451446.9918292768 + u * (511635.32080713735 + u * (134069.6934121655 + u * (
            26432.337456638572 + u * (3881.7588310766473 + u * (409.05557395502876 + u * (
                28.280907568997232 + u)))))))))
    cdef double below = u * q + p  # pdf(u) / sf(u) = above / below
    cdef double above = u * below + q
    cdef double density = 0.3989422804014327 * vector_exp(-0.5 * u * u)
    cdef double mass = above - density * below  # cdf(u) * above
    cdef bint far = c < 0.0
    cdef double ratio = (q if far else density * above) / (below if far else mass)
    tail.hazard = u + ratio if far else ratio
    tail.mean = ratio if far else u + ratio
    tail.var = ratio * (p / q - ratio) if far else 1.0 - ratio * (u + ratio)
    tail.exponent = -0.5 * c * c if far else 0.0
    tail.weight = (0.3989422804014327 * below if far else mass) / above
    return tail
