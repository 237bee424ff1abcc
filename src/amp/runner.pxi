cdef struct Tally:
    double cost
    double norm  # the squared norms of what a side sends, and of its undamped change
    double change
    double variance


cdef struct Worker:
    Block block
    Tally tally
    double* sums  # for learning, laid out as `Formula.propose` takes them


cdef class Runner:
    """Runs a formula over `size` entries, block by block, and gathers what learning needs."""

    cdef readonly Formula formula
    cdef readonly Py_ssize_t size
    cdef readonly int planes
    cdef bint map_mode
    cdef int n_workers
    cdef cnp.ndarray worker_memory, observed, sums, live_array
    cdef const double* live  # 0 for an entry that takes no part, and else 1; NULL for all ones
    cdef char* workers
    cdef const double* y

    def __init__(self, Formula formula, Py_ssize_t size, int planes, bint map_mode, y, int workers):
        """`y` is None for a prior, and a contiguous float64 (planes, size) array for a channel."""
        cdef int k
        self.formula, self.size, self.planes, self.map_mode = formula, size, planes, map_mode
        self.observed = y
        self.y = NULL if y is None else reals(y)
        self.n_workers = workers
        self.worker_memory = aligned_bytes(workers * round_up(sizeof(Worker), CACHE_LINE))
        self.workers = <char*> data(self.worker_memory)
        self.sums = np.zeros((workers, formula.n_groups * (formula.n_statistics + 1)))
        for k in range(workers):
            self.worker(k).sums = reals(self.sums) + k * self.sums.shape[1]
            clear_block(&self.worker(k).block, planes)
        self.clear_tallies()

    def leave_out(self, cnp.ndarray live):
        """Learn nothing from the entries where the contiguous float64 array `live` is 0."""
        self.live_array, self.live = live, reals(live)

    cdef inline Worker* worker(self, Py_ssize_t k) noexcept nogil:
        return <Worker*> (self.workers + k * round_up(sizeof(Worker), CACHE_LINE))

    cdef void clear_tallies(self) noexcept nogil:
        cdef int k
        for k in range(self.n_workers):
            memset(&self.worker(k).tally, 0, sizeof(Tally))
        memset(self.sums.data, 0, self.n_workers * self.sums.shape[1] * sizeof(double))

    cdef Tally tally(self) noexcept nogil:
        """The sum over the workers."""
        cdef Tally result = self.worker(0).tally
        cdef size_t field
        cdef int k
        for k in range(1, self.n_workers):
            for field in range(sizeof(Tally) // sizeof(double)):
                (<double*> &result)[field] += (<double*> &self.worker(k).tally)[field]
        return result

    cdef inline void load(self, Block* block, Py_ssize_t start) noexcept nogil:
        """Give the block the parameters and observations of the entries from `start` on."""
        cdef int plane
        load_parameters(self.formula, block, start)
        if self.y != NULL:
            for plane in range(self.planes):
                copy(block.y[plane], self.y + plane * self.size + start, block.count)

    cdef int run(self, Worker* worker, Py_ssize_t start, bint scoring) except -1 nogil:
        cdef Block* block = &worker.block
        self.load(block, start)
        block.scoring, block.learning = scoring, self.formula.learns
        if self.map_mode:
            self.formula.mode(block)
        else:
            self.formula.moments(block)
        if self.formula.learns:
            self.gather(worker, start)
        return 0

    cdef void gather(self, Worker* worker, Py_ssize_t start) noexcept nogil:
        """Add up the block's statistics, one run of entries of the same group at a time."""
        cdef const Py_ssize_t* groups = self.formula.groups
        cdef Py_ssize_t k, first = 0, last, count = worker.block.count
        cdef Py_ssize_t size = self.formula.n_statistics
        cdef double* sums = worker.sums
        cdef const double* values
        while first < count:
            last = count
            if groups != NULL:
                sums, last = worker.sums + groups[start + first] * (size + 1), first + 1
                while last < count and groups[start + last] == groups[start + first]:
                    last += 1
            for k in range(size):
                values = worker.block.statistic[k] + first
                sums[k] += (total(values, last - first) if self.live == NULL
                            else dot(values, self.live + start + first, last - first))
            sums[size] += (last - first if self.live == NULL
                           else total(self.live + start + first, last - first))
            first = last

    cpdef void propose(self) noexcept:
        """Estimate the learned parameters from the last run; `formula.advance` applies them."""
        cdef Py_ssize_t i, k
        for k in range(1, self.n_workers):
            for i in range(self.sums.shape[1]):
                self.worker(0).sums[i] += self.worker(k).sums[i]
        self.formula.propose(self.worker(0).sums)
        memset(self.sums.data, 0, self.n_workers * self.sums.shape[1] * sizeof(double))

    def evaluate(self, mean, var, bint scoring=False):
        """Return the formula's (out_mean, out_var, support, log_partition) at `mean` and `var`.

        `var` may be one number. log_partition is None without `scoring`.
        """
        dtype = np.complex128 if self.planes == 2 else np.float64
        cdef cnp.ndarray means = np.ascontiguousarray(mean, dtype)
        cdef cnp.ndarray variances = np.ascontiguousarray(var, np.float64)
        if means.size != self.size or variances.size not in (1, self.size):
            raise ValueError("mean and var must have one value per entry")
        cdef cnp.ndarray out_mean = blank(self.size, self.planes), out_var = blank(self.size, 1)
        cdef cnp.ndarray support = blank(self.size, 1)
        cdef cnp.ndarray log = blank(self.size, 1) if scoring else None
        cdef bint shared = variances.size == 1
        with nogil:
            self.evaluate_into(
                reals(means), reals(variances), shared, reals(out_mean), reals(out_var),
                reals(support), reals(log) if scoring else NULL,
            )
        return out_mean, out_var, support, log

    cdef int evaluate_into(
        self, const double* mean, const double* var, bint shared, double* out_mean,
        double* out_var, double* support, double* log_partition,
    ) except -1 nogil:
        """Complex means are interleaved. The last two may be NULL."""
        cdef Worker* worker = self.worker(0)
        cdef Block* block = &worker.block
        cdef Py_ssize_t i, start = 0, count
        self.clear_tallies()
        while start < self.size:
            block.count = count = min(<Py_ssize_t> BLOCK, self.size - start)
            for i in range(count):
                block.var[i] = max(var[0] if shared else var[start + i], TINY)
            if self.planes == 1:
                copy(block.mean[0], mean + start, count)
            else:
                for i in range(count):
                    block.mean[0][i] = mean[2 * (start + i)]
                    block.mean[1][i] = mean[2 * (start + i) + 1]
            self.run(worker, start, log_partition != NULL)
            if self.planes == 1:
                copy(out_mean + start, block.out_mean[0], count)
            else:
                for i in range(count):
                    out_mean[2 * (start + i)] = block.out_mean[0][i]
                    out_mean[2 * (start + i) + 1] = block.out_mean[1][i]
            copy(out_var + start, block.out_var, count)
            if support != NULL:
                copy(support + start, block.support, count)
            if log_partition != NULL:
                copy(log_partition + start, block.log_partition, count)
            start += count
        return 0
