from blas cimport add_gram

from ampcore._memory import copy_of


cdef enum:
    # Measured with 1 MB of second-level cache and 32 MB of third.
    FAST_BYTES = 1 << 17  # a smaller matrix is read as quickly as it is multiplied
    CACHED_BYTES = 1 << 24
    # Multiplications, about 10 ms, in which BLAS's threads would only compete with NumPy's.
    SHORT_GRAM = 1 << 29


cdef class DenseDictionary(Dictionary):
    """A contiguous array in either order. `in_range` says whether its entries can be used."""

    cdef cnp.ndarray by_column, for_products  # the array, or copies in the order that suits each
    cdef bint is_complex
    cdef readonly bint in_range

    def __init__(self, cnp.ndarray array, int planes):
        self.set_shape(array.shape[0], array.shape[1], planes)
        self.by_column = self.for_products = array
        self.is_complex = cnp.PyArray_ISCOMPLEX(array)
        cdef Py_ssize_t size = self.entries * array.itemsize
        if size > FAST_BYTES:
            self.fetch = VECTORS * (1 + 2 * (size > CACHED_BYTES)) // planes
        cdef Buffer energy = Buffer(NULL, NULL, 0)
        reserve(&energy, 2 * self.n * sizeof(double))
        with nogil:
            self.measure(<double*> energy.data)
        PyMem_RawFree(energy.block)

    cdef inline bint has_column_lines(self, cnp.ndarray array) noexcept nogil:
        return cnp.PyArray_IS_F_CONTIGUOUS(array) and self.m > 1

    cdef void measure(self, double* restrict energy) noexcept nogil:
        cdef Py_ssize_t i, j, reals = 1 + self.is_complex, m = self.m, n = self.n
        cdef const real* entries = <real*> self.by_column.data
        cdef double total
        memset(energy, 0, reals * n * sizeof(double))
        if self.has_column_lines(self.by_column):
            for j in range(n):
                total = 0.0
                for i in range(reals * m):
                    total += <double> entries[j * reals * m + i] * entries[j * reals * m + i]
                energy[j] = total
        else:
            for i in range(m):
                for j in range(reals * n):
                    energy[j] += <double> entries[i * reals * n + j] * entries[i * reals * n + j]
            for j in range(n * self.is_complex):
                energy[j] = energy[2 * j] + energy[2 * j + 1]
        # A column whose reciprocal norm is out of range counts as zero.
        cdef double least = 1e-60 if sizeof(real) == sizeof(float) else 1e-290
        total = 0.0
        for j in range(n):
            self.inverse_norms[j] = 1.0 / sqrt(energy[j]) if energy[j] > least else 0.0
            total += energy[j]
        self.in_range = 1e20 * least < total < 1e-20 / least

    cdef int atom(self, Py_ssize_t column, real* target) except -1 nogil:
        cdef Py_ssize_t i, step = self.by_column.strides[0] // <Py_ssize_t> sizeof(real)
        cdef const real* source = <real*> (self.by_column.data + column * self.by_column.strides[1])
        cdef real factor = self.inverse_norms[column]
        if step == self.planes == 1 + self.is_complex:
            for i in range(self.length // LANES):
                (<vreal*> target)[i] = broadcast(factor) * load_lanes(
                    source + i * LANES, max(0, min(LANES, step * self.m - i * LANES)))
            return 0
        clear(target, self.length)
        for i in range(self.m):
            target[self.planes * i] = factor * source[i * step]
            if self.is_complex:
                target[2 * i + 1] = factor * source[i * step + 1]
        return 0

    cdef void multiply_reals(self, Rows vectors, Rows out) noexcept nogil:
        """The product with the array read as a real one, of twice the size along its lines."""
        cdef real* entries = <real*> self.for_products.data
        cdef Py_ssize_t length, reals = 1 + self.is_complex
        if self.has_column_lines(self.for_products):
            length = reals * self.m
            dot_lines(Rows(entries, length, self.n), length, vectors, out)
        else:
            length = reals * self.n
            add_lines(Rows(entries, length, self.m), length, vectors, out, 1,
                      DEPTH if vectors.count > 1 or self.fetch == 1 else SINGLE_DEPTH)

    cdef int multiply(self, Rows vectors, Rows out, Buffer* scratch) except -1 nogil:
        if self.planes == 1:
            self.multiply_reals(vectors, out)
            return 0
        cdef Py_ssize_t i, k, count = vectors.count, plane = self.plane, length = self.length
        cdef Rows parts = Rows(
            reserve_reals(scratch, 2 * count * (length + 2 * plane)), length, 2 * count)
        cdef Rows planes = Rows(out.data, plane, 2 * count)
        cdef Rows products = Rows(row(parts, 2 * count), 2 * plane, 2 * count)
        cdef const real* vector
        cdef bint by_columns = self.has_column_lines(self.for_products)
        clear(parts.data, 2 * count * length)
        for k in range(count):
            vector = row(vectors, k)
            if self.is_complex and by_columns:
                # Im(a^H v) is the real product of a with -iv.
                memcpy(row(parts, 2 * k), vector, length * sizeof(real))
                turn_pairs(row(parts, 2 * k + 1), vector, -1, length)
            else:
                for i in range(self.m):
                    row(parts, 2 * k)[i] = vector[2 * i]
                    row(parts, 2 * k + 1)[i] = vector[2 * i + 1]
        if by_columns or not self.is_complex:
            self.multiply_reals(parts, planes)
            return 0
        clear(products.data, 4 * count * plane)
        self.multiply_reals(parts, products)
        for k in range(count):
            vector = row(products, 2 * k)  # Re(v) @ A, and after it Im(v) @ A
            for i in range(self.n):
                row(planes, 2 * k)[i] = vector[2 * i] + vector[2 * plane + 2 * i + 1]
                row(planes, 2 * k + 1)[i] = vector[2 * plane + 2 * i] - vector[2 * i + 1]
        return 0

    def with_gram(self):
        """A twin that holds the whole Gram matrix, and the array in both orders if that is less."""
        cdef DenseDictionary twin = DenseDictionary(self.by_column, self.planes)
        if self.m <= self.n:
            if not cnp.PyArray_IS_F_CONTIGUOUS(self.by_column):
                twin.by_column = copy_of(self.by_column, order="F")
            if not cnp.PyArray_IS_C_CONTIGUOUS(self.by_column):
                twin.for_products = copy_of(self.by_column, order="C")
        cdef Py_ssize_t size = self.n * self.planes * self.plane
        cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, [size + CACHE_LINE], REAL_TYPE, 0)
        twin.gram = memory[-<size_t> memory.data % CACHE_LINE // sizeof(real):]
        if self.entries * self.n * self.planes ** 2 <= SHORT_GRAM:
            twin.correlate_all()
            return twin
        cdef cnp.ndarray upper = self.upper_gram()
        with nogil:
            twin.unfold(<real*> upper.data, self.has_column_lines(self.by_column))
        return twin

    cdef int correlate_all(self) except -1:
        cdef Py_ssize_t k, first = 0, width = self.planes * self.plane
        cdef Buffer memory = Buffer(NULL, NULL, 0), scratch = Buffer(NULL, NULL, 0)
        cdef Rows atoms = Rows(reserve_reals(&memory, 4 * VECTORS * self.length), self.length, 0)
        try:
            with nogil:
                while first < self.n:
                    atoms.count = min(4 * VECTORS, self.n - first)
                    for k in range(atoms.count):
                        self.atom(first + k, row(atoms, k))
                    self.correlate(atoms, <real*> self.gram.data + first * width, &scratch)
                    first += atoms.count
        finally:
            PyMem_RawFree(memory.block)
            PyMem_RawFree(scratch.block)
        return 0

    cdef cnp.ndarray upper_gram(self):
        """The upper triangle of A^H A, or of its conjugate for rows, in Fortran order."""
        if self.m >= 1 << 31:
            raise ValueError("BLAS takes fewer than 2^31 rows")
        cdef cnp.ndarray upper = empty(self.n * self.n, cnp.PyArray_TYPE(self.by_column))
        cdef bint by_columns = self.has_column_lines(self.by_column)
        cdef char kind = ord(self.by_column.dtype.char)
        with nogil:
            add_gram(kind, b"U", by_columns, self.n, self.m, self.by_column.data,
                     self.m if by_columns else self.n, 0, upper.data)
        return upper

    cdef int unfold(self, const real* upper, bint by_columns) except -1 nogil:
        """Fill the Gram matrix, a few columns at a time so that the mirrored writes share lines."""
        cdef Py_ssize_t i, j, first = 0, reals = 1 + self.is_complex, plane = self.plane
        cdef Rows gram = Rows(<real*> self.gram.data, self.planes * plane, self.n)
        cdef real value, sign = 1 if by_columns else -1
        while first < self.n:
            if first % 256 == 240:
                with gil:
                    PyErr_CheckSignals()
            for i in range(min(first + 16, self.n)):
                for j in range(max(first, i), min(first + 16, self.n)):
                    value = upper[reals * (j * self.n + i)] * self.inverse_norms[i]
                    row(gram, j)[i] = row(gram, i)[j] = value * self.inverse_norms[j]
                    if self.is_complex:
                        value = sign * upper[2 * (j * self.n + i) + 1] * self.inverse_norms[i]
                        row(gram, j)[plane + i] = value * self.inverse_norms[j]
                        row(gram, i)[plane + j] = -value * self.inverse_norms[j]
            first += 16
        return 0
