# Gibbs steps on the support, with the members' values integrated out. Each is exact.
#
# Values that must be positive cannot be integrated out. The chain then carries a draw of them,
# which a move shifts by as much as it shifts their conditional mean. A move that makes one negative
# is undone, which is Metropolis's rule for a posterior that is cut off there.

cdef double LEAST_RIDGE = 1e-13  # of a column's energy; R's pivots are rounding error below it
cdef double SHARP = 1e3  # a slab's variance over the noise's, above which single moves get stuck
cdef double CERTAIN = 500.0  # log-odds that stand for a probability of one
cdef double ALIKE = 0.5  # the squared cosine between a column and its nearest

cdef enum:
    CHUNK = 64  # columns that a scan judges at once
    MOST_NEIGHBOURS = 24
    MOST_CHANGES = 10  # members that one move may remove, or add
    MOST_SUBSETS = 2600


cdef struct Change:
    Py_ssize_t count
    Py_ssize_t places[MOST_CHANGES]
    Py_ssize_t parts[MOST_CHANGES]


cdef struct Neighbourhood:
    # After `depth` of the columns have been added: their Gram matrix, and their pulls.
    scalar gram[MOST_CHANGES + 1][MOST_NEIGHBOURS][MOST_NEIGHBOURS]
    scalar pull[MOST_CHANGES + 1][MOST_NEIGHBOURS]
    Py_ssize_t places[MOST_NEIGHBOURS]
    Py_ssize_t size, most_members, n_subsets
    double logs[MOST_SUBSETS]
    unsigned int subsets[MOST_SUBSETS]


