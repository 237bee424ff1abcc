# The priors on what is learned, and its Metropolis steps given a draw of x. In these units y has a
# mean square of one.

# A variance's density, in its logarithm, rises as its root up to the size that y suggests, and then
# falls as this power.
cdef double TAIL = 1.5
cdef double NOISELESS = 1e-4  # below this the noise's is flat, which gives exact data their chance
cdef double LEAST_LOAD = 1e-3, MOST_LOAD = 1e12  # the range of ratio * the largest gain


cdef enum:
    STEPS = 4  # for each parameter in a sweep
    # The fields of a class's table, which has a column for each part of the slab.
    RATE = 0, VARIANCE = 1, WEIGHT = 2, MEAN = 3, MEAN_IMAG = 4, FIELDS = 5
    # What is known of the members of each part.
    COUNT = 0, SQUARES = 1, PRECISION = 2, SUM = 3, SUM_IMAG = 4


cdef struct Fit:
    # Of the residual e, under C = I + ratio A A^H.
    double ratio
    double misfit  # e^H C^-1 e
    double log_volume  # ln det C
    double visibility


cdef class State:
    """One chain's place. `part` is -1 where x is zero, and `table` is (classes, FIELDS, parts)."""

    cdef readonly cnp.ndarray x, part, table, y, residual, anchors
    cdef public double noise, ratio
    cdef public double least_noise, most_noise
    cdef public bint may_be_dense, is_settling
    cdef public bint is_dense_alone  # the first class has no members, and the dense part stays on
    cdef readonly Py_ssize_t sweeps
    cdef object generator
    cdef bitgen_t* rng

    def __init__(self, Py_ssize_t size, table, y, generator):
        self.x, self.part = np.zeros(size, SCALAR), np.full(size, -1, np.int8)
        self.anchors = np.zeros(size, np.int8)
        self.table, self.y = np.array(table, float, order="C"), np.array(y, SCALAR)
        self.residual, self.generator = self.y.copy(), generator
        self.rng = <bitgen_t*> PyCapsule_GetPointer(generator.capsule, "BitGenerator")


