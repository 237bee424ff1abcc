cdef class Matching(Search):
    """Matching pursuit. If `setting` is a t > 0, take the first column that reaches t ||r||."""

    cdef Buffer table_memory
    cdef double* sums  # of the steps along each atom, in double so that many small ones count
    cdef Py_ssize_t* positions  # of each column in `atoms`, if it is there
    cdef real steps[2]  # the last step's planes

    def __cinit__(self):
        cdef Py_ssize_t n = self.dictionary.n
        cdef size_t size = n * (2 * sizeof(Py_ssize_t) + 2 * self.planes * sizeof(double))
        self.sums = <double*> reserve(&self.table_memory, size)
        self.positions = <Py_ssize_t*> (self.sums + self.planes * n)
        self.atoms = self.positions + n
        self.x = <real*> (self.atoms + n)
        memset(self.positions, 0, n * sizeof(Py_ssize_t))

    def __dealloc__(self):
        PyMem_RawFree(self.table_memory.block)

    cdef Py_ssize_t columns_to_keep(self, Py_ssize_t signals) noexcept:
        return self.dictionary.n if signals > 1 else 64 + min(self.max_atoms, self.dictionary.n)

    cdef int pursue(self) except -1 nogil:
        cdef Py_ssize_t k
        cdef real level
        cdef Outcome outcome = self.reason_to_stop(0.0)
        while outcome == GOING:
            level = self.best_score()
            if level <= (8 * EPSILON * self.residual_norm) ** 2:
                outcome = NO_COLUMN_HELPS
                break
            if self.setting > 0.0:
                level = min(
                    level, <real> max((self.setting * self.residual_norm) ** 2, STALE * level))
            k = self.first_twin(first_reaching(self.scores, level, self.plane))
            self.step(k)
            outcome = self.reason_to_stop(4 * self.data_epsilon)
            if outcome == GOING:
                self.follow(k)
        for k in range(self.planes * self.n_atoms):
            self.x[k] = self.sums[k]
        return outcome

    cdef Py_ssize_t first_twin(self, Py_ssize_t column) except -1 nogil:
        """A Gram matrix from BLAS rounds equal columns differently, and both would get used."""
        if self.dictionary.gram is None:
            return column
        cdef real score = self.scores[column]
        score *= max(1.0 - 16 * EPSILON * self.reference / sqrt(score), 0.5)
        cdef Py_ssize_t first = first_reaching(self.scores, score, self.plane)
        return first if fabs(self.gram_column(column)[first]) > 1 - 64 * EPSILON else column

    cdef int step(self, Py_ssize_t column) except -1 nogil:
        cdef Py_ssize_t plane, position = self.positions[column]
        cdef Rows atom = Rows(self.spare, self.length, self.planes)
        if position >= self.n_atoms or self.atoms[position] != column:
            position = self.positions[column] = self.n_atoms
            self.atoms[position] = column
            memset(self.sums + self.planes * position, 0, self.planes * sizeof(double))
            self.n_atoms += 1
        self.dictionary.atom(column, atom.data)
        if self.planes == 2:
            turn_pairs(row(atom, 1), atom.data, 1, self.length)
        for plane in range(self.planes):
            self.steps[plane] = dot(row(atom, plane), self.residual, self.length)
            self.sums[self.planes * position + plane] += self.steps[plane]
            add(self.residual, -self.steps[plane], row(atom, plane), self.length)
        self.residual_norm = sqrt(dot(self.residual, self.residual, self.length))
        self.n_iter += 1
        return 0

    cdef int follow(self, Py_ssize_t column) except -1 nogil:
        """Bring the correlations up to date with the last step."""
        if not self.has_gram():
            return self.refresh()
        cdef const real* gram = self.gram_column(column)
        add(self.correlations, -self.steps[0], gram, self.width)
        if self.planes == 2:
            turn_planes(self.spare, gram, self.plane)
            add(self.correlations, -self.steps[1], self.spare, self.width)
        self.fresh = False
        # Rounding errors pile up over many steps, even if the correlations do not fall.
        self.reference *= 1.01
        return 0
