"""Which kernel variants this processor and its operating system can run."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw"))
    """
    bint HAS_AVX2, HAS_AVX512


def instruction_sets():
    """Slowest first."""
    runnable = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX2 and HAS_AVX512}
    return [name for name in runnable if runnable[name]]
