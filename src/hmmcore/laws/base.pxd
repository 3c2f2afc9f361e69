from libc.math cimport INFINITY

from hmmcore.base.estimable cimport Kind
from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport if_equal, if_less, splat, vabs, vd, vlog, vround
from hmmcore.base.special cimport vlog1p


cdef enum:
    SPREAD = 1  # the parameter, in every law that has one, that sets its width
    MAX_PARAMETERS = 4
    MAX_DERIVED = 7
    MAX_FEATURES = 3
    EVERY_PARAMETER = (1 << MAX_PARAMETERS) - 1

cdef enum Link:
    IDENTITY
    LOG
    LOGIT

cdef struct Role:
    # What an estimator must know of a parameter.
    Link link
    Kind kind  # if it is constant. A PROBABILITY has a second row in the table, for its complement.
    double power  # the M-step is nearest to linear in this power of a positive parameter
    double longest_step  # of its linear predictor, in one M-step
    double largest  # of an estimate

cdef struct Parameter:
    vd value
    vd log  # unless the link is the identity
    vd complement  # these two for the logit
    vd log_complement

cdef struct Point:
    # One member of the law in each lane.
    Parameter parameters[MAX_PARAMETERS]
    vd derived[MAX_DERIVED]

cdef struct Column:
    # One column of a block, with a vector for each step.
    int n_steps
    vd values[BLOCK]
    vd penalties[BLOCK]  # 0, or -inf for a value outside the support
    vd features[MAX_FEATURES][BLOCK]  # what all states need of a value, such as its logarithm

cdef struct Steps:
    int first, end

cdef class Law:
    cdef int n_parameters, n_derived, n_features
    cdef Role roles[MAX_PARAMETERS]
    cdef bint is_discrete
    cdef double cost  # of one density, relative to one exponential

    cdef void add(self, Role role) noexcept
    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil
    cdef void find_features(self, Column* column) noexcept nogil
    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil
    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil
    cdef void information(self, const Point* point, vd* out) noexcept nogil
    cdef double power(self, int parameter, const double* values) noexcept nogil
    cdef bint may_narrow(self, const double* values, double count) noexcept nogil
    cdef vd log_chance_of_zero(self, const Point* point) noexcept nogil

cdef Role location(double longest_step) noexcept
cdef Role positive(double power) noexcept
cdef Role shape_up_to(double largest) noexcept
cdef Role rate() noexcept
cdef Role probability() noexcept
cdef Role fraction() noexcept


cdef inline void set_parameter(Parameter* parameter, vd value, vd complement) noexcept nogil:
    parameter.value = value
    parameter.log = vlog(value)
    parameter.complement = complement
    parameter.log_complement = if_less(value, splat(0.5), vlog1p(-value), vlog(complement))


cdef inline bint has_changed(unsigned changed, int parameter) noexcept nogil:
    return changed >> parameter & 1


cdef inline vd penalty_unless_finite(vd y) noexcept nogil:
    return if_less(vabs(y), splat(INFINITY), splat(0), splat(-INFINITY))


cdef inline vd penalty_unless_positive(vd y) noexcept nogil:
    return if_less(splat(0), y, penalty_unless_finite(y), splat(-INFINITY))


cdef inline vd penalty_unless_count(vd y) noexcept nogil:
    """Every finite double from 2^52 up is whole, and those just below it pass for whole too."""
    cdef vd whole = if_less(y, splat(2.0 ** 51), vround(y), y)
    return if_equal(vabs(whole), y, penalty_unless_finite(y), splat(-INFINITY))
