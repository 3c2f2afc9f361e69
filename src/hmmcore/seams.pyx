"""One long sequence, cut into pieces that run side by side and are then proved to fit.

A piece starts early from a guess, which the recursion forgets. At each seam its vectors are compared with those of
the piece next to it, and where they differ it is run again from the true ones. The overlap is therefore only a
matter of speed. A very long sequence is first cut into waves, which are joined in the same way, so that the seams
held at one time stay few.
"""

from libc.math cimport INFINITY, ceil, fabs
from libc.string cimport memcpy

from hmmcore.arrays cimport Buffer, zeros
from hmmcore.chain cimport Chain
from hmmcore.recursion cimport N_SEAMS, SWEEP_IN, SWEEP_OUT, TRACE_IN, TRACE_OUT, Seam, Tally, value_of
from hmmcore.rounds cimport CACHED_TRAIL, MAX_TRAIL, Round, add_to, round_of, run_alone
from hmmcore.simd cimport LANES, add_compensated, lane, splat, vd
from hmmcore.transfer cimport connect, repays_transfer, transfer_cost


cdef enum:
    LONGEST_WAVE = 1 << 23
    WAVE_ENTRIES = 1 << 26  # steps times states
    SERIAL_TRAIL = 1 << 23  # bytes
    FEW_PROBES = 8
    MANY_PROBES = 32
    SHORTEST_PROBE = 8
    LONGEST_CONNECTED = 4104

cdef enum Kind:
    WAVES  # each is solved in its turn
    SPECULATED  # all have been run already, from guesses
    CONNECTED  # all have been run already, from true entries
    SERIAL  # each is swept in its turn, and traced on the way back

cdef double WORTH_SPLITTING = 10e3  # nanoseconds
cdef double WORTH_A_TASK = 20e3
cdef double LEAK = 2.0 ** -300
cdef double HIGHER_LEAK = 2.0 ** -150


cdef class Parts:
    """Consecutive pieces that cover `whole`."""

    cdef Recursion recursion
    cdef Piece* whole
    cdef Piece* pieces
    cdef char* repaired
    cdef Py_ssize_t count
    cdef Kind kind
    cdef int workers
    cdef double* statistics
    cdef list wave_statistics
    cdef Buffer storage

    cdef inline double* seam(self, Py_ssize_t index, Seam which) noexcept nogil:
        return self.pieces[index].seams + <int>which * 2 * self.recursion.n_states

    cdef bint sweep_fits(self, Py_ssize_t index) noexcept nogil:
        """Whether a piece began with the vector that the one before it ended with."""
        return index == 0 or self.recursion.sweeps_agree(self.seam(index - 1, SWEEP_OUT), self.seam(index, SWEEP_IN))

    cdef bint trace_fits(self, Py_ssize_t index) noexcept nogil:
        if index == self.count - 1 or self.whole.closing == NULL:
            return True
        if self.kind == CONNECTED and not self.recursion.maximises:
            return True
        return self.pieces[index].closing != NULL and self.recursion.traces_agree(
            self.seam(index, TRACE_IN), self.seam(index + 1, TRACE_OUT), self.seam(index, SWEEP_OUT))

    cdef Py_ssize_t count_misfits(self) noexcept nogil:
        cdef Py_ssize_t index, misfits = 0
        for index in range(self.count):
            misfits += not (self.sweep_fits(index) and self.trace_fits(index))
        return misfits

    cdef int run_from_truth(self, Py_ssize_t index) except -1:
        cdef Piece* piece = self.pieces + index
        cdef Buffer statistics
        if index > 0:
            piece.entry = self.seam(index - 1, SWEEP_OUT)
        piece.lead, piece.tally = 0, Tally(0, 0, 1, 0)
        self.repaired[index] = True
        if self.kind != WAVES:
            return run_alone(self.recursion, piece, self.statistics if self.kind == SERIAL else NULL)
        if self.statistics == NULL:
            return solve(self.recursion, piece, NULL, self.workers)
        self.wave_statistics[index] = statistics = zeros(self.recursion.n_statistics)
        return solve(self.recursion, piece, statistics.data, self.workers)

    cdef int join(self) except -1:
        """Run every piece that has not run, or does not fit, and give `whole` the result."""
        cdef Py_ssize_t index, last = self.count - 1, size = 2 * self.recursion.n_states
        cdef Buffer statistics
        cdef int seam
        for index in range(self.count):
            if self.kind in (WAVES, SERIAL) or self.kind == SPECULATED and not self.sweep_fits(index):
                self.run_from_truth(index)
            if value_of(self.pieces[index].tally) == -INFINITY:
                self.whole.tally.total = -INFINITY
                return 0
        for index in reversed(range(last)):
            if not self.trace_fits(index):
                self.pieces[index].closing, self.pieces[index].tail = self.seam(index + 1, TRACE_OUT), 0
                self.run_from_truth(index)

        cdef vd total = splat(0), error = splat(0)
        for index in range(self.count):
            add_compensated(&total, &error, splat(value_of(self.pieces[index].tally)))
        self.whole.tally = Tally(lane(total, 0), lane(error, 0), 1, 0)
        if self.whole.seams != NULL:
            for seam in range(<int>N_SEAMS):
                index = 0 if seam == SWEEP_IN or seam == TRACE_OUT else last
                memcpy(self.whole.seams + seam * size, self.seam(index, <Seam>seam), size * sizeof(double))
        if self.kind == WAVES and self.statistics != NULL:
            for statistics in self.wave_statistics:
                add_to(self.statistics, statistics.data, self.recursion.n_statistics)
        return 0


