"""A semi-Markov chain, as the recursions and the estimators take it."""

import numpy as np

from hmmcore.base.arrays cimport zeros
from hmmcore.base.estimable cimport DESIGN, Kind
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.stays.laws cimport StayLaws
from hmmcore.stays.smoothing cimport Smoothing
from hmmcore.stays.sums cimport Sums
from hmmcore.transitions.base cimport Transition
from hmmcore.transitions.chain cimport (
    INITIAL,
    N_BOUNDARIES,
    NO_FUTURE,
    NO_PAST,
    UNIFORM,
    UNKNOWN_PAST,
    UNKNOWN_SCORE,
    Boundary,
    Chain,
)

from hmmcore.stays.segmentation import Segmentation


cdef class StayTransition(Transition):
    """Its own N rows hold the mean matrix from step to step, as design. The laws are its coefficients."""

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return DESIGN

    cdef void add_start(self, double* statistics) noexcept nogil:
        """The smoother's row of first states follows the chain's statistics."""
        cdef double* of_laws = statistics + self.n_states * self.width
        (<StayLaws>self.coefficients).add_start(of_laws + self.coefficients.n_statistics * self.width, of_laws)

    cdef int finish_statistics(self, statistics) except -1:
        cdef double[:, :] rows = statistics
        self.add_start(&rows[0, 0])
        return 0

    cdef void count(self, double* statistics, double* arrivals) noexcept nogil:
        cdef Py_ssize_t i, j
        self.add_start(statistics)
        for i in range(self.n_states):
            for j in range(self.n_states):
                arrivals[j] += statistics[i * self.width + j]


cdef class StayChain(Chain):
    """StayChain(mean_matrix, initial, laws). If the laws are stationary, `initial` is not used."""

    cdef readonly StayLaws laws
    cdef Py_ssize_t pitch
    cdef object segmentation

    def __init__(self, mean_matrix, initial, StayLaws laws not None):
        cdef Py_ssize_t j
        cdef Py_ssize_t n = laws.n_states
        if np.shape(mean_matrix) != (n, n) or np.shape(initial) != (n,):
            raise ValueError("the mean matrix, initial and the laws must have the same states")
        self.kernel = StayTransition()
        self.kernel.configure(initial)
        self.kernel.hold(mean_matrix, n)
        self.kernel.coefficients = self.laws = laws
        self.n_states = n
        self.sums = Smoothing(laws)
        self.pitch = 2 * sum([3 + laws.stays[j].minimum + laws.capacity for j in range(n)])
        self.boundaries = zeros(N_BOUNDARIES * self.pitch)
        self.boundary(NO_FUTURE)[0] = -1
        self.boundary(UNKNOWN_SCORE)[0] = 2
        self.boundary(NO_PAST)[0] = n
        self.boundary(UNKNOWN_PAST)[0] = n + 1
        self.set_initial(&self.kernel.initial[0], n)

    cdef double* boundary(self, Boundary which) noexcept nogil:
        return self.boundaries.data + <int>which * self.pitch

    cdef void set_initial(self, const double* law, int n_given) noexcept nogil:
        """It also follows any change of the laws."""
        cdef Scratch scratch
        cdef double* flows = <double*>claim(&scratch, self.n_states)
        cdef Py_ssize_t j
        self.n_carried = 0
        for j in range(self.n_states):
            self.n_carried += 3 + self.laws.stays[j].n_cells
            flows[j] = self.laws.stays[j].flow if self.laws.is_stationary else law[j]
        (<Sums>self.sums).write_start(flows, self.laws.is_stationary, self.boundary(INITIAL))
        for j in range(self.n_states):
            flows[j] = 1
        (<Sums>self.sums).write_start(flows, True, self.boundary(UNIFORM))
        release(&scratch)

    cdef object maxima(self):
        if self.segmentation is None:
            self.segmentation = Segmentation(self.laws, self.initial)
        return self.segmentation

    def mass_of(self, vector):
        return self.sums.mass(vector)
