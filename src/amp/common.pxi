cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cython cimport floating
from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset

from ampcore._native.seams cimport BLOCK, Block, Formula, load_parameters
from simd cimport (
    CACHE_LINE, VECTOR_BYTES, VECTOR_REGISTERS, first_of, lane_sum, pair, prefetch, round_up,
    second_of, splat, vdouble, vector, vfloat, vpair, with_square,
)

import numpy as np

cnp.import_array()

# The drivers work in units where x and y are of order one.
cdef double TINY = 1e-60  # the least variance
cdef double VAGUE = 1e24  # the variance of a message that says nothing
VAGUE_VARIANCE = VAGUE
cdef double LEAST_FLOAT = 1e-20  # smaller messages make subnormal float32 products, which are slow


cdef inline void* data(cnp.ndarray array) noexcept:
    return cnp.PyArray_DATA(array)


cdef inline double* reals(cnp.ndarray array) noexcept nogil:
    return <double*> array.data


cdef inline cnp.ndarray blank(cnp.npy_intp size, int planes):
    """A float64 array, or with two planes a complex128 one."""
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_CDOUBLE if planes == 2 else cnp.NPY_DOUBLE, 0)


cdef inline cnp.ndarray zeros(cnp.npy_intp size, int planes):
    return cnp.PyArray_ZEROS(1, &size, cnp.NPY_CDOUBLE if planes == 2 else cnp.NPY_DOUBLE, 0)


cdef cnp.ndarray aligned_bytes(Py_ssize_t size):
    """Uninitialised memory that starts on a cache line."""
    cdef cnp.npy_intp padded = size + CACHE_LINE
    cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &padded, cnp.NPY_UINT8, 0)
    cdef Py_ssize_t skip = -<size_t> data(memory) % CACHE_LINE
    return memory[skip:skip + size]


cdef cnp.ndarray aligned_zeros(Py_ssize_t size):
    cdef cnp.ndarray memory = aligned_bytes(size)
    memset(data(memory), 0, size)
    return memory


cdef inline void copy(double* target, const double* source, Py_ssize_t count) noexcept nogil:
    memcpy(target, source, count * sizeof(double))


cdef inline double total(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef double result = 0.0
    for i in range(count):
        result += values[i]
    return result


cdef inline double dot(const double* left, const double* right, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef double result = 0.0
    for i in range(count):
        result += left[i] * right[i]
    return result


def real_inner(cnp.ndarray left, cnp.ndarray right):
    """Re(left^H right), summed in double precision."""
    cdef int planes = 1 + (cnp.PyArray_ISCOMPLEX(left) or cnp.PyArray_ISCOMPLEX(right))
    cdef int kind = cnp.NPY_CDOUBLE if planes == 2 else cnp.NPY_DOUBLE
    cdef cnp.ndarray first = cnp.PyArray_FROM_OTF(left, kind, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray second = (
        first if right is left else cnp.PyArray_FROM_OTF(right, kind, cnp.NPY_ARRAY_IN_ARRAY))
    if cnp.PyArray_SIZE(first) != cnp.PyArray_SIZE(second):
        raise ValueError("the vectors differ in size")
    return dot(reals(first), reals(second), planes * cnp.PyArray_SIZE(first))


cdef inline void mix(
    double* restrict target, const double* old, const double* new, double step, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = step * new[i] + (1.0 - step) * old[i]


cdef inline void clear_block(Block* block, int planes) noexcept nogil:
    memset(block, 0, <char*> block.parameter - <char*> block)
    block.planes = planes
