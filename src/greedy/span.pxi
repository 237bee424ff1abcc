cdef class Span:
    """A Basis and its dictionary, for a pursuit that is steered from Python."""

    cdef Dictionary dictionary
    cdef Basis basis
    cdef Buffer scratch
    cdef object dtype

    def __cinit__(self, Dictionary dictionary):
        self.dictionary, self.basis = dictionary, Basis(dictionary)
        self.dtype = cnp.PyArray_DescrFromType(
            COMPLEX_TYPE if dictionary.planes == 2 else REAL_TYPE)

    def __dealloc__(self):
        PyMem_RawFree(self.scratch.block)

    def correlate(self, vectors):
        """The products of each row with the conjugated unit columns."""
        cdef Dictionary dictionary = self.dictionary
        cdef Py_ssize_t count = len(vectors), planes = dictionary.planes
        cdef cnp.ndarray rows = np.zeros((count, dictionary.length // planes), self.dtype)
        cdef cnp.ndarray out = np.empty((count, planes, dictionary.plane), rows.real.dtype)
        rows[:, :dictionary.m] = vectors
        with nogil:
            dictionary.correlate(
                Rows(<real*> rows.data, dictionary.length, count), <real*> out.data, &self.scratch)
        out = out[:, :, :dictionary.n]
        return out[:, 0] if planes == 1 else out[:, 0] + 1j * out[:, 1]

    def extend(self, Py_ssize_t column):
        """Add a column, and return the new unit direction; or None if there is none."""
        cdef Py_ssize_t size = self.basis.q.count, planes = self.dictionary.planes
        cdef cnp.ndarray direction = np.empty(self.dictionary.m, self.dtype)
        self.basis.make_room(size // planes + 1)
        self.dictionary.atom(column, row(self.basis.q, size))
        if self.basis.propose() == 0:
            return None
        self.basis.q.count += planes
        memcpy(direction.data, row(self.basis.q, size), direction.nbytes)
        return direction

    def solve(self, components, columns):
        """The values of the added `columns`, for each row of components along the directions."""
        cdef cnp.ndarray given = np.ascontiguousarray(components, self.dtype)
        cdef cnp.ndarray values = np.empty_like(given)
        cdef Py_ssize_t k, size = self.basis.q.count
        if given.shape[1] * self.dictionary.planes != size:
            raise ValueError("there must be one component for each direction")
        with nogil:
            for k in range(given.shape[0] if size else 0):
                self.basis.solve(<real*> given.data + k * size, <real*> values.data + k * size)
        return values * np.array([self.dictionary.inverse_norms[k] for k in columns])
