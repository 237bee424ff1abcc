cdef class Certified(Orthogonal):
    """A search for the x of least 1-norm, which stands only if a dual vector proves it.

    `setting` is the relative gap that may be left. The outcome is CONVERGED if the proof holds.
    At unit norm a column costs its `inverse_norms`, and a dual vector's correlations may not exceed
    that. `dual` is the shortest vector that has given correlations with the atoms.
    """

    cdef Buffer dual_memory, pin_memory
    cdef real* dual
    cdef real* pulls  # its correlations with all columns
    cdef real* weights  # its components along the rows of q

    def __cinit__(self):
        self.dual = reserve_reals(&self.dual_memory, self.length + self.width)
        self.pulls = self.dual + self.length

    def __dealloc__(self):
        PyMem_RawFree(self.dual_memory.block)
        PyMem_RawFree(self.pin_memory.block)

    cdef int make_room(self) except -1 nogil:
        Orthogonal.make_room(self)
        self.weights = reserve_reals(&self.pin_memory, self.planes * self.capacity)
        return 0

    cdef int pursue(self) except -1 nogil:
        cdef int outcome = self.search()
        self.n_atoms *= outcome == CONVERGED
        return outcome

    cdef int search(self) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef void begin(self) noexcept nogil:
        clear(self.dual, self.length + self.width)

    cdef void pin(self, Py_ssize_t k, real correlation) noexcept nogil:
        """Give the dual vector this correlation with the atom behind row k of q."""
        cdef Py_ssize_t i
        cdef const real* column = self.basis.column(k)
        for i in range(k):
            correlation -= column[i] * self.weights[i]
        self.weights[k] = correlation / column[k]
        add(self.dual, self.weights[k], row(self.basis.q, k), self.length)

    cdef double excess(self) except -1 nogil:
        """The dual vector's largest correlation over a cost. Their squares are left in `scores`."""
        cdef Py_ssize_t j
        cdef const real* costs = self.dictionary.inverse_norms
        cdef const real* second = self.pulls + self.plane
        cdef real* scores = self.scores
        cdef real weight
        self.correlate(self.dual, self.pulls)
        for j in range(self.plane):
            weight = 1 / costs[j] if costs[j] > 0 else 0
            scores[j] = (weight * self.pulls[j]) ** 2
            if self.planes == 2:
                scores[j] += (weight * second[j]) ** 2
        return sqrt(largest(scores, self.plane))

    cdef bint has_clear_support(self) noexcept nogil:
        """After `finish`. Among similar atoms, a needless one's rounding error is larger."""
        cdef Py_ssize_t k
        cdef double size, distance = 1.0, rounding = self.rounding_of(1.0)
        if self.basis.q.count == self.planes * self.n_atoms:
            rounding *= EPSILON / self.data_epsilon  # the data's rounding would have shown
        for k in range(self.basis.q.count):
            distance = min(distance, self.basis.column(k)[k])
        for k in range(self.n_atoms):
            size = fabs(self.x[k]) if self.planes == 1 else hypot(self.x[2 * k], self.x[2 * k + 1])
            if size * distance ** 2 <= rounding and size <= 1e4 * rounding:
                return False
        return True


cdef enum:
    FRESH_STEPS = 64  # after which the updated correlations are computed afresh


