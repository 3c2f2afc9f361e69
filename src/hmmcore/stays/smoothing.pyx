"""The smoother of a semi-Markov chain. It carries the posterior of the cells back, in plain numbers.

The chance that a stay ends at a step is shared among the cells as they made up that exit, and the chance that one
begins among the exits as they made up that entry. Nothing is subtracted, and no number exceeds one.

A vector is -1, for the filter's own law; or else a zero, each state's number of cells, and then the cells.
"""

from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from hmmcore.base.layout cimport copy_row, padded
from hmmcore.base.simd cimport LANES, if_less, lane, splat, sum_lanes, times_power_of_two, vfma
from hmmcore.engine.pieces cimport OUTERMOST
from hmmcore.engine.recursion cimport in_body
from hmmcore.stays.cells cimport Window, first_to_exit, flatten, products_at, write_masses, write_products
from hmmcore.stays.laws cimport LEAP, Stay
from hmmcore.stays.numbers cimport (
    Wide,
    Wides,
    as_rows,
    as_wides,
    entry_of,
    first_lanes,
    later,
    over,
    plain,
    share_of,
    times,
    vector_at,
    whole_vectors,
)
from hmmcore.stays.sums cimport Frame, Leap, Record, Step, frame_of, step_of


cdef enum:
    SHEET_SIZE = 16  # doubles

cdef double SEAM_TOLERANCE = 2.0 ** -42
cdef double NEGLIGIBLE = 2.0 ** -60  # at a seam, where one side may have pruned a cell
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


cdef inline double unfold(Wides cells, const Stay* stay, const Record* record, double* posteriors) noexcept nogil:
    """Share the last cell's posterior among those that it took in. Returns the expected factors of the ratio."""
    cdef Py_ssize_t k
    cdef Py_ssize_t last = stay.n_cells - 1
    cdef double n_prolonged = 0
    write_products(later(cells, last), stay.powers, over(Wide(posteriors[last], 0), record.displaced),
                   record.n_unfolded - last, posteriors + last)
    for k in range(1, record.n_unfolded - last):
        n_prolonged += k * posteriors[last + k]
    return n_prolonged


cdef inline void divide_by(vd* posterior, WideRow weight, Py_ssize_t k, vd* mantissa, vd* exponent) noexcept nogil:
    """Vector k of a row of posteriors, over the weights that they belong to."""
    mantissa[0] = if_less(splat(0), weight.mantissa[k], posterior[k] / weight.mantissa[k], splat(0))
    exponent[0] = if_less(splat(0), weight.mantissa[k], -weight.exponent[k], splat(-INFINITY))


cdef inline void undo_jumps(Smoothing smoothing, Py_ssize_t n_vectors, Step step, vd* beginning, vd* spare, vd* ending,
                            vd* counts) noexcept nogil:
    """From the stays that begin after a step to those that end with it. `counts` may be NULL."""
    cdef WideRow arrivals = as_rows(smoothing.laws.arrivals)
    cdef Wides shares = as_wides(WideRow(spare, spare + n_vectors))
    cdef vd jumps, total
    cdef Py_ssize_t j, k, at
    for k in range(n_vectors):
        divide_by(beginning, step.entries, k, spare + k, spare + n_vectors + k)
    for k in range(n_vectors):
        total = splat(0)
        for j in range(smoothing.n_states):
            at = j * n_vectors + k
            jumps = times_power_of_two(arrivals.mantissa[at] * step.exits.mantissa[k] * shares.mantissas[j],
                                       arrivals.exponent[at] + step.exits.exponent[k] + shares.exponents[j])
            total += jumps
            if counts != NULL:
                counts[at] += jumps
        ending[k] = total


