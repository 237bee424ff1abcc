cdef class Support(Owner):
    """The Gaussian posterior of the members S of a window, as columns come and go.

    Member j has the prior N(mean_j, noise / ridge_j). With G = B^H B and c = B^H y,

        R^H R = G_SS + diag(ridge),   W = R^-H G_S,   u = R^-H (c_S + ridge * mean),

    the members' posterior is N(R^-1 u, noise (R^H R)^-1). Any column j has the energy
    s_j = G_jj - |W_j|^2 and the pull q_j = c_j - W_j^H u left over, which is all that is needed
    to judge it. Adding or removing a member costs O(|S| width).
    """

    cdef Columns columns
    cdef Py_ssize_t size, capacity, stride
    cdef Py_ssize_t* members  # their places in the window
    cdef scalar* factor  # R, by rows
    cdef scalar* whitened  # W, by rows
    cdef scalar* u
    cdef double* energy  # s
    cdef scalar* pull  # q
    cdef scalar* axis  # see `isolate`
    cdef scalar* row
    cdef scalar* weights

    def __init__(self, Columns columns, Py_ssize_t width, Py_ssize_t capacity):
        self.columns, self.capacity, self.stride = columns, capacity, round_up(width, LANES)
        self.members = self.integers(capacity)
        self.factor = self.scalars(capacity * capacity)
        self.whitened = self.scalars(capacity * self.stride)
        self.u, self.axis = self.scalars(capacity), self.scalars(capacity)
        self.weights, self.row = self.scalars(capacity), self.scalars(self.stride)
        self.energy, self.pull = self.doubles(self.stride), self.scalars(self.stride)

    cdef void clear(self, const scalar* target) noexcept nogil:
        """`target` is y^H b_j."""
        cdef Py_ssize_t j
        self.size = 0
        for j in range(self.columns.width):
            self.energy[j] = self.columns.diagonal[self.columns.first + j]
            self.pull[j] = conjugate(target[j])

    cdef Py_ssize_t position(self, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t i = 0
        while self.members[i] != place:
            i += 1
        return i

    cdef int add(self, Py_ssize_t place, double ridge, scalar mean) except -1 nogil:
        cdef Py_ssize_t i, j, k = self.size, width = self.columns.width
        cdef scalar* row = self.whitened + k * self.stride
        cdef double pivot = sqrt(max(self.energy[place], 0.0) + ridge), scale = 1.0 / pivot
        memcpy(row, self.columns.gram(place), width * sizeof(scalar))
        for i in range(k):
            self.factor[i * self.capacity + k] = self.whitened[i * self.stride + place]
            self.weights[i] = -self.whitened[i * self.stride + place]
        add_rows(row, width, self.whitened, self.stride, self.weights, k)
        for j in range(width):
            row[j] *= scale
        self.factor[k * self.capacity + k] = pivot
        self.u[k] = (self.pull[place] + ridge * mean) * scale
        self.members[k], self.size = place, k + 1
        shift(self.energy, self.pull, self.energy, self.pull, row, self.u[k], -1.0, width)
        return self.columns.count((k + 8) * width)

    cdef void remove(self, Py_ssize_t position) noexcept nogil:
        """Delete its column of R, and restore the triangle by Givens rotations."""
        cdef Py_ssize_t i, k = self.size - 1, width = self.columns.width
        cdef scalar* upper
        cdef scalar a
        cdef double b, length
        for i in range(k + 1):
            upper = self.factor + i * self.capacity + max(position, i - 1)
            memmove(upper, upper + 1, (k - max(position, i - 1)) * sizeof(scalar))
        for i in range(position, k):
            upper = self.factor + i * self.capacity + i
            b = real_part(upper[self.capacity])
            length = sqrt(abs2(upper[0]) + b * b)
            a = upper[0] * (1.0 / length)
            b /= length
            rotate(upper, upper + self.capacity, a, b, k - i)
            rotate(self.whitened + i * self.stride, self.whitened + (i + 1) * self.stride, a, b,
                   width)
            rotate(self.u + i, self.u + i + 1, a, b, 1)
            self.members[i] = self.members[i + 1]
        self.size = k
        shift(self.energy, self.pull, self.energy, self.pull, self.whitened + k * self.stride,
              self.u[k], 1.0, width)
        self.columns.work += (4 * (k - position) + 4) * width

    cdef double isolate(self, Py_ssize_t position) noexcept nogil:
        """axis = R^-H e_position, at unit length: the direction that only this member spans.

        Returns its squared length before, which is the member's variance over the noise's.
        """
        cdef Py_ssize_t i, k = self.size
        cdef double square = 0.0
        cdef scalar weight
        cdef scalar* axis = self.axis
        memset(axis, 0, k * sizeof(scalar))
        axis[position] = 1.0
        for i in range(position, k):  # for the conjugate, which reads R by rows
            axis[i] *= 1.0 / real_part(self.factor[i * self.capacity + i])
            square += abs2(axis[i])
            weight = -conjugate(axis[i])
            add_rows(
                axis + i + 1, k - i - 1, self.factor + i * self.capacity + i + 1, 0, &weight, 1)
        for i in range(position, k):
            axis[i] = conjugate(axis[i]) * (1.0 / sqrt(square))
        self.columns.work += (k - position) * (k - position)
        return square

    cdef void without(
        self, Py_ssize_t position, Py_ssize_t first, Py_ssize_t count, double* energy, scalar* pull
    ) noexcept nogil:
        """s and q of some places as they would be after `remove`, which costs more."""
        cdef Py_ssize_t i, k = self.size
        cdef scalar along = 0.0
        self.isolate(position)
        for i in range(position, k):
            along += times(conjugate(self.axis[i]), self.u[i])
        memset(self.row, 0, count * sizeof(scalar))
        add_rows(self.row, count, self.whitened + position * self.stride + first, self.stride,
                 self.axis + position, k - position)
        shift(energy, pull, self.energy + first, self.pull + first, self.row, along, 1.0, count)
        self.columns.work += (k - position + 4) * count

    cdef void solve(self, scalar* values) noexcept nogil:
        """values = R^-1 values."""
        cdef Py_ssize_t i, j
        cdef scalar rest
        for i in range(self.size - 1, -1, -1):
            rest = values[i]
            for j in range(i + 1, self.size):
                rest -= times(self.factor[i * self.capacity + j], values[j])
            values[i] = rest * (1.0 / real_part(self.factor[i * self.capacity + i]))
        self.columns.work += 2 * self.size * self.size


cdef inline void rotate(
    scalar* restrict upper, scalar* restrict lower, scalar a, double b, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j
    cdef scalar top
    for j in range(count):
        top = upper[j]
        upper[j] = times(conjugate(a), top) + b * lower[j]
        lower[j] = times(a, lower[j]) - b * top


cdef inline void shift(
    double* new_energy, scalar* new_pull, const double* energy, const scalar* pull,
    const scalar* row, scalar along, double sign, Py_ssize_t count,
) noexcept nogil:
    """Take a row of W and its entry of u out of s and q, or with sign 1 put them back."""
    cdef Py_ssize_t j
    for j in range(count):
        new_energy[j] = energy[j] + sign * abs2(row[j])
    along *= sign
    for j in range(count):
        new_pull[j] = pull[j] + times(conjugate(row[j]), along)
