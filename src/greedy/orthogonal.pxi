cdef class Orthogonal(Search):
    """OMP. The fit and the residual come from the QR factors alone; correlations only choose."""

    cdef Basis basis
    cdef Buffer table_memory, value_memory, overlap_memory, x_memory
    cdef Py_ssize_t capacity
    cdef real* components  # of the signal along the rows of q
    cdef double least_distance  # of an atom from the span, for its overlap to come from the others
    cdef Rows overlaps  # the correlations of the rows of q: all with a Gram matrix, else the last

    def __cinit__(self):
        self.basis = Basis(self.dictionary)
        self.overlaps = Rows(NULL, self.width, 0)

    def __dealloc__(self):
        PyMem_RawFree(self.table_memory.block)
        PyMem_RawFree(self.value_memory.block)
        PyMem_RawFree(self.overlap_memory.block)
        PyMem_RawFree(self.x_memory.block)

    cdef int make_room(self) except -1 nogil:
        self.capacity = max(self.expected_atoms, 2 * self.capacity, 1)
        cdef Py_ssize_t size = self.planes * self.capacity
        self.basis.make_room(self.capacity)
        self.atoms = <Py_ssize_t*> reserve(&self.table_memory, self.capacity * sizeof(Py_ssize_t))
        self.components = reserve_reals(&self.value_memory, size)
        self.x = reserve_reals(&self.x_memory, size)
        self.overlaps.data = reserve_reals(
            &self.overlap_memory, self.width * (size if self.keeps_overlaps() else self.planes))
        return 0

    cdef bint keeps_overlaps(self) noexcept nogil:
        return self.has_gram() and not self.dictionary.is_sparse

    cdef int pursue(self) except -1 nogil:
        self.basis.q.count, self.least_distance = 0, STALE
        cdef Outcome outcome = self.reason_to_stop(0.0)
        self.begin()
        while outcome == GOING:
            if not self.extend():
                outcome = NO_COLUMN_HELPS
                break
            self.n_iter += 1
            self.refit()
            outcome = self.reason_to_stop(self.rounding_error())
            if outcome == GOING:
                self.follow()
        self.finish()
        return outcome

    cdef void begin(self) noexcept nogil:
        """For subclasses, before the first atom."""

    cdef int refit(self) except -1 nogil:
        """For subclasses, after each new atom."""
        return 0

    cdef Py_ssize_t choose(self) except -2 nogil:
        """The next column to try, or -1."""
        cdef real best = self.best_score()
        return first_reaching(self.scores, best, self.plane) if best > 0 else -1

    cdef bint helps(self, const real* gain) noexcept nogil:
        return (fabs(gain[0]) if self.planes == 1 else hypot(gain[0], gain[1])) > 2 * EPSILON

    cdef int extend(self) except -1 nogil:
        """Add the best column that is new to the span. Returns whether there was one."""
        cdef Py_ssize_t column, plane, size = self.basis.q.count
        if self.n_atoms == self.dictionary.m:
            return False
        if self.n_atoms == self.capacity:
            self.make_room()
        cdef real* gain = self.components + size
        while True:
            column = self.choose()
            if not 0 <= column < self.dictionary.n:
                return False
            self.allowed[column] = self.scores[column] = 0
            self.dictionary.atom(column, row(self.basis.q, size))
            self.expect(column)
            self.spend(4 * size * self.length)
            if self.basis.propose() > 0:
                for plane in range(self.planes):
                    gain[plane] = dot(row(self.basis.q, size + plane), self.residual, self.length)
                if self.helps(gain):
                    break
        for plane in range(self.planes):
            add(self.residual, -gain[plane], row(self.basis.q, size + plane), self.length)
        self.residual_norm = sqrt(dot(self.residual, self.residual, self.length))
        self.atoms[self.n_atoms] = column
        self.n_atoms += 1
        self.basis.q.count += self.planes
        return True

    cdef void drop(self, Py_ssize_t position) noexcept nogil:
        """Take out a real atom. The correlations are not updated."""
        cdef Py_ssize_t k
        self.basis.remove(
            position, self.overlaps if self.keeps_overlaps() else Rows(self.spare, 0, 0))
        self.basis.turn(position, self.components)
        # Atoms that come and go would multiply the overlaps' errors by 1 / distance without end.
        self.n_atoms, self.least_distance = self.n_atoms - 1, sqrt(0.5)
        for k in range(position, self.n_atoms):
            self.atoms[k] = self.atoms[k + 1]
        add(self.residual, self.components[self.n_atoms], row(self.basis.q, self.n_atoms),
            self.length)
        self.residual_norm = sqrt(dot(self.residual, self.residual, self.length))
        # The span has shrunk, so columns that lay in it are in the running again.
        self.allow_all()
        for k in range(self.n_atoms):
            self.allowed[self.atoms[k]] = 0

    cdef const real* next_overlap(self) except NULL nogil:
        """Find the correlations of the last atom's rows of q."""
        cdef Py_ssize_t size = self.basis.q.count - self.planes
        cdef real* column = self.basis.column(size)
        self.overlaps.count = size if self.keeps_overlaps() else 0
        cdef real* overlap = row(self.overlaps, self.overlaps.count)
        if self.keeps_overlaps() and column[size] > self.least_distance:
            # q = (a - Q w) / d, so A^H q = (A^H a - A^H Q w) / d.
            memcpy(overlap, self.gram_column(self.atoms[self.n_atoms - 1]),
                   self.width * sizeof(real))
            add_lines(self.overlaps, self.width, one_row(column), one_row(overlap), -1,
                      SINGLE_DEPTH)
            scale(overlap, 1 / column[size], self.width)
            self.spend(size * self.width)
        else:
            self.correlate(row(self.basis.q, size), overlap)
        if self.planes == 2:
            turn_planes(overlap + self.width, overlap, self.plane)
        return overlap

    cdef int follow(self) except -1 nogil:
        """Bring the correlations up to date with the last atom."""
        cdef const real* overlap = self.next_overlap()
        cdef Py_ssize_t plane, size = self.basis.q.count - self.planes
        cdef real gain
        for plane in range(self.planes):
            gain = self.components[size + plane]
            add(self.correlations, -gain, overlap + plane * self.width, self.width)
            self.reference = max(self.reference, fabs(gain) / self.basis.column(size)[size])
        self.fresh = False
        return 0

    cdef int refresh(self) except -1 nogil:
        self.basis.project_out(self.residual, self.components)
        return Search.refresh(self)

    cdef double rounding_of_fit(self) noexcept nogil:
        """Solve for x, and return the residual that rounding alone would leave in A x."""
        cdef Py_ssize_t k, size = self.basis.q.count
        cdef double square = 0.0
        self.basis.solve(self.components, self.x)
        for k in range(size):
            square += <double> self.x[k] * self.x[k]
        # However large x is, a residual that shows in half of the digits is no exact fit.
        return min(self.rounding_of(sqrt(max(square, 1.0))), sqrt(self.data_epsilon))

    cdef inline double rounding_of(self, double size) noexcept nogil:
        """The error in a sum over the atoms that has this size."""
        return self.data_epsilon * (4.0 + 2.0 * sqrt(self.basis.q.count)) * size

    cdef inline double rounding_error(self) noexcept nogil:
        return self.rounding_of_fit() if self.residual_norm ** 2 <= self.data_epsilon else 0.0

    cdef void finish(self) noexcept nogil:
        """Drop the atoms that later ones made needless: their values are rounding errors."""
        cdef Py_ssize_t k, plane, kept = 0
        cdef double size, least = self.rounding_of_fit() if self.n_atoms else 0.0
        for k in range(self.n_atoms):
            size = 0.0
            for plane in range(self.planes):
                self.x[self.planes * kept + plane] = self.x[self.planes * k + plane]
                size += fabs(self.x[self.planes * k + plane])
            self.atoms[kept] = self.atoms[k]
            kept += size > least
        self.n_atoms = kept


