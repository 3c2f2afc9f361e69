"""Every estimate and threshold that the choice of a plan, and the sizes of its pieces, rest on.

Costs are rough nanoseconds on one core, built on Recursion.step_cost. They depend on the input alone, never on the
number of threads or on a clock, so that the results do too.
"""

from libc.math cimport INFINITY, ceil

from hmmcore.base.layout cimport BLOCK, MAX_FIXED
from hmmcore.base.simd cimport LANES
from hmmcore.engine.recursion cimport has_two_passes, lanes_of


cdef enum:
    # Bytes of saved rows, for one worker.
    MOST_SAVED_BYTES = 1 << 27
    CACHED_SAVED_BYTES = 1 << 19
    SERIAL_SAVED_BYTES = 1 << 23  # for cheap steps, which are quicker taken twice than fetched from memory
    BYTES_PER_NANOSECOND = 4  # from memory
    SHORTEST_CHECKPOINT = 64  # steps

    # A sequence among others, in steps.
    LONGEST_IN_BATCH = 1 << 15  # with a second pass: beyond this, pieces that stay in cache are quicker
    LONGEST_MIXING_IN_BATCH = 4096  # the same under a mixing chain, if its rows would take more than the next
    MOST_MIXING_SAVED_BYTES = 8 * CACHED_SAVED_BYTES
    SHORTEST_ALONE = 1024
    FEWEST_GROUPS = 4  # of costly sequences, for the threads to share

    # Waves.
    LONGEST_WAVE = 1 << 23  # steps
    SHORTEST_WAVE = 1 << 14
    WAVE_ENTRIES = 1 << 26  # steps times states

    # The length of a piece.
    UNSAVED_PIECE = 1 << 14  # steps, if there is no second pass and so no cache to fit
    OVERLAPS_TO_LEAVE_CACHE = 32  # a piece may be this many overlaps long, even if its rows then leave the cache
    OVERLAPS_FOR_TWO_GROUPS = 2  # the steps of one lane that justify a second group, in overlaps for each group
    OVERLAPS_FOR_MORE_GROUPS = 16
    MOST_DOUBLED_GROUPS = 32
    STEPS_FOR_A_CARRIED_NUMBER = 4  # of one state, so that the seams take no more memory than a few results
    LINE = 8  # doubles in a cache line

    # Overlaps.
    LONG_ENOUGH_FOR_MANY_PROBES = 1 << 17
    UNMEASURED_OVERLAPS = 8  # in a sequence
    FREE_OVERLAP = 24  # one step in this many costs a piece little, and saves repairs
    OVERLAP_GROWTH = 3
    OVERLAPS_IN_SAVED_ROWS = 3
    LARGE_BAND_THRIFT = 8  # by which a large band's longest overlap is cut
    MOST_IN_LANES = 64  # states of a chain that may not forget: with more, wide saved rows leave the cache

    # An epsilon.
    SHORTEST_WITH_EPSILON = 2048  # steps
    SHORTEST_WITH_CLASSES = 8192  # and only for a posterior, since relays that meet give the likelihood sooner
    FEWEST_WITH_EPSILON = 5  # states: fewer are quicker by transfer
    MOST_WITH_EPSILON = 1024

    # Transfer.
    SHORTEST_TRANSFER = 512  # steps
    LONGEST_CONNECTED = 4104  # steps of a piece: an odd number of cache lines
    MOST_TRANSFERRED = 4096  # states, beyond which the seams would take more memory than the saved rows
    MOST_TRANSFERRED_SCORES = 32  # states, for Viterbi
    MOST_TRANSFERRED_MIXING = MAX_FIXED
    FEWEST_MET_MIXING = 48  # with fewer, wide densities cost a relay too much of its lead

cdef double WORTH_SPLITTING = 10e3  # a sequence
cdef double WORTH_A_TASK = 20e3
cdef double WORTH_CORES = 200e3  # a second one, even if it adds much work
cdef double WORTH_THREADS = 2e6  # a group

