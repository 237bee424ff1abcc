cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport M_PI, cos, exp, fabs, log, log1p, sqrt
from libc.string cimport memcpy, memmove, memset
from numpy.random cimport bitgen_t

from scalar cimport PLANES, abs2, conjugate, from_parts, real_part, scalar, times
from simd cimport CACHE_LINE, round_up
from vector_math cimport Tail, normal_tail, vector_exp, vector_log

import numpy as np

cnp.import_array()

SCALAR = np.dtype(complex if PLANES == 2 else float)
cdef double HALF = 0.5 * PLANES  # a Gaussian's density is exp(-HALF |x|^2 / var) / var^HALF
cdef double NEVER = -1e300  # ln 0

cdef enum:
    LANES = 8  # running sums; this module may not reorder additions, so its loops say how


cdef class Owner:
    """Keeps alive the arrays that a subclass points into."""

    cdef list arrays

    def __cinit__(self):
        self.arrays = []

    cdef void* hold(self, values, dtype) except? NULL:
        cdef cnp.ndarray array = np.require(values, dtype, ["C", "A"])
        self.arrays.append(array)
        return array.data

    cdef scalar* hold_rows(self, cnp.ndarray matrix, Py_ssize_t* stride) except? NULL:
        """For a matrix of scalars whose rows are contiguous, but may be padded."""
        if matrix.dtype != SCALAR or matrix.strides[1] != sizeof(scalar):
            raise ValueError("the rows must be contiguous")
        self.arrays.append(matrix)
        stride[0] = matrix.strides[0] // sizeof(scalar)
        return <scalar*> matrix.data

    cdef scalar* scalars(self, Py_ssize_t size) except? NULL:
        return <scalar*> self.doubles(PLANES * size)

    cdef double* doubles(self, Py_ssize_t size) except? NULL:
        """They start on a cache line; a vector that straddles two takes twice as long to load."""
        cdef char* memory = <char*> self.hold(np.empty(size + LANES), float)
        return <double*> (memory + -<size_t> memory % CACHE_LINE)

    cdef Py_ssize_t* integers(self, Py_ssize_t size) except? NULL:
        return <Py_ssize_t*> self.hold(np.empty(size, np.intp), np.intp)


cdef inline void add_few_rows(
    scalar* restrict out, Py_ssize_t length, const scalar* rows, Py_ssize_t stride,
    const scalar* weights, int count,
) noexcept nogil:
    """`count` is a constant, of at most 8."""
    cdef Py_ssize_t j, k
    cdef scalar factors[8]
    cdef scalar running
    for k in range(count):
        factors[k] = conjugate(weights[k])
    for j in range(length):
        running = out[j]
        for k in range(count):
            running += times(factors[k], rows[k * stride + j])
        out[j] = running


cdef void add_rows(
    scalar* restrict out, Py_ssize_t length, const scalar* rows, Py_ssize_t stride,
    const scalar* weights, Py_ssize_t count,
) noexcept nogil:
    """out += conj(weights) @ rows."""
    cdef Py_ssize_t k = 0
    while k + 8 <= count:
        add_few_rows(out, length, rows + k * stride, stride, weights + k, 8)
        k += 8
    if k + 4 <= count:
        add_few_rows(out, length, rows + k * stride, stride, weights + k, 4)
        k += 4
    if k + 2 <= count:
        add_few_rows(out, length, rows + k * stride, stride, weights + k, 2)
        k += 2
    if k < count:
        add_few_rows(out, length, rows + k * stride, stride, weights + k, 1)


cdef double total(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double sums[LANES]
    cdef double result = 0.0
    cdef Py_ssize_t i, lane, whole = count // LANES
    memset(sums, 0, sizeof(sums))
    for i in range(whole):
        for lane in range(LANES):
            sums[lane] += values[LANES * i + lane]
    for lane in range(LANES):
        result += sums[lane]
    for i in range(whole * LANES, count):
        result += values[i]
    return result


cdef double largest(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double tops[LANES]
    cdef double result = NEVER
    cdef Py_ssize_t i, lane, whole = count // LANES
    for lane in range(LANES):
        tops[lane] = NEVER
    for i in range(whole):
        for lane in range(LANES):
            tops[lane] = max(values[LANES * i + lane], tops[lane])
    for lane in range(LANES):
        result = max(tops[lane], result)
    for i in range(whole * LANES, count):
        result = max(values[i], result)
    return result


cdef inline double uniform(bitgen_t* rng) noexcept nogil:
    """In (0, 1]."""
    return 1.0 - rng.next_double(rng.state)


cdef inline Py_ssize_t below(bitgen_t* rng, Py_ssize_t count) noexcept nogil:
    return <Py_ssize_t> (rng.next_double(rng.state) * count)


cdef double normal(bitgen_t* rng) noexcept nogil:
    cdef double radius = sqrt(-2.0 * log(uniform(rng)))
    return radius * cos(2.0 * M_PI * uniform(rng))


cdef scalar unit_scalar(bitgen_t* rng) noexcept nogil:
    """A Gaussian draw of mean square one."""
    cdef double real = normal(rng), imag = normal(rng) if PLANES == 2 else 0.0
    return from_parts(real, imag) * sqrt(1.0 / PLANES)


cdef inline bint accepts(bitgen_t* rng, double log_ratio) noexcept nogil:
    """Metropolis's rule. NaN is refused."""
    return log_ratio >= 0.0 or uniform(rng) < exp(log_ratio)


cdef Py_ssize_t choose(bitgen_t* rng, double* logs, Py_ssize_t count) noexcept nogil:
    """Turn logarithms of weights into probabilities, in place, and draw an index by them."""
    cdef Py_ssize_t j, chosen = 0
    cdef double top = largest(logs, count), left = uniform(rng), scale, piece
    for j in range(count):
        logs[j] = vector_exp(logs[j] - top)
    scale = 1.0 / total(logs, count)
    for j in range(count):
        logs[j] *= scale
    j = 0
    while j + 64 < count:
        piece = total(logs + j, 64)
        if piece >= left:
            break
        left, j = left - piece, j + 64
    for chosen in range(j, count):
        left -= logs[chosen]
        if left <= 0.0:
            return chosen
    # Rounding left a little over.
    for j in range(count):
        chosen = j if logs[j] > logs[chosen] else chosen
    return chosen
