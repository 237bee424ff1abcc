# SciPy's BLAS and LAPACK, in Fortran order. `kind` is NumPy's type character. Each line of NumPy
# says what the call does. Callers check that their dimensions fit an int.

from scipy.linalg.cython_blas cimport cherk, dgemv, dsyrk, dtrmm, ssyrk, zgemv, zherk, ztrmm
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri, zpotrf, ztrtri


cdef inline void add_gram(
    char kind, char half, bint adjoint_first, int size, int depth, void* a, int lead, double kept,
    void* c,
) noexcept nogil:
    """c = kept * c + (a^H @ a if adjoint_first else a @ a^H), in the half b"U" or b"L" of c."""
    cdef char form = b"N"
    if adjoint_first:
        form = c"C" if kind == b"F" or kind == b"D" else c"T"
    cdef double one = 1
    cdef float narrow_one = 1, narrow_kept = kept
    if kind == b"f":
        ssyrk(&half, &form, &size, &depth, &narrow_one, <float*> a, &lead, &narrow_kept,
              <float*> c, &size)
    elif kind == b"F":
        cherk(&half, &form, &size, &depth, &narrow_one, <float complex*> a, &lead, &narrow_kept,
              <float complex*> c, &size)
    elif kind == b"d":
        dsyrk(&half, &form, &size, &depth, &one, <double*> a, &lead, &kept, <double*> c, &size)
    else:
        zherk(&half, &form, &size, &depth, &one, <double complex*> a, &lead, &kept,
              <double complex*> c, &size)


# The rest are in double precision, and take triangles to be lower ones.

cdef inline void multiply_vector(
    bint is_complex, bint adjoint, int rows, int columns, double* a, double* x, double* y,
    int planes,
) noexcept nogil:
    """y = (a^H if adjoint else a) @ x. Vectors of two planes are interleaved, whatever a is."""
    cdef char form = c"C" if adjoint else c"N"
    cdef double one[2]
    cdef double zero[2]
    cdef int plane, step = 1
    one[0], one[1], zero[0], zero[1] = 1, 0, 0, 0
    if is_complex:
        zgemv(&form, &rows, &columns, <double complex*> one, <double complex*> a, &rows,
              <double complex*> x, &step, <double complex*> zero, <double complex*> y, &step)
        return
    for plane in range(planes):
        dgemv(&form, &rows, &columns, one, a, &rows, x + plane, &planes, zero, y + plane, &planes)


cdef inline bint cholesky(bint is_complex, int size, double* a) noexcept nogil:
    """a = cholesky(a). Returns whether a was positive definite."""
    cdef int failed
    if is_complex:
        zpotrf("L", &size, <double complex*> a, &size, &failed)
    else:
        dpotrf("L", &size, a, &size, &failed)
    return not failed


cdef inline void invert_triangle(bint is_complex, int size, double* a) noexcept nogil:
    """a = inv(a), for a Cholesky factor, which is never singular."""
    cdef int failed
    if is_complex:
        ztrtri("L", "N", &size, <double complex*> a, &size, &failed)
    else:
        dtrtri("L", "N", &size, a, &size, &failed)


cdef inline void apply_triangle(
    bint is_complex, int size, int columns, double* a, double* b
) noexcept nogil:
    """b = a @ b."""
    cdef double one[2]
    one[0], one[1] = 1, 0
    if is_complex:
        ztrmm("L", "L", "N", "N", &size, &columns, <double complex*> one, <double complex*> a,
              &size, <double complex*> b, &size)
    else:
        dtrmm("L", "L", "N", "N", &size, &columns, one, a, &size, b, &size)
