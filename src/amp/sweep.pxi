cdef enum:
    LANES = 32

SWEEP_PADDING = LANES


cdef struct Coefficient:
    # A new estimate and its change, or the column sums that lead to one.
    double re
    double im
    double var
    double delta_re
    double delta_im
    double delta_var


cdef inline void apply_entry(
    double entry, Coefficient x, double frozen, double* p, double* p_var, double* z, double* z_var
) noexcept nogil:
    cdef double square = entry * entry
    z[0] += entry * x.re
    z_var[0] += square * x.var
    p[0] += entry * x.delta_re - square * x.delta_var * frozen
    # The partial sum bounds vp from below, whatever rounding does to the difference.
    p_var[0] = max(p_var[0] + square * x.delta_var, z_var[0])


cdef inline void apply_complex_entry(
    double re, double im, Coefficient x, const double* frozen, Py_ssize_t stride, Block* block,
    Py_ssize_t i, double* z_re, double* z_im, double* z_var,
) noexcept nogil:
    cdef double square = re * re + im * im
    z_re[0] += re * x.re - im * x.im
    z_im[0] += re * x.im + im * x.re
    z_var[0] += square * x.var
    block.mean[0][i] += re * x.delta_re - im * x.delta_im - square * x.delta_var * frozen[0]
    block.mean[1][i] += re * x.delta_im + im * x.delta_re - square * x.delta_var * frozen[stride]
    block.var[i] = max(block.var[i] + square * x.delta_var, z_var[0])


cdef void visit_gaussian_rows(
    const floating* pending, const floating* column, Coefficient x, const double* frozen,
    const double* y, const double* noise, double* restrict p, double* restrict p_var,
    double* restrict z, double* restrict z_var, Py_ssize_t count, Coefficient* sums,
) noexcept nogil:
    """A whole visit in one loop, where the rest of the work hides behind the division."""
    cdef Py_ssize_t i
    cdef double weighted, sum_re = 0.0, sum_var = 0.0
    for i in range(count):
        apply_entry(pending[i], x, frozen[i], p + i, p_var + i, z + i, z_var + i)
        weighted = column[i] / (p_var[i] + noise[i])
        sum_re += weighted * (y[i] - p[i])
        sum_var += weighted * column[i]
    sums.re += sum_re
    sums.var += sum_var


cdef inline void apply_column(
    const floating* column, bint is_complex, Coefficient x, Block* block, const double* frozen,
    double* restrict z_re, double* restrict z_im, double* restrict z_var, Py_ssize_t stride,
) noexcept nogil:
    """Move p and vp with one coefficient, and add it to this sweep's fresh Ax and |A|^2 vx."""
    cdef Py_ssize_t i
    cdef double re, im
    if block.planes == 1:
        for i in range(block.count):
            apply_entry(
                column[i], x, frozen[i], &block.mean[0][i], &block.var[i], z_re + i, z_var + i)
        return
    for i in range(block.count):
        re = column[2 * i] if is_complex else column[i]
        im = column[2 * i + 1] if is_complex else 0.0
        apply_complex_entry(re, im, x, frozen + i, stride, block, i, z_re + i, z_im + i, z_var + i)


cdef struct ColumnSums:
    # Several vectors of partial sums, since one would wait for its own last addition.
    double re[LANES]
    double im[LANES]
    double var[LANES]


cdef inline void add_column_sums(
    const floating* column, bint is_complex, const Block* block, ColumnSums* restrict sums
) noexcept nogil:
    """Add this block's share of conj(column) @ s and |column|^2 @ vs. Past its end s is zero."""
    cdef Py_ssize_t i, lane, chunk, chunks = round_up(block.count, LANES) // LANES
    cdef double re, im
    if block.planes == 1:
        for chunk in range(chunks):
            for lane in range(LANES):
                i = chunk * LANES + lane
                re = column[i]
                sums.re[lane] += re * block.out_mean[0][i]
                sums.var[lane] += re * re * block.out_var[i]
        return
    for chunk in range(chunks):
        for lane in range(LANES):
            i = chunk * LANES + lane
            re = column[2 * i] if is_complex else column[i]
            im = column[2 * i + 1] if is_complex else 0.0
            sums.re[lane] += re * block.out_mean[0][i] + im * block.out_mean[1][i]
            sums.im[lane] += re * block.out_mean[1][i] - im * block.out_mean[0][i]
            sums.var[lane] += (re * re + im * im) * block.out_var[i]


