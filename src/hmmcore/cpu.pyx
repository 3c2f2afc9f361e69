"""What this processor can run. Compiled for the baseline, since it decides which wider modules may load."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define cpu_has(feature) __builtin_cpu_supports(feature)  /* consults XGETBV as well as CPUID */
    #else
    #define cpu_has(feature) 0
    #endif
    #define HAS_AVX2 (cpu_has("avx2") && cpu_has("fma"))
    #define HAS_AVX512 (cpu_has("avx512f") && cpu_has("avx512dq") && cpu_has("avx512vl") && cpu_has("avx512bw"))
    """
    const bint HAS_AVX2
    const bint HAS_AVX512


def instruction_sets():
    """The names of the instruction sets that run here, narrowest first."""
    supported = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX2 and HAS_AVX512}
    return [name for name in supported if supported[name]]
