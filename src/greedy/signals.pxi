cdef struct Signals:
    # Columns of y, with steps in bytes.
    const char* data
    Py_ssize_t entry_step, signal_step
    bint is_complex


cdef struct Report:
    Py_ssize_t n_atoms, outcome, n_iter
    double residual_norm


REPORT = np.dtype([("n_atoms", "n"), ("outcome", "n"), ("n_iter", "n"), ("residual_norm", "d")])


cdef void gather(Signals signals, Py_ssize_t m, int planes, Rows tile) noexcept nogil:
    """Copy signals into padded rows, reading them in the order in which they lie."""
    cdef Py_ssize_t i, k
    cdef const real* entry
    clear(tile.data, tile.count * tile.stride)
    if signals.entry_step == planes * sizeof(real) and planes == 1 + signals.is_complex:
        for k in range(tile.count):
            memcpy(row(tile, k), signals.data + k * signals.signal_step, m * signals.entry_step)
        return
    for i in range(m):
        prefetch(signals.data + i * signals.entry_step + 2 * tile.count * signals.signal_step, 0, 2)
        for k in range(tile.count):
            entry = <real*> (signals.data + i * signals.entry_step + k * signals.signal_step)
            row(tile, k)[planes * i] = entry[0]
            if signals.is_complex:
                row(tile, k)[2 * i + 1] = entry[1]


cdef double normalise(real* vector, Py_ssize_t length) noexcept nogil:
    """Scale to unit norm, and return the norm that it had."""
    cdef Py_ssize_t i
    cdef double unit = 1.0, square = dot(vector, vector, length)
    if not 1e-25 < square < 1e25:
        unit = 0.0
        for i in range(length):
            unit = max(unit, fabs(vector[i]))
        if square != square or unit == 0.0:
            return square
        for i in range(length):
            vector[i] /= <real> unit
        square = dot(vector, vector, length)
    scale(vector, 1.0 / sqrt(square), length)
    return unit * sqrt(square)
