# A posterior variance is held between these fractions of its cavity's, so that sites are proper.
cdef double LEAST_SHARE = 1e-4
cdef double MOST_SHARE = 1.0 - 1e-4


cdef class Sites(Runner):
    """In VAMP and EP, the Gaussians that stand in for one model, and the cavities that it answers.

    Complex means are interleaved. With `norms`, which are 0 for an entry that takes no part, the
    variances are pooled: each is one common value over its entry's squared norm.
    """

    cdef readonly cnp.ndarray mean, var, cavity_mean, cavity_var
    cdef readonly cnp.ndarray answer, answer_var, support  # the formula's last outputs
    cdef cnp.ndarray norms, shares
    cdef Py_ssize_t first_pooled
    cdef double n_pooled
    cdef readonly double cost  # -ln of the partition functions, summed

    def __init__(self, Formula formula, Py_ssize_t size, int planes, y, cnp.ndarray norms):
        Runner.__init__(self, formula, size, planes, False, y, 1)
        self.mean, self.cavity_mean = zeros(size, planes), zeros(size, planes)
        self.var, self.cavity_var, self.shares = zeros(size, 1), zeros(size, 1), zeros(size, 1)
        self.norms = norms
        cdef Py_ssize_t i
        for i in range(size - 1, -1, -1):
            reals(self.var)[i] = 1.0
            if norms is not None and reals(norms)[i] > 0.0:
                self.first_pooled, self.n_pooled = i, self.n_pooled + 1.0

    @property
    def pooled_var(self):
        """The sites' common value."""
        cdef double norm = reals(self.norms)[self.first_pooled] or 1.0
        return reals(self.var)[self.first_pooled] * norm * norm

    def pool(self, cnp.ndarray var):
        """Pool a contiguous array of variances in place, if these sites are pooled."""
        cdef Py_ssize_t i
        cdef double common = 0.0
        if self.norms is None or not self.n_pooled:
            return
        for i in range(self.size):
            common += reals(var)[i] * reals(self.norms)[i] ** 2
        self.spread(common / self.n_pooled + 1e-300, reals(var))

    cdef void spread(self, double common, double* restrict var) noexcept nogil:
        cdef Py_ssize_t i
        cdef const double* norms = reals(self.norms)
        for i in range(self.size):
            var[i] = common / (norms[i] * norms[i]) if norms[i] > 0.0 else VAGUE

    cdef int receive(self, cnp.ndarray direction, double factor, double var) except -1:
        """Pooled cavities: the sites' means, moved by factor * direction / norms."""
        cdef cnp.ndarray given = cnp.PyArray_FROM_OTF(
            direction, cnp.PyArray_TYPE(self.mean), cnp.NPY_ARRAY_IN_ARRAY)
        if given.size != self.size:
            raise ValueError("a product has the wrong size")
        cdef Py_ssize_t i
        cdef const double* norms = reals(self.norms)
        cdef double* weights = reals(self.shares)
        for i in range(self.size):
            weights[i] = factor / norms[i] if norms[i] > 0.0 else 0.0
        copy(reals(self.cavity_mean), reals(self.mean), self.planes * self.size)
        add_weighted(reals(self.cavity_mean), weights, reals(given), self.size, self.planes)
        self.spread(var, reals(self.cavity_var))
        return 0

    cdef int consult(self, bint learning, bint scoring) except -1 nogil:
        """Have the formula answer the cavities, after a step of learning from them."""
        cdef double* log = reals(self.shares) if scoring else NULL
        self.evaluate_into(
            reals(self.cavity_mean), reals(self.cavity_var), False, reals(self.answer),
            reals(self.answer_var), NULL if self.support is None else reals(self.support), log,
        )
        if scoring:
            self.cost = -total(log, self.size)
        if not (learning and self.formula.learns):
            return 0
        with gil:
            self.propose()
            self.formula.advance(1.0)
        return self.consult(False, False)

    cdef void pool_shares(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double* shares = reals(self.shares)
        cdef const double* norms = reals(self.norms)
        cdef double common = 0.0
        for i in range(self.size):
            common += shares[i] if norms[i] > 0.0 else 0.0
        common /= max(self.n_pooled, 1.0)
        for i in range(self.size):
            shares[i] = common

    cdef void renew(self, double step) noexcept nogil:
        """Mix the logarithms of the old and the new sites.

        A new site gives the posterior that the formula found. `shares` holds the posteriors'
        variances over the cavities'. A prior answers with a mean, and a channel with a score.
        """
        if self.planes == 1:
            renew_sites(self, step, self.y != NULL, 1)
        else:
            renew_sites(self, step, self.y != NULL, 2)

    def length_slope(self):
        """Of the cost along the length of x; see `_solvers/length.py`.

        Taken from the shares as clipped, it is zero at a fixed point.
        """
        cdef Py_ssize_t i, k
        cdef double mean, var, move, term, slope = 0.0
        cdef bint is_score = self.y != NULL
        for i in range(self.size):
            term, var = reals(self.shares)[i] - is_score, reals(self.cavity_var)[i]
            for k in range(self.planes * i, self.planes * (i + 1)):
                mean = reals(self.cavity_mean)[k]
                move = reals(self.answer)[k] * var if is_score else reals(self.answer)[k] - mean
                term += (mean + move) * move / var
            slope += term if self.live == NULL else self.live[i] * term
        return slope

    def rescale(self, double factor):
        self.mean *= factor
        self.var *= factor * factor


cdef inline void renew_sites(Sites self, double step, bint is_score, int planes) noexcept nogil:
    cdef Py_ssize_t i, plane, k
    cdef double* mean = reals(self.mean)
    cdef double* var = reals(self.var)
    cdef double* shares = reals(self.shares)
    cdef const double* cavity = reals(self.cavity_mean)
    cdef const double* cavity_var = reals(self.cavity_var)
    cdef const double* answer = reals(self.answer)
    cdef double share, reach, new_var, weight, move
    # Given a plain 1 - step, Clang forms new + step * (old - new), which cancels for a vague site.
    cdef double kept = max(1.0 - step, 0.0)
    for i in range(self.size):
        share = LEAST_SHARE if shares[i] < LEAST_SHARE else shares[i]  # a NaN must stay
        shares[i] = share = MOST_SHARE if share > MOST_SHARE else share
        reach = 1.0 / (1.0 - share)
        new_var = cavity_var[i] * share * reach
        weight = var[i] / (step * var[i] + kept * new_var)
        var[i] = weight * new_var
        weight *= step
        for plane in range(planes):
            k = planes * i + plane
            move = answer[k] * cavity_var[i] if is_score else answer[k] - cavity[k]
            mean[k] = max(1.0 - weight, 0.0) * mean[k] + weight * (cavity[k] + reach * move)


cdef inline void add_weighted(
    double* restrict target, const double* weights, const double* source, Py_ssize_t size,
    int planes,
) noexcept nogil:
    cdef Py_ssize_t i
    if planes == 1:
        for i in range(size):
            target[i] += weights[i] * source[i]
    else:
        for i in range(size):
            target[2 * i] += weights[i] * source[2 * i]
            target[2 * i + 1] += weights[i] * source[2 * i + 1]


cdef class PriorSites(Sites):
    """`answer` is the estimate of x. Each answer gets new arrays, so the caller may keep them."""

    # Summed over the live entries: the estimate's square, its change's square, and its variance.
    cdef readonly double norm, change, variance

    def __init__(self, Formula formula, cnp.ndarray x, cnp.ndarray live, cnp.ndarray norms):
        """`x` is the contiguous estimate that the first change is measured from."""
        Sites.__init__(self, formula, x.size, 1 + cnp.PyArray_ISCOMPLEX(x), None, norms)
        self.leave_out(live)
        self.answer = x

    def update(self, double step, bint holds_variances):
        cdef cnp.ndarray last = self.answer
        cdef Py_ssize_t i, size = self.size
        self.answer = blank(size, self.planes)
        self.answer_var, self.support = blank(size, 1), blank(size, 1)
        cdef double* shares = reals(self.shares)
        cdef const double* cavity_var = reals(self.cavity_var)
        cdef const double* var = reals(self.var if holds_variances else self.answer_var)
        with nogil:
            self.consult(True, False)
            for i in range(size):
                shares[i] = var[i] / (cavity_var[i] + (var[i] if holds_variances else 0.0))
            if self.norms is not None and not holds_variances:
                self.pool_shares()
            make_proper(shares, self.live, size)
            self.renew(step)
            if self.planes == 1:
                self.sum_up(reals(last), 1)
            else:
                self.sum_up(reals(last), 2)

    cdef inline void sum_up(self, const double* last, int planes) noexcept nogil:
        cdef Py_ssize_t i, plane
        cdef const double* x = reals(self.answer)
        cdef double norm = 0.0, change = 0.0
        for i in range(self.size):
            for plane in range(planes):
                norm += self.live[i] * x[planes * i + plane] ** 2
                change += self.live[i] * (x[planes * i + plane] - last[planes * i + plane]) ** 2
        self.norm, self.change = norm, change
        self.variance = dot(self.live, reals(self.answer_var), self.size)


cdef void make_proper(double* restrict shares, const double* live, Py_ssize_t size) noexcept nogil:
    """Bring the shares down to at most one, and keep their sum.

    An entry in doubt between two modes has a share above one, which no proper site gives. The sum
    counts the measurements that x uses up, so to cut it would let noise pass for signal.
    """
    cdef Py_ssize_t i
    cdef double kept, excess = 0.0, room = 0.0
    for i in range(size):
        kept = 1.0 / shares[i] if shares[i] > 1.0 else shares[i]
        excess += live[i] * (shares[i] - kept)
        room += live[i] * (1.0 - kept)
        shares[i] = kept
    cdef double filled = excess / room if excess < room else <double> (excess > 0.0)
    for i in range(size):
        shares[i] += (1.0 - shares[i]) * filled


cdef class ChannelSites(Sites):
    """`answer` is the score."""

    def __init__(self, Formula formula, cnp.ndarray y, cnp.ndarray norms):
        """`y` is a contiguous (planes, size) array."""
        Sites.__init__(self, formula, y.shape[1], y.shape[0], y, norms)
        self.answer, self.answer_var = blank(self.size, self.planes), blank(self.size, 1)

    def update(self, double step, bint learning):
        cdef Py_ssize_t i
        cdef double* shares = reals(self.shares)
        with nogil:
            self.consult(learning, True)
            if not (self.formula.adds_gaussian_noise and self.become_noise()):
                for i in range(self.size):
                    shares[i] = 1.0 - reals(self.answer_var)[i] * reals(self.cavity_var)[i]
                if self.norms is not None:
                    self.pool_shares()
                self.renew(step)

    cdef bint become_noise(self) noexcept nogil:
        """Gaussian noise is its own site, unless that would have to pool unequal variances."""
        cdef Py_ssize_t i, plane
        cdef const double* given = self.formula.per_entry[0]
        cdef double typical = self.formula.current[0]
        for i in range(self.size if given != NULL and self.norms is not None else 0):
            if fabs(given[i] - typical) > 1e-9 * given[i]:
                return False
        for i in range(self.size):
            reals(self.var)[i] = typical if given == NULL else given[i]
        for plane in range(self.planes):
            for i in range(self.size):
                reals(self.mean)[self.planes * i + plane] = self.y[plane * self.size + i]
        return True


def pooled_cavities(
    Sites x, Sites z, cnp.ndarray values, cnp.ndarray counts, cnp.ndarray pull, cnp.ndarray score
):
    """Finish VAMP's linear step with B, the matrix at unit columns, and the variances v and w.

    `values` are the eigenvalues of B's Gram matrix that are not zero, and `counts` says how often
    each occurs. `score` is (v B B^H + w I)^-1 times the sites' misfit, and `pull` is B^H score.
    """
    cdef Py_ssize_t k
    cdef double v = x.pooled_var, w = z.pooled_var
    cdef double inverse, gain = 0.0, kept = 0.0, rank = 0.0
    # Each sum over the spectrum is in the form that does not cancel.
    for k in range(values.size):
        inverse = reals(counts)[k] / (v * reals(values)[k] + w)
        gain += reals(values)[k] * inverse
        kept += w * inverse
        rank += reals(counts)[k]
    gain = gain or 1.0 / VAGUE
    cdef double n = max(x.n_pooled, 1.0), slope = (kept + max(z.size - rank, 0.0)) / w
    x.receive(pull, n / gain, (kept + max(n - rank, 0.0)) / gain)
    z.receive(score, -z.size / slope, v * gain / slope)
