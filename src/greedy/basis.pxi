cdef class Basis:
    """The QR factors of the chosen atoms, by Gram-Schmidt.

    The rows of `q` are orthonormal. `r` is packed: its column k has k + 1 entries.
    """

    cdef Py_ssize_t length
    cdef int planes
    cdef bint is_sparse
    cdef Buffer q_memory, r_memory, spare_memory
    cdef Rows q
    cdef real* r
    cdef real* spare

    def __cinit__(self, Dictionary dictionary):
        self.length, self.planes = dictionary.length, dictionary.planes
        self.q, self.is_sparse = Rows(NULL, self.length, 0), dictionary.is_sparse

    def __dealloc__(self):
        PyMem_RawFree(self.q_memory.block)
        PyMem_RawFree(self.r_memory.block)
        PyMem_RawFree(self.spare_memory.block)

    cdef int make_room(self, Py_ssize_t atoms) except -1 nogil:
        cdef Py_ssize_t size = self.planes * atoms
        self.q.data = reserve_reals(&self.q_memory, size * self.length)
        self.r = reserve_reals(&self.r_memory, size * (size + 1) // 2)
        self.spare = reserve_reals(&self.spare_memory, 2 * size)
        return 0

    cdef inline real* column(self, Py_ssize_t k) noexcept nogil:
        return self.r + k * (k + 1) // 2

    cdef inline void split(self, real* vector, real* components) noexcept nogil:
        dot_lines(self.q, self.length, one_row(vector), one_row(components))
        add_lines(self.q, self.length, one_row(components), one_row(vector), -1, DEPTH)

    cdef void split_sparse(self, real* vector, real* components) noexcept nogil:
        """As `split`, for a vector that is mostly zeros. So are its components, at first."""
        cdef Py_ssize_t i, k, first = 0
        memset(components, 0, self.q.count * sizeof(real))
        while first < self.length:
            if sum_lanes((<vreal*> (vector + first))[0] * (<vreal*> (vector + first))[0]):
                for i in range(first, first + LANES):
                    for k in range(self.q.count if vector[i] else 0):
                        components[k] += vector[i] * row(self.q, k)[i]
            first += LANES
        for k in range(self.q.count):
            if components[k]:
                add(vector, -components[k], row(self.q, k), self.length)

    cdef void project_out(self, real* vector, real* components) noexcept nogil:
        """Remove from `vector` its part in the span, and add that part to `components`."""
        cdef Py_ssize_t k
        self.split(vector, self.spare)
        for k in range(self.q.count):
            components[k] += self.spare[k]

    cdef real propose(self) noexcept nogil:
        """Make the unit vector in the next row of q orthonormal to the rest.

        Returns its distance from their span, or 0 if that is only rounding error.
        """
        cdef Py_ssize_t k, size = self.q.count
        cdef real* vector = row(self.q, size)
        cdef real* components = self.column(size)
        cdef real before = 1, square = 1
        cdef double least = (64 * EPSILON) ** 2 * (size + 1), reach = 0.0
        while size:
            if before != 1:
                self.project_out(vector, components)
            elif self.is_sparse:
                self.split_sparse(vector, components)
            else:
                self.split(vector, components)
            square = dot(vector, vector, self.length)
            if not square > least:
                return 0
            if 2 * square >= before:  # too little cancelled to have spoilt the orthogonality
                break
            before = square
        if square < 1e-3:
            # Rounding errors grow with the coefficients that express the vector in the atoms.
            self.solve(components, self.spare)
            for k in range(size):
                reach += <double> self.spare[k] * self.spare[k]
            if square <= least * reach / 64:
                return 0
        components[size] = sqrt(square)
        scale(vector, 1 / components[size], self.length)
        if self.planes == 2:
            turn_pairs(row(self.q, size + 1), vector, 1, self.length)
            turn_pairs(self.column(size + 1), components, 1, size)
            self.column(size + 1)[size], self.column(size + 1)[size + 1] = 0, components[size]
        return components[size]

    cdef void solve(self, const real* components, real* restrict x) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef const real* column
        cdef real value
        memcpy(x, components, self.q.count * sizeof(real))
        for k in range(self.q.count - 1, -1, -1):
            column = self.column(k)
            x[k] = value = x[k] / column[k]
            for i in range(k):
                x[i] -= value * column[i]

    cdef void remove(self, Py_ssize_t position, Rows followers) noexcept nogil:
        """Take out a real atom by plane rotations, which `followers` undergo along with q.

        The direction that has left the span stays in the row after the last.
        """
        cdef Py_ssize_t i, k
        cdef real* turns = self.spare
        cdef real* column
        cdef real size
        for k in range(position, self.q.count - 1):
            column = self.column(k + 1)
            for i in range(position, k):
                rotate(column + i, column + i + 1, turns + 2 * i, 1)
            size = hypot(column[k], column[k + 1])
            turns[2 * k], turns[2 * k + 1] = column[k] / size, column[k + 1] / size
            column[k] = size
            memcpy(self.column(k), column, (k + 1) * sizeof(real))
            rotate(row(self.q, k), row(self.q, k + 1), turns + 2 * k, self.length)
            rotate(row(followers, k), row(followers, k + 1), turns + 2 * k, followers.stride)
        self.q.count -= 1

    cdef void turn(self, Py_ssize_t position, real* components) noexcept nogil:
        """Straight after `remove`, apply its rotations to a vector's components."""
        cdef Py_ssize_t k
        for k in range(position, self.q.count):
            rotate(components + k, components + k + 1, self.spare + 2 * k, 1)


cdef inline void rotate(
    real* restrict first, real* restrict second, const real* turn, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real cosine = turn[0], sine = turn[1]
    for i in range(length):
        first[i], second[i] = (
            cosine * first[i] + sine * second[i], cosine * second[i] - sine * first[i])
