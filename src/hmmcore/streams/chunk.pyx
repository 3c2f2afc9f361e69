"""One chunk of a longer sequence, for a caller that holds the others elsewhere and joins the seams itself."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, series_of, zeros
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport (
    FIRST_OUT,
    N_SEAMS,
    OUTERMOST,
    SECOND_OUT,
    Piece,
    given,
    has_second_pass,
    no_second_pass,
    seam_of,
    seams_size,
    value_of,
)
from hmmcore.engine.plans cimport solve
from hmmcore.engine.reachable cimport reachable_states
from hmmcore.engine.recursion cimport Recursion, has_two_passes, row_width, whole_sequence
from hmmcore.filter cimport Filter
from hmmcore.smoother cimport Smoother
from hmmcore.transitions.chain cimport Chain
from hmmcore.viterbi cimport LEAST_PRECISE_SCORE, Viterbi

RECURSIONS = {"filter": Filter, "smoother": Smoother, "viterbi": Viterbi}


cdef bint has_lost_digits(Recursion recursion, const Piece* piece) noexcept:
    """Whether Viterbi gave up its path, or left some state's score too far below the best to be precise."""
    cdef const double* scores = seam_of(piece, FIRST_OUT, recursion.n_states)
    cdef Py_ssize_t state
    for state in range(recursion.n_states):
        if -INFINITY < scores[state] < LEAST_PRECISE_SCORE:
            return True
    return value_of(piece.log_prob) == -INFINITY


cdef class ChunkSolver:
    """ChunkSolver(name, chain, emission), for one of RECURSIONS. Safe to share between threads.

    The first pass starts from an *entry* and ends with an *exit*; the second comes back from a *closing* and ends with
    an *opening*. Each is a vector of 2 chain.n_carried doubles, and None stands for the one at the sequence's own end.
    """

    cdef Recursion idle
    cdef readonly bint runs_backward, has_second_pass
    cdef readonly object guessed_entry, guessed_closing

    def __init__(self, str name, Chain chain not None, Emission emission not None):
        cdef Py_ssize_t size = 2 * chain.n_carried
        self.idle = RECURSIONS[name]()
        self.idle.bind(chain, emission, np.empty((0, row_width(chain, emission))))
        if isinstance(self.idle, Smoother):
            (<Smoother>self.idle).heed_tiny_probabilities()
        self.runs_backward = self.idle.runs_backward
        self.has_second_pass = has_two_passes(self.idle)
        self.guessed_entry = np.array(<double[:size]><double*>self.idle.guessed_entry.vector)
        if self.has_second_pass:
            self.guessed_closing = np.array(<double[:size]><double*>self.idle.guessed_closing.vector)

    cdef Buffer vector(self, values):
        """A copy, since an array that has come over the network may not be aligned."""
        cdef Buffer copy = zeros(2 * self.idle.chain.n_carried)
        if np.shape(values) != (copy.size,):
            raise ValueError(f"a seam's vector must have {copy.size} entries")
        copy.array[:] = values
        return copy

    def first_passes_agree(self, left, right):
        cdef Buffer first = self.vector(left)
        cdef Buffer second = self.vector(right)
        return self.idle.first_passes_agree(first.data, second.data)

    def second_passes_agree(self, left, right, first_pass):
        """`first_pass` is the first pass's vector at the same seam."""
        cdef Buffer first = self.vector(left)
        cdef Buffer second = self.vector(right)
        cdef Buffer weights = self.vector(first_pass)
        return self.idle.second_passes_agree(first.data, second.data, weights.data)

    def solve(self, observations, entry, closing, bint with_second_pass, Py_ssize_t n_ahead=0):
        """On one thread. Returns the log-probability, the exit, the opening and the second pass's result.

        That result is the path, in the smallest type that holds it, or the statistics of hmmcore.smoother.expect as
        one table. Viterbi's log-probability comes from its backtrack. If it is -inf, the rest means nothing.

        The last `n_ahead` rows are the next chunk's. A chain that has inputs needs one, for its step into that chunk.
        """
        cdef Recursion recursion = type(self.idle)()
        recursion.bind(self.idle.chain, self.idle.emission, observations)
        cdef Py_ssize_t n = recursion.n_states
        cdef Py_ssize_t length = recursion.observations.length - n_ahead
        cdef Buffer seams = zeros(seams_size(recursion.n_carried))
        cdef Buffer statistics, entering, ending
        cdef double* totals = NULL
        cdef Piece piece = whole_sequence(recursion, 0, length)
        if length <= 0 or n_ahead < 0:
            raise ValueError("a chunk needs at least one observation")
        piece.seams = seams.data
        result = None
        if entry is not None:
            entering = self.vector(entry)
            piece.entry = given(entering.data)
        if not (with_second_pass and self.has_second_pass):
            piece.closing = no_second_pass()
        elif closing is not None:
            ending = self.vector(closing)
            piece.closing = given(ending.data)
        if has_second_pass(&piece) and isinstance(recursion, Viterbi):
            result = np.empty(length + n_ahead, np.min_scalar_type(n - 1))
            (<Viterbi>recursion).states = series_of(result, True)
            result = result[:length]
        elif has_second_pass(&piece):
            (<Smoother>recursion).heed_tiny_probabilities()
            statistics = (<Smoother>recursion).new_statistics()
            totals = statistics.data
        cdef Piece unsolved = piece
        solve(recursion, &piece, totals, 1)
        if isinstance(recursion, Viterbi) and recursion.passes is None and has_lost_digits(recursion, &piece):
            is_first = unsolved.closing.mark == OUTERMOST
            first_states = recursion.chain.initial > 0 if is_first else recursion.transition.states_ever_reached()
            (<Viterbi>recursion).keep_to(reachable_states(recursion, None, 1, first_states)[0])
            piece = unsolved
            solve(recursion, &piece, NULL, 1)
        if totals != NULL:
            result = (<Smoother>recursion).finished(statistics)
        vectors = seams.array.reshape(<int>N_SEAMS, -1)
        return value_of(piece.log_prob), vectors[<int>FIRST_OUT], vectors[<int>SECOND_OUT], result
