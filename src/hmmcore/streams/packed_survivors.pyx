"""The survivors of a small mixing chain under a greatest lag, with a piece in each lane.

It decides just as Survivors does. With up to 16 states, a *map* from states to states is one 64-bit word, and so are a
step's back-pointers. A survivor's score has room under the grid for a *tag* of three such digits, so the chain's plain
step gives each next state the tag of its best predecessor, and of equal ones the first in lexicographic order.

Time goes in *legs* of max_lag + 1 steps. Every state that falls due in a leg follows from a survivor's *ancestor*, its
state at the leg's first step.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy, memmove

from hmmcore.base.arrays cimport Buffer, series_of, zeros
from hmmcore.base.layout cimport MAX_FIXED, Layout
from hmmcore.base.simd cimport (
    LANES,
    LOWEST,
    all_less,
    bits_of,
    from_bits,
    if_equal,
    if_less,
    lane,
    lanes_less,
    splat,
    splat_bits,
    vbits,
    vd,
    vmax,
)
from hmmcore.base.tables cimport INDEXER, on_grid
from hmmcore.base.threads cimport Tasks
from hmmcore.engine.costs cimport piece_length, work_by_lane
from hmmcore.engine.pieces cimport (
    FIRST_OUT,
    Piece,
    given,
    guessed,
    new_piece,
    no_second_pass,
    seam_of,
    seams_size,
    value_of,
)
from hmmcore.engine.recursion cimport Work
from hmmcore.engine.scheduler cimport tasks_for
from hmmcore.engine.seams cimport Partition
from hmmcore.streams.survivors cimport Frontier
from hmmcore.transitions.step cimport specialise_steps, step
from hmmcore.transitions.views cimport FORWARD, MAX_PLUS, Matrix
from hmmcore.viterbi cimport Viterbi


cdef enum:
    MOST_STATES = 16
    LONGEST_LAG = 400  # beyond which forcing is rare, and the offline kernel is quicker
    FEWEST_STEPS = 256  # and two more for each step of the lag
    MERGING_STEPS = 96  # of a burn-in, beyond the lag

    DIGIT = 4  # bits
    LAST_DIGIT = 15
    # The digits of a tag, by their lowest bits. The first survivor in lexicographic order has the highest priority.
    STATE = 0
    ANCESTOR = 4
    PRIORITY = 8
    TAG = 0xfff

# A mixing chain's moves score over -100, so a survivor this far behind the best is never taken.
cdef double HOPELESS = -127
# Added to such a score and a move, it gives a number between 2^8 and 2^9, whose lowest 14 bits are under the grid.
cdef double LIFT = 500

cdef struct Legs:
    # What a group carries, after the scores and the tags in work.first_vector.
    Py_ssize_t* step  # of the leg, that comes next
    vbits* pointers  # of the max_lag steps before the leg, and then of its own
    vbits* due  # for each step of the leg, the map from an ancestor to the state that falls due

cdef struct PackedBlock:
    Work* work
    Matrix matrix
    Legs legs
    Py_ssize_t max_lag


cdef inline vbits digit_of(vbits word, vbits index) noexcept nogil:
    return word >> (index << 2) & LAST_DIGIT


cdef inline vbits field_of(vd tagged, int field) noexcept nogil:
    return bits_of(tagged) >> field & LAST_DIGIT


cdef inline vd as_number(vbits digit) noexcept nogil:
    return from_bits(digit | bits_of(splat(INDEXER))) - INDEXER


cdef inline vd untagged(vd tagged) noexcept nogil:
    return from_bits(bits_of(tagged) & ~<uint64_t>TAG)


cdef inline vbits in_every_digit(vbits digit) noexcept nogil:
    """Or, of any word, the running sums of its digits."""
    digit += digit << DIGIT
    digit += digit << 2 * DIGIT
    digit += digit << 4 * DIGIT
    return digit + (digit << 8 * DIGIT)


cdef inline bint is_one_state(int n_states, vbits word) noexcept nogil:
    """Whether every lane's map takes all states to the same one."""
    cdef vbits unequal = (word ^ word >> DIGIT) << 64 - DIGIT * (n_states - 1)
    return all_less(as_number((unequal | unequal >> 32) & <uint64_t>0xffffffff), splat(0.5))