# Probes may cost the next best plan's time divided by one of these. A mixing chain does forget, so it gets more.
cdef double PROBE_THRIFT = 10
cdef double PROBE_THRIFT_MIXING = 5
cdef double PROBE_THRIFT_EPSILON = 6  # the alternative is in wide numbers
cdef double PROBE_THRIFT_UNMEASURED = 20  # pruning makes the alternative far cheaper than its estimate
cdef double PROBE_THRIFT_TRANSFER = 60  # probes that never merge are likely to be in wide numbers, too
cdef double PROBE_THRIFT_TRANSFER_MIXING = 10

cdef double MOST_REPAIRED = 0.25  # the share of the pieces, if their seams could be computed instead

cdef double SCORE_TERM_COST = 0.4  # one term of one row of a piece's matrix
cdef double WIDE_TERM_COST = 1.1
cdef double MATRIX_CORES = 2  # that the matrices are counted on to have
cdef double LONG_ROW_RELAY = 2.5  # a relay's step, relative to the filter's, if a row takes several vectors
cdef double MIXING_RELAY = 1.1  # the same for a large mixing chain, whose wide step is a plain one
cdef double SCORE_RELAY = 0.5  # and a further factor for Viterbi's


cdef bint is_better_alone(Recursion recursion, Py_ssize_t length, Py_ssize_t total) noexcept nogil:
    """Whether a sequence should have a plan of its own. With the others, none longer, it makes `total` steps."""
    cdef Py_ssize_t saved = recursion.saved_bytes(True)
    cdef int lanes = lanes_of(recursion)
    if saved > 0 and length > min(<Py_ssize_t>LONGEST_IN_BATCH, MOST_SAVED_BYTES // saved):
        return True
    if recursion.transition.is_mixing and length > LONGEST_MIXING_IN_BATCH and length * saved > MOST_MIXING_SAVED_BYTES:
        return True
    if length * recursion.step_cost(True) > WORTH_THREADS:
        return total < FEWEST_GROUPS * lanes * length if length > SHORTEST_ALONE else 2 * total < 3 * length
    cdef bint leaves_lanes_half_empty = 2 * total <= lanes * length
    return length > SHORTEST_ALONE and leaves_lanes_half_empty


cdef bint is_better_by_lane(Recursion recursion, Py_ssize_t longest, Py_ssize_t total) noexcept nogil:
    """Whether a group of sequences, of `total` steps in all, should share the lanes rather than run in turn."""
    return lanes_of(recursion) > 1 and longest * recursion.step_cost(True) < total * recursion.step_cost(False)


cdef Py_ssize_t longest_wave(Recursion recursion) noexcept nogil:
    return min(<int>LONGEST_WAVE, max(WAVE_ENTRIES // recursion.n_states, <int>SHORTEST_WAVE))


cdef Py_ssize_t longest_saved(Recursion recursion) noexcept nogil:
    """The most steps whose rows a serial run should save at once, for a recursion that has a second pass."""
    cdef Py_ssize_t saved = recursion.saved_bytes(False)
    cdef bint steps_are_dear = recursion.step_cost(False) > saved // BYTES_PER_NANOSECOND
    cdef Py_ssize_t room = MOST_SAVED_BYTES if steps_are_dear else SERIAL_SAVED_BYTES
    if recursion.passes is not None:
        room = max(room, MOST_SAVED_BYTES // 4)
    return max(room // saved, <Py_ssize_t>SHORTEST_CHECKPOINT)


cdef Py_ssize_t piece_length(Recursion recursion, Py_ssize_t total, Py_ssize_t overlap) noexcept nogil:
    """Long enough to make the overlap cheap, yet short enough to stay in cache and to give threads several groups."""
    cdef Py_ssize_t saved = recursion.saved_bytes(True)
    cdef Py_ssize_t longest = max(OVERLAPS_TO_LEAVE_CACHE * overlap, <Py_ssize_t>UNSAVED_PIECE)
    if saved > 0:
        longest = max(OVERLAPS_TO_LEAVE_CACHE * overlap, CACHED_SAVED_BYTES // saved)
        longest = min(longest, MOST_SAVED_BYTES // saved - overlap)
    longest = max(longest, STEPS_FOR_A_CARRIED_NUMBER * recursion.n_carried // recursion.n_states)
    cdef double lane_steps = <double>total / lanes_of(recursion)
    cdef double affordable = lane_steps * recursion.step_cost(True) / WORTH_A_TASK
    cdef Py_ssize_t n_groups = <Py_ssize_t>ceil(lane_steps / longest)
    cdef bint is_costly = lane_steps * recursion.step_cost(True) > WORTH_CORES and 4 * lane_steps > 5 * overlap
    if n_groups > 1 or is_costly or min(affordable, lane_steps / (OVERLAPS_FOR_TWO_GROUPS * overlap)) >= 2:
        n_groups += n_groups % 2
    cdef double most_groups = min(affordable, lane_steps / (OVERLAPS_FOR_MORE_GROUPS * overlap))
    while n_groups < MOST_DOUBLED_GROUPS and 2 * n_groups <= most_groups:
        n_groups *= 2
    cdef Py_ssize_t length = <Py_ssize_t>ceil(max(lane_steps / n_groups, overlap))
    # An odd number of cache lines, so that the lanes' streams do not compete for the same sets.
    return (length + LINE - 1) // (2 * LINE) * (2 * LINE) + LINE


cdef double work_by_lane(Recursion recursion, Py_ssize_t length) noexcept nogil:
    """The cost of this many steps, in pieces that fill the lanes."""
    return length * recursion.step_cost(True) / lanes_of(recursion)


cdef Py_ssize_t longest_overlap(Recursion recursion, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t longest = length // LANES
    if has_two_passes(recursion):
        longest = min(longest, MOST_SAVED_BYTES // recursion.saved_bytes(True) // OVERLAPS_IN_SAVED_ROWS)
    # For a large band, the states in the lanes are nearly as quick as pieces are at their best.
    if recursion.n_states > MOST_IN_LANES and recursion.transition.is_banded and not recursion.transition.is_mixing:
        return longest // LARGE_BAND_THRIFT
    return longest


cdef int probes_at_once(Recursion recursion) noexcept nogil:
    """They cost next to nothing only where they share the lanes."""
    return FEW_PROBES if recursion.passes is None else 2


cdef int count_probes(Recursion recursion, Py_ssize_t length) noexcept nogil:
    """Forgetting is slower in some states than in others, so sample more of them where that costs next to nothing."""
    if recursion.passes is not None:
        return 2 * probes_at_once(recursion)
    return MANY_PROBES if length >= LONG_ENOUGH_FOR_MANY_PROBES else FEW_PROBES


cdef Py_ssize_t longest_probe(Recursion recursion, Py_ssize_t length) noexcept nogil:
    """The steps that probes may take to merge, in a sequence of this length. Zero if it is not worth probing."""
    cdef double serial_cost = length * recursion.step_cost(False)
    if serial_cost < WORTH_SPLITTING:
        return 0
    cdef bint is_mixing = recursion.transition.is_mixing
    cdef double budget
    if recursion.transition.has_epsilon:
        budget = serial_cost / PROBE_THRIFT_EPSILON
    elif repays_transfer(recursion, length):
        budget = length * min(matrix_cost(recursion) / MATRIX_CORES, relay_cost(recursion))
        budget /= PROBE_THRIFT_TRANSFER_MIXING if is_mixing else PROBE_THRIFT_TRANSFER
    elif is_mixing and serial_cost > WORTH_THREADS and recursion.passes is None:
        budget = serial_cost / recursion.effort / (PROBE_THRIFT_UNMEASURED if recursion.maximises else PROBE_THRIFT)
    else:
        budget = serial_cost / (PROBE_THRIFT_MIXING if is_mixing else PROBE_THRIFT)
    cdef Py_ssize_t n_vectors = probes_at_once(recursion) // lanes_of(recursion)
    cdef double step_cost = recursion.step_cost(True) / recursion.effort * n_vectors
    cdef double affordable = max(budget, WORTH_SPLITTING) / step_cost
    cdef double useful = longest_overlap(recursion, length) / recursion.overlap_margin
    cdef Py_ssize_t limit = <Py_ssize_t>min(affordable, useful)
    return limit if limit >= SHORTEST_PROBE else 0


cdef Py_ssize_t overlap_foreseen(Recursion recursion, Py_ssize_t length, double needed) noexcept nogil:
    """The overlap to try although probes have not merged, if the only other plan is serial; or else zero.

    Viterbi's scores give no sign of merging until they do, but that is mostly sooner than a filter's laws.
    """
    if not recursion.transition.is_mixing or recursion.passes is not None or repays_transfer(recursion, length):
        return 0
    cdef Py_ssize_t overlap = length // UNMEASURED_OVERLAPS if recursion.maximises else <Py_ssize_t>min(needed, length)
    if overlap > 0 and length_by_state(recursion, length, overlap) > 0:
        return overlap
    return overlap if not recursion.maximises and overlap <= longest_overlap(recursion, length) else 0


cdef Py_ssize_t length_by_state(Recursion recursion, Py_ssize_t total, Py_ssize_t overlap) noexcept nogil:
    """Of pieces that each have a thread's lanes to themselves, if so few overlaps make up for that; or else zero."""
    if recursion.passes is not None or total * recursion.step_cost(False) < WORTH_CORES:
        return 0
    cdef Py_ssize_t count = 2
    while 2 * count * overlap * OVERLAPS_FOR_MORE_GROUPS <= total:
        count *= 2
    cdef Py_ssize_t length = (total + count - 1) // count
    if 2 * length < 3 * overlap or (length + overlap) * recursion.saved_bytes(False) > MOST_SAVED_BYTES:
        return 0
    if overlap > longest_overlap(recursion, total):
        return length
    cdef double by_state = count // 2 * (length + overlap) * recursion.step_cost(False)
    return length if by_state < time_by_lane(recursion, total, overlap) else 0


cdef double time_by_lane(Recursion recursion, Py_ssize_t total, Py_ssize_t overlap) noexcept nogil:
    """Of overlapping pieces, on two cores."""
    cdef Py_ssize_t length = piece_length(recursion, total, overlap)
    cdef double n_groups = ceil(<double>total / length / LANES)
    return ceil(n_groups / 2) * (length + overlap) * recursion.step_cost(True)


cdef bint is_better_met(Recursion recursion, Py_ssize_t length, Py_ssize_t overlap) noexcept nogil:
    """Whether relays that meet would give a large mixing chain's likelihood sooner than pieces with this overlap."""
    if repays_transfer(recursion, length) or not repays_meeting(recursion, length):
        return False
    cdef Py_ssize_t by_state = length_by_state(recursion, length, overlap)
    if by_state > 0:
        return by_state + overlap > MIXING_RELAY * by_state
    return time_by_lane(recursion, length, overlap) > MIXING_RELAY * length / 2 * recursion.step_cost(False)


cdef Py_ssize_t generous_overlap(Py_ssize_t overlap, Py_ssize_t length) noexcept nogil:
    """What to give pieces of this length, which need at least `overlap`."""
    return max(overlap, length // FREE_OVERLAP)


cdef Py_ssize_t next_overlap(Recursion recursion, Py_ssize_t length, Py_ssize_t overlap, double rate,
                             double previous_rate) noexcept nogil:
    """After a run in which a share `rate` of the pieces did not fit: the overlap for another run, or zero for none.

    Repairs are serial, so another run may be cheaper, if the last longer overlap at least halved the rate.
    """
    if rate * length * recursion.step_cost(False) < work_by_lane(recursion, length) or rate > previous_rate / 2:
        return 0
    overlap *= OVERLAP_GROWTH
    return overlap if overlap <= longest_overlap(recursion, length) else 0


cdef bint repays_repairs(Recursion recursion, Py_ssize_t length, double rate) noexcept nogil:
    """Whether to repair this share of the pieces, rather than begin again with another plan."""
    if rate <= MOST_REPAIRED or not repays_transfer(recursion, length):
        return True
    return recursion.n_states > MOST_IN_LANES and not recursion.transition.is_banded


cdef bint keeps_classes_apart(Recursion recursion, Py_ssize_t length) except -1:
    """Whether the chain is one whose probes would not merge, but whose relays are as quick as plain steps."""
    if recursion.transition.is_mixing or recursion.maximises or not repays_transfer(recursion, length):
        return False
    return recursion.transition.count_classes() > 1


cdef bint repays_epsilon(Recursion recursion, Py_ssize_t length, bint has_classes) noexcept nogil:
    if recursion.transition.is_mixing:
        return False
    if has_classes and not (recursion.leaves_rows and length >= SHORTEST_WITH_CLASSES):
        return False
    return length >= SHORTEST_WITH_EPSILON and FEWEST_WITH_EPSILON <= recursion.n_states <= MOST_WITH_EPSILON


cdef double matrix_cost(Recursion recursion) noexcept nogil:
    """Of a step, in finding the matrix that each piece amounts to. Infinite if the transitions are not listed."""
    cdef Py_ssize_t n_terms = recursion.transition.n_listed
    if n_terms == 0:
        return INFINITY
    cdef double term_cost = SCORE_TERM_COST if recursion.maximises else WIDE_TERM_COST
    return (recursion.step_cost(True) / recursion.effort + term_cost * recursion.n_states * n_terms) / LANES


cdef double relay_cost(Recursion recursion) noexcept nogil:
    """Of a step, in carrying one vector along the whole sequence."""
    cdef double cost = recursion.step_cost(False) / recursion.effort
    if recursion.n_states > LANES:
        cost *= LONG_ROW_RELAY
    if recursion.maximises:
        cost *= SCORE_RELAY
    return cost


cdef bint repays_transfer(Recursion recursion, Py_ssize_t length) noexcept nogil:
    """Whether to compute the seams. With many states, serial steps hide their own latency unless they are wide."""
    if length < SHORTEST_TRANSFER or recursion.passes is not None:
        return False
    if recursion.maximises:
        return recursion.n_states <= MOST_TRANSFERRED_SCORES
    if recursion.transition.is_mixing:
        return recursion.n_states <= MOST_TRANSFERRED_MIXING
    return recursion.n_states <= MOST_TRANSFERRED


cdef bint repays_meeting(Recursion recursion, Py_ssize_t length) noexcept nogil:
    """Relays that meet in the middle have a second core, as the matrices do."""
    if repays_transfer(recursion, length):
        return relay_cost(recursion) <= matrix_cost(recursion)
    # Only a constant chain takes an epsilon, and only that has its wide steps by classes.
    cdef bint is_plain = recursion.transition.is_mixing and recursion.transition.takes_epsilon
    return (is_plain and recursion.passes is None and recursion.n_states >= FEWEST_MET_MIXING
            and length * recursion.step_cost(False) > WORTH_CORES)


cdef bint repays_matrices(Recursion recursion) noexcept nogil:
    """Rather than relays."""
    return matrix_cost(recursion) / MATRIX_CORES < relay_cost(recursion)


cdef bint connects_by_lane(Recursion recursion) noexcept nogil:
    """Whether pieces whose seams have been computed should share the lanes."""
    return recursion.n_states <= MOST_IN_LANES


cdef Py_ssize_t connected_length(Recursion recursion, Py_ssize_t total) noexcept nogil:
    """The length of pieces whose seams are computed."""
    if not connects_by_lane(recursion):
        return BLOCK
    return min(piece_length(recursion, total, SHORTEST_PROBE), <Py_ssize_t>LONGEST_CONNECTED)