cdef class Homotopy(Certified):
    """For real data: follow the lasso's path as its penalty falls, until the residual is allowed.

    Along each straight piece, x is the least-squares fit minus penalty * `slopes`, the residual is
    that fit's plus penalty * `dual`, and so are the correlations with `pulls`.
    """

    cdef Buffer path_memory
    cdef real* slopes
    cdef double floor  # a column enters only at a higher penalty

    def __dealloc__(self):
        PyMem_RawFree(self.path_memory.block)

    cdef int search(self) except -1 nogil:
        cdef Py_ssize_t leaving
        cdef double last, rounding
        self.basis.q.count, self.least_distance = 0, STALE
        if self.residual_limit >= 1.0:
            return CONVERGED
        self.begin()
        while True:
            rounding = self.rounding_of_fit() if self.n_atoms else 0.0
            last = self.last_penalty(rounding)
            self.floor = max(last, 0.0)
            leaving = self.next_to_leave(rounding)
            if self.n_iter >= self.max_iter or self.n_atoms > self.max_atoms:
                return MAX_ITER
            if self.residual_norm > rounding and self.extend():
                self.enter()
            elif leaving >= 0:
                self.leave(leaving)
            else:
                return self.conclude(last, rounding) if last >= 0.0 else NO_COLUMN_HELPS
            self.n_iter += 1
            if self.n_iter % FRESH_STEPS == 0:
                self.refresh()

    cdef int refresh(self) except -1 nogil:
        self.correlate(self.dual, self.pulls)
        return Orthogonal.refresh(self)

    cdef double last_penalty(self, double rounding) noexcept nogil:
        """Where this piece would reach the allowed residual; -1 if it would not."""
        cdef double limit = self.residual_limit * (1.0 - 1e-12)
        if self.residual_norm < limit and limit > rounding:
            return sqrt(
                (limit * limit - self.residual_norm ** 2) / dot(self.dual, self.dual, self.length))
        return 0.0 if self.residual_norm <= rounding else -1.0

    cdef Py_ssize_t next_to_leave(self, double rounding) except -2 nogil:
        """The position of the atom that first passes through zero, if that is above `floor`."""
        cdef Py_ssize_t i, k, found = -1, size = self.n_atoms
        cdef real pull
        if not size:
            return -1
        self.slopes = reserve_reals(&self.path_memory, self.capacity)
        self.basis.solve(self.weights, self.slopes)
        for k in range(size):
            if fabs(self.x[k]) > rounding and self.x[k] * self.slopes[k] > 0 and (
                fabs(self.x[k]) > self.floor * fabs(self.slopes[k])
            ):
                pull = 0
                for i in range(k + 1):
                    pull += self.basis.column(k)[i] * self.weights[i]
                if pull * self.x[k] < 0:
                    found, self.floor = k, self.x[k] / self.slopes[k]
        return found

    cdef Py_ssize_t choose(self) except -2 nogil:
        """A column's score is the penalty at which it would enter."""
        if not self.best_score():
            return -1
        score_entries(self.scores, self.correlations, self.pulls, self.dictionary.inverse_norms,
                      self.allowed, self.plane)
        cdef real best = largest(self.scores, self.plane)
        if best <= self.floor:
            return -1
        return first_reaching(self.scores, best * (1 - 64 * EPSILON), self.plane)

    cdef int enter(self) except -1 nogil:
        cdef Py_ssize_t k = self.n_atoms - 1
        cdef real cost = self.dictionary.inverse_norms[self.atoms[k]]
        self.pin(k, cost if self.components[k] > 0 else -cost)
        self.follow()
        add(self.pulls, self.weights[k], row(self.overlaps, self.overlaps.count), self.width)
        return 0

    cdef int leave(self, Py_ssize_t position) except -1 nogil:
        self.drop(position)
        self.basis.turn(position, self.weights)
        cdef Py_ssize_t k = self.n_atoms
        add(self.dual, -self.weights[k], row(self.basis.q, k), self.length)
        self.spend(4 * k * (self.length + self.width))
        if not self.keeps_overlaps():
            return self.refresh()
        add(self.pulls, -self.weights[k], row(self.overlaps, k), self.width)
        add(self.correlations, self.components[k], row(self.overlaps, k), self.width)
        self.reference, self.fresh = max(self.reference, fabs(self.components[k])), False
        return 0

    cdef int conclude(self, double penalty, double rounding) except -1 nogil:
        cdef Py_ssize_t k
        cdef double value = 0.0, total = 0.0
        if penalty:
            self.basis.project_out(self.residual, self.components)
            self.residual_norm = hypot(
                self.residual_norm, penalty * sqrt(dot(self.dual, self.dual, self.length)))
            add(self.dual, 1.0 / penalty, self.residual, self.length)
        for k in range(self.n_atoms):
            self.components[k] -= penalty * self.weights[k]
            value += self.components[k] * self.weights[k]  # y . dual - |residual| |dual|
        self.finish()
        if not (penalty or self.has_clear_support()):
            return NO_COLUMN_HELPS
        for k in range(self.n_atoms):
            total += self.dictionary.inverse_norms[self.atoms[k]] * fabs(self.x[k])
        # A rounding error in y moves the optimum by as much as it moves the dual vector's value.
        rounding *= total + (fabs(self.weights[0]) if penalty else 0.0)
        if total - value / self.excess() <= self.setting * total + rounding:
            return CONVERGED
        return NO_COLUMN_HELPS


