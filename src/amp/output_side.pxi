cdef enum:
    SEARCH_BLOCK = 64  # a block's root search lasts as long as its slowest entry's


cdef class OutputSide(Side):
    """Lines (R10), (R11) and (R1) to (R4) of the algorithm, and the channel's part of the cost."""

    cdef int update_block(self, Worker* worker, Py_ssize_t start) except -1 nogil:
        cdef Py_ssize_t i, plane, planes = self.planes, count = worker.block.count
        cdef double* var = self.new(CAVITY, planes) + start
        cdef double* score
        cdef double* p
        cdef const double* z
        cdef const double* sent
        if self.link != NULL and start < self.size:
            self.add_border(self.incoming, start, count)
        mix(
            var, self.old(CAVITY, planes) + start, self.new(RECEIVED, planes) + start,
            self.variance_step, count,
        )
        for i in range(count):
            var[i] = TINY if var[i] < TINY else var[i]
        for plane in range(planes):
            score = self.new(DAMPED, plane) + start
            p, z = self.new(CAVITY, plane) + start, self.new(RECEIVED, plane) + start
            mix(score, self.old(DAMPED, plane) + start, self.old(SENT, plane) + start, self.step,
                count)
            for i in range(count):
                p[i] = z[i] - var[i] * score[i]
        self.evaluate_entries(worker, start, False)
        if start >= self.size:
            return 0
        cdef double norm = 0.0, change = 0.0
        cdef const double* live = self.live + start
        for plane in range(planes):
            score, sent = self.new(DAMPED, plane) + start, self.new(SENT, plane) + start
            for i in range(count):
                norm += live[i] * sent[i] ** 2
                change += live[i] * (sent[i] - score[i]) ** 2
        worker.tally.norm += norm
        worker.tally.change += change
        worker.tally.variance += dot(var, live, count)
        return 0

    cdef int add_cost(self) except -1 nogil:
        cdef Block* block = &self.worker(0).block
        cdef Py_ssize_t plane, count, start = 0, planes = self.planes
        while start < self.size:
            block.count = count = min(<Py_ssize_t> SEARCH_BLOCK, self.size - start)
            for plane in range(planes):
                copy(block.mean[plane], self.new(RECEIVED, plane) + start, count)
            copy(block.var, self.new(CAVITY, planes) + start, count)
            copy(block.offset, self.old(DAMPED, planes) + start, count)
            self.load(block, start)
            block.scoring, block.learning = True, False
            self.formula.cost(block, self.map_mode)
            copy(self.new(DAMPED, planes) + start, block.offset, count)
            self.cost += dot(block.log_partition, self.live + start, count)
            start += count
        return 0
