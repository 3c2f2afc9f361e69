/* A vector of LANES doubles and its primitives. Arithmetic operators come from the compiler's vector extension. */
#ifndef HMMCORE_SIMD_H
#define HMMCORE_SIMD_H

#if !defined(__GNUC__) && !defined(__clang__)
#error "hmmcore needs the vector extensions of GCC or Clang; on Windows, compile with clang-cl"
#endif

#include <stdint.h>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define LANES 8
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 4
#define X86(name) _mm256_##name
#else
#define LANES 2
#if defined(__SSE2__)
#define X86(name) _mm_##name
#endif
#endif

#define PRIMITIVE static inline __attribute__((always_inline))

/* Kernels are specialised by inlining them with constant sizes, which the compiler must not decline. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

/* Aligned as a double is, so that any double* may be read as a vd*. */
typedef double vd __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint64_t vbits __attribute__((vector_size(8 * LANES), aligned(8)));

PRIMITIVE vd splat(double x) { return x - (vd){0}; }
PRIMITIVE double lane(vd x, int index) { return x[index]; }
#if defined(__AVX512F__)
PRIMITIVE vd spread_lane(vd x, int index) { return _mm512_permutexvar_pd(_mm512_set1_epi64(index), x); }
#else
PRIMITIVE vd spread_lane(vd x, int index) { return splat(x[index & (LANES - 1)]); }
#endif
PRIMITIVE vd add_to_lane(vd x, int index, double term) {
    static const uint64_t ONE_LANE[15] = {[7] = ~0ULL};
    return x + (vd)((vbits)splat(term) & *(const vbits *)(ONE_LANE + 7 - index));
}
PRIMITIVE vd gathered(const double *table, const int *indices) {
    vd x = {0};
    for (int i = 0; i < LANES; i++) x[i] = table[indices[i]];
    return x;
}
PRIMITIVE vbits bits_of(vd x) { return (vbits)x; }
PRIMITIVE vd from_bits(vbits x) { return (vd)x; }
PRIMITIVE vbits splat_bits(uint64_t x) { return x + (vbits){0}; }
PRIMITIVE vd vabs(vd x) { return (vd)((vbits)x & 0x7fffffffffffffffULL); }

/* Comparisons are false for NaN. */
#if defined(__AVX512F__)
PRIMITIVE vd if_less(vd a, vd b, vd x, vd y) { return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), y, x); }
PRIMITIVE vd if_equal(vd a, vd b, vd x, vd y) { return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ), y, x); }
PRIMITIVE unsigned lanes_less(vd a, vd b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
#else
#if defined(__AVX2__)
PRIMITIVE vd blend(vbits mask, vd x, vd y) { return _mm256_blendv_pd(y, x, (vd)mask); }
#else
PRIMITIVE vd blend(vbits mask, vd x, vd y) { return (vd)((mask & (vbits)x) | (~mask & (vbits)y)); }
#endif
PRIMITIVE vd if_less(vd a, vd b, vd x, vd y) { return blend((vbits)(a < b), x, y); }
PRIMITIVE vd if_equal(vd a, vd b, vd x, vd y) { return blend((vbits)(a == b), x, y); }
#if defined(X86)
PRIMITIVE unsigned lanes_less(vd a, vd b) { return X86(movemask_pd)((vd)(a < b)); }
#else
PRIMITIVE unsigned lanes_less(vd a, vd b) { return (a[0] < b[0]) | (a[1] < b[1]) << 1; }
#endif
#endif

/* Both give b if either is NaN. */
#if defined(X86)
PRIMITIVE vd vmax(vd a, vd b) { return X86(max_pd)(a, b); }
PRIMITIVE vd vmin(vd a, vd b) { return X86(min_pd)(a, b); }
PRIMITIVE vd vsqrt(vd x) { return X86(sqrt_pd)(x); }
#else
PRIMITIVE vd vmax(vd a, vd b) { return if_less(b, a, a, b); }
PRIMITIVE vd vmin(vd a, vd b) { return if_less(a, b, a, b); }
PRIMITIVE vd vsqrt(vd x) { return (vd){__builtin_sqrt(x[0]), __builtin_sqrt(x[1])}; }
#endif

#if defined(__FMA__)
PRIMITIVE vd vfma(vd a, vd b, vd c) { return X86(fmadd_pd)(a, b, c); }
#elif defined(__aarch64__)
PRIMITIVE vd vfma(vd a, vd b, vd c) { return vfmaq_f64(c, a, b); }
#else
PRIMITIVE vd vfma(vd a, vd b, vd c) { return a * b + c; }
#endif

/* a + b. Where adders and multipliers are separate units, as on AMD's cores, this leaves the adders to the maxima. */
#if defined(__FMA__)
PRIMITIVE vd add_beside(vd a, vd b) { return vfma(a, splat(1), b); }
#else
PRIMITIVE vd add_beside(vd a, vd b) { return a + b; }
#endif

/* x = mantissa_of(x) 2^exponent_of(x) for a positive normal x, with the mantissa in [1, 2). */
#if defined(__AVX512F__)
PRIMITIVE vd exponent_of(vd x) { return _mm512_getexp_pd(x); }
PRIMITIVE vd mantissa_of(vd x) { return _mm512_getmant_pd(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero); }
#else
PRIMITIVE vd exponent_of(vd x) { return (vd)((vbits)x >> 52 | (vbits)splat(0x1p52)) - (0x1p52 + 1023); }
PRIMITIVE vd mantissa_of(vd x) { return (vd)(((vbits)x & 0x000fffffffffffffULL) | (vbits)splat(1)); }
#endif

/* 2^n for a whole n up to 1023; zero from -1023 down, and for NaN. */
PRIMITIVE vd power_of_two(vd n) { return (vd)((vbits)(vmax(n, splat(-1023)) + (0x1p52 + 1023)) << 52); }

/* x 2^floor(n); only the AVX-512 form takes a fraction. */
#if defined(__AVX512F__)
PRIMITIVE vd times_power_of_two(vd x, vd n) { return _mm512_scalef_pd(x, n); }
#else
PRIMITIVE vd times_power_of_two(vd x, vd n) { return x * power_of_two(n); }
#endif

/* The sum or maximum of the lanes, in every lane; a square of vectors transposed; an entry of a table of 2 LANES. */
#if defined(__clang__)
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vbits){__VA_ARGS__})
#endif
#if LANES == 8
#define REDUCE(op, x) \
    x = op(x, SHUFFLE(x, x, 1, 0, 3, 2, 5, 4, 7, 6)); \
    x = op(x, SHUFFLE(x, x, 2, 3, 0, 1, 6, 7, 4, 5)); \
    return op(x, SHUFFLE(x, x, 4, 5, 6, 7, 0, 1, 2, 3))
