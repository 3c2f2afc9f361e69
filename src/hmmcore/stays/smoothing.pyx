"""The smoother of a semi-Markov chain. It carries the posterior of the cells back, in plain numbers.

The chance that a stay ends at a step is shared among the cells as they made up that exit, and the chance that one begins
among the exits as they made up that entry. Nothing is subtracted, and no number exceeds one.

A vector is -1, for the filter's own law; or else a zero, each state's number of cells and its tail, and then the cells.
"""

from libc.math cimport fabs
from libc.string cimport memset

from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LANES, LOWEST, if_less, lane, splat, sum_lanes, times_power_of_two, vd
from hmmcore.engine.pieces cimport OUTERMOST
from hmmcore.engine.recursion cimport in_body
from hmmcore.stays.laws cimport Stay
from hmmcore.stays.numbers cimport (
    Wide,
    Wides,
    entry_of,
    first_lanes,
    later,
    over,
    plus,
    share_of,
    times,
    vector_at,
    whole_vectors,
    zero,
)
from hmmcore.stays.sums cimport (
    Record,
    Step,
    Window,
    as_wides,
    cells_at,
    last_products,
    mass_of,
    products_at,
    step_at,
    write_masses,
)


cdef enum:
    SHEET_SIZE = 8  # doubles

cdef double SEAM_TOLERANCE = 2.0 ** -42
cdef double NEGLIGIBLE = 2.0 ** -500  # at a seam
cdef double NEGLIGIBLE_COUNT = 1e-20  # of the stays that a sequence's end has cut short


