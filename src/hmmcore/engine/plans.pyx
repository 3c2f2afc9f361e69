"""How one long sequence is cut into pieces that run side by side.

Where the recursion forgets, a piece starts early from a guess. Where it does not, the chain is given a floor, or the
vectors at the seams are computed. A very long sequence is first cut into waves, so that the seams held at one time
stay few.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, ceil, fabs

from hmmcore.base.layout cimport BLOCK
from hmmcore.base.simd cimport LANES
from hmmcore.engine.pieces cimport ABSENT, GUESSED, OUTERMOST, LogProb, no_second_pass, value_of
from hmmcore.engine.probes cimport MOST_IN_LANES, SHORTEST_PROBE, longest_overlap, measure_overlap
from hmmcore.engine.recursion cimport has_two_passes
from hmmcore.engine.scheduler cimport CACHED_SAVED_BYTES, MOST_SAVED_BYTES, PieceTasks, run_alone, tasks_for
from hmmcore.engine.seams cimport CONNECTED, SERIAL, SPECULATED, WAVES, Partition, cut
from hmmcore.engine.transfer cimport connect, meet, repays_transfer
from hmmcore.transitions.base cimport Transition


cdef enum:
    LONGEST_WAVE = 1 << 23
    WAVE_ENTRIES = 1 << 26  # steps times states
    SERIAL_SAVED_BYTES = 1 << 23  # bytes
    LONGEST_CONNECTED = 4104

cdef double WORTH_A_TASK = 20e3  # nanoseconds
cdef double EPSILON = 2.0 ** -440
cdef double COARSE_EPSILON = 2.0 ** -105


cdef inline Py_ssize_t even_length(Py_ssize_t total, Py_ssize_t longest) noexcept nogil:
    """The length of equal pieces, none above `longest`."""
    return <Py_ssize_t>ceil(total / ceil(<double>total / longest))


cdef Py_ssize_t piece_length(Recursion recursion, Py_ssize_t total, Py_ssize_t overlap) noexcept nogil:
    """Long enough to make the overlap cheap, yet short enough to stay in cache and to give threads several groups."""
    cdef Py_ssize_t trail = recursion.saved_bytes(True), n_groups
    cdef Py_ssize_t longest = max(32 * overlap, CACHED_SAVED_BYTES // trail if trail else 1 << 14)
    cdef double lane_steps = <double>total / LANES
    cdef double affordable = lane_steps * recursion.step_cost(True) / WORTH_A_TASK
    if trail:
        longest = min(longest, MOST_SAVED_BYTES // trail - overlap)
    n_groups = <Py_ssize_t>ceil(lane_steps / longest)
    if n_groups > 1 or min(affordable, lane_steps / (2 * overlap)) >= 2:
        n_groups += n_groups % 2
    while n_groups < 32 and 2 * n_groups <= min(affordable, lane_steps / (16 * overlap)):
        n_groups *= 2
    # An odd number of cache lines, so that the lanes' streams do not compete for the same sets.
    return (<Py_ssize_t>ceil(max(lane_steps / n_groups, overlap)) + 7) // 16 * 16 + 8


cdef Partition speculate(Recursion recursion, Piece* whole, Py_ssize_t overlap, double* statistics, int workers):
    cdef Py_ssize_t index, remaining, length = piece_length(recursion, whole.length, overlap)
    cdef Partition parts = cut(recursion, whole, length, SPECULATED, statistics, workers)
    cdef Piece* piece
    # A few more steps cost a long piece little, and save repairs.
    overlap = max(overlap, length // 24)
    for index in range(parts.count):
        piece = parts.pieces + index
        if index > 0:
            piece.entry, piece.burn_in = recursion.guessed_entry, overlap
        if whole.closing.mark != ABSENT:
            piece.look_ahead = overlap
            remaining = whole.start + whole.length - piece.start - piece.length
            if remaining <= overlap and whole.closing.mark != GUESSED:
                piece.look_ahead, piece.closing = remaining, whole.closing
    return parts


cdef bint solve_in_lanes(Recursion recursion, Piece* whole, double* statistics, int workers) except -1:
    """False if the recursion forgets too slowly for that."""
    cdef Py_ssize_t index, misfits, overlap = measure_overlap(recursion, whole)
    cdef double rate, previous_rate = INFINITY, work = whole.length * recursion.step_cost(True) / LANES
    cdef Partition parts
    cdef PieceTasks tasks
    if overlap == 0:
        return False
    while True:
        parts = speculate(recursion, whole, overlap, statistics, workers)
        tasks = tasks_for(recursion, parts.pieces, parts.count, True, statistics)
        tasks.launch(work, workers)
        misfits = parts.count_misfits()
        rate = <double>misfits / parts.count
        overlap = 3 * parts.pieces[1].burn_in
        # Repairs are serial. Another round is cheaper, if a longer overlap helps at all.
        if (rate * whole.length * recursion.step_cost(False) < work or rate > previous_rate / 2
                or overlap > longest_overlap(recursion, whole.length)):
            break
        previous_rate = rate
    if (rate > 0.25 and repays_transfer(recursion, whole.length)
            and (recursion.n_states <= MOST_IN_LANES or recursion.transition.is_banded)):
        return False
    parts.join()
    if statistics != NULL and value_of(whole.log_prob) > -INFINITY:
        if misfits > 0:
            # Every piece now knows its true boundaries, which must not be overwritten while others read them.
            for index in range(parts.count):
                parts.pieces[index].seams = NULL
            tasks.selected = parts.repaired
            tasks.launch(work, workers)
        tasks.collect()
    return True


cdef bint solve_by_transfer(Recursion recursion, Piece* whole, double* statistics, int workers) except -1:
    """For a recursion that forgets slowly or never. False if that would not repay, or not be exact."""
    if not repays_transfer(recursion, whole.length):
        return False
    if not recursion.leaves_rows and whole.seams == NULL and meet(recursion, whole, workers):
        return True
    cdef bint by_lane = recursion.n_states <= MOST_IN_LANES
    cdef Py_ssize_t length = min(piece_length(recursion, whole.length, SHORTEST_PROBE), <Py_ssize_t>LONGEST_CONNECTED)
    if not by_lane:
        length = BLOCK
    cdef Partition parts = cut(recursion, whole, length, CONNECTED, statistics, workers)
    cdef Py_ssize_t index, last = parts.count - 1
    cdef double log_scale = 0
    cdef PieceTasks tasks
    if not connect(recursion, parts.pieces, parts.count, &log_scale, workers):
        return False
    if whole.closing.mark != ABSENT or recursion.leaves_rows and not has_two_passes(recursion):
        tasks = tasks_for(recursion, parts.pieces, parts.count, by_lane, statistics)
        tasks.launch(whole.length * recursion.step_cost(True) / LANES, workers)
        tasks.collect()
    else:
        run_alone(recursion, parts.pieces + last, NULL)
    for index in range(0 if recursion.maximises else last):
        parts.pieces[index].log_prob = LogProb(log_scale if index == 0 else 0, 0, 1, 0)
    parts.join()
    return True


cdef bint solve_with_epsilon(Recursion recursion, Piece* whole, int workers) except -1:
    """A whole sequence, under the chain with a tiny floor, which forgets if the data tells the states apart.

    The floor only adds paths, whose share of the likelihood is at least in proportion to it. So if a floor far higher
    hardly changes the likelihood, they hold under EPSILON / COARSE_EPSILON of it. False if they may hold more.
    """
    cdef Transition exact = recursion.transition
    cdef Piece rough = whole[0], fine = whole[0]
    rough.closing = no_second_pass()
    try:
        recursion.transition = exact.with_epsilon(COARSE_EPSILON)
        if not solve_in_lanes(recursion, &rough, NULL, workers):
            return False
        recursion.transition, recursion.negligible = exact.with_epsilon(EPSILON), EPSILON / COARSE_EPSILON
        if not solve_in_lanes(recursion, &fine, NULL, workers):
            return False
    finally:
        recursion.transition, recursion.negligible = exact, 0
    # A wild observation makes both so large that rounding would hide any difference.
    cdef double rounding = 4 * DBL_EPSILON * fabs(value_of(fine.log_prob))
    if not fabs(value_of(rough.log_prob) - value_of(fine.log_prob)) + rounding < 1e-3:
        return False
    whole.log_prob = fine.log_prob
    return True


cdef bint may_add_epsilon(Recursion recursion, const Piece* whole, const double* statistics) noexcept:
    """Only the likelihood and the posterior are bounded by that share. A few states are quicker by transfer."""
    return (recursion.takes_epsilon and whole.seams == NULL and statistics == NULL and whole.length >= 2048
            and whole.entry.mark == OUTERMOST and whole.closing.mark == recursion.final_closing.mark
            and 4 < recursion.n_states <= 1024 and recursion.transition.takes_epsilon and not recursion.transition.is_mixing)


cdef int solve(Recursion recursion, Piece* whole, double* statistics, int workers) except -1:
    """Do what run_alone would, as fast as the data allows.

    A guessed closing asks for a look ahead past the piece. If that would be of no use, the closing is set to NULL
    and the piece is only swept.
    """
    cdef Py_ssize_t longest = min(<int>LONGEST_WAVE, max(WAVE_ENTRIES // recursion.n_states, 1 << 14))
    cdef Partition waves
    if whole.length > longest:
        waves = cut(recursion, whole, even_length(whole.length, longest), WAVES, statistics, workers)
        waves.solve = solve
        return waves.join()
    if not recursion.is_serial and solve_in_lanes(recursion, whole, statistics, workers):
        return 0
    if may_add_epsilon(recursion, whole, statistics) and solve_with_epsilon(recursion, whole, workers):
        return 0
    if whole.closing.mark == GUESSED:
        whole.closing = no_second_pass()
    if not recursion.is_serial and solve_by_transfer(recursion, whole, statistics, workers):
        return 0
    if whole.closing.mark == ABSENT:
        return run_alone(recursion, whole, NULL)
    # A trail that leaves the cache costs less than sweeping twice, if the steps are dear.
    cdef Py_ssize_t trail = recursion.saved_bytes(False)
    longest = max((MOST_SAVED_BYTES if recursion.step_cost(False) > trail / 4 else SERIAL_SAVED_BYTES) // trail, 64)
    if whole.length <= longest:
        return run_alone(recursion, whole, statistics)
    return cut(recursion, whole, longest, SERIAL, statistics, workers).join()