#define EVEN(a, b) SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14)
#define ODD(a, b) SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15)
#elif LANES == 4
#define REDUCE(op, x) \
    x = op(x, SHUFFLE(x, x, 1, 0, 3, 2)); \
    return op(x, SHUFFLE(x, x, 2, 3, 0, 1))
#else
#define REDUCE(op, x) return op(x, SHUFFLE(x, x, 1, 0))
#define EVEN(a, b) SHUFFLE(a, b, 0, 2)
#define ODD(a, b) SHUFFLE(a, b, 1, 3)
#endif

/* The lanes of a from its second, and then the first of b. */
#if LANES == 8
PRIMITIVE vd next_lanes(vd a, vd b) { return SHUFFLE(a, b, 1, 2, 3, 4, 5, 6, 7, 8); }
#elif LANES == 4
PRIMITIVE vd next_lanes(vd a, vd b) { return SHUFFLE(a, b, 1, 2, 3, 4); }
#else
PRIMITIVE vd next_lanes(vd a, vd b) { return SHUFFLE(a, b, 1, 2); }
#endif

/* Lanes in pairs: two doubles in every pair; the first, or the second, of each pair of a beside that of b. */
#if LANES == 8
PRIMITIVE vd splat_pair(const double *pair) { return _mm512_broadcast_f64x2(_mm_loadu_pd(pair)); }
PRIMITIVE vd firsts_of_pairs(vd a, vd b) { return SHUFFLE(a, b, 0, 8, 2, 10, 4, 12, 6, 14); }
PRIMITIVE vd seconds_of_pairs(vd a, vd b) { return SHUFFLE(a, b, 1, 9, 3, 11, 5, 13, 7, 15); }
#elif LANES == 4
PRIMITIVE vd splat_pair(const double *pair) { return _mm256_broadcast_pd((const __m128d *)pair); }
PRIMITIVE vd firsts_of_pairs(vd a, vd b) { return SHUFFLE(a, b, 0, 4, 2, 6); }
PRIMITIVE vd seconds_of_pairs(vd a, vd b) { return SHUFFLE(a, b, 1, 5, 3, 7); }
#else
PRIMITIVE vd splat_pair(const double *pair) { return *(const vd *)pair; }
PRIMITIVE vd firsts_of_pairs(vd a, vd b) { return EVEN(a, b); }
PRIMITIVE vd seconds_of_pairs(vd a, vd b) { return ODD(a, b); }
#endif

PRIMITIVE vd vadd(vd a, vd b) { return a + b; }
PRIMITIVE vd sum_lanes(vd x) { REDUCE(vadd, x); }
PRIMITIVE vd max_lanes(vd x) { REDUCE(vmax, x); }

