# Cython takes the vector types for numbers, and passes their arithmetic on to the C compiler.

cdef extern from "simd.h" nogil:
    enum:
        VECTOR_BYTES
        VECTOR_REGISTERS
    ctypedef float vfloat
    ctypedef double vdouble
    float sum_floats(vfloat values)
    double sum_doubles(vdouble values)
    vfloat splat_float(double value)
    vdouble splat_double(double value)
    ctypedef double vpair
    vpair pair "make_pair"(double first, double second)
    double first_of(vpair values)
    double second_of(vpair values)
    void prefetch "__builtin_prefetch"(const void* address, int write, int locality)

cdef enum:
    CACHE_LINE = 64

ctypedef fused vector:
    vfloat
    vdouble


cdef inline double lane_sum(vector values) noexcept nogil:
    if vector is vfloat:
        return sum_floats(values)
    else:
        return sum_doubles(values)


cdef inline void splat(vector* target, double value) noexcept nogil:
    if vector is vfloat:
        target[0] = splat_float(value)
    else:
        target[0] = splat_double(value)


cdef inline vpair with_square(double value) noexcept nogil:
    return pair(value, value * value)


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return (value + multiple - 1) // multiple * multiple