cdef inline void undo_steps(Smoothing smoothing, Py_ssize_t n_vectors, const Leap* leap, Sheet* sheet, vd* spare,
                            bint counts, bint is_last) noexcept nogil:
    """Those of a leap, with the states in the lanes."""
    cdef WideRow chances = as_rows(smoothing.laws.young_chances)
    cdef Step step, before
    cdef vd mantissa, exponent, ended, law, total
    cdef Py_ssize_t t, k, i, age
    for t in reversed(range(leap.n_steps)):
        step = step_of(leap, n_vectors, t)
        undo_jumps(smoothing, n_vectors, step, sheet.young + t * n_vectors, spare, sheet.ending,
                   (sheet.last_jumps if is_last else sheet.jumps) if counts else NULL)
        total = splat(0)
        for k in range(n_vectors):
            divide_by(sheet.ending, step.exits, k, &mantissa, &exponent)
            mantissa *= step.densities.mantissa[k]
            exponent += step.densities.exponent[k]
            law = splat(0)
            for i in reversed(range(t)):
                before = step_of(leap, n_vectors, i)
                age = (t - 1 - i) * n_vectors + k
                ended = times_power_of_two(mantissa * (before.entries.mantissa[k] * chances.mantissa[age]),
                                           exponent + (before.entries.exponent[k] + chances.exponent[age]))
                sheet.young[i * n_vectors + k] += ended
                law += sheet.young[i * n_vectors + k]
                if counts:
                    sheet.young_counts[age] += ended
                mantissa *= before.densities.mantissa[k]
                exponent += before.densities.exponent[k]
            sheet.shares.mantissa[t * n_vectors + k] = mantissa
            sheet.shares.exponent[t * n_vectors + k] = exponent
            sheet.earlier[k] += times_power_of_two(mantissa * step.earlier.mantissa[k],
                                                   exponent + step.earlier.exponent[k])
            law += sheet.earlier[k]
            if counts and not is_last:
                sheet.stays[k] += if_less(sheet.ending[k], law, law - sheet.ending[k], splat(0))
            sheet.laws[t * n_vectors + k] = law
            total += law
        # The sum is one but for rounding. Dividing by it keeps every probability at most one.
        total = sum_lanes(total)
        for k in range(n_vectors):
            sheet.laws[t * n_vectors + k] = sheet.laws[t * n_vectors + k] / total
        is_last = False


