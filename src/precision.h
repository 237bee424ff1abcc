/* One precision per build of a module: SINGLE_PRECISION chooses float, and its absence double. */

#include <float.h>
#include <stdint.h>
#include "simd.h"

#ifdef SINGLE_PRECISION
typedef float real;
typedef vfloat vreal;
typedef int32_t __attribute__((may_alias)) real_bits;
#define EPSILON ((double)FLT_EPSILON)
#define LARGEST ((double)FLT_MAX)
#define sum_lanes sum_floats
#define broadcast splat_float
#define INTRINSIC(name) name##_ps
#else
typedef double real;
typedef vdouble vreal;
typedef int64_t __attribute__((may_alias)) real_bits;
#define EPSILON DBL_EPSILON
#define LARGEST DBL_MAX
#define sum_lanes sum_doubles
#define broadcast splat_double
#define INTRINSIC(name) name##_pd
#endif

#define LANES ((Py_ssize_t)(VECTOR_BYTES / sizeof(real)))

/* Read or write the first `count` lanes, at most LANES, and touch no memory beyond them. */
#if VECTOR_BYTES == 64
#include <immintrin.h>
#define load_lanes(from, count) ((vreal)INTRINSIC(_mm512_maskz_loadu)((1u << (count)) - 1, from))
#define store_lanes(to, count, v) INTRINSIC(_mm512_mask_storeu)(to, (1u << (count)) - 1, v)
#elif VECTOR_BYTES == 32
#include <immintrin.h>
static inline __m256i first_lanes(Py_ssize_t count) {
    return _mm256_cmpgt_epi32(
        _mm256_set1_epi32(count * sizeof(real) / 4), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#define load_lanes(from, count) ((vreal)INTRINSIC(_mm256_maskload)(from, first_lanes(count)))
#define store_lanes(to, count, v) INTRINSIC(_mm256_maskstore)(to, first_lanes(count), v)
#else
static inline vreal load_lanes(const real *from, Py_ssize_t count) {
    vreal v = {0};
    for (int lane = 0; lane < LANES; lane++) if (lane < count) v[lane] = from[lane];
    return v;
}
static inline void store_lanes(real *to, Py_ssize_t count, vreal v) {
    for (int lane = 0; lane < LANES; lane++) if (lane < count) to[lane] = v[lane];
}
#endif
