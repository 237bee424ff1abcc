cdef void add_moments(
    const floating* line, Py_ssize_t length, double* restrict sums, double* restrict squares,
    double* totals,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double value, first = 0.0, second = 0.0
    for i in range(length):
        value = line[i]
        sums[i] += value
        squares[i] += value * value
        first += value
        second += value * value
    totals[0], totals[1] = first, second


cdef double odd_sum(const floating* line, Py_ssize_t pairs) noexcept nogil:
    cdef Py_ssize_t i
    cdef double result = 0.0
    for i in range(pairs):
        result += line[2 * i + 1]
    return result


def line_moments(cnp.ndarray lines, cnp.ndarray along, cnp.ndarray across):
    """Sum the rows of the C-contiguous `lines`, and their squares, both ways in one pass.

    A complex line counts as a real one of twice the length. The sums and squares over the lines
    are added to `along`, (2, length). Each line's sum, squares and imaginary sum go to `across`,
    (count, 3).
    """
    cdef bint is_complex = cnp.PyArray_ISCOMPLEX(lines)
    cdef Py_ssize_t k, count = lines.shape[0], length = lines.shape[1] * (1 + is_complex)
    cdef bint single = cnp.PyArray_ITEMSIZE(lines) == (1 + is_complex) * sizeof(float)
    cdef const float* narrow = <float*> data(lines)
    cdef const double* wide = <double*> data(lines)
    cdef double* sums = reals(along)
    cdef double* totals = reals(across)
    with nogil:
        for k in range(count):
            if single:
                add_moments(narrow + k * length, length, sums, sums + length, totals + 3 * k)
            else:
                add_moments(wide + k * length, length, sums, sums + length, totals + 3 * k)
            if is_complex:
                totals[3 * k + 2] = (
                    odd_sum(narrow + k * length, length // 2) if single
                    else odd_sum(wide + k * length, length // 2))
                totals[3 * k] -= totals[3 * k + 2]
