# The interface between the drivers and the models' formulas.

cimport numpy as cnp

cdef enum:
    BLOCK = 256  # entries per call of a formula
    MAX_PARAMETERS = 33  # a spike and eight complex Gaussians
    MAX_STATISTICS = 34


# Inputs and outputs are arrays of one struct, so the compiler knows that they do not overlap.
# Complex values are split into two planes; for real data the second plane holds zeros.
cdef struct Block:
    double mean[2][BLOCK]  # r for a prior, p for a channel
    double var[BLOCK]
    double y[2][BLOCK]
    double out_mean[2][BLOCK]  # the posterior mean for a prior, the score s for a channel
    double out_var[BLOCK]  # the posterior variance, or -ds/dp
    double log_partition[BLOCK]
    double support[BLOCK]  # the probability that x is not zero
    double offset[BLOCK]  # where a channel's root search starts and ends, in units of sqrt(var)
    Py_ssize_t count
    int planes
    bint scoring  # fill log_partition
    bint learning  # fill statistic
    bint radial  # complex channels: -ds/dp along p - y, not its average over directions
    double padding[5]  # keeps the rows below on cache-line boundaries
    double parameter[MAX_PARAMETERS][BLOCK]
    double statistic[MAX_STATISTICS][BLOCK]


cdef class Formula:
    cdef readonly int n_parameters, n_statistics
    cdef readonly bint learns
    cdef readonly bint adds_gaussian_noise  # y is z plus noise whose variance is parameter 0
    cdef readonly cnp.ndarray values, accepted
    cdef cnp.ndarray target, lower, upper
    cdef readonly list per_entry_arrays
    cdef const double* per_entry[MAX_PARAMETERS]
    cdef double* current  # a row of parameters for each group
    cdef readonly Py_ssize_t n_groups
    cdef cnp.ndarray group_array, powers
    cdef const Py_ssize_t* groups  # of each entry; NULL if there is only one
    cdef double count  # during `maximise`, how many entries the statistics come from

    cdef int set_values(self, cnp.ndarray values, Py_ssize_t n_groups) except -1

    # A prior's log_partition is ln of the integral of p(x) exp(-h |x - r|^2 / var), where h is
    # 1/2 for real data and 1 for complex. A channel's is ln of that of p(y | z) N(z; p, var).
    cdef int moments(self, Block* block) except -1 nogil
    # The MAP form: a maximum takes the place of the integral.
    cdef int mode(self, Block* block) except -1 nogil
    # Channels: each entry's term of the cost at Ax = block.mean, left in log_partition.
    cdef int cost(self, Block* block, bint map_mode) except -1 nogil
    # Replace `values` by their next estimate, given the means of the statistics.
    cdef void maximise(self, const double* means, double* values) noexcept nogil
    # Priors: the mean of |x|^2 under these values.
    cdef double mean_square(self, const double* values) noexcept nogil
    # `sums` has a row for each group: the statistics, and then the number of entries.
    cdef void propose(self, double* sums) noexcept
    cpdef void advance(self, double step) noexcept

    cdef inline bint is_learned(self, Py_ssize_t k) noexcept nogil:
        return (<double*> self.lower.data)[k] < (<double*> self.upper.data)[k]


cdef inline void load_parameters(Formula formula, Block* block, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t i, k, count = block.count
    cdef const double* source
    cdef double shared
    for k in range(formula.n_parameters):
        source = formula.per_entry[k]
        if source != NULL:
            for i in range(count):
                block.parameter[k][i] = source[start + i]
        elif formula.groups != NULL:
            source = formula.current + k
            for i in range(count):
                block.parameter[k][i] = source[formula.groups[start + i] * formula.n_parameters]
        else:
            shared = formula.current[k]
            for i in range(count):
                block.parameter[k][i] = shared
