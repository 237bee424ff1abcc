"""EP's linear step: the cavities of all entries and rows from one Cholesky factorisation.

B is A or A^H, whichever is wide. With the sites' variances v and w, the matrix to factorise is
S = B diag(long) B^H + diag(short), where (long, short) is (v, w) for A and (1 / w, 1 / v) for A^H.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt
from libc.string cimport memcpy

from blas cimport add_gram, apply_triangle, cholesky, invert_triangle, multiply_vector

import numpy as np

cnp.import_array()

cdef enum:
    PANEL = 512  # columns of B that are copied at once; 256 is 5% slower, and more is no faster
    LONG_PANEL = 1 << 26  # multiplications that make it worth checking for Ctrl-C

cdef double LEAST = 1e-9  # what may be left of a difference that gives a cavity's variance
cdef double TINY = 1e-60


cdef inline double* reals(cnp.ndarray array) noexcept nogil:
    return <double*> array.data


cdef inline double squares(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef double result = 0.0
    for i in range(count):
        result += values[i] * values[i]
    return result


cdef struct End:
    # The sites and cavities of x or of z. Complex means are interleaved.
    Py_ssize_t size
    const double* mean
    const double* var
    double* cavity_mean
    double* cavity_var


cdef End end_of(sites):
    cdef cnp.ndarray var = sites.var
    return End(
        var.size, reals(sites.mean), reals(var), reals(sites.cavity_mean), reals(sites.cavity_var))


cdef class Factors:
    """One thread's room for factorising with `wide`, which is B in Fortran order."""

    cdef cnp.ndarray wide, live_rows, memory
    cdef bint is_adjoint, is_complex
    cdef int short, long, planes
    cdef Py_ssize_t height  # reals in a column of B
    cdef double vague
    cdef double* system
    cdef double* factor
    cdef double* panel
    cdef double* vectors[3]

    def __init__(
        self, cnp.ndarray wide, bint is_adjoint, cnp.ndarray live_rows, int planes, double vague
    ):
        """`vague` is the variance of a cavity that says nothing."""
        if wide.shape[1] >= 1 << 30:
            raise ValueError("ep takes fewer than 2^30 rows and columns")
        self.wide, self.is_adjoint, self.live_rows = wide, is_adjoint, live_rows
        self.is_complex, self.planes, self.vague = cnp.PyArray_ISCOMPLEX(wide), planes, vague
        self.short, self.long = wide.shape[0], wide.shape[1]
        self.height = self.short * (1 + self.is_complex)
        cdef Py_ssize_t k, square = self.height * self.short, vector = planes * self.long
        self.memory = np.zeros(2 * square + 3 * vector + self.height * min(self.long, PANEL))
        self.system = reals(self.memory)
        self.factor = self.system + square
        for k in range(3):
            self.vectors[k] = self.factor + square + k * vector
        self.panel = self.vectors[2] + vector

    def forward(self, cnp.ndarray x):
        """A @ x, for a contiguous x with this many planes."""
        cdef cnp.ndarray z = np.empty(self.live_rows.size, x.dtype)
        self.times(False, reals(x), reals(z))
        return z

    def exchange(self, x_sites, z_sites):
        """Write the cavities. Returns whether there was a factor."""
        cdef End x = end_of(x_sites), z = end_of(z_sites)
        cdef bint has_factor
        with nogil:
            has_factor = self.factorise(z if self.is_adjoint else x, x if self.is_adjoint else z)
            if has_factor:
                invert_triangle(self.is_complex, self.short, self.factor)
                self.find_diagonals(z if self.is_adjoint else x, x if self.is_adjoint else z)
                self.find_cavities(x, z)
        return has_factor

    cdef inline void times(self, bint adjoint, const double* source, double* target) noexcept nogil:
        multiply_vector(
            self.is_complex, adjoint != self.is_adjoint, self.short, self.long, reals(self.wide),
            <double*> source, target, self.planes,
        )

    cdef inline double weight(self, double var) noexcept nogil:
        return 1.0 / var if self.is_adjoint else var

    cdef int load_panel(self, Py_ssize_t first, const double* var) except -1 nogil:
        """Copy columns of B, times the roots of their weights if given. Returns how many."""
        cdef Py_ssize_t i, j, height = self.height, count = min(self.long - first, PANEL)
        cdef const double* source = reals(self.wide) + first * height
        cdef double* panel = self.panel
        cdef double root
        if count * height * height > LONG_PANEL:
            with gil:
                PyErr_CheckSignals()
        for j in range(count):
            root = 1.0 if var == NULL else sqrt(self.weight(var[first + j]))
            for i in range(height):
                panel[j * height + i] = root * source[j * height + i]
        return count

    cdef int factorise(self, End long, End short) except -1 nogil:
        """Returns whether it worked, if need be with a ridge relative to the diagonal."""
        cdef Py_ssize_t i, count, first = 0, step = self.height + 1 + self.is_complex
        cdef double ridge = 1e-14
        while first < self.long:
            count = self.load_panel(first, long.var)
            add_gram(c"D" if self.is_complex else c"d", b"L", False, self.short, count, self.panel,
                     self.short, first > 0, self.system)
            first += count
        while ridge < 1e-7:
            memcpy(self.factor, self.system, self.height * self.short * sizeof(double))
            for i in range(self.short):
                self.factor[i * step] += self.weight(short.var[i])
                self.factor[i * step] *= 1.0 + ridge
            if cholesky(self.is_complex, self.short, self.factor):
                return True
            ridge *= 1e3
        return False

    cdef int find_diagonals(self, End long, End short) except -1 nogil:
        """Leave diag(S^-1) and diag(B^H S^-1 B) where the cavities' variances will go."""
        cdef Py_ssize_t j, count, first = 0
        for j in range(self.short):
            short.cavity_var[j] = squares(self.factor + j * self.height, self.height)
        while first < self.long:
            count = self.load_panel(first, NULL)
            apply_triangle(self.is_complex, self.short, count, self.factor, self.panel)
            for j in range(count):
                long.cavity_var[first + j] = squares(self.panel + j * self.height, self.height)
            first += count
        return 0

    cdef void solve(self, double* vector, double* target) noexcept nogil:
        """target = S^-1 vector. The factor's upper half is zero, so it serves as a full matrix."""
        cdef int adjoint
        for adjoint in range(2):
            multiply_vector(
                self.is_complex, adjoint, self.short, self.short, self.factor,
                self.vectors[2] if adjoint else vector, target if adjoint else self.vectors[2],
                self.planes,
            )

    cdef void find_cavities(self, End x, End z) noexcept nogil:
        # score = (A v A^H + w)^-1 misfit goes where z's means will, and A^H score where x's will.
        cdef Py_ssize_t i, planes = self.planes
        cdef double* misfit = self.vectors[0]
        cdef double* spare = self.vectors[1]
        self.times(False, x.mean, misfit)
        for i in range(planes * z.size):
            misfit[i] = z.mean[i] - misfit[i]
        if self.is_adjoint:
            divide(z.cavity_mean, misfit, z, planes)
            self.times(True, z.cavity_mean, spare)
            self.solve(spare, x.cavity_mean)
            self.times(False, x.cavity_mean, spare)
            for i in range(planes * z.size):
                spare[i] = misfit[i] - spare[i]
            divide(z.cavity_mean, spare, z, planes)
            divide(x.cavity_mean, x.cavity_mean, x, planes)
        else:
            self.solve(misfit, z.cavity_mean)
            self.times(True, z.cavity_mean, x.cavity_mean)
        self.leave_sites_out(x, 1.0, 1.0 / self.vague)
        self.leave_sites_out(z, -1.0, 0.0)
        for i in range(z.size):
            if not reals(self.live_rows)[i]:  # its z is known exactly, which no site can express
                z.cavity_mean[planes * i] = z.cavity_mean[planes * i + planes - 1] = 0.0
                z.cavity_var[i] = z.var[i]

    cdef void leave_sites_out(self, End end, double sign, double least_gain) noexcept nogil:
        """A share is the posterior's variance over the site's, and a gain is (1 - share) / var."""
        cdef Py_ssize_t i, k, planes = self.planes
        cdef double share, gain
        for i in range(end.size):
            if self.is_adjoint:
                share = end.cavity_var[i] / end.var[i]
                gain, share = max(1.0 - share, LEAST) / end.var[i], max(share, TINY)
            else:
                gain = end.cavity_var[i]
                share = max(1.0 - end.var[i] * gain, LEAST)
            gain = 1.0 / max(gain, least_gain)
            end.cavity_var[i] = share * gain
            for k in range(planes * i, planes * i + planes):
                end.cavity_mean[k] = end.mean[k] + sign * gain * end.cavity_mean[k]


cdef inline void divide(double* target, const double* source, End end, int planes) noexcept nogil:
    """target = source / the sites' variances."""
    cdef Py_ssize_t k
    for k in range(planes * end.size):
        target[k] = source[k] / end.var[k >> (planes - 1)]