PRIMITIVE void transpose(vd *x) {
#if LANES == 4
    vd a = SHUFFLE(x[0], x[1], 0, 4, 2, 6), b = SHUFFLE(x[0], x[1], 1, 5, 3, 7);
    vd c = SHUFFLE(x[2], x[3], 0, 4, 2, 6), d = SHUFFLE(x[2], x[3], 1, 5, 3, 7);
    x[0] = SHUFFLE(a, c, 0, 1, 4, 5), x[1] = SHUFFLE(b, d, 0, 1, 4, 5);
    x[2] = SHUFFLE(a, c, 2, 3, 6, 7), x[3] = SHUFFLE(b, d, 2, 3, 6, 7);
#else
    for (int round = 1; round < LANES; round *= 2) {
        vd y[LANES];
        for (int i = 0; i < LANES / 2; i++)
            y[i] = EVEN(x[2 * i], x[2 * i + 1]), y[i + LANES / 2] = ODD(x[2 * i], x[2 * i + 1]);
        for (int i = 0; i < LANES; i++) x[i] = y[i];
    }
#endif
}

PRIMITIVE vd lookup_by_low_bits(const double *table, vd index) {
    vbits whole = (vbits)index;
#if LANES == 8
    return _mm512_permutex2var_pd(((const vd *)table)[0], (__m512i)whole, ((const vd *)table)[1]);
#elif LANES == 4
    __m256i halves = (__m256i)(whole << 1 | whole << 33 | 1ULL << 32);
    return _mm256_blendv_pd((vd)_mm256_permutevar8x32_ps(_mm256_loadu_ps((const float *)table), halves),
                            (vd)_mm256_permutevar8x32_ps(_mm256_loadu_ps((const float *)(table + 4)), halves),
                            (vd)(whole << 61));
#else
    return (vd){table[whole[0] & 3], table[whole[1] & 3]};
#endif
}

PRIMITIVE vd lookup(const double *table, vd index) { return lookup_by_low_bits(table, index + 0x1p52); }

/* One bit of each of 64 bytes. */
PRIMITIVE uint64_t bit_plane(const uint8_t *bytes, int bit) {
#if defined(__AVX512F__)
    return _mm512_test_epi8_mask(_mm512_loadu_si512(bytes), _mm512_set1_epi8(1 << bit));
#else
    uint64_t plane = 0, eight;
    for (int part = 0; part < 8; part++) {
        __builtin_memcpy(&eight, bytes + 8 * part, 8);
        plane |= (eight >> bit & 0x0101010101010101ULL) * 0x0102040810204080ULL >> 56 << 8 * part;
    }
    return plane;
#endif
}

/* 2^(k / 16) */
static const double ROOTS_OF_TWO[16] __attribute__((aligned(64), unused)) = {
    1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
    1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
    1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
    1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474,
};

/* 2^n for a multiple n of 1/8 from -1023, where it is zero. It takes n + EIGHTHS, whose low bits are 8 (n + 1023). */
#define EIGHTHS (0x1.8p49 + 1023)
PRIMITIVE vd power_of_eighths(vd shifted) {
    /* The halves of the bits of 2^(k / 8), less those of 1 + k / 8, which the shift gives. */
    typedef uint32_t halves __attribute__((vector_size(32)));
    const halves low = {0, 0x3c7d517b, 0x0a31b715, 0xd5362a27, 0x667f3bcd, 0x422aa0db, 0x995ad3ad, 0xdcfba487};
    const halves high = {0, 0xffff72b8, 0xffff06fe, 0xfffebfda, 0xfffea09e, 0xfffeace5, 0xfffee89f, 0xffff5818};
    vbits correction = {0};
#if LANES == 4
    __m256i k = _mm256_shuffle_epi32((__m256i)shifted, 0xa0);
    correction = (vbits)_mm256_blend_epi32(_mm256_permutevar8x32_epi32((__m256i)low, k),
                                           _mm256_permutevar8x32_epi32((__m256i)high, k), 0xaa);
#else
    for (int i = 0; i < LANES; i++) {
        int k = ((vbits)shifted)[i] & 7;
        correction[i] = (uint64_t)high[k] << 32 | low[k];
    }
#endif
    return (vd)(((vbits)shifted << 49) + correction);
}

/* Subnormal results cost x86 up to fifty times the usual; the underflow guard makes it safe to flush them. */
#if defined(X86)
PRIMITIVE unsigned flush_subnormals(void) { unsigned mode = _mm_getcsr(); _mm_setcsr(mode | 0x8000); return mode; }
PRIMITIVE void restore_float_mode(unsigned mode) { _mm_setcsr(mode); }
#else
PRIMITIVE unsigned flush_subnormals(void) { return 0; }
PRIMITIVE void restore_float_mode(unsigned mode) { (void)mode; }
#endif

#endif
