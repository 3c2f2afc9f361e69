"""Viterbi's recursion for many states with a few arcs each, with the same ties as hmmcore.viterbi.

From the last step to the first, s[i] = e[column of i] + max over the arcs i -> j of (w + s'[j]).

Most arcs lie on a few diagonals, each of which is one shifted load for a vector of states. In a graph without such
order, "diagonal" d is each state's arc number d, and is gathered. Every diagonal after the first leaves one bit for
each state, so a plain ring leaves none. A state with an arc elsewhere is a *hub*. Hubs share vectors of their own, and
each leaves its choice in two bytes. A step passes over the states that cannot be reached yet, or can no longer finish,
as far as they lie at the two ends of the row.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport largest, layout_of, padded
from hmmcore.base.simd cimport (
    LANES,
    LOWEST,
    all_less,
    gathered,
    if_less,
    lane,
    lanes_less,
    lookup_by_low_bits,
    splat,
    vd,
    vmax,
)
from hmmcore.base.tables cimport INDEXER, on_grid
from hmmcore.trellis.path_tasks cimport LEAST_EXACT_SCORE, PathTasks
from hmmcore.trellis.scores cimport Columns, Scores, length_of, memory_of, score_at

from hmmcore.trellis.weights import rounded


cdef enum:
    MOST_DIAGONALS = 4
    SPARSEST_DIAGONAL = 8  # it must have an arc for one state in this many
    MOST_SMALL_HUBS = 4  # arcs are gathered if one state in this many would be a hub that has only a few
    MOST_BYTES = 1 << 30  # of one sequence's back-pointers

cdef enum Reading:
    # How a vector of states gets its scores from a step's table.
    IN_ORDER
    FROM_REGISTERS
    ONE_BY_ONE

cdef double STATE_COST = 0.3  # nanoseconds, at each step


cdef struct Band:
    Py_ssize_t n_vectors
    Py_ssize_t shifts[MOST_DIAGONALS]  # from source to target, rising
    const int32_t* targets  # or else, for each vector, each diagonal's
    const int32_t* slots  # in the table, for each state
    # Vectors that are alike share one pattern, which stays in cache: each diagonal's weights, then slots plus INDEXER.
    const vd* patterns
    const int32_t* pattern_starts  # for each vector

cdef struct Step:
    Py_ssize_t first, end  # vectors
    const double* table
    const double* later
    vd* scores
    vd* hub_scores
    uint8_t* bits


cdef inline vd onward(bint gathers, int n_diagonals, const Band* band, const double* later, Py_ssize_t k,
                      int d) noexcept nogil:
    if gathers:
        return gathered(later, <const int*>band.targets + (k * n_diagonals + d) * LANES)
    return (<const vd*>(later + band.shifts[d]))[k]


cdef inline void step_diagonals(Reading reading, bint gathers, int n_diagonals, Band band, Step step) noexcept nogil:
    cdef double table[2 * LANES]  # which the compiler can keep in registers
    cdef const vd* pattern
    cdef vd best, candidate
    cdef Py_ssize_t k
    cdef int d
    if reading == FROM_REGISTERS:
        for d in range(2 * LANES):
            table[d] = step.table[d]
    for k in range(step.first, step.end):
        pattern = band.patterns + band.pattern_starts[k]
        best = onward(gathers, n_diagonals, &band, step.later, k, 0) + pattern[0]
        for d in range(1, n_diagonals):
            candidate = onward(gathers, n_diagonals, &band, step.later, k, d) + pattern[d]
            step.bits[k * (n_diagonals - 1) + d - 1] = lanes_less(best, candidate)
            best = vmax(candidate, best)
        if reading == IN_ORDER:
            step.scores[k] = best + (<const vd*>step.table)[k]
        elif reading == FROM_REGISTERS:
            step.scores[k] = best + lookup_by_low_bits(table, pattern[n_diagonals])
        else:
            step.scores[k] = best + gathered(step.table, <const int*>band.slots + k * LANES)


cdef inline void step_of_size(Reading reading, bint gathers, int n_diagonals, Band band, Step step) noexcept nogil:
    if n_diagonals == 1:
        step_diagonals(reading, gathers, 1, band, step)
    elif n_diagonals == 2:
        step_diagonals(reading, gathers, 2, band, step)
    elif n_diagonals == 3:
        step_diagonals(reading, gathers, 3, band, step)
    else:
        step_diagonals(reading, gathers, MOST_DIAGONALS, band, step)


cdef inline void step_band(Reading reading, int n_diagonals, Band band, Step step) noexcept nogil:
    if band.targets == NULL:
        step_of_size(reading, False, n_diagonals, band, step)
    else:
        step_of_size(reading, True, n_diagonals, band, step)


cdef inline void offer(vd candidate, double target, vd* best, vd* chosen) noexcept nogil:
    chosen[0] = if_less(best[0], candidate, splat(target), chosen[0])
    best[0] = vmax(candidate, best[0])


cdef Buffer buffer_of(values):
    cdef Buffer buffer = zeros(values.size)
    buffer.array[:] = values.ravel()
    return buffer


cdef object hubs_for(sources, is_in_band, Py_ssize_t n):
    is_hub = np.zeros(n, bool)
    is_hub[sources[~is_in_band]] = True
    return is_hub


cdef object spans_within(sources, targets, weights, Py_ssize_t n):
    """Row d bounds the vectors of the states that lie within d arcs of one whose weight, if it has any, is finite."""
    order = np.argsort(sources, kind="stable")
    cdef const int64_t[::1] starts = np.searchsorted(sources[order], np.arange(n + 1)).astype(np.int64)
    cdef const int64_t[::1] ends = targets[order].astype(np.int64)
    is_seen = np.ones(n, bool) if weights is None else weights > -INFINITY
    cdef uint8_t[::1] seen = is_seen.view(np.uint8)
    cdef int64_t[::1] queue = np.resize(np.flatnonzero(is_seen), n).astype(np.int64)
    cdef int64_t[:, ::1] spans = np.zeros((n + 1, 2), np.int64)
    cdef Py_ssize_t at, arc, level_end
    cdef Py_ssize_t n_queued = np.count_nonzero(is_seen)
    cdef Py_ssize_t done = 0
    cdef Py_ssize_t distance = 0
    cdef int64_t first = n
    cdef int64_t end = 0
    while done < n_queued:
        level_end = n_queued
        for at in range(done, level_end):
            first = min(first, queue[at] // LANES)
            end = max(end, queue[at] // LANES + 1)
            for arc in range(starts[queue[at]], starts[queue[at] + 1]):
                if not seen[ends[arc]]:
                    seen[ends[arc]] = True
                    queue[n_queued] = ends[arc]
                    n_queued += 1
        done = level_end
        spans[distance, 0] = first
        spans[distance, 1] = end
        distance += 1
    return spans.base[:max(distance, 1)].copy()


cdef class Arcs:
    """Arcs(matrix, initial, final, columns), from a checked CSR matrix of log-weights and at most 65,536 states.

    It has at least one arc, and none above zero. Any of the others may be None.
    """

    cdef Py_ssize_t n_states
    cdef const int64_t[::1] starts
    cdef const int32_t[::1] targets
    cdef const double[::1] weights
    cdef const double[::1] initial, final
    cdef const int32_t[::1] used  # the columns, each with a slot in a step's table
    cdef const int32_t[::1] slots
    cdef Reading reading
    cdef const int64_t[:, ::1] reached, finishing  # as spans_within() gives them

    cdef Band band
    cdef int n_diagonals
    cdef Py_ssize_t margin  # of -inf on either side of a row of scores, for the shifts
    cdef bint works_in_place  # since no diagonal reads a state before its own

    cdef Py_ssize_t n_hubs
    cdef const int32_t[::1] hubs
    cdef const int32_t[::1] hub_numbers  # for each state, or -1
    cdef const int64_t[::1] hub_starts  # each vector of hubs has an entry for each target of any of them
    cdef const int32_t[::1] hub_targets
    cdef const vd* hub_weights
    cdef list owners

    def __init__(self, tuple matrix, initial, final, columns):
        starts, targets, weights = matrix
        self.starts, self.targets, self.weights = matrix
        self.n_states = n = len(starts) - 1
        self.initial = np.zeros(n) if initial is None else initial
        self.final = np.zeros(n) if final is None else final
        self.owners = []
        sources = np.repeat(np.arange(n), np.diff(starts))
        self.reached = spans_within(sources, targets, initial, n)
        self.finishing = spans_within(targets, sources, final, n)
        self.place_columns(np.arange(n) if columns is None else columns)

        shifts, counts = np.unique(targets - sources, return_counts=True)
        fullest = np.argsort(-counts, kind="stable")[:MOST_DIAGONALS]
        shifts = np.sort(shifts[fullest[:max(np.count_nonzero(counts * SPARSEST_DIAGONAL >= n), 1)]])
        is_hub = hubs_for(sources, np.isin(targets - sources, shifts), n)
        degrees = np.diff(starts)
        if np.count_nonzero(is_hub & (degrees <= MOST_DIAGONALS)) * MOST_SMALL_HUBS < n:
            diagonals = np.searchsorted(shifts, targets - sources)
            self.place_shifts(shifts)
        else:
            diagonals = np.arange(len(sources)) - starts[sources]
            self.n_diagonals = np.count_nonzero(np.bincount(diagonals)[:MOST_DIAGONALS] * SPARSEST_DIAGONAL >= n)
            is_hub = degrees > self.n_diagonals
            self.place_targets(sources, diagonals, ~is_hub[sources])
        of_hubs = is_hub[sources]
        self.place_patterns(sources[~of_hubs], diagonals[~of_hubs], rounded(weights[~of_hubs]))
        self.place_hubs(is_hub, sources[of_hubs], targets[of_hubs], rounded(weights[of_hubs]))

    cdef const vd* kept(self, values) except NULL:
        cdef Buffer buffer = buffer_of(values)
        self.owners.append(buffer)
        return <const vd*>buffer.data

    cdef int place_columns(self, columns) except -1:
        used, slots = np.unique(columns, return_inverse=True)
        self.reading = FROM_REGISTERS if len(used) <= 2 * LANES else ONE_BY_ONE
        if len(used) == self.n_states:
            self.reading = IN_ORDER
            used, slots = columns, np.arange(self.n_states)
        slots = np.resize(slots, padded(self.n_states))
        self.used = used.astype(np.int32)
        self.slots = slots.astype(np.int32)
        self.band.slots = &self.slots[0]
        self.band.n_vectors = len(slots) // LANES
        return 0

    cdef int place_shifts(self, shifts) except -1:
        cdef int d
        self.n_diagonals = len(shifts)
        self.margin = padded(np.abs(shifts).max())
        self.works_in_place = shifts[0] >= 0
        for d in range(self.n_diagonals):
            self.band.shifts[d] = shifts[d]
        return 0

    cdef int place_targets(self, sources, diagonals, is_in_band) except -1:
        table = np.zeros((self.band.n_vectors, self.n_diagonals, LANES), np.int32)
        sources = sources[is_in_band]
        table[sources // LANES, diagonals[is_in_band], sources % LANES] = np.asarray(self.targets)[is_in_band]
        self.owners.append(table)
        self.band.targets = <const int32_t*>memory_of(table)
        return 0

    cdef int place_patterns(self, sources, diagonals, weights) except -1:
        cdef Py_ssize_t size = self.n_diagonals + (self.reading == FROM_REGISTERS)
        table = np.full((self.band.n_vectors, size, LANES), -INFINITY)
        table[sources // LANES, diagonals, sources % LANES] = weights
        if self.reading == FROM_REGISTERS:
            table[:, self.n_diagonals] = np.reshape(self.slots, (-1, LANES)) + INDEXER
        numbers = {}
        starts = np.array([numbers.setdefault(pattern.tobytes(), len(numbers)) * size for pattern in table], np.int32)
        self.owners.append(starts)
        self.band.pattern_starts = <const int32_t*>memory_of(starts)
        self.band.patterns = self.kept(np.frombuffer(b"".join(numbers)))
        return 0

    cdef int place_hubs(self, is_hub, sources, targets, weights) except -1:
        numbers = np.where(is_hub, np.cumsum(is_hub) - 1, -1)
        self.hubs = np.flatnonzero(is_hub).astype(np.int32)
        self.hub_numbers = numbers.astype(np.int32)
        self.n_hubs = self.hubs.shape[0]
        keys, entries = np.unique(numbers[sources] // LANES * self.n_states + targets, return_inverse=True)
        vectors = np.arange(padded(self.n_hubs) // LANES + 1)
        self.hub_starts = np.searchsorted(keys // self.n_states, vectors).astype(np.int64)
        self.hub_targets = (keys % self.n_states).astype(np.int32)
        table = np.full((len(keys), LANES), -INFINITY)
        table[entries, numbers[sources] % LANES] = weights
        self.hub_weights = self.kept(table)
        return 0

    cdef inline Py_ssize_t band_bytes(self) noexcept nogil:
        return (self.band.n_vectors * (self.n_diagonals - 1) + 1) // 2 * 2

    cdef inline Py_ssize_t step_bytes(self) noexcept nogil:
        """Of back-pointers: the band's, and then the hubs'."""
        return self.band_bytes() + self.n_hubs * sizeof(uint16_t)

    cdef void step_hubs(self, Step step) noexcept nogil:
        """Fill step.hub_scores, without the hubs' own columns."""
        cdef uint16_t* choices = <uint16_t*>(step.bits + self.band_bytes())
        cdef const int32_t* targets = &self.hub_targets[0]
        cdef const vd* weights = self.hub_weights
        cdef vd best, chosen, other_best, other_chosen
        cdef Py_ssize_t k, entry, first, half, hub
        for k in range(self.hub_starts.shape[0] - 1):
            # The two halves of the entries side by side, so that each comparison need not wait for the last.
            best = other_best = splat(-INFINITY)
            chosen = other_chosen = splat(0)
            first = self.hub_starts[k]
            half = (self.hub_starts[k + 1] - first) // 2
            for entry in range(first, self.hub_starts[k + 1] - half):
                offer(splat(step.later[targets[entry]]) + weights[entry], targets[entry], &best, &chosen)
                offer(splat(step.later[targets[entry + half]]) + weights[entry + half], targets[entry + half],
                      &other_best, &other_chosen)
            chosen = if_less(best, other_best, other_chosen, chosen)
            step.hub_scores[k] = vmax(other_best, best)
            for hub in range(k * LANES, min((k + 1) * LANES, self.n_hubs)):
                choices[hub] = <uint16_t>lane(chosen, hub % LANES)

    cdef void take_step(self, Step step) noexcept nogil:
        cdef Py_ssize_t hub
        if self.n_hubs > 0:
            self.step_hubs(step)
        if self.reading == IN_ORDER:
            step_band(IN_ORDER, self.n_diagonals, self.band, step)
        elif self.reading == FROM_REGISTERS:
            step_band(FROM_REGISTERS, self.n_diagonals, self.band, step)
        else:
            step_band(ONE_BY_ONE, self.n_diagonals, self.band, step)
        for hub in range(self.n_hubs):
            (<double*>step.scores)[self.hubs[hub]] = ((<double*>step.hub_scores)[hub]
                                                      + step.table[self.slots[self.hubs[hub]]])

    cdef Py_ssize_t arc_taken(self, Py_ssize_t state, const uint8_t* bits) noexcept nogil:
        """By a step's back-pointers."""
        cdef Py_ssize_t d, target
        cdef Py_ssize_t diagonal = 0
        cdef Py_ssize_t arc = self.starts[state]
        if self.hub_numbers[state] >= 0:
            target = (<const uint16_t*>(bits + self.band_bytes()))[self.hub_numbers[state]]
        else:
            for d in range(1, self.n_diagonals):
                if bits[state // LANES * (self.n_diagonals - 1) + d - 1] >> state % LANES & 1:
                    diagonal = d
            if self.band.targets != NULL:
                return arc + diagonal
            target = state + self.band.shifts[diagonal]
        while self.targets[arc] != target:
            arc += 1
        return arc

    def best_paths(self, Scores scores not None, int workers):
        """The paths and their log-weights or -inf, as PathTasks gives them; or None if that needs too much memory."""
        cdef ArcTasks tasks = ArcTasks.__new__(ArcTasks)
        cdef Py_ssize_t sequence
        cdef Py_ssize_t longest = 0
        for sequence in range(scores.n_sequences):
            longest = max(longest, length_of(scores, sequence))
        if longest * self.step_bytes() > MOST_BYTES:
            return None
        tasks.arcs = self
        tasks.scores = scores
        tasks.row_size = padded(self.n_states) + 2 * self.margin
        tasks.table_size = max(padded(self.used.shape[0]), 2 * LANES)
        tasks.scratch_size = (2 * tasks.row_size + tasks.table_size + padded(self.n_hubs)
                              + longest * self.step_bytes() // sizeof(double) + 1)
        return tasks.decode_all(<double>scores.length * self.n_states * STATE_COST, workers)


cdef class ArcTasks(PathTasks):
    """The scratch holds two rows of scores, a step's table, the hubs' scores, and the back-pointers."""

    cdef Arcs arcs
    cdef Py_ssize_t row_size, table_size

    cdef bint fill_table(self, Py_ssize_t sequence, Py_ssize_t t, double* table) noexcept nogil:
        """With the step's scores, measured from their best, on the grid. False if one is invalid."""
        cdef Py_ssize_t k
        cdef Py_ssize_t count = self.arcs.used.shape[0]
        cdef Columns columns = Columns(count, NULL)
        cdef bint is_valid = True
        cdef vd* vectors = <vd*>table
        if self.scores.columns.indices != NULL:
            columns.indices = &self.arcs.used[0]
        self.scores.copy_rows(sequence, t, 1, columns, table, 0)
        if table[0] != table[0]:
            self.scores.settle_missing(table, count)
        cdef vd top = on_grid(largest(layout_of(count, False), vectors))
        for k in range(padded(count) // LANES):
            is_valid &= all_less(vectors[k], splat(INFINITY))
            vectors[k] = on_grid(vectors[k]) - top
        return is_valid

    cdef double decode(self, Py_ssize_t sequence, double* scratch, int worker) noexcept nogil:
        cdef Py_ssize_t t, i, since, left
        cdef Py_ssize_t length = length_of(self.scores, sequence)
        cdef Py_ssize_t n = self.arcs.n_states
        cdef double* scores = scratch + self.arcs.margin
        cdef double* later = scores if self.arcs.works_in_place else scores + self.row_size
        cdef double* table = scratch + 2 * self.row_size
        cdef double* hub_scores = table + self.table_size
        cdef uint8_t* pointers = <uint8_t*>(hub_scores + padded(self.arcs.n_hubs))
        cdef double final_top = -INFINITY
        if length == 0:
            return 0
        for i in range(2 * self.row_size + self.table_size):
            scratch[i] = -INFINITY
        if not self.fill_table(sequence, length - 1, table):
            return -INFINITY
        for i in range(n):
            final_top = max(final_top, self.arcs.final[i])
        for i in range(n):
            scores[i] = table[self.arcs.slots[i]] + gap_on_grid(self.arcs.final[i], final_top)
        for t in range(length - 2, -1, -1):
            scores, later = later, scores
            if not self.fill_table(sequence, t, table) or self.interrupted(worker, n * STATE_COST):
                return -INFINITY
            # What is passed over is either -inf from the start, or is never read by a state that can be reached.
            since = min(t, self.arcs.reached.shape[0] - 1)
            left = min(length - 1 - t, self.arcs.finishing.shape[0] - 1)
            self.arcs.take_step(Step(first=max(self.arcs.reached[since, 0], self.arcs.finishing[left, 0]),
                                     end=min(self.arcs.reached[since, 1], self.arcs.finishing[left, 1]),
                                     table=table, later=later, scores=<vd*>scores, hub_scores=<vd*>hub_scores,
                                     bits=pointers + t * self.arcs.step_bytes()))
        return self.backtrack(sequence, scores, pointers)

    cdef double backtrack(self, Py_ssize_t sequence, const double* scores, const uint8_t* pointers) noexcept nogil:
        cdef int32_t* path = self.path + self.scores.bounds[sequence]
        cdef Py_ssize_t t, i, arc
        cdef Py_ssize_t state = -1
        cdef double score
        cdef double best = LEAST_EXACT_SCORE
        cdef double initial_top = -INFINITY
        for i in range(self.arcs.n_states):
            initial_top = max(initial_top, self.arcs.initial[i])
        for i in range(self.arcs.n_states):
            score = scores[i] + gap_on_grid(self.arcs.initial[i], initial_top)
            if score > best:
                best = score
                state = i
        if state < 0:
            return -INFINITY
        cdef double log_prob = self.arcs.initial[state]
        for t in range(length_of(self.scores, sequence)):
            if t > 0:
                arc = self.arcs.arc_taken(state, pointers + (t - 1) * self.arcs.step_bytes())
                state = self.arcs.targets[arc]
                log_prob += self.arcs.weights[arc]
            path[t] = state
            score = score_at(self.scores, sequence, t, self.arcs.used[self.arcs.slots[state]])
            log_prob += score if score == score else 0
        return log_prob + self.arcs.final[state]


cdef inline double gap_on_grid(double weight, double top) noexcept nogil:
    return lane(on_grid(splat(weight)) - on_grid(splat(max(top, LOWEST))), 0)
