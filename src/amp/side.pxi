# A snapshot is a (FIELDS, planes + 1, stride) array: each field has a mean and one real row.
cpdef enum Field:
    #           input side (x)                   output side (z)
    RECEIVED  # A^H s and |A|^2^T vs, undamped   Ax and |A|^2 vx
    SENT  # the estimate and its variance        s and vs, undamped
    DAMPED  # the received products, damped      s, damped; the root search's offset
    CAVITY  # r and vr                           p and vp
    BLEND  # x, damped; the support probability
    FIELDS


cdef class Side(Runner):
    """The messages at one end of the matrix, as last accepted (`now`) and as being tried.

    Mean removal adds two entries to each side, which follow `border_formula`. `link` holds the
    matrix entries between this side's own entries and the other side's two, as (2, planes, size);
    it is None if the products include them. `corner` joins the two pairs. `live` has a value for
    each entry, the extra ones too: 0 where the matrix has a zero line, which then takes no part.
    """

    cdef Formula border_formula
    cdef readonly Py_ssize_t extras
    cdef Py_ssize_t stride
    cdef readonly cnp.ndarray now, trial
    cdef cnp.ndarray link_array
    cdef double* now_data
    cdef double* trial_data
    cdef const double* link
    cdef double corner[2]
    # Set by `begin`: the product that this side reads, and the message that it came from.
    cdef double* incoming
    cdef const double* source
    cdef const double* source_link
    cdef Py_ssize_t source_size, source_stride
    cdef readonly double step, variance_step
    cdef readonly bint starting
    cdef readonly double cost, norm, change, variance

    def __init__(
        self, Formula formula, Formula border_formula, int planes, bint map_mode, y, int workers,
        cnp.ndarray live, cnp.ndarray link, corner,
    ):
        Runner.__init__(self, formula, live.size - len(corner), planes, map_mode, y, workers)
        self.border_formula = border_formula
        self.extras = len(corner)
        if self.extras:
            self.corner = corner
        self.leave_out(live)
        self.link_array = link
        self.link = NULL if link is None else reals(link)
        self.stride = round_up(self.size + self.extras, CACHE_LINE // sizeof(double))
        memory = aligned_zeros(2 * FIELDS * (planes + 1) * self.stride * sizeof(double))
        snapshots = memory.view(np.float64).reshape(2, FIELDS, planes + 1, self.stride)
        self.now, self.trial = snapshots[0], snapshots[1]
        self.now_data, self.trial_data = reals(self.now), reals(self.trial)

    cdef inline double* old(self, Field field, Py_ssize_t row) noexcept nogil:
        return self.now_data + (field * (self.planes + 1) + row) * self.stride

    cdef inline double* new(self, Field field, Py_ssize_t row) noexcept nogil:
        return self.trial_data + (field * (self.planes + 1) + row) * self.stride

    cdef void begin(
        self, Side other, const double* source, double* incoming, double step,
        double variance_step, bint starting,
    ) noexcept:
        self.source, self.incoming, self.source_link = source, incoming, other.link
        self.source_size, self.source_stride = other.size, other.stride
        self.step, self.variance_step, self.starting = step, variance_step, starting
        self.clear_tallies()
        if self.formula.learns:
            self.formula.advance(step)

    cdef void accept(self) noexcept:
        self.now, self.trial = self.trial, self.now
        self.now_data, self.trial_data = self.trial_data, self.now_data
        if self.formula.learns and not self.starting:
            self.propose()

    cdef void add_border(self, double* field, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        """Add to `field` what the other side's two extra entries send."""
        cdef Py_ssize_t i, k, stride = self.stride
        cdef double* mean = field + start
        cdef double* var = mean + self.planes * stride
        cdef const double* extra
        cdef const double* link
        cdef double real, imag, spread
        for k in range(2):
            link = self.link + k * self.planes * self.size + start
            extra = self.source + self.source_size + k
            real, spread = extra[0], extra[self.planes * self.source_stride]
            for i in range(count):
                mean[i] += link[i] * real
                var[i] += link[i] * link[i] * spread
            if self.planes == 2:
                imag = extra[self.source_stride]
                for i in range(count):
                    mean[i] -= link[self.size + i] * imag
                    mean[stride + i] += link[i] * imag + link[self.size + i] * real
                    var[i] += link[self.size + i] * link[self.size + i] * spread

    cdef void gather_border(
        self, const double* message, const double* links, Py_ssize_t size, Py_ssize_t stride,
        double* result,
    ) noexcept nogil:
        """result = (conj(links) @ mean, |links|^2 @ var), laid out like a field of this side."""
        cdef Py_ssize_t i, k, plane
        cdef const double* link
        cdef const double* var = message + self.planes * stride
        cdef double spread
        for k in range(2):
            link = links + k * self.planes * size
            result[k] = dot(link, message, size)
            if self.planes == 2:
                result[k] += dot(link + size, message + stride, size)
                result[self.stride + k] = (
                    dot(link, message + stride, size) - dot(link + size, message, size))
            spread = 0.0
            for plane in range(self.planes):
                for i in range(size):
                    spread += link[plane * size + i] * link[plane * size + i] * var[i]
            result[self.planes * self.stride + k] = spread

    cdef int evaluate_entries(self, Worker* worker, Py_ssize_t start, bint scoring) except -1 nogil:
        """Turn the trial's cavity into the message that it sends."""
        cdef Block* block = &worker.block
        cdef int plane
        for plane in range(self.planes):
            copy(block.mean[plane], self.new(CAVITY, plane) + start, block.count)
        copy(block.var, self.new(CAVITY, self.planes) + start, block.count)
        if start < self.size:
            self.run(worker, start, scoring)
        else:
            self.load_border(block)
            self.border_formula.moments(block)
        for plane in range(self.planes):
            copy(self.new(SENT, plane) + start, block.out_mean[plane], block.count)
        copy(self.new(SENT, self.planes) + start, block.out_var, block.count)
        return 0

    cdef void load_border(self, Block* block) noexcept nogil:
        block.count = self.extras
        block.scoring = block.learning = False
        block.y[0][0] = block.y[0][1] = block.y[1][0] = block.y[1][1] = 0.0
        load_parameters(self.border_formula, block, 0)

    cdef int update_block(self, Worker* worker, Py_ssize_t start) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int update(self, Worker* worker, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Update the entries from `start` to `stop`, whose products are in `incoming`."""
        while start < stop:
            worker.block.count = min(<Py_ssize_t> BLOCK, stop - start)
            self.update_block(worker, start)
            start += worker.block.count
        return 0

    cdef int close(self) except -1 nogil:
        """Update the two extra entries, which need all of the other side, and sum up."""
        cdef Py_ssize_t k, row
        cdef double* result = self.incoming + self.size
        cdef const double* extra = self.source + self.source_size
        if self.link != NULL:
            self.gather_border(
                self.source, self.source_link, self.source_size, self.source_stride, result)
            for row in range(self.planes + 1):
                for k in range(2):
                    result[row * self.stride + k] += extra[row * self.source_stride + k] * (
                        self.corner[k] * (self.corner[k] if row == self.planes else 1.0))
        self.update(self.worker(0), self.size, self.size + self.extras)
        self.sum_up()
        return 0

    cdef void sum_up(self) noexcept nogil:
        cdef Tally tally = self.tally()
        self.cost, self.norm = tally.cost, tally.norm
        self.change, self.variance = tally.change, tally.variance


cdef inline void pack(
    floating* target, Py_ssize_t step, const double* source, const double* live, double factor,
    Py_ssize_t count,
) noexcept nogil:
    """Copy a row of a message into the matrix's precision."""
    cdef Py_ssize_t i
    cdef double least = LEAST_FLOAT if floating is float else 0.0
    for i in range(count):
        target[i * step] = <floating> (
            0.0 if fabs(source[i]) < least else source[i] * live[i] * factor)


cdef inline void unpack(
    double* target, const floating* source, Py_ssize_t step, const double* live, double factor,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = source[i * step] * live[i] * factor
