cdef class CallbackDictionary(Dictionary):
    """A matrix that Python applies: `column(j)` returns a column, `adjoint(v)` returns A^H v.

    `norms` may be estimates; a column's is replaced by its true norm when it is first used.
    """

    cdef object column, adjoint, dtype

    def __init__(self, Py_ssize_t m, norms, int planes, column, adjoint, Py_ssize_t entries):
        self.set_shape(m, len(norms), planes)
        self.column, self.adjoint, self.entries = column, adjoint, entries
        self.dtype = cnp.PyArray_DescrFromType(COMPLEX_TYPE if planes == 2 else REAL_TYPE)
        self.set_norms(norms)
        self.estimates = view(self.inverse_norms, self.n).copy()

    cdef int atom(self, Py_ssize_t column, real* target) except -1 nogil:
        clear(target, self.length)
        with gil:
            view(target, self.planes * self.m).view(self.dtype)[:] = self.column(column)
        cdef double norm = normalise(target, self.length)
        if fabs(norm * self.inverse_norms[column] - 1.0) > 4 * EPSILON:
            self.inverse_norms[column] = 1.0 / norm if norm > 0.0 else 0.0
        return 0

    cdef int multiply(self, Rows vectors, Rows out, Buffer* scratch) except -1 nogil:
        cdef Py_ssize_t k
        with gil:
            for k in range(vectors.count):
                vector = view(row(vectors, k), self.planes * self.m).view(self.dtype)
                product = self.adjoint(vector.copy())
                view(row(out, k), self.n)[:] = product.real
                if self.planes == 2:
                    view(row(out, k) + self.plane, self.n)[:] = product.imag
        return 0