cdef inline void open_leg(int n_states, const PackedBlock* job, vbits* tags) noexcept nogil:
    """Make each survivor its own ancestor, and trace them all back to the states that will fall due."""
    cdef const vbits* pointers = job.legs.pointers
    cdef vbits* due = job.legs.due
    cdef vbits earlier
    cdef vbits word = splat_bits(0)
    cdef Py_ssize_t k = job.max_lag
    cdef uint64_t state
    for state in range(<uint64_t>n_states):
        tags[state] = tags[state] & ~<uint64_t>(LAST_DIGIT << ANCESTOR) | state << ANCESTOR
        word |= state << DIGIT * state
    due[k] = word
    while k > 0 and not is_one_state(n_states, word):
        k -= 1
        earlier = splat_bits(0)
        for state in range(<uint64_t>n_states):
            earlier |= digit_of(pointers[k], word >> DIGIT * state & LAST_DIGIT) << DIGIT * state
        word = due[k] = earlier
    word &= LAST_DIGIT
    while k > 0:
        k -= 1
        word = digit_of(pointers[k], word)
        due[k] = in_every_digit(word)


cdef inline vd due_state(vbits due, vd tagged) noexcept nogil:
    return as_number(digit_of(due, field_of(tagged, ANCESTOR)))


cdef inline vd force(Layout layout, const Matrix* matrix, vbits due, vd decided, vd* scores, vd* ahead) noexcept nogil:
    """Take the step again if it took a survivor that disputes the state now due. Returns one in the lanes that did."""
    cdef vd is_forced = splat(0)
    cdef Py_ssize_t k
    for k in range(layout.n_states):
        is_forced = if_equal(due_state(due, ahead[k]), decided, is_forced, splat(1))
    if lanes_less(splat(0), is_forced):
        for k in range(layout.n_states):
            scores[k] = if_equal(due_state(due, scores[k]), decided, scores[k], splat(-INFINITY))
        step(layout, MAX_PLUS, matrix, 0, scores, ahead)
    return is_forced


cdef inline vbits extend(Layout layout, vd* ahead, vbits* tags) noexcept nogil:
    """Move the tags out of a step's scores, and return its back-pointers.

    The new order is by the predecessor's priority and then by state: a counting sort, with a digit for each count.
    """
    cdef vbits shift
    cdef vbits pointers = splat_bits(0)
    cdef vbits counts = splat_bits(0)
    cdef Py_ssize_t k
    for k in reversed(range(layout.n_states)):
        shift = field_of(ahead[k], PRIORITY) << 2
        tags[k] = counts >> shift  # in its last digit: the later states with the same predecessor
        counts += splat_bits(1) << shift
        pointers = pointers << DIGIT | field_of(ahead[k], STATE)
    cdef vbits lower = in_every_digit(counts << DIGIT)
    for k in range(layout.n_states):
        tags[k] = (tags[k] + (lower >> (field_of(ahead[k], PRIORITY) << 2)) & LAST_DIGIT) << PRIORITY
        tags[k] |= bits_of(ahead[k]) & (LAST_DIGIT << ANCESTOR) | <uint64_t>k
        ahead[k] = untagged(ahead[k])
    return pointers


cdef inline void advance_block(Layout layout, void* argument) noexcept nogil:
    cdef PackedBlock job = (<PackedBlock*>argument)[0]
    cdef Work* work = job.work
    cdef vd registers[2][MOST_STATES]
    cdef vbits tags[MOST_STATES]
    cdef vd* ahead = registers[0]
    cdef vd* scores = registers[1]
    cdef vd top, best, decided
    cdef vd n_forced = work.log_prob.total
    cdef vbits due
    cdef Py_ssize_t t, k
    cdef Py_ssize_t in_leg = job.legs.step[0]
    if not layout.by_lane:
        return
    for k in range(layout.n_states):
        ahead[k] = work.first_vector.mantissa[k]
        tags[k] = bits_of(work.first_vector.exponent[k])
    for t in range(work.block.n_steps):
        if in_leg > job.max_lag:
            memmove(job.legs.pointers, job.legs.pointers + in_leg, job.max_lag * sizeof(vbits))
            in_leg = 0
        if in_leg == 0:
            open_leg(layout.n_states, &job, tags)
        top = best = splat(LOWEST)
        for k in range(layout.n_states):
            scores[k] = ahead[k] + work.scores[t * layout.stride + k]
            top = vmax(scores[k], top)
        n_forced = if_less(splat(LOWEST), top, n_forced, splat(-INFINITY))
        for k in range(layout.n_states):
            scores[k] = from_bits(bits_of(vmax(scores[k] - top, splat(HOPELESS)) + LIFT) | tags[k])
            best = vmax(scores[k], best)
        step(layout, MAX_PLUS, &job.matrix, t, scores, ahead)
        due = job.legs.due[in_leg]
        decided = work.path[t] = due_state(due, best)
        if not is_one_state(layout.n_states, due):
            n_forced += force(layout, &job.matrix, due, decided, scores, ahead)
        job.legs.pointers[job.max_lag + in_leg] = extend(layout, ahead, tags)
        in_leg += 1
    for k in range(layout.n_states):
        work.first_vector.mantissa[k] = ahead[k]
        work.first_vector.exponent[k] = from_bits(tags[k])
    job.legs.step[0] = in_leg
    work.log_prob.total = n_forced


