# For modules that are built once for real and once for complex numbers. Cython takes a scalar for a
# double, and passes its arithmetic on to the C compiler. So never let Cython make a temporary of
# one: no conditional expression, `max` or tuple assignment.

cdef extern from "scalar.h" nogil:
    ctypedef double scalar
    enum:
        PLANES
    scalar conjugate(scalar z)
    double real_part(scalar z)
    scalar from_parts(double real, double imag)  # the real build drops `imag`
    double abs2(scalar z)
    scalar times(scalar a, scalar b)
