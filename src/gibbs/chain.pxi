cdef enum:
    REGROUP_EVERY = 4  # sweeps, once a chain has settled
    REGROUPED = 40  # with more centres than this, each costs more, so only some take their turn
    RECORDED_ENTRIES = 1 << 16  # members that one call records, beyond one sweep's


cdef class Sampler(Owner):
    """One thread's room for moving the chains of one signal."""

    cdef Model model
    cdef Columns columns
    cdef Window window
    cdef State last_state
    cdef Py_ssize_t width
    cdef scalar* target
    cdef double* inclusion
    cdef double* chances
    cdef double* squares
    # The members after each sweep.
    cdef Py_ssize_t n_recorded
    cdef cnp.ndarray indices, draws, centres, spreads

    def __init__(self, Model model):
        self.model, self.columns = model, model.columns
        cdef Py_ssize_t room = self.columns.size + min(256 * self.columns.size, RECORDED_ENTRIES)
        self.target = self.scalars(self.columns.size)
        self.indices, self.spreads = np.empty(room, np.intp), np.empty(room)
        self.draws, self.centres = np.empty(room, SCALAR), np.empty(room, SCALAR)

    def set_windows(self, Py_ssize_t width, Py_ssize_t capacity):
        """Sample `width` columns at a time given the rest, with up to `capacity` members."""
        self.width, self.columns.has_whole_target = min(width, self.columns.size), False
        self.window = Window(self.model, self.width, min(capacity, self.width))
        self.columns.forget()

    @property
    def is_full(self):
        """Whether the last call had to refuse a column."""
        return self.window.is_full

    def run(self, State state, Py_ssize_t sweeps, bint has_new_y=False):
        """Make up to this many sweeps, and return the fields of `Sweeps` in _gibbs/chain.py."""
        cdef Py_ssize_t done = 0, size = self.columns.size, table_size = state.table.size
        cdef cnp.ndarray ends = np.empty(sweeps, np.intp), scalars = np.empty((sweeps, 3))
        cdef cnp.ndarray tables = np.empty((sweeps, *np.shape(state.table)))
        cdef cnp.ndarray sums = np.zeros((2, 3, size))
        cdef Py_ssize_t room = len(self.indices) - size
        cdef double* row
        if has_new_y or state is not self.last_state:
            self.columns.has_whole_target = False
        self.last_state, self.n_recorded, self.window.is_full = state, 0, False
        with nogil:
            while done < sweeps and self.n_recorded <= room and not self.window.is_full:
                row = <double*> scalars.data + 3 * done
                row[0], row[1] = state.noise, state.ratio
                memcpy(<double*> tables.data + done * table_size, state.table.data,
                       table_size * sizeof(double))
                self.inclusion = <double*> sums.data + 3 * size * (state.ratio > 0)
                self.chances, self.squares = self.inclusion + size, self.inclusion + 2 * size
                row[2] = self.sweep(state)
                (<Py_ssize_t*> ends.data)[done] = self.n_recorded
                done += 1
        members = [each[:self.n_recorded].copy()
                   for each in (self.indices, self.draws, self.centres, self.spreads)]
        return (np.diff(ends[:done], prepend=0), *members, *scalars[:done].T, tables[:done], sums)

    cdef double sweep(self, State state) except? -1 nogil:
        """Returns an estimate of ln p(y), had the posterior no mode but this one."""
        cdef Py_ssize_t size = self.columns.size, width = self.width
        cdef double score = 0.0
        if state.ratio != self.columns.ratio:
            self.columns.set_ratio(state.ratio)
        self.window.entropy, self.columns.first = 0.0, 0
        if width == size:
            self.columns.cut, self.columns.width = 0, size
            if not self.columns.has_whole_target:
                self.columns.correlate(<scalar*> state.y.data, self.target)
                self.columns.has_whole_target = True
            score = self.move(state)
            self.find_residual(state)
        else:
            # Every other sweep, the cuts fall in the middle of the last one's windows.
            self.find_residual(state)
            self.columns.cut = state.sweeps % 2
            self.columns.width = width >> self.columns.cut
            while self.columns.first < size:
                self.add_members(state, self.columns.first, self.columns.width, 1.0)
                self.columns.correlate(<scalar*> state.residual.data, self.target)
                score += self.move(state)
                self.add_members(state, self.columns.first, self.columns.width, -1.0)
                self.columns.first += self.columns.width
                self.columns.width = min(width, size - self.columns.first)
        self.model.update(state)
        state.sweeps += 1
        self.columns.count(30000 + 20 * size)
        return score + self.model.score + self.window.entropy

    cdef void find_residual(self, State state) noexcept nogil:
        memcpy(state.residual.data, state.y.data, self.columns.rows * sizeof(scalar))
        self.add_members(state, 0, self.columns.size, -1.0)

    cdef void add_members(
        self, State state, Py_ssize_t first, Py_ssize_t count, double sign
    ) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(first, first + count):
            if (<signed char*> state.part.data)[j] >= 0:
                self.columns.add_column(
                    <scalar*> state.residual.data, j, sign * (<scalar*> state.x.data)[j])

    cdef double move(self, State state) except? -1 nogil:
        cdef Py_ssize_t i, j, at = self.n_recorded, first = self.columns.first
        cdef double chance, count = 0.0
        self.window.open(state, self.target)
        self.window.scan(self.chances + first, self.squares + first)
        if not self.window.is_full:
            self.window.exchange(self.inclusion + first)
        if (self.model.n_parts == 1 and not (state.ratio or self.window.is_full)
                and (state.is_settling or below(state.rng, REGROUP_EVERY) == 0)):
            # Once the chain has settled the centres stay put, or the move would not be exact.
            for j in range(self.columns.width if state.is_settling else 0):
                self.window.anchors[j] = self.window.part[j] >= 0
            for j in range(self.columns.width):
                count += self.window.anchors[j]
            chance = (REGROUPED / max(count, 1.0)) ** 2
            for j in range(self.columns.width):
                if self.window.anchors[j] and uniform(state.rng) <= chance:
                    self.window.regroup(j)
        cdef double score = self.window.draw_values(
            <scalar*> self.centres.data + at, <double*> self.spreads.data + at)
        for i in range(self.window.support.size):
            j = self.window.support.members[i]
            (<Py_ssize_t*> self.indices.data)[at + i] = first + j
            (<scalar*> self.draws.data)[at + i] = self.window.x[j]
        self.n_recorded += self.window.support.size
        return score
