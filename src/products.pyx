"""Products of many signals with a centred dense matrix and with its square.

BLAS would need both written out; here they exist only in a patch that fits the first-level cache.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from lines cimport STRIP, Rows, add_lines
from precision cimport LANES, real
from simd cimport CACHE_LINE

import numpy as np

cnp.import_array()

cdef enum:
    DEPTH = 128  # rows of a patch
    LONG_PRODUCT = 1 << 28  # multiplications that make it worth checking for Ctrl-C


cdef struct Operand:
    # Entry (i, j) is (source[i, j] * row_factors[i] * column_factors[j] - row_offsets[i]
    # - column_offsets[j]) * scale.
    const real* source
    const real* row_factors
    const real* column_factors
    const real* row_offsets
    const real* column_offsets
    Py_ssize_t row_step, column_step
    real scale
    bint conjugate


cdef void fill_real_patch(
    Operand* matrix, Py_ssize_t top, Py_ssize_t depth, Py_ssize_t left, Py_ssize_t width,
    real* restrict entries, real* restrict squares,
) noexcept nogil:
    cdef Py_ssize_t i, j, row_step = matrix.row_step, column_step = matrix.column_step
    cdef const real* source = matrix.source + top * row_step + left * column_step
    cdef real entry
    if column_step != 1:
        for j in range(width):
            for i in range(depth):
                squares[i * STRIP * LANES + j] = source[i * row_step + j * column_step]
    for i in range(depth):
        for j in range(width):
            entry = source[i * row_step + j] if column_step == 1 else squares[i * STRIP * LANES + j]
            entry *= matrix.row_factors[top + i] * matrix.column_factors[left + j]
            entry -= matrix.row_offsets[top + i] + matrix.column_offsets[left + j]
            entry *= matrix.scale
            entries[i * STRIP * LANES + j], squares[i * STRIP * LANES + j] = entry, entry * entry


cdef void fill_complex_patch(
    Operand* matrix, Py_ssize_t top, Py_ssize_t depth, Py_ssize_t left, Py_ssize_t width,
    real* restrict entries, real* restrict squares,
) noexcept nogil:
    """An entry a + ib becomes [[a, b], [-b, a]], which acts on interleaved numbers."""
    cdef Py_ssize_t i, j, at, stride = STRIP * LANES
    cdef const real* down = matrix.row_offsets + 2 * top
    cdef const real* across = matrix.column_offsets + 2 * left
    cdef real re, im, factor, im_scale = -matrix.scale if matrix.conjugate else matrix.scale
    for i in range(depth):
        for j in range(width):
            at = 2 * ((top + i) * matrix.row_step + (left + j) * matrix.column_step)
            factor = matrix.row_factors[top + i] * matrix.column_factors[left + j]
            re = (matrix.source[at] * factor - down[2 * i] - across[2 * j]) * matrix.scale
            im = (matrix.source[at + 1] * factor - down[2 * i + 1] - across[2 * j + 1]) * im_scale
            at = 2 * i * stride + 2 * j
            entries[at], entries[at + 1] = re, im
            entries[at + stride], entries[at + stride + 1] = -im, re
            squares[i * stride + j] = re * re + im * im


cdef void apply_patch(
    Rows signals, Py_ssize_t top, Py_ssize_t depth, real* patch, Rows out, Py_ssize_t left,
    Py_ssize_t width,
) noexcept nogil:
    signals.data += top
    out.data += left
    add_lines(Rows(patch, STRIP * LANES, depth), width, signals, out, 1, DEPTH)


cdef Rows rows_of(cnp.ndarray array):
    return Rows(<real*> array.data, array.shape[1] * array.itemsize // sizeof(real), len(array))


def centred_products(
    cnp.ndarray matrix, cnp.ndarray row_factors, cnp.ndarray column_factors,
    cnp.ndarray row_offsets, cnp.ndarray column_offsets, double scale, bint conjugate,
    cnp.ndarray mean, cnp.ndarray var,
):
    """Return (mean @ C, var @ |C|^2), where C is the centred, scaled and maybe conjugated matrix.

    The other arrays are C-contiguous and of the matrix's type; `var` and the factors are real.
    """
    cdef Operand operand = Operand(
        <real*> matrix.data, <real*> row_factors.data, <real*> column_factors.data,
        <real*> row_offsets.data, <real*> column_offsets.data,
        matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize, scale,
        conjugate,
    )
    cdef Py_ssize_t rows = matrix.shape[0], columns = matrix.shape[1]
    cdef Py_ssize_t reals = matrix.itemsize // sizeof(real), top = 0, left, depth, width
    out_mean = np.zeros((len(mean), columns), mean.dtype)
    out_var = np.zeros((len(var), columns), var.dtype)
    cdef Rows means = rows_of(mean), variances = rows_of(var)
    cdef Rows out_means = rows_of(out_mean), out_variances = rows_of(out_var)
    cdef cnp.ndarray memory = np.empty(2 * DEPTH * STRIP * LANES + CACHE_LINE, var.dtype)
    cdef real* patch = <real*> (memory.data + -<size_t> memory.data % CACHE_LINE)
    cdef real* squares = patch + DEPTH * STRIP * LANES
    with nogil:
        while top < rows:
            depth, left = min(DEPTH // reals, rows - top), 0
            while left < columns:
                width = min(STRIP * LANES // reals, columns - left)
                if reals == 1:
                    fill_real_patch(&operand, top, depth, left, width, patch, squares)
                else:
                    fill_complex_patch(&operand, top, depth, left, width, patch, squares)
                apply_patch(
                    means, reals * top, reals * depth, patch, out_means, reals * left,
                    reals * width,
                )
                apply_patch(variances, top, depth, squares, out_variances, left, width)
                left += width
            top += depth
            if rows * columns * variances.count > LONG_PRODUCT:
                with gil:
                    PyErr_CheckSignals()
    return out_mean, out_var
