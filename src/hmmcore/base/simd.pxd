# The primitives of simd.h, and the elementary functions built on them.
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint64_t


cdef extern from "simd.h" nogil:
    # Declared as a double so that Cython emits + - * / for it; it holds LANES of them.
    ctypedef double vd
    ctypedef uint64_t vbits  # likewise, for the operators on bits
    enum: LANES

    vd splat(double x)
    double lane(vd x, int index)
    vd spread_lane(vd x, int index)
    vd add_to_lane(vd x, int index, double term)
    vd gathered(const double* table, const int* indices)
    vbits bits_of(vd x)
    vd from_bits(vbits x)
    vbits splat_bits(uint64_t x)
    vd vabs(vd x)
    vd if_less(vd a, vd b, vd then, vd otherwise)
    vd if_equal(vd a, vd b, vd then, vd otherwise)
    unsigned lanes_less(vd a, vd b)
    vd vmax(vd a, vd b)
    vd vmin(vd a, vd b)
    vd vsqrt(vd x)
    vd vfma(vd a, vd b, vd c)
    vd add_beside(vd a, vd b)
    vd exponent_of(vd x)
    vd mantissa_of(vd x)
    vd power_of_two(vd n)
    vd times_power_of_two(vd x, vd n)
    vd sum_lanes(vd x)
    vd max_lanes(vd x)
    vd next_lanes(vd a, vd b)
    vd splat_pair(const double* pair)
    vd firsts_of_pairs(vd a, vd b)
    vd seconds_of_pairs(vd a, vd b)
    void transpose(vd* square)
    vd lookup(const double* table, vd index)
    vd lookup_by_low_bits(const double* table, vd index)
    uint64_t bit_plane(const uint8_t* bytes, int bit)
    const double* ROOTS_OF_TWO
    const double EIGHTHS
    vd power_of_eighths(vd shifted)
    unsigned flush_subnormals()
    void restore_float_mode(unsigned mode)

cdef extern from *:
    const double LN2 "0x1.62e42fefa39efp-1"
    const double LN2_HIGH "0x1.62e42feep-1"  # short enough that its whole multiples are exact
    const double LN2_LOW "0x1.a39ef35793c76p-33"
    const double LOG2_E "0x1.71547652b82fep0"
    const double ROUNDER "0x1.8p52"  # adding it drops the fraction
    const double TINY "0x1p-1022"  # the smallest normal number
    const double LOWEST "(-0x1p1023)"  # stands in for -inf where inf - inf would give NaN

    void prefetch "__builtin_prefetch"(const void* address) nogil
    int first_lane "__builtin_ctz"(unsigned lanes) nogil
    int leading_zeros "__builtin_clz"(unsigned lanes) nogil


cdef inline int last_lane(unsigned lanes) noexcept nogil:
    return 31 - leading_zeros(lanes)


cdef inline bint all_less(vd a, vd b) noexcept nogil:
    return lanes_less(a, b) == (1 << LANES) - 1


cdef inline vd clamp(vd x, vd limit) noexcept nogil:
    return vmax(vmin(x, limit), -limit)


cdef inline vd vround(vd x) noexcept nogil:
    """The nearest whole number, for |x| < 2^51."""
    return (x + ROUNDER) - ROUNDER


cdef inline vd exp_near_zero(vd r) noexcept nogil:
    """exp(r) for |r| <= ln(2) / 2, to within an ulp, by a Chebyshev fit."""
    cdef vd total = vfma(splat(2.510038549551032e-08), r, splat(2.7620088445409746e-07))
    total = vfma(total, r, splat(2.7557268459997064e-06))
    total = vfma(total, r, splat(2.4801521295954376e-05))
    total = vfma(total, r, splat(0.00019841269863053618))
    total = vfma(total, r, splat(0.0013888888917213717))
    total = vfma(total, r, splat(0.008333333333330062))
    total = vfma(total, r, splat(0.04166666666662413))
    total = vfma(total, r, splat(0.16666666666666669))
    total = vfma(total, r, splat(0.5000000000000001))
    total = vfma(total, r, splat(1))
    return vfma(total, r, splat(1))


cdef inline vd minus_multiple_of_ln2(vd x, vd n) noexcept nogil:
    return vfma(n, splat(-LN2_LOW), vfma(n, splat(-LN2_HIGH), x))


