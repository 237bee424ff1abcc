# The inner loop of the fused pass, over a group of lines. Entries are centred and squared in
# registers. A complex line is read as a real one of twice the length.

cdef enum:
    MAX_GROUP = 8
    MAX_TILE = 64
    LOOK_AHEAD = 1024  # bytes; half or twice this is 15% slower

# Rows of the vectors that run along the lines. The sums are repeated for each worker.
cdef enum:
    MEAN, SECOND_MEAN, VARIANCE, SUMS = 3, CENTRE = 3, FACTOR = 4, FIRST_SUMS = 5

cdef enum Task:
    DOTS = 1  # fresh.values[:, k] = rows @ fresh line k
    ADDS = 2  # sums += used.values @ used lines
    BOTH = 3  # keeps memory busy all the time, but is slower on a matrix that is in cache

cdef enum Scaling:  # the matrix's columns may each have a factor
    UNSCALED, EACH_LINE, ALONG_LINES


cdef struct Tile:
    const char* lines[MAX_TILE]
    char centres[MAX_TILE][VECTOR_BYTES]
    double factors[MAX_TILE]
    double values[SUMS][MAX_TILE]  # each line's dot products, and then its weights
    Py_ssize_t count


cdef inline Py_ssize_t group_size(int planes) noexcept nogil:
    return VECTOR_REGISTERS // (4 * planes)


cdef inline vector scaled(
    vector entry, vector of_line, vector along, Scaling scaling
) noexcept nogil:
    if scaling == UNSCALED:
        return entry
    return entry * (of_line if scaling == EACH_LINE else along)


cdef inline void visit_group(
    Tile* fresh, const Tile* used, Py_ssize_t first, const vector* rows, vector* restrict sums,
    Py_ssize_t length, Py_ssize_t line_bytes, int planes, Scaling scaling, Task task,
) noexcept nogil:
    """The lines are squared for the variances. The last three arguments must be constants."""
    cdef Py_ssize_t i, k, ahead, group = group_size(planes)
    cdef const vector* fresh_lines[MAX_GROUP]
    cdef const vector* used_lines[MAX_GROUP]
    cdef vector fresh_centres[MAX_GROUP]
    cdef vector used_centres[MAX_GROUP]
    cdef vector fresh_factors[MAX_GROUP]
    cdef vector used_factors[MAX_GROUP]
    cdef vector dots[SUMS][MAX_GROUP]
    cdef vector weights[SUMS][MAX_GROUP]
    cdef vector entry, centre, factor, mean_sum, second_sum, square_sum
    for k in range(group):
        fresh_lines[k] = <vector*> fresh.lines[first + k]
        used_lines[k] = <vector*> used.lines[first + k]
        fresh_centres[k] = (<vector*> fresh.centres[first + k])[0]
        used_centres[k] = (<vector*> used.centres[first + k])[0]
        splat(&fresh_factors[k], fresh.factors[first + k])
        splat(&used_factors[k], used.factors[first + k])
        for i in range(SUMS):
            splat(&dots[i][k], 0.0)
            splat(&weights[i][k], used.values[i][first + k])
    for i in range(length):
        centre, factor, mean_sum = rows[CENTRE * length + i], rows[FACTOR * length + i], sums[i]
        second_sum, square_sum = sums[SECOND_MEAN * length + i], sums[VARIANCE * length + i]
        # Near its end, a line looks ahead to its successor in the next group.
        ahead = LOOK_AHEAD + (i + LOOK_AHEAD // VECTOR_BYTES >= length) * (group - 1) * line_bytes
        for k in range(group):
            if task == BOTH:
                prefetch(<char*> &fresh_lines[k][i] + ahead, 0, 3)
            if task & DOTS:
                entry = scaled(fresh_lines[k][i], fresh_factors[k], factor, scaling)
                entry = entry - centre - fresh_centres[k]
                dots[MEAN][k] += entry * rows[i]
                dots[SECOND_MEAN][k] += entry * rows[SECOND_MEAN * length + i]
                dots[VARIANCE][k] += entry * entry * rows[VARIANCE * length + i]
            if task & ADDS:
                entry = scaled(used_lines[k][i], used_factors[k], factor, scaling)
                entry = entry - centre - used_centres[k]
                mean_sum += entry * weights[MEAN][k]
                second_sum += entry * weights[SECOND_MEAN][k]
                square_sum += entry * entry * weights[VARIANCE][k]
        if task & ADDS:
            sums[i], sums[VARIANCE * length + i] = mean_sum, square_sum
            if planes == 2:
                sums[SECOND_MEAN * length + i] = second_sum
    if task & DOTS:
        for k in range(group):
            fresh.values[MEAN][first + k] = lane_sum(dots[MEAN][k])
            fresh.values[VARIANCE][first + k] = lane_sum(dots[VARIANCE][k])
            if planes == 2:
                fresh.values[SECOND_MEAN][first + k] = lane_sum(dots[SECOND_MEAN][k])


cdef inline void visit_groups(
    Tile* fresh, const Tile* used, const vector* rows, vector* sums, Py_ssize_t length,
    Py_ssize_t line_bytes, int planes, Scaling scaling, bint streaming,
) noexcept nogil:
    cdef Py_ssize_t first = 0, shared = min(fresh.count, used.count) * streaming
    while first < shared:
        visit_group(fresh, used, first, rows, sums, length, line_bytes, planes, scaling, BOTH)
        first += group_size(planes)
    shared = first
    while first < used.count:
        visit_group(fresh, used, first, rows, sums, length, line_bytes, planes, scaling, ADDS)
        first += group_size(planes)
    first = shared
    while first < fresh.count:
        visit_group(fresh, used, first, rows, sums, length, line_bytes, planes, scaling, DOTS)
        first += group_size(planes)


cdef inline void visit_tiles(
    Tile* fresh, const Tile* used, const vector* rows, vector* sums, Py_ssize_t length,
    Py_ssize_t line_bytes, int planes, Scaling scaling, bint streaming,
) noexcept nogil:
    """Makes `scaling` a constant."""
    if scaling == UNSCALED:
        visit_groups(fresh, used, rows, sums, length, line_bytes, planes, UNSCALED, streaming)
    elif scaling == EACH_LINE:
        visit_groups(fresh, used, rows, sums, length, line_bytes, planes, EACH_LINE, streaming)
    else:
        visit_groups(fresh, used, rows, sums, length, line_bytes, planes, ALONG_LINES, streaming)
