"""The plans for a recursion that forgets, or can be made to: each piece starts early from a guess."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs

from hmmcore.engine.costs cimport (
    SHORTEST_PROBE,
    generous_overlap,
    is_better_met,
    length_by_state,
    next_overlap,
    piece_length,
    repays_repairs,
    work_by_lane,
)
from hmmcore.engine.pieces cimport GUESSED, LogProb, has_second_pass, no_second_pass, value_of
from hmmcore.engine.probes cimport measure_overlap
from hmmcore.engine.scheduler cimport PieceTasks, tasks_for
from hmmcore.engine.seams cimport Partition
from hmmcore.transitions.base cimport Transition

cdef double FINE_EPSILON = 2.0 ** -440
cdef double COARSE_EPSILON = 2.0 ** -105
cdef double LARGEST_CHANGE = 1e-3  # in the log-likelihood, from one to the other


cdef Partition overlapping_pieces(Recursion recursion, Piece* whole, Py_ssize_t length, Py_ssize_t overlap):
    cdef Partition partition = Partition.__new__(Partition)
    cdef Py_ssize_t index, remaining
    cdef Piece* piece
    partition.cut(recursion, whole, length)
    overlap = generous_overlap(overlap, length)
    partition.guess_entries(overlap)
    if has_second_pass(whole):
        for index in range(partition.count):
            piece = partition.pieces + index
            piece.look_ahead = overlap
            remaining = whole.start + whole.length - piece.start - piece.length
            if remaining <= overlap and whole.closing.mark != GUESSED:
                piece.look_ahead = remaining
                piece.closing = whole.closing
    return partition


cdef bint solve_by_overlap(Recursion recursion, Piece* whole, double* statistics, int workers, bint insists,
                           bint could_meet) except -1:
    """False if the recursion forgets too slowly for this to repay; unless it `insists`, and repairs every misfit."""
    cdef Py_ssize_t overlap = measure_overlap(recursion, whole)
    cdef Py_ssize_t by_state
    if not insists and (overlap == 0 or could_meet and is_better_met(recursion, whole.length, overlap)):
        return False
    overlap = overlap or SHORTEST_PROBE
    cdef double work = work_by_lane(recursion, whole.length)
    cdef double previous_rate
    cdef double rate = INFINITY  # the share of the pieces that do not fit
    cdef Partition partition = None
    cdef PieceTasks tasks = None
    while overlap > 0:
        by_state = length_by_state(recursion, whole.length, overlap)
        partition = overlapping_pieces(recursion, whole, by_state or piece_length(recursion, whole.length, overlap),
                                       overlap)
        tasks = tasks_for(recursion, partition.pieces, partition.count, by_state == 0, statistics)
        tasks.launch(work, workers)
        previous_rate = rate
        rate = <double>partition.count_misfits() / partition.count
        overlap = next_overlap(recursion, whole.length, partition.pieces[1].burn_in, rate, previous_rate)
    if not (insists or repays_repairs(recursion, whole.length, rate)):
        return False

    partition.join()
    cdef Py_ssize_t index
    if statistics != NULL and value_of(whole.log_prob) > -INFINITY:
        if rate > 0:
            # Every piece now knows its true edges, which must not be overwritten while others read them.
            for index in range(partition.count):
                partition.pieces[index].seams = NULL
            tasks.selected = partition.repaired
            tasks.launch(work, workers)
        tasks.collect()
    return True


cdef bint solve_with_epsilon(Recursion recursion, Piece* whole, int workers, bint insists) except -1:
    """A whole sequence, with an epsilon added to every transition: it then forgets, if the data tells the states apart.

    False unless the paths that this adds are proved to hold under FINE_EPSILON / COARSE_EPSILON of the likelihood. A
    second pass mostly shows that by itself.
    """
    cdef Piece fine = whole[0]
    recursion.may_need_epsilon = not has_second_pass(whole)
    if not solve_with(FINE_EPSILON, recursion, &fine, workers, insists) or value_of(fine.log_prob) == -INFINITY:
        return False
    if recursion.may_need_epsilon and not is_as_likely_if_coarse(recursion, whole, fine.log_prob, workers, insists):
        return False
    whole.log_prob = fine.log_prob
    return True


cdef bint is_as_likely_if_coarse(Recursion recursion, const Piece* whole, LogProb fine, int workers,
                                 bint insists) except -1:
    """The added paths' share is at least in proportion to the epsilon, so a far larger one would show them."""
    cdef Piece coarse = whole[0]
    coarse.closing = no_second_pass()
    if not solve_with(COARSE_EPSILON, recursion, &coarse, workers, insists):
        return False
    # A wild observation makes both so large that rounding would hide any difference.
    cdef double rounding = 4 * DBL_EPSILON * fabs(value_of(fine))
    return fabs(value_of(coarse.log_prob) - value_of(fine)) + rounding < LARGEST_CHANGE


cdef bint solve_with(double epsilon, Recursion recursion, Piece* whole, int workers, bint insists) except -1:
    cdef Transition exact = recursion.transition
    try:
        recursion.use_transition(exact.with_epsilon(epsilon))
        recursion.negligible = FINE_EPSILON / COARSE_EPSILON
        return solve_by_overlap(recursion, whole, NULL, workers, insists, False)
    finally:
        recursion.use_transition(exact)
        recursion.negligible = 0
