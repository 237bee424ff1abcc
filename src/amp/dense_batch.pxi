# Products of many signals with the centred matrix and its square. BLAS would need both written
# out; here they exist only in a patch that fits the first-level cache.

cdef enum:
    DEPTH = 128  # rows of a patch
    STRIP = VECTOR_REGISTERS // 8  # vectors across it
    SIGNALS = 6  # with STRIP, these fill three quarters of the registers


cdef struct Operand:
    # Entry (i, j) is (source[i, j] - row_offsets[i] - column_offsets[j]) * scale.
    const void* source
    const void* row_offsets
    const void* column_offsets
    Py_ssize_t rows, columns, row_step, column_step
    double scale
    bint is_complex, conjugate


cdef void multiply_patch(
    const floating* left, Py_ssize_t left_stride, Py_ssize_t signals, const vector* patch,
    Py_ssize_t depth, floating* out, Py_ssize_t out_stride, Py_ssize_t width,
) noexcept nogil:
    """out[:signals, :width] += left[:signals, :depth] @ patch"""
    cdef const floating* rows[SIGNALS]
    cdef vector sums[SIGNALS][STRIP]
    cdef vector spilled[SIGNALS][STRIP]
    cdef vector weight
    cdef Py_ssize_t i, j, k, first = 0
    while first < signals:
        for k in range(SIGNALS):
            rows[k] = left + min(first + k, signals - 1) * left_stride
            for j in range(STRIP):
                splat(&sums[k][j], 0.0)
                prefetch(<vector*> (out + (first + k) * out_stride) + j, 1, 3)
        for i in range(depth):
            for k in range(SIGNALS):
                splat(&weight, rows[k][i])
                for j in range(STRIP):
                    sums[k][j] += weight * patch[i * STRIP + j]
        for k in range(SIGNALS):
            for j in range(STRIP):
                spilled[k][j] = sums[k][j]
        for k in range(min(<Py_ssize_t> SIGNALS, signals - first)):
            for j in range(width):
                out[(first + k) * out_stride + j] += (<floating*> spilled[k])[j]
        first += SIGNALS


cdef void fill_patch(
    Operand* matrix, Py_ssize_t top, Py_ssize_t depth, Py_ssize_t left, Py_ssize_t width,
    floating* restrict entries, floating* restrict squares,
) noexcept nogil:
    """A complex entry a + ib becomes [[a, b], [-b, a]], which acts on interleaved numbers."""
    cdef Py_ssize_t i, j, at, stride = STRIP * VECTOR_BYTES // sizeof(floating)
    cdef const floating* source = <floating*> matrix.source
    cdef const floating* down = <floating*> matrix.row_offsets
    cdef const floating* across = <floating*> matrix.column_offsets
    cdef floating re, im, scale = <floating> matrix.scale
    cdef floating im_scale = -scale if matrix.conjugate else scale
    cdef Py_ssize_t row_step = matrix.row_step, column_step = matrix.column_step
    if not matrix.is_complex:
        source += top * row_step + left * column_step
        if column_step != 1:
            for j in range(width):
                for i in range(depth):
                    squares[i * stride + j] = source[i * row_step + j * column_step]
        for i in range(depth):
            for j in range(width):
                re = source[i * row_step + j] if column_step == 1 else squares[i * stride + j]
                re = (re - down[top + i] - across[left + j]) * scale
                entries[i * stride + j], squares[i * stride + j] = re, re * re
        return
    for i in range(depth):
        for j in range(width):
            at = 2 * ((top + i) * row_step + (left + j) * column_step)
            re = (source[at] - down[2 * (top + i)] - across[2 * (left + j)]) * scale
            im = (source[at + 1] - down[2 * (top + i) + 1] - across[2 * (left + j) + 1]) * im_scale
            at = 2 * i * stride + 2 * j
            entries[at], entries[at + 1] = re, im
            entries[at + stride], entries[at + stride + 1] = -im, re
            squares[i * stride + j] = re * re + im * im


cdef int multiply_operand(
    Operand* matrix, floating* patch, cnp.ndarray mean, cnp.ndarray var, cnp.ndarray out_mean,
    cnp.ndarray out_var,
) except -1:
    cdef Py_ssize_t reals = 1 + matrix.is_complex, n_means = len(mean), n_vars = len(var)
    cdef Py_ssize_t strip = STRIP * VECTOR_BYTES // sizeof(floating)
    cdef floating* squares = patch + DEPTH * strip
    cdef Py_ssize_t top = 0, left, depth, width
    while top < matrix.rows:
        depth, left = min(DEPTH // reals, matrix.rows - top), 0
        with nogil:
            while left < matrix.columns:
                width = min(strip // reals, matrix.columns - left)
                fill_patch(matrix, top, depth, left, width, patch, squares)
                apply_patch(
                    <floating*> mean.data + reals * top, reals * matrix.rows, n_means, patch,
                    reals * depth, <floating*> out_mean.data + reals * left,
                    reals * matrix.columns, reals * width,
                )
                apply_patch(
                    <floating*> var.data + top, matrix.rows, n_vars, squares, depth,
                    <floating*> out_var.data + left, matrix.columns, width,
                )
                left += width
        top += depth
        if matrix.columns * matrix.rows * n_vars > 1 << 28:
            PyErr_CheckSignals()
    return 0


cdef inline void apply_patch(
    const floating* left, Py_ssize_t left_stride, Py_ssize_t signals, const floating* patch,
    Py_ssize_t depth, floating* out, Py_ssize_t out_stride, Py_ssize_t width,
) noexcept nogil:
    if floating is float:
        multiply_patch[float, vfloat](
            left, left_stride, signals, <vfloat*> patch, depth, out, out_stride, width)
    else:
        multiply_patch[double, vdouble](
            left, left_stride, signals, <vdouble*> patch, depth, out, out_stride, width)


def centred_products(
    cnp.ndarray matrix, cnp.ndarray row_offsets, cnp.ndarray column_offsets, double scale,
    bint conjugate, cnp.ndarray mean, cnp.ndarray var,
):
    """Return (mean @ C, var @ |C|^2), where C is the centred, scaled and maybe conjugated matrix.

    The other arrays are C-contiguous and of the matrix's type; `var` is real.
    """
    cdef Operand operand = Operand(
        data(matrix), data(row_offsets), data(column_offsets), matrix.shape[0], matrix.shape[1],
        matrix.strides[0] // matrix.itemsize, matrix.strides[1] // matrix.itemsize, scale,
        cnp.PyArray_ISCOMPLEX(matrix), conjugate,
    )
    cdef cnp.ndarray out_mean = np.zeros((len(mean), operand.columns), mean.dtype)
    cdef cnp.ndarray out_var = np.zeros((len(var), operand.columns), var.dtype)
    cdef cnp.ndarray patch = aligned_zeros(2 * DEPTH * STRIP * VECTOR_BYTES)
    if var.itemsize == sizeof(float):
        multiply_operand(&operand, <float*> data(patch), mean, var, out_mean, out_var)
    else:
        multiply_operand(&operand, <double*> data(patch), mean, var, out_mean, out_var)
    return out_mean, out_var