cdef inline void add_convolution(const double* factors, const double* values, Py_ssize_t direction,
                                 const double* weights, Py_ssize_t count, double* totals) noexcept nogil:
    """totals[k] += weights[k] times the sum, over t under LEAP, of factors[t] values[k + direction t]."""
    cdef Py_ssize_t index, t
    cdef vd even, odd
    for index in range(padded(count) // LANES):
        even = odd = splat(0)
        for t in range(LEAP):
            even, odd = odd, vfma(splat(factors[t]), vector_at(values, index * LANES + direction * t), even)
        (<vd*>totals)[index] = vfma(even + odd, vector_at(weights, index * LANES), (<vd*>totals)[index])


cdef inline void share_out(const Window* window, const Stay* stay, Py_ssize_t n_steps, bint is_plain, Wides shares,
                           Py_ssize_t pitch, double* flat, double* posteriors, double* counts) noexcept nogil:
    """Add the earlier cells' stays that end within a leap to their posteriors, and to any counts."""
    cdef Py_ssize_t t, index
    cdef Py_ssize_t first = first_to_exit(stay, n_steps)
    cdef Py_ssize_t count = window.n_live - first
    cdef Py_ssize_t d = first + 1 - stay.minimum
    cdef Wides cells = later(window.cells, first)
    cdef Wide scale = window.scale
    cdef double factors[LEAP]
    cdef vd ended
    if is_plain:
        scale.exponent += flatten(cells, count, flat)
        for t in range(LEAP):
            factors[t] = plain(times(entry_of(shares, t * pitch), scale)) if t < n_steps else 0
        add_convolution(factors, stay.plain_chances + d, 1, flat, count, posteriors + first)
        if counts != NULL:
            add_convolution(factors, flat, -1, stay.plain_chances + d, count + n_steps - 1, counts + d)
        return
    for t in range(n_steps if count > 0 else 0):
        for index in range(padded(count) // LANES):
            ended = first_lanes(count - index * LANES, products_at(
                cells, later(stay.chances, d + t), times(entry_of(shares, t * pitch), scale), index * LANES), 0)
            (<vd*>(posteriors + first))[index] += ended
            if counts != NULL:
                (<vd*>(counts + d + t))[index] += ended


cdef class Smoothing(Sums):
    """After what Sums has, work.own has a Sheet and its arrays."""

    cdef Py_ssize_t sheet_size(self) noexcept nogil:
        """Up to the counts."""
        return SHEET_SIZE + self.laws.width * (sizeof(Tally) // sizeof(double) + 4 + 5 * LEAP + 2 * self.n_states)

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t size = self.first_size(n_saved) + self.sheet_size()
        for j in range(self.n_states):
            size += padded(self.laws.window) + 4 * LEAP + n_saved + self.laws.stays[j].n_cells + 2 * LEAP
        return size

    cdef void lay_out(self, Work* work) noexcept nogil:
        """With zeros for the steps that the first pass has taken."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef Py_ssize_t j, size
        cdef Py_ssize_t n_vectors = self.laws.width // LANES
        sheet.cells = <double**>(<double*>sheet + SHEET_SIZE)
        sheet.young = <vd*>(sheet.cells + self.laws.width)
        sheet.earlier = sheet.young + LEAP * n_vectors
        sheet.ending = sheet.earlier + n_vectors
        sheet.laws = sheet.ending + n_vectors
        sheet.shares = WideRow(sheet.laws + LEAP * n_vectors, sheet.laws + 2 * LEAP * n_vectors)
        sheet.jumps = sheet.shares.exponent + LEAP * n_vectors
        sheet.last_jumps = sheet.jumps + self.n_states * n_vectors
        sheet.stays = sheet.last_jumps + self.n_states * n_vectors
        sheet.young_counts = sheet.stays + n_vectors
        sheet.tallies = <Tally*>(sheet.young_counts + LEAP * n_vectors)
        sheet.counts = <double*>sheet + self.sheet_size() + LEAP
        sheet.pitch = padded(self.laws.window) + 4 * LEAP
        sheet.n_lengths = 0
        cdef double* memory = sheet.counts - LEAP + self.n_states * sheet.pitch
        cdef double* end = memory if work.statistics != NULL else <double*>sheet.jumps
        memset(sheet.young, 0, (end - <double*>sheet.young) * sizeof(double))
        for j in range(self.n_states):
            size = work.step + self.laws.stays[j].n_cells + 2 * LEAP
            memset(memory, 0, size * sizeof(double))
            sheet.cells[j] = memory + work.step
            memory += size

    cdef void close(self, Work* work) noexcept nogil:
        """Begin from the filter's own law, where the windows are. The cells beyond the live ones must be zero."""
        cdef Wide inverse = over(Wide(1, 0), self.total_mass(work))
        cdef Py_ssize_t j
        for j in range(self.n_states):
            write_masses(windows_of(work) + j, self.laws.stays + j, inverse,
                         sheet_of(self, work).cells[j] - frame_of(work).time)

    cdef void put_second(self, Work* work, const double* vector) noexcept nogil:
        cdef const double* cells = vector + 1 + self.n_states
        cdef Py_ssize_t j, k, count
        self.lay_out(work)
        if vector[0] < 0:
            self.close(work)
            return
        for j in range(self.n_states):
            count = min(<Py_ssize_t>vector[1 + j], self.laws.stays[j].n_cells)
            for k in range(count):
                sheet_of(self, work).cells[j][k - work.step] = cells[k]
            cells += count

    cdef void get_second(self, const Work* work, double* vector) noexcept nogil:
        cdef double* cells = vector + 1 + self.n_states
        cdef const double* own
        cdef Py_ssize_t j, k, count
        cdef double total = 0
        for j in range(self.n_states):
            total += sum_of(sheet_of(self, work).cells[j] - work.step, self.laws.stays[j].n_cells)
        vector[0] = 0
        for j in range(self.n_states):
            own = sheet_of(self, work).cells[j] - work.step
            count = self.laws.stays[j].n_cells
            while count > 0 and own[count - 1] == 0:
                count -= 1
            vector[1 + j] = count
            for k in range(count):
                cells[k] = own[k] / total
            cells += count

    cdef bint second_passes_agree(self, const double* left, const double* right) noexcept nogil:
        cdef const double* left_cells = left + 1 + self.n_states
        cdef const double* right_cells = right + 1 + self.n_states
        cdef Py_ssize_t j, k, n_left, n_right
        if left[0] != 0 or right[0] != 0:
            return False
        for j in range(self.n_states):
            n_left = <Py_ssize_t>left[1 + j]
            n_right = <Py_ssize_t>right[1 + j]
            for k in range(max(n_left, n_right)):
                if not is_close(left_cells[k] if k < n_left else 0, right_cells[k] if k < n_right else 0):
                    return False
            left_cells += n_left
            right_cells += n_right
        return True

    cdef void undo_leap(self, Work* work, bint counts, bint is_last) noexcept nogil:
        """The last that the windows have taken. `is_last` if it ends the sequence."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef Frame* frame = frame_of(work)
        cdef const Leap* leap = frame.last
        cdef const Window* windows = windows_of(work)
        cdef const Record* record
        cdef const Stay* stay
        cdef double* cells
        cdef double n_prolonged
        cdef Py_ssize_t j, t
        cdef Py_ssize_t n_steps = leap.n_steps
        cdef Py_ssize_t width = self.laws.width
        self.seek(work, frame.time - n_steps)
        for j in range(self.n_states):
            record = leap.records + j
            stay = self.laws.stays + j
            cells = sheet.cells[j] - frame.time - n_steps
            if record.n_unfolded > stay.n_cells:
                n_prolonged = unfold(later(windows[j].cells, -n_steps), stay, record, cells)
                if counts:
                    sheet.tallies[j].n_prolonged += n_prolonged
            for t in range(n_steps):
                (<double*>sheet.young)[t * width + j] = cells[n_steps - 1 - t]
            (<double*>sheet.earlier)[j] = sum_of(cells + n_steps, record.n_unfolded - n_steps)
        if width == LANES:
            undo_steps(self, 1, leap, sheet, work.spare, counts, is_last)
        else:
            undo_steps(self, width // LANES, leap, sheet, work.spare, counts, is_last)
        for j in range(self.n_states):
            stay = self.laws.stays + j
            share_out(windows + j, stay, n_steps, leap.records[j].is_plain, later(as_wides(sheet.shares), j), width,
                      frame.flat, sheet.cells[j] - frame.time, sheet.counts + j * sheet.pitch if counts else NULL)
            sheet.n_lengths = max(sheet.n_lengths, windows[j].n_live + n_steps - stay.minimum)

    cdef void count_open_stays(self, Work* work) noexcept nogil:
        """Those that go on after the last step count for each length that they may reach."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef const double* mature
        cdef const Stay* stay
        cdef double going_on
        cdef Py_ssize_t j, d, n_mature
        for j in range(self.n_states):
            stay = self.laws.stays + j
            mature = sheet.cells[j] - frame_of(work).time + stay.minimum - 1
            n_mature = windows_of(work)[j].n_live - (stay.minimum - 1)
            going_on = 0
            d = 1  # S(0) is one, whatever the law
            while d <= self.laws.window and (d < n_mature or going_on > NEGLIGIBLE_COUNT):
                going_on += mature[d] if d < n_mature else 0
                if d < self.laws.window:
                    sheet.counts[j * sheet.pitch + d] += going_on * share_of(entry_of(stay.chances, d),
                                                                             entry_of(stay.survivals, d))
                    going_on *= share_of(entry_of(stay.survivals, d + 1), entry_of(stay.survivals, d))
                d += 1
            sheet.n_lengths = max(sheet.n_lengths, d)
            sheet.tallies[j].n_open += going_on if d > self.laws.window else 0

    cdef void hand_in(self, Work* work) noexcept nogil:
        """Add the piece's counts to the statistics: N rows of moves, and then the laws'."""
        cdef Sheet* sheet = sheet_of(self, work)
        cdef const Stay* stay
        cdef Tally* tally
        cdef double* counts
        cdef Py_ssize_t i, j, d, at
        cdef Py_ssize_t width = self.laws.width
        cdef double* of_laws = work.statistics + self.n_states * width
        for i in range(self.n_states):
            for j in range(self.n_states):
                at = j * width + i
                work.statistics[i * width + j] += (<double*>sheet.jumps)[at]
                of_laws[at] += (<double*>sheet.jumps)[at] + (<double*>sheet.last_jumps)[at]
            work.statistics[i * width + i] += (<double*>sheet.stays)[i]
            stay = self.laws.stays + i
            tally = sheet.tallies + i
            counts = sheet.counts + i * sheet.pitch
            for d in range(LEAP + 1 - stay.minimum):
                counts[d] += (<double*>sheet.young_counts)[(d + stay.minimum - 1) * width + i]
            for d in range(LEAP):
                tally.n_ended += counts[self.laws.window + d]
                tally.n_prolonged += d * counts[self.laws.window + d]
            if work.pieces.entry.mark == OUTERMOST and self.laws.is_stationary:
                tally.n_prolonged += sheet.cells[i][stay.n_cells - 1] * plain(stay.ratio) / stay.leaving
        self.laws.add_counts(sheet.counts, sheet.pitch, min(sheet.n_lengths, self.laws.window), sheet.tallies, of_laws)

    cdef void retreat(self, Work* work) noexcept nogil:
        """A leap may reach back into the next block, which then finds its laws on the sheet."""
        cdef const Frame* frame = frame_of(work)
        cdef bint counts = work.statistics != NULL and in_body(work, 0)
        cdef Py_ssize_t end = work.pieces.length + work.pieces.look_ahead
        cdef bint is_last
        cdef int t
        for t in reversed(range(work.block.n_steps)):
            if work.step + t < frame.time:
                is_last = frame.time == end and work.pieces.closing.mark == OUTERMOST
                if counts and is_last:
                    self.count_open_stays(work)
                self.undo_leap(work, counts, is_last)
            copy_row(work.block.layout,
                     sheet_of(self, work).laws + (work.step + t - frame.time) * work.block.layout.n_vectors,
                     work.posterior + t * work.block.layout.stride)
        if counts and work.step == 0:
            self.hand_in(work)


cdef inline bint is_close(double left, double right) noexcept nogil:
    return fabs(left - right) <= SEAM_TOLERANCE * max(left, right) + NEGLIGIBLE
