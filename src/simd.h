/* Vector types, for loops that the compiler will not vectorise by itself. GCC and Clang only. */

#pragma once

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

/* A pointer to one of these may point anywhere in an array of its lanes. */
typedef float vfloat __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef double vdouble __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));

/* Adding halves takes log2(lanes) steps; a loop over the lanes would be a serial chain. */
#define FOLD(type, bytes, v) ({                                      \
    typedef type half __attribute__((vector_size((bytes) / 2)));     \
    union { __typeof__(v) whole; half halves[2]; } split = {v};      \
    split.halves[0] + split.halves[1];                               \
})
#if VECTOR_BYTES == 64
#define FOLD_TO_16(type, v) ({ __auto_type wide = FOLD(type, 64, v); FOLD(type, 32, wide); })
#elif VECTOR_BYTES == 32
#define FOLD_TO_16(type, v) FOLD(type, 32, v)
#else
#define FOLD_TO_16(type, v) (v)
#endif

static inline float sum_floats(vfloat v) {
    __auto_type four = FOLD_TO_16(float, v);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

static inline double sum_doubles(vdouble v) {
    __auto_type two = FOLD_TO_16(double, v);
    return two[0] + two[1];
}

#define splat_float(x) ((float)(x) - (vfloat){0})
#define splat_double(x) ((double)(x) - (vdouble){0})

typedef double vpair __attribute__((vector_size(16), aligned(8), may_alias));
#define make_pair(first, second) ((vpair){first, second})
#define first_of(v) ((v)[0])
#define second_of(v) ((v)[1])
