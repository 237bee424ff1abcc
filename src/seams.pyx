"""The base class of all formulas: it keeps their parameters, and damps those that are learned."""

cimport numpy as cnp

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
        if len(parameters) > MAX_PARAMETERS or n_statistics > MAX_PARAMETERS:
            raise ValueError("a formula has too many parameters")
        self.n_parameters = len(parameters)
        self.n_statistics = n_statistics
        self.per_entry_arrays = parameters
        self.values = np.zeros(self.n_parameters)
        self.current = data(self.values)
        self.lower = np.array(lower, dtype=float)
        self.upper = np.array(upper, dtype=float)
        for k, parameter in enumerate(parameters):
            if isinstance(parameter, np.ndarray):
                self.per_entry[k] = data(parameter)
                self.current[k] = parameter.mean()
            else:
                self.current[k] = parameter
            self.learns |= data(self.lower)[k] < data(self.upper)[k]
        self.accepted = self.values.copy()
        self.target = self.values.copy()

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

    cdef void propose(self, const double* means) noexcept:
        """Accept the current values, and aim at the estimate that they led to."""
        cdef Py_ssize_t k
        cdef double* target = data(self.target)
        cdef double lower, upper
        for k in range(self.n_parameters):
            data(self.accepted)[k] = target[k] = self.current[k]
        self.maximise(means, target)
        for k in range(self.n_parameters):
            lower, upper = data(self.lower)[k], data(self.upper)[k]
            if lower < upper and target[k] == target[k]:
                target[k] = min(max(target[k], lower), upper)
            else:
                target[k] = self.current[k]

    cpdef void advance(self, double step) noexcept:
        """Go `step` of the way from the accepted values to the proposed ones."""
        cdef Py_ssize_t k
        cdef double accepted, target
        for k in range(self.n_parameters):
            accepted, target = data(self.accepted)[k], data(self.target)[k]
            self.current[k] = target + (1.0 - step) * (accepted - target)
