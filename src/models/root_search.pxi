cdef enum:
    MAX_NEWTON_STEPS = 60


cdef class SearchedChannel(Formula):
    """A channel whose cost and MAP form follow from `moments` by a one-dimensional search."""

    cdef int search(self, Block* block, double sign, double spread) except -1 nogil:
        """Solve t + sign * vp * s(p + t, spread * vp) = 0 by bracketed Newton steps.

        The search starts at t = offset * sqrt(vp) and ends there, with the channel evaluated at
        that point; `mean` and `var` are kept. Complex t lies on the line from p to y.
        """
        cdef Py_ssize_t i, attempt, count = block.count
        cdef double origin[2][BLOCK]
        cdef double direction[2][BLOCK]
        cdef double var[BLOCK]
        cdef double deviation[BLOCK]
        cdef double low[BLOCK]
        cdef double high[BLOCK]
        cdef double last_move[BLOCK]
        cdef double t, excess, slope, move, reach, length
        cdef bint settled, trusted
        cdef Py_ssize_t unsettled
        for i in range(count):
            origin[0][i], origin[1][i], var[i] = block.mean[0][i], block.mean[1][i], block.var[i]
            deviation[i] = direction[0][i] = sqrt(var[i])
            direction[1][i] = 0.0
            block.var[i] *= spread
            low[i], high[i], last_move[i] = -1e300, 1e300, 1e300
        if block.planes == 2:
            for i in range(count):
                length = sqrt(abs2(block.y[0][i] - origin[0][i], block.y[1][i] - origin[1][i]))
                length = deviation[i] / length if length > 0.0 else 0.0
                direction[0][i] = length * (block.y[0][i] - origin[0][i])
                direction[1][i] = length * (block.y[1][i] - origin[1][i])
        block.scoring = block.learning = False
        block.radial = True
        unsettled = 1
        for attempt in range(MAX_NEWTON_STEPS):
            for i in range(count):
                block.mean[0][i] = origin[0][i] + block.offset[i] * direction[0][i]
                block.mean[1][i] = origin[1][i] + block.offset[i] * direction[1][i]
            block.scoring = unsettled == 0 or attempt == MAX_NEWTON_STEPS - 1
            self.moments(block)
            if block.scoring:
                break
            unsettled = 0
            for i in range(count):
                t = block.offset[i]
                excess = t + sign * (
                    block.out_mean[0][i] * direction[0][i] + block.out_mean[1][i] * direction[1][i])
                slope = max(1.0 - sign * var[i] * block.out_var[i], 1e-15)
                low[i] = t if excess < 0.0 else low[i]
                high[i] = high[i] if excess < 0.0 else t
                reach = 2.0 + 2.0 * fabs(t)
                move = min(max(-excess / slope, -reach), reach)
                # excess * move is twice what the step gains; what then remains is its square.
                settled = not fabs(excess * move) > 1e-9
                trusted = settled | (high[i] - low[i] > 1e299) | (
                    (t + move > low[i]) & (t + move < high[i]) & (fabs(move) < last_move[i]))
                move = move if trusted else 0.5 * (low[i] + high[i]) - t
                last_move[i] = 0.7 * fabs(move)
                block.offset[i] = t + move
                unsettled += not settled
        block.radial = False
        for i in range(count):
            block.mean[0][i], block.mean[1][i], block.var[i] = origin[0][i], origin[1][i], var[i]
        return 0

    cdef int cost(self, Block* block, bint map_mode) except -1 nogil:
        # MAP: -ln p(y | Ax). Bethe: -min over p of ln B(p) + h |Ax - p|^2 / vp, which is convex
        # in p and least where the posterior mean of z is Ax.
        cdef Py_ssize_t i
        cdef double half = 0.5 * block.planes
        if map_mode:
            for i in range(block.count):
                block.var[i] = block.offset[i] = 0.0
            self.moments(block)
        else:
            self.search(block, 1.0, 1.0)
        for i in range(block.count):
            block.log_partition[i] = -block.log_partition[i] - half * block.offset[i] ** 2
        return 0

    cdef void guess_mode(self, Block* block) noexcept nogil:
        """Set where the search for the mode starts, after `moments`: here at the posterior mean."""
        cdef Py_ssize_t i
        for i in range(block.count):
            block.offset[i] = sqrt(block.var[i]) * (
                sqrt(abs2(block.out_mean[0][i], block.out_mean[1][i])) if block.planes == 2
                else block.out_mean[0][i])

    cdef int mode(self, Block* block) except -1 nogil:
        # z = p + vp * s(z, 0)
        cdef Py_ssize_t i
        cdef double curvature, distance
        cdef bint learning = block.learning
        self.moments(block)
        self.guess_mode(block)
        self.search(block, -1.0, 0.0)
        block.learning = learning
        for i in range(block.count):
            curvature = max(block.out_var[i], 0.0)
            block.out_var[i] = curvature / (1.0 + block.var[i] * curvature)
        if block.planes == 2:
            # That was the slope along y - p. Across it the score only turns.
            for i in range(block.count):
                distance = abs2(block.y[0][i] - block.mean[0][i], block.y[1][i] - block.mean[1][i])
                if distance > 0.0:
                    block.out_var[i] = 0.5 * (block.out_var[i] + sqrt(
                        abs2(block.out_mean[0][i], block.out_mean[1][i]) / distance))
        return 0
