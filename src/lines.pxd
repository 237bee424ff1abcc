# Products of the lines of a matrix with a few vectors, read where they lie.
#
# BLAS is slower at these shapes: gemm first copies the matrix, and a gemv of a few hundred entries
# is mostly call overhead. Its threads would also compete with the solvers' own.

from precision cimport LANES, broadcast, load_lanes, real, store_lanes, sum_lanes, vreal
from simd cimport VECTOR_REGISTERS, prefetch


cdef enum:
    VECTORS = 6  # by STRIP running sums, which fill three quarters of the registers
    STRIP = VECTOR_REGISTERS // 8


cdef struct Rows:
    real* data
    Py_ssize_t stride
    Py_ssize_t count


cdef inline real* row(Rows rows, Py_ssize_t k) noexcept nogil:
    return rows.data + k * rows.stride


cdef inline Rows some_rows(Rows rows, Py_ssize_t first, Py_ssize_t most) noexcept nogil:
    return Rows(row(rows, first), rows.stride, min(most, rows.count - first))


cdef inline Rows one_row(real* data) noexcept nogil:
    return Rows(data, 0, 1)


cdef inline void dot_step(
    const real** lines, const real** vectors, Py_ssize_t at, Py_ssize_t lanes, vreal* sums,
    int n_lines, int n_vectors, bint is_last,
) noexcept nogil:
    cdef vreal entries[4]
    cdef int k, s
    for k in range(n_lines):
        entries[k] = load_lanes(lines[k] + at, lanes) if is_last else (<vreal*> (lines[k] + at))[0]
    for s in range(n_vectors):
        for k in range(n_lines):
            sums[s * 4 + k] += entries[k] * (<vreal*> (vectors[s] + at))[0]


cdef inline void dot_group(
    Rows lines, Py_ssize_t length, Rows vectors, real* out, Py_ssize_t out_stride, int n_lines,
    int n_vectors,
) noexcept nogil:
    """The last two arguments are constants. A short group repeats its last line or vector."""
    cdef const real* line_starts[4]
    cdef const real* vector_starts[VECTORS]
    cdef vreal sums[VECTORS * 4]
    cdef Py_ssize_t k, s, at = 0
    for k in range(n_lines):
        line_starts[k] = row(lines, min(k, lines.count - 1))
    for s in range(n_vectors):
        vector_starts[s] = row(vectors, min(s, vectors.count - 1))
        for k in range(n_lines):
            sums[s * 4 + k] = broadcast(0)
    while at + LANES <= length:
        if n_vectors > 1:
            for k in range(n_lines):
                prefetch(line_starts[k] + n_lines * lines.stride + at, 0, 2)
        dot_step(line_starts, vector_starts, at, LANES, sums, n_lines, n_vectors, False)
        at += LANES
    if at < length:
        dot_step(line_starts, vector_starts, at, length - at, sums, n_lines, n_vectors, True)
    for s in range(n_vectors):
        for k in range(n_lines):
            if s < vectors.count and k < lines.count:
                out[s * out_stride + k] = sum_lanes(sums[s * 4 + k])


cdef inline void dot_lines(Rows lines, Py_ssize_t length, Rows vectors, Rows out) noexcept nogil:
    """out[s, k] = vectors[s] @ lines[k]. The vectors are padded with zeros to whole registers."""
    cdef Py_ssize_t s, k = 0
    cdef Rows group, few
    while k < lines.count and vectors.count == 1:
        dot_group(some_rows(lines, k, 4), length, vectors, out.data + k, 0, 4, 1)
        k += 4
    while k < lines.count:
        group, s = some_rows(lines, k, STRIP), 0
        while s < vectors.count:
            few = some_rows(vectors, s, VECTORS)
            if few.count > VECTORS // 2:
                dot_group(group, length, few, row(out, s) + k, out.stride, STRIP, VECTORS)
            else:
                dot_group(group, length, few, row(out, s) + k, out.stride, STRIP, VECTORS // 2)
            s += VECTORS
        k += STRIP


cdef inline void add_strip(
    Rows lines, Py_ssize_t at, Py_ssize_t lanes, Rows weights, Rows out, real sign, int width,
    int n_vectors,
) noexcept nogil:
    """The last two arguments are constants. A strip of width 1 may be short of lanes."""
    cdef const real* weight_starts[VECTORS]
    cdef vreal sums[VECTORS][4]
    cdef vreal entries[4]
    cdef const real* line = lines.data + at
    cdef real* target
    cdef Py_ssize_t k, s, j
    for s in range(n_vectors):
        weight_starts[s] = row(weights, min(s, weights.count - 1))
        for j in range(width):
            sums[s][j] = broadcast(0)
    for k in range(lines.count):
        for j in range(width):
            entries[j] = load_lanes(line, lanes) if width == 1 else (<vreal*> line)[j]
            if n_vectors > 1:
                prefetch(<vreal*> line + 2 * width + j, 0, 3)
        for s in range(n_vectors):
            for j in range(width):
                sums[s][j] += broadcast(weight_starts[s][k]) * entries[j]
        line += lines.stride
    for s in range(n_vectors):
        if s < weights.count:
            target = row(out, s) + at
            if width == 1:
                store_lanes(target, lanes, load_lanes(target, lanes) + broadcast(sign) * sums[s][0])
            else:
                for j in range(width):
                    (<vreal*> target)[j] += broadcast(sign) * sums[s][j]


cdef inline void add_strips(
    Rows lines, Py_ssize_t length, Rows weights, Rows out, real sign, int width, int n_vectors
) noexcept nogil:
    cdef Py_ssize_t at = 0
    while at + width * LANES <= length:
        add_strip(lines, at, LANES, weights, out, sign, width, n_vectors)
        at += width * LANES
    while at < length:
        add_strip(lines, at, min(LANES, length - at), weights, out, sign, 1, n_vectors)
        at += LANES


cdef inline void add_lines(
    Rows lines, Py_ssize_t length, Rows weights, Rows out, real sign, Py_ssize_t depth
) noexcept nogil:
    """out[s] += sign * weights[s] @ lines, taking `depth` lines at a time."""
    cdef Py_ssize_t s, k = 0
    cdef Rows group, few
    while k < lines.count:
        group, s = some_rows(lines, k, depth), 0
        while s < weights.count:
            few = some_rows(weights, s, VECTORS)
            few.data += k
            if few.count > VECTORS // 2:
                add_strips(group, length, few, some_rows(out, s, VECTORS), sign, STRIP, VECTORS)
            elif few.count > 1:
                add_strips(group, length, few, some_rows(out, s, VECTORS), sign, 4, VECTORS // 2)
            else:
                add_strips(group, length, few, some_rows(out, s, 1), sign, 4, 1)
            s += VECTORS
        k += depth
