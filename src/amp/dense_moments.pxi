cdef void add_moments(
    const floating* line, Py_ssize_t length, double* restrict sums, double* restrict squares,
    double* totals, const double* factors, double factor,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double value, first = 0.0, second = 0.0
    for i in range(length):
        value = line[i] * (factor if factors == NULL else factors[i])
        sums[i] += value
        squares[i] += value * value
        first += value
        second += value * value
    totals[0], totals[1] = first, second


cdef double odd_sum(
    const floating* line, Py_ssize_t pairs, const double* factors, double factor
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double result = 0.0
    for i in range(pairs):
        result += line[2 * i + 1] * (factor if factors == NULL else factors[2 * i])
    return result


def line_moments(cnp.ndarray lines, cnp.ndarray along, cnp.ndarray across,
                 cnp.ndarray along_factors, cnp.ndarray line_factors):
    """Sum the rows of the C-contiguous `lines`, and their squares, both ways in one pass.

    A complex line counts as a real one of twice the length. The sums and squares over the lines
    are added to `along`, (2, length). Each line's sum, squares and imaginary sum go to `across`,
    (count, 3). The entries are first multiplied by one of the float64 factors, if it is not None.
    """
    cdef bint is_complex = cnp.PyArray_ISCOMPLEX(lines)
    cdef Py_ssize_t k, count = lines.shape[0], length = lines.shape[1] * (1 + is_complex)
    cdef bint single = cnp.PyArray_ITEMSIZE(lines) == (1 + is_complex) * sizeof(float)
    cdef const float* narrow = <float*> data(lines)
    cdef const double* wide = <double*> data(lines)
    cdef double* sums = reals(along)
    cdef double* totals = reals(across)
    cdef const double* factors = NULL if along_factors is None else reals(along_factors)
    cdef double factor
    with nogil:
        for k in range(count):
            factor = 1.0 if line_factors is None else reals(line_factors)[k]
            if single:
                add_moments(
                    narrow + k * length, length, sums, sums + length, totals + 3 * k, factors,
                    factor)
            else:
                add_moments(
                    wide + k * length, length, sums, sums + length, totals + 3 * k, factors, factor)
            if is_complex:
                totals[3 * k + 2] = (
                    odd_sum(narrow + k * length, length // 2, factors, factor) if single
                    else odd_sum(wide + k * length, length // 2, factors, factor))
                totals[3 * k] -= totals[3 * k + 2]


cdef inline double distance(
    const floating* line, Py_ssize_t i, const double* centre, int planes
) noexcept nogil:
    if planes == 1:
        return fabs(line[i] - centre[0])
    return sqrt((line[2 * i] - centre[0]) ** 2 + (line[2 * i + 1] - centre[1]) ** 2)


cdef inline void add_line_distances(
    const floating* lines, Py_ssize_t count, Py_ssize_t length, const double* centres,
    double* restrict sums, bint of_each_line, int planes,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef double result
    for k in range(count):
        if of_each_line:
            result = 0.0
            for i in range(length):
                result += distance(lines, k * length + i, centres + planes * k, planes)
            sums[k] += result
        else:
            for i in range(length):
                sums[i] += distance(lines, k * length + i, centres + planes * i, planes)


def add_distances(cnp.ndarray lines, cnp.ndarray centres, cnp.ndarray sums, bint of_each_line):
    """Add to each sum the moduli of its entries of the C-contiguous `lines`, less its centre.

    A sum runs along one line, or else across them all. `centres` are in double precision.
    """
    cdef bint is_complex = cnp.PyArray_ISCOMPLEX(lines)
    cdef bint single = cnp.PyArray_ITEMSIZE(lines) == (1 + is_complex) * sizeof(float)
    cdef Py_ssize_t count = lines.shape[0], length = lines.shape[1]
    cdef const float* narrow = <float*> data(lines)
    cdef const double* wide = <double*> data(lines)
    with nogil:
        if single and is_complex:
            add_line_distances(narrow, count, length, reals(centres), reals(sums), of_each_line, 2)
        elif single:
            add_line_distances(narrow, count, length, reals(centres), reals(sums), of_each_line, 1)
        elif is_complex:
            add_line_distances(wide, count, length, reals(centres), reals(sums), of_each_line, 2)
        else:
            add_line_distances(wide, count, length, reals(centres), reals(sums), of_each_line, 1)