cdef Parts cut(Recursion recursion, Piece* whole, Py_ssize_t length, Kind kind, double* statistics, int workers):
    """Pieces of the given length, but for the last, which ends as `whole` does. If CONNECTED, it is one step."""
    cdef Parts parts = Parts.__new__(Parts)
    cdef Py_ssize_t index, covered = whole.length - (kind == CONNECTED)
    cdef Py_ssize_t count = (covered + length - 1) // length + (kind == CONNECTED)
    cdef Py_ssize_t seams = N_SEAMS * 2 * recursion.n_states
    cdef const double* closing = recursion.guessed_closing if kind != SERIAL and whole.closing != NULL else NULL
    parts.recursion, parts.whole, parts.count, parts.kind = recursion, whole, count, kind
    parts.statistics, parts.workers = statistics, workers
    parts.wave_statistics = [None] * count if kind == WAVES else None
    parts.storage = zeros(count * (seams + <Py_ssize_t>(sizeof(Piece) // sizeof(double)) + 2))
    parts.pieces = <Piece*>(parts.storage.data + count * seams)
    parts.repaired = <char*>(parts.pieces + count)
    for index in range(count):
        parts.pieces[index] = Piece(
            whole.start + min(index * length, covered), min(length, covered - index * length), 0, 0, whole.entry,
            closing, parts.storage.data + index * seams, Tally(0, 0, 1, 0))
    if kind == CONNECTED:
        parts.pieces[count - 1].length = 1
    parts.pieces[count - 1].closing = whole.closing
    return parts


cdef inline Py_ssize_t even_length(Py_ssize_t total, Py_ssize_t longest) noexcept nogil:
    """The length of equal pieces, none above `longest`."""
    return <Py_ssize_t>ceil(total / ceil(<double>total / longest))


cdef Py_ssize_t longest_overlap(Recursion recursion, Py_ssize_t length) noexcept nogil:
    if recursion.final_closing == NULL:
        return length // LANES
    return min(length // LANES, MAX_TRAIL // recursion.trail_size(True) // 3)


cdef Py_ssize_t measure_overlap(Recursion recursion, const Piece* whole) except -1:
    """Sweep a few stretches from two different starts until each pair merges. Zero if that takes too long."""
    cdef double serial_cost = whole.length * recursion.step_cost(False)
    # Forgetting is slower in some states than in others, so sample more of them where that costs next to nothing.
    cdef int n_probes = MANY_PROBES if whole.length >= 1 << 17 else FEW_PROBES
    cdef double probe_cost = recursion.step_cost(True) / recursion.effort * (FEW_PROBES // LANES)
    cdef double budget = serial_cost / (5 if recursion.chain.is_mixing else 10)  # a mixing chain does forget
    if recursion.chain.leaks:
        budget = serial_cost / 2  # the alternative is wide
    elif repays_transfer(recursion, whole.length):
        # Probes that never merge are likely to be in wide numbers, too.
        budget = whole.length * transfer_cost(recursion) / (10 if recursion.chain.is_mixing else 60)
    cdef Py_ssize_t longest = longest_overlap(recursion, whole.length)
    cdef Py_ssize_t limit = <Py_ssize_t>min(max(budget / probe_cost, 96), longest / recursion.overlap_margin)
    if serial_cost < WORTH_SPLITTING or limit < SHORTEST_PROBE:
        return 0
    cdef Py_ssize_t index, first, done, stage, slowest = 0, size = 2 * recursion.n_states
    cdef Py_ssize_t spacing = (whole.length - limit - SHORTEST_PROBE) // (n_probes // 2)
    cdef Buffer seams = zeros(n_probes * N_SEAMS * size)
    cdef Piece probes[MANY_PROBES]
    for index in range(n_probes):
        probes[index] = Piece(whole.start + SHORTEST_PROBE + index // 2 * spacing + spacing // 2, 0, index % 2 * 3, 0,
                              recursion.guessed_entry, NULL, seams.data + index * N_SEAMS * size, Tally(0, 0, 1, 0))
    cdef Round tasks = round_of(recursion, probes, FEW_PROBES, True, NULL)
    cdef bint merged
    # A few at a time, so that a recursion that never forgets wastes little.
    for first in range(0, n_probes, FEW_PROBES):
        tasks.pieces, done, merged, stage = probes + first, 0, False, max(<Py_ssize_t>SHORTEST_PROBE, slowest)
        while not merged:
            stage = min(stage, limit - done)
            if stage == 0:
                return 0
            for index in range(first, first + FEW_PROBES):
                probes[index].length = stage
            tasks.launch(0, 1)
            done, merged = done + stage, True
            for index in range(first, first + FEW_PROBES):
                probes[index].start += stage
                probes[index].lead, probes[index].entry = 0, probes[index].seams + <int>SWEEP_OUT * size
                if index % 2:
                    merged &= recursion.sweeps_agree(probes[index - 1].entry, probes[index].entry)
            stage = max(<Py_ssize_t>SHORTEST_PROBE, done // 3)
        slowest = done
    return <Py_ssize_t>(slowest * recursion.overlap_margin)


cdef Py_ssize_t piece_length(Recursion recursion, Py_ssize_t total, Py_ssize_t overlap) noexcept nogil:
    """Long enough to make the overlap cheap, yet short enough to stay in cache and to give threads several groups."""
    cdef Py_ssize_t trail = recursion.trail_size(True), n_groups
    cdef Py_ssize_t longest = max(32 * overlap, CACHED_TRAIL // trail if trail else 1 << 14)
    cdef double lane_steps = <double>total / LANES
    cdef double affordable = lane_steps * recursion.step_cost(True) / WORTH_A_TASK
    if trail:
        longest = min(longest, MAX_TRAIL // trail - overlap)
    n_groups = <Py_ssize_t>ceil(lane_steps / longest)
    if n_groups > 1 or min(affordable, lane_steps / (2 * overlap)) >= 2:
        n_groups += n_groups % 2
    while n_groups < 32 and 2 * n_groups <= min(affordable, lane_steps / (16 * overlap)):
        n_groups *= 2
    # An odd number of cache lines, so that the lanes' streams do not compete for the same sets.
    return (<Py_ssize_t>ceil(max(lane_steps / n_groups, overlap)) + 7) // 16 * 16 + 8


cdef Parts speculate(Recursion recursion, Piece* whole, Py_ssize_t overlap, double* statistics, int workers):
    cdef Py_ssize_t index, remaining, length = piece_length(recursion, whole.length, overlap)
    cdef Parts parts = cut(recursion, whole, length, SPECULATED, statistics, workers)
    cdef Piece* piece
    # A few more steps cost a long piece little, and save repairs.
    overlap = max(overlap, length // 24)
    for index in range(parts.count):
        piece = parts.pieces + index
        if index > 0:
            piece.entry, piece.lead = recursion.guessed_entry, overlap
        if whole.closing != NULL:
            piece.tail = overlap
            remaining = whole.start + whole.length - piece.start - piece.length
            if remaining <= overlap and whole.closing != recursion.guessed_closing:
                piece.tail, piece.closing = remaining, whole.closing
    return parts


cdef bint solve_in_lanes(Recursion recursion, Piece* whole, double* statistics, int workers) except -1:
    """False if the recursion forgets too slowly for that."""
    cdef Py_ssize_t index, misfits, overlap = measure_overlap(recursion, whole)
    cdef double rate, previous_rate = INFINITY, work = whole.length * recursion.step_cost(True) / LANES
    cdef Parts parts
    cdef Round tasks
    if overlap == 0:
        return False
    while True:
        parts = speculate(recursion, whole, overlap, statistics, workers)
        tasks = round_of(recursion, parts.pieces, parts.count, True, statistics)
        tasks.launch(work, workers)
        misfits = parts.count_misfits()
        rate = <double>misfits / parts.count
        overlap = 3 * parts.pieces[1].lead
        # Repairs are serial. Another round is cheaper, if a longer overlap helps at all.
        if (rate * whole.length * recursion.step_cost(False) < work or rate > previous_rate / 2
                or overlap > longest_overlap(recursion, whole.length)):
            break
        previous_rate = rate
    parts.join()
    if statistics != NULL and value_of(whole.tally) > -INFINITY:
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
    cdef Py_ssize_t length = min(piece_length(recursion, whole.length, SHORTEST_PROBE), <Py_ssize_t>LONGEST_CONNECTED)
    cdef Parts parts = cut(recursion, whole, length, CONNECTED, statistics, workers)
    cdef Py_ssize_t index, last = parts.count - 1
    cdef double log_scale = 0
    cdef Round tasks
    if not connect(recursion, parts.pieces, parts.count, &log_scale, workers):
        return False
    if whole.closing != NULL or recursion.leaves_rows and recursion.final_closing == NULL:
        tasks = round_of(recursion, parts.pieces, parts.count, True, statistics)
        tasks.launch(whole.length * recursion.step_cost(True) / LANES, workers)
        tasks.collect()
    else:
        run_alone(recursion, parts.pieces + last, NULL)
    for index in range(0 if recursion.maximises else last):
        parts.pieces[index].tally = Tally(log_scale if index == 0 else 0, 0, 1, 0)
    parts.join()
    return True


cdef bint solve_with_leaks(Recursion recursion, Piece* whole, int workers) except -1:
    """A whole sequence, under the chain with a tiny floor, which forgets if the data tells the states apart.

    The floor only adds paths, whose share of the likelihood is at least in proportion to it. So if a floor far higher
    hardly changes the likelihood, they hold under LEAK / HIGHER_LEAK of it. False if they may hold more.
    """
    cdef Chain chain = recursion.chain
    cdef Piece rough = whole[0], fine = whole[0]
    rough.closing = NULL
    try:
        recursion.chain = chain.leaky(HIGHER_LEAK)
        if not solve_in_lanes(recursion, &rough, NULL, workers):
            return False
        recursion.chain, recursion.negligible = chain.leaky(LEAK), LEAK / HIGHER_LEAK
        if not solve_in_lanes(recursion, &fine, NULL, workers):
            return False
    finally:
        recursion.chain, recursion.negligible = chain, 0
    if not fabs(value_of(rough.tally) - value_of(fine.tally)) < 1e-3:
        return False
    whole.tally = fine.tally
    return True


cdef bint may_leak(Recursion recursion, const Piece* whole, const double* statistics) noexcept:
    """Only the likelihood and the posterior are bounded by that share. A few states are quicker by transfer."""
    return (recursion.takes_leaks and whole.seams == NULL and statistics == NULL and whole.length >= 2048
            and whole.entry == recursion.start_entry and whole.closing == recursion.final_closing
            and 4 < recursion.n_states <= 1024 and not (recursion.chain.is_mixing or recursion.chain.varies))


cdef int solve(Recursion recursion, Piece* whole, double* statistics, int workers) except -1:
    """Do what run_alone would, as fast as the data allows.

    A guessed closing asks for a look ahead past the piece. If that would be of no use, the closing is set to NULL
    and the piece is only swept.
    """
    cdef Py_ssize_t longest = min(<int>LONGEST_WAVE, max(WAVE_ENTRIES // recursion.n_states, 1 << 14))
    if whole.length > longest:
        return cut(recursion, whole, even_length(whole.length, longest), WAVES, statistics, workers).join()
    if not recursion.is_serial and solve_in_lanes(recursion, whole, statistics, workers):
        return 0
    if may_leak(recursion, whole, statistics) and solve_with_leaks(recursion, whole, workers):
        return 0
    if whole.closing == recursion.guessed_closing:
        whole.closing = NULL
    if not recursion.is_serial and solve_by_transfer(recursion, whole, statistics, workers):
        return 0
    if whole.closing == NULL:
        return run_alone(recursion, whole, NULL)
    # A trail that leaves the cache costs less than sweeping twice, if the steps are dear.
    cdef Py_ssize_t trail = recursion.trail_size(False)
    longest = max((MAX_TRAIL if recursion.step_cost(False) > trail / 4 else SERIAL_TRAIL) // trail, 64)
    if whole.length <= longest:
        return run_alone(recursion, whole, statistics)
    return cut(recursion, whole, longest, SERIAL, statistics, workers).join()