cdef class LeastSquares(Orthogonal):
    """LS-OMP: a column's score is what it would take off the squared residual."""

    cdef Buffer distance_memory
    cdef real* distances  # squared, from each column to the span

    def __cinit__(self):
        self.distances = reserve_reals(&self.distance_memory, self.plane)

    def __dealloc__(self):
        PyMem_RawFree(self.distance_memory.block)

    cdef void begin(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.plane):
            self.distances[i] = 1

    cdef void score(self) noexcept nogil:
        cdef Py_ssize_t i
        Search.score(self)
        for i in range(self.plane // LANES):
            (<vreal*> self.scores)[i] /= (<vreal*> self.distances)[i]

    cdef const real* next_overlap(self) except NULL nogil:
        cdef const real* overlap = Orthogonal.next_overlap(self)
        cdef Py_ssize_t plane
        for plane in range(self.planes):
            shorten(self.distances, overlap + plane * self.plane, self.plane)
        return overlap


cdef inline void shorten(
    real* restrict distances, const real* overlap, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        distances[i] = max(distances[i] - overlap[i] * overlap[i], <real> (8 * EPSILON))


cdef class Thresholding(Orthogonal):
    """Take the columns in the order of their first correlations."""

    cdef Py_ssize_t columns_to_keep(self, Py_ssize_t signals) noexcept:
        return 0

    cdef bint keeps_overlaps(self) noexcept nogil:
        return False

    cdef void begin(self) noexcept nogil:
        # A column that is orthogonal to y comes last, but may still help.
        self.score()
        add(self.scores, 1e-30, self.allowed, self.plane)

    cdef Py_ssize_t choose(self) except -2 nogil:
        cdef real best = largest(self.scores, self.plane)
        self.spend(16 * self.plane)
        return first_reaching(self.scores, best, self.plane) if best > 0 else -1

    cdef bint helps(self, const real* gain) noexcept nogil:
        return True

    cdef int follow(self) except -1 nogil:
        return 0
