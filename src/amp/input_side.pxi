cdef class InputSide(Side):
    """Lines (R5) to (R9) of the algorithm, and the prior's part of the cost."""

    cdef int update_block(self, Worker* worker, Py_ssize_t start) except -1 nogil:
        cdef Py_ssize_t i, plane, planes = self.planes, count = worker.block.count
        if self.starting:
            return 0
        cdef double step = self.step, variance_step = self.variance_step
        cdef double* precision = self.new(DAMPED, planes) + start
        cdef double* var = self.new(CAVITY, planes) + start
        cdef const double* old_precision = self.old(DAMPED, planes) + start
        cdef const double* old_var = self.old(CAVITY, planes) + start
        cdef const double* live = self.live + start
        cdef double* product
        cdef double* blend
        cdef double* r
        # A rejected trial needs the bare products again, so the border goes into a copy.
        cdef double* bare = self.incoming
        cdef double* full = self.new(SENT, 0)
        for plane in range(planes + 1):
            copy(full + plane * self.stride + start, bare + plane * self.stride + start, count)
        if self.link != NULL and start < self.size:
            self.add_border(full, start, count)
        mix(precision, old_precision, full + planes * self.stride + start, step, count)
        for i in range(count):
            # Outliers can give negative vs; if a whole column's sum is, keep the last one.
            precision[i] = precision[i] if precision[i] > 0.0 else old_precision[i]
            precision[i] = max(live[i] * precision[i], 1.0 / VAGUE)
            var[i] = variance_step / precision[i] + (1.0 - variance_step) * old_var[i]
        for plane in range(planes):
            product = self.new(DAMPED, plane) + start
            blend = self.new(BLEND, plane) + start
            r = self.new(CAVITY, plane) + start
            mix(product, self.old(DAMPED, plane) + start, full + plane * self.stride + start, step,
                count)
            mix(blend, self.old(BLEND, plane) + start, self.old(SENT, plane) + start, step, count)
            for i in range(count):
                r[i] = blend[i] + var[i] * product[i]
        return self.denoise(worker, start)

    cdef int denoise(self, Worker* worker, Py_ssize_t start) except -1 nogil:
        cdef Block* block = &worker.block
        cdef Py_ssize_t i, plane, count = block.count
        self.evaluate_entries(worker, start, True)
        if start >= self.size:
            return 0
        copy(self.new(BLEND, self.planes) + start, block.support, count)
        # The divergence of the posterior from the prior; in MAP form, -ln p(x).
        cdef double half = 0.5 * self.planes, spread = 0.0 if self.map_mode else 1.0
        cdef double cost = 0.0, norm = 0.0, change = 0.0, variance = 0.0
        cdef const double* live = self.live + start
        cdef const double* blend
        for i in range(count):
            cost -= live[i] * (block.log_partition[i] + half / block.var[i] * (
                spread * block.out_var[i] + (block.out_mean[0][i] - block.mean[0][i]) ** 2
                + (block.out_mean[1][i] - block.mean[1][i]) ** 2))
            variance += live[i] * block.out_var[i]
        for plane in range(self.planes):
            blend = self.new(BLEND, plane) + start
            for i in range(count):
                norm += live[i] * block.out_mean[plane][i] ** 2
                change += live[i] * (block.out_mean[plane][i] - blend[i]) ** 2
        worker.tally.cost += cost
        worker.tally.norm += norm
        worker.tally.change += change
        worker.tally.variance += variance
        return 0