cdef inline vd exp_parts(vd x, bint is_bounded, vd* n) noexcept nogil:
    """exp(x) is the result times 2^floor(n). Unless x `is_bounded`, it may be too large to have a fraction."""
    cdef double rounder = ROUNDER / 16 if LANES == 8 else ROUNDER
    cdef vd shifted = vfma(x, splat(LOG2_E), splat(rounder))
    n[0] = shifted - rounder
    # With a fused multiply, ln(2) in one part errs by less than a bounded x was rounded by.
    cdef vd r = vfma(n[0], splat(-LN2), x) if is_bounded and LANES > 2 else minus_multiple_of_ln2(x, n[0])
    if not is_bounded:
        r = vmin(vmax(r, splat(-0.5)), splat(0.5))
    if LANES < 8:
        return exp_near_zero(r)
    # With a table of sixteen in two registers, n is a multiple of 1/16 and a shorter series will do. Its terms are
    # taken in pairs, since a long chain of them would fill the processor's queues.
    cdef vd square = r * r
    cdef vd root = lookup_by_low_bits(ROOTS_OF_TWO, shifted)
    cdef vd high = vfma(splat(0.008333449934107185), r, splat(0.04166666666495362))
    high = vfma(splat(0.0013889034639665864), square, high)
    cdef vd total = vfma(vfma(high, square, vfma(splat(0.16666666665296223), r, splat(0.5))), square, r)
    return vfma(total, root, root)


cdef inline vd exp_by_eighths(vd x) noexcept nogil:
    """AVX2 can look up eight roots of two cheaply, and they save four terms of the series."""
    x = vmax(x, splat(-1023 * LN2))
    cdef vd shifted = vfma(x, splat(LOG2_E), splat(EIGHTHS))
    cdef vd r = vfma(shifted - EIGHTHS, splat(-LN2), x)
    cdef vd square = r * r
    cdef vd total = vfma(splat(0.0001984204579240919), r, splat(0.0013889587247893672))
    total = vfma(total, square, vfma(splat(0.008333333327871156), r, splat(0.0416666666175068)))
    total = vfma(total, square, vfma(splat(0.16666666666666724), r, splat(0.5000000000000051)))
    cdef vd power = power_of_eighths(shifted)
    return vfma(vfma(total, square, r), power, power)


cdef inline vd vexp(vd x) noexcept nogil:
    """exp(x) for x < 709; zero, or subnormal, below about -709."""
    if LANES == 4:
        return exp_by_eighths(x)
    cdef vd n
    cdef vd mantissa = exp_parts(vmax(x, splat(-750)), True, &n)
    return times_power_of_two(mantissa, n)


cdef inline vd vlog(vd x) noexcept nogil:
    """log(x) for a finite x > 0, by a Chebyshev fit to the series of atanh; -inf at zero."""
    cdef vd boost = if_less(x, splat(TINY), splat(64), splat(0))
    x = x * power_of_two(boost)
    cdef vd mantissa = mantissa_of(x)
    cdef vd halved = if_less(splat(1.4142135623730951), mantissa, splat(1), splat(0))
    cdef vd n = exponent_of(x) + halved - boost
    mantissa = mantissa * vfma(halved, splat(-0.5), splat(1))
    cdef vd s = (mantissa - 1.0) / (mantissa + 1.0)
    cdef vd z = s * s
    cdef vd total = vfma(splat(0.14617807153462828), z, splat(0.15331611722050653))
    total = vfma(total, z, splat(0.18182892432537032))
    total = vfma(total, z, splat(0.22222211089379493))
    total = vfma(total, z, splat(0.28571428626253836))
    total = vfma(total, z, splat(0.3999999999989889))
    total = vfma(total, z, splat(0.666666666666667))
    total = vfma(n, splat(LN2_HIGH), vfma(s, splat(2), vfma(total * z, s, n * LN2_LOW)))
    return if_equal(x, splat(0), splat(-INFINITY), total)


cdef inline void add_compensated(vd* total, vd* error, vd term) noexcept nogil:
    """Add a term to a total, and what rounding dropped from it to `error` (Knuth's two-sum)."""
    cdef vd rounded = total[0] + term
    cdef vd kept = rounded - total[0]
    error[0] += (total[0] - (rounded - kept)) + (term - kept)
    total[0] = rounded