cdef inline double sum_of(const double* values, Py_ssize_t count) noexcept nogil:
    if count <= 0:
        return 0
    cdef Py_ssize_t index
    cdef Py_ssize_t last = whole_vectors(count)
    cdef vd total = first_lanes(count - last, vector_at(values, last), 0)
    cdef vd other = splat(0)
    for index in range(last // LANES):
        total, other = other, total + vector_at(values, index * LANES)
    return lane(sum_lanes(total + other), 0)


cdef inline double share_out(Wides cells, const Stay* stay, Wide factor, Py_ssize_t count, double* posteriors,
                             double* counts) noexcept nogil:
    """Add the stays that end here to their cells' posteriors, and to any counts. Returns the sum of the former."""
    cdef Py_ssize_t index
    cdef Py_ssize_t last = whole_vectors(count) // LANES
    cdef vd ended
    cdef vd total = splat(0)
    for index in range(last + 1):
        if index < last:
            ended = products_at(cells, stay.chances, factor, index * LANES)
        else:
            ended = last_products(cells, stay.chances, factor, index * LANES, count)
        if counts != NULL:
            (<vd*>counts)[index] += ended
        ended += (<vd*>posteriors)[index]
        (<vd*>posteriors)[index] = ended
        total += ended
    return lane(sum_lanes(total), 0)


cdef class Smoothing(Sums):
    """After what Sums has, work.own has a Sheet and its arrays."""

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t size = self.first_size(n_saved) + SHEET_SIZE
        size += self.laws.width * ((sizeof(Posterior) + sizeof(Tally)) // sizeof(double) + 2 * self.n_states)
        for j in range(self.n_states):
            size += padded(self.laws.window + 1) + n_saved + self.laws.stays[j].n_cells + 2 * LANES
        return size

    cdef void lay_out(self, Work* work) noexcept nogil:
        """With zeros for the steps that the first pass has taken."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef Py_ssize_t j, size
        cdef Py_ssize_t n = self.n_states
        sheet.posteriors = <Posterior*>(<double*>sheet + SHEET_SIZE)
        sheet.tallies = <Tally*>(sheet.posteriors + self.laws.width)
        sheet.jumps = <double*>(sheet.tallies + self.laws.width)
        sheet.moves = sheet.jumps + n * self.laws.width
        sheet.pitch = padded(self.laws.window + 1)
        sheet.n_lengths = 0
        cdef double* counts = sheet.moves + n * self.laws.width
        cdef double* memory = counts + n * sheet.pitch
        cdef double* end = memory if work.statistics != NULL else counts
        memset(sheet.tallies, 0, (end - <double*>sheet.tallies) * sizeof(double))
        for j in range(n):
            size = work.step + self.laws.stays[j].n_cells + 2 * LANES
            memset(memory, 0, size * sizeof(double))
            sheet.posteriors[j] = Posterior(cells=memory + work.step, tail=0, ending=0, counts=counts + j * sheet.pitch)
            memory += size

    cdef void close_at(self, Work* work, Py_ssize_t end) noexcept nogil:
        """Begin from the filter's own law after step end - 1. The cells beyond its live ones must be zero."""
        cdef const Record* records = step_at(self, work, end - 1).records
        cdef Posterior* posterior
        cdef const Stay* stay
        cdef Window window
        cdef Wide total = zero()
        cdef Py_ssize_t j
        for j in range(self.n_states):
            window = Window(cells=cells_at(self, work, j, end), n_live=records[j].n_live, scale=records[j].scale,
                            tail=records[j].tail, floor=NULL, top=NULL, end=NULL)
            total = plus(total, mass_of(&window, self.laws.stays + j))
        for j in range(self.n_states):
            stay = self.laws.stays + j
            posterior = sheet_of(self, work).posteriors + j
            write_masses(cells_at(self, work, j, end), records[j].n_live, stay, over(records[j].scale, total),
                         posterior.cells - end)
            posterior.tail = share_of(times(records[j].tail, entry_of(stay.survivals, self.laws.window)), total)

    cdef void put_second(self, Work* work, const double* vector) noexcept nogil:
        cdef const double* cells = vector + 1 + 2 * self.n_states
        cdef Posterior* posterior
        cdef Py_ssize_t j, k, count
        self.lay_out(work)
        if vector[0] < 0:
            self.close_at(work, work.step)
            return
        for j in range(self.n_states):
            posterior = sheet_of(self, work).posteriors + j
            count = min(<Py_ssize_t>vector[1 + 2 * j], self.laws.stays[j].n_cells)
            posterior.tail = vector[2 + 2 * j]
            for k in range(count):
                posterior.cells[k - work.step] = cells[k]
            cells += count

    cdef void get_second(self, const Work* work, double* vector) noexcept nogil:
        cdef double* cells = vector + 1 + 2 * self.n_states
        cdef const Posterior* posterior
        cdef const double* own
        cdef Py_ssize_t j, k, count
        cdef double total = 0
        for j in range(self.n_states):
            posterior = sheet_of(self, work).posteriors + j
            total += posterior.tail + sum_of(posterior.cells - work.step, self.laws.stays[j].n_cells)
        vector[0] = 0
        for j in range(self.n_states):
            posterior = sheet_of(self, work).posteriors + j
            own = posterior.cells - work.step
            count = self.laws.stays[j].n_cells
            while count > 0 and own[count - 1] == 0:
                count -= 1
            vector[1 + 2 * j] = count
            vector[2 + 2 * j] = posterior.tail / total
            for k in range(count):
                cells[k] = own[k] / total
            cells += count

    cdef bint second_passes_agree(self, const double* left, const double* right) noexcept nogil:
        cdef const double* left_cells = left + 1 + 2 * self.n_states
        cdef const double* right_cells = right + 1 + 2 * self.n_states
        cdef Py_ssize_t j, k, n_left, n_right
        if left[0] != 0 or right[0] != 0:
            return False
        for j in range(self.n_states):
            n_left = <Py_ssize_t>left[1 + 2 * j]
            n_right = <Py_ssize_t>right[1 + 2 * j]
            if not is_close(left[2 + 2 * j], right[2 + 2 * j]):
                return False
            for k in range(max(n_left, n_right)):
                if not is_close(left_cells[k] if k < n_left else 0, right_cells[k] if k < n_right else 0):
                    return False
            left_cells += n_left
            right_cells += n_right
        return True

    cdef void undo_jumps(self, Work* work, Py_ssize_t time, bint counts, bint is_observed) noexcept nogil:
        """From the stays that begin after this step to those that end with it."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef Step step = step_at(self, work, time)
        cdef Wides exits = as_wides(step.exits)
        cdef Wides row
        cdef vd* shares = work.spare  # each beginning, over its entry's mantissa
        cdef vd jumps, total
        cdef Py_ssize_t i, k, at
        cdef Py_ssize_t n_vectors = self.laws.width // LANES
        shares[n_vectors - 1] = splat(0)
        for i in range(self.n_states):
            (<double*>shares)[i] = sheet.posteriors[i].cells[-time - 1]
        for k in range(n_vectors):
            shares[k] = if_less(splat(LOWEST), step.entries.exponent[k], shares[k] / step.entries.mantissa[k], splat(0))
        for i in range(self.n_states):
            total = splat(0)
            row = later(self.laws.jumps, i * self.laws.width)
            for k in range(n_vectors):
                jumps = times_power_of_two(
                    shares[k] * vector_at(row.mantissas, k * LANES) * exits.mantissas[i],
                    vector_at(row.exponents, k * LANES) + exits.exponents[i] - step.entries.exponent[k])
                total += jumps
                at = i * n_vectors + k
                if counts:
                    (<vd*>sheet.jumps)[at] += jumps
                if counts and is_observed:
                    (<vd*>sheet.moves)[at] += jumps
            sheet.posteriors[i].ending = lane(sum_lanes(total), 0)

    cdef void step_back(self, Work* work, Py_ssize_t time, bint counts, bint is_last, double* law) noexcept nogil:
        """Over one saved step, whose posterior goes to a padded row."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef const Record* record = step_at(self, work, time).records
        cdef Posterior* posterior = sheet.posteriors
        cdef const Stay* stay = self.laws.stays
        cdef double* cells
        cdef double from_tail
        cdef double total = 0
        cdef Py_ssize_t j, n_young, n_mature
        self.undo_jumps(work, time, counts, not is_last)
        (<vd*>law)[self.laws.width // LANES - 1] = splat(0)
        for j in range(self.n_states):
            cells = posterior.cells - time
            n_young = min(stay.minimum - 1, record.n_exiting)
            n_mature = record.n_exiting - n_young
            from_tail = posterior.ending * record.tail_exit_share
            law[j] = posterior.tail + from_tail + sum_of(cells, n_young)
            if n_mature > 0:
                law[j] += share_out(later(cells_at(self, work, j, time), n_young), stay,
                                    times(record.to_exit_share, Wide(posterior.ending, 0)), n_mature, cells + n_young,
                                    posterior.counts if counts else NULL)
            if counts:
                sheet.n_lengths = max(sheet.n_lengths, n_mature)
                sheet.tallies[j].n_prolonged += posterior.tail
                sheet.tallies[j].n_ended += from_tail
                sheet.moves[j * self.laws.width + j] += 0 if is_last else max(law[j] - posterior.ending, 0.0)
            posterior.tail += from_tail
            cells[stay.n_cells - 1] = posterior.tail * record.arrival_share
            posterior.tail *= record.tail_share
            total += law[j]
            record += 1
            posterior += 1
            stay += 1
        # The sum is one but for rounding. Dividing by it keeps every probability at most one.
        for j in range(self.laws.width // LANES):
            (<vd*>law)[j] = (<vd*>law)[j] / splat(total)

    cdef void count_open_stays(self, Work* work, Py_ssize_t end) noexcept nogil:
        """Those that go on after the last step count for each length that they may reach."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef const Record* records = step_at(self, work, end - 1).records
        cdef const Posterior* posterior
        cdef const Stay* stay
        cdef double going_on
        cdef Py_ssize_t j, d, n_mature
        for j in range(self.n_states):
            stay = self.laws.stays + j
            posterior = sheet.posteriors + j
            n_mature = records[j].n_live - (stay.minimum - 1)
            going_on = 0
            d = 1  # S(0) is one, whatever the law
            while d <= self.laws.window and (d < n_mature or going_on > NEGLIGIBLE_COUNT):
                going_on += posterior.cells[stay.minimum - 1 + d - end] if d < n_mature else 0
                if d < self.laws.window:
                    posterior.counts[d] += going_on * share_of(entry_of(stay.chances, d), entry_of(stay.survivals, d))
                    going_on *= share_of(entry_of(stay.survivals, d + 1), entry_of(stay.survivals, d))
                d += 1
            sheet.n_lengths = max(sheet.n_lengths, min(d, self.laws.window))
            sheet.tallies[j].n_open += posterior.tail + (going_on if d > self.laws.window else 0)

    cdef void hand_in(self, Work* work) noexcept nogil:
        """Add the piece's counts to the statistics: N rows of moves, and then the laws'."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef Py_ssize_t i, j
        cdef Py_ssize_t width = self.laws.width
        cdef double* of_laws = work.statistics + self.n_states * width
        for i in range(self.n_states):
            for j in range(self.n_states):
                work.statistics[i * width + j] += sheet.moves[i * width + j]
                of_laws[j * width + i] += sheet.jumps[i * width + j]
            if work.pieces.entry.mark == OUTERMOST and sheet.posteriors[i].tail > 0:
                sheet.tallies[i].n_prolonged += sheet.posteriors[i].tail / self.laws.stays[i].leaving
        self.laws.add_counts(sheet.posteriors.counts, sheet.pitch, sheet.n_lengths, sheet.tallies, of_laws)

    cdef void retreat(self, Work* work) noexcept nogil:
        cdef bint counts = work.statistics != NULL and in_body(work, 0)
        cdef Py_ssize_t end = work.step + work.block.n_steps
        cdef bint ends = work.pieces.closing.mark == OUTERMOST and end == work.pieces.length + work.pieces.look_ahead
        cdef int t
        if counts and ends:
            self.count_open_stays(work, end)
        for t in reversed(range(work.block.n_steps)):
            self.step_back(work, work.step + t, counts, ends and t == work.block.n_steps - 1,
                           <double*>(work.posterior + t * work.block.layout.stride))
        if counts and work.step == 0:
            self.hand_in(work)


cdef inline bint is_close(double left, double right) noexcept nogil:
    return fabs(left - right) <= SEAM_TOLERANCE * max(left, right) + NEGLIGIBLE
