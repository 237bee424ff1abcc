cdef struct SparseRow:
    # One cache line, so that a column's way out finds what its way in has fetched.
    double score, slope, z, z_var
    # Real data without mean removal have rows that end here.
    double score_im, z_im
    double offset[2]


cdef enum:
    PLAIN_ROW = 4 * 8  # bytes
    ROWS_AHEAD = 48  # non-zeros, for prefetching
    STREAM_AHEAD = 384


cdef struct Weighted:
    # Sums over one side of a message (mean, var) and of the offsets o of its lines.
    double mean[2]
    double offset_mean[2]
    double var
    double offset_var[2]
    double square_var  # |o|^2 var


cdef inline void weigh(
    Weighted* sums, double re, double im, double var, double offset_re, double offset_im
) noexcept nogil:
    sums.mean[0] += re
    sums.mean[1] += im
    sums.offset_mean[0] += offset_re * re - offset_im * im
    sums.offset_mean[1] += offset_re * im + offset_im * re
    sums.var += var
    sums.offset_var[0] += offset_re * var
    sums.offset_var[1] += offset_im * var
    sums.square_var += (offset_re * offset_re + offset_im * offset_im) * var


cdef inline Coefficient background(const Weighted* sums, double re, double im) noexcept nogil:
    """The products of a line that has offset re + i im, and only zeros."""
    return Coefficient(
        -sums.offset_mean[0] - re * sums.mean[0] + im * sums.mean[1],
        -sums.offset_mean[1] - re * sums.mean[1] - im * sums.mean[0],
        sums.square_var + 2.0 * (re * sums.offset_var[0] + im * sums.offset_var[1])
        + (re * re + im * im) * sums.var,
        0.0, 0.0, 0.0,
    )


cdef class SparseColumns:
    """A canonical CSC matrix with int32 row numbers and intp column starts, divided by `unit`."""

    cdef tuple arrays
    cdef const void* values
    cdef const int* rows
    cdef const Py_ssize_t* starts
    cdef readonly Py_ssize_t n, count
    cdef bint is_complex, single
    cdef double scale

    def __init__(self, cnp.ndarray values, cnp.ndarray rows, cnp.ndarray starts, double unit):
        self.arrays = values, rows, starts
        self.values, self.rows = data(values), <int*> data(rows)
        self.starts = <Py_ssize_t*> data(starts)
        self.n, self.count, self.scale = starts.size - 1, values.size, 1.0 / unit
        self.is_complex = cnp.PyArray_ISCOMPLEX(values)
        self.single = values.itemsize == (1 + self.is_complex) * sizeof(float)

    cdef inline double part(self, Py_ssize_t k, int plane) noexcept nogil:
        if plane > self.is_complex:
            return 0.0
        k = (k << self.is_complex) + plane
        if self.single:
            return self.scale * (<float*> self.values)[k]
        return self.scale * (<double*> self.values)[k]


cdef class SparsePass:
    """All four products of an iteration from one reading of the non-zeros.

    A centred entry is a - o, with o the sum of its row's and its column's offset. The terms in o
    alone are of low rank, and a non-zero adds a to the entry and |a|^2 - 2 Re(a conj(o)) to its
    square. The adjoint is taken as conj(A^T conj(s)).
    """

    cdef SparseColumns matrix
    cdef cnp.ndarray memory, column_offsets
    cdef bint is_plain
    cdef Py_ssize_t row_bytes
    cdef Exchange exchange
    cdef Weighted from_rows, from_columns

    def __init__(self, SparseColumns matrix, row_offsets, column_offsets, int planes):
        """The offsets are in the drivers' units."""
        self.matrix = matrix
        self.is_plain = planes == 1 and not (row_offsets.any() or column_offsets.any())
        self.row_bytes = PLAIN_ROW if self.is_plain else sizeof(SparseRow)
        self.memory = aligned_zeros(len(row_offsets) * self.row_bytes)
        if not self.is_plain:
            table = self.memory.view(float).reshape(len(row_offsets), -1)
            table[:, 6], table[:, 7] = row_offsets.real, row_offsets.imag
            self.column_offsets = np.array([column_offsets.real, column_offsets.imag], float)

    def open(self, Exchange exchange):
        cdef Side outputs = exchange.outputs
        cdef Py_ssize_t i, planes = outputs.planes
        cdef SparseRow* row
        self.exchange = exchange
        with nogil:
            memset(&self.from_rows, 0, sizeof(Weighted))
            memset(&self.from_columns, 0, sizeof(Weighted))
            for i in range(outputs.size):
                row = <SparseRow*> (self.memory.data + i * self.row_bytes)
                row.score = outputs.live[i] * outputs.old(SENT, 0)[i]
                row.slope = outputs.live[i] * outputs.old(SENT, planes)[i]
                row.z = row.z_var = 0.0
                if self.is_plain:
                    continue
                row.score_im = -outputs.live[i] * outputs.old(SENT, 1)[i] if planes == 2 else 0.0
                row.z_im = 0.0
                weigh(&self.from_rows, row.score, row.score_im, row.slope, row.offset[0],
                      row.offset[1])

    def run(self, Py_ssize_t first, Py_ssize_t last):
        cdef Py_ssize_t stop
        cdef const float* narrow = <float*> self.matrix.values
        cdef const double* wide = <double*> self.matrix.values
        with nogil:
            while first < last:
                stop = min(first + BLOCK, last)
                if self.is_plain and self.matrix.single:
                    visit_plain(self, narrow, first, stop)
                elif self.is_plain:
                    visit_plain(self, wide, first, stop)
                elif self.exchange.inputs.planes == 2:
                    visit_sparse(self, wide, first, stop, 2)
                elif self.matrix.single:
                    visit_sparse(self, narrow, first, stop, 1)
                else:
                    visit_sparse(self, wide, first, stop, 1)
                first = stop

    def close(self):
        cdef Side outputs = self.exchange.outputs
        cdef Py_ssize_t i, planes = outputs.planes
        cdef SparseRow* row
        cdef Coefficient rest = Coefficient(0, 0, 0, 0, 0, 0)
        with nogil:
            for i in range(outputs.size):
                row = <SparseRow*> (self.memory.data + i * self.row_bytes)
                if not self.is_plain:
                    rest = background(&self.from_columns, row.offset[0], row.offset[1])
                    outputs.new(RECEIVED, 1)[i] = outputs.live[i] * (row.z_im + rest.im)
                outputs.new(RECEIVED, 0)[i] = outputs.live[i] * (row.z + rest.re)
                outputs.new(RECEIVED, planes)[i] = outputs.live[i] * max(row.z_var + rest.var, 0.0)
            self.exchange.inputs.close()
            self.exchange.update_outputs()


