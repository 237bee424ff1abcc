cdef struct Compressed:
    # Line k has the values from starts[k] to starts[k + 1], at those places.
    const real* values
    const int* places
    const Py_ssize_t* starts


cdef Compressed compressed(cnp.ndarray values, cnp.ndarray places, cnp.ndarray starts):
    return Compressed(<real*> values.data, <int*> places.data, <Py_ssize_t*> starts.data)


cdef class SparseDictionary(Dictionary):
    """Most vectors that a pursuit correlates are sparse too, so products go row by row."""

    cdef tuple arrays
    cdef Compressed columns, rows
    cdef bint is_complex

    def __init__(self, tuple columns, tuple rows, norms, int planes):
        """The matrix both ways, each as contiguous (values, int32 places, intp starts)."""
        self.set_shape(len(rows[2]) - 1, len(norms), planes)
        self.set_norms(norms)
        self.arrays, self.is_complex = columns + rows, cnp.PyArray_ISCOMPLEX(rows[0])
        self.columns = compressed(columns[0], columns[1], columns[2])
        self.rows = compressed(rows[0], rows[1], rows[2])
        self.entries = 8 * len(rows[0]) + self.n
        self.is_sparse = SPARSE_ATOMS * len(rows[0]) < self.m * self.n

    cdef int atom(self, Py_ssize_t column, real* target) except -1 nogil:
        cdef Py_ssize_t k, plane, reals = 1 + self.is_complex
        clear(target, self.length)
        for k in range(self.columns.starts[column], self.columns.starts[column + 1]):
            for plane in range(reals):
                target[self.planes * self.columns.places[k] + plane] = (
                    self.inverse_norms[column] * self.columns.values[reals * k + plane])
        return 0

    cdef int multiply(self, Rows vectors, Rows out, Buffer* scratch) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(vectors.count):
            if self.planes == 1:
                self.add_rows(row(vectors, k), row(out, k), 1, False)
            else:
                self.add_rows(row(vectors, k), row(out, k), 2, self.is_complex)
        return 0

    cdef inline void add_rows(
        self, const real* vector, real* restrict out, int planes, bint is_complex
    ) noexcept nogil:
        cdef Py_ssize_t i, k, j, plane = self.plane
        cdef Compressed rows = self.rows
        cdef real re, im, value_re, value_im
        for i in range(self.m):
            re, im = vector[planes * i], vector[2 * i + 1] if planes == 2 else 0
            if re == 0 and im == 0:
                continue
            for k in range(rows.starts[i], rows.starts[i + 1]):
                j, value_re = rows.places[k], rows.values[k << is_complex]
                if planes == 1:
                    out[j] += value_re * re
                else:
                    value_im = rows.values[2 * k + 1] if is_complex else 0
                    out[j] += value_re * re + value_im * im
                    out[plane + j] += value_re * im - value_im * re