cdef inline void score_entries(
    real* restrict scores, const real* correlations, const real* pulls, const real* costs,
    const real* allowed, Py_ssize_t count,
) noexcept nogil:
    """Solve |correlation + penalty * pull| = penalty * cost. Twins of an atom have no room left."""
    cdef Py_ssize_t j
    cdef real room
    for j in range(count):
        room = costs[j] - (pulls[j] if correlations[j] > 0 else -pulls[j])
        scores[j] = allowed[j] * fabs(correlations[j]) / max(room, 1e-10 * costs[j] + 1e-300)


cdef enum:
    PROOF_ROUNDS = 30

cdef double HELD_AT = 0.9  # the share of its cost that a column which exceeded it is pinned to


cdef class ProvenFit(Certified):
    """For complex data, which have no straight path: OMP's exact fit, if it is the least."""

    cdef int search(self) except -1 nogil:
        if Orthogonal.pursue(self) != EXACT_FIT:
            return NO_COLUMN_HELPS
        cdef Py_ssize_t j, k
        cdef double limit = 1.0 + self.setting + self.rounding_of(1.0)
        if not self.has_clear_support():
            return NO_COLUMN_HELPS
        if self.basis.q.count > 2 * self.n_atoms:  # some atoms were needless
            self.basis.q.count = 0
            for k in range(self.n_atoms):
                if not self.append(self.atoms[k]):
                    return NO_COLUMN_HELPS
        for k in range(self.n_atoms):
            self.hold(2 * k, self.atoms[k], self.x[2 * k], self.x[2 * k + 1], 1.0)
        for _ in range(PROOF_ROUNDS):
            if self.excess() <= limit:
                return CONVERGED
            for j in range(self.dictionary.n):
                if self.scores[j] > limit ** 2:
                    k = self.basis.q.count
                    if not self.append(j):
                        return NO_COLUMN_HELPS
                    self.hold(k, j, self.pulls[j], self.pulls[self.plane + j], HELD_AT)
        return NO_COLUMN_HELPS

    cdef int append(self, Py_ssize_t column) except -1 nogil:
        """Add a column to the basis alone. Returns whether it was new to the span."""
        cdef Py_ssize_t size = self.basis.q.count
        if size >= 2 * min(self.dictionary.m, 2 * self.max_atoms):
            return False
        if size == 2 * self.capacity:
            self.make_room()
        self.dictionary.atom(column, row(self.basis.q, size))
        self.spend(4 * size * self.length)
        if self.basis.propose() == 0:
            return False
        self.basis.q.count += 2
        return True

    cdef void hold(
        self, Py_ssize_t k, Py_ssize_t column, real re, real im, real share
    ) noexcept nogil:
        """Pin the column at row k of q to that share of its cost, in the direction re + i im."""
        share *= self.dictionary.inverse_norms[column] / hypot(re, im)
        self.pin(k, share * re)
        self.pin(k + 1, share * im)
