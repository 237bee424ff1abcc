/* One kind of number per build of a module: COMPLEX_SCALARS chooses complex, its absence real. */

#pragma once

#ifdef COMPLEX_SCALARS
typedef double _Complex scalar;
#define PLANES 2
#define conjugate(z) __builtin_conj(z)
#define real_part(z) (__real__(z))
#define from_parts(re, im) __builtin_complex((double)(re), (double)(im))
static inline double abs2(scalar z) { return __real__ z * __real__ z + __imag__ z * __imag__ z; }
/* C's own product checks for infinities, which keeps a loop from vectorising. */
static inline scalar times(scalar a, scalar b) {
    return from_parts(__real__ a * __real__ b - __imag__ a * __imag__ b,
                      __real__ a * __imag__ b + __imag__ a * __real__ b);
}
#else
typedef double scalar;
#define PLANES 1
#define conjugate(z) (z)
#define real_part(z) (z)
#define from_parts(re, im) ((void)(im), (re))
static inline double abs2(scalar z) { return z * z; }
static inline scalar times(scalar a, scalar b) { return a * b; }
#endif
