"""What this processor can run. Compiled for the baseline, since it decides which wider modules may load."""

# __builtin_cpu_supports would need compiler-rt, which Visual Studio's linker does not bring in.
cdef extern from *:
    """
    #if defined(__x86_64__)
    #define cpuid(leaf, r) __asm__("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"(leaf), "c"(0))
    #define xgetbv(r) __asm__ volatile("xgetbv" : "=a"(r[0]), "=d"(r[3]) : "c"(0))
    #else
    #define cpuid(leaf, r) (r[0] = r[1] = r[2] = r[3] = 0)
    #define xgetbv(r) cpuid(0, r)
    #endif
    """
    void cpuid(unsigned leaf, unsigned* registers)
    void xgetbv(unsigned* registers)

cdef enum:
    EAX, EBX, ECX

# The bits of CPUID's leaf 1, of its leaf 7, and of the registers that the operating system saves.
FMA = 12
OSXSAVE = 27
AVX = 28
AVX2 = 5
AVX512F = 16
AVX512DQ = 17
AVX512BW = 30
AVX512VL = 31
XMM = 1
YMM = 2
MASKS = 5
ZMM_UPPER_HALVES = 6
ZMM_16_TO_31 = 7


def has(register, *bits):
    return all([register >> bit & 1 for bit in bits])


def instruction_sets():
    """The names of the instruction sets that run here, narrowest first."""
    cdef unsigned[4] highest, basic, extended, saved
    cpuid(0, highest)
    cpuid(1, basic)
    if highest[EAX] < 7 or not has(basic[ECX], FMA, OSXSAVE, AVX):
        return ["baseline"]
    cpuid(7, extended)
    xgetbv(saved)
    if not (has(extended[EBX], AVX2) and has(saved[EAX], XMM, YMM)):
        return ["baseline"]
    wide = has(extended[EBX], AVX512F, AVX512DQ, AVX512BW, AVX512VL)
    if not (wide and has(saved[EAX], MASKS, ZMM_UPPER_HALVES, ZMM_16_TO_31)):
        return ["baseline", "avx2"]
    return ["baseline", "avx2", "avx512"]