cdef class Model(Owner):
    """The prior of column j in class g, for part c of its slab, has

        log-odds  odds[c, j] + logit(table[g, RATE, 0]) + ln table[g, WEIGHT, c],
        mean      means[c, j] + table[g, MEAN, c],
        variance  variances[c, j] * table[g, VARIANCE, c].

    What is given stands in the arrays, and what is learned in the table.
    """

    cdef Columns columns
    cdef Py_ssize_t n_classes, n_parts
    cdef const Py_ssize_t* classes
    cdef const double* odds
    cdef const scalar* means
    cdef const double* variances
    cdef const char* learned  # (classes, FIELDS)
    cdef const char* positive  # for each class: its members are cut to x > 0
    cdef const double* class_sizes
    cdef const double* least_ratios  # of each class's slab variance to the noise's
    cdef bint has_positive
    # p(rate) is proportional to (rate + 1 / n)^-rate_decay * exp(-(n rate / most_members)^2).
    cdef public double rate_decay, most_members
    cdef double informative_rows
    cdef double* sums  # (classes, parts, FIELDS)
    cdef double* spectrum  # of the residual, along the dense part's axes
    cdef double* terms
    cdef double remainder, total_gain, largest_gain
    cdef double score  # ln p(y | x, parameters) + ln p(parameters), after `update`

    def __init__(
        self, Columns columns, classes, odds, means, variances, learned, positive, least_ratios
    ):
        self.columns, self.n_classes, self.n_parts = columns, len(learned), len(odds)
        self.classes = <Py_ssize_t*> self.hold(classes, np.intp)
        self.odds, self.means = <double*> self.hold(odds, float), <scalar*> self.hold(means, SCALAR)
        self.variances = <double*> self.hold(variances, float)
        self.learned = <char*> self.hold(learned, bool)
        self.positive, self.has_positive = <char*> self.hold(positive, bool), any(positive)
        self.least_ratios = <double*> self.hold(least_ratios, float)
        sizes = np.bincount(classes, np.max(odds, axis=0) > NEVER, self.n_classes)
        self.class_sizes = <double*> self.hold(sizes, float)
        self.sums = self.doubles(self.n_classes * self.n_parts * FIELDS)
        self.spectrum, self.terms = self.doubles(columns.rows), self.doubles(columns.rows)
        self.informative_rows = columns.rows

    def discount_rows(self, Py_ssize_t count):
        """Along this many directions y is zero by construction, whatever the noise."""
        self.informative_rows = self.columns.rows - count

    cdef inline double* field(self, State state, Py_ssize_t kind, int name) noexcept nogil:
        return <double*> state.table.data + (kind * FIELDS + name) * self.n_parts

    cdef inline double* sums_of(self, Py_ssize_t kind, Py_ssize_t part) noexcept nogil:
        return self.sums + (kind * self.n_parts + part) * FIELDS

    cdef void update(self, State state) noexcept nogil:
        cdef Py_ssize_t kind, part
        self.tally(state)
        self.update_noise(state)
        cdef double floor = state.noise / self.visibility(state.ratio)
        for kind in range(self.n_classes):
            if self.learned[kind * FIELDS + RATE] and (kind or not state.is_dense_alone):
                self.update_rate(state, kind)
            if self.learned[kind * FIELDS + WEIGHT] and self.n_parts > 1:
                self.update_weights(state, kind)
            for part in range(self.n_parts):
                self.update_slab(state, kind, part, floor * self.least_ratios[kind])

    cdef void tally(self, State state) noexcept nogil:
        cdef Py_ssize_t j, at, size = self.columns.size
        cdef const signed char* parts = <signed char*> state.part.data
        cdef double* sums
        cdef scalar value
        memset(self.sums, 0, self.n_classes * self.n_parts * FIELDS * sizeof(double))
        for j in range(size):
            if parts[j] >= 0:
                at, sums = parts[j] * size + j, self.sums_of(self.classes[j], parts[j])
                value = (<scalar*> state.x.data)[j] - self.means[at]
                sums[COUNT] += 1.0
                sums[SQUARES] += abs2(value) / self.variances[at]
                sums[PRECISION] += 1.0 / self.variances[at]
                sums[SUM] += real_part(value) / self.variances[at]
                sums[SUM_IMAG] += real_part(times(value, from_parts(0, -1))) / self.variances[at]

    # The noise and the dense part.

    cdef void analyse(self, State state) noexcept nogil:
        cdef const scalar* residual = <scalar*> state.residual.data
        cdef Py_ssize_t i, rank = self.columns.rank if state.may_be_dense else 0
        for i in range(self.columns.rows):
            self.terms[i] = abs2(residual[i])
        cdef double whole = total(self.terms, self.columns.rows)
        if rank:
            self.columns.project(residual)
            self.total_gain = total(self.columns.gains, rank)
            self.largest_gain = largest(self.columns.gains, rank)
        for i in range(rank):
            self.spectrum[i] = abs2(self.columns.along[i])
        self.remainder = max(whole - total(self.spectrum, rank), 0.0) * (rank < self.columns.rows)

    cdef Fit fit(self, State state, double ratio) noexcept nogil:
        cdef Py_ssize_t i, rank = self.columns.rank if state.may_be_dense else 0
        cdef const double* gains = self.columns.gains
        cdef Fit fit
        for i in range(rank):
            self.terms[i] = self.spectrum[i] / (1.0 + ratio * gains[i])
        fit.ratio, fit.misfit = ratio, total(self.terms, rank) + self.remainder + 1e-300
        for i in range(rank):
            self.terms[i] = vector_log(1.0 + ratio * gains[i])
        fit.log_volume, fit.visibility = total(self.terms, rank), self.visibility(ratio)
        self.columns.work += 40 * rank
        return fit

    cdef double visibility(self, double ratio) noexcept nogil:
        """The share of a typical column's energy that the dense part leaves."""
        cdef Py_ssize_t i
        if not ratio:
            return 1.0
        for i in range(self.columns.rank):
            self.terms[i] = self.columns.gains[i] / (1.0 + ratio * self.columns.gains[i])
        return total(self.terms, self.columns.rank) / self.total_gain

    cdef double noise_density(self, State state, Fit fit, double noise) noexcept nogil:
        """ln p(y, ln noise, ln ratio, the slabs' ln variances | x)."""
        cdef Py_ssize_t kind, part
        cdef double energy = self.columns.rows, floor = noise / fit.visibility
        cdef double result = -HALF * (
            self.informative_rows * log(noise) + fit.log_volume + fit.misfit / noise)
        if not state.least_noise <= noise <= state.most_noise:
            return NEVER
        if state.least_noise < state.most_noise:
            result += scale_density(max(noise, NOISELESS))
        if fit.ratio:  # it is as likely to be there as not
            result += scale_density(fit.ratio * noise * self.total_gain / energy)
        for kind in range(self.n_classes):
            for part in range(self.n_parts * self.learned[kind * FIELDS + VARIANCE]):
                result += slab_density(
                    self.field(state, kind, VARIANCE)[part], floor * self.least_ratios[kind],
                    energy)
        return result

    cdef void update_noise(self, State state) noexcept nogil:
        cdef bitgen_t* rng = state.rng
        cdef bint is_learned = state.least_noise < state.most_noise
        cdef double noise, ratio, density, change
        cdef double span = log(MOST_LOAD / LEAST_LOAD)
        cdef double width = 2.4 / sqrt(HALF * max(self.informative_rows, 1.0))
        cdef int step
        cdef Fit trial
        self.analyse(state)
        cdef Fit now = self.fit(state, state.ratio)
        if state.is_settling and is_learned:  # far from the posterior, a random walk is too slow
            state.noise = max(now.misfit / max(self.informative_rows, 1.0), 0.25 * state.noise)
        state.noise = min(max(state.noise, state.least_noise), state.most_noise)
        self.lift_slabs(state, state.noise / now.visibility)
        self.score = self.noise_density(state, now, state.noise)
        for step in range(STEPS * is_learned):
            noise = state.noise * exp(width * normal(rng))
            density = self.noise_density(state, now, noise)
            if accepts(rng, density - self.score):
                state.noise, self.score = noise, density
        for step in range(3 * STEPS if state.may_be_dense and self.columns.rank else 0):
            if step % 3:
                ratio, change = now.ratio * exp((0.4 if step % 3 == 1 else 2.0) * normal(rng)), 0.0
                if not LEAST_LOAD <= ratio * self.largest_gain <= MOST_LOAD:
                    continue
            elif state.is_dense_alone:
                continue
            elif now.ratio:  # switch the dense part off, or on at a ratio drawn from its range
                ratio, change = 0.0, -log(span)
            else:
                ratio, change = LEAST_LOAD / self.largest_gain * exp(span * uniform(rng)), log(span)
            trial = self.fit(state, ratio)
            # The noise takes up what the dense part lets go.
            noise = state.noise * (trial.misfit / now.misfit if is_learned else 1.0)
            density = self.noise_density(state, trial, noise)
            if accepts(rng, density - self.score + change):
                now, state.noise, self.score = trial, noise, density
        state.ratio = now.ratio

    cdef void lift_slabs(self, State state, double floor) noexcept nogil:
        """A chain that was started or moved by hand may have them below their range."""
        cdef Py_ssize_t kind, part
        cdef double* variances
        for kind in range(self.n_classes):
            variances = self.field(state, kind, VARIANCE)
            for part in range(self.n_parts * self.learned[kind * FIELDS + VARIANCE]):
                variances[part] = max(variances[part], 1.000001 * floor * self.least_ratios[kind])

    # The slabs.

    cdef void update_rate(self, State state, Py_ssize_t kind) noexcept nogil:
        cdef Py_ssize_t part, step
        cdef double n = max(self.class_sizes[kind], 1.0), k = 0.0, odds, density
        cdef double crowding = (n / self.most_members) ** 2 if kind == 0 else 0.0
        cdef double* rate = self.field(state, kind, RATE)
        for part in range(self.n_parts):
            k += self.sums_of(kind, part)[COUNT]
        cdef double width = 2.4 * sqrt(1.0 / (k + 1.0) + 1.0 / (n - k + 1.0))
        cdef double now = rate[0] / (1.0 - rate[0])
        if state.is_settling:
            now = (k + 0.5) / (n - k + 0.5)
        cdef double best = rate_density(now, k, n, self.rate_decay, crowding)
        for step in range(STEPS):
            odds = now * exp(width * normal(state.rng))
            density = rate_density(odds, k, n, self.rate_decay, crowding)
            if 1e-15 < odds < 1e12 and accepts(state.rng, density - best):
                now, best = odds, density
        rate[0] = now / (1.0 + now)
        self.score += best - k * log(now)  # the members' odds are counted with them

    cdef void update_weights(self, State state, Py_ssize_t kind) noexcept nogil:
        """Dirichlet(1 + counts), as sums of exponential draws."""
        cdef Py_ssize_t part, _
        cdef double* weights = self.field(state, kind, WEIGHT)
        for part in range(self.n_parts):
            weights[part] = 1e-300
            for _ in range(<Py_ssize_t> self.sums_of(kind, part)[COUNT] + 1):
                weights[part] -= log(uniform(state.rng))
        cdef double whole = total(weights, self.n_parts)
        for part in range(self.n_parts):
            weights[part] /= whole

    cdef void update_slab(
        self, State state, Py_ssize_t kind, Py_ssize_t part, double floor
    ) noexcept nogil:
        cdef const double* sums = self.sums_of(kind, part)
        cdef double energy = self.columns.rows
        cdef double width = 2.4 / sqrt(HALF * sums[COUNT] + 0.5), density
        cdef bint is_cut = self.positive[kind]
        cdef bint has_variance = self.learned[kind * FIELDS + VARIANCE]
        cdef int step, name
        cdef double now[FIELDS]
        cdef double trial[FIELDS]
        for name in range(FIELDS):
            now[name] = self.field(state, kind, name)[part]
        if state.is_settling and has_variance and sums[COUNT]:
            now[VARIANCE] = max(squares_about(sums, now) / sums[COUNT], 1.000001 * floor)
        cdef double best = members_density(sums, now, is_cut, has_variance * floor, energy)
        for step in range(STEPS):
            for name in range(VARIANCE, MEAN + PLANES):
                if name == WEIGHT or not self.learned[kind * FIELDS + min(name, <int> MEAN)]:
                    continue
                memcpy(trial, now, sizeof(now))
                if name == VARIANCE:
                    trial[name] *= exp(width * normal(state.rng))
                else:
                    trial[name] += 2.0 * normal(state.rng) / sqrt(
                        sums[PRECISION] / now[VARIANCE] + 1.0 / energy)
                density = members_density(sums, trial, is_cut, has_variance * floor, energy)
                if accepts(state.rng, density - best):
                    memcpy(now, trial, sizeof(now))
                    best = density
        for name in range(VARIANCE, FIELDS):
            self.field(state, kind, name)[part] = now[name]


