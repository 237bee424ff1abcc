cdef enum:
    LOGISTIC_PARTS = 8

# The logistic function as a mixture of probits, widest first, from tools/fit_logistic.py.
cdef double LOGISTIC_WEIGHTS[LOGISTIC_PARTS]
cdef double LOGISTIC_VARIANCES[LOGISTIC_PARTS]
LOGISTIC_WEIGHTS[:] = [
    5.299945598412118e-05, 0.0027652515225475884, 0.030402481082846464, 0.1310808861630896,
    0.28719187847650973, 0.3407429371740075, 0.18286114643871604, 0.02490241968629887]
LOGISTIC_VARIANCES[:] = [
    24.618939137623304, 15.652003322980375, 10.016316540007004, 6.277498252313082,
    3.814778924804683, 2.2514494525847417, 1.2973024705716298, 0.7202321844809536]


cdef class Logistic(SearchedChannel):
    """p(y | z) = f(y z / scale), where f(t) = 1 / (1 + exp(-t)) and y = -1 or 1. Parameter: scale.

    No mixture of probits has f's exponential tail. But f(t) = exp(t) f(-t), so the integral obeys
    B(t, v) = exp(t + v / 2) B(-t - v, v), and the mixture is needed only for t >= -v / 2.
    """

    cdef int moments(self, Block* block) except -1 nogil:
        cdef Py_ssize_t i, blurred = 0
        cdef double score, slope
        for i in range(block.count):
            blurred += block.var[i] != 0.0
        if blurred:
            blurred_logistic(block)
        else:
            plain_logistic(block)
        if block.learning:
            # B depends on p / scale and vp / scale^2 alone, which gives -d ln B / d ln scale.
            for i in range(block.count):
                score, slope = block.out_mean[0][i], block.out_var[i]
                block.statistic[0][i] = (
                    block.mean[0][i] * score + block.var[i] * (score * score - slope))
                block.statistic[1][i] = slope
        return 0

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        # The step that Gaussian noise of the same variance would take.
        cdef double var = (M_PI * values[0]) ** 2 / 3.0
        cdef double scores = min(max(means[1] - means[0] / var, 0.25 * means[1]), 4.0 * means[1])
        values[0] = sqrt(3.0 * next_noise(var, scores, means[1])) / M_PI


cdef inline void plain_logistic(Block* block) noexcept nogil:
    """With vp = 0, as the MAP form asks for it, there is no integral to approximate."""
    cdef Py_ssize_t i
    cdef double gain, t, lesser, inverse
    for i in range(block.count):
        gain = block.y[0][i] / block.parameter[0][i]
        t = gain * block.mean[0][i]
        lesser = vector_exp(-fabs(t))
        inverse = 1.0 / (1.0 + lesser)
        block.out_mean[0][i] = gain * inverse * (1.0 if t < 0.0 else lesser)
        block.out_var[i] = (gain * inverse) ** 2 * lesser
        block.log_partition[i] = min(t, 0.0) + vector_log(inverse)


cdef inline void blurred_logistic(Block* block) noexcept nogil:
    cdef Py_ssize_t i, k, count = block.count
    cdef double gain[BLOCK]
    cdef double place[BLOCK]  # t, after any reflection
    cdef double var[BLOCK]
    cdef double exponent[BLOCK]  # the widest part's, which the sums leave out
    cdef double tails[BLOCK]  # B for t < 0, and else 1 - B
    cdef double first[BLOCK]  # dB / dt
    cdef double second[BLOCK]  # -d2B / dt2
    cdef double t, inverse, c, density, factor, mass, score, slope
    cdef bint reflected
    for i in range(count):
        gain[i] = block.y[0][i] / block.parameter[0][i]
        t, var[i] = gain[i] * block.mean[0][i], gain[i] * gain[i] * block.var[i]
        place[i] = max(t, -t - var[i])
        exponent[i] = -0.5 * place[i] * place[i] / (var[i] + LOGISTIC_VARIANCES[0])
        tails[i] = first[i] = second[i] = 0.0
    for k in range(LOGISTIC_PARTS):
        for i in range(count):
            inverse = 1.0 / sqrt(var[i] + LOGISTIC_VARIANCES[k])
            c = place[i] * inverse
            density = LOGISTIC_WEIGHTS[k] * vector_exp(
                exponent[i] * (LOGISTIC_VARIANCES[0] - LOGISTIC_VARIANCES[k]) * inverse * inverse)
            tails[i] += density * scaled_tail(fabs(c))
            first[i] += density * inverse
            second[i] += density * inverse * inverse * c
    for i in range(count):
        factor = 1.0 if place[i] < 0.0 else vector_exp(exponent[i])
        mass = tails[i] if place[i] < 0.0 else 1.0 - factor * tails[i]
        factor *= NORMAL_PEAK / mass
        score = factor * first[i]
        slope = score * score + factor * second[i]
        t = gain[i] * block.mean[0][i]
        reflected = t < place[i]
        block.out_mean[0][i] = gain[i] * (1.0 - score if reflected else score)
        block.out_var[i] = gain[i] * gain[i] * max(slope, 0.0)
        block.log_partition[i] = (
            (exponent[i] if place[i] < 0.0 else 0.0) + (t + 0.5 * var[i] if reflected else 0.0))
        tails[i] = mass
    add_logs(block, tails)
