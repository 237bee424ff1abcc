cdef class Dictionary:
    """The columns of a matrix, each scaled to unit norm. Threads may share it.

    `planes` is 2 if the signals are complex. A vector of measurements has `length` reals, and one
    of correlations has `planes` times `plane`; both are padded with zeros.
    """

    cdef readonly Py_ssize_t m, n
    cdef readonly int planes
    cdef Py_ssize_t length, plane
    cdef Buffer memory
    cdef real* inverse_norms  # 0 for a zero column
    cdef Py_ssize_t fetch  # how many vectors `correlate` takes in about the time of one
    cdef Py_ssize_t entries  # multiplications in one correlation
    cdef cnp.ndarray estimates  # of `inverse_norms`, if those are corrected as columns are used
    cdef bint is_sparse  # atoms are mostly zeros
    cdef cnp.ndarray gram  # rows of correlations with each column, if all have been computed

    def __dealloc__(self):
        PyMem_RawFree(self.memory.block)

    cdef int set_shape(self, Py_ssize_t m, Py_ssize_t n, int planes) except -1:
        if n >= 1 << 30:
            raise ValueError(f"the pursuits take fewer than 2^30 columns, but A has {n}")
        self.m, self.n, self.planes, self.fetch, self.entries = m, n, planes, 1, m * n
        self.length, self.plane = padded(planes * m), padded(n)
        if self.plane * sizeof(real) % 2048 == 0:  # such rows would all share a few cache sets
            self.plane += CACHE_LINE // sizeof(real)
        self.inverse_norms = reserve_reals(&self.memory, self.plane)
        clear(self.inverse_norms, self.plane)
        return 0

    cdef int set_norms(self, norms) except -1:
        view(self.inverse_norms, self.n)[:] = 1 / np.where(norms > 0, norms, np.inf)
        return 0

    cdef inline void forget_norms(self) noexcept nogil:
        """So that a signal's answer does not depend on those before it."""
        if self.estimates is not None:
            memcpy(self.inverse_norms, self.estimates.data, self.n * sizeof(real))

    cdef int atom(self, Py_ssize_t column, real* target) except -1 nogil:
        """Write a column at unit norm, and its padding."""
        with gil:
            raise NotImplementedError

    cdef int multiply(self, Rows vectors, Rows out, Buffer* scratch) except -1 nogil:
        """Write each vector's product with the matrix's adjoint over zeros."""
        with gil:
            raise NotImplementedError

    cdef inline int correlate(self, Rows vectors, real* target, Buffer* scratch) except -1 nogil:
        cdef Py_ssize_t i, k
        clear(target, vectors.count * self.planes * self.plane)
        self.multiply(vectors, Rows(target, self.planes * self.plane, vectors.count), scratch)
        for k in range(vectors.count * self.planes):
            for i in range(self.plane // LANES):
                (<vreal*> (target + k * self.plane))[i] *= (<vreal*> self.inverse_norms)[i]
        return 0
