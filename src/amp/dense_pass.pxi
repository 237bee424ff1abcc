cdef Py_ssize_t TILE_BYTES = 1 << 17

def tune(a):
    global TILE_BYTES
    TILE_BYTES = a


cdef class DensePass:
    """All four products of an iteration from one reading of a dense matrix.

    A line is a column or a row, whichever is contiguous. A tile of lines is multiplied with one
    side's message, the other side updates those entries, and their share of the return products
    is added while the tile is still in cache.

    The matrix used is (lines[k, i] - across[k] - along[i]) / unit.
    """

    cdef cnp.ndarray lines, across, memory
    cdef Py_ssize_t count, length, stride
    cdef bint by_columns, is_complex, single
    cdef double unit
    cdef int n_workers
    cdef char* vectors  # ROWS rows, then four for each worker: three sums and a spare
    cdef Exchange exchange
    cdef Side line_side, vector_side

    def __init__(self, cnp.ndarray lines, bint by_columns, along, across, double unit, int workers):
        self.lines, self.by_columns, self.unit, self.n_workers = lines, by_columns, unit, workers
        self.count, self.length = lines.shape[0], lines.shape[1]
        self.is_complex = cnp.PyArray_ISCOMPLEX(lines)
        real = np.finfo(lines.dtype).dtype
        self.single = real.itemsize == sizeof(float)
        self.stride = round_up(self.length, CACHE_LINE // real.itemsize)
        self.memory = aligned_zeros((ROWS + 4 * workers) * self.stride * real.itemsize)
        self.vectors = <char*> data(self.memory)
        rows = self.memory.view(real).reshape(-1, self.stride)
        rows[CENTRE_RE, :self.length], rows[CENTRE_IM, :self.length] = along.real, along.imag
        self.across = np.array([across.real, across.imag], real)

    def open(self, Exchange exchange):
        self.exchange = exchange
        self.line_side = exchange.inputs if self.by_columns else exchange.outputs
        self.vector_side = exchange.outputs if self.by_columns else exchange.inputs
        with nogil:
            if not self.by_columns:
                exchange.update_inputs()
            if self.single:
                load_vectors(self, <float*> self.vectors)
            else:
                load_vectors(self, <double*> self.vectors)

    def run(self, int worker, Py_ssize_t first, Py_ssize_t last):
        """Work through some lines. Different workers may run at once."""
        with nogil:
            if self.single:
                run_tiles(self, <float*> self.vectors, worker, first, last)
            else:
                run_tiles(self, <double*> self.vectors, worker, first, last)

    def close(self):
        with nogil:
            if self.single:
                store_sums(self, <float*> self.vectors)
            else:
                store_sums(self, <double*> self.vectors)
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


cdef void load_vectors(DensePass self, floating* vectors) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(self.line_side.planes + 1):
        pack(
            vectors + self.slot(row) * self.stride, 1,
            self.line_side.source + row * self.vector_side.stride, self.vector_side.live,
            self.factor(row, self.by_columns, False), self.length,
        )
    memset(vectors + ROWS * self.stride, 0, 4 * self.n_workers * self.stride * sizeof(floating))


cdef void store_sums(DensePass self, floating* vectors) noexcept nogil:
    cdef Py_ssize_t i, row, worker
    cdef floating* sums
    for row in range(self.line_side.planes + 1):
        sums = vectors + (ROWS + self.slot(row)) * self.stride
        for worker in range(1, self.n_workers):
            for i in range(self.length):
                sums[i] += sums[4 * worker * self.stride + i]
        unpack(
            self.vector_side.new(RECEIVED, row), sums, 1, self.vector_side.live,
            self.factor(row, not self.by_columns, True), self.length,
        )


cdef int run_tiles(
    DensePass self, floating* vectors, int worker, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    cdef floating tiles[2][ROWS * MAX_TILE]
    cdef floating* fresh_tile = tiles[0]
    cdef floating* used_tile = tiles[1]
    cdef const floating* fresh[GROUP]
    cdef const floating* used[GROUP]
    cdef const floating* lines = <floating*> self.lines.data
    cdef const floating* across = <floating*> self.across.data
    cdef Py_ssize_t stride = self.stride, width = self.length * (1 + self.is_complex)
    cdef floating* sums = vectors + (ROWS + 4 * worker) * stride
    cdef Py_ssize_t group = COMPLEX_GROUP if self.is_complex else GROUP
    cdef Py_ssize_t tile = min(
        round_up(TILE_BYTES // (width * sizeof(floating)) + 1, GROUP), <Py_ssize_t> MAX_TILE)
    cdef Py_ssize_t k, offset, row, start = first, n_fresh, n_used = 0
    cdef int plane
    memset(tiles, 0, sizeof(tiles))
    while start < last or n_used:
        n_fresh = min(tile, last - start)
        for k in range(n_fresh):
            fresh_tile[CENTRE_RE * MAX_TILE + k] = across[start + k]
            fresh_tile[CENTRE_IM * MAX_TILE + k] = across[self.count + start + k]
        offset = 0
        while offset < max(n_fresh, n_used):
            # A group that runs past its tile reads a line that exists, with zero weight.
            for k in range(group):
                fresh[k] = lines + min(start + offset + k, last - 1) * width
                used[k] = lines + min(start - n_used + offset + k, last - 1) * width
            if self.is_complex:
                complex_group(
                    fresh, used, vectors, stride, sums, sums + stride, sums + VARIANCE * stride,
                    fresh_tile + offset, used_tile + offset, self.length,
                )
            else:
                # The second plane of a complex message adds its variances to the spare row.
                for plane in range(self.line_side.planes):
                    real_group(
                        fresh, used, vectors + CENTRE_RE * stride, vectors + plane * stride,
                        vectors + VARIANCE * stride, sums + plane * stride,
                        sums + (VARIANCE + plane) * stride,
                        fresh_tile + offset, used_tile + offset, plane, self.length,
                    )
            offset += group
        for row in range(self.line_side.planes + 1):
            unpack(
                self.line_side.incoming + row * self.line_side.stride + start,
                fresh_tile + self.slot(row) * MAX_TILE, 1, self.line_side.live + start,
                self.factor(row, self.by_columns, True), n_fresh,
            )
        self.line_side.update(self.line_side.worker(worker), start, start + n_fresh)
        for row in range(self.line_side.planes + 1):
            memset(fresh_tile + self.slot(row) * MAX_TILE, 0, MAX_TILE * sizeof(floating))
            pack(
                fresh_tile + self.slot(row) * MAX_TILE, 1, self.line_side.new(SENT, row) + start,
                self.line_side.live + start, self.factor(row, not self.by_columns, False), n_fresh,
            )
        fresh_tile, used_tile = used_tile, fresh_tile
        start, n_used = start + n_fresh, n_fresh
    return 0