cdef class Sweep:
    """One trial of SwAMP: update each coefficient in turn, and the channel after each.

    `columns` holds the matrix in the drivers' units, one column per row, with the border of mean
    removal written out. Each row ends in at least SWEEP_PADDING zeros.
    """

    cdef cnp.ndarray columns, memory
    cdef Exchange exchange
    cdef InputSide inputs
    cdef OutputSide outputs
    cdef bint is_complex, single
    cdef char* blocks
    cdef Py_ssize_t n_blocks, block_bytes
    cdef Py_ssize_t pending_column  # updated, but not yet applied to the rows
    cdef Coefficient pending
    cdef double step

    def __init__(self, cnp.ndarray columns, Exchange exchange):
        cdef Block* block = &exchange.outputs.worker(0).block
        cdef Py_ssize_t k
        self.columns, self.exchange = columns, exchange
        self.inputs, self.outputs = exchange.inputs, exchange.outputs
        self.is_complex = cnp.PyArray_ISCOMPLEX(columns)
        self.single = columns.itemsize == (1 + self.is_complex) * sizeof(float)
        # The rows live in blocks for the whole sweep, cut short after the parameters they use.
        self.n_blocks = round_up(self.outputs.size, BLOCK) // BLOCK + (self.outputs.extras > 0)
        self.block_bytes = (
            <char*> block.parameter[max(self.outputs.formula.n_parameters, 1)] - <char*> block)
        self.memory = aligned_bytes(self.n_blocks * self.block_bytes)
        self.blocks = <char*> data(self.memory)
        for k in range(self.n_blocks):
            clear_block(self.block(k), self.outputs.planes)

    cdef inline Block* block(self, Py_ssize_t k) noexcept nogil:
        return <Block*> (self.blocks + k * self.block_bytes)

    def open(self, double step):
        """Freeze the damped score g, and set p = Ax - vp g."""
        cdef Py_ssize_t i, k, plane, start = 0, planes = self.outputs.planes
        cdef Block* block
        cdef double* frozen
        cdef const double* z
        self.step = step
        with nogil:
            for k in range(self.n_blocks):
                block = self.block(k)
                if start < self.outputs.size:
                    block.count = min(<Py_ssize_t> BLOCK, self.outputs.size - start)
                    self.outputs.load(block, start)
                else:
                    self.outputs.load_border(block)
                for i in range(block.count):
                    block.var[i] = max(self.outputs.old(RECEIVED, planes)[start + i], TINY)
                for plane in range(planes):
                    frozen = self.outputs.new(DAMPED, plane) + start
                    z = self.outputs.old(RECEIVED, plane) + start
                    mix(
                        frozen, self.outputs.old(DAMPED, plane) + start,
                        self.outputs.old(SENT, plane) + start, self.outputs.step, block.count,
                    )
                    for i in range(block.count):
                        block.mean[plane][i] = z[i] - block.var[i] * frozen[i]
                start += block.count
            memset(self.outputs.new(RECEIVED, 0), 0, planes * self.outputs.stride * sizeof(double))
            for i in range(start):
                self.outputs.new(RECEIVED, planes)[i] = TINY
        self.pending_column, self.pending = 0, Coefficient(0, 0, 0, 0, 0, 0)

    def run(self, cnp.ndarray order):
        """Update the coefficients listed in the contiguous intp array `order`."""
        cdef const Py_ssize_t* indices = <Py_ssize_t*> data(order)
        cdef Py_ssize_t k, count = order.size
        cdef Coefficient sums
        with nogil:
            for k in range(count):
                self.visit_rows(indices[k], indices[min(k + 1, count - 1)], &sums)
                if not self.inputs.starting:
                    self.update(indices[k], sums)
                self.hold(indices[k])

    def close(self):
        cdef Worker* worker = self.inputs.worker(0)
        cdef Py_ssize_t start = 0, size = self.inputs.size
        cdef Coefficient unused
        with nogil:
            self.visit_rows(0, 0, &unused)
            if not self.inputs.starting:
                # The cost and the statistics are cheaper by blocks than one at a time.
                while start < size:
                    worker.block.count = min(<Py_ssize_t> BLOCK, size - start)
                    self.inputs.denoise(worker, start)
                    start += worker.block.count
            self.inputs.sum_up()
            self.exchange.update_outputs()

    cdef int visit_rows(
        self, Py_ssize_t column, Py_ssize_t upcoming, Coefficient* sums
    ) except -1 nogil:
        if self.single:
            return visit_rows(self, <float*> self.columns.data, column, upcoming, sums)
        return visit_rows(self, <double*> self.columns.data, column, upcoming, sums)

    cdef inline int update(self, Py_ssize_t j, Coefficient sums) except -1 nogil:
        cdef Block* block = &self.inputs.worker(0).block
        cdef Py_ssize_t plane, planes = self.inputs.planes, stride = self.inputs.stride
        cdef const double* old = self.inputs.old(SENT, 0) + j
        cdef const double* old_cavity = self.inputs.old(CAVITY, 0) + j
        cdef double* cavity = self.inputs.new(CAVITY, 0) + j
        cdef double* sent = self.inputs.new(SENT, 0) + j
        cdef double step = self.step, variance_step = self.inputs.variance_step
        cdef double var = 1.0 / sums.var if sums.var > 0.0 else old_cavity[planes * stride]
        var = var if self.inputs.live[j] else VAGUE
        block.var[0] = cavity[planes * stride] = (
            variance_step * var + (1.0 - variance_step) * old_cavity[planes * stride])
        for plane in range(planes):
            self.inputs.new(BLEND, plane)[j] = old[plane * stride]
            block.mean[plane][0] = cavity[plane * stride] = (
                step * (old[plane * stride] + var * (sums.im if plane else sums.re))
                + (1.0 - step) * old_cavity[plane * stride])
        block.count = 1
        block.scoring = block.learning = False
        if j < self.inputs.size:
            load_parameters(self.inputs.formula, block, j)
            self.inputs.formula.moments(block)
        else:
            self.inputs.border_formula.moments(block)
        for plane in range(planes):
            sent[plane * stride] = block.out_mean[plane][0]
        sent[planes * stride] = block.out_var[0]
        return 0

    cdef inline void hold(self, Py_ssize_t j) noexcept nogil:
        """Make coefficient j the pending one."""
        cdef Py_ssize_t planes = self.inputs.planes, stride = self.inputs.stride
        cdef const double* old = self.inputs.old(SENT, 0) + j
        cdef const double* new = self.inputs.new(SENT, 0) + j
        self.pending_column = j
        self.pending.re, self.pending.delta_re = new[0], new[0] - old[0]
        if planes == 2:
            self.pending.im, self.pending.delta_im = new[stride], new[stride] - old[stride]
        self.pending.var = new[planes * stride]
        self.pending.delta_var = new[planes * stride] - old[planes * stride]


