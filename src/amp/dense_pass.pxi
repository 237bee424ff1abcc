cdef enum:
    TILE_BYTES = 1 << 17  # the same speed from 2^15 to 2^18, with 1 MB of second-level cache
    CACHED_BYTES = 1 << 24  # a larger matrix is taken to come from memory


cdef class DensePass:
    """All four products of an iteration from one reading of a dense matrix.

    A line is a column or a row, whichever is contiguous. A tile of lines is multiplied with one
    side's message, the other side updates those entries, and their share of the return products
    is added while the tile is still in cache.

    The matrix used is (lines[k, i] * factor - across[k] - along[i]) / unit. The factor is that of
    the entry's column, if `factors` are given.
    """

    cdef cnp.ndarray lines, last_lines, across, factors, memory
    cdef Scaling scaling
    cdef Py_ssize_t count, length, line_bytes, n_vectors, n_safe
    cdef bint by_columns, is_complex, single
    cdef double unit
    cdef int n_workers
    cdef char* rows
    cdef Exchange exchange
    cdef Side line_side, vector_side

    def __init__(
        self, cnp.ndarray lines, bint by_columns, along, across, double unit, int workers,
        cnp.ndarray factors,
    ):
        self.lines, self.by_columns, self.unit, self.n_workers = lines, by_columns, unit, workers
        self.count, self.length = lines.shape[0], lines.shape[1]
        self.is_complex = cnp.PyArray_ISCOMPLEX(lines)
        self.single = lines.itemsize == (1 + self.is_complex) * sizeof(float)
        self.line_bytes = self.length * lines.itemsize
        self.n_vectors = round_up(self.line_bytes, VECTOR_BYTES) // VECTOR_BYTES
        self.memory = aligned_zeros((FIRST_SUMS + SUMS * workers) * self.n_vectors * VECTOR_BYTES)
        self.rows = <char*> data(self.memory)
        rows = self.memory.view(lines.dtype).reshape(FIRST_SUMS + SUMS * workers, -1)
        rows[CENTRE, :self.length] = along
        self.across, self.factors = np.array(across, lines.dtype), factors
        self.scaling = UNSCALED if factors is None else EACH_LINE if by_columns else ALONG_LINES
        if self.scaling == ALONG_LINES:
            rows[FACTOR, :self.length] = factors * (1 + 1j) if self.is_complex else factors
        # A line's last vector reaches into the lines after it, with zero weight. Those that would
        # reach past the matrix are read from a padded copy.
        self.n_safe = max(self.count - 1 - VECTOR_BYTES // self.line_bytes, 0)
        self.last_lines = np.append(lines[self.n_safe:], np.zeros(VECTOR_BYTES, lines.dtype))

    def open(self, Exchange exchange):
        self.exchange = exchange
        self.line_side = exchange.inputs if self.by_columns else exchange.outputs
        self.vector_side = exchange.outputs if self.by_columns else exchange.inputs
        with nogil:
            if not self.by_columns:
                exchange.update_inputs()
            if self.single:
                load_vectors(self, <float*> self.rows)
            else:
                load_vectors(self, <double*> self.rows)

    def run(self, int worker, Py_ssize_t first, Py_ssize_t last):
        """Work through some lines. Different workers may run at once."""
        with nogil:
            if self.single:
                run_tiles[vfloat](self, <vfloat*> self.rows, worker, first, last)
            else:
                run_tiles[vdouble](self, <vdouble*> self.rows, worker, first, last)

    def close(self):
        with nogil:
            if self.single:
                store_sums(self, <float*> self.rows)
            else:
                store_sums(self, <double*> self.rows)
            if self.by_columns:
                self.exchange.inputs.close()
                self.exchange.update_outputs()
            else:
                self.exchange.close_outputs()

    cdef inline double factor(self, Py_ssize_t row, bint adjoint, bint outgoing) noexcept nogil:
        """What a row of a message is multiplied by on its way into or out of the kernels.

        A variance takes one of its two factors 1 / unit on each way, to stay within float32.
        The kernels never conjugate: A^H s is conj(A^T conj(s)).
        """
        if row == self.line_side.planes:
            return 1.0 / self.unit
        return (-1.0 if adjoint and row == 1 else 1.0) / (self.unit if outgoing else 1.0)

    cdef inline Py_ssize_t slot(self, Py_ssize_t row) noexcept nogil:
        return VARIANCE if row == self.line_side.planes else row

    cdef inline const char* line(self, Py_ssize_t k) noexcept nogil:
        if k < self.n_safe:
            return self.lines.data + k * self.line_bytes
        return self.last_lines.data + (k - self.n_safe) * self.line_bytes

    cdef int update_tile(self, Tile* tile, int worker, Py_ssize_t start) except -1 nogil:
        """Turn the tile's dot products into the weights of its lines."""
        cdef Py_ssize_t k, row, rows = self.line_side.planes + 1
        cdef const double* live = self.line_side.live + start
        cdef double weight, least = LEAST_FLOAT if self.single else 0.0
        for row in range(rows):
            unpack(
                self.line_side.incoming + row * self.line_side.stride + start,
                &tile.values[self.slot(row)][0], 1, live, self.factor(row, self.by_columns, True),
                tile.count,
            )
        self.line_side.update(self.line_side.worker(worker), start, start + tile.count)
        memset(tile.values, 0, sizeof(tile.values))
        for row in range(rows):
            for k in range(tile.count):
                weight = self.line_side.new(SENT, row)[start + k] * live[k]
                tile.values[self.slot(row)][k] = self.factor(row, not self.by_columns, False) * (
                    0.0 if fabs(weight) < least else weight)
        return 0


cdef void load_vectors(DensePass self, floating* rows) noexcept nogil:
    cdef Py_ssize_t i, row, stride = self.n_vectors * (VECTOR_BYTES // sizeof(floating))
    cdef floating* target
    cdef const double* source
    cdef double factor
    for row in range(self.line_side.planes + 1):
        target, factor = rows + self.slot(row) * stride, self.factor(row, self.by_columns, False)
        source = self.line_side.source + row * self.vector_side.stride
        if self.is_complex:
            pack(target, 2, source, self.vector_side.live, factor, self.length)
        else:
            pack(target, 1, source, self.vector_side.live, factor, self.length)
    if self.is_complex:
        # (a + ib)(u + iv) = (a, b) . (u, -v) + i (a, b) . (v, u)
        for i in range(self.length):
            rows[2 * i + 1] = -rows[stride + 2 * i]
            rows[stride + 2 * i + 1] = rows[2 * i]
            rows[VARIANCE * stride + 2 * i + 1] = rows[VARIANCE * stride + 2 * i]
    memset(rows + FIRST_SUMS * stride, 0, SUMS * self.n_workers * stride * sizeof(floating))


cdef void store_sums(DensePass self, floating* rows) noexcept nogil:
    cdef Py_ssize_t i, row, worker, stride = self.n_vectors * (VECTOR_BYTES // sizeof(floating))
    cdef floating* sums = rows + FIRST_SUMS * stride
    cdef floating* source
    cdef double* target
    cdef double factor
    for worker in range(1, self.n_workers):
        for i in range(SUMS * stride):
            sums[i] += sums[SUMS * worker * stride + i]
    if self.is_complex:
        for i in range(self.length):
            sums[2 * i] -= sums[stride + 2 * i + 1]
            sums[stride + 2 * i] += sums[2 * i + 1]
            sums[VARIANCE * stride + 2 * i] += sums[VARIANCE * stride + 2 * i + 1]
    for row in range(self.line_side.planes + 1):
        target, source = self.vector_side.new(RECEIVED, row), sums + self.slot(row) * stride
        factor = self.factor(row, not self.by_columns, True)
        if self.is_complex:
            unpack(target, source, 2, self.vector_side.live, factor, self.length)
        else:
            unpack(target, source, 1, self.vector_side.live, factor, self.length)


cdef int run_tiles(
    DensePass self, vector* rows, int worker, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    cdef Tile tiles[2]
    cdef Tile* fresh = &tiles[0]
    cdef Tile* used = &tiles[1]
    cdef vector* sums = rows + (FIRST_SUMS + SUMS * worker) * self.n_vectors
    cdef int planes = self.line_side.planes
    cdef Py_ssize_t k, line, group = group_size(planes)
    cdef Py_ssize_t size = min(round_up(TILE_BYTES // self.line_bytes + 1, group), MAX_TILE)
    cdef bint streaming = self.count * self.line_bytes > CACHED_BYTES
    memset(tiles, 0, sizeof(tiles))
    while first < last or used.count:
        fresh.count = min(size, last - first)
        for k in range(round_up(fresh.count, group)):
            # A group that runs past its tile repeats the last line, with zero weight.
            line = first + min(k, fresh.count - 1)
            fresh.lines[k] = self.line(line)
            load_centre(<vector*> fresh.centres[k], self.across.data, line, self.is_complex)
            if self.scaling == EACH_LINE:
                fresh.factors[k] = reals(self.factors)[line]
        if planes == 2:
            visit_tiles(
                fresh, used, rows, sums, self.n_vectors, self.line_bytes, 2, self.scaling,
                streaming)
        else:
            visit_tiles(
                fresh, used, rows, sums, self.n_vectors, self.line_bytes, 1, self.scaling,
                streaming)
        self.update_tile(fresh, worker, first)
        first += fresh.count
        fresh, used = used, fresh
    return 0


cdef inline void load_centre(
    vector* centre, const char* across, Py_ssize_t k, bint is_complex
) noexcept nogil:
    """Repeat entry k of `across` over the vector."""
    cdef size_t lane, size = (4 if vector is vfloat else 8)
    if is_complex:
        for lane in range(VECTOR_BYTES // (2 * size)):
            memcpy(<char*> centre + 2 * size * lane, across + 2 * size * k, 2 * size)
    else:
        splat(centre, (<float*> across)[k] if vector is vfloat else (<double*> across)[k])
