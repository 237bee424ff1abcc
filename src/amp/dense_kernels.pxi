# The inner loops of the fused pass. Each takes dot products with a few `fresh` lines, which come
# from memory, while it adds a few `used` ones, which are in cache, to the return products.
# Entries are centred and squared in registers.

cdef enum:
    GROUP = 4  # real lines per loop
    COMPLEX_GROUP = 2
    MAX_TILE = 64

# Rows of the per-entry vectors, and of the per-line values of a tile.
cdef enum:
    MEAN_RE, MEAN_IM, VARIANCE, CENTRE_RE, CENTRE_IM, ROWS


cdef inline void real_group(
    const floating** fresh, const floating** used, const floating* centre,
    const floating* mean, const floating* var,
    floating* restrict out_mean, floating* restrict out_var,
    floating* restrict fresh_tile, const floating* used_tile, int plane, Py_ssize_t length,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef floating dots[GROUP]
    cdef floating squares[GROUP]
    cdef floating t, added_mean, added_var
    for k in range(GROUP):
        dots[k] = squares[k] = 0
    for i in range(length):
        added_mean, added_var = out_mean[i], out_var[i]
        for k in range(GROUP):
            t = fresh[k][i] - centre[i] - fresh_tile[CENTRE_RE * MAX_TILE + k]
            dots[k] += t * mean[i]
            squares[k] += t * t * var[i]
            t = used[k][i] - centre[i] - used_tile[CENTRE_RE * MAX_TILE + k]
            added_mean += t * used_tile[plane * MAX_TILE + k]
            added_var += t * t * used_tile[VARIANCE * MAX_TILE + k]
        out_mean[i], out_var[i] = added_mean, added_var
    for k in range(GROUP):
        fresh_tile[plane * MAX_TILE + k] = dots[k]
        fresh_tile[VARIANCE * MAX_TILE + k] = squares[k]


cdef inline void complex_group(
    const floating** fresh, const floating** used, const floating* vectors, Py_ssize_t stride,
    floating* restrict out_re, floating* restrict out_im, floating* restrict out_var,
    floating* restrict fresh_tile, const floating* used_tile, Py_ssize_t length,
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef floating dots_re[COMPLEX_GROUP]
    cdef floating dots_im[COMPLEX_GROUP]
    cdef floating squares[COMPLEX_GROUP]
    cdef floating re, im, added_re, added_im, added_var
    cdef const floating* centre_re = vectors + CENTRE_RE * stride
    cdef const floating* centre_im = vectors + CENTRE_IM * stride
    cdef const floating* mean_im = vectors + MEAN_IM * stride
    cdef const floating* var = vectors + VARIANCE * stride
    for k in range(COMPLEX_GROUP):
        dots_re[k] = dots_im[k] = squares[k] = 0
    for i in range(length):
        added_re, added_im, added_var = out_re[i], out_im[i], out_var[i]
        for k in range(COMPLEX_GROUP):
            re = fresh[k][2 * i] - centre_re[i] - fresh_tile[CENTRE_RE * MAX_TILE + k]
            im = fresh[k][2 * i + 1] - centre_im[i] - fresh_tile[CENTRE_IM * MAX_TILE + k]
            dots_re[k] += re * vectors[i] - im * mean_im[i]
            dots_im[k] += re * mean_im[i] + im * vectors[i]
            squares[k] += (re * re + im * im) * var[i]
            re = used[k][2 * i] - centre_re[i] - used_tile[CENTRE_RE * MAX_TILE + k]
            im = used[k][2 * i + 1] - centre_im[i] - used_tile[CENTRE_IM * MAX_TILE + k]
            added_re += re * used_tile[k] - im * used_tile[MEAN_IM * MAX_TILE + k]
            added_im += re * used_tile[MEAN_IM * MAX_TILE + k] + im * used_tile[k]
            added_var += (re * re + im * im) * used_tile[VARIANCE * MAX_TILE + k]
        out_re[i], out_im[i], out_var[i] = added_re, added_im, added_var
    for k in range(COMPLEX_GROUP):
        fresh_tile[k] = dots_re[k]
        fresh_tile[MEAN_IM * MAX_TILE + k] = dots_im[k]
        fresh_tile[VARIANCE * MAX_TILE + k] = squares[k]