cdef class PackedSurvivors(Viterbi):
    """It writes the state that falls due at each step, and counts the forced ones in place of a log-probability.

    Its vector has N scores plus LIFT, N tags without their ancestors, and the back-pointers of the last max_lag steps.
    """

    cdef Py_ssize_t max_lag
    cdef Buffer guess

    cdef int take_over(self, Survivors survivors) except -1:
        self.bind(survivors.chain, survivors.emission, survivors.observations)
        self.max_lag = survivors.max_lag
        self.runs_backward = False
        self.effort = 1.5
        self.final_closing = self.guessed_closing = no_second_pass()
        self.n_carried = self.n_states + (self.max_lag + 1) // 2
        self.n_extra = (3 * self.max_lag + 3) * LANES
        self.guess = zeros(2 * self.n_carried)
        cdef Py_ssize_t state
        for state in range(self.n_states):
            set_survivor(self.guess.data, self.n_states, state, state, 0)
        self.guessed_entry = guessed(self.guess.data)
        return 0

    cdef inline Legs legs(self, const Work* work) noexcept nogil:
        cdef vbits* pointers = <vbits*>work.extra + 1
        return Legs(step=<Py_ssize_t*>work.extra, pointers=pointers, due=pointers + 2 * self.max_lag + 1)

    cdef void run(self, Work* work, Tasks tasks, int worker) noexcept nogil:
        self.legs(work).step[0] = 0
        Viterbi.run(self, work, tasks, worker)

    cdef void put_first(self, Work* work, int piece, const double* vector) noexcept nogil:
        """A new leg begins, in every lane."""
        cdef Legs legs = self.legs(work)
        cdef Py_ssize_t k
        Viterbi.put_first(self, work, piece, vector)
        if legs.step[0] > 0:
            memmove(legs.pointers, legs.pointers + legs.step[0], self.max_lag * sizeof(vbits))
        legs.step[0] = 0
        for k in range(self.max_lag):
            memcpy(<double*>(legs.pointers + k) + piece, vector + 2 * self.n_states + k, sizeof(double))

    cdef void get_first(self, const Work* work, int piece, double* vector) noexcept nogil:
        cdef Legs legs = self.legs(work)
        cdef uint64_t* words = <uint64_t*>vector + self.n_states
        cdef Py_ssize_t k
        Viterbi.get_first(self, work, piece, vector)
        for k in range(self.n_states):
            words[k] &= ~<uint64_t>(LAST_DIGIT << ANCESTOR)
        for k in range(self.max_lag):
            memcpy(words + self.n_states + k, <double*>(legs.pointers + legs.step[0] + k) + piece, sizeof(double))

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        return memcmp(left, right, (2 * self.n_states + self.max_lag) * sizeof(double)) == 0

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef PackedBlock job
        job.work = work
        job.legs = self.legs(work)
        job.max_lag = self.max_lag
        self.view_chain(work, MAX_PLUS, FORWARD, 0, &job.matrix)
        self.emission.log_density(work.block, work.log_density)
        self.emission.viterbi_weights(work.block, work.log_density, work.scores)
        specialise_steps(&job.matrix, MAX_FIXED, advance_block, &job)
        self.store_path(work)


cdef class PiecesByLane(Partition):
    cdef int run(self, Py_ssize_t index) except -1:
        return tasks_for(self.recursion, self.pieces + index, 1, True, NULL).launch(0, 1)


cdef inline void set_survivor(double* vector, int n_states, Py_ssize_t state, Py_ssize_t rank, double score) noexcept:
    vector[state] = score + LIFT
    (<uint64_t*>vector)[n_states + state] = (n_states - 1 - rank) << PRIORITY | state


