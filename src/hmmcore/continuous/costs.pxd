from libc.math cimport fabs, pow


# With z = residual / scale, a noise costs  quadratic z^2 / 2 + weight |z|^power / power.
# A corner, which needs a power of 1, rounds |z| to a parabola within it. A flat prior has both factors zero.
cdef struct Noise:
    double scale
    double quadratic
    double weight
    double power
    double corner

# The cost of a path is  first(x_0) + sum step(x_t - a x_(t-1)) + sum observation(x_t - y_t).  Solvers need a >= 0.
cdef struct Chain:
    double a
    Noise first
    Noise step
    Noise observation


# These give `bound` for a NaN, and compile to one instruction where fmax and fmin are calls.
cdef inline double at_least(double value, double bound) noexcept nogil:
    return value if value > bound else bound


cdef inline double at_most(double value, double bound) noexcept nogil:
    return value if value < bound else bound


cdef inline double clip(double value, double low, double high) noexcept nogil:
    return at_most(at_least(value, low), high)


cdef inline Noise flat_noise() noexcept nogil:
    return Noise(1, 0, 0, 2, 0)


cdef inline bint is_flat(const Noise* noise) noexcept nogil:
    return noise.quadratic == 0 and noise.weight == 0


cdef inline bint has_bounded_slope(const Noise* noise) noexcept nogil:
    return noise.quadratic == 0 and noise.power == 1


cdef inline double raised(double size, double power) noexcept nogil:
    if power == 0:
        return 1
    if power == 1:
        return size
    if power == 2:
        return size * size
    return pow(size, power)


cdef inline double cost(const Noise* noise, double z) noexcept nogil:
    cdef double size = fabs(z)
    cdef double total = noise.quadratic / 2 * size * size
    if size < noise.corner:
        return noise.weight / noise.corner * size * size / 2
    if noise.weight > 0:
        total += noise.weight * (raised(size, noise.power) / noise.power - noise.corner / 2)
    return total
