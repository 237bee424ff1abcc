cdef class NonNegative(Orthogonal):
    """OMP with Lawson and Hanson's refit, which drops atoms whose values would turn negative."""

    cdef Buffer feasible_memory
    cdef bint dropped

    def __dealloc__(self):
        PyMem_RawFree(self.feasible_memory.block)

    cdef void score(self) noexcept nogil:
        cdef Py_ssize_t i
        Search.score(self)
        for i in range(self.plane):
            self.scores[i] = self.scores[i] if self.correlations[i] > 0 else 0

    cdef bint helps(self, const real* gain) noexcept nogil:
        return gain[0] > 2 * EPSILON

    cdef int refit(self) except -1 nogil:
        # Walk from the last non-negative x toward the least-squares one, until a value hits zero.
        cdef real* feasible = reserve_reals(&self.feasible_memory, self.capacity)
        cdef Py_ssize_t k, blocking
        cdef real reach, fraction
        feasible[self.n_atoms - 1] = 0
        self.dropped = False
        while True:
            self.basis.solve(self.components, self.x)
            blocking, reach = -1, 1
            for k in range(self.n_atoms):
                if self.x[k] <= 0:
                    fraction = feasible[k] / (feasible[k] - self.x[k]) if feasible[k] > 0 else 0
                    if fraction <= reach:
                        blocking, reach = k, fraction
            for k in range(self.n_atoms):
                feasible[k] += reach * (self.x[k] - feasible[k])
            if blocking < 0:
                return 0
            if self.keeps_overlaps() and not self.dropped:
                self.next_overlap()
            self.dropped = True
            self.drop(blocking)
            for k in range(blocking, self.n_atoms):
                feasible[k] = feasible[k + 1]

    cdef int follow(self) except -1 nogil:
        return self.refresh() if self.dropped else Orthogonal.follow(self)
