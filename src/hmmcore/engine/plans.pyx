"""The one place that chooses how a sequence is run. Every plan gives the same result, to within rounding.

Whether a plan is valid for a sequence is decided here, and whether it repays in hmmcore.engine.costs. A plan may still
give up, if the data shows that it would be slow or inexact, and the next is then tried.
"""

from contextlib import contextmanager

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.engine.costs cimport (
    is_better_alone,
    keeps_classes_apart,
    longest_saved,
    longest_wave,
    repays_epsilon,
    repays_matrices,
    repays_meeting,
    repays_transfer,
)
from hmmcore.engine.overlap cimport solve_by_overlap, solve_with_epsilon
from hmmcore.engine.pieces cimport GUESSED, OUTERMOST, has_second_pass, no_second_pass
from hmmcore.engine.scheduler cimport add_to, run_alone
from hmmcore.engine.seams cimport Partition
from hmmcore.engine.transfer cimport solve_by_meeting, solve_by_transfer


cdef enum:
    FORCED_LENGTH = 1000  # of a forced wave or checkpoint; a sequence that is no longer is never cut by force

NAMES = "batch", "waves", "overlap", "epsilon", "meeting", "matrices", "relays", "checkpoints", "serial"

cdef Plan forced = UNFORCED
cdef list noted = None


@contextmanager
def watched(force=None):
    """For tests: yields a list, which receives the name of each plan as it finishes, in any thread.

    `force` names a plan to use wherever it is valid, whatever it costs. Other sequences are then run serially, but the
    runs inside forced waves choose for themselves.
    """
    global forced, noted
    if force is not None and force not in NAMES:
        raise ValueError(f"force is {force!r}, but the plans are: {', '.join(NAMES)}")
    cdef Plan outer_forced = forced
    outer_noted = noted
    forced = UNFORCED if force is None else <Plan><int>NAMES.index(force)
    noted = []
    try:
        yield noted
    finally:
        forced = outer_forced
        noted = outer_noted


cdef int note(Plan plan) except -1:
    if noted is not None:
        noted.append(NAMES[<int>plan])
    return 0


cdef inline bint is_wanted(Plan plan, const Piece* whole, bint repays) noexcept:
    if forced == UNFORCED or forced == WAVES:
        return repays
    return plan == forced and whole.length > FORCED_LENGTH


cdef bint leaves_batch(Recursion recursion, Py_ssize_t length, Py_ssize_t total) noexcept:
    """Whether to solve() a sequence by itself. With the others, none longer, it makes `total` steps."""
    if forced == UNFORCED:
        return is_better_alone(recursion, length, total)
    return forced != BATCH


cdef int solve(Recursion recursion, Piece* whole, double* statistics, int workers) except -1:
    """Do what run_alone would, as fast as the data allows.

    A guessed closing asks for a look-ahead past the piece. If that would be of no use, the piece is left with no second
    pass.
    """
    cdef Buffer opening
    if recursion.has_opening and whole.entry.mark == OUTERMOST:  # for the plans that read the entry themselves
        opening = zeros(2 * recursion.n_states)
        recursion.chain.open_at(recursion.observations, whole.start, opening.data)
        whole.entry.vector = opening.data
    return note(run_first_that_works(recursion, whole, statistics, workers))


