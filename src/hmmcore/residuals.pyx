"""Each observation's quantile in a mixture of normal laws, as a standard normal deviate. The lanes hold steps."""

from libc.math cimport NAN

from hmmcore.base.layout cimport interleave
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport (
    LANES,
    flush_subnormals,
    if_less,
    lane,
    restore_float_mode,
    splat,
    vabs,
    vd,
    vexp,
    vfma,
    vlog,
    vmin,
    vsqrt,
)
from hmmcore.base.threads cimport Tasks

cdef double ROOT_TWO_PI = 2.5066282746310007
cdef double FARTHEST = 40  # deviations, beyond which a tail is zero in doubles
cdef double LEAST_TAIL = 1e-250  # to which a term that has underflowed would add nothing


cdef enum:
    N_TERMS = 22
    TASK_LENGTH = 4096  # steps

# A Chebyshev fit to (z + 5) exp(z^2 / 2) P(Z > z) for z up to FARTHEST, in falling powers of (z - 5) / (z + 5).
cdef double[N_TERMS] SERIES = [
    2.2061860857956886e-09, 7.573702456952603e-09, -1.0623937439932971e-08, -6.65400740125251e-08,
    4.385236079192329e-08, 4.343124300104718e-07, -3.376318795644607e-07, -2.770264894685992e-06,
    3.981274923141603e-06, 1.6681694446690882e-05, -4.976288868029808e-05, -5.937586780212169e-05,
    0.0005448990707733159, -0.0007978693739469138, -0.0029933767701593532, 0.020795066797416595,
    -0.06911863870640436, 0.16502036617051113, -0.31353315667129955, 0.49530561596997386,
    -0.6653825028900567, 0.769193049750063,
]


cdef inline vd scaled_tail(vd z) noexcept nogil:
    """exp(z^2 / 2) P(Z > z), for z from about zero to FARTHEST."""
    cdef vd inverse = splat(1.0) / (z + 5.0)
    cdef vd t = (z - 5.0) * inverse
    cdef vd odd = splat(SERIES[0])
    cdef vd even = splat(SERIES[1])
    cdef int term
    for term in range(1, N_TERMS // 2):
        odd = vfma(odd, t * t, splat(SERIES[2 * term]))
        even = vfma(even, t * t, splat(SERIES[2 * term + 1]))
    return vfma(odd, t, even) * inverse


cdef inline vd deviate_beyond(vd tail) noexcept nogil:
    """The z for which P(Z > z) is `tail`, of at most a half: Hastings's estimate, then a Taylor series about that."""
    cdef vd t = vsqrt(-2.0 * vlog(tail))
    cdef vd z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    cdef vd square = z * z
    cdef vd step = ROOT_TWO_PI * (scaled_tail(z) - tail * vexp(0.5 * square))
    cdef vd series = (7.0 + square * (46.0 + 24.0 * square)) * (1.0 / 120)
    series = vfma(series, step, z * (7.0 + 6.0 * square) * (1.0 / 24))
    series = vfma(series, step, (1.0 + 2.0 * square) * (1.0 / 6))
    series = vfma(series, step, 0.5 * z)
    return z + vfma(series * step, step, step)


cdef class Residuals(Tasks):
    cdef const double[:, ::1] laws, means, inverse_deviations
    cdef const double[:, :] values
    cdef double[:, ::1] out

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Scratch scratch
        cdef vd* weights = claim(&scratch, self.laws.shape[1])
        cdef unsigned float_mode = flush_subnormals()
        cdef Py_ssize_t times[LANES]
        cdef const double* rows[LANES]
        cdef Py_ssize_t p, column
        cdef Py_ssize_t first = task * TASK_LENGTH
        cdef Py_ssize_t end = min(first + TASK_LENGTH, self.laws.shape[0])
        cdef double observed[LANES]
        cdef vd deviates
        while first < end and not self.interrupted(worker, 8.0 * self.means.shape[0] * self.means.shape[1]):
            for p in range(LANES):
                times[p] = min(first + p, end - 1)
                rows[p] = &self.laws[times[p], 0]
            interleave(rows, self.laws.shape[1], weights)
            for column in range(self.values.shape[1]):
                for p in range(LANES):
                    observed[p] = self.values[times[p], column]
                self.find_deviates((<vd*>observed)[0], weights, column, &deviates)
                for p in range(LANES):
                    self.out[times[p], column] = lane(deviates, p)
            first += LANES
        restore_float_mode(float_mode)
        release(&scratch)

    cdef inline void find_deviates(self, vd y, const vd* weights, Py_ssize_t column, vd* out) noexcept nogil:
        """With bounds checks on, Cython cannot return a vector from a function that indexes a view."""
        cdef vd z, size, tail
        cdef vd below = splat(0)
        cdef vd above = splat(0)
        cdef Py_ssize_t state
        for state in range(self.means.shape[0]):
            z = (y - self.means[state, column]) * self.inverse_deviations[state, column]
            size = vmin(splat(FARTHEST), vabs(z))
            tail = scaled_tail(size) * vexp(-0.5 * size * size)
            below = vfma(weights[state], if_less(z, splat(0), tail, 1.0 - tail), below)
            above = vfma(weights[state], if_less(z, splat(0), 1.0 - tail, tail), above)
        tail = vmin(below, above)  # the accurate one
        z = deviate_beyond(tail)
        out[0] = if_less(splat(LEAST_TAIL), tail, if_less(below, above, -z, z), splat(NAN))


def normal_residuals(laws, values, means, inverse_deviations, out, int workers):
    """Fill `out`, which is (T, D) as `values` is. The states have (T, N) laws and (N, D) parameters.

    A value that is missing gives NaN, and so does one too far out for plain numbers.
    """
    if not (out.shape == values.shape == (len(laws), means.shape[1]) and laws.shape[1] == len(means) > 0
            and means.shape == inverse_deviations.shape):
        raise ValueError("the laws, the values and the parameters do not match")
    cdef Residuals tasks = Residuals.__new__(Residuals)
    tasks.laws = laws
    tasks.values = values
    tasks.means = means
    tasks.inverse_deviations = inverse_deviations
    tasks.out = out
    tasks.run((len(laws) + TASK_LENGTH - 1) // TASK_LENGTH, values.size * (2.0 + len(means)), workers)
