"""The von Mises law of an angle. With concentration k and d = y - mean: log b = k cos d - log(2 pi I0(k))."""

from libc.math cimport INFINITY

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport if_less, splat, vabs, vd, vfma
from hmmcore.base.special cimport HALF_LOG_TWO_PI, Bessel, bessel, sine
from hmmcore.laws.base cimport Column, Law, Point, Steps, has_changed, location, shape_up_to

cdef double LARGEST_ANGLE = 1e15  # beyond it, a double cannot tell one direction from another


cdef enum:
    MEAN
    CONCENTRATION

cdef enum:
    LOG_NORMALISER
    MEAN_COSINE
    MEAN_VERSINE
    N_DERIVED


cdef inline vd versine(const Point* point, const Column* column, int t) noexcept nogil:
    """1 - cos d, with no cancellation near the mean."""
    cdef vd half = sine(0.5 * (column.values[t] - point.parameters[MEAN].value))
    return 2.0 * half * half


cdef class VonMises(Law):
    def __init__(self):
        self.add(location(1))
        self.add(shape_up_to(1e10))
        self.n_derived = N_DERIVED
        self.cost = 1

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        cdef Bessel functions
        if has_changed(changed, CONCENTRATION):
            functions = bessel(point.parameters[CONCENTRATION].value)
            point.derived[LOG_NORMALISER] = -functions.log_scaled - 2 * HALF_LOG_TWO_PI
            point.derived[MEAN_COSINE] = functions.ratio
            point.derived[MEAN_VERSINE] = functions.shortfall

    cdef void find_features(self, Column* column) noexcept nogil:
        cdef int t
        for t in range(column.n_steps):
            column.penalties[t] = if_less(vabs(column.values[t]), splat(LARGEST_ANGLE), splat(0), splat(-INFINITY))

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd concentration = point.parameters[CONCENTRATION].value
        cdef int t
        for t in range(steps.first, steps.end):
            out[t] = vfma(-concentration, versine(point, column, t), point.derived[LOG_NORMALISER])

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        cdef vd concentration = point.parameters[CONCENTRATION].value
        cdef int t
        for t in range(steps.first, steps.end):
            out[MEAN * BLOCK + t] = concentration * sine(column.values[t] - point.parameters[MEAN].value)
            out[CONCENTRATION * BLOCK + t] = concentration * (point.derived[MEAN_VERSINE] - versine(point, column, t))

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        cdef vd concentration = point.parameters[CONCENTRATION].value
        cdef vd cosine = point.derived[MEAN_COSINE]
        out[MEAN] = concentration * cosine
        out[CONCENTRATION] = concentration * vfma(concentration * point.derived[MEAN_VERSINE], cosine + 1.0, -cosine)

    cdef double power(self, int parameter, const double* values) noexcept nogil:
        """The mean cosine is about k / 2 for a small k, and 1 - 1 / (2 k) for a large one."""
        return 1 if values[CONCENTRATION] < 1.5 else -1
