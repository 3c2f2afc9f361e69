from hmmcore.base.arrays cimport Buffer
from hmmcore.base.estimable cimport Estimable
from hmmcore.emissions.base cimport Emission
from hmmcore.stays.numbers cimport Wide, Wides
from hmmcore.transitions.equilibrium cimport Equilibrium


cdef enum:
    LEAP = 8  # the most steps that the recursions take together

cdef struct Stay:
    # The law of one state's stays. Its tables run over the extra d, from 0 to the window W.
    Py_ssize_t minimum
    Py_ssize_t n_cells  # the minimum plus the window
    double* logs  # of the chances
    Wides chances  # p(d). It goes on for LEAP entries at each end, as do the next.
    double* plain_chances
    Wides powers  # of the ratio, from 0 to LEAP
    Wides survivals  # S(d), the chance of d or more
    Wide ratio  # p(d + 1) / p(d), from the window on
    double log_ratio
    double slack  # the bits by which a longer stay's chance may yet rise against a shorter one's
    double leaving  # one minus the ratio
    double mean  # of the whole stay
    double flow  # in equilibrium, the chance that such a stay begins at a given step

cdef struct Tally:
    # One state's expected counts, beside those of each d in the window.
    double n_ended  # stays that ended beyond the window
    double n_open  # and those that were there when their sequence ended
    double n_prolonged  # factors of the ratio

cdef class StayLaws(Estimable):
    cdef Emission extra
    cdef bint is_stationary, is_elastic
    cdef readonly Py_ssize_t window
    cdef Py_ssize_t capacity, n_outcomes
    cdef Stay* stays
    cdef Wides jumps  # a padded row for each source; without `extra`, they are not divided by their sum
    cdef Wides arrivals  # the same, with a row for each target
    cdef Wides young_chances  # a padded row for each of a stay's first LEAP steps: of its ending there
    cdef double* matrix  # the same rows of the parameters as they are
    cdef Equilibrium equilibrium
    cdef readonly double lost_mass
    cdef Buffer storage, tables

    cdef int allocate(self) except -1
    cdef void take_jumps(self) noexcept nogil
    cdef void find_logs(self) noexcept nogil
    cdef void tabulate(self, Stay* stay) noexcept nogil
    cdef void extend(self, Py_ssize_t state) noexcept nogil
    cdef void find_flows(self) noexcept nogil
    cdef void add_counts(self, const double* counts, Py_ssize_t pitch, Py_ssize_t n_lengths, const Tally* tallies,
                         double* statistics) noexcept nogil
    cdef void add_weights(self, Py_ssize_t first, int count, const double* weights, double* statistics) noexcept nogil
    cdef void add_start(self, const double* first_states, double* statistics) noexcept nogil
    cdef void add_longer_start(self, double n_sequences, double* statistics) noexcept nogil
    cdef double n_stays(self, Py_ssize_t state) noexcept nogil
