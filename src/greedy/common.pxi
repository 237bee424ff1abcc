cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.math cimport cbrt, fabs, hypot, sqrt
from libc.string cimport memcpy, memset

from lines cimport VECTORS, Rows, add_lines, dot_lines, one_row, row
from precision cimport (
    EPSILON, LANES, LARGEST, broadcast, load_lanes, real, real_bits, sum_lanes, vreal,
)
from simd cimport CACHE_LINE, prefetch, round_up

import numpy as np

cnp.import_array()

cdef enum:
    DEPTH = 32  # lines that are added up at once: few enough streams for the prefetcher
    SINGLE_DEPTH = 8  # the same for one vector, whose loop does no prefetching of its own
    SPARSE_ATOMS = 32  # entries for each non-zero, from which it pays to visit only those

cdef int REAL_TYPE = cnp.NPY_FLOAT if sizeof(real) == sizeof(float) else cnp.NPY_DOUBLE
cdef int COMPLEX_TYPE = cnp.NPY_CFLOAT if sizeof(real) == sizeof(float) else cnp.NPY_CDOUBLE
REAL = np.dtype(np.float32 if sizeof(real) == sizeof(float) else np.float64)


cdef struct Buffer:
    # Memory that starts on a cache line, and can grow without the GIL. Its owner frees `block`.
    char* block
    char* data
    size_t size


cdef int grow(Buffer* buffer, size_t size) except -1 nogil:
    size = max(size, 2 * buffer.size)
    cdef char* block = <char*> PyMem_RawMalloc(size + CACHE_LINE)
    if block == NULL:
        with gil:
            raise MemoryError(f"cannot allocate {size / 1e9:.3g} GB for a pursuit")
    cdef char* data = block + -<size_t> block % CACHE_LINE
    if buffer.size:
        memcpy(data, buffer.data, buffer.size)
    PyMem_RawFree(buffer.block)
    buffer.block, buffer.data, buffer.size = block, data, size
    return 0


cdef inline void* reserve(Buffer* buffer, size_t size) except NULL nogil:
    """At least `size` bytes, which begin with what the buffer held."""
    if size > buffer.size or buffer.block == NULL:
        grow(buffer, size)
    return buffer.data


cdef inline real* reserve_reals(Buffer* buffer, Py_ssize_t count) except NULL nogil:
    return <real*> reserve(buffer, count * sizeof(real))


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return round_up(count, CACHE_LINE // sizeof(real))


cdef inline cnp.ndarray empty(cnp.npy_intp size, int type_number):
    return cnp.PyArray_EMPTY(1, &size, type_number, 0)


cdef inline cnp.ndarray view(real* start, cnp.npy_intp size):
    return cnp.PyArray_SimpleNewFromData(1, &size, REAL_TYPE, start)


# The lengths that the rest of this file takes are padded.

cdef inline void clear(real* target, Py_ssize_t length) noexcept nogil:
    memset(target, 0, length * sizeof(real))


cdef inline real dot(const real* left, const real* right, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    cdef vreal total = broadcast(0)
    for i in range(length // LANES):
        total += (<vreal*> left)[i] * (<vreal*> right)[i]
    return sum_lanes(total)


cdef inline void scale(real* target, real factor, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length // LANES):
        (<vreal*> target)[i] *= broadcast(factor)


cdef inline void add(real* target, real factor, const real* source,
                     Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length // LANES):
        (<vreal*> target)[i] += broadcast(factor) * (<vreal*> source)[i]


cdef inline void turn_pairs(
    real* restrict target, const real* source, real sign, Py_ssize_t length
) noexcept nogil:
    """target = sign * i * source, interleaved. The length need only be even."""
    cdef Py_ssize_t i
    for i in range(length // 2):
        target[2 * i], target[2 * i + 1] = -sign * source[2 * i + 1], sign * source[2 * i]


cdef inline void turn_planes(
    real* restrict target, const real* source, Py_ssize_t plane
) noexcept nogil:
    """target = i * source, each held as two planes."""
    cdef Py_ssize_t i
    for i in range(plane):
        target[i], target[plane + i] = -source[plane + i], source[i]


cdef inline Py_ssize_t first_reaching(const real* scores, real level,
                                      Py_ssize_t length) noexcept nogil:
    """Or `length` if there is none. Comparing bits lets the compiler vectorise the loop."""
    cdef real_bits i, least = (<real_bits*> &level)[0], found = length
    for i in range(<real_bits> length):
        found = min(found, i if (<real_bits*> scores)[i] >= least else <real_bits> length)
    return found


cdef inline real largest(const real* scores, Py_ssize_t length) noexcept nogil:
    """Or 0 if none is positive."""
    cdef Py_ssize_t i
    cdef real_bits best = 0
    cdef real value
    for i in range(length):
        best = max(best, (<real_bits*> scores)[i])
    memcpy(&value, &best, sizeof(real))
    return value