cdef inline double scale_density(double relative) noexcept nogil:
    return min(0.5 * log(relative), -TAIL * log(relative)) - log(2.0 + 1.0 / TAIL)


cdef inline double slab_density(double variance, double floor, double energy) noexcept nogil:
    """Flat in the logarithm, from effects that can just be seen to one that explains all of y."""
    cdef double knee = max(floor, energy)
    if variance < floor:
        return NEVER
    return -TAIL * max(log(variance / knee), 0.0) - log(log(knee / floor) + 1.0 / TAIL)


cdef inline double rate_density(
    double odds, double k, double n, double decay, double crowding
) noexcept nogil:
    """ln p(the support, ln odds), up to a constant."""
    cdef double rate = odds / (1.0 + odds)
    return ((k + 1.0) * log(odds) - (n + 2.0) * log1p(odds) - decay * log(rate + 1.0 / n)
            - crowding * rate * rate)


cdef inline double squares_about(const double* sums, const double* values) noexcept nogil:
    cdef double real = values[MEAN], imag = values[MEAN_IMAG]
    return max(sums[SQUARES] - 2.0 * (real * sums[SUM] + imag * sums[SUM_IMAG])
               + (real * real + imag * imag) * sums[PRECISION], 0.0)


cdef double members_density(
    const double* sums, const double* values, bint is_cut, double floor, double energy
) noexcept nogil:
    """ln p(the members' values, their slab's mean and ln variance). A given one has no floor."""
    cdef double variance = values[VARIANCE]
    cdef double result = -HALF * (
        sums[COUNT] * log(variance) + squares_about(sums, values) / variance
        + (values[MEAN] ** 2 + values[MEAN_IMAG] ** 2) / energy)
    if is_cut and sums[COUNT]:
        result -= sums[COUNT] * log_mass_above_zero(
            values[MEAN], variance * sums[COUNT] / sums[PRECISION])
    return result + (slab_density(variance, floor, energy) if floor else 0.0)


cdef inline double log_mass_above_zero(double mean, double variance) noexcept nogil:
    cdef Tail tail = normal_tail(mean / sqrt(variance))
    return tail.exponent + vector_log(tail.weight)
