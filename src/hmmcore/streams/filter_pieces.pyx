"""A long chunk of a filter's stream on several threads, to the bits that one thread would give.

Each piece takes the same steps as a serial run does, with the states in the lanes. Two such runs of a mixing chain soon
agree to the last bit, and a piece that has not by the end of its burn-in is run again.
"""

from libc.string cimport memcmp

from hmmcore.base.arrays cimport Buffer, borrow, give_back
from hmmcore.base.simd cimport lane, splat
from hmmcore.base.threads cimport default_workers
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport LaneLogProbs, Work, add_step, get_log_prob, put_log_prob
from hmmcore.engine.scheduler cimport tasks_for
from hmmcore.engine.seams cimport Partition
from hmmcore.filter cimport Filter, resume_with
from hmmcore.transitions.chain cimport Chain


cdef enum:
    SHORTEST_PIECE = 2048  # steps
    SHORTEST_BURN_IN = 512
    BURN_INS_IN_A_PIECE = 32


cdef class ChunkFilter(Filter):
    cdef int workers
    cdef double* terms  # (T, 2): what each step adds to the log-likelihood, as add_step() takes it

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        return memcmp(left, right, 2 * self.n_states * sizeof(double)) == 0

    cdef void first_pass(self, Work* work) noexcept nogil:
        Filter.first_pass(self, work)
        if work.step < 0 or work.pieces.start == 0:
            return
        cdef double* terms = self.terms + 2 * self.first_time(work, 0)
        cdef Py_ssize_t t
        for t in range(work.block.n_steps):
            terms[2 * t] = lane(work.log_factor[t], 0)
            terms[2 * t + 1] = lane(work.normaliser[t], 0)

    cdef int run_chunk(self, Piece* whole) except -1:
        cdef Py_ssize_t count = whole.length // SHORTEST_PIECE
        if count > 1:
            count = min(count, self.workers or default_workers())
        if count < 2 or not self.transition.is_mixing or self.passes is not None:
            return Filter.run_chunk(self, whole)
        cdef Py_ssize_t length = (whole.length + count - 1) // count
        cdef Partition partition = Partition.__new__(Partition)
        partition.cut(self, whole, length)
        partition.guess_entries(max(length // BURN_INS_IN_A_PIECE, <Py_ssize_t>SHORTEST_BURN_IN))
        partition.pieces.log_prob = whole.log_prob
        cdef Buffer terms = borrow(2 * whole.length)
        self.terms = terms.data
        tasks_for(self, partition.pieces, partition.count, False, NULL).launch(0, count)
        if partition.join():
            self.add_in_order(partition.pieces, whole)
        give_back(terms)
        return 0

    cdef void add_in_order(self, const Piece* first, Piece* whole) noexcept nogil:
        """Go on from the first piece's log-likelihood, since a sum of the pieces' own would round differently."""
        cdef LaneLogProbs total = LaneLogProbs(splat(0), splat(0), splat(1), splat(0))
        cdef const double* terms = self.terms
        cdef Py_ssize_t t
        put_log_prob(&total, 0, first.log_prob)
        for t in range(first.length, whole.length):
            add_step(&total, splat(terms[2 * t]), splat(terms[2 * t + 1]))
        whole.log_prob = get_log_prob(&total, 0)


def resume(Chain chain, Emission emission, observations, state, int workers, *results):
    """As hmmcore.filter.resume. Without `results`, it runs on one thread."""
    cdef ChunkFilter recursion = ChunkFilter.__new__(ChunkFilter)
    recursion.bind(chain, emission, observations)
    recursion.write_to(results)
    recursion.workers = workers if results else 1
    return resume_with(recursion, 0, recursion.observations.length, state, False)