cdef void pack(const Frontier* frontier, int n_states, Py_ssize_t max_lag, const uint16_t* pending,
               double* vector) noexcept:
    """Into a vector of zeros. The steps already settled keep them, since their states are not asked for again."""
    cdef Py_ssize_t n_pending = frontier.n_seen - frontier.n_settled
    cdef uint64_t* pointers = <uint64_t*>vector + 2 * n_states + max_lag - n_pending
    cdef Py_ssize_t rank, state, t
    for rank in range(n_states):
        state = frontier.order[rank]
        set_survivor(vector, n_states, state, rank, lane(on_grid(splat(frontier.scores[state])), 0))
    for t in range(n_pending):
        for state in range(n_states):
            pointers[t] |= <uint64_t>pending[t * n_states + state] << DIGIT * state


cdef void unpack(const double* vector, int n_states, Py_ssize_t max_lag, Frontier* frontier,
                 uint16_t[:, ::1] pending) noexcept:
    """The inverse, given frontier.n_seen. It leaves max_lag steps pending, and does not know the best survivor."""
    cdef const uint64_t* tags = <const uint64_t*>vector + n_states
    cdef Py_ssize_t rank, state, other, t
    frontier.n_settled = frontier.n_seen - max_lag
    for state in range(n_states):
        frontier.scores[state] = vector[state] - LIFT
        frontier.order[n_states - 1 - (tags[state] >> PRIORITY)] = state
        for t in range(max_lag):
            pending[t, state] = tags[n_states + t] >> DIGIT * state & LAST_DIGIT
    for rank in range(n_states - 1):
        state = frontier.order[rank]
        other = frontier.order[rank + 1]
        t = max_lag
        while t > 0 and pending[t - 1, state] != pending[t - 1, other]:
            t -= 1
            state = pending[t, state]
            other = pending[t, other]
        frontier.shared[rank] = frontier.n_settled + t


cdef bint can_be_packed(Recursion bound, int64_t max_lag) noexcept:
    """Whether the model and the data of a recursion are such that this is valid, and repays."""
    cdef bint is_constant = bound.chain.n_inputs == 0 and bound.emission.n_earlier_states == 0
    return (is_constant and bound.transition.is_mixing and 1 < bound.n_states <= MOST_STATES
            and max_lag <= LONGEST_LAG and bound.observations.length >= FEWEST_STEPS + 2 * max_lag)


cdef object advance_packed(Survivors survivors, Py_ssize_t first, Py_ssize_t end, const uint16_t* pending,
                           uint16_t[:, ::1] pending_after, int workers):
    """Take the survivors' frontier over times `first` to end - 1, with the back-pointers of its pending steps.

    Returns the states that have fallen due; or None if the data is impossible. The survivors themselves must take a
    step before, so that every state has one, and a step after, which finds the best.
    """
    cdef Frontier* frontier = &survivors.frontier
    cdef PackedSurvivors recursion = PackedSurvivors.__new__(PackedSurvivors)
    recursion.take_over(survivors)
    cdef Py_ssize_t max_lag = recursion.max_lag
    cdef Py_ssize_t n_given = max_lag - (frontier.n_seen - frontier.n_settled)
    cdef Buffer entry = zeros(2 * recursion.n_carried)
    cdef Buffer seams = zeros(seams_size(recursion.n_carried))
    states = np.empty(end, np.int32)
    recursion.states = series_of(states, True)
    pack(frontier, recursion.n_states, max_lag, pending, entry.data)

    cdef Piece whole = new_piece(first, end - first, given(entry.data), seams.data)
    cdef Py_ssize_t overlap = max_lag + MERGING_STEPS
    cdef PiecesByLane partition = PiecesByLane.__new__(PiecesByLane)
    partition.cut(recursion, &whole, piece_length(recursion, whole.length, overlap))
    partition.guess_entries(overlap)
    tasks_for(recursion, partition.pieces, partition.count, True, NULL).launch(
        work_by_lane(recursion, whole.length), workers)
    if not partition.join():
        return None

    frontier.n_seen += whole.length
    frontier.n_forced += <int64_t>value_of(whole.log_prob)
    unpack(seam_of(&whole, FIRST_OUT, recursion.n_carried), recursion.n_states, max_lag, frontier, pending_after)
    return states[first + n_given:]
