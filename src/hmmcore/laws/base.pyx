"""What an element-wise family asks of its law. gamma.pyx is the pattern to follow.

A law holds no parameters. Its methods must treat each lane alike, since a lane may be a state or a piece of the data.
They may give anything, even NaN, for a value that is missing or outside the support. Scores and information are in the
parameters' links: the logarithm of a positive one, and the logit of one between 0 and 1.
"""

from hmmcore.base.estimable cimport LOCATION, PROBABILITY, RATE, SCALE

cdef double LONGEST_STEP = 2


cdef Role location(double longest_step) noexcept:
    return Role(link=IDENTITY, kind=LOCATION, power=1, longest_step=longest_step, largest=INFINITY)


cdef Role positive(double power) noexcept:
    """`power` is 1 for a mean or a variance, and 2 for a deviation."""
    return Role(link=LOG, kind=SCALE, power=power, longest_step=LONGEST_STEP, largest=INFINITY)


cdef Role shape_up_to(double largest) noexcept:
    """It grows as the law narrows or nears a limit. Beyond `largest`, its score would be lost to rounding."""
    return Role(link=LOG, kind=SCALE, power=-1, longest_step=LONGEST_STEP, largest=largest)


cdef Role rate() noexcept:
    """The mean of a count, which may be zero."""
    return Role(link=LOG, kind=RATE, power=1, longest_step=LONGEST_STEP, largest=INFINITY)


cdef Role probability() noexcept:
    """Of an event, which may be impossible or sure."""
    return Role(link=LOGIT, kind=PROBABILITY, power=1, longest_step=LONGEST_STEP, largest=INFINITY)


cdef Role fraction() noexcept:
    """Strictly between 0 and 1."""
    return Role(link=LOGIT, kind=SCALE, power=1, longest_step=LONGEST_STEP, largest=INFINITY)


cdef class Law:
    """A subclass's constructor adds its parameters, and says how many numbers it derives and how many features."""

    cdef void add(self, Role role) noexcept:
        self.roles[self.n_parameters] = role
        self.n_parameters += 1

    cdef void derive(self, Point* point, unsigned changed, bint for_scores) noexcept nogil:
        """Bring point.derived up to date. `changed` has a bit for each parameter.

        Unless it is `for_scores`, only what log_densities() reads is needed.
        """

    cdef void find_features(self, Column* column) noexcept nogil:
        """Fill the penalties and the features from the values."""

    cdef void log_densities(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        """Fill out[t] for these steps."""

    cdef void scores(self, const Point* point, const Column* column, Steps steps, vd* out) noexcept nogil:
        """Fill out[parameter BLOCK + t] with the derivatives of the log-densities."""

    cdef void information(self, const Point* point, vd* out) noexcept nogil:
        """For each parameter, the variance of its score. It only shapes an estimator's steps, so it may be rough."""

    cdef double power(self, int parameter, const double* values) noexcept nogil:
        """The role's, unless it depends on the parameters' values."""
        return self.roles[parameter].power

    cdef bint may_narrow(self, const double* values, double count) noexcept nogil:
        """Whether an M-step may narrow a state that has these parameters and this many observations."""
        return True

    cdef vd log_chance_of_zero(self, const Point* point) noexcept nogil:
        """A discrete law must give it."""
        return splat(-INFINITY)
