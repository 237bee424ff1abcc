# The inner loops of the fused pass, over a group of lines. Entries are centred and squared in
# registers. A complex line is read as a real one of twice the length.
#
# Each loop also fetches half of the lines of a group that is `ahead` bytes on, so that memory is
# busy all the time. `planes` and `fetching` must be constants, which the compiler then unrolls.

cdef enum:
    MAX_GROUP = 8

# Rows of the vectors that run along the lines. The sums are repeated for each worker.
cdef enum:
    MEAN, SECOND_MEAN, VARIANCE, SUMS = 3, CENTRE = 3, FIRST_SUMS = 4


cdef inline Py_ssize_t group_size(int planes) noexcept nogil:
    return VECTOR_REGISTERS // (4 * planes)


cdef inline void take_dots(
    const vector** lines, const vector* centres, const vector* along, Py_ssize_t length,
    double* dots, Py_ssize_t dots_stride, int planes, bint fetching, Py_ssize_t ahead,
) noexcept nogil:
    """dots[row, k] = along[row] @ line k, which is squared for the row VARIANCE."""
    cdef Py_ssize_t i, k, group = group_size(planes)
    cdef vector first[MAX_GROUP]
    cdef vector second[MAX_GROUP]
    cdef vector squares[MAX_GROUP]
    cdef vector entry
    for k in range(group):
        splat(&entry, 0.0)
        first[k] = second[k] = squares[k] = entry
    for i in range(length):
        for k in range(group):
            if fetching and k < group // 2:
                prefetch(<char*> &lines[k][i] + ahead, 0, 2)
            entry = lines[k][i] - along[CENTRE * length + i] - centres[k]
            first[k] += entry * along[i]
            if planes == 2:
                second[k] += entry * along[SECOND_MEAN * length + i]
            squares[k] += entry * entry * along[VARIANCE * length + i]
    for k in range(group):
        dots[k] = lane_sum(first[k])
        if planes == 2:
            dots[dots_stride + k] = lane_sum(second[k])
        dots[planes * dots_stride + k] = lane_sum(squares[k])


cdef inline void add_lines(
    const vector** lines, const vector* centres, const vector* centre, Py_ssize_t length,
    const double* weights, Py_ssize_t weights_stride, vector* restrict sums, int planes,
    bint fetching, Py_ssize_t ahead,
) noexcept nogil:
    """sums[row] += weights[row] @ lines, which are squared for the row VARIANCE."""
    cdef Py_ssize_t i, k, group = group_size(planes)
    cdef vector first[MAX_GROUP]
    cdef vector second[MAX_GROUP]
    cdef vector variances[MAX_GROUP]
    cdef vector entry, first_sum, second_sum, square_sum
    for k in range(group):
        splat(&first[k], weights[k])
        splat(&second[k], weights[weights_stride + k])
        splat(&variances[k], weights[planes * weights_stride + k])
    for i in range(length):
        first_sum, square_sum = sums[i], sums[VARIANCE * length + i]
        second_sum = sums[SECOND_MEAN * length + i]
        for k in range(group):
            if fetching and k >= group // 2:
                prefetch(<char*> &lines[k][i] + ahead, 0, 2)
            entry = lines[k][i] - centre[i] - centres[k]
            first_sum += entry * first[k]
            second_sum += entry * second[k]
            square_sum += entry * entry * variances[k]
        sums[i], sums[VARIANCE * length + i] = first_sum, square_sum
        if planes == 2:
            sums[SECOND_MEAN * length + i] = second_sum