cdef class Window(Owner):
    """The moves within the columns' window. Arrays are indexed by place in it."""

    cdef Model model
    cdef Columns columns
    cdef Support support
    cdef Py_ssize_t stride
    cdef bitgen_t* rng
    cdef double noise
    cdef scalar* x
    cdef signed char* part
    cdef signed char* anchors
    # The priors, with a row for each part of the slab.
    cdef double* odds
    cdef double* ridge
    cdef scalar* mean
    cdef double* logs
    cdef double* energy
    cdef scalar* pull
    cdef scalar* saved
    cdef Py_ssize_t* order
    cdef Neighbourhood* near
    cdef bint is_full  # a column was refused for lack of room
    cdef double entropy  # of each column's membership given the others', summed

    def __init__(self, Model model, Py_ssize_t width, Py_ssize_t capacity):
        self.model, self.columns, self.stride = model, model.columns, round_up(width, LANES)
        self.support = Support(self.columns, width, capacity)
        cdef Py_ssize_t size = model.n_parts * self.stride
        self.odds, self.ridge = self.doubles(size), self.doubles(size)
        self.mean = self.scalars(size)
        self.logs, self.order = self.doubles(size + 1), self.integers(capacity)
        self.energy, self.pull = self.doubles(self.stride), self.scalars(self.stride)
        self.saved = self.scalars(self.stride)
        self.near = <Neighbourhood*> self.doubles(sizeof(Neighbourhood) // sizeof(double) + 1)

    cdef int open(self, State state, const scalar* target) except -1 nogil:
        cdef Py_ssize_t j, part, first = self.columns.first
        self.rng, self.noise = state.rng, state.noise
        self.x, self.part = <scalar*> state.x.data + first, <signed char*> state.part.data + first
        self.anchors = <signed char*> state.anchors.data + first
        for part in range(self.model.n_parts):
            self.load_priors(state, part)
        self.support.clear(target)
        for j in range(self.columns.width):
            if self.part[j] < 0:
                continue
            if self.support.size < self.support.capacity:
                self.enter(j, self.part[j])
            else:
                self.part[j], self.is_full = -1, True
        return 0

    cdef void load_priors(self, State state, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t j, kind, last, start = 0, first = self.columns.first
        cdef Py_ssize_t at = part * self.columns.size + first, width = self.columns.width
        cdef const Py_ssize_t* classes = self.model.classes + first
        cdef const double* variances = self.model.variances + at
        cdef const double* given_odds = self.model.odds + at
        cdef const scalar* given_means = self.model.means + at
        cdef const double* diagonal = self.columns.diagonal + first
        cdef double* odds = self.odds + part * self.stride
        cdef double* ridge = self.ridge + part * self.stride
        cdef scalar* mean = self.mean + part * self.stride
        cdef double rate, shared_odds, shared_ridge
        cdef scalar shared_mean
        while start < width:
            kind, last = classes[start], start + 1
            while last < width and classes[last] == kind:
                last += 1
            rate = self.model.field(state, kind, RATE)[0]
            shared_odds = log(rate / (1.0 - rate) * self.model.field(state, kind, WEIGHT)[part])
            shared_odds = NEVER if state.is_dense_alone and not kind else shared_odds
            shared_ridge = self.noise / self.model.field(state, kind, VARIANCE)[part]
            shared_mean = from_parts(self.model.field(state, kind, MEAN)[part],
                                     self.model.field(state, kind, MEAN_IMAG)[part])
            for j in range(start, last):
                odds[j] = given_odds[j] + shared_odds
            for j in range(start, last):
                ridge[j] = max(shared_ridge / variances[j], LEAST_RIDGE * diagonal[j])
            for j in range(start, last):
                mean[j] = given_means[j] + shared_mean
            for j in range(start, last if self.model.positive[kind] else start):
                odds[j] -= log_mass_above_zero(real_part(mean[j]), self.noise / ridge[j])
            start = last

    cdef void judge(
        self, Py_ssize_t first, Py_ssize_t count, const double* energy, const scalar* pull
    ) noexcept nogil:
        """logs[part * count + j] = the posterior log-odds of adding place first + j."""
        cdef Py_ssize_t j, part
        cdef double precision = 1.0 / self.noise
        cdef double* logs
        cdef const double* odds
        cdef const double* ridge
        cdef const scalar* mean
        for part in range(self.model.n_parts):
            logs, odds = self.logs + part * count, self.odds + part * self.stride + first
            ridge = self.ridge + part * self.stride + first
            mean = self.mean + part * self.stride + first
            for j in range(count):
                logs[j] = odds[j] + log_factor(energy[j], pull[j], ridge[j], mean[j], precision)
        self.columns.work += 24 * count * self.model.n_parts

    cdef int enter(self, Py_ssize_t place, Py_ssize_t part) except -1 nogil:
        self.part[place] = part
        return self.support.add(
            place, self.ridge[part * self.stride + place], self.mean[part * self.stride + place])

    cdef void leave(self, Py_ssize_t place) noexcept nogil:
        self.support.remove(self.support.position(place))
        self.part[place] = -1

    # A move is `begin`, any `drop` and `take`, and `finish`.

    cdef void begin(self, Change* dropped, Change* taken) noexcept nogil:
        cdef Py_ssize_t i
        dropped.count = taken.count = 0
        for i in range(self.support.size if self.model.has_positive else 0):
            self.saved[self.support.members[i]] = self.x[self.support.members[i]]

    cdef void drop(self, Change* dropped, Py_ssize_t place) noexcept nogil:
        note(dropped, place, self.part[place])
        if self.model.has_positive:
            self.slide(self.support.position(place), 0.0)
        self.leave(place)

    cdef int take(self, Change* taken, Py_ssize_t place, Py_ssize_t part) except -1 nogil:
        cdef Py_ssize_t k = self.support.size
        note(taken, place, part)
        self.enter(place, part)
        if self.model.has_positive:
            self.x[place] = 0.0
            self.slide(k, (self.support.u[k] + sqrt(self.noise) * unit_scalar(self.rng))
                       * (1.0 / real_part(self.support.factor[k * self.support.capacity + k])))
        return 0

    cdef int finish(self, Change* dropped, Change* taken) except -1 nogil:
        cdef Py_ssize_t i
        if self.is_allowed():
            return 0
        for i in range(taken.count):
            self.leave(taken.places[i])
        for i in range(dropped.count):
            self.enter(dropped.places[i], dropped.parts[i])
        self.restore()
        return 0

    cdef void restore(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.support.size):
            self.x[self.support.members[i]] = self.saved[self.support.members[i]]

    cdef bint is_allowed(self) noexcept nogil:
        cdef Py_ssize_t i, place
        for i in range(self.support.size if self.model.has_positive else 0):
            place = self.support.members[i]
            if (self.model.positive[self.model.classes[self.columns.first + place]]
                    and not real_part(self.x[place]) >= 0.0):
                return False
        return True

    cdef void slide(self, Py_ssize_t position, scalar value) noexcept nogil:
        """Set one member's value, and move the others as their conditional mean does."""
        cdef Py_ssize_t i
        cdef scalar step = (value - self.x[self.support.members[position]]) * (
            1.0 / sqrt(self.support.isolate(position)))
        self.support.solve(self.support.axis)
        for i in range(self.support.size):
            self.x[self.support.members[i]] += times(step, self.support.axis[i])

    cdef int scan(self, double* inclusion, double* squares) except -1 nogil:
        """Draw each column's membership in turn, given the others'.

        The probabilities and mean squares of those outside are added to the two arrays.
        """
        cdef Py_ssize_t j, part, count, first = 0, width = self.columns.width
        cdef Py_ssize_t n_parts = self.model.n_parts
        cdef double chances[CHUNK]
        cdef double entropies[CHUNK]
        cdef double moments[CHUNK]
        cdef double inverse, left = -log(uniform(self.rng))
        cdef double hazards[CHUNK]
        while first < width and not self.is_full:
            if self.part[first] >= 0:
                self.reconsider(first)
                first += 1
                continue
            count = 1
            while count < CHUNK and first + count < width and self.part[first + count] < 0:
                count += 1
            self.judge(first, count, self.support.energy + first, self.support.pull + first)
            memcpy(moments, self.logs, count * sizeof(double))
            for part in range(1, n_parts):
                for j in range(count):
                    moments[j] += soft_plus(self.logs[part * count + j] - moments[j])
            for j in range(count):
                hazards[j] = soft_plus(moments[j])  # -ln of the chance of staying out
                chances[j] = vector_exp(moments[j] - hazards[j])
                entropies[j] = hazards[j] - chances[j] * max(moments[j], -1e3)
            for j in range(count):
                inverse = 1.0 / (max(self.support.energy[first + j], 0.0) + self.ridge[first + j])
                moments[j] = chances[j] * inverse * (self.noise + inverse * abs2(
                    self.support.pull[first + j] + self.ridge[first + j] * self.mean[first + j]))
            # One exponential draw serves until it is used up, in place of a draw for each column.
            for j in range(count):
                left -= hazards[j]
                if left <= 0.0:
                    count = j + 1
                    break
            for j in range(count):
                inclusion[first + j] += chances[j]
                squares[first + j] += moments[j]
            self.entropy += total(entropies, count)
            self.columns.work += 60 * count
            first += count
            if left <= 0.0:
                left = -log(uniform(self.rng))
                self.admit(first - 1)
        return 0

    cdef int admit(self, Py_ssize_t place) except -1 nogil:
        cdef Change dropped, taken
        if self.support.size == self.support.capacity:
            self.is_full = True
            return 0
        self.judge(place, 1, self.support.energy + place, self.support.pull + place)
        self.begin(&dropped, &taken)
        self.take(&taken, place, choose(self.rng, self.logs, self.model.n_parts))
        return self.finish(&dropped, &taken)

    cdef int reconsider(self, Py_ssize_t place) except -1 nogil:
        cdef Change dropped, taken
        cdef Py_ssize_t n_parts = self.model.n_parts
        self.support.without(self.support.position(place), place, 1, self.energy, self.pull)
        self.judge(place, 1, self.energy, self.pull)
        self.logs[n_parts] = 0.0
        cdef Py_ssize_t part = choose(self.rng, self.logs, n_parts + 1)
        cdef double out = self.logs[n_parts]
        self.entropy -= out * log(out + 1e-300) + (1.0 - out) * log(max(1.0 - out, 1e-300))
        if part == self.part[place]:
            return 0
        self.begin(&dropped, &taken)
        self.drop(&dropped, place)
        if part < n_parts:
            self.take(&taken, place, part)
        return self.finish(&dropped, &taken)

    cdef int exchange(self, double* inclusion) except -1 nogil:
        """Draw a successor for each member, among all columns outside and itself.

        Summed over the members, the chances estimate each column's probability with far less noise
        than the draws do. Copies get equal shares.
        """
        cdef Py_ssize_t i, j, part, place, chosen, k = self.support.size
        cdef Py_ssize_t width = self.columns.width, n_parts = self.model.n_parts
        cdef Change dropped, taken
        for i in range(k):  # in a random order
            j = below(self.rng, i + 1)
            self.order[i] = self.order[j] if j < i else 0
            self.order[j] = self.support.members[i]
        for i in range(k):
            place = self.order[i]
            self.support.without(self.support.position(place), 0, width, self.energy, self.pull)
            self.judge(0, width, self.energy, self.pull)
            for part in range(n_parts):
                for j in range(k):
                    if self.support.members[j] != place:
                        self.logs[part * width + self.support.members[j]] = NEVER
            chosen = choose(self.rng, self.logs, n_parts * width)
            for part in range(n_parts):
                for j in range(width):
                    inclusion[j] += self.logs[part * width + j]
            self.columns.count(24 * n_parts * width)
            if chosen != self.part[place] * width + place:
                self.begin(&dropped, &taken)
                self.drop(&dropped, place)
                self.take(&taken, chosen % width, chosen // width)
                self.finish(&dropped, &taken)
        return 0

    cdef int regroup(self, Py_ssize_t centre) except -1 nogil:
        """Draw anew all the members among the columns that are most like one.

        With little noise, two neighbours in the wrong places fit far better than with either of
        them put right, so no single move leads from there to the truth.
        """
        cdef Neighbourhood* near = self.near
        cdef Py_ssize_t a, b, i, place, count = 0, shape = below(self.rng, 3)
        cdef const scalar* row
        cdef Change dropped, taken
        if self.ridge[centre] * SHARP > self.columns.diagonal[self.columns.first + centre]:
            return 0
        # Three shapes with about as many subsets.
        near.most_members = 3 if shape == 0 else 4 if shape == 1 else MOST_CHANGES
        if not self.find_neighbours(centre, 24 if shape == 0 else 16 if shape == 1 else 10):
            return 0
        for a in range(near.size):
            count += self.part[near.places[a]] >= 0
        if (not 0 < count <= near.most_members
                or self.support.size - count + near.most_members > self.support.capacity
                and self.support.capacity < self.columns.width):
            return 0
        self.begin(&dropped, &taken)
        for a in range(near.size):
            if self.part[near.places[a]] >= 0:
                self.drop(&dropped, near.places[a])
        for a in range(near.size):
            row = self.columns.gram(near.places[a])
            near.pull[0][a] = self.support.pull[near.places[a]]
            for b in range(a, near.size):
                near.gram[0][a][b] = row[near.places[b]]
        for i in range(self.support.size):
            for a in range(near.size):
                self.pull[a] = self.support.whitened[i * self.stride + near.places[a]]
            for a in range(near.size):
                for b in range(a, near.size):
                    near.gram[0][a][b] -= times(conjugate(self.pull[a]), self.pull[b])
        near.n_subsets = 0
        self.list_subsets(0, 0, 0, 0.0)
        self.columns.count(150 * near.n_subsets + self.support.size * near.size * near.size)
        cdef unsigned int subset = near.subsets[choose(self.rng, near.logs, near.n_subsets)]
        for a in range(near.size):
            if subset >> a & 1:
                self.take(&taken, near.places[a], 0)
        return self.finish(&dropped, &taken)

    cdef int find_neighbours(self, Py_ssize_t centre, Py_ssize_t most) except -1 nogil:
        """Returns whether any is much like the centre."""
        cdef const scalar* row = self.columns.gram(centre)
        cdef const double* diagonal = self.columns.diagonal + self.columns.first
        cdef Py_ssize_t* places = self.near.places
        cdef double* likeness = self.energy
        cdef Py_ssize_t i, j, size = 0
        for j in range(self.columns.width):
            # Ties, as under a symmetric blur, go to the earlier column and not by rounding.
            likeness[j] = abs2(row[j]) / (diagonal[j] * diagonal[centre] + 1e-300) - 1e-10 * j
        for j in range(self.columns.width):  # an insertion sort of the best few
            if size == most and likeness[j] <= likeness[places[size - 1]]:
                continue
            size = min(size + 1, most)
            i = size - 1
            while i and likeness[places[i - 1]] < likeness[j]:
                places[i], i = places[i - 1], i - 1
            places[i] = j
        self.near.size = size
        self.columns.work += 12 * self.columns.width
        return size > 1 and likeness[places[1]] > ALIKE

    cdef void list_subsets(
        self, Py_ssize_t depth, Py_ssize_t start, unsigned int subset, double weight
    ) noexcept nogil:
        """Every way to go on from `subset` with columns from `start` on, by Cholesky's steps."""
        cdef Neighbourhood* near = self.near
        cdef Py_ssize_t a, b, c, place
        cdef double energy, inverse, grown
        cdef scalar value, share
        for a in range(start, near.size):
            place, energy = near.places[a], max(real_part(near.gram[depth][a][a]), 0.0)
            grown = weight + self.odds[place] + log_factor(
                energy, near.pull[depth][a], self.ridge[place], self.mean[place], 1.0 / self.noise)
            near.logs[near.n_subsets], near.subsets[near.n_subsets] = grown, subset | 1u << a
            near.n_subsets += 1
            if depth + 1 == near.most_members:
                continue
            inverse = 1.0 / (energy + self.ridge[place])
            value = near.pull[depth][a] + self.ridge[place] * self.mean[place]
            for b in range(a + 1, near.size):
                share = conjugate(near.gram[depth][a][b]) * inverse
                near.pull[depth + 1][b] = near.pull[depth][b] - times(share, value)
                for c in range(b, near.size if depth + 2 < near.most_members else b + 1):
                    near.gram[depth + 1][b][c] = (
                        near.gram[depth][b][c] - times(share, near.gram[depth][a][c]))
            self.list_subsets(depth + 1, a + 1, subset | 1u << a, grown)

    cdef double draw_values(self, scalar* centres, double* spreads) noexcept nogil:
        """Draw x given the support, and write its mean and variance for each member.

        Returns the members' part of ln p(y, S), beyond the likelihood of the draw.
        """
        cdef Py_ssize_t i, at, place, k = self.support.size
        cdef scalar* values = self.support.weights
        cdef scalar* draw = self.support.row
        cdef double score = 0.0
        cdef Change dropped, taken
        for i in range(k):
            draw[i] = unit_scalar(self.rng)
            score += HALF * abs2(draw[i])
            values[i] = self.support.u[i] + sqrt(self.noise) * draw[i]
            centres[i] = self.support.u[i]
            spreads[i] = self.noise * self.support.isolate(i)
        self.support.solve(values)
        self.support.solve(centres)
        self.begin(&dropped, &taken)
        for i in range(k):
            self.x[self.support.members[i]] = values[i]
        if not self.is_allowed():
            self.restore()
            for i in range(k):
                self.begin(&dropped, &taken)
                self.slide(i, centres[i] + sqrt(spreads[i]) * unit_scalar(self.rng))
                self.finish(&dropped, &taken)
        for i in range(k):
            place = self.support.members[i]
            at = self.part[place] * self.stride + place
            score += self.odds[at] * (self.odds[at] < CERTAIN) + HALF * (
                log(self.ridge[at] / abs2(self.support.factor[i * self.support.capacity + i]))
                - self.ridge[at] * abs2(self.x[place] - self.mean[at]) / self.noise)
            if self.model.has_positive:
                centres[i] = self.x[place]
        return score


cdef inline double log_factor(
    double energy, scalar pull, double ridge, scalar mean, double precision
) noexcept nogil:
    """ln of what adding a column multiplies the evidence by, in a form that does not cancel."""
    energy = max(energy, 0.0)
    cdef double inverse = 1.0 / (energy + ridge)
    cdef scalar surprise = pull - energy * mean
    return HALF * (vector_log(ridge * inverse) + precision * (
        real_part(times(conjugate(mean), pull + surprise)) + abs2(surprise) * inverse))


cdef inline double soft_plus(double value) noexcept nogil:
    """ln(1 + exp(value))."""
    return max(value, 0.0) + vector_log(1.0 + vector_exp(-fabs(value)))


cdef inline void note(Change* change, Py_ssize_t place, Py_ssize_t part) noexcept nogil:
    change.places[change.count], change.parts[change.count] = place, part
    change.count += 1
