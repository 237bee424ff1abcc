cdef enum:
    CACHED_ENTRIES = 1 << 24  # of the Gram matrix, at most; and at most four for each of B's
    CUTS = 2  # ways to cut the columns into windows, which overlap by half
    WORK_BETWEEN_SIGNALS = 1 << 26  # multiplications between checks for Ctrl-C


cdef class Columns(Owner):
    """The columns b_j that the sampler chooses among, and their inner products.

    They are those of B, and then, if there are outliers, those of the identity. Products are taken
    under the noise's precision, up to its variance. With a dense part whose variance is `ratio`
    times the noise's, that is (I + ratio A A^H)^-1 = I - U diag(explained) U^H.
    """

    cdef Py_ssize_t rows, own, size, rank, stride, rotated_stride
    cdef const scalar* entries  # by rows if `starts` is NULL, and else compressed by columns
    cdef const Py_ssize_t* places
    cdef const Py_ssize_t* starts
    cdef const double* energy
    cdef const scalar* axes  # U
    cdef const scalar* axes_adjoint
    cdef const double* gains  # the eigenvalues of A A^H that go with U
    cdef const scalar* rotated  # U^H B
    cdef const double* loadings  # |U^H b_j|^2, with a row for each axis
    cdef Py_ssize_t n_spanned  # the first columns, which U spans
    cdef double ratio
    cdef double* explained
    cdef double* diagonal
    cdef scalar* vector  # all zeros between calls
    cdef scalar* along
    cdef Py_ssize_t first, width, cut  # the window: the columns that are being sampled
    cdef scalar* cache
    cdef Py_ssize_t* slots  # for each cut and column, where its products start in the cache, or -1
    cdef Py_ssize_t n_cached, most_cached
    cdef bint has_whole_target  # whether the sampler's y^H B is up to date
    cdef readonly double work
    cdef double checked_work

    def __init__(self, matrix, energy, bint with_identity):
        """`matrix` is an array, or SciPy's compressed columns."""
        self.rows, self.own = matrix.shape
        self.size = self.own + with_identity * self.rows
        if isinstance(matrix, np.ndarray):
            self.entries = self.hold_rows(matrix, &self.stride)
        else:
            self.entries = <scalar*> self.hold(matrix.data, SCALAR)
            self.places = <Py_ssize_t*> self.hold(matrix.indices, np.intp)
            self.starts = <Py_ssize_t*> self.hold(matrix.indptr, np.intp)
        self.energy = <double*> self.hold(np.append(energy, np.ones(self.size - self.own)), float)
        self.diagonal, self.slots = self.doubles(self.size), self.integers(CUTS * self.size)
        self.vector = <scalar*> self.hold(np.zeros(self.rows, SCALAR), SCALAR)
        self.most_cached = self.size + min(
            (self.size + LANES) * self.size, max(4 * matrix.size, 64 * self.size), CACHED_ENTRIES)
        self.cache = self.scalars(self.most_cached)
        self.set_ratio(0.0)

    def set_dense_part(self, axes, gains, rotated, loadings, Py_ssize_t n_spanned):
        self.rank, self.n_spanned = len(gains), n_spanned
        self.rotated = self.hold_rows(rotated, &self.rotated_stride)
        self.axes = <scalar*> self.hold(axes, SCALAR)
        self.axes_adjoint = <scalar*> self.hold(axes.conj().T, SCALAR)
        self.gains = <double*> self.hold(gains, float)
        if self.size > self.own:
            loadings = np.hstack([loadings, np.abs(axes.T) ** 2])
        self.loadings = <double*> self.hold(loadings, float)
        self.explained, self.along = self.doubles(self.rank), self.scalars(self.rank)

    cdef void forget(self) noexcept nogil:
        memset(self.slots, -1, CUTS * self.size * sizeof(Py_ssize_t))
        self.n_cached = 0

    cdef void set_ratio(self, double ratio) noexcept nogil:
        cdef Py_ssize_t i, j, size = self.size
        cdef double share
        cdef double* diagonal = self.diagonal
        cdef const double* row
        self.ratio, self.has_whole_target = ratio, False
        self.forget()
        memcpy(diagonal, self.energy, size * sizeof(double))
        for i in range(self.rank if ratio else 0):
            share = self.explained[i] = ratio * self.gains[i] / (1.0 + ratio * self.gains[i])
            row = self.loadings + i * size
            for j in range(size):
                diagonal[j] -= share * row[j]
        self.work += size * (self.rank if ratio else 1)

    cdef int count(self, double work) except -1 nogil:
        self.work += work
        if self.work > self.checked_work + WORK_BETWEEN_SIGNALS:
            self.checked_work = self.work
            with gil:
                PyErr_CheckSignals()
        return 0

    cdef void add_column(self, scalar* target, Py_ssize_t j, scalar factor) noexcept nogil:
        """target += factor * b_j."""
        cdef Py_ssize_t i
        if j >= self.own:
            target[j - self.own] += factor
        elif self.starts == NULL:
            for i in range(self.rows):
                target[i] += times(factor, self.entries[i * self.stride + j])
            self.work += 8 * self.rows
        else:
            for i in range(self.starts[j], self.starts[j + 1]):
                target[self.places[i]] += times(factor, self.entries[i])

    cdef void project(self, const scalar* source) noexcept nogil:
        """along = source^H U."""
        memset(self.along, 0, self.rank * sizeof(scalar))
        add_rows(self.along, self.rank, self.axes, self.rank, source, self.rows)
        self.work += self.rank * self.rows

    cdef void weigh(self, scalar* source) noexcept nogil:
        """source -= U diag(explained) U^H source."""
        cdef Py_ssize_t i
        self.project(source)
        for i in range(self.rank):
            self.along[i] *= -self.explained[i]
        # With U^H's rows, the sum gives the conjugate of what is wanted.
        conjugate_all(source, self.rows)
        conjugate_all(self.along, self.rank)
        add_rows(source, self.rows, self.axes_adjoint, self.rows, self.along, self.rank)
        conjugate_all(source, self.rows)

    cdef int multiply(self, const scalar* source, scalar* out) except -1 nogil:
        """out = source^H b_j, for j in the window."""
        cdef Py_ssize_t i, j, first = self.first
        cdef Py_ssize_t own = max(min(self.own - first, self.width), 0)
        cdef scalar product
        memset(out, 0, own * sizeof(scalar))
        if own and self.starts == NULL:
            add_rows(out, own, self.entries + first, self.stride, source, self.rows)
            self.count(<double> own * self.rows)
        elif own:
            for j in range(own):
                product = 0.0
                for i in range(self.starts[first + j], self.starts[first + j + 1]):
                    product += times(conjugate(source[self.places[i]]), self.entries[i])
                out[j] = product
            self.count(8.0 * (self.starts[first + own] - self.starts[first]))
        for j in range(own, self.width):
            out[j] = conjugate(source[first + j - self.own])
        return 0

    cdef int correlate(self, const scalar* source, scalar* out) except -1 nogil:
        """As `multiply`, under the noise's precision."""
        if not self.ratio:
            return self.multiply(source, out)
        memcpy(self.vector, source, self.rows * sizeof(scalar))
        self.weigh(self.vector)
        self.multiply(self.vector, out)
        memset(self.vector, 0, self.rows * sizeof(scalar))
        return 0

    cdef int multiply_rotated(self, Py_ssize_t j, scalar* out) except -1 nogil:
        """As `correlate` for b_j, along the axes, where the precision is diagonal."""
        cdef Py_ssize_t i, own = max(min(self.own - self.first, self.width), 0)
        for i in range(self.rank):
            self.along[i] = self.rotated[i * self.rotated_stride + j] * (
                1.0 / (1.0 + self.ratio * self.gains[i]))
        memset(out, 0, self.width * sizeof(scalar))
        add_rows(out, own, self.rotated + self.first, self.rotated_stride, self.along, self.rank)
        add_rows(out + own, self.width - own, self.axes_adjoint + max(self.first - self.own, 0),
                 self.rows, self.along, self.rank)
        return self.count(<double> self.width * self.rank)

    cdef const scalar* gram(self, Py_ssize_t place) except NULL nogil:
        """The products of one column of the window with all of them, until the next call."""
        cdef Py_ssize_t i, j = self.first + place
        cdef Py_ssize_t* slot = self.slots + self.cut * self.size + j
        if slot[0] >= 0:
            return self.cache + slot[0]
        if self.n_cached + self.width > self.most_cached:
            self.forget()
        cdef scalar* out = self.cache + self.n_cached
        slot[0] = self.n_cached
        self.n_cached += round_up(self.width, LANES)
        if self.ratio and j < self.n_spanned:
            self.multiply_rotated(j, out)
            return out
        self.add_column(self.vector, j, 1.0)
        if self.ratio:
            self.weigh(self.vector)
        self.multiply(self.vector, out)
        if j >= self.own and not self.ratio:
            self.vector[j - self.own] = 0.0
        elif self.ratio or self.starts == NULL:
            memset(self.vector, 0, self.rows * sizeof(scalar))
        else:
            for i in range(self.starts[j], self.starts[j + 1]):
                self.vector[self.places[i]] = 0.0
        return out


cdef inline void conjugate_all(scalar* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count if PLANES == 2 else 0):
        values[i] = conjugate(values[i])
