"""The base class of all formulas: it keeps their parameters, and damps those that are learned."""

cimport numpy as cnp
from libc.math cimport sqrt

import numpy as np

cnp.import_array()


cdef inline double* data(cnp.ndarray array) noexcept:
    return <double*> cnp.PyArray_DATA(array)


cdef class Formula:
    """A prior or a channel, bound to one signal.

    Each parameter is a float or a contiguous float64 array with a value per entry. It is learned
    within [lower, upper] if that interval is more than a point.
    """

    def __init__(self, list parameters, lower, upper, int n_statistics):
        cdef Py_ssize_t k
        if len(parameters) > MAX_PARAMETERS or n_statistics > MAX_STATISTICS:
            raise ValueError("a formula has too many parameters")
        self.n_parameters, self.n_statistics = len(parameters), n_statistics
        self.per_entry_arrays = parameters
        self.lower = np.array(lower, dtype=float)
        self.upper = np.array(upper, dtype=float)
        cdef cnp.ndarray values = np.zeros(self.n_parameters)
        for k, parameter in enumerate(parameters):
            if isinstance(parameter, np.ndarray):
                self.per_entry[k] = data(parameter)
                data(values)[k] = parameter.mean()
            else:
                data(values)[k] = parameter
            self.learns |= data(self.lower)[k] < data(self.upper)[k]
        self.set_values(values, 1)

    cdef int set_values(self, cnp.ndarray values, Py_ssize_t n_groups) except -1:
        self.values, self.accepted, self.target = values, values.copy(), values.copy()
        self.current, self.n_groups = data(values), n_groups
        return 0

    def set_groups(self, groups, values):
        """Give each group of entries its own row of `values`. `groups` numbers them from 0."""
        self.group_array = np.ascontiguousarray(groups, np.intp)
        self.groups = <Py_ssize_t*> cnp.PyArray_DATA(self.group_array)
        self.set_values(np.array(values, float).ravel(), len(values))

    def hold_scale(self, powers):
        """Learn only the shape: each parameter goes as that power of a scale, which is held."""
        self.powers = np.tile(np.array(powers, float), self.n_groups)

    cdef int moments(self, Block* block) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int mode(self, Block* block) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int cost(self, Block* block, bint map_mode) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef void maximise(self, const double* means, double* values) noexcept nogil:
        """A formula without parameters has nothing to estimate."""

    cdef double mean_square(self, const double* values) noexcept nogil:
        return 1.0

    cdef void propose(self, double* sums) noexcept:
        """Accept the current values, and aim at the estimate that they led to."""
        cdef Py_ssize_t k, group, size = self.n_parameters
        cdef double* target
        cdef double* means
        cdef const double* current
        cdef double lower, upper, before = 0.0, after = 0.0
        for group in range(self.n_groups):
            target, current = data(self.target) + group * size, self.current + group * size
            means = sums + group * (self.n_statistics + 1)
            self.count = means[self.n_statistics]
            for k in range(size):
                data(self.accepted)[group * size + k] = target[k] = current[k]
            if self.count == 0.0:
                continue
            for k in range(self.n_statistics):
                means[k] /= self.count
            self.maximise(means, target)
            for k in range(size):
                lower, upper = data(self.lower)[k], data(self.upper)[k]
                if lower < upper and target[k] == target[k]:
                    target[k] = min(max(target[k], lower), upper)
                else:
                    target[k] = current[k]
            before += self.count * self.mean_square(current)
            after += self.count * self.mean_square(target)
        if self.powers is not None and after > 0.0:
            for k in range(size * self.n_groups):
                data(self.target)[k] *= sqrt(before / after) ** data(self.powers)[k]

    cpdef void advance(self, double step) noexcept:
        """Go `step` of the way from the accepted values to the proposed ones."""
        cdef Py_ssize_t k
        cdef double accepted, target
        for k in range(self.n_parameters * self.n_groups):
            accepted, target = data(self.accepted)[k], data(self.target)[k]
            self.current[k] = target + (1.0 - step) * (accepted - target)
