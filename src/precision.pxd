# For modules that are built once in single and once in double precision.

cdef extern from "precision.h" nogil:
    ctypedef double real
    ctypedef double vreal
    ctypedef long real_bits  # orders like the real with the same bits, if that is not negative
    const Py_ssize_t LANES
    const double EPSILON, LARGEST
    real sum_lanes(vreal values)
    vreal broadcast(real value)
    vreal load_lanes(const real* source, Py_ssize_t count)
    void store_lanes(real* target, Py_ssize_t count, vreal values)
