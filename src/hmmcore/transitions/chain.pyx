"""A Markov chain: its transitions, of any kind, and the vectors that the recursions start from."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport frexp

from hmmcore.base.arrays cimport zeros
from hmmcore.base.laws cimport drawn
from hmmcore.transitions.base cimport Opening, extent_of
from hmmcore.transitions.constant cimport constant_transition
from hmmcore.transitions.per_step cimport per_step_transition


cdef enum:
    DRAWS_BETWEEN_POLLS = 4096


cdef class Chain:
    """Chain(transition, initial), of shapes (N, N) and (N,), whose entries the caller has checked.

    `transition` is an array, which is kept and searched for structure, or a SciPy sparse matrix. Its rows need not sum
    to one. With `changes`, it is the start of an estimator, which will overwrite the chain's copy. With an `opening`,
    `initial` only says which first states are possible.
    """

    def __init__(self, transition, initial, bint changes=False, Opening opening=None):
        self.adopt(constant_transition(transition, initial, changes, opening))

    @staticmethod
    def driven(Transition transition not None, Opening opening):
        """From a new kernel of transitions that depend on inputs."""
        transition.opening = opening
        return chain_of(transition)

    @staticmethod
    def varying(const double[:, :, ::1] transitions not None, initial):
        """From (T, N, N) matrices, which are kept. Entry t leads into step t, and is passed over at a start."""
        return chain_of(per_step_transition(transitions, initial))

    cdef int adopt(self, Transition kernel) except -1:
        cdef int i
        cdef int n = kernel.n_states
        self.kernel = kernel
        self.n_states = self.n_carried = n
        self.boundaries = zeros(N_BOUNDARIES * 2 * n)
        self.set_initial(&kernel.initial[0], n)
        for i in range(n):
            self.boundary(UNIFORM)[i] = 1.0 / n
            self.boundary(NO_FUTURE)[i] = 1
        self.boundary(NO_PAST)[0] = n
        self.boundary(UNKNOWN_PAST)[0] = n + 1
        return 0

    @property
    def initial(self):
        """The first state's law, as an (N,) array."""
        return np.asarray(self.kernel.initial)

    @property
    def n_inputs(self):
        """How many columns it reads, at the end of each row of the data."""
        return extent_of(self.kernel, True).n_inputs

    @property
    def is_mixing(self):
        """Whether it has one matrix, with no entry so small that a filter's underflow could matter."""
        return self.kernel.is_mixing and self.sums is None

    def parts(self):
        """The kernels that hold its rows of the parameter table: the transition, and then any coefficients."""
        of_opening = None if self.kernel.opening is None else self.kernel.opening.coefficients
        return [part for part in (self.kernel, self.kernel.coefficients, of_opening) if part is not None]

    def mass_of(self, vector):
        """The total weight in one of the filter's vectors, which should be one; NaN if any is negative."""
        mantissas, exponents = np.reshape(vector, (2, self.n_carried))
        return (mantissas * np.exp2(exponents)).sum() if mantissas.min() >= 0 else np.nan

    def later(self, Py_ssize_t time):
        """The chain for observations that begin at this time."""
        cdef Transition kernel = self.kernel.later(time)
        return self if kernel is self.kernel else chain_of(kernel)

    def walk(self, const double[::1] uniforms not None):
        """A random path, at a cost that follows the length of the rows. Not for a matrix that has a background."""
        self.kernel.prepare_draws(uniforms.shape[0])
        result = np.empty(uniforms.shape[0], np.int32)
        cdef int[::1] states = result
        cdef Py_ssize_t t
        if uniforms.shape[0] > 0:
            states[0] = drawn(self.n_states, 1, &self.kernel.initial[0], uniforms[0])
        for t in range(1, uniforms.shape[0]):
            if t % DRAWS_BETWEEN_POLLS == 0:
                PyErr_CheckSignals()
            states[t] = self.kernel.draw(t, states[t - 1], uniforms[t])
        return result

    cdef object maxima(self):
        """Passes of its own for Viterbi, or None."""
        return None

    cdef double* boundary(self, Boundary which) noexcept nogil:
        """N values and then their N binary exponents."""
        return self.boundaries.data + <int>which * 2 * self.n_states

    cdef void set_initial(self, const double* law, int n_given) noexcept nogil:
        """Change the first entries of the law that the filter and the smoother start from."""
        widen_law(self.n_states, n_given, law, self.boundary(INITIAL))

    cdef void open_at(self, Series series, Py_ssize_t time, double* vector) noexcept nogil:
        """For a chain that has an opening, write what stands for boundary(INITIAL) in a sequence that begins here."""
        self.kernel.opening.fill_law(self.kernel, series, time, vector)
        widen_law(self.n_states, self.n_states, vector, vector)


cdef void widen_law(int n_states, int n_given, const double* law, double* vector) noexcept nogil:
    cdef int i, exponent
    for i in range(n_given):
        vector[i] = frexp(law[i], &exponent)
        vector[n_states + i] = exponent


cdef Chain chain_of(Transition kernel):
    cdef Chain chain = Chain.__new__(Chain)
    chain.adopt(kernel)
    return chain
