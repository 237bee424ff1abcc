cdef enum Outcome:
    # The order of `Codes`' table of statuses.
    EXACT_FIT, MAX_RESIDUAL, N_NONZERO, NO_COLUMN_HELPS, MAX_ITER, CONVERGED, GOING

cdef enum:
    TILE = 4 * VECTORS  # signals that are correlated in one pass
    TILE_REALS = 1 << 20
    PATIENCE = 1 << 27  # multiplications between checks for Ctrl-C: at most about 0.05 s

# Updated correlations are computed afresh once the best has fallen to this fraction of the
# largest term that went into them.
cdef double STALE = cbrt(EPSILON)


cdef class Search:
    """One worker's state in a greedy pursuit. The signal and the atoms are scaled to unit norm."""

    cdef Dictionary dictionary
    cdef GramColumns cache
    cdef object check  # called now and then; it raises if the work should end
    cdef Py_ssize_t max_atoms, max_iter, expected_atoms
    cdef double max_residual, data_epsilon, setting
    cdef Py_ssize_t length, plane, width, work
    cdef int planes
    cdef Buffer memory, scratch, found_columns, found_values
    cdef real* scores
    cdef real* allowed  # 1, or 0 for a column that is out of the running
    cdef real* spare  # room for two vectors of correlations, or of measurements
    # The signal in hand.
    cdef real* residual
    cdef real* correlations
    cdef double residual_norm, residual_limit, reference
    cdef bint fresh  # the correlations come straight from the residual
    cdef Py_ssize_t n_atoms, n_iter, n_found
    cdef Py_ssize_t* atoms
    cdef real* x

    def __cinit__(
        self, Dictionary dictionary, Py_ssize_t max_atoms, double max_residual,
        Py_ssize_t max_iter, double data_epsilon, double setting, check,
    ):
        """`data_epsilon` is the rounding error of A and y. `setting` is the subclass's own."""
        self.dictionary, self.check, self.setting = dictionary, check, setting
        self.max_atoms, self.max_residual, self.max_iter = max_atoms, max_residual, max_iter
        self.data_epsilon, self.planes = data_epsilon, dictionary.planes
        self.length, self.plane = dictionary.length, dictionary.plane
        self.width = self.planes * self.plane
        self.expected_atoms = min(max_atoms if max_atoms <= 128 else 32, dictionary.m)

    def __dealloc__(self):
        PyMem_RawFree(self.memory.block)
        PyMem_RawFree(self.scratch.block)
        PyMem_RawFree(self.found_columns.block)
        PyMem_RawFree(self.found_values.block)

    cdef Py_ssize_t columns_to_keep(self, Py_ssize_t signals) noexcept:
        return 64 if signals == 1 else self.dictionary.n

    cdef int pursue(self) except -1 nogil:
        """Return the Outcome, and leave `n_atoms` columns in `atoms` and their values in `x`."""
        with gil:
            raise NotImplementedError

    def solve(self, cnp.ndarray y):
        """Code the vector `y`, or its columns.

        Returns the atoms and values of all signals in turn, and then their number of atoms,
        outcome, iterations and residual norm: as numbers for a vector, else as arrays. If a
        signal or its code is not finite, returns None.
        """
        cdef bint is_batch = y.ndim == 2
        cdef Py_ssize_t count = y.shape[1] if is_batch else 1
        cdef Py_ssize_t tile = max(min(count, TILE, TILE_REALS // (self.length + self.width)), 1)
        tile = tile if self.dictionary.estimates is None else 1
        cdef Py_ssize_t spare = 2 * max(self.length, self.width)
        self.scores = reserve_reals(
            &self.memory, 2 * self.plane + spare + tile * (self.length + self.width))
        self.allowed = self.scores + self.plane
        self.spare = self.allowed + self.plane
        if not self.has_gram() and (self.dictionary.fetch > 1 or self.dictionary.is_sparse):
            self.cache = GramColumns(self.dictionary, self.columns_to_keep(count))
        cdef Report alone
        cdef cnp.ndarray reports = np.empty(count, REPORT) if is_batch else None
        cdef Report* report = <Report*> reports.data if is_batch else &alone
        cdef Signals signals = Signals(
            y.data, y.strides[0], y.strides[1] if is_batch else 0, cnp.PyArray_ISCOMPLEX(y))
        cdef Py_ssize_t first = 0
        cdef bint finite = True
        self.n_found = 0
        with nogil:
            while first < count and finite:
                finite = self.solve_tile(
                    signals, Rows(self.spare + spare, self.length, min(tile, count - first)),
                    report + first,
                )
                signals.data += tile * signals.signal_step
                first += tile
        if not finite:
            return None
        cdef cnp.ndarray columns = empty(self.n_found, cnp.NPY_INT32)
        cdef cnp.ndarray values = empty(
            self.n_found, COMPLEX_TYPE if self.planes == 2 else REAL_TYPE)
        if self.n_found:
            memcpy(columns.data, self.found_columns.data, self.n_found * sizeof(int))
            memcpy(values.data, self.found_values.data, self.n_found * self.planes * sizeof(real))
        if is_batch:
            return columns, values, *(reports[name] for name in REPORT.names)
        return columns, values, alone.n_atoms, alone.outcome, alone.n_iter, alone.residual_norm

    cdef int solve_tile(self, Signals signals, Rows tile, Report* reports) except -1 nogil:
        cdef double norms[TILE]
        cdef Py_ssize_t k
        cdef real* correlations = row(tile, tile.count)
        gather(signals, self.dictionary.m, self.planes, tile)
        for k in range(tile.count):
            norms[k] = normalise(row(tile, k), self.length)
            if not norms[k] < 1e300:
                return False
        self.dictionary.forget_norms()
        self.dictionary.correlate(tile, correlations, &self.scratch)
        self.spend(self.dictionary.entries * tile.count)
        for k in range(tile.count):
            self.residual, self.correlations = row(tile, k), correlations + k * self.width
            self.n_atoms = self.n_iter = 0
            self.residual_norm, self.fresh = 1.0, True
            reports[k].outcome = EXACT_FIT
            if norms[k] > 0.0:
                self.residual_limit = self.max_residual / norms[k]
                self.allow_all()
                reports[k].outcome = self.pursue()
            reports[k].n_atoms, reports[k].n_iter = self.n_atoms, self.n_iter
            reports[k].residual_norm = self.residual_norm * norms[k]
            if not self.store(norms[k]):
                return False
        return True

    cdef int store(self, double norm) except -1 nogil:
        """Append the code in the caller's units, by rising column. Returns whether it fits."""
        cdef Py_ssize_t i, k, place, plane, total = self.n_found + self.n_atoms
        cdef int* columns = <int*> reserve(&self.found_columns, total * sizeof(int))
        cdef real* values = reserve_reals(&self.found_values, total * self.planes)
        cdef double value
        for k in range(self.n_atoms):
            place = self.n_found
            for i in range(self.n_atoms):
                place += self.atoms[i] < self.atoms[k]
            columns[place] = self.atoms[k]
            for plane in range(self.planes):
                value = norm * self.dictionary.inverse_norms[self.atoms[k]] * self.x[
                    k * self.planes + plane]
                if not fabs(value) <= LARGEST:
                    return False
                values[place * self.planes + plane] = value
        self.n_found = total
        return True

    cdef inline void allow_all(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef real* allowed = self.allowed
        cdef const real* inverse_norms = self.dictionary.inverse_norms
        for i in range(self.plane):
            allowed[i] = 1 if inverse_norms[i] > 0 else 0

    cdef inline int spend(self, Py_ssize_t work) except -1 nogil:
        self.work += work
        if self.work > PATIENCE:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
                if self.check is not None:
                    self.check()
        return 0

    cdef inline Outcome reason_to_stop(self, double rounding) noexcept nogil:
        if self.residual_norm <= rounding:
            return EXACT_FIT
        if self.residual_norm <= self.residual_limit:
            return MAX_RESIDUAL
        if self.n_atoms >= self.max_atoms:
            return N_NONZERO
        return MAX_ITER if self.n_iter >= self.max_iter else GOING

    cdef inline int correlate(self, real* vector, real* target) except -1 nogil:
        self.dictionary.correlate(one_row(vector), target, &self.scratch)
        return self.spend(self.dictionary.entries)

    cdef inline bint has_gram(self) noexcept nogil:
        return self.cache is not None or self.dictionary.gram is not None

    cdef inline const real* gram_column(self, Py_ssize_t column) except NULL nogil:
        if self.cache is None:
            return <real*> self.dictionary.gram.data + column * self.width
        if self.cache.slots[column] < 0:
            # The last atom needs no column.
            self.cache.fetch(column, self.scores, 2 * (self.max_atoms - self.n_atoms) - 1)
            self.spend(self.dictionary.entries * 4)
        return <real*> self.cache.columns.data + self.cache.slots[column] * self.width

    cdef inline void expect(self, Py_ssize_t column) noexcept nogil:
        """Start fetching a Gram column from a matrix that is too large for the cache."""
        cdef Py_ssize_t line, size = self.width * sizeof(real)
        if self.dictionary.gram is not None and size * self.plane > 1 << 19:
            for line in range(min(size, 8192) // CACHE_LINE):
                prefetch(self.dictionary.gram.data + column * size + line * CACHE_LINE, 0, 2)

    cdef void score(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef const vreal* first = <vreal*> self.correlations
        cdef const vreal* second = <vreal*> (self.correlations + self.plane)
        cdef const vreal* allowed = <vreal*> self.allowed
        cdef vreal* scores = <vreal*> self.scores
        cdef Py_ssize_t count = self.plane // LANES
        if self.planes == 1:
            for i in range(count):
                scores[i] = first[i] * first[i] * allowed[i]
        else:
            for i in range(count):
                scores[i] = (first[i] * first[i] + second[i] * second[i]) * allowed[i]

    cdef int refresh(self) except -1 nogil:
        self.fresh = True
        return self.correlate(self.residual, self.correlations)

    cdef inline real best_score(self) except -1 nogil:
        """Score the columns, from correlations that can be trusted. 0 if none stands out."""
        self.score()
        cdef real best = largest(self.scores, self.plane)
        if not self.fresh and best <= (STALE * self.reference) ** 2:
            self.refresh()
            self.score()
            best = largest(self.scores, self.plane)
        if self.fresh:
            self.reference = sqrt(best)
        self.spend(16 * (self.width + self.length))
        return best if best > (2 * EPSILON * self.residual_norm) ** 2 else 0