cdef inline int visit_rows(
    Sweep self, const floating* columns, Py_ssize_t column, Py_ssize_t upcoming, Coefficient* sums
) except -1 nogil:
    """Apply the pending update, re-evaluate the channel, and take the sums of `column`."""
    cdef Py_ssize_t i, k, start = 0, stride = self.outputs.stride
    cdef Py_ssize_t step = 1 + self.is_complex, width = self.columns.shape[1] * step
    cdef double* z = self.outputs.new(RECEIVED, 0)
    cdef double* z_var = self.outputs.new(RECEIVED, self.outputs.planes)
    cdef const char* ahead
    cdef Block* block
    cdef const floating* pending = columns + self.pending_column * width
    cdef const floating* line = columns + column * width
    cdef const double* frozen = self.outputs.new(DAMPED, 0)
    cdef bint fused = self.outputs.formula.adds_gaussian_noise and self.outputs.planes == 1
    cdef ColumnSums partial
    sums.re = sums.im = sums.var = 0.0
    if not fused:
        memset(&partial, 0, sizeof(partial))
    for k in range(self.n_blocks):
        block = self.block(k)
        ahead = <char*> (columns + upcoming * width + start * step)
        for i in range(block.count * step * sizeof(floating) // CACHE_LINE):
            prefetch(ahead + i * CACHE_LINE, 0, 2)
        if fused:
            visit_gaussian_rows(
                pending + start, line + start, self.pending, frozen + start, block.y[0],
                block.parameter[0], block.mean[0], block.var, z + start, z_var + start,
                block.count, sums,
            )
        else:
            apply_column(
                pending + start * step, self.is_complex, self.pending, block, frozen + start,
                z + start, z + stride + start, z_var + start, stride,
            )
            if not self.inputs.starting:
                if start < self.outputs.size:
                    self.outputs.formula.moments(block)
                else:
                    self.outputs.border_formula.moments(block)
                add_column_sums(line + start * step, self.is_complex, block, &partial)
        start += block.count
    if not fused:
        sums.re, sums.im = total(partial.re, LANES), total(partial.im, LANES)
        sums.var = total(partial.var, LANES)
    return 0
