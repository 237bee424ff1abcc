cdef enum:
    CACHE_BYTES = 1 << 27  # for the Gram columns of one worker


cdef class GramColumns:
    """The correlations of atoms with all the others, computed when they are first needed.

    Reading the matrix costs more than multiplying it, and the best few candidates of one step are
    mostly chosen in the next. So their columns are fetched in the same pass, and kept in a ring.
    """

    cdef Dictionary dictionary
    cdef Buffer memory, columns, scratch
    cdef Py_ssize_t capacity, next_slot, width
    cdef real* candidates
    cdef real* atoms
    cdef Py_ssize_t* slots  # of each column, or -1
    cdef Py_ssize_t* owners  # of each slot, or -1

    def __cinit__(self, Dictionary dictionary, Py_ssize_t wanted):
        """Keep about `wanted` columns."""
        cdef Py_ssize_t reals = dictionary.plane + dictionary.fetch * dictionary.length
        self.dictionary, self.width = dictionary, dictionary.planes * dictionary.plane
        cdef Py_ssize_t room = CACHE_BYTES // sizeof(real)
        room = min(room, dictionary.entries) if dictionary.is_sparse else room
        self.capacity = 2 * dictionary.fetch + min(wanted, dictionary.n, room // self.width)
        cdef size_t tables = (dictionary.n + self.capacity) * sizeof(Py_ssize_t)
        self.candidates = <real*> reserve(&self.memory, reals * sizeof(real) + tables)
        self.atoms = self.candidates + dictionary.plane
        self.slots = <Py_ssize_t*> (self.candidates + reals)
        self.owners = self.slots + dictionary.n
        memset(self.slots, -1, tables)
        reserve_reals(&self.columns, self.capacity * self.width)

    def __dealloc__(self):
        PyMem_RawFree(self.memory.block)
        PyMem_RawFree(self.columns.block)
        PyMem_RawFree(self.scratch.block)

    cdef int fetch(self, Py_ssize_t column, const real* scores, Py_ssize_t most) except -1 nogil:
        """Compute `column` and those that score best, up to `most` in all."""
        cdef Py_ssize_t k, slot, plane = self.dictionary.plane
        cdef Rows atoms = Rows(self.atoms, self.dictionary.length, 0)
        cdef real best = 1
        most = min(most, self.dictionary.fetch)
        if self.next_slot + most > self.capacity:
            self.next_slot = 0
        for k in range(self.dictionary.n):
            self.candidates[k] = scores[k] if self.slots[k] < 0 else 0
        for k in range(self.dictionary.n, plane):
            self.candidates[k] = 0
        while atoms.count < most and best > 0:
            slot = self.next_slot + atoms.count
            if self.owners[slot] >= 0:
                self.slots[self.owners[slot]] = -1
            self.owners[slot], self.slots[column], self.candidates[column] = column, slot, 0
            self.dictionary.atom(column, row(atoms, atoms.count))
            atoms.count += 1
            best = largest(self.candidates, plane)
            column = first_reaching(self.candidates, best, plane)
        self.dictionary.correlate(
            atoms, <real*> self.columns.data + self.next_slot * self.width, &self.scratch)
        self.next_slot += atoms.count
        return 0