cdef Plan run_first_that_works(Recursion recursion, Piece* whole, double* statistics, int workers) except *:
    cdef Py_ssize_t longest = FORCED_LENGTH if forced == WAVES else longest_wave(recursion)
    if whole.length > longest:
        solve_in_waves(recursion, whole, longest, statistics, workers)
        return WAVES

    cdef bint may_cut = not recursion.is_serial
    cdef bint gives_only_likelihood = not recursion.leaves_rows and whole.seams == NULL
    cdef bint has_classes = may_cut and keeps_classes_apart(recursion, whole.length)
    if may_cut and is_wanted(OVERLAP, whole, not has_classes):
        if solve_by_overlap(recursion, whole, statistics, workers, forced == OVERLAP, gives_only_likelihood):
            return OVERLAP
    if may_cut and may_add_epsilon(recursion, whole, statistics):
        if is_wanted(EPSILON, whole, repays_epsilon(recursion, whole.length, has_classes)):
            if solve_with_epsilon(recursion, whole, workers, forced == EPSILON):
                return EPSILON

    if whole.closing.mark == GUESSED:
        whole.closing = no_second_pass()  # it would not be forgotten

    may_cut &= recursion.passes is None
    cdef bint transfers = repays_transfer(recursion, whole.length)
    if may_cut and gives_only_likelihood and is_wanted(MEETING, whole, repays_meeting(recursion, whole.length)):
        if solve_by_meeting(recursion, whole, workers):
            return MEETING
    cdef bint is_listed = recursion.transition.n_listed > 0
    if may_cut and is_listed and is_wanted(MATRICES, whole, transfers and repays_matrices(recursion)):
        if solve_by_transfer(recursion, whole, True, statistics, workers):
            return MATRICES
    if may_cut and is_wanted(RELAYS, whole, transfers and not repays_matrices(recursion)):
        if solve_by_transfer(recursion, whole, False, statistics, workers):
            return RELAYS

    if not has_second_pass(whole):
        run_alone(recursion, whole, NULL)
        return SERIAL
    longest = FORCED_LENGTH if forced == CHECKPOINTS else longest_saved(recursion)
    if is_wanted(CHECKPOINTS, whole, whole.length > longest):
        solve_with_checkpoints(recursion, whole, longest, statistics)
        return CHECKPOINTS
    run_alone(recursion, whole, statistics)
    return SERIAL


cdef bint may_add_epsilon(Recursion recursion, const Piece* whole, const double* statistics) noexcept:
    """The proof that an epsilon does no harm covers only the likelihood and the posterior of a whole sequence."""
    if not (recursion.takes_epsilon and recursion.transition.takes_epsilon):
        return False
    cdef bint is_whole = whole.entry.mark == OUTERMOST and whole.closing.mark == recursion.final_closing.mark
    return is_whole and whole.seams == NULL and statistics == NULL


cdef class Waves(Partition):
    """Each is solved in its turn, so that the seams held at one time stay few."""

    cdef int workers
    cdef list statistics  # a Buffer for each, since one that is solved again must not count twice; or None

    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept:
        return False

    cdef int run(self, Py_ssize_t index) except -1:
        if self.statistics is None:
            return solve(self.recursion, self.pieces + index, NULL, self.workers)
        cdef Buffer statistics = zeros(self.recursion.n_statistics)
        self.statistics[index] = statistics
        return solve(self.recursion, self.pieces + index, statistics.data, self.workers)


cdef int solve_in_waves(Recursion recursion, Piece* whole, Py_ssize_t longest, double* statistics,
                        int workers) except -1:
    cdef Waves waves = Waves.__new__(Waves)
    cdef Py_ssize_t count = (whole.length + longest - 1) // longest
    cdef Buffer own
    waves.cut(recursion, whole, (whole.length + count - 1) // count)
    waves.workers = workers
    if statistics != NULL:
        waves.statistics = [None] * waves.count
    if waves.join() and statistics != NULL:
        for own in waves.statistics:
            add_to(statistics, own.data, recursion.n_statistics)
    return 0


cdef class Checkpoints(Partition):
    """Only the last has a second pass to begin with, so each of the others is run again on the way back."""

    cdef double* statistics

    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept:
        return False

    cdef int run(self, Py_ssize_t index) except -1:
        return run_alone(self.recursion, self.pieces + index, self.statistics)


cdef int solve_with_checkpoints(Recursion recursion, Piece* whole, Py_ssize_t length, double* statistics) except -1:
    cdef Checkpoints checkpoints = Checkpoints.__new__(Checkpoints)
    cdef Py_ssize_t index
    checkpoints.cut(recursion, whole, length)
    checkpoints.statistics = statistics
    for index in range(checkpoints.count - 1):
        checkpoints.pieces[index].closing = no_second_pass()
    checkpoints.join()
    return 0