cdef inline int visit_plain(
    SparsePass self, const floating* values, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    """A row is the pairs (score, slope) and (z, z_var), and an entry a acts as (a, a^2)."""
    cdef const int* numbers = self.matrix.rows
    cdef const Py_ssize_t* starts = self.matrix.starts
    cdef Py_ssize_t j, k, stride = self.exchange.inputs.stride
    cdef double* incoming = self.exchange.inputs.incoming
    cdef const double* sent = self.exchange.inputs.new(SENT, 0)
    cdef vpair* rows = <vpair*> self.memory.data
    cdef double scale = self.matrix.scale
    cdef vpair x
    for j in range(first, last):
        x = pair(0.0, 0.0)
        # The hardware loses track of these two streams while the block is denoised and sent back.
        prefetch(values + starts[j] + STREAM_AHEAD, 0, 3)
        prefetch(values + starts[j] + STREAM_AHEAD + 8, 0, 3)
        prefetch(numbers + starts[j] + STREAM_AHEAD, 0, 3)
        for k in range(starts[j], starts[j + 1]):
            x += with_square(scale * values[k]) * rows[2 * <Py_ssize_t> numbers[k]]
        incoming[j], incoming[stride + j] = first_of(x), second_of(x)
    self.exchange.inputs.update(self.exchange.inputs.worker(0), first, last)
    for j in range(first, last):
        x = pair(sent[j], sent[stride + j])
        for k in range(starts[j], starts[j + 1]):
            rows[2 * <Py_ssize_t> numbers[k] + 1] += with_square(scale * values[k]) * x
    return 0


cdef inline int visit_sparse(
    SparsePass self, const floating* values, Py_ssize_t first, Py_ssize_t last, int planes
) except -1 nogil:
    """`planes` is a constant. `values` is read directly if it is 1."""
    cdef const int* numbers = self.matrix.rows
    cdef const Py_ssize_t* starts = self.matrix.starts
    cdef const double* offsets = <double*> self.column_offsets.data
    cdef const double* live = self.exchange.inputs.live
    cdef Py_ssize_t j, k, way, n = self.matrix.n, stride = self.exchange.inputs.stride
    cdef Py_ssize_t final = self.matrix.count - 1
    cdef double* incoming = self.exchange.inputs.incoming
    cdef const double* sent = self.exchange.inputs.new(SENT, 0)
    cdef double re, im, square, offset_re, offset_im, scale = self.matrix.scale
    cdef SparseRow* rows = <SparseRow*> self.memory.data
    cdef SparseRow* row
    cdef Weighted from_rows = self.from_rows, from_columns = self.from_columns
    cdef Coefficient x
    for way in range(2):
        for j in range(first, last):
            offset_re, offset_im = offsets[j], offsets[n + j] if planes == 2 else 0.0
            if way == 0:
                x = background(&from_rows, offset_re, offset_im)
            else:
                x.re, x.var = live[j] * sent[j], live[j] * sent[planes * stride + j]
                x.im = live[j] * sent[stride + j] if planes == 2 else 0.0
                weigh(&from_columns, x.re, x.im, x.var, offset_re, offset_im)
            for k in range(starts[j], starts[j + 1]):
                row = rows + numbers[k]
                re = self.matrix.part(k, 0) if planes == 2 else scale * values[k]
                im = self.matrix.part(k, 1) if planes == 2 else 0.0
                square = re * (re - 2.0 * (row.offset[0] + offset_re))
                if planes == 2:
                    square += im * (im - 2.0 * (row.offset[1] + offset_im))
                if way == 0:
                    prefetch(rows + numbers[min(k + ROWS_AHEAD, final)], 1, 3)
                    x.re += re * row.score
                    x.var += square * row.slope
                    if planes == 2:
                        x.re -= im * row.score_im
                        x.im += re * row.score_im + im * row.score
                else:
                    row.z += re * x.re
                    row.z_var += square * x.var
                    if planes == 2:
                        row.z -= im * x.im
                        row.z_im += re * x.im + im * x.re
            if way == 0:
                incoming[j], incoming[planes * stride + j] = live[j] * x.re, live[j] * x.var
                if planes == 2:
                    incoming[stride + j] = -live[j] * x.im
        if way == 0:
            self.exchange.inputs.update(self.exchange.inputs.worker(0), first, last)
    self.from_columns = from_columns
    return 0
